import json
import shutil

import pytest

from pressing import DEEP_M, RIG, TASK, press, write_press
from vitac_wm.episodes import open_dataset
from vitac_wm.episodes.labels import set_outcome
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.evaluate import evaluate
from vitac_wm.evaluation.wording import evaluation_text
from vitac_wm.imagination.dreams import dream
from vitac_wm.model.config import read_config
from vitac_wm.policies import policy_info

DEEP, SHALLOW = "pressing:deep", "pressing:shallow"


def record(folder, policy, outcome, pace=(), **more):
    info = policy_info(policy, RIG, *pace)
    return write_press(folder, press(DEEP_M), outcome, source="rollout", policy=info, **more)


def test_the_command_sets_verdicts_beside_outcomes(
    judged, tmp_path, vitac, monkeypatch, request, page
):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"))
    for outcome in ("success", "success", "success", "failure"):
        record(tmp_path / "real", DEEP, outcome)
    options = "--real", tmp_path / "real", "--out", tmp_path / "page.html", "--json"
    found = json.loads(vitac("evaluate", judged, DEEP, *options).stdout)
    names = "real_rate", "imagined_rate", "agreement", "false_successes"
    assert [found[name] for name in names] == [0.75, 1, 0.75, 0.25]
    assert [len(trial["rollouts"]) for trial in found["trials"]] == [3] * 4
    assert "Agreement: 75% (30% to 95%)" in evaluation_text(found)
    assert "no better than guessing" in evaluation_text(found)
    page.goto((tmp_path / "page.html").as_uri())
    page.get_by_text("false success", exact=True).click()
    page.get_by_text("Imagined 3").wait_for()
    assert TASK in page.inner_text("body")


def test_trials_that_would_flatter_are_left_out_and_counted(judged, labelled, tmp_path):
    taught = read_config(judged).trained_on
    judged_on = next(e.header.id for e in open_dataset(labelled) if e.header.id not in taught)
    record(tmp_path, DEEP, "success", id=taught[0])
    record(tmp_path, DEEP, "success", parent=taught[0])
    record(tmp_path, DEEP, "success", id=judged_on)
    record(tmp_path, SHALLOW, "success")
    write_press(tmp_path, press(DEEP_M), "success")
    record(tmp_path, DEEP, "failure", complete=False)
    record(tmp_path, DEEP, None, complete=False)  # as the recorder leaves one
    record(tmp_path, DEEP, "failure", task="pour")
    with pytest.raises(VitacError, match=r"no trial is left.*2 ended by a fault"):
        evaluate(judged, [DEEP], [tmp_path])
    fair = record(tmp_path, DEEP, "success")
    found = evaluate(judged, [DEEP], [tmp_path], rollouts=1)
    assert [trial["path"] for trial in found["trials"]] == [str(fair)]
    assert found["left_out"] == {
        "trained the model": 2,
        "trained the judge": 1,
        "run by another policy, or by a person": 2,
        "ended by a fault": 2,
        "of a task that the judge does not know": 1,
    }


def test_mere_starts_have_no_real_figures(judged, tmp_path):
    write_press(tmp_path / "data", press(DEEP_M), "success")
    page = tmp_path / "page.html"
    found = evaluate(judged, [DEEP, SHALLOW], starts=[tmp_path / "data"], rollouts=1, page=page)
    assert [pair["imagined_rate"] for pair in found["pairs"]] == [1, 0]
    assert found["real_rate"] is found["agreement"] is found["mmrv"] is None
    assert "Imagined success: 50%" in evaluation_text(found) and page.exists()


def test_several_policies_are_ranked_each_on_its_own_trials(judged, tmp_path):
    for policy, outcome in ((DEEP, "failure"), (SHALLOW, "success"), (SHALLOW, "failure")):
        record(tmp_path, policy, outcome)
    found = evaluate(judged, [DEEP, SHALLOW], [tmp_path], rollouts=1)
    assert [(pair["policy"], pair["count"]) for pair in found["pairs"]] == [(DEEP, 1), (SHALLOW, 2)]
    assert (found["mmrv"], found["mean_gap"], found["pearson"]) == (0.5, 0.75, None)
    with pytest.raises(VitacError, match="same policy"):
        evaluate(judged, [DEEP, DEEP], [tmp_path])


def test_a_trial_is_imagined_at_its_own_pace(judged, tmp_path):
    record(tmp_path, DEEP, "success", pace=(4, 2))
    (trial,) = evaluate(judged, [DEEP], [tmp_path], rollouts=1)["trials"]
    assert trial["rollouts"][0]["steps"] == 1 + 2 * (2 + 4)


def test_one_policys_trial_is_anothers_start(judged, tmp_path, capsys):
    record(tmp_path, DEEP, "success")
    evaluate(judged, [DEEP, SHALLOW], [tmp_path], rollouts=1)
    assert f"Leaving out {SHALLOW}" in capsys.readouterr().err
    found = evaluate(judged, [DEEP, SHALLOW], [tmp_path], starts=[tmp_path], rollouts=1)
    assert [(t["policy"], t["real"]) for t in found["trials"]] == [
        (DEEP, "success"),
        (SHALLOW, None),
    ]


def test_a_mere_start_takes_the_pace_asked_and_no_rollout_of_another(judged, tmp_path):
    options = {"starts": [record(tmp_path, SHALLOW, None)], "keep": tmp_path / "kept"}
    paced = {"executed_steps": 4, "pause_s": 0.2}
    for pace, steps in (({}, 1 + 8), (paced, 1 + 2 * (3 + 4)), ({}, 1 + 8)):
        (trial,) = evaluate(judged, [DEEP], rollouts=1, **options, **pace)["trials"]
        assert trial["rollouts"][0]["steps"] == steps
    assert len(list(options["keep"].glob("*.mcap"))) == 2


def test_a_person_overrules_saved_rollouts(judged, tmp_path):
    real, kept = record(tmp_path / "real", DEEP, "failure"), tmp_path / "kept"
    assert evaluate(judged, [DEEP], [real], keep=kept)["false_successes"] == 1
    for path in sorted(kept.glob("*.mcap"))[:2]:
        set_outcome(path, "failure")
    # As `vitac compare` leaves them: in the folder of the real trials.
    shutil.move(kept, tmp_path / "real")
    found = evaluate(judged, [DEEP], [tmp_path / "real"])
    assert (found["count"], found["false_successes"]) == (1, 0)
    assert sum("a person says" in one["reason"] for one in found["trials"][0]["rollouts"]) == 2
    assert evaluate(judged, [DEEP], [tmp_path / "real"], seed=1)["false_successes"] == 1


def test_dreams_are_neither_trials_nor_votes(judged, tmp_path):
    record(tmp_path, DEEP, "success")
    (path,) = dream(judged, DEEP, [tmp_path], tmp_path / "dreams")["paths"]
    set_outcome(path, "failure")
    found = evaluate(judged, [DEEP], [tmp_path], rollouts=1)
    assert (found["count"], found["agreement"]) == (1, 1)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (DEEP, {"rollouts": 0}, "1 to 15 rollouts"),
        (DEEP, {"page": "trial.mcap"}, r"must end in \.html"),
        (DEEP, {"pause_s": 0.3}, "are for --starts"),
        ("scripted", {}, "only"),
    ],
)
def test_bad_input_is_refused(judged, labelled, policy, options, message):
    with pytest.raises(VitacError, match=message):
        evaluate(judged, [policy], [labelled], **options)
