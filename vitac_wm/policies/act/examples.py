"""Training examples: an observation, the commands that followed it, and where they ended."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.files import replacing
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import fit_image, size_of
from vitac_wm.model import motion
from vitac_wm.policies.act.chunks import encode_chunks, state_features
from vitac_wm.policies.act.config import HORIZON
from vitac_wm.policies.act.nudges import WristCamera, draw_nudges, find_grips
from vitac_wm.progress import say, track
from vitac_wm.training.cache import CachedEpisode

if TYPE_CHECKING:
    from vitac_wm.model.world_model import WorldModel

# A demonstration has ended once its commands stay this near to its last one.
AT_REST_M, AT_REST_RAD = 0.001, 0.01
FRAMES_AT_ONCE = 32
# Noise on the pose that it is told. An exact one would let it recall episodes, and not look.
BLUR_M, BLUR_RAD = (0.015, 0.015, 0.0005), (0.005, 0.005, 0.1)
BLUR_SHARE_WITHOUT_WRIST = 0.2
GRIPPER_BLUR_M = 0.001


@dataclass(frozen=True)
class Batch:
    images: dict[str, np.ndarray]
    state: np.ndarray
    skill: np.ndarray
    chunk: np.ndarray
    past_end: np.ndarray


class Examples:
    """Pictures stay on the disk. Each skill is drawn equally often, however many its episodes.

    So is each kind of episode within a skill, or many dreams would swamp a few demonstrations.
    """

    def __init__(
        self,
        episodes: Sequence[CachedEpisode],
        skills: Sequence[int],
        cameras: Sequence[WristCamera | None],
        kinds: Sequence[str],
    ) -> None:
        self.episodes = episodes
        self.redrawn: Sequence[CachedEpisode] = []
        self._tracks = list(map(_Track, episodes, cameras))
        counts = [len(track.steps) for track in self._tracks]
        if not any(counts):
            raise VitacError("every step of these episodes has a gap; see `vitac inspect`")
        if lost := sum(len(episode.usable) for episode in episodes) - sum(counts):
            say(f"Leaving out {lost} steps that have a gap, or a missing command soon after")
        grips = (grip for track in self._tracks for grip in track.grips.values())
        self.wrist = next((grip.camera.role for grip in grips), None)
        if not self.wrist:
            say("No calibrated wrist camera sees the tool travel, so it learns no corrections")
        self._states = np.concatenate([track.states[track.steps] for track in self._tracks])
        self._step = np.concatenate([track.steps for track in self._tracks])
        self._episode = np.repeat(np.arange(len(episodes)), counts)
        self._skill = np.repeat(skills, counts)
        pairs = np.stack([self._skill, np.repeat(np.unique(kinds, return_inverse=True)[1], counts)])
        groups, group, sizes = np.unique(pairs, axis=1, return_inverse=True, return_counts=True)
        weights = np.cumsum(1 / sizes[group.ravel()] / np.bincount(groups[0])[self._skill])
        self._share_up_to = weights / weights[-1]

    def __len__(self) -> int:
        return len(self._step)

    def sample(self, count: int, rng: np.random.Generator) -> Batch:
        """With `redrawn` episodes, rows come in pairs that differ only in who drew the pictures."""
        sources = [self.episodes, self.redrawn] if self.redrawn else [self.episodes]
        copies = len(sources)
        chosen = np.searchsorted(self._share_up_to, rng.random(count // copies)).repeat(copies)
        frames = np.empty(count, self.episodes[0].dtype["frames"])
        states, commands = self._states[chosen], np.empty((count, HORIZON), motion.COMMAND)
        past_end = np.empty((count, HORIZON), bool)
        nudges = draw_nudges(states["base_T_tool"][::copies], HORIZON, rng).repeat(copies, axis=0)
        for row, index in enumerate(chosen):
            episode, step = self._episode[index], self._step[index]
            source = sources[row % copies]
            track, frames[row] = self._tracks[episode], source[episode].read(step, 1)["frames"][0]
            commands[row] = track.commands[track.ahead(step)]
            past_end[row] = step + np.arange(HORIZON) >= track.last_move
            # Every example that can be is nudged, or the warp's blur would say when to correct.
            if grip := track.grips.get(step):
                image, tool = frames[grip.camera.role][row], states["base_T_tool"][row]
                image[:] = grip.nudged(image, tool, nudges[row, 0] @ tool)
                tool[:] = nudges[row, 0] @ tool
                commands["base_T_tool"][row] = nudges[row, 1:] @ commands["base_T_tool"][row]
        images = {role: frames[role] for role in frames.dtype.names or ()}
        chunks = encode_chunks(states["base_T_tool"], commands)
        told = self._blurred(states[::copies], rng).repeat(copies, axis=0)
        return Batch(images, told, self._skill[chosen], chunks, past_end)

    def _blurred(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        share, tools = 1 if self.wrist else BLUR_SHARE_WITHOUT_WRIST, states["base_T_tool"]
        shift, turn = share * rng.normal(0, (BLUR_M, BLUR_RAD), (len(states), 2, 3)).swapaxes(0, 1)
        tools[:, :3, :3] = poses.from_rotvec(shift, turn)[:, :3, :3] @ tools[:, :3, :3]
        tools[:, :3, 3] += shift
        states["gripper_m"] += rng.normal(0, GRIPPER_BLUR_M, len(states))
        return state_features(states)


class _Track:
    """All of an episode but its pictures."""

    def __init__(self, episode: CachedEpisode, camera: WristCamera | None) -> None:
        records = episode.read()
        self.states, self.commands = np.array(records["state"]), np.array(records["command"])
        commanded = np.isfinite(self.commands["gripper_m"])
        self._last = np.flatnonzero(commanded).max(initial=0)
        self.last_move = _last_move(self.commands)
        followed = commanded[self.ahead(np.arange(len(records))[:, None])].all(1)
        self.steps = np.flatnonzero(episode.usable & followed)
        grips = find_grips(camera, records, episode.usable) if camera else []
        self.grips = {step: grip for grip in grips for step in grip.steps}

    def ahead(self, step: np.ndarray) -> np.ndarray:
        """Step k + 1 holds action k. Past its end, an episode holds its last command."""
        return np.minimum(step + np.arange(1, HORIZON + 1), self._last)


def _last_move(commands: np.ndarray) -> int:
    """The step whose command brings the robot to where it then stays."""
    steps = np.flatnonzero(np.isfinite(commands["gripper_m"]))
    targets, widths_m = commands["base_T_tool"][steps], commands["gripper_m"][steps]
    to_go = poses.invert(targets) @ targets[-1:]
    far_m = np.maximum(np.linalg.norm(to_go[:, :3, 3], axis=1), abs(widths_m - widths_m[-1:]))
    moving = (far_m > AT_REST_M) | (np.linalg.norm(poses.rotvec(to_go), axis=1) > AT_REST_RAD)
    return int(steps[moving].max(initial=-1)) + 1


def redraw(
    model: "WorldModel", episodes: Sequence[Episode], cached: Sequence[CachedEpisode]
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


def _redraw(model: "WorldModel", episode: CachedEpisode, mark: str) -> CachedEpisode:
    redrawn = replace(episode, path=episode.path.with_suffix(f".{mark[:16]}.steps"))
    if redrawn.path.exists():
        return redrawn
    with replacing(redrawn.path) as file:
        for first in range(0, len(episode.usable), FRAMES_AT_ONCE):
            records = np.array(episode.read(first)[:FRAMES_AT_ONCE])
            for role in episode.present:
                frames, size = records["frames"][role], model.config.streams[role].size
                given = np.stack([fit_image(frame, size) for frame in frames])
                drawn = model.reconstruct(role, given[None])[0]
                frames[:] = [fit_image(frame, size_of(frames[0])) for frame in drawn]
            file.write(records.data)
    return redrawn
