"""A terminal at the far end of a link that may fall silent, on a clock of our own."""

import os
import pty
import select
import sys
from types import SimpleNamespace

import pytest

from vitac_ros import keys
from vitac_ros.keys import ANSWER, QUESTION, keyboard


@pytest.fixture
def after(monkeypatch):
    """`after(seconds, sent)` gives the keys that count."""
    far, near = pty.openpty()
    clock = SimpleNamespace(now_s=10.0)
    monkeypatch.setattr(keys, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(fileno=lambda: near))
    with keyboard(watched=True) as typed:

        def pressed(seconds, sent=b""):
            clock.now_s += seconds
            if sent:
                os.write(far, sent)
                select.select([near], [], [], 5)
            return typed.pressed()

        assert os.read(far, 99) == QUESTION
        yield pressed
    os.close(near)
    os.close(far)


def test_silence_stops_the_arm_and_so_does_each_key_that_it_held_up(after):
    assert [after(0.3, ANSWER) for _ in range(5)] == [""] * 5
    assert after(0.3, b"\x1b" + ANSWER) == ""  # the answer's `n` would jog
    assert after(0.9, b"e") == "e"
    assert [after(0.2), after(0.2), after(9)] == ["x", "", ""]
    assert after(0.1, b"h" + ANSWER) == "xh"
    assert after(0.1, b"e") == "e"


def test_a_terminal_that_never_answers_is_left_alone(after):
    assert [after(9), after(9, b"e")] == ["", "e"]
