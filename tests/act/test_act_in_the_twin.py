import numpy as np
import pytest

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.simulate import simulate
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Episode
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.model.config import read_config
from vitac_wm.policies.act.config import PRETRAINED
from vitac_wm.policies.act.nudges import STEPS_TO_RETURN, WristCamera, draw_nudges, find_grips
from vitac_wm.policies.act.policy import load_act
from vitac_wm.policies.replay import ReplayPolicy
from vitac_wm.rollout import roll_out
from vitac_wm.training.cache import cache_episodes


@pytest.mark.parametrize("task", ["cuboid", "u-block", "charger", "cucumber"])
def test_the_shipped_policy_does_each_task_and_then_stops(task):
    rig, policy = load_rig("twin"), load_act("pretrained")
    twin, outcomes = Twin(rig, task), []
    for seed in range(3):
        steps = list(roll_out(twin, policy, twin.reset(seed), rig.max_steps(task)))
        assert len(steps) < rig.max_steps(task)
        outcomes.append(twin.outcome())
    assert "success" in outcomes


def test_the_shipped_policy_is_small_and_fits_the_twin_and_its_model():
    policy = load_act("pretrained")
    policy.check_fits(load_rig("twin"))
    policy.check_fits_model(read_config("pretrained"))
    assert sum(path.stat().st_size for path in PRETRAINED.iterdir()) < 4e6


def test_a_nudged_picture_is_what_the_moved_camera_sees(tmp_path):
    episode = Episode(simulate("cuboid", 1, tmp_path, workers=1).paths[0])
    cached = cache_episodes([episode], {"wrist": (96, 64)})[0]
    camera = WristCamera.of("wrist", episode.rig.streams["wrist"], (96, 64))
    _, holding = find_grips(camera, cached.read(), cached.usable)

    twin = Twin(episode.rig, "cuboid")
    above_socket = len(cached.usable) - 28
    list(roll_out(twin, ReplayPolicy(episode), twin.reset(0), above_socket))
    here = twin.target
    before = twin.execute([here] * 6, 6)[-1].observation
    there = Action(here.base_T_tool @ poses.from_rotvec((0.005, -0.005, 0), (0, 0, 0.1)), 0.0)
    after = twin.execute([there] * 8, 8)[-1].observation

    picture, truth = before.images["wrist"], after.images["wrist"].astype(float)
    nudged = holding.nudged(picture, before.state.base_T_tool, after.state.base_T_tool)
    assert np.mean((nudged - truth) ** 2) < np.mean((picture - truth) ** 2) / 3


def test_only_a_calibrated_camera_on_the_tool_is_nudged():
    streams = load_rig("twin").streams
    uncalibrated = streams["wrist"].model_copy(update={"parent_T_camera": None})
    for stream in (streams["main"], streams["tactile_left"], uncalibrated):
        assert WristCamera.of("any", stream, (96, 64)) is None


def test_a_nudge_is_small_level_and_soon_over():
    rng = np.random.default_rng(0)
    tools = poses.from_rotvec(*rng.normal(0, 1, (2, 100, 3)))
    moves = draw_nudges(tools, 12, rng)
    shifts = (moves[:, 0] @ tools - tools)[:, :3, 3]
    assert 0.005 < abs(shifts).max() < 0.025
    assert np.allclose(shifts[:, 2], 0)
    assert np.allclose(moves[:, STEPS_TO_RETURN:], np.eye(4))
