"""Teaches a model its tasks' layout: to find their things, paint them, and move among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.model import landmarks, motion
from vitac_wm.model.locator import ARROW_M, CELL_PX, Locator, View
from vitac_wm.model.mover import FORESEEN, UNITS
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import say, track
from vitac_wm.training.cache import CachedEpisode
from vitac_wm.training.loop import LossOf
from vitac_wm.training.scenes import Scene, scene_of, with_layouts
from vitac_wm.training.windows import Batch, Windows

FEWEST_DEMONSTRATIONS = 20
SCENES_IN_A_BATCH, LATER_VIEWS_IN_A_BATCH, FRAMES_IN_A_BATCH = 12, 2, 48
#: How far a demonstration usually is from its landmark, in each number of an estimate.
SHOWN_ERRORS_M = (0.002, 0.002, 0.0005, 0.0005)
SIGHTING_WEIGHT, TRUST_WEIGHT, TASK_WEIGHT = 1.0, 0.2, 0.2
WINDOWS_IN_A_BATCH = 96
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
                f"--layout needs {FEWEST_DEMONSTRATIONS} successful demonstrations of {task!r} in "
                f"which the gripper closes, and there are {len(heights)}"
            )
        layout.locator.heights[number] = model.tensor(np.median(heights, axis=0))
    groups = scenes, [scene for scene, _ in shown]

    def locating(rng: np.random.Generator) -> Tensor:
        chosen = [g[n] for g in groups for n in rng.integers(len(g), size=SCENES_IN_A_BATCH // 2)]
        return locator_loss(layout.locator, chosen, tasks, rng)

    fit(layout.locator, locating, "locator")
    layout.worst_misfit.fill_(torch.inf)
    placed = with_layouts(model, [e for e, _ in own], [steps for _, steps in own], closely=True)
    placed = [steps for steps in placed if steps.layouts is not None]
    frames, windows = Windows(list(map(_without_rests, placed)), length=1), Windows(placed)
    fit(
        layout.painters,
        lambda rng: painter_loss(model, frames.sample(FRAMES_IN_A_BATCH, rng)),
        "painter",
    )
    fit(layout.mover, lambda rng: mover_loss(model, windows, rng), "mover")
    firsts = frames.sample(SCENES_FOR_MISFIT, np.random.default_rng(0)).first_steps()
    latents = {role: model.latents_of(firsts.frames[role])[:, 0] for role in layout.streams}
    misfits = model.misfits(firsts.layouts, firsts.states[:, 0], latents, firsts.rigs)
    layout.worst_misfit.fill_(MISFIT_MARGIN * float(np.quantile(misfits, FAMILIAR_SHARE)))
    say(f"Learnt the layout of {', '.join(tasks)} from {len(shown)} demonstrations")


def locator_loss(
    locator: Locator, scenes: Sequence[Scene], tasks: Sequence[str], rng: np.random.Generator
) -> Tensor:
    """Each view must agree with the others of its scene, and with what a demonstration did.

    One grasp lies millimetres from the next, so that alone would teach a rough locator. But the
    hand's own motion is known exactly, and a view from close by can teach one from afar.
    """
    views: list[View] = []
    is_untouched: list[bool] = []
    scene_of: list[int] = []
    for number, scene in enumerate(scenes):
        firsts, later, is_early = scene.views()
        some = rng.permutation(len(later))[:LATER_VIEWS_IN_A_BATCH]
        views += [*firsts, *(later[n] for n in some)]
        is_untouched += [*[True] * len(firsts), *is_early[some]]
        scene_of += [number] * (len(views) - len(scene_of))
    seen = locator([view.shifted(*rng.integers(CELL_PX, size=2)) for view in views])
    own, tensor = seen.estimates, seen.estimates.new_tensor
    shows = tensor(np.column_stack([is_untouched, np.ones(len(views))]))[..., None]
    shown = tensor(np.array([_as_estimate(scene.landmarks()) for scene in scenes]))
    is_shown, shown, usual = shown.isfinite().float(), shown.nan_to_num(), tensor(SHOWN_ERRORS_M)
    members = tensor(np.eye(len(scenes))[:, scene_of])
    weights = shows * (usual / seen.errors.detach()).square()
    total, weight = ((members @ v.flatten(1)).view_as(shown) for v in (weights * own, weights))
    together = is_shown * (total / weight - shown).abs() / usual
    rest = ((weight + is_shown)[scene_of] - weights).clamp_min(1e-6)
    apart = (own - (((total + shown)[scene_of] - weights * own) / rest).detach()).abs()
    # A Laplace likelihood, by which each view learns how far to trust itself.
    trust = apart.detach() / seen.errors + (seen.errors / usual).log()
    # A view that shows little of a thing still learns, but must not drown the others.
    sighting = apart / (usual * seen.errors.detach()).sqrt()
    truth = torch.tensor([tasks.index(scenes[n].episode.header.task) for n in scene_of])
    naming = F.cross_entropy(seen.tasks, truth.to(own.device))
    each = (shows * (SIGHTING_WEIGHT * sighting + TRUST_WEIGHT * trust)).mean()
    return together.mean() + each + TASK_WEIGHT * naming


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


def mover_loss(model: WorldModel, windows: Windows, rng: np.random.Generator) -> Tensor:
    assert model.layout
    indices = windows.draw(WINDOWS_IN_A_BATCH, rng)
    states, commands = windows.motion(indices)
    layouts, now = landmarks.jittered(windows.layouts(indices), rng), states[:, 0]
    foreseen = model.layout.mover(layouts, now, commands, model.expected_path(now, commands))
    real = model.tensor(motion.state_changes(states, commands)[..., FORESEEN]).float()
    errors = (foreseen - real.nan_to_num()) * real.isfinite() / foreseen.new_tensor(UNITS)
    return errors.abs().mean()


@torch.no_grad()
def keep_if_it_fits(model: WorldModel, cached: Sequence[CachedEpisode]) -> bool:
    """Tuning leaves the mover as it is, so one that is wrong on this rig must not be used."""
    known = [e for e in cached if e.layouts is not None and e.layouts["is_known"].any()]
    if not (model.layout and (windows := Windows.if_any(known))):
        return True
    rng = np.random.default_rng(0)
    if np.mean([float(mover_loss(model, windows, rng)) for _ in range(4)]) <= WORST_MOVER_LOSS:
        say(f"Keeping the layout, which fits {len(known)} of the {len(cached)} episodes")
        return True
    say("Leaving out the layout: the arm moves otherwise here. --layout-steps learns it anew")
    model.layout.worst_misfit.fill_(-1)
    return False
