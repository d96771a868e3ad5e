"""Policies: anything with `act(observation)` that returns a chunk of actions."""

from vitac_wm.policies.loading import SCRIPTED, check_policy, load_policy
from vitac_wm.policies.replay import ReplayPolicy

__all__ = ["SCRIPTED", "ReplayPolicy", "check_policy", "load_policy"]
