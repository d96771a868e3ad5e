"""The twin's cameras: placed by the rig file, with lens distortion, a backdrop and delay."""

from pathlib import Path

import cv2
import mujoco
import numpy as np

from vitac_bringup.assets import read_picture
from vitac_bringup.twin.options import CameraOptions, Randomise
from vitac_bringup.twin.physics import Physics
from vitac_bringup.twin.rendering import Renderer
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size, fit_image, fit_intrinsics
from vitac_wm.rig import Stream

# Drawn larger and shrunk, or motion of less than a pixel would be lost.
LARGEST_SUPERSAMPLED_WIDTH = 640
# OpenCV 4 takes a count of iterations under another name.
_undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


class Camera:
    def __init__(
        self, role: str, stream: Stream, options: CameraOptions, backdrop: Path | None
    ) -> None:
        mounted = options.true_pose or stream.parent_T_camera
        if not (stream.size and stream.intrinsics and mounted):
            raise VitacError(f"the twin's {role} needs size, intrinsics and parent_T_camera")
        self.options, self.size, self._on_tool = options, stream.size, stream.parent == "tool"
        factor = 2 if self.size[0] <= LARGEST_SUPERSAMPLED_WIDTH else 1
        self.drawn_size: Size = (self.size[0] * factor, self.size[1] * factor)
        self._k = fit_intrinsics(stream.intrinsics.matrix, self.size, self.drawn_size)
        self._mounted = self.parent_T_camera = mounted.matrix
        self._backdrop = None
        if backdrop and not self._on_tool:
            self._backdrop = fit_image(read_picture(backdrop), self.drawn_size)
        self._lens: np.ndarray | None = None
        if any(terms := stream.intrinsics.distortion):
            if len(terms) not in (4, 5, 8, 12, 14):
                raise VitacError(f"{role}'s distortion needs OpenCV's 4, 5, 8, 12 or 14 terms")
            self._fit_lens(np.array(terms))

    def _fit_lens(self, distortion: np.ndarray) -> None:
        """Finds where an ideal lens would draw each pixel, and widens the drawing to hold them."""
        pixels, size = np.indices(self.drawn_size, np.float32).T, np.array(self.drawn_size)
        points, rounds = pixels.reshape(-1, 1, 2), (cv2.TERM_CRITERIA_COUNT, 30, 0)
        ideal = _undistort(points, self._k, distortion, R=None, P=self._k, criteria=rounds)
        beyond = np.ceil([-ideal.min((0, 1)), ideal.max((0, 1)) + 1 - size]).clip(0, size // 2)
        self._lens = ideal.reshape(pixels.shape) + beyond[0].astype(np.float32)
        self._k[:2, 2] += beyond[0]
        self.drawn_size = tuple((size + beyond.sum(0)).astype(int).tolist())

    def remount(self, randomise: Randomise, rng: np.random.Generator) -> None:
        shift, turn = rng.uniform(-1, 1, (2, 3)) * [[randomise.camera_m], [randomise.camera_rad]]
        self.parent_T_camera = self._mounted @ poses.from_rotvec(shift, turn)

    def capture(self, physics: Physics, renderer: Renderer) -> np.ndarray:
        data = _as_it_was(physics, self.options.delay_s) if self.options.delay_s else physics.data
        pose = self.parent_T_camera
        if self._on_tool:
            pose = physics.site("tool", data) @ pose
        if self._backdrop is None:
            renderer.show(physics.model, data)
            rgb = self._through_lens(renderer.picture(pose, self._k, self.drawn_size))
        else:
            renderer.show(physics.model, data, "subjects")
            depth = np.empty(self.drawn_size[::-1], np.float32)
            rgb = self._through_lens(renderer.picture(pose, self._k, self.drawn_size, depth))
            # The photo has been through a lens already.
            empty = self._through_lens((depth >= 1).astype(np.uint8))
            np.copyto(rgb, self._backdrop, where=empty[..., None] > 0)
        return fit_image(rgb, self.size)

    def _through_lens(self, drawn: np.ndarray) -> np.ndarray:
        upright = cv2.flip(drawn, 0)
        if self._lens is None:
            return upright
        return cv2.remap(upright, self._lens, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _as_it_was(physics: Physics, delay_s: float) -> mujoco.MjData:
    times, positions = zip(*physics.history, strict=True)
    at = np.interp(physics.data.time - delay_s, times, range(len(times)))
    before, after = positions[int(at)], positions[int(np.ceil(at))]
    past = physics.spare_data
    past.qpos = before + at % 1 * (after - before)
    mujoco.mj_kinematics(physics.model, past)
    mujoco.mj_camlight(physics.model, past)
    return past
