"""Single key presses from a terminal, a foot pedal that types, or a pipe."""

import os
import re
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Longer than a keyboard waits before it repeats a held key.
HELD_S = 0.7
# Arrow and function keys end in letters, and the left arrow's is D.
ESCAPE_SEQUENCE = re.compile(r"\x1b(\[+[0-?]*[ -/]*[@-~]?|O?.?)", re.DOTALL)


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


class Keys:
    def __init__(self, descriptor: int, repeating: str = "") -> None:
        self._descriptor, self._presses = descriptor, Presses(repeating)
        self._is_terminal, self._has_ended = os.isatty(descriptor), False

    def pressed(self) -> str:
        """Each new press.

        A terminal that hangs up gives Ctrl-D. The end of any other input gives nothing, so that a
        service manager can run a recorder.
        """
        if self._has_ended or not select.select([self._descriptor], [], [], 0)[0]:
            return ""
        try:
            typed = os.read(self._descriptor, 4096)
        except OSError:
            typed = b""
        if not typed:
            self._has_ended = True
            return "\x04" * self._is_terminal
        text = ESCAPE_SEQUENCE.sub("", typed.decode(errors="ignore"))
        return self._presses.among(text.lower().replace("\r", "\n"), time.monotonic())


@contextmanager
def keyboard(repeating: str = "") -> Iterator[Keys]:
    """Standard input, without echo or waiting for Enter."""
    descriptor = sys.stdin.fileno()
    if not os.isatty(descriptor):
        yield Keys(descriptor, repeating)
        return
    before = termios.tcgetattr(descriptor)
    try:
        tty.setcbreak(descriptor)
        # Ctrl-S and Ctrl-Z would freeze the stop key, and leave the arm going.
        mode = termios.tcgetattr(descriptor)
        mode[tty.IFLAG] &= ~termios.IXON
        mode[tty.CC][termios.VSUSP] = b"\0"
        termios.tcsetattr(descriptor, termios.TCSANOW, mode)
        yield Keys(descriptor, repeating)
    finally:
        with suppress(termios.error):
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)
