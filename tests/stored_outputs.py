"""What a stored checkpoint and policy make of the stored episode."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.imagination.environment import Imagination
from vitac_wm.imagination.judge import load_judge
from vitac_wm.imagination.judge.footage import Footage
from vitac_wm.imagination.surprise import SurpriseWatch, read_thresholds
from vitac_wm.model.checkpoint import load_model
from vitac_wm.policies import load_policy

# Only some processors round to bfloat16.
in_full_precision = patch("vitac_wm.model.hardware.has_bfloat16", lambda _: False)


def _first_steps(release):
    episode = Episode(release / "data" / "recorded.mcap")
    return episode.rig, list(episode.steps())[:3]


@in_full_precision
def imagined(folder, release):
    (rig, (first, *later)), outputs = _first_steps(release), {}
    model, start = load_model(folder / "model"), first.observation
    # A hand that starts shut has no layout, so its view is reprojected instead.
    shut = replace(start, state=replace(start.state, gripper_m=0.0))
    for name, seen in (("painted", start), ("reprojected", shut)):
        chunk = [step.applied for step in later] * 3
        last = Imagination(model, seen, rig=rig).execute(chunk, 6)[-1].observation
        outputs |= {f"{name} {role}": image for role, image in last.images.items()}
        outputs[f"{name} tool_mm"] = 1000 * last.state.base_T_tool[:3, 3]
    return outputs


def judged(folder, release):
    judge, (_, steps) = load_judge(folder / "model"), _first_steps(release)
    sizes = {role: stream.size for role, stream in judge.config.streams.items()}
    _, doubts = judge.examine(Footage([s.observation for s in steps], sizes).checked(), "peg")
    return {"success_probability": judge.verdict(steps, "peg").success_probability, **doubts}


@in_full_precision
def surprised(folder, release):
    """By an episode in which nothing was expected to change."""
    start, *later = (step.observation for step in Episode(release / "data/recorded.mcap").steps())
    watch = SurpriseWatch(load_model(folder / "model"), read_thresholds(folder / "model"))
    watch.expect(start, [start] * 5)
    return {"level": [watch.check(n, seen).level for n, seen in enumerate(later, 1)][-1]}


def acted(folder, release):
    rig, steps = _first_steps(release)
    chunk = load_policy(folder / "policy", rig).act(steps[2].observation)
    return {
        "targets": np.array([action.base_T_tool for action in chunk]) * 1000,
        "widths_mm": np.array([action.gripper_m for action in chunk]) * 1000,
    }


OUTPUTS = imagined, judged, surprised, acted
