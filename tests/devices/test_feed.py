"""What holds for every camera: only new frames pass, and a failure is said and outlived."""

import time
from collections import deque

import numpy as np
import pytest

from stand_in_rig import wait_until
from vitac_bringup.devices.cameras import feed as feed_module
from vitac_bringup.devices.cameras.camera import Camera, Exposure, Frame
from vitac_bringup.devices.cameras.feed import Feed
from vitac_bringup.devices.linux import Unavailable
from vitac_wm.errors import VitacError
from vitac_wm.rig import Stream


class Scripted(Camera):
    """Each item is an error to raise, or a frame's (grey, age in seconds, counter)."""

    Options = Exposure

    def __init__(self, *items):
        super().__init__("main", Stream(topic="image", size=(4, 2)))
        self.items, self.calls = deque(items), []

    def open(self):
        self.calls.append("open")

    def read(self):
        time.sleep(0.001)
        if not self.items:
            return None
        if isinstance(item := self.items.popleft(), Exception):
            raise item
        grey, age_s, counter = item
        picture = np.full((2, 4, 3), grey, np.uint8)
        return Frame(picture, time.time_ns() - round(age_s * 1e9), "test", counter)

    def close(self):
        self.calls.append("close")

    def reset(self):
        self.calls.append("reset")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name, seconds in (("RETRY_S", 0.01), ("REOPEN_AFTER_S", 0.05), ("SILENT_S", 0.02)):
        monkeypatch.setattr(feed_module, name, seconds)


def test_only_new_frames_pass_and_gaps_are_counted():
    old = [(1, 0, 2), (2, 0, 1), (3, 0.4, 2), (4, 9, 2), (5, -9, 2)]
    replug = [RuntimeError("anything"), (6, 0, 0)]
    camera, frames = Scripted((1, 0, 1), *old, (6, 0, 4), *replug, (7, 0, 1)), []
    with Feed(camera, frames.append) as feed:
        wait_until(lambda: feed.frames == 3)
    assert [frame.rgb.max() for frame in frames] == [1, 6, 7]
    assert (feed.lost, feed.refused, feed.failure) == (2, 6, None)
    assert camera.calls[-1] == "close"


def test_a_stall_gets_a_reopening_then_one_reset_then_a_new_process():
    camera = Scripted((1, 0, 1))
    with Feed(camera, lambda _: None) as feed:
        wait_until(lambda: feed.is_stuck)
    assert "sends no frames" in feed.problem
    assert camera.calls[:6] == ["open", "close", "open", "close", "reset", "open"]
    assert camera.calls.count("reset") == 1


def test_a_hang_in_closing_is_noticed(monkeypatch):
    monkeypatch.setattr(feed_module, "HUNG_S", 0.05)
    camera = Scripted(Unavailable("gone"))
    camera.close = lambda: wait_until(lambda: camera.items)
    with Feed(camera, lambda _: None) as feed:
        wait_until(lambda: feed.is_stuck and feed.problem == "gone")
        camera.items.append((1, 0, 1))


def test_a_mistake_ends_the_feed_but_absence_does_not():
    camera = Scripted(Unavailable("absent"), VitacError("no such mode"), (1, 0, 1))
    with Feed(camera, lambda _: None) as feed:
        wait_until(lambda: feed.failure)
    assert (str(feed.failure), feed.frames) == ("no such mode", 0)
