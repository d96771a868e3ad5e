"""The few steps of an episode that show its layout: the first, and some around the grasp."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vitac_wm.episodes import Episode
from vitac_wm.geometry import poses
from vitac_wm.model import landmarks
from vitac_wm.model.locator import View
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import track
from vitac_wm.training.cache import (
    CachedEpisode,
    Piece,
    cache_folder,
    cache_name,
    picture_dtype,
    pictures,
    write_once,
)
from vitac_wm.training.data import is_demonstration
from vitac_wm.training.encoding import stride_and_pace

STEPS_BEFORE_GRASP, STEPS_AFTER_GRASP = 6, 5
CLEAR_OF_GRASP_M, LOWEST_WITHIN_M = 0.03, 0.002
FEW_SHIFTS = [(0, 0), (4, 4)]


@dataclass(frozen=True)
class Scene:
    episode: Episode
    steps: CachedEpisode
    on_hand: Sequence[str]

    def views(self) -> tuple[list[View], list[View], np.ndarray]:
        """The first ones, later ones from the hand, and which of those precede the grasp."""
        records, rig = self.steps.read(), self.steps.rig
        tools, frames = np.array(records["state"]["base_T_tool"]), np.asarray(records["frames"])
        firsts = [View.of(frames[r][0], rig, r, tools[0]) for r in frames.dtype.names or ()]
        later = [
            View.of(frames[role][step], rig, role, tools[step])
            for step in range(1, len(records))
            for role in self.on_hand
        ]
        is_untouched = np.minimum.accumulate(~_holding(records))[1:]
        return firsts, later, is_untouched.repeat(len(self.on_hand))

    def landmarks(self) -> np.ndarray | None:
        """(2, 4): x, y, z and heading, if it is a demonstration that shows them.

        A policy, or a replay, often succeeds with the hand well off its mark.
        """
        records = self.steps.read()
        tools = records["state"]["base_T_tool"][_holding(records)]
        is_shown = self.episode.outcome == "success" and is_demonstration(self.episode.header)
        if not (is_shown and len(tools)):
            return None
        ends = tools[[0, -1]]
        return np.column_stack([ends[:, :3, 3], poses.heading(ends)])


def touchdown(steps: CachedEpisode) -> np.ndarray:
    """Where a demonstration first sets its thing down, from the second landmark as it was found.

    That is the goal itself for a peg, and the start of the stroke for a peeler. It is taken from
    the commands, so that whatever the locator or the arm is always off by cancels in steering.
    """
    assert steps.layouts is not None
    records, layout = steps.read()[steps.usable], steps.layouts[steps.usable][:1]
    commands, holds = records["command"][None], _holding(records)
    goal_T_base = poses.invert(layout["base_T_landmarks"][0, 1])
    aimed, reached = (
        (goal_T_base @ landmarks.anchors(layout, commands, hands)[0, holds, 2])[:, :3, 3]
        for hands in (commands, records["state"][None])
    )
    away_m = np.linalg.norm((reached - reached[0])[:, :2], axis=1)
    heights_m = np.where(away_m >= min(CLEAR_OF_GRASP_M, away_m[-1]), reached[:, 2], np.inf)
    step = np.argmax(heights_m < heights_m.min() + LOWEST_WITHIN_M)
    return np.append(aimed[step, :2], heights_m[step])


def _holding(records: np.ndarray) -> np.ndarray:
    return landmarks.is_closed(records["command"]["gripper_m"], records["state"]["gripper_m"][0])


def scene_of(model: WorldModel, episode: Episode, steps: CachedEpisode) -> Scene | None:
    """None unless it has the cameras on the hand, and a step without a gap."""
    assert model.layout
    sizes = model.layout.sizes(episode.rig, [role for role, has in steps.present.items() if has])
    if not (sizes and steps.usable.any()):
        return None
    stride = stride_and_pace(episode.rig.rate_hz, model.config.rate_hz)[0]

    def pieces() -> Iterator[Piece]:
        chosen, start = _chosen(steps), 0
        for records, _ in pictures(episode, sizes, list(sizes), stride):
            kept = records[np.isin(start + np.arange(len(records)), chosen)]
            start += len(records)
            yield kept, [True] * len(kept)

    dtype = picture_dtype(sizes)
    path = cache_folder() / cache_name(episode, ("scene", dtype, stride, steps.usable.tobytes()))
    few = CachedEpisode(path, dtype, {}, write_once(path, pieces()), episode.rig)
    return Scene(episode, few, model.config.design.reprojected)


def _chosen(steps: CachedEpisode) -> np.ndarray:
    records, usable = steps.read(), np.flatnonzero(steps.usable)
    open_m = records["state"]["gripper_m"][usable[0]]
    holding = usable[landmarks.is_closed(records["command"]["gripper_m"][usable], open_m)]
    before = usable[usable < holding.min(initial=len(records))]
    parts = (before, 1 + STEPS_BEFORE_GRASP), (holding, STEPS_AFTER_GRASP)
    return np.concatenate(
        [part[np.linspace(0, len(part) - 1, n).astype(int)] for part, n in parts if len(part)]
    )


def with_layouts(
    model: WorldModel, episodes: Sequence[Episode], cached: Sequence[CachedEpisode], closely: bool
) -> list[CachedEpisode]:
    """From what was seen up to each step; or `closely`, from later ones too, for training."""
    if not model.layout:
        return list(cached)
    pairs = track(zip(episodes, cached, strict=True), "Finding the layouts", len(cached))
    return [_with_layout(model, episode, steps, closely) for episode, steps in pairs]


def _with_layout(
    model: WorldModel, episode: Episode, steps: CachedEpisode, closely: bool
) -> CachedEpisode:
    if not (model.layout and (scene := scene_of(model, episode, steps))):
        return steps
    (firsts, later, is_untouched), start = scene.views(), int(steps.usable.argmax())
    records = steps.read()
    state = np.array(records["state"][start : start + 1])
    if closely:
        is_untouched = np.concatenate([np.ones(len(firsts), bool), is_untouched])
        layout = model.layout.locate(firsts + later, state, is_untouched, FEW_SHIFTS)
    else:
        layout = model.layout.locate(firsts, state)
    frames = {role: records["frames"][role][None, start : start + 1] for role in scene.on_hand}
    latents = {role: model.latents_of(first)[:, 0] for role, first in frames.items()}
    layouts = model.if_familiar(layout, state, latents, episode.rig).repeat(len(records))
    if layouts["is_known"][0] and not closely:
        each = len(scene.on_hand)
        for n, step in enumerate(np.unique(_chosen(steps))[1 : 1 + is_untouched.sum() // each]):
            layouts[step:] = model.layout.locate(firsts + later[n * each : (n + 1) * each], state)
    commands = records["command"][None, start:]
    layouts["base_T_grasp"][start:] = landmarks.grasps(layouts[:1], commands)[0]
    return replace(steps, layouts=layouts)
