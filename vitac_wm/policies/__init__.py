"""Policies: anything with `act(observation)` that returns a chunk of actions."""

from vitac_wm.policies.loading import SCRIPTED, load_policy
from vitac_wm.policies.replay import ReplayPolicy

__all__ = ["SCRIPTED", "ReplayPolicy", "load_policy"]
