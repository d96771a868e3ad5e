"""The camera and gripper nodes, as processes over DDS."""

import json
import time

import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from fake_devices import bench_fixture  # noqa: F401
from robotiq_responder import Responder
from stand_in_rig import StandInRig, small_rig
from vitac_ros.graph import processes
from vitac_ros.node import connect
from vitac_ros.outlet import Outlet
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes import Episode, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig

GRIPPER = {"driver": "robotiq", "state": "gripper/joint_states"}


def status(lab, name):
    return lab.statuses.get(lab.rig.resolve(name), DiagnosticStatus())


def hear(lab, name, words):
    lab.until(lambda: words in status(lab, name).message, f"{name} to say {words!r}")


def frames(lab, name):
    return int(next(pair.value for pair in status(lab, name).values if pair.key == "frames"))


def wrist_and_gel(namespace, bench):
    wrist = {"driver": "zed", "options": {"serial": "123"}, "size": (672, 376), "rate_hz": 15}
    gel = {"driver": "xense", "options": {"serial": "OG000123", "python": bench.python}}
    streams = {
        "wrist": {"topic": "wrist/image_raw", **wrist},
        "tactile_left": {"topic": "left/image_raw", "size": (40, 70), **gel},
    }
    return Rig(namespace=namespace, streams=streams)


def test_cameras_are_recorded_and_outlive_unplugging(stack, tmp_path, namespace, bench):
    lab = StandInRig(stack, tmp_path, wrist_and_gel(namespace, bench))
    lab.recorder()
    hear(lab, "tactile_left_camera", "OK")
    hear(lab, "wrist_camera", "OK")
    lab.until(lambda: all(lab.status(t) == "OK" for t in lab.rig.streams))
    lab.start()
    bench.set_state(gels=[])
    hear(lab, "tactile_left_camera", "has stopped sending")
    noticed = status(lab, "tactile_left_camera")
    bench.set_state()
    hear(lab, "tactile_left_camera", "OK")
    episode = Episode(lab.call("success"))
    assert noticed.level == DiagnosticStatus.ERROR and bench.notes().count("zed-open") == 1

    def recorded(topic):
        return [m for m in episode.messages() if m.topic == lab.rig.resolve(topic)]

    settings = json.loads(codec.deserialise(recorded("wrist/settings")[0]).data)
    assert (settings["exposure"], settings["white_balance"], settings["clock"]) == (50, 4600, "sdk")
    assert codec.deserialise(recorded("wrist/camera_info")[0]).k[0] == 700
    assert codec.deserialise(recorded("left/camera_info")[0]).k[0] == 0
    assert codec.decode_image(recorded("wrist/image_raw")[0])[9, 9].tolist() == [200, 100, 40]
    stamps = [codec.stamp_ns(message.data) for message in recorded("left/image_raw")]
    assert stamps == sorted(set(stamps))
    stack.close()
    assert {"xense-release", "zed-close"} <= set(bench.notes())


@pytest.mark.long
def test_a_hung_sdk_gets_a_new_process_and_the_others_carry_on(stack, tmp_path, namespace, bench):
    lab = StandInRig(stack, tmp_path, wrist_and_gel(namespace, bench))
    lab.launch(processes(lab.rig, {}))
    hear(lab, "wrist_camera", "OK")
    bench.set_state(zed_grab="hang")
    hear(lab, "wrist_camera", "has stopped sending")
    bench.set_state()
    hear(lab, "wrist_camera", "OK")
    assert bench.notes() == ["zed-open", "zed-hang", "zed-open"]
    assert frames(lab, "tactile_left_camera") > frames(lab, "wrist_camera")


def test_the_gripper_follows_only_fresh_commands_of_the_gate(stack, tmp_path, namespace):
    hand = stack.enter_context(Responder(tmp_path / "port", activated=False))
    gripper = GRIPPER | {"options": {"port": hand.port}}
    rig = Rig(namespace=namespace, gripper=gripper, commands={"applied": {"gripper": "applied"}})
    lab, topic = StandInRig(stack, tmp_path, rig), rig.resolve("applied")
    gate = Outlet(stack.enter_context(connect(rig, "arm")))
    gate.declare(topic, codec.JOINT_STATE, latched=True)

    def send(width_m, age_s=0.0, outlet=gate):
        data = codec.encode_joints(["gripper_width"], [width_m], time.time_ns() - int(age_s * 1e9))
        outlet.publish([Message(topic, codec.JOINT_STATE, data, 0)])
        polled = len(hand.frames)
        lab.until(lambda: len(hand.frames) > polled + 3)

    def move(width_m, count):
        lab.until(lambda: send(width_m) or hand.position == count)

    lab.launch(processes(rig, {}))
    hear(lab, "gripper", "is not activated")
    lab.until(lambda: gate.subscribers(topic))
    send(0.0)
    assert not hand.writes
    TriggerClient(lab.node, "gripper/activate", lab.check).call()
    hand.stage = 3
    hear(lab, "gripper", "ask for another")
    send(0.0)  # as the gate does, a hundred times a second
    move(0.03, 150)
    hear(lab, "gripper", "OK")
    send(0.08, age_s=1)
    send(0.08, age_s=-1)
    send(float("nan"))
    hand.fault = 8
    hear(lab, "gripper", "too hot")
    send(0.08)
    hand.fault = 0
    hear(lab, "gripper", "ask for another")
    send(0.079)
    hand.unplug()
    hear(lab, "gripper", "is not attached")
    hand.plug()
    hear(lab, "gripper", "ask for another")
    send(0.08)
    move(0.0, 230)
    twin = Outlet(lab.node)
    twin.declare(topic, codec.JOINT_STATE)
    hear(lab, "gripper", "while test publishes there")
    send(0.08, outlet=twin)
    lab.end(lab.launchers[0])
    assert hand.writes == [(0, 0, 0), (0x0100, 0, 0), (0x0900, 150, 0), (0x0900, 230, 0)]


def test_each_device_has_a_process(namespace):
    camera = {"driver": "realsense", "options": {"serial": "1"}}
    streams = {role: {"topic": f"{role}/image", **camera} for role in ("main", "side")}
    gripper = GRIPPER | {"options": {"port": "/none"}}
    real = {"arm": {"driver": "franka"}, "gripper": gripper, "streams": streams}
    rig = small_rig(namespace, leader={"driver": "factr"}, **real)
    names = ["arm", "leader", "gripper", "main_camera", "side_camera", "recorder"]
    assert [p.name for p in processes(rig, {"twin": {}, "recorder": {}})] == names
    led_twin = small_rig(namespace, arm={"driver": "twin"}, leader={"driver": "factr"})
    assert [p.name for p in processes(led_twin, {})] == ["twin", "leader"]
    for change, words in [
        ({"arm": {"driver": "twin"}}, "mixes the twin with realsense, robotiq"),
        ({"arm": {"driver": "robotiq"}}, "valid: franka, twin"),
        ({"gripper": GRIPPER}, "gripper.options: port"),
        ({"streams": {r: {"topic": r, **camera} for r in streams}}, "share one camera_info"),
    ]:
        with pytest.raises(VitacError, match=words):
            processes(small_rig(namespace, **real | change), {})
