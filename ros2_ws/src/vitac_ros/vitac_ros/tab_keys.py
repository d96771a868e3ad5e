"""Which of the keys pressed in the console's tabs count, and when a tab's silence stops the arm.

The operator's process hands out tickets, and a tab quotes the last one that it has drawn. That
dates a press on this computer's own clock, whatever lay between.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from secrets import token_hex

from pydantic import BaseModel

from vitac_ros.keys import STOP_ARM, Presses

FRESH_S, SILENT_S = 0.5, 1.0


class Word(BaseModel):
    """From one tab. Without a key, it says only that the tab is being drawn."""

    tab: str
    ticket: str = ""
    key: str = ""
    left: bool = False  # closed or hidden


@dataclass
class _Ticket:
    issued_s: float
    spent_on: str = ""


class TabKeys:
    """Tabs may press `plain` and `moving` keys. `leeway` stretches the times, where no arm is real.

    A tab that presses a moving key is in charge until the arm is at rest and disabled again.
    """

    def __init__(
        self, plain: str, moving: str, repeating: str, tell: Callable[[str], None], leeway: float
    ) -> None:
        self._keys, self._moving = set(plain + moving), set(moving)
        self._repeating, self._presses, self._tell = repeating, Presses(repeating), tell
        self._fresh_s, self._silent_s = leeway * FRESH_S, leeway * SILENT_S
        self._tickets: dict[str, _Ticket] = {}
        self.in_charge = ""
        self._seen_s = self._moved_s = self._stopped_s = -inf

    def ticket(self, now_s: float) -> str:
        oldest_s = now_s - self._silent_s
        self._tickets = {n: t for n, t in self._tickets.items() if t.issued_s >= oldest_s}
        self._tickets[name := token_hex(8)] = _Ticket(now_s)
        return name

    def stopped(self, now_s: float) -> None:
        """After any stop, a press from a tab that has not yet shown it moves nothing."""
        self.in_charge, self._stopped_s = "", now_s

    def pressed(self, words: list[Word], may_move: bool, now_s: float) -> str:
        """The keys that count. `may_move` is whether the arm is in use, or is being asked to be."""
        keys = "".join(self._hear(word, now_s) for word in words)
        if self.in_charge and now_s - self._seen_s > self._silent_s:
            self._tell("the tab that had the arm is closed, hidden or stalled; stopping the arm")
            keys += STOP_ARM
        if STOP_ARM in keys:
            self.stopped(now_s)
        elif may_move:
            self._moved_s = now_s
        elif now_s - self._moved_s > self._silent_s:
            self.in_charge = ""
        return keys

    def _hear(self, word: Word, now_s: float) -> str:
        ticket = self._tickets.get(word.ticket, _Ticket(-inf))
        if word.tab == self.in_charge:
            self._seen_s = -inf if word.left else max(self._seen_s, ticket.issued_s)
        if word.key == STOP_ARM:
            return STOP_ARM
        if word.key not in self._keys or not self._presses.among(word.key, now_s):
            return ""
        moves = word.key in self._moving
        if now_s - ticket.issued_s > self._fresh_s or (
            moves and ticket.issued_s <= self._stopped_s
        ):
            self._tell("a key from the console came late, and is ignored")
            return ""
        if word.key not in self._repeating:
            if word.key in ticket.spent_on:
                return ""
            ticket.spent_on += word.key
        if moves:
            if self.in_charge not in ("", word.tab):
                self._tell("another tab has the arm; stop it first")
                return ""
            self._seen_s = max(ticket.issued_s, self._seen_s if self.in_charge else -inf)
            self.in_charge, self._moved_s = word.tab, now_s
        return word.key
