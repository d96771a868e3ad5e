"""The twin as an environment: it starts from a seed or a saved start, and executes actions."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from vitac_bringup.gate import Gate
from vitac_bringup.twin.cameras import Camera
from vitac_bringup.twin.options import CameraOptions, SceneOptions, TactileOptions
from vitac_bringup.twin.physics import Physics
from vitac_bringup.twin.rendering import Renderer
from vitac_bringup.twin.scene import build_model
from vitac_bringup.twin.start import DOWN, Region, Start, random_for
from vitac_bringup.twin.tasks import task_named
from vitac_bringup.twin.touch import TactileSensor
from vitac_wm.episodes import Observation, Outcome, Step
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import Rig
from vitac_wm.rig.yaml_file import parse_options

TOOL_START = Region((0.5, 0.02, 0.0), spread=(0.03, 0.04, 0.25))
OPEN_M = 0.072


class Twin:
    physics: Physics
    gate: Gate
    target: Action
    start: Start

    def __init__(self, rig: Rig, task: str) -> None:
        if rig.arm.driver != "twin":
            raise VitacError(f"rig {rig.name!r} has no twin; give `twin`, or set arm.driver: twin")
        self.rig, self.task_name, self._task_type = rig, task, task_named(task)
        self.options = parse_options(SceneOptions, rig.arm.options, "arm")
        for key in self.options.meshes:
            task_named(key.partition("/")[0])
        self.cameras: dict[str, Camera] = {}
        self.gels: dict[str, TactileSensor] = {}
        for role, stream in rig.streams.items():
            if stream.driver != "twin":
                raise unknown(f"driver for the twin's {role}", str(stream.driver), ["twin"])
            if stream.kind == "tactile":
                touch = parse_options(TactileOptions, stream.options, f"streams.{role}")
                self.gels[role] = TactileSensor(role, stream, touch)
            else:
                lens = parse_options(CameraOptions, stream.options, f"streams.{role}")
                self.cameras[role] = Camera(role, stream, lens, self.options.backdrop)
        self._sensors: dict[str, Camera | TactileSensor] = {**self.cameras, **self.gels}
        self._renderer: Renderer | None = None
        self._noise_banks: dict[str, np.ndarray] = {}

    def draw_start(self, seed: int) -> Start:
        rng = random_for("start", self.task_name, seed)
        placements = {name: region.draw(rng) for name, region in self._task_type.regions.items()}
        x, y, yaw = TOOL_START.draw(rng)
        tool = poses.from_rpy((x, y, rng.uniform(0.11, 0.14)), (0, 0, yaw)) @ DOWN
        flange = tool @ poses.invert(self.rig.arm.flange_T_tool.matrix)
        # A gripper mounted half a turn round is reached with the last joint turned the other way.
        for guess in (kinematics.HOME, np.append(kinematics.HOME[:6], -2.0)):
            if (joints := kinematics.inverse(flange, guess)) is not None:
                break
        else:
            raise VitacError("with this arm.flange_T_tool the twin cannot reach its table")
        return Start(task=self.task_name, seed=seed, joints=tuple(joints), placements=placements)

    def reset(self, start: Start | int) -> Observation:
        """All that follows depends only on the actions and this start, or the seed for one."""
        self.start = start if isinstance(start, Start) else self.draw_start(int(start))
        self.task = self._task_type()
        gels = {str(sensor.finger): sensor.options for sensor in self.gels.values()}
        model = build_model(self.rig, self.options, gels, self.task, self.start)
        self.physics = Physics(model, self.start.joints, min(OPEN_M, self.rig.gripper.max_width_m))
        self.gate = Gate(self.rig.limits, self.physics.state())
        self.target = self.gate.applied
        self._rng = random_for("noise", self.task_name, self.start.seed)
        for camera in self.cameras.values():
            camera.remount(self.options.randomise, self._rng)
        # Meshes change with the objects' size; without them, one renderer serves every episode.
        if self._renderer is None or model.nmesh:
            sizes = [(1, 1), *(sensor.drawn_size for sensor in self._sensors.values())]
            self._renderer = None
            self._renderer = Renderer(model, tuple(np.max(sizes, axis=0)))
        first = self.observe()
        if self.start.redraw:
            self._rng = self.start.redrawn("noise")
        return first

    def advance(self) -> None:
        """One period towards the target, which a gate has set."""
        self.physics.advance(self.target, 1 / self.rig.rate_hz)
        if not self.options.board:
            self.task.update(self.physics)

    def observe(self) -> Observation:
        assert self._renderer
        images = {
            role: self._add_noise(role, sensor.capture(self.physics, self._renderer))
            for role, sensor in self._sensors.items()
        }
        instruction = self.rig.task(self.task_name).instruction
        return Observation(images, self.reported_state(), instruction=instruction)

    def reported_state(self) -> RobotState:
        """Like a real arm's, the error depends on the joints, so waiting does not average it."""
        state, (metres, radians) = self.physics.state(), self.options.pose_noise
        if not (metres or radians):
            return state
        waves = np.random.default_rng(self.start.seed).normal(0, 8, (13, 8))
        error = np.sqrt(2) * np.sin(waves @ np.append(self.physics.data.qpos[:7], 1))
        pose = state.base_T_tool @ poses.from_rotvec(metres * error[:3], radians * error[3:6])
        return replace(state, base_T_tool=pose, joints=state.joints + radians / 2 * error[6:])

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        steps = []
        for requested in chunk[:count]:
            self.target = self.gate.admit(requested, self.physics.state())
            self.advance()
            steps.append(Step(self.observe(), requested, self.target))
        return steps

    def sites(self) -> dict[str, np.ndarray]:
        """The true poses of the task's named frames: for the expert, never for a learned model."""
        return self.physics.sites()

    def untouched_frames(self, role: str, count: int = 5) -> list[np.ndarray]:
        return [self._add_noise(role, self.gels[role].untouched) for _ in range(count)]

    def outcome(self) -> Outcome | None:
        if self.options.board:
            return None
        return "success" if self.task.succeeded(self.physics) else "failure"

    def _add_noise(self, role: str, image: np.ndarray) -> np.ndarray:
        """A random stretch of noise drawn once; drawing it afresh takes longer than rendering."""
        if role not in self._noise_banks:
            level = self._sensors[role].options.noise
            drawn = np.random.default_rng(0).normal(0, level, image.size + 200_000)
            self._noise_banks[role] = drawn.round().astype(np.int16)
        noise = self._noise_banks[role][self._rng.integers(200_000) :][: image.size]
        return cv2.add(image, noise.reshape(image.shape), dtype=cv2.CV_8U)
