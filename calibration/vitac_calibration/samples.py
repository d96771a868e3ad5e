"""A folder of samples: `samples.json` and its pictures. Anyone may write one by hand."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from vitac_bringup.assets import read_picture
from vitac_calibration.board import Board
from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import write_whole
from vitac_wm.geometry import poses
from vitac_wm.geometry.limits import Vector3, Vector7
from vitac_wm.rig.faults import read_json
from vitac_wm.rig.schema import Intrinsics, Role, Transform

SAMPLES_FILE = "samples.json"
MAX_SAMPLES = 500
FURTHEST_M = 15.0
Mount = Literal["wrist", "fixed"]
PARENT_OF: dict[Mount, Literal["tool", "base"]] = {"wrist": "tool", "fixed": "base"}


def _rigid(rows: list[list[float]]) -> list[list[float]]:
    if [len(row) for row in rows] != [4] * 4:
        raise ValueError("a transform is 4 rows of 4 numbers")
    pose = np.array(rows)
    if why := poses.why_not_rigid(pose):
        raise ValueError(why)
    if (distance := np.linalg.norm(pose[:3, 3])) > FURTHEST_M:
        raise ValueError(f"its translation is {distance:.0f} long: millimetres? Give metres")
    return poses.from_rotvec(pose[:3, 3], poses.rotvec(pose)).tolist()  # undoes rounding


Matrix = Annotated[list[list[float]], AfterValidator(_rigid)]


class Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _no_misspelt_key(cls, given: Any) -> Any:
        """A lab's own keys are passed over, unless one may stand for a key that is missing."""
        if isinstance(given, dict):
            missing = cls.model_fields.keys() - given.keys()
            for key in sorted(given.keys() - cls.model_fields.keys()):
                if get_close_matches(key.lower(), missing, cutoff=0.7):
                    raise ValueError(str(unknown("key", key, cls.model_fields)))
        return given


class Lens(Entry, extra="forbid"):  # distortion goes by many names
    k: tuple[Vector3, Vector3, Vector3]
    d: list[float] = []

    @field_validator("k")
    @classmethod
    def _camera_matrix(cls, k: Any) -> Any:
        if k[2] != (0, 0, 1) or min(k[0][0], k[1][1]) <= 0:
            raise ValueError("k must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
        return k

    @field_validator("d", mode="before")
    @classmethod
    def _opencv_terms(cls, d: Any) -> Any:
        terms = np.ravel([] if d is None else d).tolist()  # OpenCV gives a row or a column
        if len(terms) not in (0, 4, 5, 8, 12, 14):
            raise ValueError("d must hold 4, 5, 8, 12 or 14 of OpenCV's distortion terms")
        return terms

    @property
    def intrinsics(self) -> Intrinsics:
        return Intrinsics.of(np.array(self.k), self.d or [0.0] * 5)


class Sample(Entry):
    base_T_tool: Matrix
    image: str | None = None
    camera_T_board: Matrix | None = None
    joints: Vector7 | None = None
    gripper_m: float | None = None
    mask: str | None = None


class Samples(Entry):
    mount: Mount
    camera: Role | None = None
    flange_T_tool: Transform | None = None
    board: Board | None = None
    intrinsics: Lens | None = None
    samples: list[Sample] = Field(max_length=MAX_SAMPLES)

    @property
    def base_T_tool(self) -> np.ndarray:
        return np.array([sample.base_T_tool for sample in self.samples]).reshape(-1, 4, 4)

    def save(self, folder: Path) -> None:
        text = self.model_dump_json(indent=1, exclude_none=True)
        write_whole(folder / SAMPLES_FILE, text.encode())


def read_samples(folder: Path) -> Samples:
    if not (folder / SAMPLES_FILE).is_file():
        raise VitacError(f"no {SAMPLES_FILE} in {folder}; `vitac calibrate capture` writes one")
    return read_json(Samples, folder / SAMPLES_FILE)


def sample_picture(folder: Path, name: str, grey: bool = False) -> np.ndarray:
    # Turning a picture by its EXIF tag would turn the camera's frame.
    return read_picture(folder / name.replace("\\", "/"), grey, upright=False)
