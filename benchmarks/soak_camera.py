"""Someone else's camera driver, for the soak. SIGUSR1 pulls its plug, or puts it back."""

import signal
import time
from typing import Any

import numpy as np
from rclpy.node import Node

from vitac_ros.live import sleep_until
from vitac_ros.node import run
from vitac_ros.outlet import Outlet
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.rig import Rig

ROLE, SIZE = "side", (64, 48)


def main(node: Node, rig: Rig, _: dict[str, Any]) -> None:
    pulls: list[int] = []
    signal.signal(signal.SIGUSR1, lambda number, _: pulls.append(number))
    outlet, topic, rng = Outlet(node), rig.resolve(rig.streams[ROLE].topic), np.random.default_rng()
    while True:
        sleep_until(time_ns := rig.step_time_ns(rig.first_step_from(time.time_ns())))
        if len(pulls) % 2 == 0:
            image = rng.integers(0, 256, (*SIZE[::-1], 3), np.uint8)
            data = codec.encode_image(image, time_ns, ROLE)
            outlet.publish([Message(topic, codec.IMAGE, data, time_ns)])


if __name__ == "__main__":
    run("side_camera", main)
