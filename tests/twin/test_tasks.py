import numpy as np
import pytest

from twin_rigs import TASKS, run_expert, twin_rig
from vitac_bringup.twin.expert import is_chosen
from vitac_bringup.twin.tasks import task_named
from vitac_bringup.twin.tasks.charger import SEATING_FORCE_N
from vitac_bringup.twin.twin import Twin
from vitac_wm.geometry import poses

RANDOMISED = {"randomise": {"size": 0.1, "friction": 0.2}}


def success_rate(task, seeds, options=None):
    twin, outcomes = Twin(twin_rig(options), task), []
    for seed in seeds:
        run_expert(twin, seed)
        outcomes.append(twin.outcome() == "success" and not twin.physics.fault)
    return np.mean(outcomes)


@pytest.mark.parametrize("task", TASKS)
def test_the_expert_succeeds(task):
    assert success_rate(task, range(700_000, 700_010)) >= 0.9


@pytest.mark.long
@pytest.mark.parametrize("options", [None, RANDOMISED])
@pytest.mark.parametrize("task", TASKS)
def test_the_expert_succeeds_on_many_seeds(task, options):
    assert success_rate(task, range(710_000, 710_100), options) >= 0.9


@pytest.mark.parametrize("task", TASKS)
def test_each_mistake_fails_and_so_does_doing_nothing(task):
    twin = Twin(twin_rig(), task)
    twin.reset(0)
    assert twin.outcome() == "failure"
    for seed, mistake in enumerate(dict.fromkeys(task_named(task).mistakes)):
        run_expert(twin, seed, mistake=mistake)
        assert (mistake, twin.outcome()) == (mistake, "failure")


@pytest.mark.parametrize("share", [0, 0.1, 0.33, 0.9, 1])
def test_any_run_of_seeds_has_the_chosen_share(share):
    for first in (0, 123, 900_000):
        chosen = sum(is_chosen(seed, share) for seed in range(first, first + 50))
        assert abs(chosen - 50 * share) <= 2


def test_starts_vary_in_position_and_rotation():
    twin = Twin(twin_rig(), "cuboid")
    sockets = np.array([twin.draw_start(seed).placements["socket"] for seed in range(20)])
    assert (np.ptp(sockets, axis=0) > (0.02, 0.015, 0.3)).all()


def test_a_jam_shows_in_force_and_lag():
    last = run_expert(Twin(twin_rig(), "cuboid"), 0, mistake="askew")[-1]
    state = last.observation.state
    assert state.wrench[2] < -15
    assert state.base_T_tool[2, 3] - last.applied.base_T_tool[2, 3] > 0.01


def test_the_charger_takes_force_to_seat():
    twin = Twin(twin_rig(), "charger")
    state = run_expert(twin, 0, mistake="short")[-1].observation.state
    left_m = (poses.invert(twin.sites()["seat"]) @ twin.sites()["tip"])[2, 3]
    assert 0.003 < left_m < 0.0065
    assert 1 < -state.wrench[2] < SEATING_FORCE_N


def test_peeled_skin_is_visible_and_only_within_the_band_of_force():
    twin = Twin(twin_rig(wrist={}), "cucumber")

    def pale_pixels(mistake):
        picture = run_expert(twin, 1, mistake=mistake)[-1].observation.images["wrist"].astype(int)
        return ((picture[..., 1] > 180) & (picture[..., 1] > picture[..., 0] + 10)).sum()

    assert pale_pixels(None) > 100
    assert pale_pixels("light") < 20
    assert pale_pixels("heavy") < 50
