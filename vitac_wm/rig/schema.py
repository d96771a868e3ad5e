"""What a rig file may say. Every episode embeds it, so a change here is a format change."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from vitac_wm.errors import unknown
from vitac_wm.geometry import poses
from vitac_wm.geometry.images import Size
from vitac_wm.geometry.limits import Limits, Vector3, Vector7

RIG_VERSION = 1
MAX_IMAGE_SIDE = 8192
SECOND_NS = 1_000_000_000
ROLE_PATTERN = r"^[a-z][a-z0-9_]*$"
TOPIC_PATTERN = r"^/?[A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*$"

Side = Annotated[int, Field(gt=0, le=MAX_IMAGE_SIDE)]
Role = Annotated[str, Field(pattern=ROLE_PATTERN)]
TopicName = Annotated[str, Field(pattern=TOPIC_PATTERN)]
StreamKind = Literal["camera", "tactile"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Transform(Section):
    translation: Vector3 = (0.0, 0.0, 0.0)
    quaternion: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 1.0)

    @field_validator("quaternion")
    @classmethod
    def _unit(cls, quaternion: tuple[float, ...]) -> tuple[float, ...]:
        if abs(np.linalg.norm(quaternion) - 1) > 0.01:
            raise ValueError("a quaternion (x, y, z, w) must have length 1")
        return quaternion

    @property
    def matrix(self) -> np.ndarray:
        return poses.from_quaternion(self.translation, self.quaternion)

    @classmethod
    def of(cls, pose: np.ndarray) -> "Transform":
        return cls(translation=pose[:3, 3].tolist(), quaternion=poses.quaternion(pose).tolist())


class Topic(Section):
    """A topic and its timing. In a file, the bare name will do."""

    topic: TopicName
    rate_hz: PositiveFloat | None = None
    latency_s: float = Field(0.0, ge=-1.0, le=1.0)
    tolerance_s: PositiveFloat | None = None
    clock: Literal["stamp", "receive"] = "stamp"
    required: bool = True

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"topic": value} if isinstance(value, str) else value


class Device(Section):
    """Without a driver, someone else publishes the device's topics."""

    driver: str | None = None
    options: dict[str, Any] = {}


class Intrinsics(Section):
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 5

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @classmethod
    def of(cls, k: np.ndarray, distortion: Any) -> "Intrinsics":
        terms = np.ravel(distortion).tolist()
        return cls(fx=k[0, 0], fy=k[1, 1], cx=k[0, 2], cy=k[1, 2], distortion=terms)


class Reduction(Section):
    """What to give up when storing a stream. By default, nothing."""

    crop: tuple[NonNegativeInt, NonNegativeInt, Side, Side] | None = None
    size: tuple[Side, Side] | None = None
    rate_hz: PositiveFloat | None = None
    jpeg_quality: int | None = Field(None, ge=1, le=100)


class RootFrame(Section):
    """The top of a camera driver's own frames. Its optical frame has a parent there already."""

    frame: str
    root_T_camera: Transform


class Provenance(Section):
    """Where a calibrated value comes from, and how good it is."""

    method: Literal["board", "markerless", "easy_handeye2", "motion", "taps"]
    date: AwareDatetime
    quality: dict[str, float] = {}


class Stream(Topic, Device):
    kind: StreamKind = "camera"
    size: tuple[Side, Side] | None = None
    intrinsics: Intrinsics | None = None
    parent: Literal["base", "tool"] = "base"
    parent_T_camera: Transform | None = None
    root: RootFrame | None = None
    calibrated: dict[Literal["pose", "latency"], Provenance] = {}
    store: Reduction = Reduction()

    @property
    def stored_size(self) -> Size | None:
        """`size` and `intrinsics` describe what the camera publishes; this is what is recorded."""
        return self.store.size or (self.store.crop[2:] if self.store.crop else self.size)


class Controller(Section):
    mode: Literal["cartesian_impedance", "joint_impedance", "position"]
    stiffness: tuple[PositiveFloat, ...] = ()


class Arm(Device):
    joint_names: tuple[str, ...] = Field(
        tuple(f"panda_joint{n}" for n in range(1, 8)), min_length=7, max_length=7
    )
    base_frame: str = "panda_link0"
    tool_frame: str = "tool"
    flange_T_tool: Transform = Transform()
    controller: Controller | None = None
    joints: Topic | None = None
    pose: Topic | None = None
    wrench: Topic | None = None


