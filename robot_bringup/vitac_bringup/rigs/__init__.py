"""Rig files that ship with ViTac."""

from pathlib import Path

from vitac_wm.rig import Rig, read_rig
from vitac_wm.rig.results import calibrated, read_results

FOLDER = Path(__file__).parent


def rig_file(rig: str | Path) -> Path:
    return FOLDER / "twin.yaml" if rig == "twin" else Path(rig)


def load_rig(rig: Rig | str | Path) -> Rig:
    """A rig from a file, with the calibration results beside it; the twin's for the name `twin`."""
    if isinstance(rig, Rig):
        return rig
    return calibrated(read_rig(rig_file(rig)), read_results(rig_file(rig)))
