"""Checks episodes and bags: every checksum, and their rates, gaps, skew and losses."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import BaseModel, computed_field

from vitac_wm.episodes.align import LOSS_TOPIC
from vitac_wm.episodes.contents import open_contents
from vitac_wm.episodes.dataset import HOW_TO_MAKE_EPISODES
from vitac_wm.episodes.formats.bags.finding import BagFiles, group_into_bags, storage_files
from vitac_wm.episodes.formats.bags.reading import open_bag
from vitac_wm.episodes.header import Outcome, TopicSummary
from vitac_wm.episodes.problems import problems_of
from vitac_wm.episodes.reader import Episode, NotAnEpisode
from vitac_wm.episodes.records import Damage
from vitac_wm.episodes.salvage import is_abandoned, open_files, salvage_file, salvage_folder
from vitac_wm.episodes.writer import OPEN_SUFFIX
from vitac_wm.errors import VitacError
from vitac_wm.progress import track
from vitac_wm.rig.schema import SECOND_NS

# Checksums and reads run outside the interpreter's lock; more threads than this only queue for it.
MAX_THREADS = 4


class Finding(BaseModel):
    """One episode or bag."""

    path: str
    source: str | None = None  # `bag` for a bag; None if the file cannot say
    id: str | None = None
    task: str | None = None
    outcome: Outcome | None = None
    steps: int | None = None  # None for a bag, which has no rig to align it by
    duration_s: float | None = None
    complete: bool = False
    damaged: bool = False
    problems: list[str] = []
    topics: dict[str, int] = {}
    gaps: dict[str, int] = {}
    timing: dict[str, TopicSummary] = {}


class Inspection(BaseModel):
    episodes: list[Finding]
    recording: list[str] = []  # open files whose writer is alive

    @computed_field  # type: ignore[prop-decorator]
    @property
    def damaged(self) -> int:
        return sum(finding.damaged for finding in self.episodes)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcomes(self) -> dict[str, int]:
        counts = Counter(finding.outcome or "unlabelled" for finding in self.episodes)
        return {name: counts[name] for name in ("success", "failure", "unlabelled")}


def inspect_path(place: str | Path) -> Inspection:
    """A file, a bag, or a folder of either. Episodes that a crash left are salvaged first."""
    place = Path(place)
    if not place.exists():
        raise VitacError(f"no file or folder at {place}; give an episode, a bag or a folder")
    if place.is_file() and place.suffix == OPEN_SUFFIX:
        place = salvage_file(place) or place
        unfinished = [place] if place.suffix == OPEN_SUFFIX and place.exists() else []
    else:
        salvage_folder(place)
        unfinished = open_files(place)
    files = storage_files(place)
    if not files and not unfinished:
        raise VitacError(f"no episodes or bags (.mcap, .db3) in {place}; {HOW_TO_MAKE_EPISODES}")
    with ThreadPoolExecutor(min(MAX_THREADS, os.cpu_count() or 1)) as pool:
        checked = list(track(pool.map(_check_episode, files), "inspecting", len(files)))
    findings = _with_copies_marked([finding for finding in checked if finding])
    others = [path for path, finding in zip(files, checked, strict=True) if not finding]
    findings += map(_check_bag, group_into_bags(others, place))
    abandoned = [path for path in unfinished if is_abandoned(path)]
    problems = ["abandoned by its writer, and not salvaged"]
    findings += [Finding(path=str(path), damaged=True, problems=problems) for path in abandoned]
    recording = [str(path) for path in unfinished if path not in abandoned]
    return Inspection(episodes=findings, recording=recording)


def _unreadable(path: Path, error: Exception) -> Finding:
    return Finding(path=str(path), damaged=True, problems=[str(error).removeprefix(f"{path} is ")])


def _check_episode(path: Path) -> Finding | None:
    """None for a file of a bag."""
    if path.suffix != ".mcap":
        return None
    try:
        episode = Episode(path)
        with open_contents(path) as contents:
            damage = [str(r) for r in contents.file.records() if isinstance(r, Damage)]
    except NotAnEpisode:
        return None
    except (VitacError, OSError) as error:
        return _unreadable(path, error)
    header, summary, damage = episode.header, episode.summary, damage or episode.damage
    timing = {topic: seen for topic, seen in summary.topics.items() if topic != LOSS_TOPIC}
    return Finding(
        path=str(path),
        source=header.source,
        id=header.id,
        task=header.task,
        outcome=episode.outcome,
        steps=summary.steps,
        duration_s=summary.steps / episode.rig.rate_hz,
        complete=summary.complete and not damage,
        damaged=bool(damage) or episode.is_recounted,
        problems=damage + problems_of(episode),
        topics={topic: seen.messages for topic, seen in timing.items()},
        gaps=summary.gaps,
        timing=timing,
    )


def _with_copies_marked(findings: list[Finding]) -> list[Finding]:
    first_with: dict[str, str] = {}
    for finding in findings:
        if finding.id and first_with.setdefault(finding.id, finding.path) != finding.path:
            finding.problems.append(f"a copy of {first_with[finding.id]}; data sets count it once")
    return findings


def _check_bag(files: BagFiles) -> Finding:
    try:
        with open_bag(files) as bag:
            timing = {name: TopicSummary(messages=0) for name in sorted(bag.topics)}
            timing |= {name: traffic.summary() for name, traffic in bag.traffic.items()}
    except OSError as error:
        return _unreadable(files.path, error)
    problems = bag.damage + bag.frozen(set(timing)) + ["it has no messages"] * (not bag.traffic)
    for name, traffic in bag.traffic.items():
        if gaps := traffic.gaps():
            longest_s = timing[name].longest_gap_s
            problems.append(f"{name} has {gaps} gap{'s' * (gaps > 1)}, of up to {longest_s:.2f} s")
    return Finding(
        path=str(files.path),
        source="bag",
        duration_s=max(0, bag.end_ns - bag.start_ns) / SECOND_NS,
        complete=not bag.damage,
        damaged=bool(bag.damage),
        problems=problems,
        topics={name: seen.messages for name, seen in timing.items()},
        timing=timing,
    )
