import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pressing import DEEP_M, SHALLOW_M, SIZES, TASK, press, write_press
from vitac_wm.episodes import Step, open_dataset
from vitac_wm.episodes.labels import set_outcome
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import RobotState
from vitac_wm.imagination.judge import load_judge, plausibility
from vitac_wm.imagination.judge.examples import without_visitors
from vitac_wm.imagination.judge.fitting import cautious_threshold, fit_judge, split
from vitac_wm.imagination.judge.footage import FORCES_N, Footage, Moment
from vitac_wm.model.config import StreamInput


def test_it_tells_the_outcomes_apart_and_says_why(judged):
    judge = load_judge(judged)
    good, bad = (judge.verdict(press(depth_m, seed=99), TASK) for depth_m in (DEEP_M, SHALLOW_M))
    assert (good.outcome, bad.outcome) == ("success", "failure")
    assert "above" in good.reason and "below" in bad.reason and "at 0.5 s" in bad.reason
    assert judge.config.held_out["real"].model_dump() == {
        "episodes": 4,
        "accuracy": 1,
        "false_successes": 0,
    }


def test_it_does_not_learn_the_operator(judged, tmp_path):
    """Only a small lamp shows the outcome. In training, length and a large hand give it away."""
    for n in range(20):
        lit = n % 2 == 1
        steps = press(DEEP_M, lit, idle=20 if lit else 0, hand=lit, seed=n)
        write_press(tmp_path / "data", steps, "success" if lit else "failure")
    fit_judge(judged, [tmp_path / "data"], out=tmp_path / "model", steps=120)
    judge = load_judge(tmp_path / "model")
    for idle, hand in ((0, False), (20, True)):
        lit, dark = (judge.verdict(press(DEEP_M, on, idle, hand, 99), TASK) for on in (True, False))
        assert lit.success_probability >= judge.config.threshold > dark.success_probability


@given(st.integers(0, 30), st.booleans())
def test_nothing_after_the_last_move_is_seen(idle, hand):
    plain, padded = (
        Footage([step.observation for step in steps], SIZES).checked()
        for steps in (press(DEEP_M), press(DEEP_M, idle=idle, hand=hand))
    )
    for one, other in zip(plain, padded, strict=True):
        np.testing.assert_array_equal(one.motion, other.motion)
        np.testing.assert_array_equal(one.images["side"], other.images["side"])


def test_a_hand_is_painted_over_but_not_fine_detail():
    expected = np.full((64, 96, 3), 100, np.uint8)
    real = expected.copy()
    real[50:53, 10:40] = 255
    visited = real.copy()
    visited[:30, 60:] = (230, 170, 140)
    np.testing.assert_array_equal(without_visitors(visited, expected), real)
    np.testing.assert_array_equal(without_visitors(visited, 255 - expected), visited)


def test_gaps_and_a_missing_stream_are_judged_on_what_is_left(judged):
    steps = [
        Step(replace(step.observation, images={"side": step.observation.images["side"]}))
        for step in press(DEEP_M, idle=2)
    ]
    steps[3] = Step(replace(steps[3].observation, state=None))
    steps[-1] = Step(replace(steps[-1].observation, images={}))
    assert load_judge(judged).verdict(steps, TASK).outcome == "success"


def test_an_implausible_rollout_is_no_success(judged):
    judge, steps = load_judge(judged), press(DEEP_M)
    judge.config.limits = {"unfamiliar:side": 2.0}
    assert judge.verdict(steps, TASK).outcome == "success"
    for step in steps[5:]:
        step.observation.images["side"][:] = (255, 0, 255)
    verdict = judge.verdict(steps, TASK)
    assert (verdict.outcome, verdict.plausible) == ("failure", False)
    assert "side looks like nothing in training at 0.5 s" in verdict.reason
    lost = Step(replace(steps[0].observation, state=RobotState(np.full((4, 4), np.nan), 0.0)))
    assert not judge.verdict([*press(DEEP_M), lost], TASK).plausible


def test_an_object_may_move_or_blink_but_not_vanish():
    def scene(left):
        image = np.full((32, 48, 3), 120, np.uint8)
        if left is not None:
            image[10:16, left : left + 6] = (220, 30, 30)
        return Moment({"main": image}, np.zeros(1))

    streams, moving = (
        {"main": StreamInput(kind="camera", size=(48, 32))},
        list(map(scene, range(9))),
    )
    tables = plausibility.fit_tables(
        streams, moving, [[plausibility.least_colours(moving, streams)]]
    )

    def doubts(lefts):
        return plausibility.doubts(tables, list(map(scene, lefts)), np.full((5, 3), np.nan), 0)

    gone = doubts([0, 1, None, None, None])
    # Not even a model that always loses it is excused.
    limit = plausibility.fit_limits([gone])["vanishes:main"]
    assert gone["vanishes:main"].max() > limit
    assert doubts([0, 20, None, 30, 40])["vanishes:main"].max() == pytest.approx(0, abs=1e-5)


