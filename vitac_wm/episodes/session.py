"""A recording session: episode after episode into one folder, from messages that come live."""

import math
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Protocol

from vitac_wm.episodes import labels
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.header import MAX_EPISODE_S, Header, Outcome
from vitac_wm.episodes.health import Finding, Monitor
from vitac_wm.episodes.live_touch import LiveTouch
from vitac_wm.episodes.spool import Spool, SpooledEpisode
from vitac_wm.episodes.writer import TopicInfo
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.channels import gate_record
from vitac_wm.rig.schema import SECOND_NS

CHECK_EVERY_NS = SECOND_NS // 10
# Recording stops with this much left, plus a few seconds' worth.
RESERVE_BYTES = 200_000_000
RESERVE_S = 3
LOW_DISK_MINUTES = 5


class Feed(Protocol):
    """Where messages come from; `vitac_ros.intake.Intake` is one."""

    drained_ns: int
    publishers: dict[str, int]
    info: dict[str, TopicInfo]
    faults: dict[str, str]

    def drain(self) -> list[Message]: ...
    def latched(self) -> list[Message]: ...


def recorded_topics(rig: Rig) -> list[str]:
    topics = [*(channel.topic for channel in channels(rig)), *gate_record(rig)]
    return list(dict.fromkeys([*topics, *map(rig.resolve, rig.extra_topics)]))


def prepare_folder(folder: str | Path) -> Path:
    """Finds out before the first demonstration whether it could be saved."""
    folder = Path(folder).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise VitacError(f"cannot record into {folder}: {reason}; give another folder") from None
    return folder


