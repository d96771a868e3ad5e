"""Episodes as one model trains on them: at its rate, as its latents, with where touch is felt."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from safetensors.torch import save

from vitac_wm.episodes import Episode
from vitac_wm.episodes.contact import Reference, contact_mask, episode_references
from vitac_wm.geometry.images import Size
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import track
from vitac_wm.training import together
from vitac_wm.training.cache import (
    CachedEpisode,
    Piece,
    cache_name,
    pictures,
    step_fields,
    write_once,
)


def stride_and_pace(episode_hz: float, model_hz: float) -> tuple[int, float]:
    """Faster data gives every nth step. No frame is ever made up: the model is told the pace."""
    stride = max(1, round(episode_hz / model_hz))
    pace = stride * model_hz / episode_hz
    return stride, 1.0 if abs(pace - 1) < 0.01 else pace


def fitted_references(
    episode: Episode, sizes: Mapping[str, Size], quiet: bool = False
) -> dict[str, Reference]:
    """For those of these streams whose contact is known."""
    found = episode_references(episode, quiet).items()
    return {role: one.fit(sizes[role]) for role, one in found if one and role in sizes}


class Encoding:
    """Records gain `contact`: by tactile role, each latent pixel's touched share, of 255."""

    def __init__(self, model: WorldModel, as_latents: bool, every: int = 1) -> None:
        """`every` keeps only each nth step, which will do for learning from single frames."""
        self._every = every
        self._model, self._as_latents, streams = model, as_latents, model.config.streams
        self._sizes = model.config.sizes
        channels = model.config.architecture.latent_channels
        if as_latents:
            fields = step_fields({r: (*s.grid, channels) for r, s in streams.items()}, np.float16)
        else:
            fields = step_fields({r: (h, w, 3) for r, (w, h) in self._sizes.items()}, np.uint8)
        gels = [(role, np.uint8, s.grid) for role, s in streams.items() if s.kind == "tactile"]
        self.dtype = np.dtype([*fields, ("contact", gels)])
        weights = save(model.autoencoder.state_dict()) if as_latents else b""
        is_drawn = model.config.design.sensor_pose == "drawn"
        self._settings = self.dtype, is_drawn, hashlib.sha256(weights).hexdigest()

    def cache(self, episodes: Sequence[Episode], folder: Path) -> list[CachedEpisode]:
        if together.count() > 1:
            for episode in episodes[together.rank() :: together.count()]:
                self._one(episode, folder)
            together.wait()
        return [self._one(e, folder) for e in track(episodes, "Reading episodes", len(episodes))]

    def _one(self, episode: Episode, folder: Path) -> CachedEpisode:
        config = self._model.config
        kinds = {role: episode.rig.streams[role].kind for role in episode.roles}
        present = {role: kinds.get(role) == s.kind for role, s in config.streams.items()}
        stride, pace = stride_and_pace(episode.rig.rate_hz, config.rate_hz)
        stride *= self._every
        path = folder / cache_name(episode, (self._settings, stride))
        usable = write_once(path, self._pieces(episode, [r for r in present if present[r]], stride))
        usable &= any(present.values())
        return CachedEpisode(path, self.dtype, present, usable, episode.rig, pace)

    def _pieces(self, episode: Episode, roles: list[str], stride: int) -> Iterator[Piece]:
        references = fitted_references(episode, self._sizes)
        for steps, usable in pictures(episode, self._sizes, roles, stride):
            records = np.zeros(len(steps), self.dtype)
            records["state"], records["command"] = steps["state"], steps["command"]
            for role in roles:
                frames = self._model.marked(
                    role, steps["frames"][role], episode.rig, steps["state"]
                )
                if role in references:
                    masks = contact_mask(frames, references[role]).view(np.uint8) * np.uint8(255)
                    shares = records["contact"][role]
                    for share, mask in zip(shares, masks, strict=True):
                        share[:] = cv2.resize(mask, share.shape[::-1], interpolation=cv2.INTER_AREA)
                if self._as_latents:
                    frames = self._model.encode(frames[None])[0].cpu().numpy()
                records["frames"][role] = frames
            yield records, usable
