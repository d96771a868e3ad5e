"""An episode's commands, imagined: what the model expects beside what happened."""

from collections.abc import Iterator
from pathlib import Path

from vitac_wm.episodes import Episode, Observation
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.environment import Imagination, Past
from vitac_wm.imagination.side_by_side import Pair, write_video
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.commands import commanded_steps
from vitac_wm.model.config import HORIZON
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import track


def imagine(
    model: str | Path, episode: str | Path, out: str | Path, restart_every: int | None = None
) -> Path:
    """Writes a real-beside-imagined MP4. The model sees the first frame, and then only commands.

    With `restart_every`, it sees a real frame again after that many steps.
    """
    out, opened = Path(out), Episode(episode)
    if out.suffix.lower() != ".mp4":
        raise VitacError(f"the video is an MP4, so its name must end in .mp4, unlike {out}")
    if restart_every is not None and restart_every < 1:
        raise VitacError("restart_every is a number of steps, from 1")
    loaded = load_model(model)
    loaded.config.check_episodes([opened])
    roles = loaded.config.check_fits(opened.rig, opened.roles, opened.path)
    sizes = {role: loaded.config.streams[role].size for role in roles}
    pairs = track(
        imagined_pairs(loaded, opened, roles, restart_every), "Imagining", opened.summary.steps
    )
    return write_video(out, pairs, sizes, opened.rig.rate_hz)


def imagined_pairs(
    model: WorldModel,
    episode: Episode,
    roles: list[str],
    restart_every: int | None = None,
    may_be_empty: bool = False,
) -> Iterator[Pair]:
    """One pair for each step. Where commands are missing, it starts again after the gap."""
    imagination, ahead, past = None, 0, None
    waiting: list[tuple[Observation, Action]] = []

    def flush() -> Iterator[Pair]:
        if imagination and waiting:
            imagined = imagination.execute([action for _, action in waiting], len(waiting))
            for n, ((real, _), step) in enumerate(zip(waiting, imagined, strict=True)):
                seconds = (ahead - len(waiting) + n + 1) / model.config.rate_hz
                caption = f"{seconds:.1f} s since the model saw a real frame"
                yield Pair(real.images, step.observation.images, caption)
        waiting.clear()

    for seen, action in commanded_steps(episode, roles):
        if past:
            past.add([action])
        if imagination and action:
            waiting.append((seen, action))
            ahead += 1
            if len(waiting) == HORIZON or ahead == restart_every:
                yield from flush()
        else:
            yield from flush()
            imagination = None
            yield Pair(seen.images, {}, "nothing imagined yet")
        is_due = imagination is None or (restart_every is not None and ahead >= restart_every)
        if is_due and seen.state and len(seen.images) == len(roles):
            yield from flush()
            imagination, ahead = Imagination(model, seen, action, rig=episode.rig, past=past), 0
            past = past or Past(seen)
    yield from flush()
    if not (past or may_be_empty):
        raise VitacError(f"{episode.path} has no step with robot state and all its streams")
