import shutil

import numpy as np
import pytest

from pressing import DEEP_M, RIG, TASK, pose_at, press, write_press
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.labels import Verdict, discard, read_labels
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.rounds import improve
from vitac_wm.evaluation.wording import dream_text, rounds_text
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import Action
from vitac_wm.geometry.images import size_of
from vitac_wm.imagination.dreamer import Dreamer
from vitac_wm.imagination.dreams import DreamSettings, dream, trimmed
from vitac_wm.imagination.judge import load_judge, model_label
from vitac_wm.imagination.judge.storage import save_judge
from vitac_wm.imagination.noise import Wander
from vitac_wm.imagination.rollouts import Rollout
from vitac_wm.policies import policy_info
from vitac_wm.policies.act.policy import load_act
from vitac_wm.policies.act.training import train_policy
from vitac_wm.training.train import train

DEEP, SHALLOW = "pressing:deep", "pressing:shallow"


@pytest.fixture
def starts(tmp_path):
    for n in range(2):
        write_press(tmp_path / "starts", press(DEEP_M, seed=n)[:1], None, id=f"start{n}")
    return [tmp_path / "starts"]


def test_dreams_are_marked_and_differ(judged, starts, tmp_path):
    found = dream(judged, DEEP, starts, tmp_path / "out", DreamSettings(per_start=2, noise_mm=0.5))
    assert (found["starts"], found["rollouts"], found["kept"]) == (2, 4, 4)
    assert TASK in dream_text(found)
    dreams = list(map(Episode, found["paths"]))
    assert [one.header.parent for one in dreams] == ["start0", "start0", "start1", "start1"]
    for one in dreams:
        assert (one.header.source, one.header.model) == ("imagined", model_label(judged))
        assert policy_info(DEEP, RIG).is_same(one.header.policy)
        assert one.outcome == read_labels(one.path).verdict.outcome == "success"
        for step in one.steps():
            sizes = {role: size_of(image) for role, image in step.observation.images.items()}
            assert sizes == {role: stream.stored_size for role, stream in one.rig.streams.items()}
    ends = np.array([list(one.steps(()))[-1].applied.base_T_tool[:3, 3] for one in dreams])
    assert len(np.unique(ends[1:], axis=0)) == 3
    np.testing.assert_allclose(ends[::2], [pose_at(DEEP_M)[:3, 3]] * 2, atol=1e-6)  # first tries
    np.testing.assert_allclose(ends, np.tile(pose_at(DEEP_M)[:3, 3], (4, 1)), atol=0.002)
    with pytest.raises(VitacError, match="only imagined"):
        train([tmp_path / "out"], tmp_path / "model", steps=1)


def test_failures_are_written_only_when_asked(judged, starts, tmp_path):
    found = dream(judged, SHALLOW, starts, tmp_path / "out", DreamSettings(tries=2))
    assert (found["kept"], found["failed"], list((tmp_path / "out").glob("*.mcap"))) == (0, 4, [])
    dream(judged, SHALLOW, starts, tmp_path / "all", DreamSettings(tries=1, keep_rejected=True))
    assert [e.outcome for e in open_dataset(tmp_path / "all", imagined=True)] == ["failure"] * 2


def test_a_stopped_run_resumes_and_a_discarded_dream_stays_so(
    judged, starts, tmp_path, monkeypatch
):
    out, save = tmp_path / "out", Dreamer.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Dreamer, "save", save_and_stop)
        dream(judged, DEEP, starts, out)
    (first,) = out.glob("*.mcap")
    content = first.read_bytes()
    assert dream(judged, DEEP, starts, out)["kept"] == len(list(out.glob("*.mcap"))) == 2
    assert first.read_bytes() == content
    discard(first)
    assert len(dream(judged, DEEP, starts, out)["paths"]) == len(list(out.glob("*.mcap"))) == 1


@pytest.mark.long
def test_several_processes_dream_the_same(judged, starts, tmp_path, monkeypatch):
    monkeypatch.setattr("vitac_wm.imagination.rollouts.MOST_IN_A_BATCH", 1)
    alone, shared = (dream(judged, DEEP, starts, tmp_path / str(n), workers=n) for n in (1, 2))
    assert alone["kept"] == shared["kept"] == 2
    for paths in zip(alone["paths"], shared["paths"], strict=True):
        one, other = (list(Episode(path).steps())[-1] for path in paths)
        np.testing.assert_array_equal(one.applied.base_T_tool, other.applied.base_T_tool)
        np.testing.assert_array_equal(
            one.observation.images["side"], other.observation.images["side"]
        )


