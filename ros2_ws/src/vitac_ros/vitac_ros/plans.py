"""A policy's chunk as a standard message, published before it is executed."""

from collections.abc import Sequence

from pydantic import BaseModel

from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.policies.pauses import PLAN_TOPIC
from vitac_wm.rig import Rig

PLAN = "trajectory_msgs/msg/MultiDOFJointTrajectory"


class Trial(BaseModel):
    """The policy's word as a rollout starts, when its first chunk is ready, and as it ends."""

    first_ns: int  # the step of its first observation
    max_steps: int
    instruction: str
    pause_steps: int | None = None  # the median so far, of all trials
    running: bool = True


def encode_plan(rig: Rig, chunk: Sequence[Action], after_ns: int) -> Message:
    """The stamp is the step that the first action follows. The gripper's width is along its y."""
    points = [
        codec.build(
            f"{PLAN}Point",
            [codec.transform(a.base_T_tool), codec.transform(poses.from_rpy((0, a.gripper_m, 0)))],
            [],
            [],
            codec.build("builtin_interfaces/msg/Duration", *divmod(rig.step_time_ns(n), 10**9)),
        )
        for n, a in enumerate(chunk, 1)
    ]
    stamped = codec.header(after_ns, rig.arm.base_frame)
    data = codec.serialise(PLAN, stamped, [rig.arm.tool_frame, "gripper"], points)
    return Message(rig.resolve(PLAN_TOPIC), PLAN, data, after_ns)


def decode_plan(message: Message) -> list[Action]:
    pairs = (point.transforms for point in codec.deserialise(message).points)
    return [
        Action(codec.pose_of(tool.translation, tool.rotation), gripper.translation.y)
        for tool, gripper in pairs
    ]
