"""The twin driver's own options in a rig file: under `arm`, and under each stream."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from vitac_wm.rig.schema import Section, Transform

Share = Annotated[float, Field(ge=0, le=1)]


class Randomise(Section):
    """The most that an episode departs from the nominal scene, either way."""

    size: float = Field(0.0, ge=0, le=0.2)
    colour: Share = 0.0
    lighting: Share = 0.0
    friction: float = Field(0.0, ge=0, le=0.9)
    camera_m: NonNegativeFloat = 0.0
    camera_rad: NonNegativeFloat = 0.0


class Mesh(Section):
    file: Path
    scale: PositiveFloat = 1.0  # metres in one unit of the file


class Board(Section):
    mount: Literal["table", "tool"] = "table"
    squares: tuple[Annotated[int, Field(ge=3, le=30)], Annotated[int, Field(ge=3, le=30)]] = (7, 5)
    square_m: PositiveFloat = 0.025
    marker_m: PositiveFloat = 0.018
    dictionary: Literal["DICT_4X4_1000", "DICT_5X5_1000", "DICT_6X6_1000"] = "DICT_4X4_1000"


class SceneOptions(Section):
    randomise: Randomise = Randomise()
    meshes: dict[str, Mesh] = {}  # by `task/object`
    backdrop: Path | None = None
    board: Board | None = None  # in place of the task's objects
    # The RMS error of the reported tool pose on each axis, in metres and radians.
    pose_noise: tuple[NonNegativeFloat, NonNegativeFloat] = (0.0, 0.0)


class CameraOptions(Section):
    noise: float = Field(0.8, ge=0, le=50)  # grey levels
    delay_s: float = Field(0.0, ge=0, le=1)  # how much older a picture is than its stamp
    true_pose: Transform | None = None  # where it is, whatever parent_T_camera or a result says


class TactileOptions(Section):
    noise: float = Field(0.8, ge=0, le=50)
    look: str = "xense"  # `xense`, `gelsight`, or a fitted look's file
    finger: Literal["left", "right"] | None = None  # by default, the one that the role names
    gel_m: tuple[PositiveFloat, PositiveFloat] = (0.024, 0.032)  # across and along the finger
    offset_m: float = Field(0.0, ge=-0.02, le=0.02)  # of the gel's centre, towards the fingertip
    quarter_turns: int = Field(0, ge=0, le=3)  # anticlockwise, from the fingertip pointing down
