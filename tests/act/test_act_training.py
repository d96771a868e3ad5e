from dataclasses import replace

import numpy as np
import pytest

from act_samples import FORCE_N, lab_rig, observation, write_demonstration
from pressing import DEEP_M, press, write_press
from samples import SIZES, random_steps, write_sample
from vitac_wm.episodes import Episode, Step, open_dataset
from vitac_wm.episodes.labels import Verdict, set_outcome, update_labels
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.model.checkpoint import load_model
from vitac_wm.policies.act import training
from vitac_wm.policies.act.examples import Examples, redraw
from vitac_wm.policies.act.policy import load_act
from vitac_wm.policies.act.selection import worth_imitating
from vitac_wm.policies.act.training import train_policy
from vitac_wm.training import loop
from vitac_wm.training.cache import cache_episodes


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    odd = Verdict(outcome="success", success_probability=1, plausible=False, reason="it vanished")
    for task, fields in {
        "shown": {},
        "failed": {"outcome": "failure"},
        "unlabelled": {"outcome": None},
        "dream": {"source": "imagined", "force_n": 50},
        "bad-dream": {"source": "imagined", "outcome": "failure"},
        "implausible": {"source": "imagined"},
        "overruled": {"source": "imagined"},
        "rollout": {"source": "rollout"},
        "replay": {"source": "simulation", "parent": "abc"},
    }.items():
        path = write_demonstration(folder, task=task, **fields)
        if task in ("implausible", "overruled"):
            update_labels(path, verdict=odd)
        if task == "overruled":
            set_outcome(path, "success")
    return folder


@pytest.mark.parametrize(
    ("dreams", "rollouts", "extra"),
    [
        (False, False, set()),
        (True, False, {"dream", "overruled"}),
        (False, True, {"rollout", "replay"}),
    ],
)
def test_only_successes_of_the_kinds_asked_for_are_imitated(mixed, dreams, rollouts, extra, capsys):
    kept = worth_imitating(open_dataset(mixed, imagined=True), dreams, rollouts)
    assert {episode.header.task for episode in kept} == {"shown", *extra}
    assert "1 unlabelled" in capsys.readouterr().err


def test_a_success_that_was_cut_short_is_not_imitated(tmp_path):
    write_press(tmp_path, press(DEEP_M), "success", complete=False)
    with pytest.raises(VitacError, match="only 1 cut short by a fault"):
        worth_imitating(open_dataset(tmp_path), False, False)


def test_dreams_are_recorded_and_do_not_raise_the_force_allowed(mixed, tmp_path):
    config = load_act(train_policy([mixed], tmp_path, dreams=True, steps=1)).config
    tasks = {e.header.id: e.header.task for e in open_dataset(mixed, imagined=True)}
    assert {tasks[known] for known in config.trained_on} == {"shown", "dream", "overruled"}
    assert config.skills[0].usual_force_n == FORCE_N


def test_unlabelled_episodes_alone_are_refused(tmp_path):
    write_demonstration(tmp_path, outcome=None)
    with pytest.raises(VitacError, match="only 1 unlabelled"):
        train_policy([tmp_path], tmp_path / "policy", steps=1)


def test_a_stopped_run_resumes_to_the_same_weights(demonstrations, tmp_path, monkeypatch):
    whole = train_policy([demonstrations], tmp_path / "whole", steps=5)
    loss, calls = training._loss, []

    def stopping(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(loop, "SAVE_EVERY_S", 0)
    monkeypatch.setattr(training, "_loss", stopping)
    with pytest.raises(KeyboardInterrupt):
        train_policy([demonstrations], tmp_path / "stopped", steps=5)
    resumed = train_policy([demonstrations], tmp_path / "stopped", steps=5)
    assert len(calls) == 6
    assert load_act(resumed).identity == load_act(whole).identity


def test_carrying_on_keeps_what_was_learned_and_adds_a_task(trained, tmp_path):
    new = Episode(write_demonstration(tmp_path, "go down"))
    before = load_act(trained)
    after = load_act(train_policy([new.path], tmp_path / "more", init=trained, steps=1))
    assert [skill.instruction for skill in after.config.skills][2:] == ["go down"]
    assert set(after.config.trained_on) == {*before.config.trained_on, new.header.id}
    assert after.identity != before.identity
    old, kept = (policy.act(observation(0, "go right"))[-1] for policy in (before, after))
    assert np.allclose(old.base_T_tool[:3, 3], kept.base_T_tool[:3, 3], atol=0.005)


def test_without_touch_it_needs_no_tactile_stream(vitac, demonstrations, tmp_path):
    vitac("policy", "train", demonstrations, "--no-touch", "--steps", 1, "--out", tmp_path)
    blind, sizes = load_act(tmp_path), {"main": SIZES["main"]}
    assert list(blind.config.streams) == ["main"]
    blind.check_fits(lab_rig(sizes))


def test_another_labs_camera_trains_at_the_larger_size(tmp_path):
    sizes = {"overhead": (100, 75)}
    write_demonstration(tmp_path, "", sizes)
    out = train_policy([tmp_path], tmp_path / "policy", steps=1, preset="base", executed_steps=5)
    policy = load_act(out)
    assert policy.config.streams["overhead"].size == (96, 80)
    policy.network.head.bias.data.fill_(-3)  # never at the end
    assert len(policy.act(observation(0, "", sizes))) == 5


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"steps": 0}, "above 0"),
        ({"minutes": float("nan")}, "above 0"),
        ({"preset": "huge"}, "valid: base, tiny"),
        ({"executed_steps": 99}, "1 to 24"),
        ({"init": "pretrained"}, "needs|gives"),
        ({"init": "pretrained", "touch": False}, "keeps its inputs"),
    ],
)
def test_bad_settings_are_refused_before_any_work(demonstrations, tmp_path, options, reason):
    with pytest.raises(VitacError, match=reason):
        train_policy([demonstrations], tmp_path / "policy", **options)
    assert not (tmp_path / "policy").exists()


