"""The colour stream of a RealSense D400 camera."""

import time
from contextlib import suppress
from typing import Any

import numpy as np

from vitac_bringup.devices.cameras.camera import READ_TIMEOUT_S, Camera, Exposure, Frame
from vitac_bringup.devices.linux import Unavailable, not_found
from vitac_wm.errors import VitacError
from vitac_wm.rig.schema import Intrinsics

RULES = "install librealsense's udev rules, 99-realsense-libusb.rules"


def attached() -> dict[str, Any]:
    """Devices by serial number."""
    import pyrealsense2 as rs

    return _by_serial(rs, rs.context())


def _by_serial(rs: Any, context: Any) -> dict[str, Any]:
    try:
        return {d.get_info(rs.camera_info.serial_number): d for d in context.query_devices()}
    except RuntimeError as error:
        raise Unavailable(f"RealSense cameras cannot be listed ({error}); {RULES}") from None


class RealSense(Camera):
    class Options(Exposure):
        serial: str

    _pipeline: Any = None

    def open(self) -> None:
        import pyrealsense2 as rs

        self._rs, context, serial = rs, rs.context(), self.options.serial
        # Without the camera, `start` would block for 15 s.
        if serial not in (devices := _by_serial(rs, context)):
            raise not_found(f"RealSense {serial}", list(devices), f"check the cable, or {RULES}")
        self._device = device = devices[serial]
        link = rs.camera_info.usb_type_descriptor
        if device.supports(link) and device.get_info(link).startswith("2"):
            self.warnings.append("is on a USB 2 link; use a USB 3 port and cable")
        config, pipeline = rs.config(), rs.pipeline(context)
        config.enable_device(serial)
        config.enable_stream(rs.stream.color, *self.size, rs.format.rgb8, round(self.rate_hz))
        try:
            profile = pipeline.start(config)
            self._pipeline = pipeline
            self._describe(profile)
        except RuntimeError as error:
            if "resolve requests" in str(error):
                reasons = [f"has no colour mode {self._mode}", *self.warnings, self._modes()]
                raise VitacError("; ".join(reasons)) from None
            raise Unavailable(f"does not start ({error}); stop whatever else uses it") from None

    def _modes(self) -> str:
        profiles = (p for sensor in self._device.sensors for p in sensor.get_stream_profiles())
        colour = (p.as_video_stream_profile() for p in profiles if self._is_colour(p))
        modes = sorted({(p.width(), p.height(), p.fps()) for p in colour})
        return "valid: " + ", ".join("{}×{} at {}".format(*mode) for mode in modes)

    def _is_colour(self, profile: Any) -> bool:
        return profile.stream_type() == self._rs.stream.color

    def _describe(self, profile: Any) -> None:
        lens = profile.get_stream(self._rs.stream.color).as_video_stream_profile().get_intrinsics()
        self.intrinsics = Intrinsics(
            fx=lens.fx, fy=lens.fy, cx=lens.ppx, cy=lens.ppy, distortion=lens.coeffs
        )
        self.settings = {"serial": self.options.serial, "distortion_model": lens.model.name}
        sensors = profile.get_device().sensors
        sensor = next(s for s in sensors if any(map(self._is_colour, s.get_stream_profiles())))
        self._lock_all(sensor)

    def _lock_all(self, sensor: Any) -> None:
        option = self._rs.option
        for switch, value in (
            (option.global_time_enabled, 1),
            (option.enable_auto_exposure, 0),
            (option.enable_auto_white_balance, 0),
        ):
            if sensor.supports(switch):
                sensor.set_option(switch, value)
        self._note_locks({name: self._lock(sensor, name) for name in Exposure.model_fields})

    def _lock(self, sensor: Any, name: str) -> float | None:
        """The colour sensor never tells what `auto` chose, so its default stands in."""
        option, wanted = getattr(self._rs.option, name), getattr(self.options, name)
        if not sensor.supports(option):
            return None
        valid = sensor.get_option_range(option)
        if wanted is not None and not valid.min <= wanted <= valid.max:
            raise VitacError(f"takes {name} from {valid.min:g} to {valid.max:g}, not {wanted}")
        sensor.set_option(option, valid.default if wanted is None else wanted)
        return sensor.get_option(option)

    def read(self) -> Frame | None:
        try:
            came, frames = self._pipeline.try_wait_for_frames(round(READ_TIMEOUT_S * 1000))
        except RuntimeError as error:
            raise Unavailable(f"was unplugged ({error})") from None
        if not (came and (frame := frames.get_color_frame())):
            return None
        captured_ns, clock = time.time_ns(), "receive"
        # Frames stay on the camera's own clock until the SDK has mapped it onto ours.
        if (domain := frame.get_frame_timestamp_domain().name) != "hardware_clock":
            captured_ns, clock = round(frame.get_timestamp() * 1e6), domain
        # A view would hold one of the SDK's few buffers.
        return Frame(np.array(frame.get_data()), captured_ns, clock, frame.get_frame_number())

    def close(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            with suppress(RuntimeError):
                pipeline.stop()

    def reset(self) -> None:
        self._device.hardware_reset()
