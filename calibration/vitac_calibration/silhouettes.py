"""The arm as a camera would see it, from a lab's URDF or the twin's model."""

from pathlib import Path

import vitac_bringup.twin  # noqa: F401  chooses OpenGL's backend before MuJoCo loads

# isort: split
import mujoco
import numpy as np

from vitac_bringup.twin.rendering import FAR_M, NEAR_M, Renderer
from vitac_bringup.twin.robot import FINGERS, add_robot
from vitac_calibration.samples import Sample
from vitac_calibration.urdf import Urdf
from vitac_wm.errors import unknown
from vitac_wm.geometry.images import Size
from vitac_wm.rig import Rig


class Silhouettes:
    def __init__(self, rig: Rig, urdf: Path | None, size: Size) -> None:
        self._rig, self._mimics = rig, {}
        self._arm, self._fingers = rig.arm.joint_names, rig.gripper.joint_names
        self._closed_at, self._per_m = rig.gripper.closed_at, rig.gripper.travel_per_m
        if urdf:
            described = Urdf(urdf, rig.arm.base_frame)
            spec, self._mimics = described.spec, described.mimics
        else:
            spec = mujoco.MjSpec()
            spec.compiler.degree = False
            spec.visual.quality.numslices, spec.visual.quality.numstacks = 16, 6
            add_robot(spec, rig, {}, 1.0)
            self._arm = tuple(f"joint{n}" for n in range(7))
            self._fingers = tuple(f"{side}_finger" for side in FINGERS)
            self._closed_at, self._per_m = 0.0, 1.0
        self._joints = [joint.name for joint in spec.joints]
        if missing := [name for name in self._arm if name not in self._joints]:
            raise unknown(f"joint in {urdf} for arm.joint_names", missing[0], self._joints)
        spec.visual.quality.offsamples = spec.visual.quality.shadowsize = 0
        self._model = spec.compile()
        self._data, self._renderer = mujoco.MjData(self._model), Renderer(self._model, size)

    def depth(self, sample: Sample, pose: np.ndarray, k: np.ndarray, size: Size) -> np.ndarray:
        """Metres along the optical axis of a camera at `pose`; 0 beside the arm."""
        width_m = self._rig.gripper.max_width_m if sample.gripper_m is None else sample.gripper_m
        travel = (self._closed_at + width_m * self._per_m) / len(self._fingers)
        values = dict(zip(self._arm, sample.joints or (), strict=True))
        values |= dict.fromkeys(self._fingers, travel)
        for name, (leader, factor, offset) in self._mimics.items():
            values.setdefault(name, values.get(leader, 0.0) * factor + offset)
        for name in self._joints:
            self._data.joint(name).qpos = values.get(name, 0.0)
        mujoco.mj_kinematics(self._model, self._data)
        self._renderer.show(self._model, self._data, "subjects")
        depth = np.empty(size[::-1], np.float32)
        self._renderer.picture(pose, k, size, depth)
        return (NEAR_M * FAR_M / (FAR_M - depth * (FAR_M - NEAR_M)) * (depth < 1))[::-1]
