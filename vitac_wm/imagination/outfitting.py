"""Trains a model, then fits what judging and comparing need beside it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from vitac_wm.episodes import open_dataset
from vitac_wm.errors import VitacError
from vitac_wm.files import Places, listed
from vitac_wm.imagination.judge.fitting import fit_judge
from vitac_wm.imagination.surprise_fitting import fit_surprise
from vitac_wm.model.config import read_config
from vitac_wm.progress import say
from vitac_wm.training import together
from vitac_wm.training.train import train


def train_and_outfit(data: Places, out: str | Path, *, judge: bool = True, **options: Any) -> Path:
    """The checkpoint is whole before the judge is begun, and stays if that cannot be fitted."""
    folder = train(data, out, **options)
    if together.leave() and judge and (usable := _fitting(folder, data)):
        for name, fit in (("judge", fit_judge), ("surprise threshold", fit_surprise)):
            try:
                fit(folder, usable)
            except VitacError as reason:
                say(f"No {name} yet: {reason}")
    return folder


def _fitting(model: Path, data: Places) -> list[Path]:
    """Training mixes rates and streams more freely than a model can be used."""
    config, paths = read_config(model), []
    for episode in open_dataset(*listed(data)):
        with suppress(VitacError):
            config.check_fits(episode.rig, episode.roles, episode.path)
            paths.append(episode.path)
    if not paths:
        say(f"No judge or surprise threshold yet: they need episodes at {config.rate_hz:g} Hz")
    return paths
