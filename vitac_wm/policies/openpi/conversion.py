"""Observations into a served policy's requests, and its rows of numbers into actions."""

import math
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from vitac_wm.episodes import Observation
from vitac_wm.episodes.policy_io import STATE_AND_ACTION_NAMES, ActionSpace, tile_touch
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.images import fit_image
from vitac_wm.model.config import ModelConfig
from vitac_wm.policies.openpi import wire
from vitac_wm.policies.openpi.settings import (
    DROID_RATE_HZ,
    GRIPPER,
    JOINTS,
    PROMPT,
    RENAME,
    STATE,
    TILED,
    Settings,
)
from vitac_wm.rig import Rig
from vitac_wm.rollout import Chunk

# Joint angles and joint steps are both 8 numbers, and offsets look like poses. A reply beyond
# these bounds is taken to be in another action space.
FIRST_TARGET_WITHIN_M, FIRST_TARGET_WITHIN_RAD = 0.2, 0.7
LARGEST_JOINT_STEP = 1.5
GRIPPER_OVERSHOOT = 0.5  # of its travel
SKEWEST_AXES = 0.5
SAME_SHAPE_WITHIN = 0.02


class Conversion:
    def __init__(self, settings: Settings, rig: Rig) -> None:
        self._settings, self._rig, self._is_droid = settings, rig, settings.keys == "droid"
        self._space, self.keys = ActionSpace(str(settings.actions), rig), settings.key_of_part(rig)
        self.width = len(STATE_AND_ACTION_NAMES[self._space.name][1])
        self._tactile = [role for role, s in rig.streams.items() if s.kind == "tactile"]
        tiled = self._tactile if TILED in self.keys else []
        self.roles = [role for role in rig.streams if role in self.keys or role in tiled]

    def check_fits(self, model_config: ModelConfig | None) -> None:
        rig, settings = self._rig, self._settings
        rate_hz = settings.rate_hz or (DROID_RATE_HZ if self._is_droid else rig.rate_hz)
        if not math.isclose(rate_hz, rig.rate_hz, rel_tol=0.01):
            raise VitacError(f"the policy acts at {rate_hz:g} Hz, but the rig at {rig.rate_hz:g}")
        if self._space.needs_joints and not rig.arm.joints:
            raise VitacError(f"actions={settings.actions} needs arm.joints, which the rig lacks")
        if JOINTS in self.keys and not self._space.needs_joints:
            raise VitacError(f"with actions=pose there is no {RENAME}{JOINTS}; use {RENAME}{STATE}")
        if model_config:
            for role in self.roles:
                self._check_imagined(role, model_config)

    def _check_imagined(self, role: str, model_config: ModelConfig) -> None:
        if role not in model_config.streams:
            raise VitacError(
                f"the policy is sent {role}, but the model imagines only "
                f"{', '.join(model_config.streams)}; if it does without, add ,{RENAME}{role}= "
                "or ,touch=none to its address"
            )
        size = self._settings.camera_size or self._rig.streams[role].stored_size
        width, height = model_config.streams[role].size
        if role in self._tactile or not size:
            return
        if not math.isclose(size[0] / size[1], width / height, rel_tol=SAME_SHAPE_WITHIN):
            raise VitacError(
                f"the policy sees {role} at {size[0]}x{size[1]}, but the model crops it to the "
                f"shape of {width}x{height}; export with a --camera-size of that shape, and give "
                "the address the same camera_size"
            )

    def request(self, observation: Observation) -> dict[str, Any]:
        missing = [role for role in self.roles if role not in observation.images]
        if missing or not observation.state:
            raise VitacError(f"the policy needs {', '.join(missing) or 'the state'} at every step")
        images, size = observation.images, self._settings.camera_size
        # DROID's gripper runs from 0 (open) to 1 (closed), whatever its arm's actions are.
        space = ActionSpace("joint-steps", self._rig) if self._is_droid else self._space
        state = space.state_vector(observation.state)
        parts: dict[str, Any] = {STATE: state, JOINTS: state[:-1], GRIPPER: state[-1:]}
        for role in self.roles:
            is_camera = role not in self._tactile
            parts[role] = fit_image(images[role], size) if size and is_camera else images[role]
        if TILED in self.keys:
            parts[TILED] = tile_touch(images, self._tactile)
        if observation.instruction:  # without one, the server's default prompt counts
            parts[PROMPT] = observation.instruction
        return {key: parts[part] for part, key in self.keys.items() if part in parts}

    def whole_request(self, observation: Observation) -> dict[str, Any]:
        """For our own server, whose policy sees all that it would see in this process."""
        assert observation.state
        images = {
            key: observation.images[r] for r, key in self.keys.items() if r in observation.images
        }
        return images | {
            PROMPT: observation.instruction,
            wire.STATE: {k: v for k, v in asdict(observation.state).items() if v is not None},
            wire.STEP: observation.step,
            wire.TIME: observation.time_ns,
        }

    def check_plausible(self, rows: np.ndarray, state: RobotState) -> None:
        with np.errstate(all="ignore"):
            reason = self._implausible(rows, state)
        if reason:
            raise VitacError(f"{reason}; was the policy trained for actions={self._space.name}?")

    def _implausible(self, rows: np.ndarray, state: RobotState) -> str | None:
        is_share = self._is_droid or self._space.name == "joint-steps"
        travel = 1.0 if is_share else self._rig.gripper.max_width_m
        if np.abs(rows[:, -1] / travel - 0.5).max() > 0.5 + GRIPPER_OVERSHOOT:
            return f"a gripper value is far outside 0 to {travel:g}"
        if self._space.name == "joint-steps":
            largest = np.abs(rows[:, :-1]).max()
            return f"a joint step is {largest:.2g}" if largest > LARGEST_JOINT_STEP else None
        if self._space.name == "pose":
            axes = rows[:, 3:9].reshape(-1, 2, 3)
            if not np.abs(axes @ axes.transpose(0, 2, 1) - np.eye(2)).max() < SKEWEST_AXES:
                return "a pose's axes are no rotation"
        first = self._space.action(rows[0], state)
        offset = poses.invert(state.base_T_tool) @ first.base_T_tool
        metres, radians = np.linalg.norm(offset[:3, 3]), np.linalg.norm(poses.rotvec(offset))
        if first.joints is not None:
            radians = np.abs(first.joints - state.joints).max()
        if metres <= FIRST_TARGET_WITHIN_M and radians <= FIRST_TARGET_WITHIN_RAD:
            return None
        return f"its first target is {metres:.2g} m and {radians:.2g} rad from the arm"

    def chunk(self, rows: np.ndarray, state: RobotState) -> Chunk:
        if self._space.name != "joint-steps":
            return [self._action(row, state) for row in rows]
        # Each step counts from the joints measured then. The arm lags its target, so adding the
        # steps up beforehand would overshoot, and counting all from now would fall short.
        return [partial(self._action, row) for row in rows]

    def _action(self, row: np.ndarray, state: RobotState) -> Action:
        if not self._is_droid:
            return self._space.action(row, state)
        # As openpi's own DROID loop does: the gripper is open or shut, and a step is at most 1.
        is_shut = float(row[-1] > 0.5)
        if self._space.name == "joint-steps":
            return self._space.action(np.append(row[:-1].clip(-1, 1), is_shut), state)
        width_m = (1 - is_shut) * self._rig.gripper.max_width_m
        return self._space.action(np.append(row[:-1], width_m), state)
