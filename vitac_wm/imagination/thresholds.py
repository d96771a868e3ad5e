"""How much each signal may depart from the imagined. Kept beside the weights that it holds for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, Field

from vitac_wm.imagination.departures import CIRCUMSTANCES, GRIPPER, NEAR_MOTION, POSITION, Departure
from vitac_wm.model.checkpoint import model_digest
from vitac_wm.model.config import checkpoint_folder
from vitac_wm.model.stored import read_stored
from vitac_wm.progress import say

THRESHOLDS_FILE = "surprise.json"
_Coefficients = Annotated[
    list[float], Field(min_length=CIRCUMSTANCES + 1, max_length=CIRCUMSTANCES + 1)
]


class Thresholds(BaseModel, allow_inf_nan=False):
    version: Literal[1] = 1
    weights_digest: str
    episodes: int
    #: By signal: the logarithm of what is allowed is linear in the circumstances, constant last.
    signals: dict[str, _Coefficients]

    def allowed(self, departures: Mapping[str, Departure]) -> dict[str, float]:
        return {
            name: max(allowance(self.signals[name], departure), _if_late(name, departure))
            for name, departure in departures.items()
            if name in self.signals
        }


def allowance(coefficients: ArrayLike, departure: Departure) -> float:
    return float(np.exp(np.append(departure.circumstances, 1) @ coefficients))


def _if_late(name: str, departure: Departure) -> float:
    """A command that comes a step late leaves the robot behind by a step's motion."""
    return float(np.exp(departure.circumstances[NEAR_MOTION])) if name in (POSITION, GRIPPER) else 0


def read_thresholds(model: str | Path) -> Thresholds | None:
    """None, with a note that says why, if there are none for these weights."""
    path = checkpoint_folder(model) / THRESHOLDS_FILE
    cure = f"run `vitac surprise {model} DIR` on episodes that it was not trained on"
    if not path.exists():
        say(f"{model} has no surprise threshold, so no flag will rise; {cure}")
        return None
    thresholds = read_stored(Thresholds, path, cure)
    if thresholds.weights_digest != model_digest(model):
        say(f"{path} was fitted to other weights, so no flag will rise; {cure}")
        return None
    return thresholds
