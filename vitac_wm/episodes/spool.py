"""Writes episodes on other threads, so that a slow disk never holds up the recorder's intake."""

import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.header import Header, Outcome
from vitac_wm.episodes.writer import EpisodeWriter, TopicInfo, episode_path, usual_name
from vitac_wm.errors import VitacError
from vitac_wm.files import sync_path

T = TypeVar("T")

# Over two seconds of the published rig at its native sizes.
MAX_WAITING_BYTES = 380_000_000
BYTES_AROUND_A_MESSAGE = 250
FLUSH_EVERY_S = 0.25
SYNC_EVERY_S = 0.5


class Spool:
    """One thread does all the disk's work, in the order asked. A second one syncs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.free_bytes = shutil.disk_usage(folder).free
        self._disk = ThreadPoolExecutor(1, "disk")
        self._syncing = ThreadPoolExecutor(1, "sync")
        # Each is raised by one thread alone.
        self._asked_bytes = self._done_bytes = 0
        self._measuring: Future[None] | None = None

    @property
    def waiting_bytes(self) -> int:
        return self._asked_bytes - self._done_bytes

    def submit(self, work: Callable[[], T], size: int = 0) -> "Future[T]":
        def run() -> T:
            try:
                return work()
            finally:
                self._done_bytes += size

        self._asked_bytes += size
        return self._disk.submit(run)

    def sync(self, work: Callable[[], None]) -> "Future[None]":
        return self._syncing.submit(work)

    def measure(self) -> None:
        """Brings `free_bytes` up to date, soon."""

        def read() -> None:
            self.free_bytes = shutil.disk_usage(self.folder).free

        if not self._measuring or self._measuring.done():
            self._measuring = self.submit(read)

    def close(self) -> None:
        self._disk.shutdown()
        self._syncing.shutdown()


class SpooledEpisode:
    """An episode that is being written. After a failure, what it had is left for salvage."""

    def __init__(
        self, spool: Spool, header: Header, time_ns: int, attachments: "Future[dict[str, bytes]]"
    ) -> None:
        self.path = episode_path(spool.folder, usual_name(header))
        self.failure: VitacError | None = None
        self._spool = spool
        self._writer: EpisodeWriter | None = None
        self._synced = spool.sync(lambda: None)
        self._flushed_s = self._synced_s = 0.0

        def begin() -> None:
            self._writer = writer = EpisodeWriter(spool.folder, header)
            self._synced = spool.sync(lambda: sync_path(spool.folder))
            writer.attach_files(attachments.result())
            writer.write_static_frames(time_ns)

        self._submit(begin)

    def write(self, messages: Sequence[Message], info: Mapping[str, TopicInfo]) -> list[Message]:
        """Returns those that found no room, which the episode counts as lost."""
        room = MAX_WAITING_BYTES - self._spool.waiting_bytes
        size, batch, lost = 0, [], []
        for message in messages:
            if size + len(message.data) < room:
                size += len(message.data) + BYTES_AROUND_A_MESSAGE
            else:
                message = message._replace(data=b"")
                lost.append(message)
            batch.append(message)
        self._submit(lambda: self._write(batch, info), size)
        return lost

    def finish(
        self, outcome: Outcome | None, complete: bool, problems: list[str]
    ) -> "Future[Path]":
        def end() -> None:
            assert self._writer
            self._synced.result()
            self._writer.finish(outcome, complete, problems)

        def result() -> Path:
            if self.failure:
                raise self.failure
            return self.path

        self._submit(end)
        return self._spool.submit(result)

    def _write(self, batch: list[Message], info: Mapping[str, TopicInfo]) -> None:
        writer = self._writer
        assert writer
        for message in batch:
            if message.data:
                writer.declare(message.topic, message.type, info.get(message.topic) or TopicInfo())
                writer.write(message)
            else:
                writer.count_lost(message)
        now_s = time.monotonic()
        if now_s - self._flushed_s >= FLUSH_EVERY_S:
            self._flushed_s = now_s
            writer.flush()
            if now_s - self._synced_s >= SYNC_EVERY_S and self._synced.done():
                self._synced.result()
                self._synced, self._synced_s = self._spool.sync(writer.sync_flushed), now_s

    def _submit(self, work: Callable[[], None], size: int = 0) -> None:
        def guarded() -> None:
            if self.failure:
                return
            try:
                work()
            except Exception as error:
                kept = "; the next `vitac record` there salvages it" if self._writer else ""
                self.failure = VitacError(f"cannot write {self.path}: {error}{kept}")
                if self._writer:
                    wait([self._synced])
                    self._writer.abandon()

        self._spool.submit(guarded, size)
