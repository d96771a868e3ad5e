"""Rig files that ship with ViTac."""

from pathlib import Path

from vitac_wm.rig import Rig, read_rig

FOLDER = Path(__file__).parent


def load_rig(rig: Rig | str | Path) -> Rig:
    """A rig from a file, or the twin's for the name `twin`."""
    if isinstance(rig, Rig):
        return rig
    return read_rig(FOLDER / "twin.yaml" if rig == "twin" else rig)
