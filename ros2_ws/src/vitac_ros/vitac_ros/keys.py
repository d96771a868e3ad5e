"""Single key presses from a terminal, a foot pedal that types, or a pipe."""

import math
import os
import re
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from vitac_wm.progress import say

STOP_ARM = "x"
# Longer than a keyboard waits before it repeats a held key.
HELD_S = 0.7
# Arrow and function keys end in letters, and the left arrow's is D.
ESCAPE_SEQUENCE = re.compile(r"\x1b(\[+[0-?]*[ -/]*[@-~]?|O?.?)", re.DOTALL)
# Every terminal answers this by itself. While no answer comes, a stop would not come either.
QUESTION, ANSWER = b"\x1b[5n", b"\x1b[0n"
ASK_EVERY_S, LONGEST_SILENCE_S = 0.25, 1.0


class Presses:
    """A held key counts once, unless it is `repeating`."""

    def __init__(self, repeating: str) -> None:
        self._repeating, self._last_key, self._last_s = repeating, "", 0.0

    def among(self, typed: str, now_s: float) -> str:
        presses = ""
        for key in typed:
            if key in self._repeating or key != self._last_key or now_s - self._last_s > HELD_S:
                presses += key
            self._last_key, self._last_s = key, now_s
        return presses


class Pulse:
    """Notices when the link to a terminal falls silent. One that never answered is not watched."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._answered_s = descriptor, math.inf
        self._is_silent = False
        self._ask(0.0)

    def _ask(self, now_s: float) -> None:
        self._asked_s, self._awaits = now_s, True
        if select.select([], [self._descriptor], [], 0)[1]:
            with suppress(OSError):
                os.write(self._descriptor, QUESTION)

    def calls_for_a_stop(self, typed: bytes, now_s: float) -> bool:
        """As a silence begins, and for each key that it has held up."""
        was_silent = self._is_silent
        if ANSWER in typed:
            self._answered_s, self._awaits = now_s, False
        self._is_silent = now_s - self._answered_s > LONGEST_SILENCE_S
        if self._answered_s <= now_s and now_s - self._asked_s >= ASK_EVERY_S:
            self._ask(now_s)
        return bool(typed.replace(ANSWER, b"")) if was_silent else self._is_silent

    def await_answer(self) -> None:
        """Or the shell would get it as typing."""
        if self._awaits and self._answered_s < math.inf:
            select.select([self._descriptor], [], [], ASK_EVERY_S)


class Keys:
    def __init__(self, descriptor: int, repeating: str = "", pulse: Pulse | None = None) -> None:
        self._descriptor, self._presses = descriptor, Presses(repeating)
        self._is_terminal, self._has_ended = os.isatty(descriptor), False
        self._pulse = pulse

    def pressed(self) -> str:
        """Each new press.

        A terminal that hangs up gives Ctrl-D. The end of any other input gives nothing, so that a
        service manager can run a recorder.
        """
        if self._has_ended:
            return ""
        typed, now_s = b"", time.monotonic()
        if select.select([self._descriptor], [], [], 0)[0]:
            with suppress(OSError):
                typed = os.read(self._descriptor, 4096)
            if not typed:
                self._has_ended = True
                return "\x04" * self._is_terminal
        stop = ""
        if self._pulse and self._pulse.calls_for_a_stop(typed, now_s):
            say("the link to this terminal fell silent, so the arm is stopped")
            stop = STOP_ARM
        text = ESCAPE_SEQUENCE.sub("", typed.replace(ANSWER, b"").decode(errors="ignore"))
        return stop + self._presses.among(text.lower().replace("\r", "\n"), now_s)


@contextmanager
def keyboard(repeating: str = "", watched: bool = False) -> Iterator[Keys]:
    """Standard input, without echo or waiting for Enter. If `watched`, silence is a stop."""
    descriptor = sys.stdin.fileno()
    if not os.isatty(descriptor):
        yield Keys(descriptor, repeating)
        return
    before, pulse = termios.tcgetattr(descriptor), None
    try:
        tty.setcbreak(descriptor)
        # Ctrl-S and Ctrl-Z would freeze the stop key, and leave the arm going.
        mode = termios.tcgetattr(descriptor)
        mode[tty.IFLAG] &= ~termios.IXON
        mode[tty.CC][termios.VSUSP] = b"\0"
        termios.tcsetattr(descriptor, termios.TCSANOW, mode)
        pulse = Pulse(descriptor) if watched else None
        yield Keys(descriptor, repeating, pulse)
    finally:
        if pulse:
            pulse.await_answer()
        with suppress(termios.error):
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)
