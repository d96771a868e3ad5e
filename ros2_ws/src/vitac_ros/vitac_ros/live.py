"""A rig's steps as they close, from the same aligner and codec that read episodes."""

import time
from collections.abc import Iterable

from rclpy.node import Node

from vitac_ros.intake import Intake
from vitac_wm.episodes import Observation, Step
from vitac_wm.episodes.align import Aligner
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS

# Steps older than this are of no use to anything live, and are skipped undecoded.
OLDEST_STEP_NS = SECOND_NS


class LiveSteps:
    """`latest` holds the last message on each of `other_topics`."""

    def __init__(self, node: Node, rig: Rig, other_topics: Iterable[str] = ()) -> None:
        self._rig, self._aligner, self._codec = rig, Aligner(rig), StepCodec(rig)
        self._others = {rig.resolve(topic) for topic in other_topics}
        own = {c.topic for c in channels(rig) if not c.name.startswith("requested_")}
        self._intake = Intake(node, rig, own | self._others)
        self._next = rig.first_step_from(time.time_ns())
        self.latest: dict[str, Message] = {}

    def poll(self) -> list[Step]:
        """The steps that have closed since the last call."""
        recent = self._rig.first_step_from(
            time.time_ns() - OLDEST_STEP_NS - self._rig.step_delay_ns
        )
        if self._next < recent:
            self._next = recent
            self._aligner.skip_to(recent)
        for message in self._intake.drain():
            self._aligner.add(message)
            if message.topic in self._others:
                self.latest[message.topic] = message
        steps = []
        while self._aligner.deadline_ns(self._next) <= self._intake.drained_ns:
            steps.append(self._codec.decode(self._aligner.close(self._next)))
            self._next += 1
        return steps

    def wait(self) -> list[Step]:
        """At least one step."""
        while not (steps := self.poll()):
            sleep_until(self._aligner.deadline_ns(self._next))
        return steps

    def lacks(self, observation: Observation) -> list[str]:
        """What a step is missing of the rig's required streams and state."""
        required = (role for role, stream in self._rig.streams.items() if stream.required)
        missing = [role for role in required if role not in observation.images]
        return missing if observation.state else [*missing, "robot state"]


def sleep_until(time_ns: int) -> None:
    time.sleep(max(0.0, (time_ns - time.time_ns()) / SECOND_NS))
