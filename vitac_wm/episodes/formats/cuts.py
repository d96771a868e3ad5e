"""The time ranges that cut a bag into episodes."""

from typing import NamedTuple, get_args

from vitac_wm.episodes.header import Outcome
from vitac_wm.errors import VitacError, unknown

_HOW = "write START:END or START:END:OUTCOME in seconds, as in 12.5:40:success"


class Cut(NamedTuple):
    """Seconds from the bag's start, or since 1970 as `ros2 bag info` prints them."""

    start_s: float = 0.0
    end_s: float | None = None  # None is the bag's end
    outcome: Outcome | None = None

    def __str__(self) -> str:
        return f"{self.start_s:.15g}:{'' if self.end_s is None else format(self.end_s, '.15g')}"


def parse_cut(text: str) -> Cut:
    """`START:END[:OUTCOME]`. A time that is left out is the bag's own start or end."""
    parts = [part.strip() for part in text.split(":")]
    try:
        start, end, outcome = parts if len(parts) == 3 else (*parts, "")
        start_s, end_s = float(start or 0), float(end) if end else None
    except ValueError:
        raise VitacError(f"cannot read the cut {text!r}; {_HOW}") from None
    return Cut(start_s, end_s, parse_outcome(outcome))


def parse_outcome(text: str | None) -> Outcome | None:
    outcomes = {name: name for name in get_args(Outcome)}
    if text and text.lower() not in outcomes:
        raise unknown("outcome", text, outcomes)
    return outcomes.get((text or "").lower())
