from types import SimpleNamespace

import av
import numpy as np
import pytest

from samples import SIZES, calibrated_rig, random_steps, write_sample
from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.geometry.limits import Limits
from vitac_wm.imagination.environment import Imagination, execute_together
from vitac_wm.imagination.replay import imagine, imagined_pairs
from vitac_wm.model.checkpoint import save_model
from vitac_wm.rollout import roll_out, roll_out_together


class Drift:
    def __init__(self, chunk, last_step=100):
        self.chunk, self.last_step, self.asked_at = chunk, last_step, []

    def act(self, observation):
        self.asked_at.append(observation.step)
        target = Action(poses.from_rpy((0.7, 0.3, 0.1), (3, 0, 0)), 0.02)
        return [target] * self.chunk if observation.step < self.last_step else []


@pytest.mark.parametrize(
    "chunk, executed, asked_at",
    [(12, None, [0, 12, 24]), (30, 20, [0, 20]), (8, 7, [0, 7, 14, 21])],
)
def test_any_chunking_runs_in_the_model_within_the_limits(model, chunk, executed, asked_at):
    start, policy = random_steps(1)[0].observation, Drift(chunk)
    steps = list(roll_out(Imagination(model, start, limits=Limits()), policy, start, 25, executed))
    assert [step.observation.step for step in steps] == list(range(26))
    assert policy.asked_at == asked_at
    path = np.array([step.applied.base_T_tool[:3, 3] for step in steps[1:]])
    assert 0 < np.linalg.norm(np.diff(path, axis=0), axis=1).max() <= Limits().step_m + 1e-9
    assert steps[-1].observation.images["main"].shape == (16, 32, 3)


def test_rollouts_share_model_calls_and_do_not_affect_each_other(model):
    starts = [random_steps(1, seed=seed)[0].observation for seed in range(3)]
    del starts[1].images["tactile_left"]

    def trial(n):
        return Imagination(model, starts[n]), Drift(12, last_step=12 if n else 24), starts[n]

    calls = []
    with model.transformer.register_forward_pre_hook(lambda _, given: calls.append(len(given[2]))):
        together = list(roll_out_together([trial(n) for n in range(3)], 50, None, execute_together))
    assert calls == [3, 1]
    for n in range(3):
        shared = [step for index, step in together if index == n][12].observation
        alone = list(roll_out(*trial(n), 12))[12].observation
        assert shared.images.keys() == starts[n].images.keys()
        assert np.abs(shared.images["main"].astype(int) - alone.images["main"]).mean() < 1


@pytest.mark.parametrize("restart_every, changed", [(None, []), (5, list(range(11, 16)))])
def test_the_model_sees_real_frames_only_at_restarts(model, tmp_path, restart_every, changed):
    steps, imagined = random_steps(20), []
    for _ in range(2):
        pairs = list(
            imagined_pairs(
                model, Episode(write_sample(tmp_path, steps)), list(SIZES), restart_every
            )
        )
        assert np.array_equal(
            [p.real["main"] for p in pairs], [s.observation.images["main"] for s in steps]
        )
        imagined.append([pair.imagined["main"] for pair in pairs[1:]])
        steps[10].observation.images["main"][:] = 0
    differing = [
        n for n, pair in enumerate(zip(*imagined, strict=True), 1) if not np.array_equal(*pair)
    ]
    assert differing == changed


def test_the_video_has_a_frame_for_each_step_at_the_episodes_rate(model, tmp_path):
    save_model(model, tmp_path / "model")
    with av.open(
        imagine(tmp_path / "model", write_sample(tmp_path), tmp_path / "a b.mp4")
    ) as video:
        assert video.streams.video[0].average_rate == 15
        assert len(list(video.decode(video=0))) == 20


@pytest.mark.parametrize(
    "action",
    [Action([0.5, 0, 0.1], 0.0), Action(np.eye(4), None), Action(np.eye(4), 0.0, np.zeros(6))],
)
def test_a_malformed_action_is_named(model, action):
    start, policy = random_steps(1)[0].observation, SimpleNamespace(act=lambda _: [action])
    with pytest.raises(VitacError, match="4×4 pose"):
        list(roll_out(Imagination(model, start), policy, start, 5))


def test_a_chunk_shorter_than_the_count_ends_there(model):
    start = random_steps(1)[0].observation
    assert len(Imagination(model, start).execute([start.state.hold()] * 3, 20)) == 3


@pytest.mark.parametrize(
    "change, words", [({"intrinsics": None}, "lacks the size"), ({"parent": "base"}, "main fixed")]
)
def test_a_camera_that_cannot_be_reprojected_is_refused_unless_absent(make_model, change, words):
    model = make_model(memory=True, planes_m=(0, 0.1), reprojected=("main",))
    start, rig = random_steps(1)[0].observation, calibrated_rig()
    rig.streams["main"] = rig.streams["main"].model_copy(update=change)
    with pytest.raises(VitacError, match=words):
        model.config.check_fits(rig, list(SIZES), "the rig")
    with pytest.raises(VitacError, match=words):
        Imagination(model, start, rig=rig)
    del start.images["main"]
    (step,) = Imagination(model, start, rig=rig).execute([start.state.hold()], 1)
    assert list(step.observation.images) == ["tactile_left"]


def test_a_seed_gives_a_repeatable_rollout_whatever_shares_its_batch(model):
    start = random_steps(1)[0].observation

    def last_pictures(*seeds):
        turns = [(Imagination(model, start, seed=n), [start.state.hold()] * 15, 15) for n in seeds]
        return [
            steps[-1].observation.images["main"].astype(int) for steps in execute_together(turns)
        ]

    (alone,), (_, shared, other) = last_pictures(1), last_pictures(None, 1, 2)
    assert np.abs(alone - shared).mean() < 0.2 * np.abs(alone - other).mean()
