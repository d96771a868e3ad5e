"""Fixtures that stand in for SDKs and devices that cannot run here."""

import sys
import sysconfig
import time
import venv
from pathlib import Path

import cv2
import pytest

from vitac_bringup.devices import linux
from vitac_bringup.devices.cameras import camera_of
from vitac_wm.rig import Stream

SDKS = Path(__file__).with_name("fake_sdks")


def camera(driver, size=None, rate_hz=None, **options):
    stream = Stream(topic="image", driver=driver, size=size, rate_hz=rate_hz, options=options)
    return camera_of("main", stream)


def python_with(folder, *paths):
    """A real second environment, which sees only these folders."""
    venv.create(folder, symlinks=True)
    next(folder.glob("lib/*/site-packages")).joinpath("x.pth").write_text(
        "\n".join(map(str, paths))
    )
    return folder / "bin" / "python"


@pytest.fixture(name="bench")
def bench_fixture(tmp_path, monkeypatch):
    """The fake ZED SDK, here and in child processes, and a Python with the fake Xense SDK."""
    monkeypatch.setenv("FAKE_BENCH", str(tmp_path / "bench.json"))
    monkeypatch.setenv("PYTHONPATH", str(SDKS))
    monkeypatch.syspath_prepend(SDKS)
    import bench

    bench.set_state()
    bench.python = python_with(tmp_path / "xense", SDKS, sysconfig.get_path("purelib"))
    yield bench
    for name in ("pyzed", "pyzed.sl"):
        sys.modules.pop(name, None)


class Bus:
    """Linux's lists of devices, in a folder."""

    def __init__(self, folder, monkeypatch):
        for name in ("VIDEO_BY_ID", "SERIAL_BY_ID", "USB"):
            (folder / name).mkdir()
            monkeypatch.setattr(linux, name, folder / name)

    def video(self, name):
        for index in (1, 0):
            (path := linux.VIDEO_BY_ID / f"usb-{name}-video-index{index}").touch()
        return path

    def usb(self, usb_id):
        (device := linux.USB / f"1-{len(linux.usb_ids())}").mkdir()
        for name, value in zip(("idVendor", "idProduct"), usb_id.split(":"), strict=True):
            (device / name).write_text(f"{value}\n")


@pytest.fixture(name="bus")
def bus_fixture(tmp_path, monkeypatch):
    return Bus(tmp_path, monkeypatch)


class Webcam:
    """`cv2.VideoCapture` as its V4L2 backend behaves. It has one size, whatever is asked for."""

    AGE_S = 0.04

    def __init__(self, monkeypatch, bgr):
        self.bgr, self.jpeg, self.is_busy, self.is_open = bgr, None, False, False
        self.power_on()
        monkeypatch.setattr(cv2, "VideoCapture", self._open)

    def power_on(self, exposure=156):
        self.controls = {
            cv2.CAP_PROP_AUTO_EXPOSURE: 3,
            cv2.CAP_PROP_EXPOSURE: exposure,
            cv2.CAP_PROP_AUTO_WB: 1,
            cv2.CAP_PROP_WB_TEMPERATURE: 4600,
            cv2.CAP_PROP_CONVERT_RGB: 1,
        }

    def _open(self, path, backend):
        assert backend == cv2.CAP_V4L2
        self.is_open = not self.is_busy
        return self

    def isOpened(self):
        return self.is_open

    def set(self, control, value):
        if control in self.controls:
            self.controls[control] = value
        return control in self.controls

    def get(self, control):
        facts = {
            cv2.CAP_PROP_FRAME_HEIGHT: self.bgr.shape[0],
            cv2.CAP_PROP_FRAME_WIDTH: self.bgr.shape[1],
            cv2.CAP_PROP_POS_MSEC: (time.monotonic() - self.AGE_S) * 1000,
        }
        return float((facts | self.controls).get(control, -1))

    def read(self):
        picture = self.bgr if self.controls.get(cv2.CAP_PROP_CONVERT_RGB, 1) else self.jpeg
        return (True, picture) if self.is_open else (False, None)

    def release(self):
        self.is_open = False
