"""A process that stands in for other people's drivers, with typed rclpy messages of its own.

Settings: `folder`, where it logs what it sent and reads `faults.json` (a fault by channel);
`best_effort` and `only`, lists of channels; `encodings` by role; `latched`, text by topic.
"""

import json
import time
from pathlib import Path

import cv2
import numpy as np
from geometry_msgs.msg import PoseStamped, WrenchStamped
from rclpy.time import Time
from sensor_msgs.msg import CompressedImage, Image, JointState
from std_msgs.msg import String

from vitac_ros.interfaces import qos
from vitac_ros.node import run
from vitac_wm.rig import channels

RGB = (200, 120, 40)
PADDING = 8


def picture(size, encoding, rng, dented):
    rgb = (rng.integers(0, 3, (size[1], size[0], 3)) + RGB).astype(np.uint8)
    if dented:
        cv2.circle(rgb, (size[0] // 2, size[1] // 2), size[1] // 4, (120, 190, 110), -1)
    if encoding == "jpeg":
        data = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 100])[1]
        return CompressedImage(format="rgb8; jpeg compressed bgr8", data=data.tobytes())
    pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGRA) if encoding == "bgra8" else rgb
    rows = np.pad(pixels.reshape(size[1], -1), ((0, 0), (0, PADDING)))
    shape = {"width": size[0], "height": size[1], "step": rows.shape[1]}
    return Image(encoding=encoding, data=rows.tobytes(), **shape)


def reading(channel, rig, settings, fault, count):
    if channel.kind == "image":
        encoding = settings.get("encodings", {}).get(channel.name, "rgb8")
        rng = np.random.default_rng(0 if fault == "frozen" else count)
        return picture(rig.streams[channel.name].size, encoding, rng, fault == "pressed")
    if channel.kind == "pose":
        message = PoseStamped()
        message.pose.position.x = count / 1000
        return message
    if channel.kind == "wrench":
        return WrenchStamped()
    if channel.kind == "gripper":
        return JointState(name=channel.joint_names, position=[0.02 if fault == "shut" else 0.085])
    # Backwards, and with a stranger among them.
    names = ["other_joint", *channel.joint_names[::-1]]
    return JointState(name=names, position=[9.0] + [n / 10 for n in range(7, 0, -1)])


def main(node, rig, settings):
    folder = Path(settings["folder"])
    log = (folder / f"{node.get_name()}.log").open("a", buffering=1)
    for topic, text in settings.get("latched", {}).items():
        node.create_publisher(String, topic, qos(1, latched=True)).publish(String(data=text))

    def drive(channel):
        reliable = channel.name not in settings.get("best_effort", ())
        kind = type(reading(channel, rig, settings, None, 0))
        publisher, count = node.create_publisher(kind, channel.topic, qos(100, reliable)), 0

        def publish():
            nonlocal count
            count += 1
            fault = json.loads((folder / "faults.json").read_text()).get(channel.name)
            if fault != "silent":
                message, now_ns = reading(channel, rig, settings, fault, count), time.time_ns()
                message.header.stamp = Time(nanoseconds=now_ns).to_msg()
                publisher.publish(message)
                log.write(f"{channel.topic} {now_ns} {time.time_ns()}\n")

        node.create_timer(1 / channel.rate_hz, publish)

    for channel in channels(rig):
        if channel.name in settings.get("only", [channel.name]) and not channel.is_command:
            drive(channel)


if __name__ == "__main__":
    run(f"stand_in_{time.time_ns()}", main)
