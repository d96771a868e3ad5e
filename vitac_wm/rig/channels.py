"""A rig's topics as one flat list, with the timing that aligning and monitoring need."""

from dataclasses import dataclass
from typing import Literal

from vitac_wm.rig.schema import SECOND_NS, Rig, Topic

Kind = Literal["image", "joints", "pose", "wrench", "gripper"]

# Over half a period, so that jitter is no gap; under a whole one, so that a lost step is.
TOLERANCE_IN_PERIODS = 0.75


@dataclass(frozen=True)
class Channel:
    """One quantity on one topic. Arm and gripper may be two channels of the same topic."""

    name: str  # a stream's role, a kind, or a kind after `requested_` or `applied_`
    kind: Kind
    topic: str
    joint_names: tuple[str, ...] = ()
    is_command: bool = False
    required: bool = False
    rate_hz: float | None = None
    latency_ns: int = 0
    tolerance_ns: int = 0
    trusts_stamp: bool = True


def channels(rig: Rig) -> list[Channel]:
    names = {"joints": rig.arm.joint_names, "gripper": rig.gripper.joint_names}

    def measured(name: str, kind: Kind, source: Topic, stored_hz: float | None = None) -> Channel:
        slowest_hz = min(hz for hz in (source.rate_hz, stored_hz, rig.rate_hz) if hz)
        return Channel(
            name,
            kind,
            rig.resolve(source.topic),
            names.get(kind, ()),
            required=source.required,
            rate_hz=source.rate_hz,
            latency_ns=round(source.latency_s * SECOND_NS),
            tolerance_ns=round(
                (source.tolerance_s or TOLERANCE_IN_PERIODS / slowest_hz) * SECOND_NS
            ),
            trusts_stamp=source.clock == "stamp",
        )

    state: dict[Kind, Topic | None] = {
        "joints": rig.arm.joints,
        "pose": rig.arm.pose,
        "wrench": rig.arm.wrench,
        "gripper": rig.gripper.state,
    }
    return [
        *(measured(role, "image", s, s.store.rate_hz) for role, s in rig.streams.items()),
        *(measured(kind, kind, source) for kind, source in state.items() if source),
        *(
            Channel(f"{stage}_{kind}", kind, rig.resolve(topic), names.get(kind, ()), True)
            for stage, topics in rig.commands
            for kind, topic in topics
            if topic
        ),
    ]


def gate_name(rig: Rig, name: str) -> str:
    """A topic or service of the gate. The twin's differ, even in a real arm's namespace."""
    return rig.resolve(f"{'twin_gate' if rig.arm.driver == 'twin' else 'gate'}/{name}")


def gate_record(rig: Rig) -> list[str]:
    """What episodes keep of the gate: its status with the controller, and the external torques."""
    return [gate_name(rig, "status"), rig.resolve("external_torques")] if rig.arm.driver else []