class Session:
    """Call `tick` every few milliseconds. Nothing here waits for the disk, except `close`.

    `fields` go into each episode's header. A refusal is a VitacError.
    """

    def __init__(self, rig: Rig, folder: str | Path, feed: Feed, **fields: Any) -> None:
        self._rig, self._feed, self._fields = rig, feed, fields
        Header(rig=rig, **fields)
        self._spool = Spool(prepare_folder(folder))
        self._topics = set(recorded_topics(rig))
        self._measured = {channel.topic for channel in channels(rig) if not channel.is_command}
        self.monitor, self._touch = Monitor(rig), LiveTouch(rig)
        self.findings: list[Finding] = []
        self.episode: SpooledEpisode | None = None
        self.kept = 0
        self._problems: dict[tuple[str, str], str] = {}
        self._last: Future[Path] | None = None
        self._endings: deque[Future[Path]] = deque()
        self._now_ns = self._checked_ns = self.started_ns = self._bytes = 0
        self._flow: deque[tuple[int, int]] = deque(maxlen=30)  # time, and bytes so far

    def tick(self) -> None:
        """Raises if an episode could not be written, since the next would fare no better."""
        messages = [message for message in self._feed.drain() if message.topic in self._topics]
        before_ns, self._now_ns = self._now_ns, self._feed.drained_ns
        if self.episode and self._now_ns < before_ns:
            self._cut_short("this computer's clock was set back")
        elif self.episode and self._now_ns - self.started_ns > MAX_EPISODE_S * SECOND_NS:
            self._cut_short(f"an episode may last at most {MAX_EPISODE_S} s")
        for message in messages:
            self.monitor.add(message)
            self._bytes += len(message.data)
        self._touch.add(messages, self._now_ns)
        if self.episode:
            for lost in self.episode.write(messages, self._feed.info):
                self.monitor.count_lost(lost, 1)
                self._note(Finding("the disk", "lost", "was too slow, and messages were lost"))
            if self.episode.failure:
                raise self.episode.failure
        if abs(self._now_ns - self._checked_ns) >= CHECK_EVERY_NS:
            self._check()
        while self._endings and self._endings[0].done():
            self._endings.popleft().result()

    @property
    def seconds(self) -> float:
        """Of the open episode."""
        return (self._now_ns - self.started_ns) / SECOND_NS if self.episode else 0.0

    @property
    def bytes_per_s(self) -> float:
        """Zero until the whole rig has run for a second."""
        if len(self._flow) < 2 or self._flow[-1][0] - self._flow[0][0] < SECOND_NS:
            return 0.0
        (first_ns, first), (last_ns, last) = self._flow[0], self._flow[-1]
        return (last - first) * SECOND_NS / (last_ns - first_ns)

    @property
    def minutes_left(self) -> float:
        """How much more the disk takes, at the present rate."""
        room = max(0.0, self._room_bytes())
        return room / self.bytes_per_s / 60 if self.bytes_per_s else math.inf

    def _room_bytes(self) -> float:
        reserve = RESERVE_BYTES + RESERVE_S * self.bytes_per_s
        return self._spool.free_bytes - self._spool.waiting_bytes - reserve

    def _check(self) -> None:
        self._checked_ns = now_ns = self._now_ns
        self._spool.measure()
        self.findings = self.monitor.findings(now_ns, self._feed.publishers, self._feed.faults)
        if not self.episode and any(finding.blocks for finding in self.findings):
            self._flow.clear()  # half a rig says nothing about how fast the disk will fill
        self._flow.append((now_ns, self._bytes))
        if self.episode:
            for finding in self.findings:
                self._note(finding)
            if self._room_bytes() <= 0:
                self._cut_short("the disk is nearly full")
        if self._room_bytes() <= self.bytes_per_s:
            text = f"is nearly full; make room in {self._spool.folder}"
            self.findings.append(Finding("the disk", "disk", text, blocks=True))
        elif self.minutes_left < LOW_DISK_MINUTES:
            text = f"has room for only {self.minutes_left:.1f} more minutes"
            self.findings.append(Finding("the disk", "disk", text))

    def _catch_up(self) -> None:
        self._checked_ns = 0
        self.tick()

    def _note(self, finding: Finding) -> None:
        self._problems.setdefault(finding[:2], f"at {self.seconds:.1f} s, {finding}")

    def start(
        self, initial_state: Callable[[], Mapping[str, Any] | None] = lambda: None, **fields: Any
    ) -> Path:
        """Returns the path that the episode will have. `fields` go into its header too."""
        if self.episode:
            raise VitacError("an episode is being recorded already")
        self._catch_up()
        if blockers := [str(finding) for finding in self.findings if finding.blocks]:
            raise VitacError(f"cannot start: {'. '.join(blockers)}")
        self.monitor.forget_events()
        self.started_ns, self._problems = self._now_ns, {}
        header = Header(rig=self._rig, initial_state=initial_state(), **self._fields | fields)
        self.episode = SpooledEpisode(self._spool, header, self._now_ns, self._touch.attachments())
        latched = [
            message._replace(received_ns=self._now_ns, sequence=0)
            for message in self._feed.latched()
            if message.topic in self._topics - self._measured
        ]
        self.episode.write(latched, self._feed.info)
        return self.episode.path

    def stop(self, outcome: Outcome | None = None, fault: str = "") -> "Future[Path]":
        """The result comes once the episode is on the disk. A `fault` marks it incomplete."""
        if not self.episode:
            raise VitacError("no episode is being recorded")
        self._catch_up()
        if fault and self.episode:
            return self._cut_short(fault)
        return self._finish(outcome) if self.episode else self._relabel(outcome)

    def label(self, outcome: Outcome) -> "Future[Path]":
        """Ends the open episode with this outcome; between episodes, gives it to the last one."""
        return self.stop(outcome) if self.episode else self._relabel(outcome)

    def _relabel(self, outcome: Outcome | None) -> "Future[Path]":
        if not (last := self._last):
            raise VitacError("there is no episode to label")

        def relabel() -> Path:
            labels.set_outcome(last.result(), outcome)
            return last.result()

        return self._spool.submit(relabel)

    def discard(self) -> "Future[Path]":
        """Moves the open episode to the trash, or else the last one, but never the one before."""
        if self.episode:
            self.stop()
        if not (last := self._last):
            raise VitacError("there is no episode to discard")
        self._last, self.kept = None, self.kept - 1
        return self._spool.submit(lambda: labels.discard(last.result()))

    def _cut_short(self, reason: str) -> "Future[Path]":
        assert self.episode
        self._problems["", ""] = f"cut short at {self.seconds:.1f} s: {reason}"
        say(f"warning: {self.episode.path.name} was {self._problems['', '']}")
        return self._finish(None, complete=False)

    def _finish(self, outcome: Outcome | None, complete: bool = True) -> "Future[Path]":
        assert self.episode
        self._last = self.episode.finish(outcome, complete, list(self._problems.values()))
        self._endings.append(self._last)
        self.episode, self.kept = None, self.kept + 1
        return self._last

    def close(self) -> Path | None:
        """Waits for the disk. An open episode is finished whole and unlabelled, and returned."""
        ending = self._finish(None) if self.episode else None
        self._spool.close()
        self._touch.close()
        for other in self._endings:
            other.result()
        return ending.result() if ending else None
