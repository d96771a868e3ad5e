from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import SIZES, random_steps, write_sample
from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.twin import Twin
from vitac_ros.plans import encode_plan
from vitac_wm.episodes import Episode, EpisodeWriter, Header, Observation, PolicyInfo, Step
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.imagination.environment import Imagination
from vitac_wm.model.checkpoint import load_model
from vitac_wm.policies import pause_steps_of, typical_pause_steps
from vitac_wm.rig import standard_rig
from vitac_wm.rollout import roll_out, roll_out_together

RIG = standard_rig("lab", 15, SIZES)
POSE = np.eye(4)


def seen(width):
    return Observation({"main": np.zeros((2, 2, 3), np.uint8)}, RobotState(POSE, width))


class Gripper:
    """It opens by half a unit a step at most, so that holding the request would show."""

    applied = Action(POSE, 0.0)

    def execute(self, chunk, count):
        steps = []
        for action in chunk[:count]:
            self.applied = Action(POSE, min(action.gripper_m, self.applied.gripper_m + 0.5))
            steps.append(Step(seen(self.applied.gripper_m), action, self.applied))
        return steps


class SlowRig(Gripper):
    def __init__(self, pause):
        self.pause = pause

    def waited(self):
        return [Step(seen(self.applied.gripper_m), None, self.applied)] * self.pause


class Counting:
    """It keeps state: each action is one more than the last that was executed."""

    def __init__(self, length):
        self.length, self.asked_at = length, []

    def act(self, observation):
        if observation.step == 0:
            self.base = observation.state.gripper_m
        self.asked_at.append(observation.step)
        return [Action(POSE, self.base + observation.step + n + 1) for n in range(self.length)]


def widths(steps):
    return [(s.requested and s.requested.gripper_m, s.observation.state.gripper_m) for s in steps]


@given(st.integers(1, 30), st.none() | st.integers(1, 30), st.integers(0, 6), st.integers(1, 50))
def test_a_reproduced_pause_is_the_one_that_a_rig_makes(length, executed, pause, limit):
    policy = Counting(length)
    steps = list(roll_out(Gripper(), policy, seen(0), limit, executed, pause))
    real = list(roll_out(SlowRig(pause), Counting(length), seen(0), limit, executed))
    assert widths(steps) == widths(real)[: limit + 1]
    assert not any(step.requested for step in real[limit + 1 :])
    assert [step.observation.step for step in steps] == list(range(limit + 1))
    taken = min(length, executed or length)
    paused = [n % (pause + taken) < pause for n in range(limit)]
    assert [step.requested is None for step in steps[1:]] == paused
    requests = [step.requested.gripper_m for step in steps if step.requested]
    assert requests == list(range(1, len(requests) + 1))
    assert policy.asked_at == [n * taken for n in range(len(policy.asked_at))]


def test_trials_that_share_a_policy_with_state_come_out_as_if_alone():
    shared, starts, pauses = Counting(3), (0, -20, -40), (0, 2, 1)
    trials = [(Gripper(), shared, seen(start)) for start in starts]
    together = list(roll_out_together(trials, 10, [None, 2, 1], pause_steps=pauses))
    for n, (start, executed, pause) in enumerate(zip(starts, (None, 2, 1), pauses, strict=True)):
        alone = roll_out(Gripper(), Counting(3), seen(start), 10, executed, pause)
        assert widths(step for index, step in together if index == n) == widths(alone)


def test_a_policy_without_state_is_asked_once_a_round_and_gets_the_pictures_uncopied():
    first, batches, rounds = seen(0), [], []

    def act_together(observations):
        batches.append(observations)
        return [[Action(POSE, 1.0)] * 4 if o.state.gripper_m >= 0 else [] for o in observations]

    def execute_all(turns):
        rounds.append(len(turns))
        return [environment.execute(chunk, count) for environment, chunk, count in turns]

    policy = SimpleNamespace(act_together=act_together)
    trials = [(Gripper(), policy, start) for start in (first, seen(-1), first)]
    list(roll_out_together(trials, 8, None, execute_all))
    assert ([len(batch) for batch in batches], rounds) == ([3, 2], [2, 2])
    picture = batches[0][0].images["main"]
    assert np.shares_memory(picture, first.images["main"]) and not picture.flags.writeable


