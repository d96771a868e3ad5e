"""A data set as Review lists it. The page names an episode by a key, and never by a path."""

import hashlib
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vitac_wm.episodes import Episode, Outcome
from vitac_wm.episodes.dataset import discarded_paths, episode_paths
from vitac_wm.episodes.labels import TRASH, discard, labels_path, read_labels, restore, set_outcome
from vitac_wm.episodes.problems import problems_of
from vitac_wm.errors import VitacError

MOST_IMAGINED_RUNS = 4
_FROM_HEADER = {"id", "task", "instruction", "source", "created", "model", "parent"}

Entry = dict[str, Any]


@dataclass
class _Listed:
    path: Path
    versions: tuple[object, object]  # of the file and of its labels
    entry: Entry


class Catalogue:
    """`place` is a folder or one episode. Only what has changed is read again."""

    def __init__(self, place: Path) -> None:
        self._only = place if place.is_file() else None
        self._folder = place.parent if self._only else place
        self._listed: dict[str, _Listed] = {}
        self._lock = threading.RLock()

    def entries(self) -> list[Entry]:
        with self._lock:
            self._listed = {found.entry["key"]: found for found in map(self._look, self._paths())}
            return _with_copies_marked([found.entry for found in self._listed.values()])

    def _paths(self) -> list[Path]:
        if self._only:
            return [self._only]
        if not self._folder.exists():  # a recorder makes it with its first episode
            return []
        return episode_paths(self._folder) + discarded_paths(self._folder)

    def _look(self, path: Path) -> _Listed:
        key = hashlib.sha256(os.fsencode(path)).hexdigest()[:20]
        versions = _version(path), _version(labels_path(path))
        if (known := self._listed.get(key)) and known.versions == versions:
            return known
        name, discarded = str(path.relative_to(self._folder)), path.parent.name == TRASH
        entry = {"key": key, "name": name, "discarded": discarded, **_describe(path)}
        return _Listed(path, versions, entry)

    def path(self, key: str) -> Path:
        with self._lock:
            if key not in self._listed:
                self.entries()
            if key not in self._listed:
                raise VitacError("that episode is not in the data set; reload the page")
            return self._listed[key].path

    def imagined_from(self, key: str) -> tuple[Path, ...]:
        """The imagined runs that start where this episode does, oldest first, as in a report."""
        with self._lock:
            episode_id = self._listed[key].entry.get("id")
            runs = sorted(
                (found.entry["created"], found.path)
                for found in self._listed.values()
                if found.entry.get("source") == "imagined"
                and found.entry["parent"] == episode_id
                and not found.entry["discarded"]
            )
        return tuple(path for _, path in runs[:MOST_IMAGINED_RUNS])

    def relabel(self, key: str, outcome: Outcome | None) -> Entry:
        with self._lock:
            path = self.path(key)
            set_outcome(path, outcome)
            return self._now_at(key, path)

    def discard(self, key: str) -> Entry:
        with self._lock:
            path = self.path(key)
            return self._now_at(key, path if path.parent.name == TRASH else discard(path))

    def restore(self, key: str) -> Entry:
        with self._lock:
            return self._now_at(key, restore(self.path(key)))

    def _now_at(self, key: str, path: Path) -> Entry:
        del self._listed[key]
        self._only = self._only and path
        found = self._look(path)
        self._listed[found.entry["key"]] = found
        return found.entry


def _version(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _describe(path: Path) -> Entry:
    """A file that cannot be read is listed too, with the reason, so that it can be discarded."""
    try:
        episode, labels = Episode(path), read_labels(path)
    except (VitacError, OSError) as error:
        return {"problems": [str(error).removeprefix(f"{path} is ")]}
    header = episode.header
    return {
        **header.model_dump(mode="json", include=_FROM_HEADER),
        "policy": header.policy and header.policy.name,
        "seconds": episode.summary.steps / episode.rig.rate_hz,
        "outcome": episode.outcome,
        "relabelled": "outcome" in labels.model_fields_set,
        "verdict": labels.verdict and labels.verdict.model_dump(mode="json"),
        "problems": episode.damage + problems_of(episode),
    }


def _with_copies_marked(entries: list[Entry]) -> list[Entry]:
    """Discarding one copy leaves the episode in the data set, so each says that it has others."""
    copies: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        if "id" in entry and not entry["discarded"]:
            copies.setdefault(entry["id"], []).append(index)
    for first, *others in copies.values():
        for index, other in [(first, o) for o in others[:1]] + [(o, first) for o in others]:
            problem = f"it has a copy; {entries[other]['name']} is the same episode"
            entries[index] = entries[index] | {"problems": [*entries[index]["problems"], problem]}
    return entries
