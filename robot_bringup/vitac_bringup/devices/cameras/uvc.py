"""Cameras that Linux drives itself: any UVC camera, a ZED Mini without CUDA, a GelSight Mini."""

import configparser
import os
import time
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import Field

from vitac_bringup.devices import linux
from vitac_bringup.devices.cameras import zed
from vitac_bringup.devices.cameras.camera import Camera, Exposure, Frame
from vitac_bringup.devices.linux import Unavailable
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size, fit_image, size_of
from vitac_wm.rig import Stream
from vitac_wm.rig.schema import Intrinsics
from vitac_wm.rig.yaml_file import FilePath

MANUAL_EXPOSURE = 1  # in V4L2's menu
# Each control, the switch that stops the camera from changing it, and that switch's setting.
CONTROLS = {
    "exposure": (cv2.CAP_PROP_EXPOSURE, cv2.CAP_PROP_AUTO_EXPOSURE, MANUAL_EXPOSURE),
    "gain": (cv2.CAP_PROP_GAIN, cv2.CAP_PROP_AUTO_EXPOSURE, MANUAL_EXPOSURE),
    "white_balance": (cv2.CAP_PROP_WB_TEMPERATURE, cv2.CAP_PROP_AUTO_WB, 0),
}
# A JPEG that lost data on the cable still decodes, and ends in rows of this grey.
MISSING_IN_JPEG = 128
GELSIGHT_SENSOR = (3280, 2464)
JPEG_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}


class _V4l2(Camera):
    _capture: Any = None

    def _start(self, path: Path, pixel_format: str, size: Size) -> None:
        linux.check_access(path, "video", linux.video_devices())
        os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "3")  # seconds, down from 10
        self._path = path
        self._capture = capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_V4L2)
        if not capture.isOpened():
            raise Unavailable(f"{path} does not open; stop whatever else uses it")
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*pixel_format))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
        capture.set(cv2.CAP_PROP_FPS, self.rate_hz)
        # A camera answers a size that it lacks with success, and another size.
        given = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if given != size:
            raise VitacError(
                f"gives {given[0]:g}×{given[1]:g} when asked for {size[0]}×{size[1]}; "
                f"`v4l2-ctl --list-formats-ext -d {path}` lists its modes"
            )
        locks = {name: self._lock(name) for name in CONTROLS}
        # Many cameras have no gain control.
        if capture.get(cv2.CAP_PROP_GAIN) < 0 and self.options.gain is None:
            del locks["gain"]
        self.settings = {"device": str(path)}
        self._note_locks(locks)

    def _lock(self, name: str) -> float | None:
        """By default at the value that it had when first opened, also after replugging."""
        capture, (control, switch, manual) = self._capture, CONTROLS[name]
        is_manual = capture.set(switch, manual)
        choices = getattr(self.options, name), self.settings.get(name), capture.get(control)
        value = next(choice for choice in choices if isinstance(choice, int | float))
        is_set = is_manual and value >= 0 and capture.set(control, value)
        return capture.get(control) if is_set else None

    def read(self) -> Frame | None:
        came, picture = self._capture.read()
        now_ns, uptime_ns = time.time_ns(), time.monotonic_ns()
        if not came or picture is None or not picture.size:
            linux.check_access(self._path, "video", linux.video_devices())
            time.sleep(0.01)
            return None
        # The kernel stamps each buffer on the monotonic clock.
        stamp_ns = round(self._capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
        if (bgr := self._decode(picture)) is None or (bgr[-1] == MISSING_IN_JPEG).all():
            return None
        rgb = cv2.cvtColor(self._crop(bgr), cv2.COLOR_BGR2RGB)
        if stamp_ns <= 0:
            return Frame(rgb, now_ns, "receive")
        return Frame(rgb, now_ns - uptime_ns + stamp_ns, "kernel")

    def _decode(self, picture: np.ndarray) -> np.ndarray | None:
        return picture

    def _crop(self, bgr: np.ndarray) -> np.ndarray:
        return bgr

    def close(self) -> None:
        capture, self._capture = self._capture, None
        if capture:
            capture.release()


class Uvc(_V4l2):
    class Options(Exposure):
        device: Path
        format: Literal["MJPG", "YUYV"] = "MJPG"

    def open(self) -> None:
        self._start(self.options.device, self.options.format, self.size)


class ZedUvc(_V4l2):
    """The left eye, unrectified, so its pose is not that of the SDK's picture."""

    class Options(Exposure):
        device: Path
        factory_file: FilePath | None = None

    default_size = (1280, 720)

    def __init__(self, role: str, stream: Stream) -> None:
        super().__init__(role, stream)
        zed.check_mode(role, self.size, self.rate_hz)
        if path := self.options.factory_file:
            self.intrinsics = _factory_lens(path, f"LEFT_CAM_{zed.MODES[self.size][1]}")

    def open(self) -> None:
        zed.check_cable()
        self._start(self.options.device, "YUYV", (2 * self.size[0], self.size[1]))
        self.settings["rectified"] = False

    def _crop(self, bgr: np.ndarray) -> np.ndarray:
        return bgr[:, : self.size[0]]


def _factory_lens(path: Path, section: str) -> Intrinsics:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(path.read_text("utf-8-sig").lower())
        values = parser[section.lower()]
        terms = [values.get(name, "0") for name in ("k1", "k2", "p1", "p2", "k3")]
        return Intrinsics(**{n: values[n] for n in ("fx", "fy", "cx", "cy")}, distortion=terms)
    except (OSError, configparser.Error, KeyError, ValueError):
        wanted = f"the camera's SN….conf, with fx, fy, cx and cy under [{section}]"
        raise VitacError(f"factory_file must be {wanted}; {path} is not") from None


class GelSight(_V4l2):
    """It has one mode, far larger than its gel resolves, so each JPEG is decoded reduced."""

    class Options(Exposure):
        serial: str = Field(min_length=1)
        border: float = Field(0.15, ge=0, le=0.4)  # the share cut from each edge

    default_size = (320, 240)
    default_rate_hz = 18.0  # on Linux, though it advertises 25

    def open(self) -> None:
        serial, sensors = self.options.serial, gelsights()
        matching = [path for path in sensors if serial.upper() in gelsight_names(path)]
        if len(matching) != 1:
            found = [gelsight_names(path)[0] for path in sensors]
            raise linux.not_found(f"GelSight {serial}", found, "check the cable and the serial")
        self._start(matching[0], "MJPG", GELSIGHT_SENSOR)
        self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        self.settings |= {"serial": serial, "border": self.options.border}
        spare = (np.divide(GELSIGHT_SENSOR, self.size) * (1 - 2 * self.options.border)).min()
        reductions = (flag for factor, flag in JPEG_REDUCTIONS.items() if factor <= spare)
        self._reduction = next(reductions, cv2.IMREAD_COLOR)

    def _decode(self, picture: np.ndarray) -> np.ndarray | None:
        is_jpeg = picture.ndim < 3  # or OpenCV decoded it after all
        return cv2.imdecode(picture.ravel(), self._reduction) if is_jpeg else picture

    def _crop(self, bgr: np.ndarray) -> np.ndarray:
        width, height = size_of(bgr)
        left, top = round(width * self.options.border), round(height * self.options.border)
        return fit_image(bgr, self.size, (left, top, width - 2 * left, height - 2 * top))


def gelsights() -> list[Path]:
    return [path for path in linux.video_devices() if "GelSight" in path.name]


def gelsight_names(path: Path) -> list[str]:
    """Its serial number as on its label, such as 28F0-K4RW, and without the hyphen."""
    return path.name.removesuffix("-video-index0").upper().split("_")[-2:]
