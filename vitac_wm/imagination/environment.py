"""The world model as an environment, which a policy can run in as it would on the rig."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vitac_wm.episodes import Observation, Step
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.geometry.images import fit_image
from vitac_wm.geometry.limits import Limits
from vitac_wm.model import landmarks, motion
from vitac_wm.model.commands import unforced
from vitac_wm.model.config import HORIZON
from vitac_wm.model.context import Context, Moment
from vitac_wm.model.locator import View
from vitac_wm.model.world_model import Prediction, WorldModel
from vitac_wm.rig import Rig
from vitac_wm.rollout import Turn


@dataclass
class Past:
    """What a model keeps of a trial so far: how it began, and where the hand took hold."""

    first: Observation
    last_open: Action | None = None
    nearest: Observation | None = None  # the last start before the grasp
    has_closed: bool = False

    def add(self, commands: Iterable[Action | None]) -> None:
        open_m = self.first.state.gripper_m if self.first.state else 0.0
        for command in filter(None, commands):
            if landmarks.is_closed(command.gripper_m, open_m):
                self.has_closed = True
            else:
                self.last_open = command


class Imagination:
    """Starts from a real observation, and the command that was in force there.

    Requests pass `limits` as they would the gate, but for the force limit, which the model has
    learnt with the rest of the physics. Without limits they count as applied already.

    Give the `past` if `start` is not the trial's first observation. With a `seed`, the rollout is
    a repeatable sample; without one it is the expected future.
    """

    def __init__(
        self,
        model: WorldModel,
        start: Observation,
        applied: Action | None = None,
        limits: Limits | None = None,
        *,
        rig: Rig | None = None,
        past: Past | None = None,
        seed: int | None = None,
    ) -> None:
        roles = [role for role in model.config.streams if role in start.images]
        if not (start.state and roles):
            streams = ", ".join(model.config.streams)
            raise VitacError(f"imagination starts from robot state and at least one of {streams}")
        if rig:
            model.config.check_calibration(rig, roles, f"rig {rig.name!r}")
        self.model, self._limits, self._time_ns = model, limits, start.time_ns
        self._state, self._applied = start.state, applied or start.state.hold()
        self.rng = None if seed is None else np.random.default_rng(seed)
        now = remembered = _moment(model, start, roles, rig)
        remembers = model.config.design.memory
        if remembers and past and past.first.state and past.first.images.keys() >= {*roles}:
            remembered = _moment(model, past.first, roles, rig)
        else:
            past = Past(start)
        if start is not past.first and not past.has_closed:
            past.nearest = start
        #: As it was found. A sample's own lies a little off.
        self.layout = _layout(model, past, remembered, rig)
        if past.last_open:
            self.layout["base_T_grasp"] = past.last_open.base_T_tool
        layout = landmarks.jittered(self.layout, self.rng) if self.rng else self.layout
        present = {role: np.ones(1, bool) for role in roles}
        self.context = Context(now, remembered, present, [rig], np.ones(1), layout)

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        return execute_together([(self, chunk, count)])[0]

    def commands(self, requested: Sequence[Action]) -> list[Action]:
        """The command in force, then a whole window: the last is held to fill it."""
        commands, state, limits = [self._applied], self._state, self._limits
        for action in requested:
            commands.append(unforced(action, commands[-1], state, limits) if limits else action)
        return commands + commands[-1:] * (1 + HORIZON - len(commands))

    def advance(
        self,
        requested: Sequence[Action],
        applied: Sequence[Action],
        prediction: Prediction,
        frames: Mapping[str, np.ndarray],
        row: int,
    ) -> list[Step]:
        """Takes a step for each requested action, from its row of a batch's prediction."""
        frames, steps = {role: frames[role] for role in self.context.present}, []
        for k, action in enumerate(requested):
            self._time_ns += round(1e9 / self.model.config.rate_hz)
            self._state, self._applied = motion.unpack_state(prediction.states[row, k]), applied[k]
            # Copies, or one kept picture would keep its whole batch in memory.
            images = {role: pictures[row, k].copy() for role, pictures in frames.items()}
            steps.append(Step(Observation(images, self._state, self._time_ns), action, applied[k]))
        layout = self.context.layouts.copy()
        done = motion.pack(applied[: len(steps)], motion.COMMAND)
        layout["base_T_grasp"] = landmarks.grasps(layout, done[None])[:, -1]
        now = self.model.moment(prediction, frames, row, len(steps) - 1)
        self.context = replace(self.context, now=now, layouts=layout)
        return steps


def _moment(model: WorldModel, seen: Observation, roles: list[str], rig: Rig | None) -> Moment:
    states, latents = motion.pack([seen.state], motion.STATE), {}
    for role in roles:
        frames = fit_image(seen.images[role], model.config.streams[role].size)[None]
        latents[role] = model.encode(model.marked(role, frames, rig, states)[None])[:, 0]
    return Moment(latents, states)


def _layout(model: WorldModel, past: Past, first: Moment, rig: Rig | None) -> np.ndarray:
    if not (model.layout and (sizes := model.layout.sizes(rig, first.latents))):
        return landmarks.unknown_layouts(1)
    sights = ((past.first, sizes), (past.nearest, model.layout.streams))
    views = [
        View.of(fit_image(seen.images[role], sizes[role]), rig, role, seen.state.base_T_tool)
        for seen, roles in sights
        if seen and seen.state
        for role in roles
        if role in seen.images
    ]
    layout = model.layout.locate(views, first.states)
    return model.if_familiar(layout, first.states, first.latents, rig)


def execute_together(turns: Sequence[Turn[Imagination]]) -> list[list[Step]]:
    """For `roll_out_together`: one model call for each window, shared by all the rollouts."""
    turns = [(one, chunk, min(count, len(chunk))) for one, chunk, count in turns]
    results: list[list[Step]] = [[] for _ in turns]
    for sampled in (False, True):
        alike = [n for n, (one, _, _) in enumerate(turns) if (one.rng is not None) == sampled]
        while waiting := [n for n in alike if len(results[n]) < turns[n][2]]:
            windows = []
            for n in waiting:
                (one, chunk, count), done = turns[n], len(results[n])
                windows.append((one, chunk[done : done + HORIZON], min(HORIZON, count - done)))
            for n, steps in zip(waiting, _one_window(windows), strict=True):
                results[n] += steps
    return results


def _one_window(turns: Sequence[Turn[Imagination]]) -> list[list[Step]]:
    model, context = turns[0][0].model, Context.join([one.context for one, _, _ in turns])
    commands = [one.commands(chunk) for one, chunk, _ in turns]
    packed = np.stack([motion.pack(window, motion.COMMAND) for window in commands])
    seeds = [int(one.rng.integers(2**63)) for one, _, _ in turns if one.rng]
    prediction = model.predict(context, packed, seeds or None)
    frames = model.frames(context, prediction, max(count for _, _, count in turns))
    return [
        one.advance(chunk[:count], commands[row][1:], prediction, frames, row)
        for row, (one, chunk, count) in enumerate(turns)
    ]