def test_a_deferred_action_counts_from_the_state_measured_just_before_it():
    asked = []

    def act(observation):
        asked.append(observation.step)
        return [lambda state: Action(POSE, state.gripper_m + 2)] * 5

    steps = list(roll_out(Gripper(), SimpleNamespace(act=act), seen(0), 8, 3, 1))
    assert [s.requested and s.requested.gripper_m for s in steps[1:]] == [
        *(None, 2, 2.5, 3),
        *(None, 3.5, 4, 4.5),
    ]
    assert asked == [0, 3]


@pytest.mark.parametrize("pace", [(0, 0), (-1, 0), (None, -1)])
def test_an_impossible_pace_is_refused(pace):
    with pytest.raises(VitacError, match="step"):
        list(roll_out(Gripper(), Counting(2), seen(0), 5, *pace))


@pytest.mark.parametrize(
    ("matrix", "reason"),
    [
        (poses.from_rpy((0.5, 0, 0.3)).ravel("F"), "transposed"),
        (np.diag([1, 1, -1, 1]), "no rotation"),
        (np.diag([0, 0, 0, 1]), "no rotation"),
    ],
)
def test_a_matrix_that_is_no_pose_moves_nothing(matrix, reason):
    gripper, policy = Gripper(), SimpleNamespace(act=lambda _: [Action(matrix, 1.0)])
    with pytest.raises(VitacError, match=reason):
        list(roll_out(gripper, policy, seen(0), 1))
    assert gripper.applied is Gripper.applied
    by_joints = SimpleNamespace(act=lambda _: [Action(matrix, 1.0, np.zeros(7))])
    assert len(list(roll_out(gripper, by_joints, seen(0), 1))) == 2


def test_a_pause_costs_the_steps_that_close_in_it():
    assert [pause_steps_of(s, RIG) for s in (0, 0.06, 0.2, 0.3)] == [0, 0, 3, 4]
    with pytest.raises(VitacError, match="a pause lasts"):
        pause_steps_of(float("nan"), RIG)


@pytest.mark.parametrize(
    ("length", "executed", "pauses", "typical"),
    [
        (12, None, [4, 5, 4, 30, 4], 4),
        (12, None, [0, 0, 9, 0], 0),
        (1, None, [0, 0, 1, 0, 0], 0),
        (1, 3, [0, 0, 4, 0, 0, 4, 0, 1, 5, 0], 4),
        (12, None, [], 0),
    ],
)
def test_a_recorded_trials_pause_is_read_from_its_plans(
    tmp_path, length, executed, pauses, typical
):
    policy = PolicyInfo(name="slow", executed_steps=executed)
    header = Header(rig=RIG, task="any", source="rollout", policy=policy)
    with EpisodeWriter(tmp_path, header) as writer:
        for step in 10**10 + np.cumsum([0, *np.add(pauses, length)]).astype(int):
            writer.write(
                encode_plan(RIG, [Action(POSE, 0.0)] * length, RIG.step_time_ns(int(step)))
            )
        path = writer.finish(None)
    assert typical_pause_steps(Episode(path)) == typical


def test_a_reproduced_pause_is_read_from_the_header_and_a_demonstration_has_none(tmp_path):
    steps = [replace(step, requested=None) for step in random_steps(3)]
    paused = write_sample(tmp_path, steps, policy=PolicyInfo(name="slow", pause_steps=4))
    assert [typical_pause_steps(Episode(p)) for p in (paused, write_sample(tmp_path))] == [4, 0]


@pytest.mark.parametrize(("length", "executed"), [(1, None), (30, 7)])
def test_a_pause_of_300_ms_gives_the_same_commands_in_the_twin_and_in_the_model(length, executed):
    twin, rig = Twin(load_rig("twin"), "cuboid"), load_rig("twin")
    first = twin.reset(0)

    def act(observation):
        rises = (poses.from_rpy((0, 0, 0.001 * (observation.step + n))) for n in range(length))
        return [Action(rise @ first.state.base_T_tool, 0.05) for rise in rises]

    imagination = Imagination(load_model("pretrained"), first, limits=rig.limits, rig=rig)
    real, imagined = (
        list(
            roll_out(world, SimpleNamespace(act=act), first, 18, executed, pause_steps_of(0.3, rig))
        )
        for world in (twin, imagination)
    )
    assert sum(step.requested is None for step in imagined[1:]) == (15 if length == 1 else 8)
    for ours, theirs in zip(real[1:], imagined[1:], strict=True):
        assert np.allclose(ours.applied.base_T_tool, theirs.applied.base_T_tool)
