import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from samples import SIZES, random_steps, write_sample
from vitac_wm.episodes import Episode, Header, Step, write_episode
from vitac_wm.episodes.contact import Reference, episode_references, reference_attachments
from vitac_wm.episodes.formats.lerobot.exporting import export_lerobot
from vitac_wm.episodes.formats.lerobot.importing import import_lerobot, is_lerobot
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig, standard_rig

FORMATS = ["lerobot-v2.1", "lerobot-v3.0"]
MOTORS = [f"motor_{n}" for n in range(8)]
LAB_RIG = {
    "arm": {"joint_names": MOTORS[:7], "joints": "observation/state"},
    "gripper": {"joint_names": MOTORS[7:]},
    "streams": {"wrist": "observation/images/main"},
}


def imported(source, out, rig=None):
    return [Episode(path) for path in import_lerobot(source, out, rig and Rig.model_validate(rig))]


def edit_info(root, change):
    info = json.loads((root / "meta/info.json").read_text())
    change(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def edit_column(root, name, change):
    table = pq.read_table(path := next(root.glob("data/*/*")))
    values = pa.array(change(np.array(table[name].to_pylist())).tolist())
    pq.write_table(table.drop_columns(name).append_column(name, values), path)


def joint_commanded_steps(count):
    first, *rest = random_steps(count)
    targets = [replace(s.applied, joints=s.observation.state.joints + 0.01) for s in rest]
    return [first, *(Step(s.observation, a, a) for s, a in zip(rest, targets, strict=True))]


@pytest.fixture
def foreign(tmp_path):
    """A set of joint angles under names that mean nothing to ViTac."""
    root = tmp_path / "lab"
    episode = write_sample(tmp_path / "in", joint_commanded_steps(20))
    export_lerobot(episode, root, "lerobot-v2.1", actions="joints")
    shutil.rmtree(root / "meta/vitac")
    for key in ("observation.state", "action"):
        edit_info(
            root, lambda info, key=key: info["features"][key].update(names={"motors": MOTORS})
        )
    return root


@pytest.mark.parametrize("format", FORMATS)
def test_our_own_export_comes_back_whole(tmp_path, format):
    sizes = {"main": (32, 16), "finger": (16, 16)}
    rig = standard_rig("lab", 15, sizes).model_dump()
    rig["streams"]["finger"] |= {"kind": "tactile", "latency_s": 0.01}
    header = Header(rig=rig, task="plug", instruction="plug “it” in", source="imagined", model="m")
    steps = random_steps(8, sizes)
    steps[4] = replace(steps[4], requested=replace(steps[4].requested, gripper_m=0.001))
    reference = Reference(steps[0].observation.images["finger"], 11.5)
    files = reference_attachments({"finger": reference})
    path = write_episode(
        tmp_path / "in", header, steps, "failure", attachments=files, complete=False
    )
    export_lerobot(path, tmp_path / "set", format, include=["all"])
    assert is_lerobot(tmp_path / "set") and not is_lerobot(tmp_path / "in")

    (back,) = imported(tmp_path / "set", tmp_path / "back")
    unchanged = {"exclude": {"rig", "origin"}}
    assert back.header.model_dump(**unchanged) == header.model_dump(**unchanged)
    assert back.outcome == "failure" and not back.summary.gaps and not back.summary.complete
    assert {r: s.kind for r, s in back.rig.streams.items()} == {
        "main": "camera",
        "finger": "tactile",
    }
    assert episode_references(back)["finger"].threshold == 11.5
    for was, now in zip(steps, back.steps(), strict=True):
        assert (now.observation.images["finger"] == was.observation.images["finger"]).all()
        pairs = [(was.observation.state, now.observation.state)]
        for before, after in [*pairs, (was.requested, now.requested), (was.applied, now.applied)]:
            assert (before is None) == (after is None)
            for name, value in vars(before).items() if before else ():
                assert getattr(after, name) == pytest.approx(value, abs=1e-9)
    assert import_lerobot(tmp_path / "set", tmp_path / "back") == [back.path]


def test_only_the_piece_that_ends_an_episode_has_its_outcome(tmp_path):
    steps = random_steps(9)
    steps[4] = replace(steps[4], observation=replace(steps[4].observation, images={}))
    whole = Episode(write_sample(tmp_path / "in", steps))
    export_lerobot(whole.path, tmp_path / "set")
    parts = imported(tmp_path / "set", tmp_path / "back")
    assert [(part.outcome, part.summary.steps) for part in parts] == [(None, 4), ("success", 4)]
    assert all(part.summary.complete for part in parts)
    assert {part.header.parent for part in parts} == {whole.header.id}


@pytest.mark.parametrize("actions", ["pose", "joints", "joint-steps"])
def test_values_and_the_imagined_mark_survive_without_our_side_files(tmp_path, actions):
    steps = joint_commanded_steps(6)
    episode = write_sample(tmp_path / "in", steps, source="imagined")
    export_lerobot(episode, tmp_path / "set", actions=actions, include=["imagined"])
    shutil.rmtree(tmp_path / "set/meta/vitac")
    (back,) = imported(tmp_path / "set", tmp_path / "back")
    assert back.header.source == "imagined"
    for was, now in list(zip(steps, back.steps(), strict=True))[1:]:
        assert np.allclose(now.applied.base_T_tool, was.applied.base_T_tool, atol=1e-5)
        assert abs(now.observation.state.gripper_m - was.observation.state.gripper_m) < 1e-7


def test_edited_rows_win_over_our_side_files(tmp_path):
    export_lerobot(write_sample(tmp_path / "in"), tmp_path / "set")
    edit_column(tmp_path / "set", "action", lambda actions: actions * ([1] * 9 + [0]))
    (back,) = imported(tmp_path / "set", tmp_path / "back")
    assert {step.applied.gripper_m for step in back.steps() if step.applied} == {0}


def test_unknown_vectors_are_not_guessed_at(foreign, tmp_path, capsys):
    (episode,) = imported(foreign, tmp_path / "out")
    assert all(s.observation.state is None and s.applied is None for s in episode.steps())
    assert episode.roles == list(SIZES) and episode.outcome is None
    assert "no robot state or actions" in capsys.readouterr().err


def test_a_rig_gives_features_their_meaning(foreign, tmp_path):
    (episode,) = imported(foreign, tmp_path / "out", LAB_RIG)
    assert episode.roles == ["wrist", "tactile_left"]
    for was, now in list(zip(random_steps(20), episode.steps(), strict=True))[1:]:
        assert np.allclose(now.observation.state.joints, was.observation.state.joints)
        assert np.allclose(now.applied.base_T_tool, was.applied.base_T_tool, atol=1e-5)
        assert now.applied.gripper_m == pytest.approx(was.applied.gripper_m)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("observation.state", np.degrees, "radians"),
        ("action", lambda actions: actions * 0.01, "no target angles"),
        ("action", lambda actions: actions * ([1] * 7 + [12]), "open_at"),
        ("timestamp", lambda times: times[::-1], "timestamps"),
        ("timestamp", lambda times: times * 2, "no frame at"),
        ("timestamp", lambda times: np.arange(20) * 1e9, "limit"),
    ],
)
def test_values_that_cannot_mean_what_they_should_are_refused(
    foreign, tmp_path, key, change, message
):
    edit_column(foreign, key, change)
    with pytest.raises(VitacError, match=message):
        imported(foreign, tmp_path / "out", LAB_RIG)
    assert not list((tmp_path / "out").iterdir())


