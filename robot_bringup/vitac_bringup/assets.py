"""Pictures and meshes in a lab's own files, for the twin and for calibration."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.rig.schema import MAX_IMAGE_SIDE


def read_picture(path: Path, grey: bool = False, upright: bool = True) -> np.ndarray:
    """RGB unless `grey`. `upright` turns it as its EXIF tag says."""
    flags = cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR
    flags |= 0 if upright else cv2.IMREAD_IGNORE_ORIENTATION
    if not path.is_file() or (picture := cv2.imread(str(path), flags)) is None:
        raise VitacError(f"no picture at {path}; give a PNG or JPEG file")
    if max(picture.shape) > MAX_IMAGE_SIDE:
        raise VitacError(f"{path} is over the limit of {MAX_IMAGE_SIDE} pixels a side")
    return picture if grey else cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)


def write_picture(path: Path, rgb: np.ndarray) -> None:
    write_whole(path, cv2.imencode(path.suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes())


def read_mesh(path: Path) -> Any:
    """A `trimesh.Trimesh` that has a surface."""
    import trimesh

    try:
        mesh = trimesh.load_mesh(path, skip_materials=True)
    except ImportError as error:
        cure = "pip install pycollada" if path.suffix.lower() == ".dae" else "give an STL or OBJ"
        raise VitacError(f"reading {path} needs another package ({error}); {cure}") from None
    except (ValueError, IndexError, NotImplementedError) as error:
        raise VitacError(f"{path} is not a readable mesh ({error})") from None
    if len(mesh.vertices) < 4 or not len(mesh.faces):  # the least that MuJoCo takes
        raise VitacError(f"{path} holds no surface; give a triangle mesh, not a point cloud")
    return mesh
