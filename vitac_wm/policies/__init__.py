"""Policies: anything with `act(observation)` that returns a chunk of actions."""

from vitac_wm.policies.loading import (
    PRETRAINED,
    SCRIPTED,
    check_policy,
    load_policy,
    policy_info,
    policy_kind,
)
from vitac_wm.policies.pauses import pause_steps_of, typical_pause_steps
from vitac_wm.policies.replay import REPLAY, ReplayPolicy

__all__ = [
    "PRETRAINED",
    "REPLAY",
    "SCRIPTED",
    "ReplayPolicy",
    "check_policy",
    "load_policy",
    "pause_steps_of",
    "policy_info",
    "policy_kind",
    "typical_pause_steps",
]
