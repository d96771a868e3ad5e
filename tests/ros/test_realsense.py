"""The real pyrealsense2 against a recording. It scans for cameras, so it runs isolated."""

import time

import numpy as np
import pyrealsense2 as rs
import pytest

from fake_devices import camera
from vitac_bringup.devices.linux import Unavailable
from vitac_wm.errors import VitacError

SERIAL, WIDTH, HEIGHT = "001234567", 64, 48
NUMBERS = [n for n in range(1, 46) if n != 7]  # more than the SDK has buffers
START_MS, MAPPED_FROM = 1_800_000_000_000.0, 4
OPTIONS = {"exposure": 156, "gain": 64, "white_balance": 4600}


def pixels(number):
    return np.random.default_rng(number).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


def filled(thing, **fields):
    for name, value in fields.items():
        setattr(thing, name, value)
    return thing


def write_recording(path):
    device = rs.software_device()
    device.register_info(rs.camera_info.serial_number, SERIAL)
    device.register_info(rs.camera_info.name, "D435")
    device.register_info(rs.camera_info.usb_type_descriptor, "2.1")
    sensor, size = device.add_sensor("RGB Camera"), {"width": WIDTH, "height": HEIGHT}
    lens = filled(rs.intrinsics(), fx=60, fy=61, ppx=31, ppy=23, **size)
    lens.model = rs.distortion.inverse_brown_conrady
    stream = filled(rs.video_stream(), type=rs.stream.color, fmt=rs.format.rgb8, intrinsics=lens)
    profile = sensor.add_video_stream(filled(stream, index=0, uid=1, fps=30, bpp=3, **size))
    recorder = rs.recorder(str(path), device)
    (recorded,) = recorder.query_sensors()
    recorded.open(profile)
    recorded.start(lambda _: None)
    for number in NUMBERS:
        frame = filled(rs.software_video_frame(), pixels=pixels(number), bpp=3, stride=3 * WIDTH)
        domain = "global_time" if number >= MAPPED_FROM else "hardware_clock"
        filled(frame, timestamp=START_MS + 33 * number, domain=getattr(rs.timestamp_domain, domain))
        filled(frame, frame_number=number, profile=profile.as_video_stream_profile())
        sensor.on_video_frame(frame)
        time.sleep(0.005)
    recorded.stop()
    recorded.close()


@pytest.fixture
def plugged(tmp_path, monkeypatch):
    """Every new context finds the recording, as if it were a camera."""
    write_recording(tmp_path / "d435.db3")
    real, kept = rs.context, []

    def context():
        found = real()
        kept.append(found.load_device(str(tmp_path / "d435.db3")))
        kept[-1].set_real_time(False)
        return found

    monkeypatch.setattr(rs, "context", context)


class Controls:
    """A colour sensor's options, which a recording lacks."""

    def __init__(self, sensor):
        self.get_stream_profiles, self.values = sensor.get_stream_profiles, {}
        self.supports, self.get_option = lambda _: True, lambda option: self.values[option.name]

    def set_option(self, option, value):
        self.values[option.name] = value

    def get_option_range(self, option):
        return filled(rs.option_range(), min=1, max=10000, default=OPTIONS[option.name])


class Broken:
    def try_wait_for_frames(self, *_):
        raise RuntimeError("Device disconnected. Failed to reconnect")

    stop = try_wait_for_frames


def test_a_recording_through_the_real_pipeline(plugged, monkeypatch):
    d435, began_ns = camera("realsense", (WIDTH, HEIGHT), serial=SERIAL), time.time_ns()
    d435.open()
    reads = (d435.read() for _ in range(200))
    frames = [next(filter(None, reads)) for _ in NUMBERS]
    assert d435.read() is None  # its end is a stall
    assert [frame.counter for frame in frames] == NUMBERS
    for frame in frames:
        assert np.array_equal(frame.rgb, pixels(frame.counter))
        if frame.counter < MAPPED_FROM:
            assert frame.clock == "receive" and began_ns < frame.captured_ns < time.time_ns()
        else:
            assert frame.captured_ns == pytest.approx(
                (START_MS + 33 * frame.counter) * 1e6, abs=1e3
            )
    assert d435.intrinsics.matrix.tolist() == [[60, 0, 31], [0, 61, 23], [0, 0, 1]]
    assert d435.settings["distortion_model"] == "inverse_brown_conrady"
    assert "USB 2" in d435.warnings[0] and "cannot lock" in d435.warnings[1]

    controls = Controls(d435._device.sensors[0])
    d435.options = d435.options.model_copy(update={"gain": 10})
    d435._lock_all(controls)
    automatic = {"enable_auto_exposure": 0, "enable_auto_white_balance": 0}
    assert controls.values == OPTIONS | automatic | {"gain": 10, "global_time_enabled": 1}
    assert d435.settings["gain"] == 10
    d435.options = d435.options.model_copy(update={"gain": 0})
    with pytest.raises(VitacError, match="gain from 1 to 10000, not 0"):
        d435._lock_all(controls)

    d435.close()
    d435.close()
    d435._pipeline = Broken()
    with pytest.raises(Unavailable, match="unplugged"):
        d435.read()
    d435.close()


def test_a_wrong_serial_or_mode_names_the_right_ones(plugged):
    with pytest.raises(Unavailable, match=f"found: {SERIAL}"):
        camera("realsense", serial="1234567").open()
    with pytest.raises(VitacError, match=r"no colour mode 640×480.*USB 2.*valid: 64×48 at 30"):
        camera("realsense", serial=SERIAL).open()
