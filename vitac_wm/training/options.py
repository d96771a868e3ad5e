"""What can be chosen about a run. Needs no torch, so that mistakes are found quickly."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from vitac_wm.errors import VitacError
from vitac_wm.model.config import PoseInput, RecipeName


class Options(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """None takes the preset's or the checkpoint's. docs/world-model.md explains each."""

    preset: str | None = None
    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    batch: PositiveInt | None = None
    micro_batch: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    seed: int = Field(0, ge=0)
    compile: bool = False

    weights: list[float] | None = None
    held_out: float = Field(0.05, ge=0, lt=1)
    streams: list[str] | None = None
    rate_hz: PositiveFloat | None = None

    autoencoder: str | None = None
    cosmos: Path | None = None

    contact_weight: float = Field(1.0, ge=0)
    own_context: float = Field(0.375, ge=0, le=1)
    recipe: RecipeName | None = None
    memory: bool | None = None
    cross_view: bool | None = None
    touch_input: bool | None = None
    sensor_pose: PoseInput | None = None
    planes_m: tuple[float, ...] | None = Field(None, max_length=8)
    layout_steps: int | None = Field(None, ge=0)
    pose_sigma: PositiveFloat | None = None

    @classmethod
    def checked(cls, **given: Any) -> "Options":
        try:
            return cls(**given)
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            name = str(fault["loc"][0]).replace("_", "-")
            raise VitacError(f"{name}: {fault['msg'].lower()}, not {fault['input']!r}") from None
