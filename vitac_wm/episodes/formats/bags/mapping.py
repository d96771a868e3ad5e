"""Checks that a rig file fits a bag, and says which of the bag's topics go into episodes."""

from collections import defaultdict
from contextlib import suppress

import numpy as np

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import RecordingAligner, Selection
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.formats.bags.reading import Bag
from vitac_wm.episodes.formats.bags.units import Units
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.episodes.writer import STATIC_TRANSFORMS, TopicInfo
from vitac_wm.errors import VitacError, unknown
from vitac_wm.progress import say
from vitac_wm.rig import Channel, Rig, channels
from vitac_wm.rig.schema import SECOND_NS, Commands

# Latched, but a log and no state.
LOG_TOPIC = "/rosout"


def fitted_rig(rig: Rig, bag: Bag) -> Rig:
    """The rig without command topics that the bag lacks, so that none is taken for a held one."""
    every = channels(rig)
    if not any(not channel.is_command for channel in every):
        raise VitacError(f"the rig names no stream or state topic; {topics_line(bag)}")
    absent = [channel for channel in every if channel.topic not in bag.traffic]
    arm_commands = [
        channel for channel in every if channel.is_command and channel.kind != "gripper"
    ]
    uncommanded = all(channel in absent for channel in arm_commands)
    for channel in absent:
        if channel.required or (uncommanded and channel in arm_commands):
            fault = unknown(f"topic for {channel.name}:", channel.topic, bag.traffic)
            raise VitacError(f"{bag.path}: {fault}")
    extras = {rig.resolve(topic) for topic in rig.extra_topics} - bag.traffic.keys()
    if lacking := sorted(extras | {channel.topic for channel in absent}):
        say(f"{bag.path} has nothing on {', '.join(lacking)}; {topics_line(bag)}")
    if not (rig.arm.joints or rig.arm.pose):
        say("the rig names no `arm.joints` or `arm.pose`, which training needs")
    commands = {
        stage: {kind: topic for kind, topic in topics if topic and rig.resolve(topic) in bag.topics}
        for stage, topics in rig.commands
    }
    return rig.model_copy(update={"commands": Commands.model_validate(commands)})


def topics_line(bag: Bag) -> str:
    listed = (f"{name} ({bag.topics[name].type})" for name in sorted(bag.traffic))
    return f"its topics: {', '.join(listed) or 'none'}"


def kept_topics(rig: Rig, bag: Bag) -> dict[str, TopicInfo]:
    """The rig's own, its cameras' calibrations, transforms, and all that are latched."""
    named = {channel.topic for channel in channels(rig)} | set(map(rig.resolve, rig.extra_topics))
    for stream in rig.streams.values():
        camera = rig.resolve(stream.topic).removesuffix("/compressed").rpartition("/")[0]
        named.add(f"{camera}/camera_info")
    kept = {}
    for name in bag.traffic:
        topic, info = bag.topics[name], bag.topics[name].info
        info = info._replace(latched=info.latched or name == STATIC_TRANSFORMS)
        if not info.schema and topic.type not in codec.typestore().types:
            info = info._replace(schema="# The bag that this came from held no definition.\n")
        if name in named or name == "/tf" or (info.latched and name != LOG_TOPIC):
            kept[name] = info
    return kept


class Trial:
    """Aligns an episode as it is written, to refuse a rig under which a topic gives nothing."""

    def __init__(self, rig: Rig) -> None:
        self._recording, self._codec = RecordingAligner(rig), StepCodec(rig)
        self._channels = {channel.name: channel for channel in channels(rig)}
        self._last: dict[str, Message] = {}
        self._counts: dict[str, int] = defaultdict(int)
        self._matched: set[str] = set()
        self._chosen: set[str] = set()
        self._used: set[str] = set()
        self._steps = 0
        self._units = Units(rig)
        self.widest_m = 0.0  # of the gripper

    def add(self, message: Message) -> None:
        self._last[message.topic] = message
        self._counts[message.topic] += 1
        self._matched.update(c.name for c in self._recording.aligner.channels_of(message))
        self._use(self._recording.add(message))

    def _use(self, selections: list[Selection]) -> None:
        for selection in selections:
            self._steps += 1
            self._units.add(selection)
            for sample in selection.samples.get("gripper", ())[:1]:
                with suppress(codec.BadMessage):
                    width_m = self._codec.decode_value(self._channels["gripper"], sample.message)
                    self.widest_m = max(self.widest_m, width_m)
            for name in selection.samples.keys() - self._used:
                self._chosen.add(name)
                # An encoding that cannot be read raises another error, which ends the import.
                with suppress(codec.BadMessage):
                    message = selection.samples[name][0].message
                    if np.isfinite(self._codec.decode_value(self._channels[name], message)).all():
                        self._used.add(name)

    def finish(self) -> None:
        self._use(self._recording.finish())
        for name, channel in self._channels.items():
            # A few messages may all fall between steps; that is a gap and no fault of the rig.
            if name not in self._used and self._counts[channel.topic] > self._steps // 2:
                self._explain(channel, self._last[channel.topic])
        if not self._steps:
            raise VitacError("it is too short to hold a step")
        self._units.check()

    def _explain(self, channel: Channel, message: Message) -> None:
        if channel.name in self._chosen:
            wanted = "joint positions" if channel.joint_names else f"valid {channel.kind}"
            raise VitacError(
                f"the messages on {channel.topic} hold no {wanted}; name another topic"
            )
        if channel.name not in self._matched and channel.joint_names:
            # Commands for the arm and the gripper may share a topic, and one may never come.
            sharers = (c.name for c in self._channels.values() if c.topic == channel.topic)
            if channel.is_command and self._matched.intersection(sharers):
                return
            there = codec.deserialise(message).name
            wanted = next(
                (n for n in channel.joint_names if n not in there), channel.joint_names[0]
            )
            raise unknown(f"joint on {channel.topic}:", wanted, there)
        if channel.trusts_stamp and not channel.is_command and self._steps:
            skew_s = (message.received_ns - codec.stamp_ns(message.data)) / SECOND_NS
            raise VitacError(
                f"no step can use {channel.topic}, which arrives {skew_s:.3f} s after its stamps; "
                "in the rig, raise `step_delay_s` above that, or give the topic `clock: receive`"
            )
