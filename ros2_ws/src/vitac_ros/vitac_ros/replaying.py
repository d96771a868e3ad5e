"""Publishes an episode's messages again, where they cannot reach a robot unless asked to."""

import math
import re
import struct
import time
from collections import Counter
from pathlib import Path

from rclpy.node import Node

from vitac_ros.interfaces import message_class
from vitac_ros.node import connect
from vitac_ros.outlet import Outlet
from vitac_wm.episodes import Episode, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contents import BagTopic, open_contents
from vitac_wm.errors import VitacError
from vitac_wm.progress import progress, say
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS

OWN_NAMESPACE = "/replay"
SPEEDS = (0.01, 1000.0)
# Other people's publishers announce themselves every 3 s.
DISCOVERY_S = 3.5
LATCHED_KEPT = 100
_NAMES = r"(/[A-Za-z_]\w*)"


def replay(
    episode: Episode | str | Path,
    speed: float = 1.0,
    namespace: str = OWN_NAMESPACE,
    commands: bool = False,
    restamp: bool = False,
    delay_s: float = 2.0,
) -> dict[str, int]:
    """Returns how many messages went onto each topic. `namespace` goes before every name."""
    if not SPEEDS[0] <= speed <= SPEEDS[1]:
        raise VitacError(f"speed {speed:g} is out of range; valid: {SPEEDS[0]:g} to {SPEEDS[1]:g}")
    if not 0 <= delay_s < math.inf:
        raise VitacError(f"the delay must be 0 s or more, not {delay_s:g}")
    prefix = f"/{namespace.strip('/')}".rstrip("/")
    if not (0 < len(namespace) <= 100 and re.fullmatch(f"{_NAMES}*", prefix, re.ASCII)):
        raise VitacError(f"{namespace!r} is no ROS namespace; give one like /replay, or /")
    episode = episode if isinstance(episode, Episode) else Episode(episode)
    topics = _playable(episode, prefix, commands)
    # Not the episode's rig: someone else's file must not decide how far discovery reaches.
    with connect(Rig(namespace=prefix or OWN_NAMESPACE), "replayer") as node:
        outlet = Outlet(node)
        if prefix != OWN_NAMESPACE:
            _refuse_live_topics(node, [prefix + name for name in topics])
        for name, topic in topics.items():
            outlet.declare(prefix + name, topic.type, topic.info.latched, LATCHED_KEPT)
        say(f"replaying {episode.path.name} onto {', '.join(prefix + name for name in topics)}")
        time.sleep(delay_s)
        counts: Counter[str] = Counter()
        total = sum(episode.summary.topics[name].messages for name in topics)
        began_s, began_ns, first_ns = time.monotonic(), time.time_ns(), None
        with progress("replaying") as show:
            for done, message in enumerate(episode.messages(topics), 1):
                first_ns = message.received_ns if first_ns is None else first_ns
                due_ns = round((message.received_ns - first_ns) / speed)
                time.sleep(max(0.0, began_s + due_ns / SECOND_NS - time.monotonic()))
                if restamp:
                    message = _shifted(message, began_ns + due_ns - message.received_ns)
                outlet.publish([message._replace(topic=prefix + message.topic)])
                counts[prefix + message.topic] += 1
                show(done / max(total, done), "")
        outlet.flush()
    return dict(counts)


def _playable(episode: Episode, prefix: str, commands: bool) -> dict[str, BagTopic]:
    commanding = {channel.topic for channel in channels(episode.rig) if channel.is_command}
    measured = {channel.topic for channel in channels(episode.rig)} - commanding
    with open_contents(episode.path) as contents:
        if not (declared := contents.declared_topics()):  # a file without an index
            for _ in contents.messages():
                pass
            declared = list(contents.topics.values())
    playable, held_back = {}, []
    for topic in declared:
        if topic.name not in episode.summary.topics:
            continue
        if not re.fullmatch(f"{_NAMES}+", topic.name, re.ASCII):
            say(f"leaving out {topic.name!r}, which is no ROS topic name")
            continue
        senses = topic.name in measured or topic.type in (*codec.TYPES["image"], codec.CAMERA_INFO)
        # Nothing says what an extra topic does, and transforms steer whatever listens to them.
        may_steer = not senses and prefix != OWN_NAMESPACE
        if not commands and (may_steer or commanding & {topic.name, prefix + topic.name}):
            held_back.append(topic.name)
            continue
        try:
            message_class(topic.type)
            playable[topic.name] = topic
        except VitacError as error:
            say(f"leaving out {topic.name}: {error}")
    if held_back:
        say(f"leaving out what could move a robot (see --commands): {', '.join(held_back)}")
    if not playable:
        raise VitacError(f"{episode.path} holds nothing to replay")
    return playable


def _refuse_live_topics(node: Node, topics: list[str]) -> None:
    time.sleep(DISCOVERY_S)
    if live := [topic for topic in topics if node.count_publishers(topic)]:
        advice = f"stop its publisher, or replay in {OWN_NAMESPACE}"
        raise VitacError(f"{live[0]} is live, and a replay would mix with it; {advice}")


def _shifted(message: Message, shift_ns: int) -> Message:
    """The message with its stamps moved. A stamp of zero means none, and stays."""
    data = message.data
    if message.type == codec.TRANSFORMS:
        transforms = codec.deserialise(message).transforms
        for stamp in (transform.header.stamp for transform in transforms):
            if stamp_ns := stamp.sec * SECOND_NS + stamp.nanosec:
                stamp.sec, stamp.nanosec = divmod(stamp_ns + shift_ns, SECOND_NS)
        return message._replace(data=codec.serialise(message.type, transforms))
    fields = message_class(message.type).get_fields_and_field_types()
    if next(iter(fields.values()), "") == "std_msgs/Header" and (stamp_ns := codec.stamp_ns(data)):
        seconds, rest = divmod(stamp_ns + shift_ns, SECOND_NS)
        stamp = struct.pack("<II" if data[1] & 1 else ">II", seconds % 2**32, rest)
        return message._replace(data=data[:4] + stamp + data[12:])
    return message
