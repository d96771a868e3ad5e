"""One `vitac` command in the soak: its keys, its words, its processes, and what it leaves."""

import math
import os
import random
import re
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from soak_ledger import Ledger

from vitac_bringup.teleop import jog
from vitac_ros.shared_memory import SHARED_MEMORY

TICK_S, SAMPLE_EVERY_S, LONGEST_WAIT_S = 0.2, 2.0, 120.0


class Miss(Exception):
    """The command did not do as the manual says."""


def name_of(process: psutil.Process) -> str:
    module = next((word for word in process.cmdline() if word.startswith("vitac_")), "other")
    return "vitac" if module == "vitac_cli" else module.rpartition(".")[2]


class Command:
    """With `by_key`, it plays the operator too: episode after episode, jogging the arm."""

    def __init__(
        self, words: Sequence[object], ledger: Ledger, log: Path, rng: random.Random, by_key: bool
    ) -> None:
        self.ledger, self.rng, self.by_key = ledger, rng, by_key
        self.lines: list[str] = []
        #: By process: the time, its own memory in MB, and its open files and threads.
        self.samples: dict[str, list[tuple[float, float, int]]] = defaultdict(list)
        self._log, self._unread, self._partial = log.open(), 0, ""
        self._sampled_s = self._next_key_s = self._label_s = 0.0
        self._keys: list[str] = []
        command = [sys.executable, "-m", "vitac_cli", *map(str, words), "--out", ledger.folder]
        # The temporary files are on the episodes' disk, as on a computer that has only one.
        environment = os.environ | {"TMPDIR": str(ledger.folder.parent)}
        with log.open("a") as said:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=said, stderr=said, env=environment, bufsize=0
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def family(self) -> list[tuple[str, psutil.Process]]:
        own = psutil.Process(self._process.pid)
        return [(name_of(process), process) for process in (own, *own.children(recursive=True))]

    def kill(self, name: str) -> None:
        """Of the two keepers, the rig's."""
        if name == "keeper":
            dict(self.family())["recorder"].parent().kill()
        else:
            dict(self.family())[name].kill()

    def press(self, key: str) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(key.encode())

    def tick(self) -> None:
        time.sleep(TICK_S)
        *lines, self._partial = (self._partial + self._log.read()).split("\n")
        for line in lines:
            self.lines.append(line)
            self.ledger.hear(line)
            if re.match(r"trial (\d+) of \1:", line):  # what follows is the report and the video
                self._sampled_s = math.inf
        self.ledger.update()
        if self.by_key and any("q: quit" in line for line in self.lines):
            self._operate(time.monotonic())
        if time.monotonic() - self._sampled_s > SAMPLE_EVERY_S and self.is_running:
            self._sampled_s = time.monotonic()
            with suppress(psutil.Error):
                self._sample()

    def _operate(self, now_s: float) -> None:
        if now_s < self._next_key_s:
            return
        if self.ledger.open_episodes() and now_s < self._label_s:
            self.press(self.rng.choice(jog.AXES[self.rng.randrange(3)]))
            return
        # Label, take a new scene, enable the keyboard, and start.
        self._keys = self._keys or [self.rng.choice("sf\n"), "r", "e", " "]
        self.press(key := self._keys.pop(0))
        self._next_key_s = now_s + 0.5
        self._label_s = now_s + self.rng.uniform(6, 14) * (key == " ")

    def _sample(self) -> None:
        """Memory without the mapped files, since a shared segment's 16 MB are touched in turn."""
        for name, process in dict(self.family()).items():
            memory, handles = process.memory_info(), process.num_fds() + process.num_threads()
            self.samples[name].append(
                (self._sampled_s, (memory.rss - memory.shared) / 1e6, handles)
            )

    def until(self, holds: Callable[[], object], what: str, most_s: float = LONGEST_WAIT_S) -> None:
        gives_up_s = time.monotonic() + most_s
        while not holds():
            has_ended = not self.is_running
            self.tick()
            if (has_ended or time.monotonic() > gives_up_s) and not holds():
                raise Miss(f"waited for {what}; its last words: {self.lines[-1:]}")

    def says(self, pattern: str) -> str:
        """The first line that has it, after the one found before."""

        def found() -> bool:
            while self._unread < len(self.lines):
                self._unread += 1
                if re.search(pattern, self.lines[self._unread - 1]):
                    return True
            return False

        gives_up_s = time.monotonic() + LONGEST_WAIT_S
        while not found():
            self.until(lambda: self._unread < len(self.lines), repr(pattern))
            if time.monotonic() > gives_up_s:
                raise Miss(f"it never said {pattern!r}")
        return self.lines[self._unread - 1]

    def run_for(self, seconds: float) -> None:
        ends_s = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > ends_s, f"{seconds:.0f} s to pass", seconds + 1)

    def finishes_one(self) -> Path:
        self._unread = len(self.lines)
        return Path(self.says(r"(success|failure|unlabelled): /").rpartition(": ")[2])

    def in_mid_episode(self) -> Path:
        """One is finished first. Returns the name that the open one is to have."""
        self.finishes_one()
        self.until(self.ledger.open_episodes, "an episode to open")
        self.run_for(self.rng.uniform(1, 2.5))
        return max(self.ledger.open_episodes())

    def ends(self, code: int, last_words: str = "", most_s: float = LONGEST_WAIT_S) -> None:
        self.by_key = False
        self.until(lambda: not self.is_running, "the command to end", most_s)
        self.tick()
        if self._process.returncode != code or not re.search(last_words, self.lines[-1]):
            raise Miss(f"it ended with code {self._process.returncode}: {self.lines[-1]}")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()


def _shared_files() -> list[Path]:
    """Less the two pages of ROS's tracing library, which all its processes share, and keep."""
    return [file for file in SHARED_MEMORY.iterdir() if not file.name.startswith("lttng-ust-wait")]


def left_behind(patience_s: float) -> tuple[list[str], list[str]]:
    """Processes and shared memory, which are then cleared. Orphans become the soak's children."""
    gives_up_s = time.monotonic() + patience_s
    while (left := psutil.Process().children(recursive=True)) and time.monotonic() < gives_up_s:
        psutil.wait_procs(left, TICK_S)
    names, files = list(map(name_of, left)), _shared_files()
    for process in left:
        process.kill()
    psutil.wait_procs(left)
    for file in _shared_files():
        file.unlink()
    return names, [file.name for file in files]
