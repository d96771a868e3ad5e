"""The judge: whether a rollout succeeded, and whether it could have happened at all."""

from vitac_wm.imagination.judge.storage import load_judge, model_label
from vitac_wm.imagination.judge.verdicts import Judge

__all__ = ["Judge", "load_judge", "model_label"]
