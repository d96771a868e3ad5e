import json
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import calibration_twin as simulated
from calibration_twin import as_fields, error, true_pose
from vitac_bringup.rigs import FOLDER, load_rig
from vitac_calibration.collection import Collection
from vitac_ros.calibration.capture import _by_hand, capture
from vitac_ros.calibration.moving import Mover
from vitac_ros.calibration.watching import watching
from vitac_ros.gate_link import GateLink
from vitac_ros.node import connect
from vitac_ros.triggers import TriggerClient
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action


def test_a_real_arm_moves_only_on_the_operator_s_word(tmp_path):
    with pytest.raises(VitacError, match="behind ViTac's gate"):
        capture(FOLDER / "franka.yaml", "main", tmp_path, None, move=True)
    rig = load_rig("twin")
    real = rig.model_copy(update={"arm": rig.arm.model_copy(update={"driver": "franka"})})
    for consent in (None, lambda _: False):
        with pytest.raises(VitacError, match="did not agree"):
            Mover(SimpleNamespace(rig=real), "move", consent)


def test_a_guided_arm_is_sampled_only_at_rest(tmp_path):
    rig = load_rig(simulated.write_rig(tmp_path / "lab.yaml", ["main"], board=False, shrink=8))
    done = threading.Event()
    collection = Collection(tmp_path / "samples", rig, "main", None)
    with watching(rig, ["main"]) as watch, connect(rig, "hand") as node:
        link, start = GateLink(node, rig, "keyboard"), watch.state().base_T_tool
        watch.stack.enter_context(link.beating())
        TriggerClient(node, "twin_gate/enable_keyboard").call_until_accepted()

        def guide():
            """Slowly up by 4 cm after each sample."""
            height = 0.0
            while not done.wait(0.05):
                height = min(height + 0.001, 0.04 * len(collection))
                link.send(link.poll(), Action(poses.from_rpy((0, 0, height)) @ start, 0), False)

        hand = threading.Thread(target=guide)
        hand.start()
        try:
            _by_hand(watch, "main", collection, 2)
            with pytest.raises(VitacError, match="the keyboard has the arm"):
                Mover(watch, "move", None).go_to(start)
        finally:
            done.set()
            hand.join()
            watch.stack.close()
    assert np.diff(collection.samples.base_T_tool[:, 2, 3]) == pytest.approx(0.04, abs=0.002)


def test_latency_reaches_the_rig(vitac, tmp_path):
    rig = simulated.write_rig(tmp_path / "lab.yaml", ["wrist", "main"], shrink=8, delay_s=0.11)
    vitac("calibrate", "latency", rig, "--move", "--seconds", 8)
    loaded = load_rig(rig)
    assert [s.latency_s for s in loaded.streams.values()] == pytest.approx([0.11] * 2, abs=0.005)
    assert loaded.step_delay_s > 0.14


@pytest.mark.long
def test_capture_solve_and_check(vitac, tmp_path):
    rig = simulated.write_rig(tmp_path / "lab.yaml", ["wrist"])
    truth = true_pose(rig, "wrist")
    vitac("calibrate", "capture", rig, "--out", tmp_path / "samples", "--move", "--samples", 14)
    found = json.loads(
        vitac("calibrate", "solve", tmp_path / "samples", "--rig", rig, "--json").stdout
    )
    off_mm, off_deg = error(poses.from_quaternion(found["translation"], found["quaternion"]), truth)
    assert off_mm < 1 and off_deg < 0.1
    assert "steady" in vitac("calibrate", "check", rig).stdout
    simulated.write_rig(rig, ["wrist"], true_pose=as_fields(truth @ poses.from_rpy((0, 0, 0.005))))
    assert "BUMPED" in vitac("calibrate", "check", rig, code=1).stdout
