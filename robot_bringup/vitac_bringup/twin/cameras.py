"""The twin's cameras: placed by the rig file, with lens distortion, a backdrop and delay."""

from functools import cached_property
from pathlib import Path

import cv2
import mujoco
import numpy as np

from vitac_bringup.twin.assets import read_picture
from vitac_bringup.twin.options import CameraOptions, Randomise
from vitac_bringup.twin.physics import Physics
from vitac_bringup.twin.rendering import Renderer
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size, fit_image, fit_intrinsics
from vitac_wm.rig import Stream

# Drawn larger and shrunk, or motion of less than a pixel would be lost.
LARGEST_SUPERSAMPLED_WIDTH = 640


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
        self._distortion = np.array(stream.intrinsics.distortion)
        self._mounted = self.parent_T_camera = mounted.matrix
        self._backdrop = None
        if backdrop and not self._on_tool:
            self._backdrop = cv2.flip(fit_image(read_picture(backdrop), self.drawn_size), 0)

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
            rgb = renderer.picture(pose, self._k, self.drawn_size)
        else:
            renderer.show(physics.model, data, "subjects")
            depth = np.empty(self.drawn_size[::-1], np.float32)
            rgb = renderer.picture(pose, self._k, self.drawn_size, depth)
            np.copyto(rgb, self._backdrop, where=depth[..., None] >= 1)
        rgb = cv2.flip(rgb, 0)
        if self._distortion.any():
            rgb = cv2.remap(rgb, self._lens, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return fit_image(rgb, self.size)

    @cached_property
    def _lens(self) -> np.ndarray:
        """For each pixel, where an ideal lens would have drawn it."""
        pixels = np.indices(self.drawn_size, np.float32).T
        ideal = cv2.undistortPoints(pixels.reshape(-1, 1, 2), self._k, self._distortion, P=self._k)
        return ideal.reshape(pixels.shape)


def _as_it_was(physics: Physics, delay_s: float) -> mujoco.MjData:
    times, positions = zip(*physics.history, strict=True)
    at = np.interp(physics.data.time - delay_s, times, range(len(times)))
    before, after = positions[int(at)], positions[int(np.ceil(at))]
    past = physics.spare_data
    past.qpos = before + at % 1 * (after - before)
    mujoco.mj_kinematics(physics.model, past)
    mujoco.mj_camlight(physics.model, past)
    return past
