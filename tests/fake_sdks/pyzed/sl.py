"""The part of the ZED SDK that ViTac calls, with the names and defaults of its 5.4 Python API."""

import time
from enum import Enum
from types import SimpleNamespace

import bench
import cv2

ERROR_CODE = Enum(
    "ERROR_CODE",
    "CORRUPTED_FRAME CAMERA_REBOOTING SUCCESS FAILURE NO_GPU_COMPATIBLE CAMERA_NOT_DETECTED "
    "LOW_USB_BANDWIDTH CALIBRATION_FILE_NOT_AVAILABLE",
)
RESOLUTION = Enum(
    "RESOLUTION",
    {"HD2K": (2208, 1242), "HD1080": (1920, 1080), "HD720": (1280, 720), "VGA": (672, 376)},
)
DEPTH_MODE = Enum("DEPTH_MODE", "NONE NEURAL")
UNIT = Enum("UNIT", "MILLIMETER METER")
FLIP_MODE = Enum("FLIP_MODE", "OFF ON AUTO")
VIEW = Enum("VIEW", "LEFT RIGHT")
TIME_REFERENCE = Enum("TIME_REFERENCE", "IMAGE CURRENT")
VIDEO_SETTINGS = Enum("VIDEO_SETTINGS", "GAIN EXPOSURE AEC_AGC WHITEBALANCE_TEMPERATURE")


class InitParameters:
    __slots__ = (
        "async_grab_camera_recovery",
        "camera_disable_self_calib",
        "camera_fps",
        "camera_image_flip",
        "camera_resolution",
        "coordinate_units",
        "depth_mode",
        "enable_image_validity_check",
        "serial",
    )

    def __init__(self):
        self.depth_mode, self.coordinate_units = DEPTH_MODE.NEURAL, UNIT.MILLIMETER
        self.camera_image_flip = FLIP_MODE.AUTO
        self.camera_disable_self_calib = self.async_grab_camera_recovery = False
        self.enable_image_validity_check = False  # as before 5.0

    def set_from_serial_number(self, serial_number):
        self.serial = serial_number


class Mat:
    def get_data(self, memory_type=None, deep_copy=False):
        return self.bgra.copy() if deep_copy else self.bgra


class Camera:
    @staticmethod
    def get_device_list():
        return [SimpleNamespace(serial_number=n) for n in bench.state().get("zeds", [123])]

    def open(self, py_init=None):
        bench.note("zed-open")
        self.wanted, self.controls = py_init, {}
        return ERROR_CODE[bench.state().get("zed_open", "SUCCESS")]

    def close(self):
        bench.note("zed-close")

    def grab(self, py_runtime=None):
        period_s = 1 / self.wanted.camera_fps
        time.sleep(period_s - time.time() % period_s)
        self.stamp_ns, outcome = time.time_ns(), bench.state().get("zed_grab", "SUCCESS")
        if outcome == "hang":
            bench.note("zed-hang")
            time.sleep(3600)
        return ERROR_CODE[outcome]

    def retrieve_image(self, py_mat, view=VIEW.LEFT):
        bgr = bench.picture(*self.wanted.camera_resolution.value)
        py_mat.bgra = cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)
        return ERROR_CODE.SUCCESS

    def get_timestamp(self, time_reference):
        return SimpleNamespace(get_nanoseconds=lambda: self.stamp_ns)

    def get_frame_dropped_count(self):
        return bench.state().get("zed_dropped", 0)

    def set_camera_settings(self, settings, value=-1):
        self.controls[settings] = value
        return ERROR_CODE.SUCCESS

    def get_camera_settings(self, setting):
        return ERROR_CODE.SUCCESS, self.controls[setting]

    def get_camera_information(self):
        lenses = SimpleNamespace(left_cam=SimpleNamespace(fx=700.0, fy=701.0, cx=330.0, cy=190.0))
        return SimpleNamespace(camera_configuration=SimpleNamespace(calibration_parameters=lenses))
