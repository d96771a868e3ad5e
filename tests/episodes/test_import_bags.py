import json
import shutil
import sqlite3

import numpy as np
import pytest
import yaml
import zstandard
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from vitac_wm.episodes import Episode, codec, labels, open_dataset
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contact import contact_mask, episode_references
from vitac_wm.episodes.formats.cuts import Cut, parse_cut
from vitac_wm.episodes.formats.importing import import_episodes
from vitac_wm.episodes.inspection import inspect_path
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.rig import Rig

MS = 10**6
START_NS = 1_700_000_000 * 10**9
JOINTS = [f"fr3_joint{n}" for n in range(1, 8)]
RIG = {
    "rate_hz": 10,
    "arm": {"joints": "/joint_states", "joint_names": JOINTS},
    "gripper": {"state": "/joint_states", "joint_names": ["left", "right"]},
    "commands": {"applied": {"joints": "/command"}},
    "streams": {"main": "/cam/image_raw", "tactile_left": "/gel/image_raw/compressed"},
}


def rig_with(**changes):
    return Rig.model_validate(RIG | changes)


def lab_messages(seconds=3, start_ns=START_NS, lag_ms=5, frozen=False):
    """At time t, in tenths of a second, images have level t and the joints are off by t / 100."""
    frames = [codec.encode_transforms([("base", c, np.eye(4))], start_ns) for c in ("cam", "gel")]
    yield from (Message("/tf_static", codec.TRANSFORMS, data, start_ns) for data in frames)
    for ms in range(0, seconds * 1000, 10):
        stamp_ns, angles = start_ns + ms * MS, kinematics.HOME + ms / 10_000
        sent = [
            (
                "/joint_states",
                codec.JOINT_STATE,
                codec.encode_joints(JOINTS[::-1], angles[::-1], stamp_ns),
            ),
            (
                "/joint_states",
                codec.JOINT_STATE,
                codec.encode_joints(["left", "right"], [0.01] * 2, stamp_ns),
            ),
        ]
        if ms % 50 == 0:
            image = np.full((16, 24, 3), 0 if frozen else ms // 100, np.uint8)
            image[0, 0] = 0 if frozen else ms % 100
            packed = codec.encode_compressed(image, stamp_ns, "gel", None)
            sent += [
                ("/cam/image_raw", codec.IMAGE, codec.encode_image(image, stamp_ns, "cam")),
                ("/gel/image_raw/compressed", codec.COMPRESSED_IMAGE, packed),
                ("/command", codec.JOINT_STATE, codec.encode_joints(JOINTS, angles, stamp_ns)),
                ("/chatter", codec.TEXT, codec.serialise(codec.TEXT, "hello")),
            ]
        yield from (Message(*fields, stamp_ns + lag_ms * MS) for fields in sent)


def write_bag(folder, messages=None, storage="MCAP", mode="NONE"):
    writer, connections = Writer(folder, version=9, storage_plugin=StoragePlugin[storage]), {}
    if mode != "NONE":
        writer.set_compression(CompressionMode[mode], CompressionFormat.ZSTD)
    with writer:
        for topic, name, data, received_ns, *_ in messages or lab_messages():
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, name, typestore=codec.typestore())
            writer.write(connections[topic], received_ns, data)
    return folder


def write_mcap(path, messages, **options):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        writer, channels = McapWriter(file, **options), {}
        writer.start("ros2")
        for topic, name, data, received_ns, *_ in messages:
            if topic not in channels:
                qos = "- durability: transient_local" if topic == "/robot_description" else ""
                schema = writer.register_schema(name, "ros2idl", b"")
                channels[topic] = writer.register_channel(
                    topic, "cdr", schema, {"offered_qos_profiles": qos}
                )
            writer.add_message(channels[topic], received_ns, data, received_ns)
        writer.finish()
    return path


@pytest.fixture(scope="module")
def messages():
    return list(lab_messages())


@pytest.fixture(scope="module")
def bag(tmp_path_factory, messages):
    return write_bag(tmp_path_factory.mktemp("bags") / "monday", messages)


