"""What is imagined, on standard topics for the recorder, the console, RViz and Foxglove."""

from collections.abc import Sequence

from rclpy.node import Node

from vitac_ros import topics
from vitac_ros.compare.packets import StepErrors
from vitac_ros.outlet import Outlet
from vitac_wm.episodes import Step, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import optical_frame
from vitac_wm.rig import Rig

FLOAT, FLAG, POSES = "std_msgs/msg/Float32", "std_msgs/msg/Bool", "geometry_msgs/msg/PoseArray"


def recorded_outputs(rig: Rig) -> list[str]:
    """What a real episode keeps. Free rollouts become episodes of their own."""
    return [*map(topics.imagined_topic, rig.streams), topics.ERRORS]


class Outputs:
    def __init__(self, node: Node, rig: Rig) -> None:
        self._rig, self._outlet = rig, Outlet(node)
        runs = topics.SHADOW, *topics.FREE
        self._types = {
            **{
                topics.imagined_topic(role, run): codec.IMAGE
                for role in rig.streams
                for run in runs
            },
            **{topics.error_topic(role): FLOAT for role in rig.streams},
            topics.ERRORS: codec.TEXT,
            topics.SURPRISE: FLAG,
            topics.IMAGINED_POSES: POSES,
        }
        for topic, type_name in self._types.items():
            self._outlet.declare(rig.resolve(topic), type_name)

    @property
    def are_heard(self) -> bool:
        return all(
            self._outlet.subscribers(self._rig.resolve(t)) for t in recorded_outputs(self._rig)
        )

    def frames(self, run: str, step: Step, number: int) -> None:
        """Stamped as the rig's step that they stand for, whatever the model's own clock says."""
        time_ns = self._rig.step_time_ns(number)
        for role, image in step.observation.images.items():
            data = codec.encode_image(image, time_ns, optical_frame(role))
            self._publish(topics.imagined_topic(role, run), data)

    def poses(self, steps: Sequence[Step], time_ns: int) -> None:
        states = filter(None, (step.observation.state for step in steps))
        poses = [
            codec.build(
                "geometry_msgs/msg/Pose",
                codec.build("geometry_msgs/msg/Point", *state.base_T_tool[:3, 3]),
                codec.transform(state.base_T_tool).rotation,
            )
            for state in states
        ]
        header = codec.header(time_ns, self._rig.arm.base_frame)
        self._publish(topics.IMAGINED_POSES, codec.serialise(POSES, header, poses))

    def errors(self, step: StepErrors) -> None:
        self._publish(topics.ERRORS, codec.serialise(codec.TEXT, step.model_dump_json()))
        for role, error in step.errors.items():
            self._publish(topics.error_topic(role), codec.serialise(FLOAT, error))
        if step.level is not None:
            self._publish(topics.SURPRISE, codec.serialise(FLAG, bool(step.reason)))

    def _publish(self, topic: str, data: bytes) -> None:
        if type_name := self._types.get(topic):
            self._outlet.publish([Message(self._rig.resolve(topic), type_name, data, 0)])
