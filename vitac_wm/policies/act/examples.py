"""Training examples: an observation, the commands that followed it, and where they ended."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.files import replacing
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import fit_image, size_of
from vitac_wm.model.world_model import WorldModel
from vitac_wm.policies.act.chunks import encode_chunks, state_features
from vitac_wm.policies.act.config import HORIZON
from vitac_wm.progress import say, track
from vitac_wm.training.cache import CachedEpisode

# A demonstration has ended once its commands stay this near to its last one.
AT_REST_M, AT_REST_RAD = 0.001, 0.01
FRAMES_AT_ONCE = 32


@dataclass(frozen=True)
class Batch:
    images: dict[str, np.ndarray]
    state: np.ndarray
    skill: np.ndarray
    chunk: np.ndarray
    past_end: np.ndarray


class Examples:
    """Pictures stay on the disk. Each skill is drawn equally often, however many its episodes."""

    def __init__(self, episodes: Sequence[CachedEpisode], skills: Sequence[int]) -> None:
        self.episodes, self.redrawn = episodes, episodes
        parts = [_examples_of(episode) for episode in episodes]
        self._step, self.state, self._chunk, self._past_end = map(
            np.concatenate, zip(*parts, strict=True)
        )
        counts = [len(part[0]) for part in parts]
        if not any(counts):
            raise VitacError("every step of these episodes has a gap; see `vitac inspect`")
        if lost := sum(len(episode.usable) for episode in episodes) - sum(counts):
            say(f"Leaving out {lost} steps that have a gap, or a missing command soon after")
        self._episode = np.repeat(np.arange(len(episodes)), counts)
        self._skill = np.repeat(skills, counts)
        weights = np.cumsum(1 / np.bincount(self._skill)[self._skill])
        self._share_up_to = weights / weights[-1]

    def __len__(self) -> int:
        return len(self._step)

    def sample(self, count: int, rng: np.random.Generator, redrawn_share: float = 0.0) -> Batch:
        chosen = np.searchsorted(self._share_up_to, rng.random(count))
        frames = np.empty(count, self.episodes[0].dtype["frames"])
        for row, index in enumerate(chosen):
            source = self.redrawn if rng.random() < redrawn_share else self.episodes
            frames[row] = source[self._episode[index]].read(self._step[index], 1)["frames"][0]
        images = {role: frames[role] for role in frames.dtype.names or ()}
        parts = self.state, self._skill, self._chunk, self._past_end
        return Batch(images, *(part[chosen] for part in parts))


def _examples_of(episode: CachedEpisode) -> tuple[np.ndarray, ...]:
    records = episode.read()
    states, commands = np.array(records["state"]), np.array(records["command"])
    commanded = np.isfinite(commands["gripper_m"])
    # Step k + 1 holds action k. Past its end, an episode holds its last command.
    ahead = np.arange(len(records))[:, None] + np.arange(1, HORIZON + 1)
    held = ahead.clip(max=np.flatnonzero(commanded).max(initial=0))
    steps = np.flatnonzero(episode.usable & commanded[held].all(1))
    chunks = encode_chunks(states["base_T_tool"][steps], commands[held[steps]])
    return steps, state_features(states[steps]), chunks, ahead[steps] > _last_move(commands)


def _last_move(commands: np.ndarray) -> int:
    """The step whose command brings the robot to where it then stays."""
    steps = np.flatnonzero(np.isfinite(commands["gripper_m"]))
    targets, widths_m = commands["base_T_tool"][steps], commands["gripper_m"][steps]
    to_go = poses.invert(targets) @ targets[-1:]
    far_m = np.maximum(np.linalg.norm(to_go[:, :3, 3], axis=1), abs(widths_m - widths_m[-1:]))
    moving = (far_m > AT_REST_M) | (np.linalg.norm(poses.rotvec(to_go), axis=1) > AT_REST_RAD)
    return int(steps[moving].max(initial=-1)) + 1


def most_force_n(episode: CachedEpisode) -> float | None:
    forces_n = np.linalg.norm(episode.read()["state"]["wrench"][:, :3], axis=1)
    return round(float(np.nanmax(forces_n)), 2) if np.isfinite(forces_n).any() else None


def redraw(
    model: WorldModel, episodes: Sequence[Episode], cached: Sequence[CachedEpisode]
) -> list[CachedEpisode]:
    """The episodes as the model's autoencoder draws them, cached too. Dreams are so already."""
    # Keyed on what the autoencoder does, so that a tuned model shares the cache of its parent.
    mark, rng = hashlib.sha256(), np.random.default_rng(0)
    for role, stream in model.config.streams.items():
        probe = rng.integers(0, 256, (1, 1, stream.size[1], stream.size[0], 3), np.uint8)
        mark.update(model.reconstruct(role, probe).tobytes())
    pairs = track(zip(episodes, cached, strict=True), "Autoencoding", len(cached))
    return [
        steps if episode.header.source == "imagined" else _redraw(model, steps, mark.hexdigest())
        for episode, steps in pairs
    ]


def _redraw(model: WorldModel, episode: CachedEpisode, mark: str) -> CachedEpisode:
    redrawn = replace(episode, path=episode.path.with_suffix(f".{mark[:16]}.steps"))
    if redrawn.path.exists():
        return redrawn
    with replacing(redrawn.path) as file:
        for first in range(0, len(episode.usable), FRAMES_AT_ONCE):
            records = np.array(episode.read(first)[:FRAMES_AT_ONCE])
            for role in episode.present:
                frames, size = records["frames"][role], model.config.streams[role].size
                given = np.stack([fit_image(frame, size) for frame in frames])
                drawn = model.reconstruct(role, given[:, None])[:, 0]
                frames[:] = [fit_image(frame, size_of(frames[0])) for frame in drawn]
            file.write(records.data)
    return redrawn
