"""A gel's indentation and shear, from the geometry and forces of its contacts."""

import cv2
import numpy as np

from vitac_bringup.twin.looks import Painter, load_look
from vitac_bringup.twin.options import TactileOptions
from vitac_bringup.twin.physics import Physics
from vitac_bringup.twin.rendering import Renderer
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size
from vitac_wm.rig import Stream

GEL_N_PER_M3 = 8e7  # pressure for each metre of indentation
GEL_THICKNESS_M = 0.002
LIGHTEST_TOUCH_N = 0.1
SHEAR_M_PER_N = 1.3e-4
TWIST_RAD_PER_NM = 1.0
SHEAR_REACH_M = 0.0025
# The gel smooths the surface, so finer detail than this is never seen.
FELT_PIXEL_M = 0.00025
_Y_TURNED_OVER = np.array((1, -1), np.float32)


class TactileSensor:
    def __init__(self, role: str, stream: Stream, options: TactileOptions) -> None:
        finger = options.finger or next((s for s in ("left", "right") if s in role), None)
        if not (stream.size and finger):
            raise VitacError(f"the twin's {role} needs a size, and options.finger: left or right")
        self.options, self.finger = options, finger
        self.drawn_size: Size = (
            round(options.gel_m[0] / FELT_PIXEL_M),
            round(options.gel_m[1] / FELT_PIXEL_M),
        )
        self._size, across, along = stream.size, *options.gel_m
        turned_m = (along, across) if options.quarter_turns % 2 else (across, along)
        self._painter = Painter(load_look(options.look), self._size, turned_m)
        self._coarse: Size = (self.drawn_size[0] // 4, self.drawn_size[1] // 4)
        self._places = ((np.indices(self._coarse).T + 0.5) / self._coarse - 0.5) * options.gel_m
        self.untouched = self._painter.paint(np.zeros(self._size[::-1], np.float32))

    def capture(self, physics: Physics, renderer: Renderer) -> np.ndarray:
        force, torque = physics.gel_loads[self.finger]
        if -force[2] < LIGHTEST_TOUCH_N:
            return self.untouched
        pose = physics.site(f"{self.finger}_gel")
        renderer.show(physics.model, physics.data, "felt")
        gaps = renderer.distances(pose, self.options.gel_m, self.drawn_size, GEL_THICKNESS_M)
        pressed = indentation(gaps, -force[2], FELT_PIXEL_M**2)
        shear = self._shear(pressed, force[:2], torque[2])
        for _ in range(self.options.quarter_turns):
            pressed, shear = np.rot90(pressed), np.rot90(shear)[..., ::-1] * _Y_TURNED_OVER
        pressed = cv2.resize(pressed, self._size, interpolation=cv2.INTER_AREA)
        return self._painter.paint(pressed, cv2.resize(shear, self._size))

    def _shear(self, pressed: np.ndarray, force: np.ndarray, twist_nm: float) -> np.ndarray:
        """How far the gel's skin is dragged, in metres: fully in the contact, less around it."""
        stuck = cv2.resize(
            (pressed > 0).astype(np.float32), self._coarse, interpolation=cv2.INTER_AREA
        )
        grip = cv2.GaussianBlur(stuck, (0, 0), SHEAR_REACH_M / FELT_PIXEL_M / 4)
        turning = self._places[..., ::-1] * (-1, 1) * (twist_nm * TWIST_RAD_PER_NM)
        dragged = (force * SHEAR_M_PER_N + turning) * (grip / max(grip.max(), 1e-6))[..., None]
        return (np.tanh(dragged / SHEAR_REACH_M) * SHEAR_REACH_M).astype(np.float32)


def indentation(gaps_m: np.ndarray, force_n: float, pixel_m2: float) -> np.ndarray:
    """The gel as a bed of springs: the object sinks in until they carry the force."""
    in_reach = gaps_m < 0.99 * GEL_THICKNESS_M
    heights = np.sort(gaps_m[in_reach])
    if not heights.size:
        return np.zeros_like(gaps_m)
    volume = force_n / GEL_N_PER_M3 / pixel_m2
    level = ((volume + heights.cumsum()) / np.arange(1, heights.size + 1)).min()
    # Not the very deepest pixel: a face that is seen edge-on leaves a few at any depth.
    level = min(level, heights[heights.size // 100] + GEL_THICKNESS_M)
    return (np.float32(level) - gaps_m).clip(0) * in_reach
