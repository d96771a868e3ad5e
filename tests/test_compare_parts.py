"""The parts of a live comparison that need no running graph."""

import io
import json
import time
import weakref
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from samples import SIZES, random_steps
from stand_in_rig import wait_until
from vitac_bringup.rigs import load_rig
from vitac_ros import topics
from vitac_ros.compare.archive import Archive
from vitac_ros.compare.packets import PACKET, Packet, pack, unpack
from vitac_ros.compare.table import Matcher
from vitac_ros.compare.trial import LiveTrial
from vitac_ros.console.frames import Frames
from vitac_ros.graph import processes
from vitac_ros.nodes.transforms import fixed_frames, moving_frame
from vitac_ros.plans import Trial
from vitac_wm.episodes import Episode, Header, PolicyInfo, codec, labels, write_episode
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.labels import Verdict
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.rig import channels, standard_rig

POLICY = PolicyInfo(name="mine", identity="1")


def test_a_packet_gives_its_steps_back_exactly():
    packet, steps = Packet(kind="free", after_ns=2**60 + 1, rollout=2), random_steps(3)
    steps[1] = replace(
        steps[1], observation=replace(steps[1].observation, state=None), applied=None
    )
    again, same = unpack(pack("t", packet, steps))
    assert again == packet and same[1].observation.state is same[1].applied is None
    for role, image in steps[2].observation.images.items():
        assert np.array_equal(same[2].observation.images[role], image)
    assert same[2].applied.gripper_m == steps[2].applied.gripper_m
    assert np.array_equal(same[2].observation.state.joints, steps[2].observation.state.joints)


def as_message(content):
    layout = codec.build("std_msgs/msg/MultiArrayLayout", [], 0)
    return Message(
        "t", PACKET, codec.serialise(PACKET, layout, np.frombuffer(content, np.uint8)), 0
    )


@given(st.binary(max_size=40))
def test_what_is_no_packet_is_refused(content):
    with pytest.raises(VitacError, match="no packet"):
        unpack(as_message(content))


def test_a_packet_cannot_hold_a_pickle():
    np.savez(archive := io.BytesIO(), about=np.array([{}], object))
    with pytest.raises(VitacError, match="no packet"):
        unpack(as_message(archive.getvalue()))


def judged_trial(folder, outcome, votes, complete=True, model="m@1", lose=False):
    header = Header(rig=standard_rig("lab", 15, SIZES), task="peg", source="rollout", policy=POLICY)
    trial, steps = LiveTrial(1, Trial(first_ns=1, max_steps=5, instruction="")), random_steps(3)
    trial.path = write_episode(folder, header, steps, outcome, complete=complete)
    for rollout in range(3):
        for ahead, step in enumerate(steps[: 3 - lose]):
            packet = Packet(kind="free", rollout=rollout, ahead=ahead)
            trial.keep_free(packet, pack("t", packet, [step]))
    words = {"S": "success", "F": "failure"}
    fixed = {"success_probability": 0.5, "plausible": True, "reason": ""}
    verdicts = [Verdict(outcome=words[vote], **fixed) for vote in votes]
    trial.note_verdicts(Packet(kind="verdicts", verdicts=verdicts, steps=[3] * 3))
    trial.model = model
    return trial


def test_the_table_follows_the_files(tmp_path):
    archive, matcher = Archive(tmp_path, "peg"), Matcher(tmp_path)
    archive.unsaved += [
        judged_trial(tmp_path, "success", "SFS"),
        judged_trial(tmp_path, None, "SSS"),
        judged_trial(tmp_path, "failure", "SSS", complete=False),
        judged_trial(tmp_path, "failure", "SSS", model="other@2"),
        judged_trial(tmp_path, "failure", "SSS"),
    ]
    _, unlabelled, *_, discarded = (trial.path for trial in archive.unsaved)
    labels.discard(discarded)
    archive.close()
    runs = list(map(Episode, (tmp_path / "imagined").glob("*.mcap")))
    assert len(runs) == 12 and {(r.header.source, r.summary.steps) for r in runs} == {
        ("imagined", 3)
    }

    def table():
        return matcher.table(matcher.trials("peg", POLICY), "another/path@1")

    assert [row.imagined for row in table().rows] == ["success"] * 3 + [None]
    assert (table().summary["matched"], table().summary["agreement"]) == (1, 1.0)
    labels.set_outcome(unlabelled, "failure")
    assert (table().summary["matched"], table().summary["false_successes"]) == (2, 0.5)
    assert not matcher.trials("peg", PolicyInfo(name="mine", identity="2"))


def test_deleted_trials_are_neither_waited_for_nor_remembered(tmp_path):
    archive = Archive(tmp_path, "peg")
    archive.unsaved += [judged_trial(tmp_path, "success", "SSS") for _ in range(3)]
    kept, deleted, still_open = archive.unsaved
    for trial in archive.unsaved:
        trial.status.running = False
    deleted.path.unlink()
    still_open.path.rename(f"{still_open.path}.1234.open")
    wait_until(lambda: archive.update("m@1", POLICY) or archive.unsaved == [still_open])
    assert [row.episode for row in archive.table.rows] == [kept.path.name]

    matcher = Matcher(tmp_path)
    remembered = weakref.ref(matcher.trials("peg", POLICY)[0])
    kept.path.unlink()
    assert not matcher.trials("peg", POLICY) and remembered() is None


