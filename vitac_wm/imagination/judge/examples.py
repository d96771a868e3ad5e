"""What the judge learns from one labelled episode: its ending, real and as the model draws it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from vitac_wm.episodes import Episode, Observation
from vitac_wm.geometry.actions import Action
from vitac_wm.geometry.images import fit_image
from vitac_wm.imagination.environment import Imagination, Past
from vitac_wm.imagination.judge.footage import GRIPPER, Footage, Moment, without_gaps
from vitac_wm.imagination.judge.plausibility import least_colours
from vitac_wm.model.commands import commanded_steps
from vitac_wm.model.config import HORIZON, StreamInput
from vitac_wm.model.world_model import WorldModel

# A rendering keeps its episode's label only if the robot ends as it really did. Else the model
# may have drawn the other outcome: a peg that slid in where it jammed, or a grasp that missed.
SAME_PLACE_M, SAME_WIDTH_M = 0.002, 0.004
# A hand differs from the model's picture by this many levels, over a patch of this share of the
# picture's height. The model's own errors are thin, along edges.
VISITOR_LEVELS, VISITOR_SHARE = 25, 0.11
# If more of the picture than this differs, it is the model that is wrong.
LARGEST_VISITOR = 0.6


@dataclass
class Example:
    task: str
    succeeded: bool
    real: Moment
    colours: dict[str, np.ndarray]
    rendered: list[Moment] = field(default_factory=list)  # endings for which the label holds
    passing: list[Moment] = field(default_factory=list)  # from any time, with no label
    whole: list[Moment] | None = None  # all of it, imagined from its first frame


def make_example(
    model: WorldModel,
    episode: Episode,
    streams: Mapping[str, StreamInput],
    rng: np.random.Generator,
    *,
    passing: int,
    render_whole: bool,
) -> Example | None:
    """None for an episode with no step that has both robot state and pictures."""
    roles = model.config.check_fits(episode.rig, episode.roles, episode.path)
    observations, actions = [], []
    for seen, command in commanded_steps(episode, roles):
        images = {r: fit_image(i, model.config.streams[r].size) for r, i in seen.images.items()}
        observations.append(replace(seen, images=images))
        actions.append(command)
    if not without_gaps(observations, roles):
        return None
    sizes = {role: stream.size for role, stream in streams.items()}
    footage = Footage(observations, sizes)
    real = footage.observations

    def rendering(start: int, seed: int | None) -> list[Observation]:
        """The real steps up to `start`, and from there what the model makes of the commands."""
        first, last = real[start].step, real[-1].step
        past = Past(real[0])
        past.add(actions[: first + 1])
        imagination = Imagination(
            model, real[start], actions[first], rig=episode.rig, past=past, seed=seed
        )
        commands = _held_through_gaps(actions[first + 1 : last + 1], real[start], actions[first])
        imagined = imagination.execute(commands, len(commands))
        return real[: start + 1] + [step.observation for step in imagined]

    def drawn(seen: Observation) -> Observation:
        images = {r: model.reconstruct(r, i[None, None])[0, 0] for r, i in seen.images.items()}
        return replace(seen, images=images)

    def ending(of: Sequence[Observation]) -> Moment:
        return Footage(of, sizes).moment(-1)

    near_end = max(0, len(real) - 1 - HORIZON)
    short = rendering(near_end, None)  # the expected future, which is quicker than a sample
    cameras = [role for role in real[-1].images if model.config.streams[role].kind == "camera"]
    cleaned = {r: without_visitors(real[-1].images[r], short[-1].images[r]) for r in cameras}
    last = replace(real[-1], images=real[-1].images | cleaned)
    # Not `ending`, which may find the last move a step earlier once the rest is cut off.
    true = footage.moment(-1)
    example = Example(
        episode.header.task,
        episode.outcome == "success",
        Moment(ending([last]).images, true.motion),
        least_colours(Footage(real[: near_end + 1], sizes).checked(), streams),
        [Moment(ending([drawn(last)]).images, true.motion)],
    )
    example.passing = [ending([drawn(real[n])]) for n in rng.integers(near_end + 1, size=passing)]
    endings = [ending(short)]
    if render_whole:
        example.whole = Footage(rendering(0, int(rng.integers(2**31))), sizes).checked()
        endings.append(example.whole[-1])
    example.rendered += [moment for moment in endings if _ends_alike(moment, true)]
    return example


def _held_through_gaps(
    actions: Sequence[Action | None], start: Observation, in_force: Action | None
) -> list[Action]:
    assert start.state
    held = [in_force or start.state.hold()]
    for action in actions:
        held.append(action or held[-1])
    return held[1:]


def _ends_alike(rendered: Moment, real: Moment) -> bool:
    apart = np.abs(rendered.motion - real.motion)
    return bool(np.linalg.norm(apart[:3]) < SAME_PLACE_M and apart[GRIPPER] < SAME_WIDTH_M)


def without_visitors(real: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Paints over what came into view unasked by the robot's commands, such as a hand."""
    differs = (cv2.absdiff(real, expected).max(axis=2) > VISITOR_LEVELS).astype(np.uint8)
    side = max(3, round(VISITOR_SHARE * len(real))) | 1
    patch = np.ones((side, side), np.uint8)
    visitors = cv2.dilate(cv2.morphologyEx(differs, cv2.MORPH_OPEN, patch), patch)
    return (
        real if visitors.mean() > LARGEST_VISITOR else np.where(visitors[..., None], expected, real)
    )