def test_a_dream_pauses_as_its_trial_did_and_holds_still_meanwhile(judged, tmp_path):
    write_press(tmp_path, press(DEEP_M), "failure", policy=policy_info(DEEP, RIG, 4, 2))
    settings = DreamSettings(per_start=2, tries=2, noise_mm=3, keep_rejected=True)
    dream(judged, DEEP, [tmp_path], tmp_path / "out", settings)
    _, one = open_dataset(tmp_path / "out", imagined=True)
    assert (one.header.policy.executed_steps, one.header.policy.pause_steps) == (4, 2)
    before, *paused = (step.applied.base_T_tool for step in list(one.steps(()))[6:9])
    np.testing.assert_allclose(paused, [before] * 2, atol=1e-9)


def test_a_dream_ends_soon_after_its_last_move():
    verdict = Verdict(outcome="success", success_probability=1, plausible=True, reason="")
    assert len(trimmed(Rollout(press(DEEP_M, idle=40), verdict), 15).steps) == 9 + 6


def test_noise_is_smooth_of_the_size_asked_and_keeps_joints_true():
    still = Action(pose_at(0), 0.04)
    moved = Wander(0.002, RIG, np.random.default_rng(0)).added_to([still] * 3000)
    offsets = np.array([action.base_T_tool[:2, 3] for action in moved]) - still.base_T_tool[:2, 3]
    assert offsets.std() == pytest.approx(0.002, rel=0.25)
    assert np.abs(np.diff(offsets, axis=0, prepend=0)).max() < 0.0012
    by_joints = Action(kinematics.forward(kinematics.HOME), 0.04, np.array(kinematics.HOME))
    last = Wander(0.002, RIG, np.random.default_rng(0)).added_to([by_joints] * 10)[-1]
    assert not np.allclose(last.joints, by_joints.joints, atol=1e-4)
    np.testing.assert_allclose(kinematics.forward(last.joints), last.base_T_tool, atol=2e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"per_start": 0},
        {"per_start": 3, "tries": 2},
        {"noise_mm": float("nan")},
        {"executed_steps": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(VitacError):
        DreamSettings(**settings)


def test_rounds_resume_and_count_the_labs_trials(judged, starts, tmp_path):
    model, data, out = tmp_path / "model", [tmp_path / "data"], tmp_path / "rounds"
    judge = load_judge(shutil.copytree(judged, model))
    judge.config.threshold = 0  # a policy this young does nothing well
    save_judge(judge, model)
    write_press(data[0], press(DEEP_M, idle=5), "success")
    write_press(data[0], press(DEEP_M), "success", source="imagined")  # not to be learned from
    policy = train_policy(data, tmp_path / "policy", model=model, steps=1)

    def rounds(count, steps=1):
        return improve(model, policy, data, out, starts=starts, rounds=count, steps=steps)

    first = rounds(1)
    assert [(one["dreams"], one["success"]) for one in first["rounds"]] == [(0, None), (2, None)]
    assert f"--policy {first['policy']} --out {out}/round-1/trials" in rounds_text(first)
    ran = policy_info(first["policy"], RIG)
    for outcome, info in (("success", ran), ("failure", ran), ("success", policy_info(DEEP, RIG))):
        write_press(out / "round-1/trials", press(DEEP_M), outcome, source="rollout", policy=info)
    second = rounds(2)
    assert [one["success"] for one in second["rounds"]] == [None, 0.5, None]
    assert policy_info(first["policy"], RIG) == ran
    assert all(e.header.policy.is_same(ran) for e in open_dataset(out / "round-2", imagined=True))
    assert len(load_act(second["policy"]).config.trained_on) == 1 + 2 + 2
    with pytest.raises(VitacError, match="rounds with another steps"):
        rounds(2, steps=2)
    with pytest.raises(VitacError, match="its trials would become data"):
        improve(model, policy, data, data[0] / "rounds")