def test_a_full_disk_costs_a_trial_its_verdict_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", partial(open, "/dev/full", "wb"))
    status = judged_trial(tmp_path, "success", "SSS").status
    assert status.verdict is None and "No space left" in status.trouble


def test_rollouts_with_steps_missing_give_no_verdict(tmp_path):
    status = judged_trial(tmp_path, "success", "SSS", lose=True).status
    assert status.verdict is None and "lost" in status.trouble


def test_tiles_match_by_capture_time_and_mark_contact_in_both_rows():
    rig = standard_rig("lab", 15, {"tactile_left": (96, 128)})
    late = rig.streams["tactile_left"].model_copy(update={"latency_s": 0.1})
    rig = rig.model_copy(update={"streams": {"tactile_left": late}})
    frames, now = Frames(rig), rig.first_step_from(time.time_ns())
    frames.sizes = {"tactile_left": (48, 64)}
    gel = np.full((128, 96, 3), 120, np.uint8)
    pressed = cv2.circle(gel.copy(), (48, 64), 20, (120, 170, 120), -1)

    def show(topic, image, step, delay_ns=0):
        data = codec.encode_image(image, rig.step_time_ns(step) + delay_ns, "")
        frames.add(Message(rig.resolve(topic), codec.IMAGE, data, time.time_ns() + 10**11))

    opened = codec.encode_joints(["gripper_width"], np.array([0.085]), 0)
    frames.add(Message(rig.resolve("gripper/joint_states"), codec.JOINT_STATE, opened, 0))
    for step in range(now - 5, now):
        frames._measured_s = -np.inf
        show(late.topic, gel, step)
    for step in range(now, now + 3):
        show(topics.imagined_topic("tactile_left"), pressed[::2, ::2].copy(), step)
    show(late.topic, pressed, now + 1, 110_000_000)
    tiles = frames.shown("shadow").values()
    assert [frame.step for frame in tiles] == [now + 1] * 2
    for frame in tiles:
        red, green, blue = frames.picture(frame, "shadow").T
        assert red.shape == (48, 64) and red[24, 32] > green[24, 32] + 30
        assert abs(int(red[2, 2]) - int(blue[2, 2])) < 4
    assert frames.shown("free_1")["imagined", "tactile_left"] is None
    show(late.topic, pressed, now + 6, 110_000_000)
    assert frames.shown("shadow")["imagined", "tactile_left"] is None


def test_only_the_compare_node_reaches_beyond_this_computer_and_only_for_a_remote_model():
    def reaching(rig, *names):
        graph = processes(rig, {name: {} for name in ("recorder", "policy", *names)})
        return [p.name for p in graph if p.env["ROS_AUTOMATIC_DISCOVERY_RANGE"] != "LOCALHOST"]

    rig = load_rig("twin").model_copy(update={"discovery": "world_model"})
    assert reaching(rig, "compare") == ["compare"]
    assert reaching(rig, "compare", "world_model") == reaching(rig) == []
    with pytest.raises(VitacError, match="discovery: world_model"):
        reaching(load_rig("twin"), "compare")


def test_the_transforms_make_one_tree_that_puts_the_wrist_camera_on_the_tool():
    rig, base_T_tool = load_rig("twin"), poses.from_rpy((0.4, 0.1, 0.3), (3, 0.2, 0.5))
    pose = Message("", codec.POSE, codec.encode_pose(base_T_tool, 5, ""), 0)
    messages = [fixed_frames(rig), *moving_frame(rig, pose)]
    assert [message.topic for message in messages] == ["/twin/tf_static", "/twin/tf"]
    links = [link for message in messages for link in codec.deserialise(message).transforms]
    parents = {link.child_frame_id: link for link in links}
    assert len(parents) == len(links)
    frame, base_T_camera = "wrist_optical_frame", np.eye(4)
    while frame != rig.arm.base_frame:
        link, frame = parents[frame].transform, parents[frame].header.frame_id
        base_T_camera = codec.pose_of(link.translation, link.rotation) @ base_T_camera
    assert np.allclose(base_T_camera, base_T_tool @ rig.streams["wrist"].parent_T_camera.matrix)
    assert topics.transform_topics(standard_rig("lab", 15, SIZES)) == ("/tf", "/tf_static")


def test_layouts_name_only_topics_that_exist_and_keep_a_users_changes(vitac, tmp_path):
    rviz, foxglove = vitac("layout", "twin", "--out", tmp_path).stdout.splitlines()
    rig = load_rig("twin")
    imagined = [*map(topics.imagined_topic, rig.streams), topics.IMAGINED_POSES]
    known = {channel.topic for channel in channels(rig)} | set(map(rig.resolve, imagined))
    displays = yaml.safe_load((tmp_path / rviz).read_text())["Visualization Manager"]["Displays"]
    shown = {display["Topic"]["Value"] for display in displays if "Topic" in display}
    assert len(shown) == 11 and shown <= known

    def leaves(tree):
        return [tree] if isinstance(tree, str) else leaves(tree["first"]) + leaves(tree["second"])

    layout = json.loads((tmp_path / foxglove).read_text())
    panels = layout["configById"]
    assert sorted(leaves(layout["layout"])) == sorted(panels)
    images = {c["imageMode"]["imageTopic"] for name, c in panels.items() if name[:6] == "Image!"}
    assert images | set(panels["3D!rig"]["topics"]) == shown
    (tmp_path / rviz).write_text("mine")
    assert "differs" in vitac("layout", "twin", "--out", tmp_path, code=1).stderr
    assert (tmp_path / rviz).read_text() == "mine"
