"""A folder of samples: `samples.json` and its pictures. Anyone may write one by hand."""

from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from vitac_calibration.board import Board
from vitac_wm.errors import VitacError
from vitac_wm.files import write_whole
from vitac_wm.geometry import poses
from vitac_wm.geometry.limits import Vector3, Vector7
from vitac_wm.rig.results import read_json
from vitac_wm.rig.schema import MAX_IMAGE_SIDE, Intrinsics, Role, Transform

SAMPLES_FILE = "samples.json"
MAX_SAMPLES = 500
FURTHEST_M = 15.0
Mount = Literal["wrist", "fixed"]
PARENT_OF: dict[Mount, Literal["tool", "base"]] = {"wrist": "tool", "fixed": "base"}


def _rigid(rows: list[list[float]]) -> list[list[float]]:
    if [len(row) for row in rows] != [4] * 4:
        raise ValueError("a transform is 4 rows of 4 numbers")
    pose = np.array(rows)
    if not np.allclose(pose[3], (0, 0, 0, 1), atol=1e-6):
        raise ValueError("the last row must be 0, 0, 0, 1; is the matrix transposed?")
    turn = pose[:3, :3]
    if not np.allclose(turn @ turn.T, np.eye(3), atol=0.01) or np.linalg.det(turn) < 0:
        raise ValueError("its upper left 3×3 is no rotation")
    if (distance := np.linalg.norm(pose[:3, 3])) > FURTHEST_M:
        raise ValueError(f"its translation is {distance:.0f} long: millimetres? Give metres")
    return poses.from_rotvec(pose[:3, 3], poses.rotvec(pose)).tolist()  # undoes rounding


Matrix = Annotated[list[list[float]], AfterValidator(_rigid)]


class Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Lens(Entry):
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


def read_picture(folder: Path, name: str, flags: int = cv2.IMREAD_GRAYSCALE) -> np.ndarray:
    path = folder / name.replace("\\", "/")
    # Turning a picture by its EXIF tag would turn the camera's frame.
    flags |= cv2.IMREAD_IGNORE_ORIENTATION
    if not path.is_file() or (picture := cv2.imread(str(path), flags)) is None:
        raise VitacError(f"no picture at {path}; give a PNG or JPEG file, relative to the folder")
    if max(picture.shape) > MAX_IMAGE_SIDE:
        raise VitacError(f"{path} is over the limit of {MAX_IMAGE_SIDE} pixels a side")
    return picture


def write_picture(path: Path, bgr: np.ndarray) -> None:
    write_whole(path, cv2.imencode(path.suffix, bgr)[1].tobytes())
