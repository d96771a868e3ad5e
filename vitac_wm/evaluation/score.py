"""Prediction quality over windows, beside what trivial predictors reach."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.contact import Reference, contact_mask, episode_references
from vitac_wm.geometry import poses
from vitac_wm.metrics import FrameScores
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.config import HORIZON, has_measured_actions
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import say, track
from vitac_wm.training.cache import cache_episodes
from vitac_wm.training.windows import Batch, Windows

STRIDE = HORIZON // 2
WINDOWS_AT_ONCE = 8
TIMED_WINDOWS = 10
PREDICTORS = ("model", "repeat", "shuffled", "autoencoder")


def score(model: WorldModel | str | Path, *data: str | Path) -> dict[str, Any]:
    """Scores 12 predicted frames from every sixth step. docs/world-model.md lists the keys."""
    model = model if isinstance(model, WorldModel) else load_model(model)
    episodes = open_dataset(*data)
    streams = model.config.streams
    model.config.check_episodes(episodes)
    known = set(model.config.trained_on)
    if trained_on := sum(bool({e.header.id, e.header.parent} & known) for e in episodes):
        say(f"The model was trained on {trained_on} of these episodes, so its scores flatter it")
    sizes = {role: stream.size for role, stream in streams.items()}
    windows = Windows(cache_episodes(episodes, sizes), stride=STRIDE)
    windows.say_left_out(episodes)
    partners = _partners(episodes, windows)

    @lru_cache(maxsize=2)
    def references(episode: int) -> dict[str, Reference]:
        found = episode_references(episodes[episode]).items()
        return {role: ref.fit(sizes[role]) for role, ref in found if ref and role in sizes}

    scores: dict[str, dict[str, FrameScores]] = defaultdict(lambda: defaultdict(FrameScores))
    groups = np.array_split(np.arange(len(windows)), -(-len(windows) // WINDOWS_AT_ONCE))
    for indices in track(groups, "Scoring", len(groups)):
        batch = windows.read(indices)
        for role, guesses in _guesses(model, batch, windows.read(partners[indices])).items():
            for row in np.flatnonzero(batch.present[role]):
                real = batch.frames[role][row]
                reference = references(windows.episode_of[indices[row]]).get(role)
                touched = contact_mask(real, reference) if reference else None
                for name, frames in zip(PREDICTORS, guesses, strict=True):
                    scores[role][name].add(frames[row], real[1:])
                    if reference and touched is not None:
                        guessed = contact_mask(frames[row], reference)
                        scores[role][name].add_contact(guessed, touched[1:], touched[0])
    return {
        "episodes": windows.episodes_used,
        "windows": len(windows),
        "trained_on": trained_on,
        "measured_actions": sum(map(has_measured_actions, episodes)),
        "streams": {
            role: {
                "kind": streams[role].kind,
                **{name: s.report(streams[role].kind == "tactile") for name, s in by_name.items()},
            }
            for role, by_name in scores.items()
        },
        "imagined_fps": imagined_fps(model, windows.read([0])),
        "lpips_note": "not computed: it needs pretrained weights, which ViTac does not load yet",
    }


def _partners(episodes: Sequence[Episode], windows: Windows) -> np.ndarray:
    """For each window, another one of the same task: its actions are the shuffled ones."""
    tasks = np.array([episode.header.task for episode in episodes])[windows.episode_of]
    partners, rng = np.arange(len(windows)), np.random.default_rng(0)
    for task in np.unique(tasks):
        order = rng.permutation(np.flatnonzero(tasks == task))
        partners[order] = np.roll(order, 1)
    return partners


def _guesses(model: WorldModel, batch: Batch, others: Batch) -> dict[str, list[np.ndarray]]:
    """By role, the frames from each of PREDICTORS."""
    latents = {
        role: model.encode(f) for role, f in batch.frames.items() if batch.present[role].any()
    }
    firsts, start = {role: values[:, 0] for role, values in latents.items()}, batch.states[:, 0]
    # The other window's motion starts from this one's pose, so that it stays a possible motion.
    shuffled = others.commands.copy()
    moved = start["base_T_tool"] @ poses.invert(others.states[:, 0]["base_T_tool"])
    shuffled["base_T_tool"] = moved[:, None] @ shuffled["base_T_tool"]
    own, other = (
        model.predict(firsts, batch.present, start, c) for c in (batch.commands, shuffled)
    )
    return {
        role: [
            model.decode(own.latents[role]),
            batch.frames[role][:, :1].repeat(HORIZON, axis=1),
            model.decode(other.latents[role]),
            model.decode(latents[role][:, 1:]),
        ]
        for role in latents
    }


def imagined_fps(model: WorldModel, window: Batch, repeats: int = TIMED_WINDOWS) -> float:
    """Steps of all streams a second at batch 1, from pictures to pictures."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        firsts = {
            r: model.encode(f[:, 0]) for r, f in window.frames.items() if window.present[r][0]
        }
        prediction = model.predict(firsts, window.present, window.states[:, 0], window.commands)
        for latents in prediction.latents.values():
            model.decode(latents)
        seconds.append(time.perf_counter() - began)
    return HORIZON / float(np.median(seconds))
