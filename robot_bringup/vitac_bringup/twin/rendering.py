"""Pictures and depth maps of the scene, through OpenGL without a screen."""

from functools import cache
from typing import Any

import mujoco
import numpy as np

from vitac_bringup.twin import INSTALL_GL
from vitac_bringup.twin.shapes import MARKS, OBJECT, ROBOT, ROOM
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size

NEAR_M, FAR_M = 0.01, 5.0  # of a picture
_VIEWS = {"all": [ROOM, MARKS, OBJECT, ROBOT], "subjects": [MARKS, OBJECT, ROBOT], "felt": [OBJECT]}
_GEOMS = mujoco.mjtCatBit.mjCAT_STATIC | mujoco.mjtCatBit.mjCAT_DYNAMIC


@cache
def _gl_context() -> Any:
    try:
        context = mujoco.GLContext(1, 1)
    except (AttributeError, ImportError, RuntimeError):
        raise VitacError(INSTALL_GL) from None
    context.make_current()
    return context


class Renderer:
    """Serves every model of one task and rig: they share their meshes and textures."""

    def __init__(self, model: mujoco.MjModel, largest: Size) -> None:
        _gl_context()
        model.vis.global_.offwidth, model.vis.global_.offheight = largest
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._context.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZERONEAR
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 50)
        for flag in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
            self._scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{flag}")] = False
        self._option, self._camera = mujoco.MjvOption(), mujoco.MjvCamera()
        self._option.sitegroup[:] = 0

    def show(self, model: mujoco.MjModel, data: mujoco.MjData, view: str = "all") -> None:
        self._option.geomgroup[:] = 0
        self._option.geomgroup[_VIEWS[view]] = 1
        mujoco.mjv_updateScene(model, data, self._option, None, self._camera, _GEOMS, self._scene)

    def picture(
        self, base_T_camera: np.ndarray, k: np.ndarray, size: Size, depth: np.ndarray | None = None
    ) -> np.ndarray:
        """RGB, bottom row first. `depth` is filled if given, from 0 (near) to 1 (nothing)."""
        corners = (np.array([(0, 0), size]) - 0.5 - k[:2, 2]) / np.diag(k)[:2] * NEAR_M
        rgb = np.empty((size[1], size[0], 3), np.uint8)
        self._render(base_T_camera, corners, (NEAR_M, FAR_M), False, size, rgb, depth)
        return rgb

    def distances(
        self, base_T_plane: np.ndarray, extent_m: tuple[float, float], size: Size, reach_m: float
    ) -> np.ndarray:
        """How far in front of a rectangle each of its points meets an object, within ±`reach_m`."""
        eye = base_T_plane.copy()
        eye[:3, 3] -= 2 * reach_m * eye[:3, 2]
        depth = np.empty(size[::-1], np.float32)
        corners = np.outer((-0.5, 0.5), extent_m)
        self._render(eye, corners, (reach_m, 3 * reach_m), True, size, None, depth)
        return (2 * depth[::-1] - 1) * np.float32(reach_m)

    def _render(
        self,
        pose: np.ndarray,
        corners: np.ndarray,
        clip: tuple[float, float],
        parallel: bool,
        size: Size,
        rgb: np.ndarray | None,
        depth: np.ndarray | None,
    ) -> None:
        (left, top), (right, bottom) = corners
        for eye in self._scene.camera:
            eye.pos, eye.forward, eye.up = pose[:3, 3], pose[:3, 2], -pose[:3, 1]
            eye.frustum_center, eye.frustum_width = (left + right) / 2, (right - left) / 2
            eye.frustum_top, eye.frustum_bottom = -top, -bottom
            eye.frustum_near, eye.frustum_far = clip
            eye.orthographic = int(parallel)
            if hasattr(eye, "projection"):  # from MuJoCo 4, which Python 3.10 lacks
                eye.projection = int(parallel)
        viewport = mujoco.MjrRect(0, 0, *size)
        # Each time, since another twin in this process may have bound its own buffer.
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        mujoco.mjr_render(viewport, self._scene, self._context)
        mujoco.mjr_readPixels(rgb, depth, viewport, self._context)