def test_a_policy_is_never_overwritten(demonstrations, trained):
    with pytest.raises(VitacError, match="holds a policy already"):
        train_policy([demonstrations], trained, steps=1)


def test_episodes_of_two_rates_are_refused(demonstrations, tmp_path):
    write_demonstration(tmp_path, rig=lab_rig(rate_hz=30))
    with pytest.raises(VitacError, match="Hz"):
        train_policy([demonstrations, tmp_path], tmp_path / "policy", steps=1)


def test_a_step_with_a_gap_is_no_example(tmp_path):
    steps = random_steps(20)
    for index in range(6, 12):
        steps[index] = replace(
            steps[index], observation=replace(steps[index].observation, images={})
        )
    cached = cache_episodes([Episode(write_sample(tmp_path, steps))], SIZES)
    examples = Examples(cached, [0], [None], ["demonstrations"])
    batch = examples.sample(200, np.random.default_rng(0))
    assert len(examples) == cached[0].usable.sum() < 20
    assert batch.images["main"].any(axis=(1, 2, 3)).all()
    assert np.isfinite(batch.chunk).all()


def test_with_a_model_each_example_comes_again_as_its_autoencoder_draws_it(tmp_path):
    model, sizes = load_model("pretrained"), {"main": (96, 64)}
    episodes = [Episode(write_sample(tmp_path, random_steps(3, sizes), rig=lab_rig(sizes)))]
    cached = cache_episodes(episodes, sizes)
    examples = Examples(cached, [0], [None], ["demonstrations"])
    examples.redrawn = redraw(model, episodes, cached)
    drawn = model.reconstruct("main", np.array(cached[0].read()["frames"]["main"])[None])[0]
    batch, real = examples.sample(20, np.random.default_rng(0)), cached[0].read()["frames"]["main"]
    images = batch.images["main"]
    steps = [[np.array_equal(image, frame) for frame in real].index(True) for image in images[::2]]
    assert np.array_equal(images[1::2], drawn[steps])
    assert np.array_equal(batch.state[::2], batch.state[1::2])
    assert np.array_equal(batch.chunk[::2], batch.chunk[1::2])


def test_a_policy_shown_joint_commands_gives_joint_commands(tmp_path):
    rig = lab_rig(joints="joint_states")
    path = kinematics.HOME + np.outer(np.arange(12), np.full(7, 0.004))
    tools = [kinematics.forward(joints) @ rig.arm.flange_T_tool.matrix for joints in path]
    commands = [Action(tool, 0.04, joints) for tool, joints in zip(tools, path, strict=True)]
    seen = [
        replace(observation(n), state=RobotState(c.base_T_tool, 0.04, c.joints, np.zeros(6)))
        for n, c in enumerate(commands)
    ]
    steps = list(map(Step, seen, commands, commands))
    write_sample(tmp_path / "data", steps, rig=rig, instruction="go left")
    policy = load_act(train_policy(tmp_path / "data", tmp_path / "policy", steps=40))
    chunk = policy.act(seen[0])
    assert len(chunk) == 12
    for action in chunk:
        reached = kinematics.forward(action.joints) @ rig.arm.flange_T_tool.matrix
        assert reached == pytest.approx(action.base_T_tool, abs=1e-6)


def test_one_demonstration_is_drawn_as_often_as_many_dreams(tmp_path):
    cached = cache_episodes(
        [Episode(write_sample(tmp_path, random_steps(4, seed=n))) for n in range(6)], SIZES
    )
    kinds = ["demonstrations", *["dreams"] * 4, "demonstrations"]
    batch = Examples(cached, [0] * 5 + [1], [None] * 6, kinds).sample(
        1000, np.random.default_rng(0)
    )
    shown = np.isin(
        batch.images["main"].sum((1, 2, 3)), cached[0].read()["frames"]["main"].sum((1, 2, 3))
    )
    assert (shown.mean(), batch.skill.mean()) == pytest.approx((0.25, 0.5), abs=0.04)
