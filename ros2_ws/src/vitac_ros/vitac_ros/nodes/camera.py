"""One camera or tactile sensor as a node: images, camera info, settings and diagnostics."""

import json
import os
import signal
import sys
import time
from typing import Any

from rclpy.node import Node

from vitac_bringup.devices.cameras import camera_of
from vitac_bringup.devices.cameras.camera import Frame
from vitac_bringup.devices.cameras.feed import Feed
from vitac_ros.device_status import DeviceStatus
from vitac_ros.node import run
from vitac_ros.outlet import Outlet
from vitac_ros.topics import camera_topics
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.steps import optical_frame
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Intrinsics

WATCH_EVERY_S = 0.05
# ROS takes a focal length of zero to mean that the camera is not calibrated.
UNCALIBRATED = Intrinsics.model_construct(fx=0.0, fy=0.0, cx=0.0, cy=0.0)


class Stuck(BaseException):
    """The driver needs a new process."""


class CameraNode:
    def __init__(self, node: Node, rig: Rig, role: str) -> None:
        self._role, self._stream = role, rig.streams[role]
        self._camera, self._outlet = camera_of(role, self._stream), Outlet(node)
        self._images = rig.resolve(self._stream.topic)
        self._info, self._settings = camera_topics(rig, role)
        self._outlet.declare(self._images, codec.IMAGE)
        self._outlet.declare(self._info, codec.CAMERA_INFO)
        self._outlet.declare(self._settings, codec.TEXT, latched=True)
        self._status = DeviceStatus(node, role, self._stream.driver or "")
        self._told: dict[str, Any] = {}

    def run(self, resumed: bool) -> None:
        with Feed(self._camera, self._publish, resumed) as feed:
            while not feed.failure:
                if feed.is_stuck:
                    raise Stuck
                counts = {"frames": feed.frames, "lost": feed.lost, "refused": feed.refused}
                self._status.update(feed.problem, self._camera.warnings, counts | self._told)
                time.sleep(WATCH_EVERY_S)
        failure = feed.failure
        if isinstance(failure, ImportError) and not isinstance(failure, ModuleNotFoundError):
            raise VitacError(f"{self._role}: its SDK does not load ({failure})")
        raise VitacError(f"{self._role}: {failure}") if isinstance(failure, VitacError) else failure

    def _publish(self, frame: Frame) -> None:
        camera, time_ns, name = self._camera, frame.captured_ns, optical_frame(self._role)
        settings = {"driver": self._stream.driver, **camera.settings, "clock": frame.clock}
        if settings != self._told:
            self._told = settings
            self._outlet.publish_text(self._settings, json.dumps(settings))
        lens = self._stream.intrinsics or camera.intrinsics or UNCALIBRATED
        image = codec.encode_image(frame.rgb, time_ns, name)
        info = codec.encode_camera_info(lens, camera.size, time_ns, name)
        self._outlet.publish(
            [
                Message(self._images, codec.IMAGE, image, time_ns),
                Message(self._info, codec.CAMERA_INFO, info, time_ns),
            ]
        )


def main(node: Node, rig: Rig, settings: dict[str, Any]) -> None:
    CameraNode(node, rig, settings["role"]).run(settings.get("resumed", False))


if __name__ == "__main__":
    role = json.loads(sys.argv[2])["role"]
    try:
        run(f"{role}_camera", main)
    except Stuck:
        # Under the same process id, so that the launcher and the other nodes carry on.
        say(f"{role}: its driver is stuck, and starts again")
        signal.alarm(0)  # the limit on leaving would outlast the exec
        os.closerange(3, 4096)  # SDKs leave their devices open across an exec
        settings = json.dumps({"role": role, "resumed": True})
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:-1], settings])
