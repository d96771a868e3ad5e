"""The world model as an environment, which a policy can run in as it would on the rig."""

from collections.abc import Sequence

import numpy as np
import torch

from vitac_wm.episodes import Observation, Step
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.geometry.images import fit_image
from vitac_wm.geometry.limits import Limits, limit
from vitac_wm.model import motion
from vitac_wm.model.config import HORIZON
from vitac_wm.model.world_model import WorldModel
from vitac_wm.rig import Rig
from vitac_wm.rollout import Turn


class Imagination:
    """Starts from a real observation, and the command that was in force there.

    Requests pass `limits` as they would the gate. Without limits they count as applied already.
    """

    def __init__(
        self,
        model: WorldModel,
        start: Observation,
        applied: Action | None = None,
        limits: Limits | None = None,
        *,
        rig: Rig | None = None,
        first: Observation | None = None,
        seed: int | None = None,
    ) -> None:
        sizes = {r: stream.size for r, stream in model.config.streams.items() if r in start.images}
        if not (start.state and sizes):
            streams = ", ".join(model.config.streams)
            raise VitacError(f"imagination starts from robot state and at least one of {streams}")
        self.model, self._limits = model, limits
        self._time_ns, self._state = start.time_ns, start.state
        self._applied = applied or start.state.hold()
        # The context stays a latent from here on; decoding and encoding it again would blur it.
        self._latents = {r: model.encode(fit_image(start.images[r], sizes[r])[None]) for r in sizes}

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        return execute_together([(self, chunk, count)])[0]

    def _commands(self, requested: Sequence[Action]) -> list[Action]:
        """The command in force, then a whole window: the last is held to fill it."""
        commands = [self._applied]
        for action in requested:
            sent = self._state.sent_to(commands[-1])
            commands.append(limit(action, sent, self._limits) if self._limits else action)
        return commands + commands[-1:] * (1 + HORIZON - len(commands))


def execute_together(turns: Sequence[Turn[Imagination]]) -> list[list[Step]]:
    """For `roll_out_together`: one model call for each window, shared by all the rollouts."""
    results: list[list[Step]] = [[] for _ in turns]
    while waiting := [n for n, (_, _, count) in enumerate(turns) if len(results[n]) < count]:
        windows = []
        for n in waiting:
            (imagination, chunk, count), done = turns[n], len(results[n])
            windows.append((imagination, chunk[done : done + HORIZON], min(HORIZON, count - done)))
        for n, steps in zip(waiting, _one_window(windows), strict=True):
            results[n] += steps
    return results


def _one_window(turns: Sequence[Turn[Imagination]]) -> list[list[Step]]:
    everyone = [imagination for imagination, _, _ in turns]
    model = everyone[0].model
    samples = {role: latent for one in everyone for role, latent in one._latents.items()}
    latents = {
        role: torch.cat([one._latents.get(role, sample * 0) for one in everyone])
        for role, sample in samples.items()
    }
    present = {role: np.array([role in one._latents for one in everyone]) for role in samples}
    commands = [one._commands(chunk) for one, chunk, _ in turns]
    packed = np.stack([motion.pack(window, motion.COMMAND) for window in commands])
    firsts = motion.pack([one._state for one in everyone], motion.STATE)
    prediction = model.predict(latents, present, firsts, packed)
    results = []
    for row, (one, chunk, count) in enumerate(turns):
        frames = {
            role: model.decode(prediction.latents[role][row, :count]) for role in one._latents
        }
        steps = []
        for k in range(count):
            one._time_ns += round(1e9 / model.config.rate_hz)
            one._state, one._applied = (
                motion.unpack_state(prediction.states[row, k]),
                commands[row][k + 1],
            )
            images = {role: pictures[k] for role, pictures in frames.items()}
            steps.append(
                Step(Observation(images, one._state, one._time_ns), chunk[k], one._applied)
            )
        one._latents = {role: prediction.latents[role][row, count - 1][None] for role in frames}
        results.append(steps)
    return results
