"""Which trials a simulation runs: new seeds, recorded starts, or recorded commands."""

from dataclasses import dataclass
from pathlib import Path

from vitac_bringup.twin.start import Start
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.errors import VitacError

MAX_EPISODES = 1_000_000


@dataclass(frozen=True)
class Job:
    start: int | Start  # or the seed for one
    parent: str | None = None  # the id of the episode that had this start
    replay: Path | None = None  # the episode whose commands stand in for the policy


def plan_jobs(
    task: str, count: int | None, seed: int, starts: str | Path | None, replay: str | Path | None
) -> list[Job]:
    if count is not None and not (0 < count <= MAX_EPISODES and seed >= 0):
        raise VitacError(f"episodes run from 1 to {MAX_EPISODES:,}, and seeds from 0")
    if replay is not None:
        return _replays(task, replay, starts)[:count]
    if starts is None:
        if count is None:
            raise VitacError("say how many: --episodes N, or --starts DIR")
        return [Job(number) for number in range(seed, seed + count)]
    found: dict[str, Job] = {}
    for parent, start in _starts(task, open_dataset(starts)).items():
        found.setdefault(start.model_dump_json(), Job(start, parent))
    if not found:
        raise VitacError(f"{starts} holds no twin episode of {task!r} to take a start from")
    return list(found.values())[:count]


def _starts(task: str, episodes: list[Episode]) -> dict[str, Start]:
    return {
        header.id: Start.model_validate(header.initial_state)
        for header in (episode.header for episode in episodes)
        if header.task == task and header.initial_state
    }


def _replays(task: str, folder: str | Path, starts: str | Path | None) -> list[Job]:
    """Each episode from its own start, which for an imagined one is its real parent's."""
    episodes = [e for e in open_dataset(folder, imagined=True) if e.header.task == task]
    if not episodes:
        raise VitacError(f"{folder} holds no episode of {task!r} to replay")
    known = _starts(task, [*episodes, *(open_dataset(starts) if starts else ())])
    jobs = []
    for episode in episodes:
        header = episode.header
        parent = header.parent if header.source == "imagined" else None
        if not (start := known.get(header.id) or known.get(parent or "")):
            remedy = "; give the folder of its real parent as --starts" if parent else ""
            raise VitacError(f"{episode.path} has no start in the twin{remedy}")
        jobs.append(Job(start, header.id, episode.path))
    return jobs