def test_missing_rows_become_a_gap(foreign, tmp_path):
    path = next(foreign.glob("data/*/*"))
    pq.write_table(pq.read_table(path).take([0, 1, 2, 5, 6]), path)
    (foreign / "meta/episodes.jsonl").write_text('\ufeff{"episode_index": 0, "length": 5}\r\n\r\n')
    steps = list(imported(foreign, tmp_path / "out", LAB_RIG)[0].steps())
    assert [n for n, step in enumerate(steps) if not step.observation.images] == [3, 4]
    touch = random_steps(20)[5].observation.images["tactile_left"]
    assert (steps[5].observation.images["tactile_left"] == touch).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codebase_version": "v1.6"}, "v2.0, v2.1, v3.0"),
        ({"fps": 0}, "fps"),
        ({"data_path": "../elsewhere.parquet"}, "inside"),
        ({"data_path": "{episode_index.__class__}"}, "lacks"),
    ],
)
def test_a_bad_description_is_refused(foreign, tmp_path, change, message):
    edit_info(foreign, lambda info: info.update(change))
    with pytest.raises(VitacError, match=message):
        imported(foreign, tmp_path / "out")


@pytest.mark.parametrize("format", FORMATS)
def test_any_file_cut_short_gives_an_error_or_the_same_steps(tmp_path, format):
    export_lerobot(write_sample(tmp_path / "in", random_steps(4)), root := tmp_path / "set", format)
    for n, path in enumerate(sorted(path for path in root.rglob("*") if path.is_file())):
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        try:
            assert imported(root, tmp_path / f"out{n}")[0].summary.steps == 4
        except VitacError as error:
            assert path.name in str(error) and "\n" not in str(error)
        path.write_bytes(whole)


@pytest.mark.parametrize("name", ["lerobotv2", "lerobotv2-image", "lerobotv3"])
def test_sets_from_an_independent_writer(real_data, tmp_path, name):
    episodes = imported(real_data / "lerobot_tiny_fixtures" / name, tmp_path)
    assert [(e.summary.steps, e.roles, e.rig.rate_hz) for e in episodes] == [(3, ["cam"], 10)] * 2
    assert episodes[0].header.instruction == "pick cube"


def test_a_humanoid_set_gives_its_video_alone(real_data, tmp_path, vitac):
    source = tmp_path / "gr1"
    shutil.copytree(real_data / "lerobot_v2_gr1_sim", source, copy_function=shutil.copyfile)
    listing = source / "meta/episodes.jsonl"
    listing.write_text(listing.read_text().splitlines()[-1])
    result = vitac("import", source, "--out", tmp_path / "out")
    assert "egoview, which has no video files" in result.stderr
    assert "no robot state" in result.stderr
    (episode,) = map(Episode, (tmp_path / "out").iterdir())
    assert (episode.summary.steps, episode.roles) == (328, ["ego_view"])
    assert episode.header.instruction.startswith("pick the")
