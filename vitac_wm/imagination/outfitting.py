"""Trains a model, then fits what judging and comparing need beside it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vitac_wm.imagination.judge.fitting import TooFewLabels, fit_judge
from vitac_wm.imagination.surprise_fitting import TooFewHeldOut, fit_surprise
from vitac_wm.progress import say
from vitac_wm.training import together
from vitac_wm.training.train import train


def train_and_outfit(
    data: Sequence[str | Path], out: str | Path, *, judge: bool = True, **options: Any
) -> Path:
    """The checkpoint is whole before the judge is begun, and stays if that cannot be fitted."""
    folder = train(data, out, **options)
    if together.leave() and judge:
        try:
            fit_judge(folder, data)
        except TooFewLabels as few:
            say(f"No judge yet: {few}")
        try:
            fit_surprise(folder, data)
        except TooFewHeldOut as few:
            say(f"No surprise threshold yet: {few}")
    return folder
