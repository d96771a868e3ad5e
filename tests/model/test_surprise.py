import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samples import random_steps, write_sample
from vitac_wm.episodes import Episode, Observation
from vitac_wm.errors import VitacError
from vitac_wm.imagination.departures import FORCE, POSITION, Departure, Departures
from vitac_wm.imagination.surprise import SurpriseWatch, read_thresholds
from vitac_wm.imagination.surprise_fitting import (
    chunks_of,
    fit_signals,
    fit_surprise,
    shadowed,
)
from vitac_wm.imagination.thresholds import Thresholds, allowance
from vitac_wm.model.checkpoint import load_model, save_model


def largest_departure(real, imagined):
    """Of one signal, in chunks of 12 that each start from the real value."""
    departures, sizes = Departures(), []
    for start in range(0, len(real) - 1, 12):
        chunk = imagined[start : start + 13] - imagined[start] + real[start]
        departures.restart({"x": real[start]}, [{"x": value} for value in chunk])
        for ahead in range(1, len(chunk)):
            sizes += [d.size for d in departures.add(ahead, {"x": real[start + ahead]}).values()]
    return max(sizes)


@given(at=st.integers(2, 33))
def test_only_a_leap_that_lasts_and_was_not_foreseen_departs(at):
    steps = np.arange(37.0)[:, None]
    leap, still = 5.0 * (steps >= at), 0 * steps
    assert largest_departure(leap, still) == 5
    assert largest_departure(still, leap) == 5
    assert largest_departure(leap, leap) == 0
    assert largest_departure(leap, 5.0 * (steps > at)) == 0
    assert largest_departure(5.0 * (steps == at), still) == 0
    assert largest_departure(0.25 * steps, still) == 0.25


def test_the_threshold_holds_its_false_alarm_rate_and_follows_the_circumstances():
    rng = np.random.default_rng(0)

    def trial():
        motions = rng.uniform(0, 3, 40)
        sizes = np.exp(motions + rng.normal(0, 0.3, 40))
        return [{"x": Departure(s, np.array([m]))} for s, m in zip(sizes, motions, strict=True)]

    edge = fit_signals([trial() for _ in range(100)])["x"]
    alarms = sum(any(s["x"].size > allowance(edge, s["x"]) for s in trial()) for _ in range(400))
    assert alarms <= 20
    calm, busy = (allowance(edge, Departure(0, np.array([motion]))) for motion in (0, 3))
    assert calm < np.exp(2) < np.exp(3) < busy


def test_no_chunk_spans_a_missing_command_or_starts_in_a_gap():
    steps = [(replace(s.observation, step=n), s.applied) for n, s in enumerate(random_steps(30))]
    steps[15] = steps[15][0], None
    steps[27] = Observation({}, None, step=27), steps[27][1]
    spans = [(chunk[0][0].step, chunk[-1][0].step) for chunk in chunks_of(steps)]
    assert spans == [(0, 12), (12, 14), (15, 27), (28, 29)]


def test_it_is_fitted_to_held_out_episodes_and_tied_to_the_weights(tmp_path, model, capsys):
    data, folder = tmp_path / "data", tmp_path / "model"
    paths = [write_sample(data, random_steps(7, seed=seed)) for seed in range(20)]
    write_sample(data, outcome="failure")
    model.config.trained_on = [Episode(paths[0]).header.id]
    save_model(model, folder)
    with pytest.raises(VitacError, match="record 1 more"):
        fit_surprise(folder, [data])
    write_sample(data, random_steps(7), outcome=None)
    copy = fit_surprise(folder, [data], tmp_path / "copy")
    assert read_thresholds(folder) is None
    thresholds = read_thresholds(copy)
    assert thresholds.episodes == 20

    steps = [(step.observation, step.applied) for step in random_steps(7, seed=99)]
    for seen, _ in steps[4:]:
        seen.state.wrench[0] += 1000
    watch = SurpriseWatch(loaded := load_model(copy), thresholds)
    found = [watch.check(*real) for real in shadowed(loaded, watch, steps, Episode(paths[0]).rig)]
    assert [surprise.raised for surprise in found] == [False] * 4 + [True, False]
    assert found[4].stream == FORCE
    assert found[4].reason.startswith("tool force departed")
    assert found[4].errors.keys() == {"main", "tactile_left"}

    next(model.transformer.parameters()).data += 1
    save_model(model, copy)
    assert read_thresholds(copy) is None
    assert "fitted to other weights" in capsys.readouterr().err
    (copy / "surprise.json").write_text(json.dumps({**thresholds.model_dump(), "version": 2}))
    with pytest.raises(VitacError, match="newer ViTac"):
        read_thresholds(copy)


def test_the_shipped_model_is_never_written_to(tmp_path):
    with pytest.raises(VitacError, match="give --out"):
        fit_surprise("pretrained", [tmp_path])


def test_an_arm_that_is_a_step_late_is_no_surprise():
    path = [{POSITION: np.array([8.0 * step, 0, 0])} for step in range(13)]
    strict = Thresholds(weights_digest="", episodes=1, signals={POSITION: [0.0] * 8})

    def is_flagged(real):
        departures = Departures()
        departures.restart(path[0], path)
        found = [departures.add(ahead, real[ahead]) for ahead in range(1, 13)]
        return any(f[n].size > most for f in found for n, most in strict.allowed(f).items())

    assert not is_flagged(path[:6] + path[5:])
    assert is_flagged(path[:6] + path[3:])
