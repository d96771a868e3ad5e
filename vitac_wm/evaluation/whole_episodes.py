"""How well a model keeps to a whole episode, from its first frame and its commands alone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.episodes.contact import contact_mask
from vitac_wm.geometry.images import fit_image
from vitac_wm.imagination.replay import imagined_pairs
from vitac_wm.metrics import SUMS, frame_sums, intervals_of, scores_of
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import track
from vitac_wm.training.encoding import fitted_references

QUARTERS = 4


def score_whole_episodes(model: WorldModel, episodes: Sequence[Episode]) -> dict[str, Any]:
    """By role, a list with the scores of each quarter, for the `model` and for `repeat`."""
    streams = model.config.streams
    sums: dict[str, np.ndarray] = defaultdict(
        lambda: np.zeros((2, QUARTERS, len(episodes), len(SUMS)))
    )
    edges: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((QUARTERS, 2)))
    for n, episode in enumerate(track(episodes, "Imagining whole episodes", len(episodes))):
        roles = model.config.check_fits(episode.rig, episode.roles, episode.path)
        references = fitted_references(episode, model.config.sizes, quiet=True)
        firsts: dict[str, np.ndarray] = {}
        for step, pair in enumerate(imagined_pairs(model, episode, roles, may_be_empty=True)):
            quarter = min(QUARTERS * step // episode.summary.steps, QUARTERS - 1)
            for role, picture in pair.real.items():
                real = fit_image(picture, streams[role].size)
                first = firsts.setdefault(role, real)
                if role not in pair.imagined:
                    continue
                frames = np.stack([pair.imagined[role], first, real])
                masks = contact_mask(frames, references[role]) if role in references else None
                contact = None if masks is None else (masks[:2], masks[[2, 2]], masks[1])
                sums[role][:, quarter, n] += frame_sums(frames[:2], frames[[2, 2]], contact)
                edges[role][quarter] += _edge_energy(frames[0]), _edge_energy(real)
    report: dict[str, Any] = {}
    for role, (own, repeat) in sums.items():
        tactile = streams[role].kind == "tactile"
        report[role] = [
            {
                "model": scores_of(ours, tactile) | {"intervals": intervals_of(ours, tactile)},
                "repeat": scores_of(theirs, tactile),
                "sharpness": float(np.sqrt(drawn / max(real_energy, 1e-9))),
            }
            for ours, theirs, (drawn, real_energy) in zip(own, repeat, edges[role], strict=True)
        ]
    return report


def _edge_energy(picture: np.ndarray) -> float:
    gradients = (cv2.Sobel(picture, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    return sum(cv2.norm(gradient, cv2.NORM_L2SQR) for gradient in gradients)