def assert_is_the_lab(paths, messages):
    (episode,) = map(Episode, paths)
    expected = sorted((m.topic, m.received_ns, m.data) for m in messages if m.topic != "/chatter")
    assert sorted((m.topic, m.received_ns, m.data) for m in episode.messages()) == expected
    steps = list(episode.steps())
    assert episode.summary.complete and len(steps) == 29
    for tenths, step in enumerate(steps, 1):
        assert [image[5, 5, 0] for image in step.observation.images.values()] == [tenths] * 2
        assert np.allclose(step.observation.state.joints, kinematics.HOME + tenths / 100)
        assert step.observation.state.gripper_m == pytest.approx(0.02)
    return episode


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
@pytest.mark.parametrize("mode", ["NONE", "FILE", "MESSAGE"])
def test_every_storage_and_compression_gives_the_same_episode(
    tmp_path, bag, messages, storage, mode
):
    source = write_bag(tmp_path / "bag", messages, storage, mode).rename(tmp_path / "a bag?#%")
    paths = import_episodes(source, tmp_path / "out", rig_with())
    assert_is_the_lab(paths, messages)
    (source / "metadata.yaml").unlink()
    files = {path: path.read_bytes() for path in source.iterdir()}
    for same in (source, *files, bag):
        assert import_episodes(same, tmp_path / "out", rig_with()) == paths
    assert files == {path: path.read_bytes() for path in source.iterdir()}


@pytest.mark.parametrize(
    "options",
    [
        {"use_chunking": False},
        {"chunk_size": 4000, "compression": CompressionType.LZ4},
        {"chunk_size": 4000, "compression": CompressionType.ZSTD, "enable_data_crcs": True},
        {"enable_crcs": False, "repeat_channels": False, "repeat_schemas": False},
    ],
)
def test_mcap_presets_in_any_message_order(tmp_path, messages, options):
    source = write_mcap(tmp_path / "a.mcap", sorted(messages, key=lambda m: m.topic), **options)
    assert_is_the_lab(import_episodes(source, tmp_path / "out", rig_with()), messages)


def test_splits_are_one_episode_and_recordings_are_several(tmp_path, messages):
    for split, part in enumerate(np.array_split(np.arange(len(messages)), 12)):
        path = write_mcap(tmp_path / "src" / f"run_{split}.mcap", [messages[n] for n in part])
        path.with_suffix(".mcap.zstd").write_bytes(zstandard.compress(path.read_bytes()))
        if split % 2:
            path.unlink()
    out = tmp_path / "src" / "episodes"
    assert_is_the_lab(import_episodes(tmp_path / "src", out, rig_with()), messages)
    later = list(lab_messages(1, START_NS + 60 * 10**9))
    write_mcap(tmp_path / "src" / "other.mcap", later)
    assert len(import_episodes(tmp_path / "src", out, rig_with())) == len(open_dataset(out)) == 2
    write_mcap(tmp_path / "src" / "run_12.mcap", later)
    with pytest.raises(VitacError, match="57 s apart"):
        import_episodes(tmp_path / "src", out, rig_with())


def test_a_killed_recorders_write_ahead_log_is_read(tmp_path, messages):
    (file,) = write_bag(tmp_path / "live", messages, "SQLITE3").glob("*.db3")
    database = sqlite3.connect(file, isolation_level=None)
    rows = database.execute("SELECT * FROM messages WHERE id > 300").fetchall()
    database.executescript("DELETE FROM messages WHERE id > 300; PRAGMA journal_mode = WAL; BEGIN")
    database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
    database.execute("COMMIT")
    killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    database.close()
    files = {path: path.read_bytes() for path in killed.iterdir()}
    assert_is_the_lab(import_episodes(killed, tmp_path / "out", rig_with()), messages)
    assert files == {path: path.read_bytes() for path in killed.iterdir()}


