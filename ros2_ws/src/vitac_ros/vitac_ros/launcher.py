"""Runs a list of processes, shows what they say, and leaves nothing of them behind."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from vitac_ros import keeper
from vitac_ros.shared_memory import SHARED_MEMORY
from vitac_wm.errors import VitacError
from vitac_wm.progress import say


@dataclass(frozen=True)
class Process:
    name: str
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # added to the launcher's own
    grace_s: float = 5.0  # between being asked to stop and being killed


class _Log:
    """A child's output. It is a file, since a pipe would block the child or break under it, and in
    memory, so that a child can tell of a full disk.
    """

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(dir=SHARED_MEMORY)  # noqa: SIM115
        self.cause = self.last_line = ""
        self._offset = 0

    def relay(self, to_the_end: bool) -> None:
        descriptor = self.file.fileno()
        new = os.pread(descriptor, os.fstat(descriptor).st_size - self._offset, self._offset)
        whole = new if to_the_end else new[: new.rfind(b"\n") + 1]
        self._offset += len(whole)
        for line in filter(str.strip, whole.decode(errors="replace").splitlines()):
            if line.startswith(keeper.CAUSE_PREFIX):
                self.cause = line.removeprefix(keeper.CAUSE_PREFIX)
            else:
                self.last_line = line
                _show(line)


def _show(line: str) -> None:
    with suppress(OSError):  # the terminal may have hung up
        say(line)


class Launcher:
    """`with Launcher(processes) as launcher:`, calling `launcher.check()` now and then.

    The children belong to a keeper process outside the terminal's process group. So Ctrl-C
    reaches only the launcher, and they are stopped in good order even when it is killed.
    """

    def __init__(self, processes: Sequence[Process]) -> None:
        self._processes = list(processes)
        self._codes: dict[int, int] = {}
        self._ended = threading.Event()
        self._spared: set[int] = set()
        self._is_stopping = False

    def spare(self, *names: str) -> None:
        """From now on the rest goes on without these processes, and their end is only told of."""
        self._spared |= {n for n, process in enumerate(self._processes) if process.name in names}

    def is_running(self, name: str) -> bool:
        return any(p.name == name and n not in self._codes for n, p in enumerate(self._processes))

    def __enter__(self) -> "Launcher":
        self._logs = [_Log() for _ in self._processes]
        descriptors = [log.file.fileno() for log in self._logs]
        orders = [
            {"argv": list(p.argv), "env": dict(p.env), "grace_s": p.grace_s, "log": descriptor}
            for p, descriptor in zip(self._processes, descriptors, strict=True)
        ]
        self._keeper = subprocess.Popen(
            [sys.executable, "-m", keeper.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=descriptors,
        )
        threading.Thread(target=self._follow, daemon=True).start()
        self._tell(json.dumps(orders))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        interrupt, self._is_stopping = None, True
        has_failed = error_type is not None and issubclass(error_type, Exception)
        while not self._ended.is_set():
            try:
                self._tell(str(int(keeper.FAULT if has_failed else keeper.STOP)))
                self._ended.wait()
            except KeyboardInterrupt as caught:
                interrupt = caught
        if error_type is None:
            if interrupt:
                raise interrupt
            # Failing on the way out, as in finishing an episode, must not pass for success.
            for index, log in enumerate(self._logs):
                if log.cause and index not in self._spared:
                    raise self._failure(index)

    def check(self) -> None:
        """Raises if a process has ended, with its own words for why."""
        for index in list(self._codes):
            if index not in self._spared:
                raise self._failure(index)
        if self._ended.is_set():
            raise VitacError("the process that keeps the rig's nodes was stopped")

    def wait(self) -> None:
        """Until a process fails, or Ctrl-C."""
        while True:
            self.check()
            self._ended.wait(0.1)

    def _failure(self, index: int) -> VitacError:
        log, code = self._logs[index], self._codes.get(index, 1)
        if log.cause:
            return VitacError(log.cause)
        how = f"exit code {code}" if code >= 0 else signal.strsignal(-code)
        words = f": {log.last_line}" if code > 0 and log.last_line else ""
        return VitacError(f"the {self._processes[index].name} process ended ({how}){words}")

    def _tell(self, line: str) -> None:
        assert self._keeper.stdin
        with suppress(BrokenPipeError, ValueError):
            self._keeper.stdin.write(f"{line}\n".encode())

    def _follow(self) -> None:
        reports, report = self._keeper.stdout, None
        assert reports
        try:
            with self._keeper:
                while report != b"":
                    has_news = select.select([reports], [], [], keeper.POLL_S)[0]
                    report = reports.readline() if has_news else None
                    ended, code = map(int, report.split()) if report else (-1, 0)
                    for index, log in enumerate(self._logs):
                        log.relay(to_the_end=index == ended)
                    if report:
                        self._codes[ended] = code
                        if ended in self._spared and not self._is_stopping:
                            _show(f"warning: {self._failure(ended)}; the rig goes on without it")
        finally:
            for log in self._logs:
                log.file.close()
            self._ended.set()
