"""The soak's account of episodes: each is read whole when it appears, and again before it goes."""

import re
from collections import Counter
from hashlib import sha256
from pathlib import Path

from mcap.reader import SeekingReader

from vitac_wm.episodes import Episode
from vitac_wm.episodes.labels import labels_path

# The newest stay, so that each fault finds finished episodes that it could harm.
KEPT = 12
# How the commands say that an episode is finished.
CLAIM = re.compile(r"(?:trial \d+ of \d+: )?(success|failure|unlabelled): (/.*\.mcap)")
COUNTED = (
    "reported as finished",
    "whole",
    "cut short",
    "imagined",
    "steps",
    "steps with a gap",
    "messages",
    "messages lost",
)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder, self.counts, self.lost = folder, Counter[str](), list[str]()
        self._digests: dict[Path, str] = {}  # oldest first
        self.abandoned: set[Path] = set()  # open files that the next command must salvage
        self.may_delete = True

    def open_episodes(self) -> list[Path]:
        """The names that they are to have."""
        growing = self.folder.glob("*.mcap.*.open")
        names = {path.with_name(f"{path.name.partition('.mcap')[0]}.mcap") for path in growing}
        return list(names - self.abandoned)

    def hear(self, line: str) -> None:
        if claim := CLAIM.fullmatch(line):
            self.counts["reported as finished"] += 1
            path = Path(claim[2])
            if not path.exists() or (Episode(path).outcome or "unlabelled") != claim[1]:
                self.lost.append(f"{path.name} is missing, or is not {claim[1]}")

    def update(self) -> None:
        for path in sorted(set(self.folder.rglob("*.mcap")) - self._digests.keys()):
            if not path.parent.name.startswith("."):
                self._digests[path] = sha256(path.read_bytes()).hexdigest()
                try:
                    self._read(path)
                except Exception as error:
                    self.lost.append(f"{path.name} cannot be read: {error!r}")
        # Only in mid-episode, since `compare` reads its trials again as it ends.
        if self.may_delete and self.open_episodes():
            self._delete(but=KEPT)

    def _read(self, path: Path) -> None:
        with path.open("rb") as file:
            messages = sum(1 for _ in SeekingReader(file, validate_crcs=True).iter_messages())
        episode = Episode(path)
        seen = (step.observation for step in episode.steps())
        whole = [bool(one.state) and len(one.images) == len(episode.rig.streams) for one in seen]
        summary, steps = episode.summary, len(whole)
        if steps != summary.steps or messages < sum(t.messages for t in summary.topics.values()):
            raise ValueError("it holds less than its summary says")
        if path in self.abandoned and steps and not summary.complete:
            self.abandoned.remove(path)
        is_imagined = episode.header.source == "imagined"
        self.counts[
            "imagined" if is_imagined else "whole" if summary.complete else "cut short"
        ] += 1
        if not is_imagined:
            self.counts.update({"steps": steps, "steps with a gap": whole.count(False)})
            self.counts["messages"] += messages
            self.counts["messages lost"] += sum(topic.lost for topic in summary.topics.values())

    def close(self) -> None:
        self._delete(but=0)
        self.lost += [f"{path.name} was never salvaged" for path in self.abandoned]
        self.lost += [f"{path.name} was left open" for path in self.open_episodes()]

    def _delete(self, but: int) -> None:
        for folder in {path.parent for path in self._digests}:
            for path in [path for path in self._digests if path.parent == folder][::-1][but:]:
                digest = self._digests.pop(path)
                if not path.exists() or sha256(path.read_bytes()).hexdigest() != digest:
                    self.lost.append(f"{path.name} vanished or changed after it was finished")
                path.unlink(missing_ok=True)
                labels_path(path).unlink(missing_ok=True)