def test_cuts_have_outcomes_and_every_latched_topic(tmp_path, messages, vitac):
    robots = [codec.serialise(codec.TEXT, text) for text in ("old", "new")]
    described = [Message("/robot_description", codec.TEXT, d, START_NS + 700 * MS) for d in robots]
    source = write_mcap(tmp_path / "day.mcap", messages + described)
    (tmp_path / "rig.yaml").write_text(
        yaml.safe_dump(RIG | {"tasks": {"peg": {"instruction": "go"}}})
    )
    cuts = ["--cut", ":0.5", "--cut", "1:2:Success", "--cut", "1700000002::failure"]
    vitac("import", source, "--out", tmp_path / "out", "--rig", tmp_path / "rig.yaml", *cuts)
    episodes = open_dataset(tmp_path / "out")
    assert [episode.outcome for episode in episodes] == [None, "success", "failure"]
    assert {(e.header.task, e.header.instruction) for e in episodes} == {("peg", "go")}
    assert [s.observation.images["main"][5, 5, 0] for s in episodes[1].steps()] == [*range(11, 20)]
    for episode, robot in zip(episodes, (0, 1, 1), strict=True):
        assert episode.summary.topics["/tf_static"].messages == 2
        assert [m.data for m in episode.messages(["/robot_description"])] == [robots[robot]]
        with AnyReader([episode.path]) as reader:
            (static,) = reader.topics["/tf_static"].connections
            assert static.ext.offered_qos_profiles[0].durability.name == "TRANSIENT_LOCAL"


