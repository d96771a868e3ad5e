"""Prediction quality over windows, beside what trivial predictors reach."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.contact import Reference, contact_mask
from vitac_wm.evaluation.perceptual import Distance, NoLpips, load_lpips
from vitac_wm.evaluation.whole_episodes import score_whole_episodes
from vitac_wm.geometry import poses
from vitac_wm.metrics import SUMS, frame_sums, intervals_of, scores_of
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.config import HORIZON, has_measured_actions
from vitac_wm.model.context import Context, Moment
from vitac_wm.model.world_model import Prediction, WorldModel
from vitac_wm.progress import say, track
from vitac_wm.training.cache import cache_folder
from vitac_wm.training.encoding import Encoding, fitted_references
from vitac_wm.training.losses import Examples
from vitac_wm.training.scenes import with_layouts
from vitac_wm.training.windows import Batch, Windows

STRIDE = HORIZON // 2
WINDOWS_AT_ONCE = 8
TIMED_WINDOWS = 10
PREDICTORS = ("model", "repeat", "blurred", "shuffled", "autoencoder")
BLUR_PER_SIDE = 1 / 48
# LPIPS costs a hundred times the rest, so it takes one frame each from so many windows.
LPIPS_FRAMES = 96


def score(
    model: WorldModel | str | Path,
    *data: str | Path,
    whole: bool = False,
    lpips: bool = True,
    stride: int = STRIDE,
) -> dict[str, Any]:
    """Scores 12 predicted frames from every sixth step. docs/world-model.md lists the keys."""
    model = model if isinstance(model, WorldModel) else load_model(model)
    episodes, streams = open_dataset(*data), model.config.streams
    model.config.check_episodes(episodes)
    if trained_on := sum(model.config.has_seen(episodes)):
        say(f"The model was trained on {trained_on} of these episodes, so its scores flatter it")
    cached = Encoding(model, as_latents=False).cache(episodes, cache_folder())
    windows = Windows(with_layouts(model, episodes, cached, closely=False), stride=stride)
    windows.say_left_out(episodes)
    try:
        distance, lpips_note = (load_lpips(), None) if lpips else (None, "it was not asked for")
    except NoLpips as reason:
        distance, lpips_note = None, str(reason)
    sums = _sums(model, episodes, windows, distance)
    tactile = {role: streams[role].kind == "tactile" for role in sums}
    report = {
        "episodes": windows.episodes_used,
        "windows": len(windows),
        "trained_on": trained_on,
        "measured_actions": sum(map(has_measured_actions, episodes)),
        "streams": {
            role: {"kind": streams[role].kind}
            | {name: _pooled(one, tactile[role]) for name, one in zip(PREDICTORS, by, strict=True)}
            for role, by in sums.items()
        },
        "by_episode": [
            {"path": str(episodes[n].path)}
            | {
                "streams": {
                    role: {p: scores_of(by[k, n], tactile[role]) for k, p in enumerate(PREDICTORS)}
                    for role, by in sums.items()
                    if by[0, n].any()
                }
            }
            for n in np.unique(windows.episode_of)
        ],
        "imagined_fps": imagined_fps(model, windows.read([0])),
        "lpips_note": lpips_note,
    }
    return report | ({"whole_episodes": score_whole_episodes(model, episodes)} if whole else {})


def _pooled(sums: np.ndarray, tactile: bool) -> dict[str, Any]:
    """From (episodes, HORIZON, SUMS)."""
    ahead = [scores_of(sums[:, step], tactile) for step in range(HORIZON)]
    return {
        **scores_of(sums, tactile),
        "intervals": intervals_of(sums.sum(1), tactile),
        "by_horizon": {name: [scores[name] for scores in ahead] for name in ahead[0]},
    }


def _sums(
    model: WorldModel, episodes: Sequence[Episode], windows: Windows, distance: Distance | None
) -> dict[str, np.ndarray]:
    """By role: (PREDICTORS, episodes, HORIZON, SUMS)."""

    @lru_cache(maxsize=2)
    def references(episode: int) -> dict[str, Reference]:
        return fitted_references(episodes[episode], model.config.sizes)

    shape = len(PREDICTORS), len(episodes), HORIZON, len(SUMS)
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(shape))
    partners, lpips_at = _partners(episodes, windows), SUMS.index("lpips_frames")
    chosen = np.random.default_rng(0).permutation(len(windows))[: LPIPS_FRAMES if distance else 0]
    lpips_step = {window: n % HORIZON for n, window in enumerate(chosen)}
    groups = np.array_split(np.arange(len(windows)), -(-len(windows) // WINDOWS_AT_ONCE))
    for indices in track(groups, "Scoring", len(groups)):
        batch = windows.read(indices)
        for role, guesses in _guesses(model, batch, *windows.motion(partners[indices])).items():
            for row in np.flatnonzero(batch.present[role]):
                real, episode = batch.frames[role][row], windows.episode_of[indices[row]]
                reference = references(episode).get(role)
                touched = contact_mask(real, reference) if reference else None
                for total, frames in zip(sums[role][:, episode], guesses, strict=True):
                    contact = None
                    if reference and touched is not None:
                        contact = contact_mask(frames[row], reference), touched[1:], touched[0]
                    total += frame_sums(frames[row], real[1:], contact)
                    if distance and (step := lpips_step.get(indices[row])) is not None:
                        apart = distance(frames[row, step][None], real[1 + step][None])[0]
                        total[step, lpips_at : lpips_at + 2] += 1, apart
    return sums


def _partners(episodes: Sequence[Episode], windows: Windows) -> np.ndarray:
    """For each window, another one of the same task: its actions are the shuffled ones."""
    tasks = np.array([episode.header.task for episode in episodes])[windows.episode_of]
    partners, rng = np.arange(len(windows)), np.random.default_rng(0)
    for task in np.unique(tasks):
        order = rng.permutation(np.flatnonzero(tasks == task))
        partners[order] = np.roll(order, 1)
    return partners


def _guesses(
    model: WorldModel, batch: Batch, other_states: np.ndarray, other_commands: np.ndarray
) -> dict[str, list[np.ndarray]]:
    """By role, the frames from each of PREDICTORS."""
    there = {role: frames for role, frames in batch.frames.items() if batch.present[role].any()}
    examples = Examples.of(model, batch)
    # The other window's motion starts from this one's pose, so that it stays a possible motion.
    moved = batch.states[:, 0]["base_T_tool"] @ poses.invert(other_states[:, 0]["base_T_tool"])
    other_commands["base_T_tool"] = moved[:, None] @ other_commands["base_T_tool"]
    predictions = [model.predict(examples.context, c) for c in (batch.commands, other_commands)]
    predictions.append(Prediction(examples.latents, examples.states))
    own, shuffled, best = (model.frames(examples.context, p) for p in predictions)

    def blurred(frames: np.ndarray) -> np.ndarray:
        sigma = BLUR_PER_SIDE * max(frames.shape[1:3])
        return np.stack([cv2.GaussianBlur(frame, (0, 0), sigma) for frame in frames])

    return {
        role: [
            own[role],
            *(last[:, None].repeat(HORIZON, axis=1) for last in (f[:, 0], blurred(f[:, 0]))),
            shuffled[role],
            best[role],
        ]
        for role, f in there.items()
    }


def imagined_fps(
    model: WorldModel,
    window: Batch,
    repeats: int = TIMED_WINDOWS,
    sampling_steps: int | None = None,
) -> float:
    """Steps of all streams a second at batch 1, from pictures to pictures."""
    there = {role: frames for role, frames in window.frames.items() if window.present[role][0]}
    context: Context = Examples.of(model, window).context
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        now = Moment(
            {r: model.encode(f[:, :1])[:, 0] for r, f in there.items()}, window.states[:, 0]
        )
        context = replace(context, now=now)
        model.frames(context, model.predict(context, window.commands, None, sampling_steps))
        seconds.append(time.perf_counter() - began)
    return HORIZON / float(np.median(seconds))