class Gripper(Device):
    """The named joints' positions add up to `closed_at` when shut and `open_at` when open."""

    state: Topic | None = None
    joint_names: tuple[str, ...] = Field(("gripper_width",), min_length=1)
    max_width_m: PositiveFloat = 0.085
    closed_at: float = 0.0
    open_at: float | None = None

    @model_validator(mode="after")
    def _has_travel(self) -> "Gripper":
        if self.travel_per_m == 0:
            raise ValueError("open_at and closed_at must differ")
        return self

    @property
    def travel_per_m(self) -> float:
        open_at = self.max_width_m if self.open_at is None else self.open_at
        return (open_at - self.closed_at) / self.max_width_m


class CommandTopics(Section):
    pose: TopicName | None = None
    joints: TopicName | None = None
    gripper: TopicName | None = None


class Commands(Section):
    requested: CommandTopics = CommandTopics()
    applied: CommandTopics = CommandTopics()


class Task(Section):
    instruction: str = ""
    time_limit_s: PositiveFloat = 60.0
    start_joints_rad: Vector7 | None = None


class Rig(Section):
    version: int = RIG_VERSION
    name: str = "rig"
    rate_hz: float = Field(15.0, ge=1, le=1000)
    step_delay_s: NonNegativeFloat = Field(0.1, le=5)
    namespace: TopicName = "/vitac"
    discovery: Literal["localhost", "world_model", "subnet"] = "localhost"
    arm: Arm = Arm()
    gripper: Gripper = Gripper()
    leader: Device | None = None
    commands: Commands = Commands()
    streams: dict[Role, Stream] = {}
    extra_topics: tuple[TopicName, ...] = ()
    limits: Limits = Limits()
    tasks: dict[str, Task] = {}

    @field_validator("version")
    @classmethod
    def _known_version(cls, version: int) -> int:
        if version != RIG_VERSION:
            raise ValueError(f"this ViTac reads rig version {RIG_VERSION}, not {version}")
        return version

    @field_validator("streams", mode="before")
    @classmethod
    def _kind_from_role(cls, streams: Any) -> Any:
        if not isinstance(streams, dict):
            return streams
        spelt_out = {r: {"topic": s} if isinstance(s, str) else s for r, s in streams.items()}
        return {
            role: {"kind": "tactile", **stream}
            if isinstance(stream, dict) and role.startswith("tactile")
            else stream
            for role, stream in spelt_out.items()
        }

    @field_validator("streams")
    @classmethod
    def _roles_are_free(cls, streams: dict[str, Stream]) -> dict[str, Stream]:
        for role in streams:
            if role.removeprefix("requested_").removeprefix("applied_") in STATE_NAMES:
                raise ValueError(f"{role!r} names robot state; give the stream another role")
        return streams

    def resolve(self, name: str) -> str:
        """A topic's or service's full name: one without a leading slash is in the namespace."""
        return name if name.startswith("/") else f"/{self.namespace.lstrip('/')}/{name}"

    def task(self, name: str) -> Task:
        """On hardware and in imports a task is any name. The twin has only those it lists."""
        if self.arm.driver == "twin" and name not in self.tasks:
            raise unknown("twin task", name, self.tasks)
        return self.tasks.get(name, Task())

    def max_steps(self, task: str) -> int:
        """The task's one time limit, real or imagined."""
        return round(self.task(task).time_limit_s * self.rate_hz)

    @property
    def step_delay_ns(self) -> int:
        return round(self.step_delay_s * SECOND_NS)

    # Whole numbers throughout: a float cannot hold nanoseconds since 1970.
    def step_time_ns(self, step: int) -> int:
        return step * SECOND_NS * 1000 // round(self.rate_hz * 1000)

    def first_step_from(self, time_ns: int) -> int:
        """The first step whose time is not before `time_ns`."""
        return -(-time_ns * round(self.rate_hz * 1000) // (SECOND_NS * 1000))


STATE_NAMES = ("joints", "pose", "wrench", "gripper", "state")


def standard_rig(name: str, rate_hz: float, sizes: Mapping[str, Size], **changes: Any) -> Rig:
    """A rig with ViTac's usual topics, for data that comes as arrays and not as messages."""
    commands = {
        stage: {part: f"{stage}/{part}" for part in ("pose", "joints", "gripper")}
        for stage in ("requested", "applied")
    }
    return Rig.model_validate(
        {
            "name": name,
            "rate_hz": rate_hz,
            "step_delay_s": 0.0,
            "arm": {"joints": "joint_states", "pose": "tool_pose", "wrench": "wrench"},
            "gripper": {"state": "gripper/joint_states"},
            "commands": commands,
            "streams": {r: {"topic": f"{r}/image_raw", "size": s} for r, s in sizes.items()},
            **changes,
        }
    )
