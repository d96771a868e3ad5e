"""Rig files that ship with ViTac."""

from pathlib import Path

from vitac_wm.rig import Rig
from vitac_wm.rig.results import read_calibrated_rig

FOLDER = Path(__file__).parent


def rig_file(rig: str | Path) -> Path:
    return FOLDER / "twin.yaml" if rig == "twin" else Path(rig)


def load_rig(rig: Rig | str | Path) -> Rig:
    """A rig from a file, with the calibration results beside it; the twin's for the name `twin`."""
    return rig if isinstance(rig, Rig) else read_calibrated_rig(rig_file(rig))
