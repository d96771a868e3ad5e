"""The left, rectified picture of a ZED Mini, through the ZED SDK."""

import time
from importlib import import_module
from typing import Any

import cv2
from pydantic import Field

from vitac_bringup.devices import linux
from vitac_bringup.devices.cameras.camera import Camera, Frame
from vitac_bringup.devices.linux import Unavailable
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size
from vitac_wm.rig import Stream
from vitac_wm.rig.schema import Intrinsics, Section

VIDEO_USB_ID, SENSORS_USB_ID = "2b03:f682", "2b03:f681"
# By one eye's size: the SDK's name, the factory file's name, and the rates.
MODES = {
    (2208, 1242): ("HD2K", "2K", (15,)),
    (1920, 1080): ("HD1080", "FHD", (15, 30)),
    (1280, 720): ("HD720", "HD", (15, 30, 60)),
    (672, 376): ("VGA", "VGA", (15, 30, 60, 100)),
}
CABLE = "use the maker's cable in a USB 3 port of its own, and try its plug the other way up"
ADVICE = {
    "CALIBRATION_FILE_NOT_AVAILABLE": "copy its SN….conf into /usr/local/zed/settings",
    "NO_GPU_COMPATIBLE": "without CUDA, use `driver: zed_uvc`",
}
CONTROLS = {"exposure": "EXPOSURE", "gain": "GAIN", "white_balance": "WHITEBALANCE_TEMPERATURE"}


def sdk() -> Any:
    try:
        return import_module("pyzed.sl")
    except ImportError as error:
        raise VitacError(
            f"the ZED SDK does not load ({error}); run its get_python_api.py with this Python "
            "(the `pyzed` on PyPI is another project), or use `driver: zed_uvc`"
        ) from None


def attached() -> list[str]:
    return [str(device.serial_number) for device in sdk().Camera.get_device_list()]


def check_mode(role: str, size: Size, rate_hz: float) -> None:
    if size not in MODES or rate_hz not in MODES[size][2]:
        valid = (f"{w}×{h} at {'/'.join(map(str, m[2]))}" for (w, h), m in MODES.items())
        raise VitacError(f"streams.{role}: a ZED Mini's size and rate_hz are {', '.join(valid)}")


def check_cable() -> None:
    ids = linux.usb_ids()
    if SENSORS_USB_ID in ids and VIDEO_USB_ID not in ids:
        raise Unavailable(f"shows only its motion sensors on USB; {CABLE}")


class Zed(Camera):
    class Options(Section):
        serial: int = Field(gt=0, lt=2**32)
        exposure: int = Field(50, ge=0, le=100)
        gain: int = Field(50, ge=0, le=100)
        white_balance: int = Field(4600, ge=2800, le=6500, multiple_of=100)

    default_size = (1280, 720)
    _camera: Any = None

    def __init__(self, role: str, stream: Stream) -> None:
        super().__init__(role, stream)
        check_mode(role, self.size, self.rate_hz)

    def open(self) -> None:
        self._sl = sl = sdk()
        check_cable()
        if str(self.options.serial) not in (serials := attached()):
            raise linux.not_found(f"ZED {self.options.serial}", serials, CABLE)
        wanted = sl.InitParameters()
        wanted.set_from_serial_number(self.options.serial)
        wanted.camera_resolution = getattr(sl.RESOLUTION, MODES[self.size][0])
        wanted.camera_fps = round(self.rate_hz)
        wanted.depth_mode, wanted.coordinate_units = sl.DEPTH_MODE.NONE, sl.UNIT.METER
        wanted.camera_image_flip = sl.FLIP_MODE.OFF  # or it follows gravity as the wrist turns
        wanted.camera_disable_self_calib = True  # or the intrinsics move at each opening
        wanted.async_grab_camera_recovery = True  # or `grab` blocks when it is unplugged
        wanted.enable_image_validity_check = True  # or older SDKs pass damaged frames as good
        self._camera, self._image, self._grabbed = sl.Camera(), sl.Mat(), 0
        if (code := self._camera.open(wanted)) != sl.ERROR_CODE.SUCCESS:
            raise Unavailable(f"does not open ({code.name}); {ADVICE.get(code.name, CABLE)}")
        configuration = self._camera.get_camera_information().camera_configuration
        lens = configuration.calibration_parameters.left_cam
        self.intrinsics = Intrinsics(fx=lens.fx, fy=lens.fy, cx=lens.cx, cy=lens.cy)
        self.settings = {"serial": str(self.options.serial), "rectified": True}
        self._note_locks({name: self._lock(name) for name in CONTROLS})

    def _lock(self, name: str) -> int | None:
        """Setting a value turns its `auto` off."""
        control = getattr(self._sl.VIDEO_SETTINGS, CONTROLS[name])
        written = self._camera.set_camera_settings(control, getattr(self.options, name))
        code, value = self._camera.get_camera_settings(control)
        return value if written == code == self._sl.ERROR_CODE.SUCCESS else None

    def read(self) -> Frame | None:
        sl, camera = self._sl, self._camera
        if (code := camera.grab()) == sl.ERROR_CODE.SUCCESS:
            code = camera.retrieve_image(self._image, sl.VIEW.LEFT)
        self._grabbed += code.name != "CAMERA_REBOOTING"
        if code.name in ("CORRUPTED_FRAME", "CAMERA_REBOOTING"):
            time.sleep(0.005)
            return None
        if code != sl.ERROR_CODE.SUCCESS:
            raise Unavailable(f"has stopped ({code.name}); {CABLE}")
        rgb = cv2.cvtColor(self._image.get_data(), cv2.COLOR_BGRA2RGB)
        stamp_ns = camera.get_timestamp(sl.TIME_REFERENCE.IMAGE).get_nanoseconds()
        return Frame(rgb, stamp_ns, "sdk", self._grabbed + camera.get_frame_dropped_count())

    def close(self) -> None:
        camera, self._camera = self._camera, None
        if camera:
            camera.close()
