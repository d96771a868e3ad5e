"""How a live comparison is doing, as JSON on a latched topic."""

from typing import Literal

from pydantic import BaseModel

from vitac_ros.compare.packets import ModelStatus
from vitac_ros.compare.trial import TrialStatus

Pace = Literal["starting", "on time", "behind", "silent"]
PACE_NEWS = {
    "on time": "the world model is on time again",
    "behind": "warning: the world model is too slow for the policy, and skips ahead",
    "silent": "warning: the world model does not answer; the rig goes on without it",
}


class CompareStatus(BaseModel):
    pace: Pace  # the model's
    model: ModelStatus | None
    policy: str
    trial: TrialStatus | None
