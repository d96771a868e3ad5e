import numpy as np
import pytest

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.simulate import simulate
from vitac_wm.episodes import Episode
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.dreams import DreamSettings, dream
from vitac_wm.imagination.steering import Steering
from vitac_wm.model import landmarks
from vitac_wm.rollout import Hold

RIG, OPEN_M = load_rig("twin"), 0.07
SOURCE, GOAL = (0.5, 0.06, 0.05), (0.5, -0.05, 0.06)
HEADINGS = 0.2, -0.1


def hand(place, off=(0, 0, 0), heading=0.0, gripper_m=0.0):
    return Action(poses.from_rpy(np.add(place, off), (np.pi, 0, heading)), gripper_m)


@pytest.fixture
def steering():
    layout = landmarks.unknown_layouts(1)
    marks = poses.from_rpy([SOURCE, GOAL], np.outer(HEADINGS, (0, 0, 1)))
    layout[0] = True, 0, marks, OPEN_M, np.eye(4)
    return Steering(layout, marks[1], RIG)


def assert_same(actions, wanted):
    for action, other in zip(actions, wanted, strict=True):
        np.testing.assert_allclose(action.base_T_tool, other.base_T_tool, atol=1e-9)
        assert action.gripper_m == other.gripper_m


@pytest.mark.parametrize("seed", range(5))
def test_a_near_miss_is_lined_up_at_the_policys_own_height(steering, seed):
    *off, heading = np.random.default_rng(seed).uniform(-1, 1, 4) * (0.008, 0.008, 0.003, 0.2)
    widths_m = OPEN_M, 0
    taking = steering.added_to([hand(SOURCE, off, heading, width) for width in widths_m])
    assert_same(taking, [hand(SOURCE, (0, 0, off[2]), HEADINGS[0], width) for width in widths_m])
    placing = steering.added_to([hand(GOAL, (off[1], off[0], 0.02), heading)])
    assert_same(placing, [hand(GOAL, (0, 0, 0.02), HEADINGS[1])])


def test_far_commands_pauses_and_all_after_the_touchdown_stay_as_they_are(steering):
    far = [hand(SOURCE, (0.04, 0, 0), gripper_m=OPEN_M), Hold(**vars(hand(SOURCE, (0.005, 0, 0))))]
    assert_same(steering.added_to(far), far)
    steering.added_to([hand(SOURCE, gripper_m=OPEN_M), hand(SOURCE), hand(GOAL)])
    stroke = [hand(GOAL, (0, -0.004 * n, 0)) for n in range(10)]
    assert_same(steering.added_to(stroke), stroke)


def test_steered_dreams_of_a_policy_that_misses_succeed_in_the_twin(tmp_path, monkeypatch):
    (tmp_path / "askew.py").write_text(
        "from dataclasses import replace\n"
        "from vitac_wm.episodes import open_dataset\n"
        "from vitac_wm.geometry import poses\n"
        "from vitac_wm.policies import ReplayPolicy\n"
        "class Askew:\n"
        "    def act(self, seen):\n"
        f"        chunk = ReplayPolicy(open_dataset({str(tmp_path / 'start')!r})[0]).act(seen)\n"
        "        off = poses.from_rpy((0, 0.006 * (seen.step >= 36), 0))\n"
        "        return [replace(a, base_T_tool=off @ a.base_T_tool) for a in chunk]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    start = tmp_path / "start"
    simulate("cuboid", 1, start, seed=430_000, workers=1)
    for steer, outcome in (True, "success"), (False, "failure"):
        settings = DreamSettings(tries=1, keep_rejected=True, steer=steer)
        dreams = tmp_path / f"dreams-{outcome}"
        assert dream("pretrained", "askew:Askew", start, dreams, settings)["kept"] == steer
        replays = simulate("cuboid", None, tmp_path / outcome, replay=dreams, starts=start)
        assert [Episode(path).outcome for path in replays.paths] == [outcome]
