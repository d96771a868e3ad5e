"""What every camera driver does."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from vitac_wm.geometry.images import Size
from vitac_wm.rig import Stream
from vitac_wm.rig.schema import Intrinsics, Section
from vitac_wm.rig.yaml_file import parse_options

READ_TIMEOUT_S = 0.2


class Frame(NamedTuple):
    rgb: np.ndarray  # its own copy
    captured_ns: int  # on this computer's clock
    clock: str  # where that time comes from; `receive` if the device gave none
    counter: int | None = None  # the device's, so that a gap is a lost frame


class Exposure(Section):
    """In the device's own units. One that is left out gets a fixed default, never `auto`."""

    exposure: NonNegativeInt | None = None
    gain: NonNegativeInt | None = None
    white_balance: NonNegativeInt | None = None


class Camera(ABC):
    """One thread uses it. `open` and `read` raise Unavailable where trying again may help."""

    Options: ClassVar[type[Section]]
    default_size: ClassVar[Size] = (640, 480)
    default_rate_hz: ClassVar[float] = 30.0

    def __init__(self, role: str, stream: Stream) -> None:
        self.options: Any = parse_options(self.Options, stream.options, f"streams.{role}")
        self.size = stream.size or self.default_size
        self.rate_hz = stream.rate_hz or self.default_rate_hz
        self.intrinsics: Intrinsics | None = None
        self.settings: dict[str, Any] = {}  # as read back from the device; episodes keep them
        self.warnings: list[str] = []

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def read(self) -> Frame | None:
        """The next frame, or None if no good one came in a short while."""

    @abstractmethod
    def close(self) -> None:
        """Works after any failure, and twice."""

    def reset(self) -> None:  # noqa: B027  # few devices have one
        """A last resort, for a closed device that gave no frames even when opened again."""

    def _note_locks(self, values: dict[str, float | None]) -> None:
        """None stands for a setting that the device would not hold."""
        self.settings |= {name: "not locked" if v is None else v for name, v in values.items()}
        if loose := [name for name, value in values.items() if value is None]:
            self.warnings.append(f"cannot lock its {', '.join(loose)}; keep the lighting steady")

    @property
    def _mode(self) -> str:
        return f"{self.size[0]}×{self.size[1]} at {self.rate_hz:g} Hz"
