import numpy as np
import pytest

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.simulate import simulate
from vitac_wm.episodes import Episode
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.dreams import DreamSettings, dream
from vitac_wm.imagination.steering import OFF_CENTRE_M, SPEED_M_S, Steering
from vitac_wm.model import landmarks
from vitac_wm.rollout import Hold

RIG, OPEN_M = load_rig("twin"), 0.07
SOURCE, GOAL = (0.5, 0.06, 0.05), (0.5, -0.05, 0.06)
HEADINGS = 0.2, -0.1


def hand(place, off=(0, 0, 0), heading=0.0, gripper_m=0.0):
    return Action(poses.from_rpy(np.add(place, off), (np.pi, 0, heading)), gripper_m)


START = hand((0.48, -0.02, 0.12), gripper_m=OPEN_M)


def steering_for(seed):
    layout = landmarks.unknown_layouts(1)
    marks = poses.from_rpy([SOURCE, GOAL], np.outer(HEADINGS, (0, 0, 1)))
    layout[0] = True, 0, marks, OPEN_M, START.base_T_tool
    return Steering(layout, marks[1], RIG, np.random.default_rng(seed))


def assert_same(actions, wanted):
    for action, other in zip(actions, wanted, strict=True):
        np.testing.assert_allclose(action.base_T_tool, other.base_T_tool, atol=1e-5)
        assert action.gripper_m == other.gripper_m


def along(heading, metres, up_m):
    return metres * np.cos(heading), metres * np.sin(heading), up_m


@pytest.mark.parametrize("seed", range(5))
def test_a_miss_is_lined_up_smoothly_at_the_policys_own_height(seed):
    *off, heading = np.random.default_rng(seed).uniform(-1, 1, 4) * (0.008, 0.008, 0.003, 0.2)
    steering, widths_m = steering_for(seed), [OPEN_M] * 40 + [0]
    taking = steering.added_to([hand(SOURCE, off, heading, width) for width in widths_m])
    places = np.array([action.base_T_tool[:2, 3] for action in (START, *taking)])
    assert np.linalg.norm(np.diff(places, axis=0), axis=1).max() <= SPEED_M_S / RIG.rate_hz + 1e-9
    off_centre_m = (places[-1] - SOURCE[:2]) @ along(HEADINGS[0], 1, 0)[:2]
    assert 0 < abs(off_centre_m) < OFF_CENTRE_M
    assert_same(taking[-1:], [hand(SOURCE, along(HEADINGS[0], off_centre_m, off[2]), HEADINGS[0])])
    placing = steering.added_to([hand(GOAL, (off[1], off[0], 0.02), heading)])
    assert_same(placing, [hand(GOAL, along(HEADINGS[1], off_centre_m, 0.02), HEADINGS[1])])


@pytest.mark.parametrize("ending", [hand(GOAL), hand(SOURCE, gripper_m=OPEN_M)])
def test_pauses_the_carrying_and_all_after_it_stay_as_they_are(ending):
    steering, pause = steering_for(0), [Hold(**vars(START))]
    assert_same(steering.added_to(pause), pause)
    steering.added_to([hand(SOURCE, gripper_m=OPEN_M)] * 30 + [hand(SOURCE)])
    carrying = [hand(SOURCE, (0, -0.01 * n, 0.04)) for n in range(6)]
    assert_same(steering.added_to(carrying), carrying)
    steering.added_to([ending])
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
        "        chunk = ReplayPolicy(open_dataset('start')[0]).act(seen)\n"
        "        off = poses.from_rpy((0, 0.006 * (seen.step >= 36), 0))\n"
        "        return [replace(a, base_T_tool=off @ a.base_T_tool) for a in chunk]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)  # a path in the policy's source would change the dream's seed
    start = tmp_path / "start"
    simulate("cuboid", 1, start, seed=430_000, workers=1)
    for steer, outcome in (True, "success"), (False, "failure"):
        settings = DreamSettings(tries=1, keep_rejected=True, steer=steer)
        dreams = tmp_path / f"dreams-{outcome}"
        assert dream("pretrained", "askew:Askew", start, dreams, settings)["kept"] == steer
        replays = simulate("cuboid", None, tmp_path / outcome, replay=dreams, starts=start)
        assert [Episode(path).outcome for path in replays.paths] == [outcome]
