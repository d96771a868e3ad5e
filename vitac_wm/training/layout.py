"""Teaches a model its tasks' layout: to find their things, paint them, and move among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.model import motion
from vitac_wm.model.locator import ARROW_M, CELL_PX, Locator, View
from vitac_wm.model.mover import FORESEEN, MIRRORS, UNITS, mirrored
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import say, track
from vitac_wm.training.cache import CachedEpisode
from vitac_wm.training.loop import LossOf
from vitac_wm.training.scenes import Scene, scene_of, touchdown, with_layouts
from vitac_wm.training.windows import Batch, Windows

FEWEST_DEMONSTRATIONS = 20
SCENES_IN_A_BATCH, LATER_VIEWS_IN_A_BATCH, FRAMES_IN_A_BATCH = 12, 2, 48
#: How far a demonstration usually is from its landmark, in each number of an estimate.
SHOWN_ERRORS_M = (0.002, 0.002, 0.0005, 0.0005)
OFF_CENTRE_M, CLOSE_M, LOOSE_WEIGHT = 0.004, 0.001, 0.1
SHOWN_WEIGHT, SIGHTING_WEIGHT, TRUST_WEIGHT, TASK_WEIGHT = 0.7, 1.0, 0.2, 0.2
WINDOWS_IN_A_BATCH = 96
ARRIVING_M, ARRIVED_M = 0.018, 0.006
WORST_MOVER_LOSS = 0.07
STILL_M, STEPS_BETWEEN_RESTS = 0.0015, 4
FAMILIAR_SHARE, MISFIT_MARGIN, SCENES_FOR_MISFIT = 0.99, 2.0, 300

#: Optimises a network for a loss, under a title.
Fit = Callable[[nn.Module, LossOf, str], object]


def fit_layout(
    model: WorldModel, episodes: Sequence[Episode], cached: Sequence[CachedEpisode], fit: Fit
) -> None:
    layout, tasks = model.layout, model.config.design.layout
    assert layout
    own = [pair for pair in zip(episodes, cached, strict=True) if pair[0].header.task in tasks]
    found = (scene_of(model, *pair) for pair in track(own, "Reading scenes", len(own)))
    scenes = [scene for scene in found if scene and len(scene.steps.usable) > 1]
    shown = [(scene, marks) for scene in scenes if (marks := scene.landmarks()) is not None]
    for number, task in enumerate(tasks):
        heights = [marks[:, 2] for scene, marks in shown if scene.episode.header.task == task]
        if len(heights) < FEWEST_DEMONSTRATIONS:
            raise VitacError(
                f"--layout-steps needs {FEWEST_DEMONSTRATIONS} successful demonstrations of "
                f"{task!r} in which the gripper closes, and there are {len(heights)}"
            )
        layout.locator.heights[number] = model.tensor(np.median(heights, axis=0))
    groups = scenes, [scene for scene, _ in shown]

    def locating(rng: np.random.Generator) -> Tensor:
        chosen = [g[n] for g in groups for n in rng.integers(len(g), size=SCENES_IN_A_BATCH // 2)]
        return locator_loss(layout.locator, chosen, tasks, rng)

    fit(layout.locator, locating, "locator")
    layout.worst_misfit.fill_(torch.inf)
    placed = with_layouts(model, [e for e, _ in own], [steps for _, steps in own], closely=True)
    steps_of = {episode: steps for (episode, _), steps in zip(own, placed, strict=True)}
    for number, task in enumerate(tasks):
        downs = [touchdown(steps_of[s.episode]) for s, _ in shown if s.episode.header.task == task]
        layout.touchdowns[number] = model.tensor(np.median(downs, axis=0))
    placed = [steps for steps in placed if steps.layouts is not None]
    frames, windows = Windows(list(map(_without_rests, placed)), length=1), Windows(placed)
    fit(
        layout.painters,
        lambda rng: painter_loss(model, frames.sample(FRAMES_IN_A_BATCH, rng)),
        "painter",
    )
    fit(layout.mover, mover_lessons(model, windows), "mover")
    firsts = frames.sample(SCENES_FOR_MISFIT, np.random.default_rng(0)).first_steps()
    latents = {role: model.latents_of(firsts.frames[role])[:, 0] for role in layout.streams}
    misfits = model.misfits(firsts.layouts, firsts.states[:, 0], latents, firsts.rigs)
    layout.worst_misfit.fill_(MISFIT_MARGIN * float(np.quantile(misfits, FAMILIAR_SHARE)))
    say(f"Learnt the layout of {', '.join(tasks)} from {len(shown)} demonstrations")


def locator_loss(
    locator: Locator, scenes: Sequence[Scene], tasks: Sequence[str], rng: np.random.Generator
) -> Tensor:
    """First views learn from demonstrations and from later views, and those from first views.

    The hand's own motion is known exactly, so a view from close by can teach one from afar. But a
    close view that learnt from demonstrations, or from its like, would say that things are
    wherever the hand is, and so hide the very misses that decide a trial.
    """
    views: list[View] = []
    is_untouched: list[bool] = []
    group_of: list[int] = []  # for each scene, its first views and then its later ones
    for number, scene in enumerate(scenes):
        firsts, later, is_early = scene.views()
        some = rng.permutation(len(later))[:LATER_VIEWS_IN_A_BATCH]
        views += [*firsts, *(later[n] for n in some)]
        is_untouched += [*[True] * len(firsts), *is_early[some]]
        group_of += [2 * number] * len(firsts) + [2 * number + 1] * len(some)
    seen = locator([view.shifted(*rng.integers(CELL_PX, size=2)) for view in views])
    own, tensor, groups = seen.estimates, seen.estimates.new_tensor, np.array(group_of)
    shows = tensor(np.column_stack([is_untouched, np.ones(len(views))]))[..., None]
    members, usual = tensor(np.eye(2 * len(scenes))[:, groups]), tensor(SHOWN_ERRORS_M)
    weights = shows * (usual / seen.errors.detach()).square()
    total, weight = ((members @ v.flatten(1)).view(-1, 2, 4) for v in (weights * own, weights))
    found = total / weight.clamp_min(1e-6)
    is_taught, apart = weight[groups ^ 1] > 0, (own - found.detach()[groups ^ 1]).abs()
    # A Laplace likelihood, by which each view learns how far to trust itself.
    trust = apart.detach() / seen.errors + (seen.errors / usual).log()
    # A view that shows little of a thing still learns, but must not drown the others.
    sighting = apart / (usual * seen.errors.detach()).sqrt()
    each = (shows * is_taught * (SIGHTING_WEIGHT * sighting + TRUST_WEIGHT * trust)).mean()
    shown = tensor(np.array([_as_estimate(scene.landmarks()) for scene in scenes]))
    is_shown = shown.isfinite().flatten(1).all(1)
    truth = torch.tensor([tasks.index(scenes[n].episode.header.task) for n in groups // 2])
    naming = F.cross_entropy(seen.tasks, truth.to(own.device))
    return _unlike_shown(found[::2][is_shown], shown[is_shown]) + each + TASK_WEIGHT * naming


def _unlike_shown(found: Tensor, shown: Tensor) -> Tensor:
    """A hand takes hold millimetres off centre, and then ends as far off its goal.

    So the difference of its two misses along the fingers is known much better than either.
    """
    misses, heading = found - shown, shown[..., 2:] / ARROW_M
    along = (misses[..., :2] * heading).sum(-1)
    across = misses[..., 1] * heading[..., 0] - misses[..., 0] * heading[..., 1]
    beyond_grasps = (along.abs() - OFF_CENTRE_M).relu() + LOOSE_WEIGHT * along.abs()
    close = torch.column_stack([along[:, 1] - along[:, 0], across, misses[..., 2:].flatten(1)])
    return SHOWN_WEIGHT * torch.cat([beyond_grasps, close.abs()], dim=1).mean() / CLOSE_M


def _as_estimate(marks: np.ndarray | None) -> np.ndarray:
    if marks is None:
        return np.full((2, 4), np.nan)
    return np.column_stack([marks[:, :2], *(ARROW_M * f(marks[:, 3]) for f in (np.cos, np.sin))])


def painter_loss(model: WorldModel, batch: Batch) -> Tensor:
    """Nearly the absolute error, which leaves a thing sharp that is now and then knocked over."""
    assert model.layout
    painted = model.layout.paint(batch.layouts, batch.commands, batch.states, batch.rigs)
    real = {r: model.scales[f"context_{r}"](model.latents_of(batch.frames[r])) for r in painted}
    return torch.stack([F.smooth_l1_loss(painted[r], real[r], beta=0.3) for r in painted]).mean()


def _without_rests(episode: CachedEpisode) -> CachedEpisode:
    """A hand that stands still shows the same picture again."""
    states = episode.read()["state"]
    places = np.column_stack([states["base_T_tool"][:, :3, 3], states["gripper_m"]])
    is_new = ~(np.linalg.norm(np.diff(places, axis=0, prepend=np.nan), axis=1) < STILL_M)
    is_due = np.arange(len(states)) % STEPS_BETWEEN_RESTS == 0
    return replace(episode, usable=episode.usable & (is_new | is_due))


def mover_lessons(model: WorldModel, windows: Windows) -> LossOf:
    """Half of the windows are of the few in which a held thing is set down.

    They are chosen by their commands and their first state. A choice by what then happened would
    teach it that this is the usual outcome.
    """
    assert model.layout
    states, commands = (
        np.concatenate([np.array(episode.read()[name]) for episode in windows.episodes])
        for name in ("state", "command")
    )
    layouts = np.concatenate([e.layouts for e in windows.episodes if e.layouts is not None])
    firsts = np.cumsum([0, *(len(episode.usable) for episode in windows.episodes)])
    spans = (firsts[windows.episode_of] + windows.start_of)[:, None] + np.arange(windows.length)
    goals = model.layout.base_T_touchdowns(layouts)[:, :3, 3]
    hand_m, command_m = (
        np.linalg.norm(of["base_T_tool"][:, :3, 3] - goals, axis=1) for of in (states, commands)
    )
    arriving = spans[(hand_m[spans[:, 0]] > ARRIVED_M) & (command_m[spans].min(1) < ARRIVING_M)]
    groups = [group for group in (spans, arriving) if len(group)]

    def loss(rng: np.random.Generator) -> Tensor:
        at = np.concatenate([rng.choice(g, WINDOWS_IN_A_BATCH // len(groups)) for g in groups])
        mirrors = rng.integers(len(MIRRORS), size=len(at))
        placed, did, asked = (
            mirrored(part, mirrors) for part in (layouts[at[:, 0]], states[at], commands[at])
        )
        return mover_loss(model, placed, did, asked, mirrors)

    return loss


def mover_loss(
    model: WorldModel,
    layouts: np.ndarray,
    states: np.ndarray,
    commands: np.ndarray,
    mirrors: np.ndarray | None = None,
) -> Tensor:
    assert model.layout
    now = states[:, 0]
    expected = model.expected_path(now, commands)
    foreseen = model.layout.mover(layouts, now, commands, expected, mirrors)
    real = model.tensor(motion.state_changes(states, commands)[..., FORESEEN]).float()
    errors = (foreseen - real.nan_to_num()) * real.isfinite() / foreseen.new_tensor(UNITS)
    return errors.abs().mean()


@torch.no_grad()
def keep_if_it_fits(model: WorldModel, cached: Sequence[CachedEpisode]) -> bool:
    """Tuning leaves the mover as it is, so one that is wrong on this rig must not be used."""
    known = [e for e in cached if e.layouts is not None and e.layouts["is_known"].any()]
    if not (model.layout and (windows := Windows.if_any(known))):
        return True
    some = windows.draw(4 * WINDOWS_IN_A_BATCH, np.random.default_rng(0))
    if mover_loss(model, windows.layouts(some), *windows.motion(some)) <= WORST_MOVER_LOSS:
        say(f"Keeping the layout, which fits {len(known)} of the {len(cached)} episodes")
        return True
    say("Leaving out the layout: the arm moves otherwise here. --layout-steps learns it anew")
    model.layout.worst_misfit.fill_(-1)
    return False
