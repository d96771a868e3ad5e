"""What an episode says about itself: a header at its start, and a summary at its end."""

from datetime import datetime, timezone
from typing import Any, Literal
from uuid import uuid4

from pydantic import BaseModel, Field

from vitac_wm.rig import Rig

EPISODE_VERSION = 1
HEADER_RECORD = "vitac.header"
SUMMARY_RECORD = "vitac.summary"

Outcome = Literal["success", "failure"]
Source = Literal["demonstration", "rollout", "simulation", "import", "imagined"]


class PolicyInfo(BaseModel):
    name: str
    executed_steps: int | None = None  # of each chunk; None is all of it


class Header(BaseModel):
    version: int = EPISODE_VERSION
    id: str = Field(default_factory=lambda: uuid4().hex)
    created: datetime = Field(default_factory=lambda: datetime.now(timezone.utc))
    rig: Rig
    task: str
    instruction: str = ""
    source: Source
    policy: PolicyInfo | None = None
    model: str | None = None  # the world model that imagined it
    parent: str | None = None  # the id of the episode that it starts from or replays
    origin: str | None = None  # what it was imported from
    initial_state: dict[str, Any] | None = None  # the twin's; never an input to a model


class TopicSummary(BaseModel):
    messages: int
    rate_hz: float | None = None
    longest_gap_s: float | None = None
    skew_s: float | None = None  # mean receive time less capture stamp
    lost: int = 0
    lost_is_estimate: bool = False


class Summary(BaseModel):
    outcome: Outcome | None = None
    complete: bool = True
    steps: int
    gaps: dict[str, int] = {}  # by channel: the steps that lack it
    topics: dict[str, TopicSummary] = {}
    problems: list[str] = []
