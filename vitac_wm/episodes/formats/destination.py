"""What every import shares: it resumes, and never duplicates or overwrites an episode."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from vitac_wm.episodes.header import Header, Outcome
from vitac_wm.episodes.labels import TRASH
from vitac_wm.episodes.problems import problems_of
from vitac_wm.episodes.reader import Episode
from vitac_wm.episodes.salvage import own_turn
from vitac_wm.episodes.steps import Step
from vitac_wm.episodes.writer import episode_path, open_path, write_episode
from vitac_wm.errors import VitacError
from vitac_wm.files import visible_files
from vitac_wm.progress import say, track

T = TypeVar("T")


class Planned(NamedTuple):
    """One episode to import. Its header's id comes from `stable_id`."""

    header: Header
    name: str  # of the file, which also gets the start of the id
    write: Callable[[Path, str], Path]  # given the folder and the final name
    subfolder: str = ""
    outcome: Outcome | None = None


def planned_steps(
    header: Header, name: str, steps: Iterable[Step], outcome: Outcome | None, subfolder: str = ""
) -> Planned:
    """Give `steps` as a generator: it is not started for an episode that is there already."""

    def write(folder: Path, final_name: str) -> Path:
        return write_episode(folder, header, steps, outcome, final_name)

    return Planned(header, name, write, subfolder, outcome)


def stable_id(*parts: str | bytes | Path) -> str:
    """An id that the same data gets wherever it lies. A path stands for its file's content."""
    whole = hashlib.sha256()
    for part in parts:
        digest = hashlib.sha256()
        if isinstance(part, Path):
            with part.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
        else:
            digest.update(part.encode() if isinstance(part, str) else part)
        whole.update(digest.digest())
    return whole.hexdigest()[:32]


def import_each(out: str | Path, items: Sequence[T], plan: Callable[[T], Planned]) -> list[Path]:
    """Imports `plan(item)` for each item, and returns the episodes, new and already there.

    One that was discarded stays so. A bad item does not hold up the others; it raises at the end.
    """
    out = Path(out)
    faults, paths, written = [], [], 0
    if out.exists() and not out.is_dir():
        raise VitacError(f"{out} is a file; give a folder to import into")
    out.mkdir(parents=True, exist_ok=True)
    with own_turn(out):
        present = _present(out)
        for item in track(items, "importing", len(items)):
            try:
                planned = plan(item)
                if planned.header.id not in present:
                    present[planned.header.id] = _write(out, planned)
                    written += 1
                    for problem in problems_of(Episode(present[planned.header.id])):
                        say(f"{present[planned.header.id]}: {problem}")
                else:
                    _check_same(present[planned.header.id], planned)
                paths.append(present[planned.header.id])
            except VitacError as fault:
                faults.append(str(fault))
    if faults:
        for earlier in list(dict.fromkeys(faults))[:-1]:
            say(earlier)
        count = f" ({len(faults)} of {len(items)} episodes were not imported)"
        raise VitacError(faults[-1] + (count if len(items) > 1 else ""))
    already = f"; {len(paths) - written} imported before" if written < len(paths) else ""
    say(f"imported {written} episode{'s' * (written != 1)} into {out}{already}")
    return [path for path in dict.fromkeys(paths) if path.parent.name != TRASH]


def _present(out: Path) -> dict[str, Path]:
    """By id, so that episodes are found after they were renamed, sorted or discarded."""
    present = {}
    for path in (*out.rglob(f"{TRASH}/*.mcap"), *visible_files(out, "*.mcap")):
        with suppress(VitacError):
            present[Episode(path).header.id] = path
    return present


def _check_same(path: Path, planned: Planned) -> None:
    """Skipping an episode must not pass for having applied a corrected rig or label."""
    if path.parent.name == TRASH:
        return
    there = Episode(path)
    old, new = (
        h.model_dump(mode="json", exclude_none=True) for h in (there.header, planned.header)
    )
    changes = [key for key in ("rig", "task") if old[key] != new[key]]
    if (policy := planned.header.policy) and not policy.is_same(there.header.policy):
        changes.append("policy")
    if planned.outcome not in (None, there.summary.outcome, there.outcome):
        changes.append("outcome")
    if changes:
        raise VitacError(
            f"{path} is this episode already, with another {' and '.join(changes)}; "
            "delete it, or import into another folder"
        )


def _write(out: Path, planned: Planned) -> Path:
    folder, name = out / planned.subfolder, f"{planned.name}-{planned.header.id[:8]}"
    path = episode_path(folder, name)
    if path.exists():
        raise VitacError(f"{path} is in the way and does not hold this episode; move it elsewhere")
    # What a killed import of this same episode left. Its source has all of it.
    open_path(path, planned.header).unlink(missing_ok=True)
    return planned.write(folder, name)
