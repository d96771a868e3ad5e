"""What an episode says about itself: a header at both its ends, and a summary at the last."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar
from uuid import uuid4

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field, ValidationError, model_validator

from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig import Rig
from vitac_wm.rig.faults import first_fault
from vitac_wm.rig.schema import SECOND_NS

EPISODE_VERSION = 1
MAX_EPISODE_S = 3600
HEADER_RECORD = "vitac.header"
SUMMARY_RECORD = "vitac.summary"

Outcome = Literal["success", "failure"]
Source = Literal["demonstration", "rollout", "simulation", "import", "imagined"]

S = TypeVar("S", bound="Sealed")
_SEAL = ',"crc32":'


def check_outcome(outcome: object) -> None:
    if outcome not in ("success", "failure", None):
        raise unknown("outcome", str(outcome), ("success", "failure", "None"))


def check_length(length_ns: int) -> None:
    if length_ns > MAX_EPISODE_S * SECOND_NS:
        raise VitacError(f"an episode may last at most {MAX_EPISODE_S} s; cut it into several")


@lru_cache(maxsize=64)
def _shared_rig(text: str) -> Rig:
    """A rig is most of a header, and a data set's episodes have few different ones."""
    return Rig.model_validate(json.loads(text))


class UnsoundRecord(VitacError):
    """A header or summary that is not as it was written."""


class Sealed(BaseModel):
    """MCAP has no checksum for metadata, so this JSON ends in one of all that comes before."""

    def model_dump_json(self, **options: Any) -> str:
        text = super().model_dump_json(**options).removesuffix("}")
        return f'{text}{_SEAL}"{zlib.crc32(text.encode()):08x}"}}'

    @classmethod
    def from_record(cls: type[S], record: Mapping[str, str], path: Path) -> S:
        try:
            values = dict(json.loads(record["json"]))
        except (KeyError, TypeError, ValueError):
            raise UnsoundRecord from None
        crc = f"{zlib.crc32(record['json'].rpartition(_SEAL)[0].encode()):08x}"
        if values.get("crc32", crc) != crc:
            raise UnsoundRecord
        if isinstance(version := values.get("version"), int) and version > EPISODE_VERSION:
            raise VitacError(f"{path} is from a newer ViTac; upgrade to read it")
        try:
            if "rig" in values:
                values["rig"] = _shared_rig(json.dumps(values["rig"]))
            return cls.model_validate(values)
        except ValidationError as invalid:
            reason = first_fault(invalid)
            raise VitacError(f"{path} may be from another version of ViTac ({reason})") from None


class PolicyInfo(BaseModel):
    name: str
    identity: str | None = None  # tells two policies apart, whatever they are called
    executed_steps: int | None = None  # of each chunk; None is all of it
    pause_steps: int | None = None  # reproduced before each chunk; None where time ran by itself
    replays: str | None = None  # the id of the episode whose commands it repeats

    def is_same(self, other: "PolicyInfo | None") -> bool:
        """Whether both name one policy, however it was paced. Without identities, names decide."""
        if other and (self.identity or other.identity):
            return self.identity == other.identity
        return other is not None and self.name == other.name


class Header(Sealed):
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

    @model_validator(mode="after")
    def _replay_names_its_parent(self) -> "Header":
        if self.policy and self.policy.replays and not self.parent:
            self.parent = self.policy.replays
        return self


@dataclass(slots=True)  # a tenth of a model's memory, and a large data set has very many
class TopicSummary:
    messages: int
    rate_hz: float | None = None
    longest_gap_s: float | None = None
    skew_s: float | None = None  # mean receive time less capture stamp
    lost: int = 0
    lost_is_estimate: bool = False

    def measure_intervals(self, times_ns: ArrayLike) -> None:
        intervals_s = np.diff(np.sort(np.asarray(times_ns))) / SECOND_NS
        if intervals_s.sum() > 0:
            self.rate_hz = float(1 / intervals_s.mean())
            self.longest_gap_s = float(intervals_s.max())


class Summary(Sealed):
    outcome: Outcome | None = None
    complete: bool = True
    steps: int
    gaps: dict[str, int] = {}  # by channel: the steps that lack it
    topics: dict[str, TopicSummary] = {}
    problems: list[str] = []
