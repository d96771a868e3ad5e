"""FACTR's own YAML file, and the rig's options that point to it."""

from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, ValidationError

from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry.limits import Vector7
from vitac_wm.rig import Rig
from vitac_wm.rig.faults import describe_fault
from vitac_wm.rig.schema import Section
from vitac_wm.rig.yaml_file import MAX_FILE_BYTES, parse_options

EIGHT = Field(min_length=8, max_length=8)
Gain = NonNegativeFloat


class LeaderOptions(Section):
    config: Path
    port: str | None = None  # by default the file's
    trigger_rests: Literal["open", "closed"] = "open"


class _Part(BaseModel):
    """FACTR's files hold keys for other programs too."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Servos(_Part):
    dynamixel_port: str
    servo_types: Annotated[tuple[Literal["XC330_T288_T", "XM430_W210_T"], ...], EIGHT]
    joint_signs: Annotated[tuple[Literal[1, -1], ...], EIGHT]


class Initialization(_Part):
    calibration_joint_pos: Vector7


class ArmTeleop(_Part):
    leader_urdf: str
    arm_joint_limits_min: Vector7
    arm_joint_limits_max: Vector7
    arm_joint_limits_safety_margin: NonNegativeFloat
    initialization: Initialization


class GripperTeleop(_Part):
    actuation_range: PositiveFloat


class Gravity(_Part):
    enable: bool
    gain: Gain


class Friction(_Part):
    enable_speed: NonNegativeFloat
    gain: Gain


class Spring(_Part):
    kp: Gain
    kd: Gain


class NullSpace(Spring):
    null_space_joint_target: tuple[float, ...] = Field(min_length=7, max_length=8)


class TorqueFeedback(Gravity):
    damping: Gain
    motor_scalar: PositiveFloat


class GripperFeedback(_Part):
    enable: bool
    gain: PositiveFloat = 0.2833
    ema_beta: float = Field(0.95, ge=0, lt=1)


class Gains(_Part):
    frequency: float = Field(ge=200, le=1000)
    gravity_comp: Gravity
    static_friction_comp: Friction
    null_space_regulation: NullSpace
    joint_limit_barrier: Spring
    torque_feedback: TorqueFeedback
    gripper_feedback: GripperFeedback


class Factr(_Part):
    dynamixel: Servos
    arm_teleop: ArmTeleop
    gripper_teleop: GripperTeleop
    controller: Gains
    # Filled in from the rig:
    port: Path = Path()
    urdf: Path = Path()
    rests_open: bool = True


def read_factr(rig: Rig) -> Factr:
    if not rig.leader or rig.leader.driver != "factr":
        raise unknown("leader.driver", str(rig.leader and rig.leader.driver), ["factr"])
    options = parse_options(LeaderOptions, rig.leader.options, "leader")
    path = options.config.expanduser()
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise VitacError(f"leader.options.config: {path} is not FACTR's YAML file")
    try:
        factr = Factr.model_validate(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        raise VitacError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except ValidationError as invalid:
        raise VitacError(f"{path}: {describe_fault(Factr, invalid)[1]}") from None
    name = factr.arm_teleop.leader_urdf
    places = path.parent / name, path.parent.parent / "urdf" / name
    if not (urdf := next(filter(Path.is_file, places), None)):
        raise VitacError(f"the leader's URDF is at neither {places[0]} nor {places[1]}")
    port = Path("/dev/serial/by-id", options.port or factr.dynamixel.dynamixel_port)
    rests_open = options.trigger_rests == "open"
    return factr.model_copy(update={"port": port, "urdf": urdf, "rests_open": rests_open})
