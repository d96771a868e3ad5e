"""What importers may assume of other labs' names and values."""

import re

import numpy as np
from numpy.typing import ArrayLike

from vitac_wm.rig.schema import Gripper

TOUCH_WORDS = re.compile(r"tactile|touch|gelsight|gsmini|xense|(^|[_/])digit($|[_/\d])")
WIDTH_SLACK = 0.2  # of the gripper's travel


def outside_travel(widths_m: ArrayLike, gripper: Gripper) -> np.ndarray:
    """Such widths are in another unit than the rig says."""
    return abs(np.divide(widths_m, gripper.max_width_m) - 0.5) > 0.5 + WIDTH_SLACK