def test_the_threshold_keeps_out_held_out_failures():
    def threshold(failures, successes):
        succeeded = np.repeat([False, True], [len(failures), len(successes)])
        return cautious_threshold(np.array(failures + successes), succeeded)

    assert threshold([0.1, 0.2], [0.99]) == 0.7
    assert threshold([0.1, 0.82], [0.75] * 3 + [0.99]) == 0.85
    assert threshold([0.1, 0.93], [0.9] * 20) == 0.7  # a wrong label
    assert threshold([], [0.99]) == 0.95


def test_the_judge_sees_how_far_the_tool_went_at_each_force():
    def pressed_m(strides_m, force_n):
        first = press(DEEP_M)[0].observation
        wrench = np.array([0, 0, force_n, 0, 0, 0])
        path = poses.from_rotvec(
            np.outer(np.cumsum(strides_m), (1, 0, 0)), np.zeros((len(strides_m), 3))
        )
        seen = [
            replace(first, state=replace(first.state, base_T_tool=p, wrench=wrench)) for p in path
        ]
        return Footage(seen, SIZES).moment(-1).motion[-len(FORCES_N) :]

    assert pressed_m([0] + [0.01] * 5, 8) == pytest.approx([0, 0, 0.05, 0, 0])
    assert pressed_m([0] + [0.01] * 5, 0) == pytest.approx([0] * 5)
    assert pressed_m([0] + [0.0002, -0.0002] * 20 + [0.01], 2) == pytest.approx([0.01, 0, 0, 0, 0])


def test_too_few_labels_are_counted(judged, labelled, tmp_path):
    data = shutil.copytree(labelled, tmp_path / "data")
    failures = [episode for episode in open_dataset(data) if episode.outcome == "failure"]
    for episode in failures[:3]:
        set_outcome(episode.path, None)
    write_press(data, press(SHALLOW_M), "failure", complete=False)
    with pytest.raises(VitacError, match=r"needs 3 more labelled failure$"):
        fit_judge(judged, [data], out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_replay_stays_with_its_parent(tmp_path):
    steps = press(DEEP_M)[:1]
    for n in range(12):
        write_press(tmp_path, steps, "success", id=f"trial{n}")
        write_press(tmp_path, steps, "failure", id=f"replay{n}", parent=f"trial{n}")
        write_press(tmp_path, steps, "failure", id=f"again{n}", parent=f"replay{n}")
    for seed in range(5):
        parts = split(open_dataset(tmp_path), np.random.default_rng(seed))
        assert [len(part) for part in parts] == [27, 9]
        for part in parts:
            assert {e.header.parent for e in part} - {None} <= {e.header.id for e in part}


def _newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        (
            "weights.safetensors",
            lambda p: p.write_bytes(p.read_bytes()[:-4] + b"abcd"),
            "other weights",
        ),
        ("judge.safetensors", lambda path: path.write_bytes(b""), "damaged"),
        ("judge.json", lambda path: path.write_bytes(b"\xff{"), "damaged"),
        ("judge.json", _newer, "newer ViTac"),
        ("judge.json", lambda path: path.unlink(), "has no judge"),
    ],
)
def test_a_stale_or_damaged_judge_is_refused(judged, tmp_path, name, harm, message):
    harm(shutil.copytree(judged, tmp_path / "model") / name)
    with pytest.raises(VitacError, match=f"{message}.*vitac judge"):
        load_judge(tmp_path / "model")


def test_the_shipped_model_is_copied_and_never_changed(judged, labelled, tmp_path, monkeypatch):
    shipped = shutil.copytree(judged, tmp_path / "package")
    before = {path.name: path.read_bytes() for path in shipped.iterdir() if path.is_file()}
    monkeypatch.setattr("vitac_wm.model.config.PRETRAINED", shipped)
    monkeypatch.chdir(tmp_path)
    folder, config = fit_judge("pretrained", [labelled], steps=2)
    assert folder.name == "pretrained-judged" and load_judge(folder).config == config
    assert {name: (shipped / name).read_bytes() for name in before} == before
    (folder / "weights.safetensors").write_bytes(b"another model's")
    with pytest.raises(VitacError, match="holds another checkpoint"):
        fit_judge("pretrained", [labelled])


def test_an_unknown_task_is_named(judged):
    with pytest.raises(VitacError, match="but not 'pour'"):
        load_judge(judged).verdict(press(DEEP_M), "pour")