@pytest.mark.parametrize(
    "changes, cuts, cause",
    [
        (
            {"streams": {"main": "/cam/image"}},
            [],
            "did you mean '/cam/image_raw'.*valid: .*/chatter",
        ),
        ({"commands": {"applied": {"joints": "/comand"}}}, [], "did you mean '/command'"),
        ({"streams": {"main": "/chatter"}}, [], "std_msgs/msg/String.*valid: .*Image"),
        ({"arm": {"joints": "/command"}}, [], "joint on /command: 'panda_joint1'.*fr3_joint7"),
        ({"tasks": {"a": {}, "b": {}}}, [], "--task; the rig has a, b"),
        ({}, ["0:1", "5:6"], "5:6 lies outside .* lasts 3.0 s"),
        ({}, ["2:1"], "end after it starts"),
        ({}, ["nan:1"], "end after it starts"),
        ({}, ["1.01:1.02"], "too short"),
        ({}, ["1,5:2"], "START:END"),
        ({}, ["1:2:won"], "valid: failure, success"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, bag, changes, cuts, cause):
    with pytest.raises(VitacError, match=cause):
        import_episodes(bag, tmp_path, rig_with(**changes), cuts=list(map(parse_cut, cuts)))
    assert not list(tmp_path.iterdir())


def test_without_a_rig_the_way_to_one_is_named(tmp_path, real_data):
    with pytest.raises(VitacError, match=r"--rig FILE; `vitac init FILE --bag BAG`"):
        import_episodes(real_data / "rosbag2_resources/rosbag2_py/sqlite3/talker", tmp_path)


def test_stamps_from_another_clock_are_refused_until_the_rig_says_so(tmp_path):
    source = write_bag(tmp_path / "bag", lab_messages(1, lag_ms=60_000))
    camera_only = {"arm": {}, "gripper": {}, "commands": {}}
    with pytest.raises(VitacError, match=r"60\.000 s after its stamps.*clock: receive"):
        import_episodes(source, tmp_path / "out", rig_with(**camera_only))
    streams = {"main": {"topic": "/cam/image_raw", "clock": "receive", "store": {"size": [6, 4]}}}
    (path,) = import_episodes(source, tmp_path / "out", rig_with(**camera_only, streams=streams))
    assert [s.observation.images["main"].shape for s in Episode(path).steps()] == [(4, 6, 3)] * 10


def test_a_second_import_respects_renames_discards_and_says_what_differs(tmp_path, bag):
    cuts = [Cut(0, 1), Cut(1, 2), Cut(2, 3, "success")]
    first, second, third = import_episodes(bag, tmp_path, rig_with(), cuts=cuts)
    renamed = first.rename(tmp_path / "best.mcap")
    labels.discard(second)
    third.rename(f"{third}.{Episode(third).header.id[:8]}.open")
    assert import_episodes(bag, tmp_path, rig_with(), cuts=cuts) == [renamed, third]
    assert {path.name for path in tmp_path.iterdir()} == {".trash", renamed.name, third.name}
    with pytest.raises(VitacError, match="another rig and outcome"):
        import_episodes(bag, tmp_path, rig_with(rate_hz=5), cuts=[Cut(2, 3, "failure")])


def test_a_damaged_bag_gives_a_masked_gap(tmp_path, messages):
    source = write_mcap(
        tmp_path / "a.mcap", messages, chunk_size=40_000, compression=CompressionType.NONE
    )
    content = source.read_bytes()
    middle = next(m for m in messages[len(messages) // 2 :] if m.type == codec.IMAGE)
    source.write_bytes(content.replace(middle.data, bytes(len(middle.data))))
    (episode,) = map(Episode, import_episodes(source, tmp_path / "out", rig_with()))
    steps = list(episode.steps())
    assert not episode.summary.complete and len(steps) == 29
    gap = [n for n, step in enumerate(steps) if not step.observation.images]
    assert 2 <= len(gap) <= 8 and steps[gap[1]].applied is None and steps[gap[-1] + 2].applied


def test_a_frozen_camera_a_gap_and_skew_are_reported(tmp_path, vitac):
    hole = range(START_NS + 500 * MS, START_NS + 900 * MS)
    kept = [
        m
        for m in lab_messages(2, frozen=True)
        if m.type == codec.IMAGE or m.received_ns not in hole
    ]
    source = write_bag(tmp_path / "bag", kept)
    (found,) = json.loads(vitac("inspect", source, "--json").stdout)["episodes"]
    assert found["timing"]["/cam/image_raw"]["skew_s"] == pytest.approx(0.005)
    assert "/joint_states has 1 gap, of up to 0.41 s" in found["problems"]
    (path,) = import_episodes(source, tmp_path / "out", rig_with())
    for problems in (found["problems"], inspect_path(path).episodes[0].problems):
        assert "/cam/image_raw is frozen for 1.9 s" in problems


def test_joint_states_without_positions_are_refused(tmp_path, messages):
    def emptied(message):
        state = codec.deserialise(message)
        parts = state.header, state.name, state.velocity, state.velocity, state.position
        return message._replace(data=codec.serialise(codec.JOINT_STATE, *parts))

    bag = write_bag(
        tmp_path / "bag", [emptied(m) if m.topic == "/joint_states" else m for m in messages]
    )
    with pytest.raises(VitacError, match="/joint_states hold no joint positions"):
        import_episodes(bag, tmp_path / "out", rig_with())
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("fault", ["rate_hz", "step_delay_s"])
def test_gaps_that_the_rig_causes_are_told_with_their_cure(tmp_path, messages, capsys, fault):
    camera = [m for m in messages if m.topic == "/cam/image_raw"]
    if fault == "rate_hz":
        camera = camera[::8]
        cured = {"streams": {"main": {"topic": "/cam/image_raw", "rate_hz": 2.5}}}
    else:
        camera = [
            m._replace(received_ns=m.received_ns + (300 if n > 20 else 0) * MS)
            for n, m in enumerate(camera)
        ]
        cured = {"step_delay_s": 0.4}
    others = [m for m in messages if m.topic != "/cam/image_raw"]
    bag = write_bag(tmp_path / "bag", sorted(camera + others, key=lambda m: m.received_ns))
    import_episodes(bag, tmp_path / "gappy", rig_with())
    (note,) = (line for line in capsys.readouterr().err.splitlines() if "main is missing" in line)
    assert f"`{fault}`" in note
    (path,) = import_episodes(bag, tmp_path / "cured", rig_with(**cured))
    assert Episode(path).summary.gaps.get("main", 0) <= 1  # past the last frame


def test_a_cut_that_starts_with_an_object_in_hand_knows_its_contact(tmp_path):
    untouched = np.full((32, 32, 3), 100, np.uint8)
    pressed = untouched.copy()
    pressed[8:16, 8:16] = 180
    messages = []
    for tenth in range(100):
        time_ns, holds = START_NS + tenth * 100 * MS, tenth >= 20
        values = [*kinematics.HOME, *[0.01 if holds else 0.0425] * 2]
        joints = codec.encode_joints([*JOINTS, "left", "right"], values, time_ns)
        gel = codec.encode_image(pressed if holds else untouched, time_ns, "gel")
        messages += [
            Message("/joint_states", codec.JOINT_STATE, joints, time_ns),
            Message("/gel", codec.IMAGE, gel, time_ns),
        ]
    rig = rig_with(streams={"tactile_left": "/gel"}, commands={})
    bag = write_bag(tmp_path / "bag", messages)
    (path,) = import_episodes(bag, tmp_path / "out", rig, cuts=[Cut(8, 10)])
    reference = episode_references(Episode(path))["tactile_left"]
    assert np.array_equal(reference.image, untouched)
    assert contact_mask(pressed, reference)[8:16, 8:16].all()
