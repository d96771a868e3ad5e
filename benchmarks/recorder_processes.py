"""The processes that `recorder.py` runs: drivers, our recorder, and a hand-written one."""

import json
import os
import signal
import struct
import sys
import time
from collections import deque
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from mcap.writer import Writer
from rclpy.node import Node
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image, JointState

from vitac_ros.intake import IMAGE_DEPTH, OTHER_DEPTH
from vitac_ros.interfaces import definition, message_class, qos
from vitac_ros.node import run
from vitac_ros.triggers import serve
from vitac_wm.episodes import codec
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS

STALL_S = 2.0


def period_ns(rate_hz: float | None) -> int:
    assert rate_hz
    return round(SECOND_NS / rate_hz)


def camera_frames(width: int, height: int) -> list[bytes]:
    """Smooth shading under a camera's noise, which is what makes real frames compress badly."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:height, :width]
    scene = np.dstack(
        [128 + 90 * np.sin(x / a) * np.cos(y / b) for a, b in rng.uniform(30, 90, (3, 2))]
    )
    frames = (scene + rng.normal(0, 3, scene.shape) for _ in range(3))
    return [codec.encode_image(frame.astype(np.uint8), 0, "camera") for frame in frames]


def driver(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    """Stamps fall on multiples of the period, so that a file shows which are missing.

    As with the real drivers, images are reliable and the arm's state is best effort.
    """
    channel = next(c for c in channels(rig) if c.name == settings["channel"])
    if is_camera := channel.kind == "image":
        size = rig.streams[channel.name].size
        assert size
        payloads = camera_frames(*size)
    else:
        payloads = [codec.encode_joints(channel.joint_names, np.zeros(len(channel.joint_names)), 0)]
    kind = message_class(codec.TYPES[channel.kind][0])
    publisher = node.create_publisher(kind, channel.topic, qos(10, reliable=is_camera))
    period, tails = period_ns(channel.rate_hz), [payload[12:] for payload in payloads]
    for index in count(time.time_ns() // period + 1):
        time.sleep(max(0, index * period - time.time_ns()) / SECOND_NS)
        stamp = struct.pack("<iI", *divmod(index * period, SECOND_NS))
        publisher.publish(payloads[0][:4] + stamp + tails[index % len(tails)])


def ours(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    """The recorder node as it is, but SIGUSR1 makes its next flush hang, as on a stalled disk."""
    from vitac_ros.nodes import recorder
    from vitac_wm.episodes import EpisodeWriter

    flush = EpisodeWriter.flush

    def hang(writer: EpisodeWriter) -> None:
        EpisodeWriter.flush = flush  # type: ignore[method-assign]
        time.sleep(STALL_S)
        flush(writer)

    signal.signal(signal.SIGUSR1, lambda *_: setattr(EpisodeWriter, "flush", hang))
    recorder.main(node, rig, settings)


class HandWritten:
    """Typed subscriptions, images matched by stamp, and the mcap writer with its defaults.

    Its queues are as deep as ours.
    """

    def __init__(self, node: Node, rig: Rig, settings: dict[str, Any]) -> None:
        self.path = Path(settings["out"]) / "hand-written.mcap"
        self.writer: Writer | None = None
        self.types, self.heard = {}, set()
        self.queues: dict[str, deque[Any]] = {}
        for channel in channels(rig):
            self.types[channel.topic] = codec.TYPES[channel.kind][0]
            if channel.kind == "image":
                self.slop_ns = period_ns(channel.rate_hz) // 2
                self.queues[channel.topic] = deque(maxlen=IMAGE_DEPTH)
                match = partial(self.synchronise, channel.topic)
                node.create_subscription(Image, channel.topic, match, qos(IMAGE_DEPTH))
            else:
                write = partial(self.write, channel.topic)
                node.create_subscription(JointState, channel.topic, write, qos(OTHER_DEPTH, False))
        serve(node, "recorder/start", self.start)
        serve(node, "recorder/success", self.stop)

    def start(self) -> Path:
        if self.heard != set(self.types):
            raise VitacError("not all topics have come yet")
        self.writer = writer = Writer(str(self.path))
        writer.start(profile="ros2")
        self.ids = {
            topic: writer.register_channel(
                topic, "cdr", writer.register_schema(name, "ros2msg", definition(name).encode())
            )
            for topic, name in self.types.items()
        }
        return self.path

    def stop(self) -> Path:
        assert self.writer
        self.writer.finish()
        self.writer = None
        return self.path

    def synchronise(self, topic: str, image: Any) -> None:
        stamp = image.header.stamp
        self.queues[topic].append((stamp.sec * SECOND_NS + stamp.nanosec, image))
        while all(self.queues.values()):
            newest_ns = max(queue[0][0] for queue in self.queues.values())
            stale = [q for q in self.queues.values() if newest_ns - q[0][0] > self.slop_ns]
            for queue in stale:
                queue.popleft()
            if not stale:
                for name, queue in self.queues.items():
                    self.write(name, queue.popleft()[1])

    def write(self, topic: str, message: Any) -> None:
        self.heard.add(topic)
        if self.writer:
            now_ns = time.time_ns()
            self.writer.add_message(self.ids[topic], now_ns, serialize_message(message), now_ns)


if __name__ == "__main__":
    role = sys.argv[3]
    if role == "ours":
        from vitac_ros.nodes.recorder import FREEING_QUEUES

        os.environ.update(FREEING_QUEUES)
    name = json.loads(sys.argv[2]).get("channel", "recorder")
    run(name, {"driver": driver, "ours": ours, "hand-written": HandWritten}[role])
