"""A ChArUco board, and finding its corners in a picture."""

import re
from functools import cache
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, ValidationError, field_validator, model_validator

from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig.faults import describe_fault
from vitac_wm.rig.schema import Section

DICTIONARIES = [name for name in dir(cv2.aruco) if name.startswith("DICT_")]
FEWEST_CORNERS = 6
Count = Annotated[int, Field(ge=3, le=40)]


class Corners(NamedTuple):
    points: np.ndarray  # (n, 3) in the board's frame
    pixels: np.ndarray  # (n, 2); pixel centres are at whole coordinates


class Board(Section):
    """Its frame is OpenCV's: from the top left corner, x right, y down and z into the paper."""

    squares: tuple[Count, Count] = (7, 5)  # columns, rows
    square_m: PositiveFloat = 0.025
    marker_m: PositiveFloat = 0.018
    dictionary: str = "DICT_4X4_1000"

    @field_validator("dictionary")
    @classmethod
    def _known(cls, name: str) -> str:
        spelt = f"DICT_{name.upper().removeprefix('DICT_')}"
        if spelt not in DICTIONARIES:
            raise ValueError(str(unknown("dictionary", name, DICTIONARIES)))
        return spelt

    @model_validator(mode="after")
    def _can_exist(self) -> "Board":
        if self.square_m > 0.5:
            raise ValueError(f"square_m is {self.square_m:g}: millimetres? Give metres")
        if self.marker_m >= self.square_m:
            raise ValueError("a marker must be smaller than a square")
        if self.squares[0] * self.squares[1] // 2 > len(self.markers.bytesList):
            raise ValueError(f"{self.dictionary} has too few markers for so many squares")
        return self

    @property
    def markers(self) -> Any:
        return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, self.dictionary))

    def pattern(self, legacy: bool = False) -> Any:
        """Before 4.6, OpenCV began a board that has an even number of rows with a white square."""
        pattern = cv2.aruco.CharucoBoard(self.squares, self.square_m, self.marker_m, self.markers)
        pattern.setLegacyPattern(legacy)
        return pattern

    @property
    def points(self) -> np.ndarray:
        """The inner corners, row by row."""
        columns, rows = np.meshgrid(*(np.arange(1, count) for count in self.squares))
        return np.column_stack([columns.ravel(), rows.ravel(), 0 * rows.ravel()]) * self.square_m

    @property
    def centre(self) -> np.ndarray:
        return np.array([*self.squares, 0]) * self.square_m / 2


def board_of(
    squares: str = "7x5",
    square_mm: float = 25,
    marker_mm: float | None = None,
    dictionary: str = "DICT_4X4_1000",
) -> Board:
    """As people give it: `7x5`, and millimetres."""
    sides = {
        "square_m": square_mm / 1000,
        "marker_m": round(marker_mm or 0.72 * square_mm, 3) / 1000,
    }
    try:
        return Board(squares=re.split("[xX×,]", squares), dictionary=dictionary, **sides)
    except ValidationError as invalid:
        raise VitacError(f"the board: {describe_fault(Board, invalid)[1]}") from None


class Detector:
    """Finds out from the pictures whether the board has the legacy pattern."""

    def __init__(self, board: Board) -> None:
        self.board, self.legacy = board, False
        self._detectors = {
            legacy: cv2.aruco.CharucoDetector(board.pattern(legacy))
            for legacy in ((False,) if board.squares[1] % 2 else (False, True))
        }

    def find(self, grey: np.ndarray) -> Corners | None:
        for legacy in sorted(self._detectors, key=lambda legacy: legacy != self.legacy):
            pixels, ids = self._detectors[legacy].detectBoard(grey)[:2]
            if ids is not None and len(ids) >= FEWEST_CORNERS:
                points = self.board.points[ids.ravel().astype(int)]
                if _spans_a_plane(points):
                    self.legacy = legacy
                    return Corners(points, pixels.reshape(-1, 2).astype(float) - _corner_bias())
        return None


def _spans_a_plane(points: np.ndarray) -> bool:
    """A line of corners and one more leave the board's tilt open."""
    others = (np.delete(points, n, axis=0) for n in range(len(points) if len(points) < 42 else 1))
    return all(np.linalg.matrix_rank(rest - rest[0], tol=1e-6) == 2 for rest in others)


@cache
def _corner_bias() -> np.ndarray:
    """Some OpenCV releases put corners half a pixel too far right and down."""
    board = Board(squares=(3, 3))
    picture = cv2.GaussianBlur(board.pattern().generateImage((400, 400), marginSize=50), (0, 0), 1)
    pixels = cv2.aruco.CharucoDetector(board.pattern()).detectBoard(picture)[0]
    return pixels.reshape(-1, 2).mean(0) - 199.5
