"""The ZED, Xense and UVC drivers, against fakes."""

import sys
import time

import cv2
import numpy as np
import pytest

from fake_devices import Webcam, bench_fixture, bus_fixture, camera, python_with  # noqa: F401
from vitac_bringup.devices import linux
from vitac_bringup.devices.linux import Unavailable
from vitac_wm.errors import VitacError

RGB = [200, 100, 40]
GELSIGHT = "Arducam_Technology_Co.__Ltd._GelSight_Mini_R0B_28F0-K4RW_28F0K4RW"


def plain(width, height):
    return np.tile(np.array(RGB[::-1], np.uint8), (height, width, 1))


def next_frame(device):
    return next(filter(None, (device.read() for _ in range(100))))


def test_zed_opens_as_a_wrist_camera_must(bench, bus):
    zed = camera("zed", (672, 376), 100, serial="0123", exposure="30")
    zed.open()
    wanted, sl = zed._camera.wanted, sys.modules["pyzed.sl"]
    assert (wanted.depth_mode, wanted.camera_image_flip) == (sl.DEPTH_MODE.NONE, sl.FLIP_MODE.OFF)
    assert wanted.camera_disable_self_calib and wanted.async_grab_camera_recovery
    assert wanted.enable_image_validity_check
    assert [zed.settings[name] for name in ("exposure", "white_balance")] == [30, 4600]
    first = zed.read()
    assert first.rgb[9, 9].tolist() == RGB and first.captured_ns == zed._camera.stamp_ns
    assert zed.intrinsics.fy == 701
    for code in ("CORRUPTED_FRAME", "CAMERA_REBOOTING"):
        bench.set_state(zed_grab=code)
        assert zed.read() is None
    bench.set_state(zed_dropped=2)
    assert zed.read().counter - first.counter - 1 == 3  # those two, and the corrupted one
    bench.set_state(zed_grab="CAMERA_NOT_DETECTED")
    with pytest.raises(Unavailable, match="CAMERA_NOT_DETECTED"):
        zed.read()


@pytest.mark.parametrize(
    "state, words",
    [
        ({"zeds": [7]}, r"ZED 123 is not attached \(found: 7\)"),
        ({"zed_open": "CAMERA_NOT_DETECTED"}, "maker's cable"),
        ({"zed_open": "LOW_USB_BANDWIDTH"}, "USB 3 port of its own"),
        ({"zed_open": "CALIBRATION_FILE_NOT_AVAILABLE"}, "/usr/local/zed/settings"),
        ({"zed_open": "NO_GPU_COMPATIBLE"}, "zed_uvc"),
    ],
)
def test_zed_that_does_not_open(bench, bus, state, words):
    bench.set_state(**state)
    with pytest.raises(Unavailable, match=words):
        camera("zed", serial=123).open()


def test_zed_with_half_a_cable_or_the_wrong_package(bench, bus, monkeypatch):
    bus.usb("3938:0001")
    (linux.USB / "1-0" / "idProduct").unlink()  # it leaves while it is being listed
    (linux.USB / "1-0").rename(linux.USB / "2-0")
    bus.usb("2b03:f681")
    for device in (camera("zed", serial=123), camera("zed_uvc", device="/none")):
        with pytest.raises(Unavailable, match="only its motion sensors"):
            device.open()
    monkeypatch.setitem(sys.modules, "pyzed.sl", None)
    with pytest.raises(VitacError, match="get_python_api"):
        camera("zed", serial=123).open()
    with pytest.raises(VitacError, match="1280×720 at 15/30/60"):
        camera("zed", (640, 480), serial=123)


def test_uvc_locks_its_controls_and_keeps_them_across_replugging(bus, monkeypatch):
    webcam, path = Webcam(monkeypatch, plain(640, 480)), bus.video("Any")
    uvc = camera("uvc", device=path, white_balance="5000")
    uvc.open()
    before_ns, frame, after_ns = time.time_ns(), uvc.read(), time.time_ns()
    assert before_ns - 1e6 < frame.captured_ns + Webcam.AGE_S * 1e9 < after_ns + 1e6
    assert frame.rgb[0, 0].tolist() == RGB and not uvc.warnings
    webcam.release()
    assert uvc.read() is None  # as after a select() timeout
    path.unlink()
    with pytest.raises(Unavailable, match="is not attached"):
        uvc.read()
    uvc.close()
    path.touch()
    webcam.power_on(exposure=999)
    uvc.open()
    controls = "AUTO_EXPOSURE", "EXPOSURE", "AUTO_WB", "WB_TEMPERATURE"
    assert [webcam.get(getattr(cv2, f"CAP_PROP_{c}")) for c in controls] == [1, 156, 0, 5000]
    assert (uvc.settings["exposure"], uvc.settings["white_balance"]) == (156, 5000)


def test_uvc_that_is_busy_or_lacks_the_size(bus, monkeypatch):
    webcam, path = Webcam(monkeypatch, plain(320, 240)), bus.video("Any")
    with pytest.raises(VitacError, match="gives 320×240 when asked"):
        camera("uvc", device=path).open()
    webcam.is_busy = True
    with pytest.raises(Unavailable, match="whatever else uses it"):
        camera("uvc", device=path).open()


def test_the_real_opencv_refuses_what_is_no_camera(bus):
    with pytest.raises(Unavailable, match="does not open"):
        camera("uvc", device=bus.video("File")).open()


def test_zed_over_uvc_gives_the_left_eye_and_its_factory_lens(bus, monkeypatch, tmp_path):
    webcam = Webcam(monkeypatch, np.hstack([plain(672, 376), 0 * plain(672, 376)]))
    del webcam.controls[cv2.CAP_PROP_AUTO_EXPOSURE]
    text = "[left_cam_VGA]\r\nFX=350.5\r\nfy=351\r\ncx=330\r\ncy=190\r\nk1=-0.17\r\np2=1e-3\r\n"
    (factory := tmp_path / "SN123.conf").write_text(text, "utf-8-sig")
    zed = camera("zed_uvc", (672, 376), device=bus.video("ZED-M"), factory_file=factory)
    zed.open()
    assert np.array_equal(zed.read().rgb, plain(672, 376)[..., ::-1])
    assert (zed.intrinsics.fx, zed.intrinsics.distortion) == (350.5, (-0.17, 0, 0, 0.001, 0))
    assert zed.settings["exposure"] == "not locked" and "exposure" in zed.warnings[0]
    with pytest.raises(VitacError, match=r"under \[LEFT_CAM_HD\]"):
        camera("zed_uvc", device="/none", factory_file=factory)


@pytest.mark.parametrize("serial, is_raw", [("28F0-K4RW", True), ("28f0k4rw", False)])
def test_gelsight_is_cropped_and_shrunk(bus, monkeypatch, serial, is_raw):
    bgr = cv2.copyMakeBorder(plain(2320, 1744), 360, 360, 480, 480, cv2.BORDER_CONSTANT)
    webcam = Webcam(monkeypatch, bgr)
    webcam.jpeg = cv2.imencode(".jpg", bgr)[1].reshape(1, -1)
    if not is_raw:
        del webcam.controls[cv2.CAP_PROP_CONVERT_RGB]
    path, gel = bus.video(GELSIGHT), camera("gelsight", serial=serial)
    gel.open()
    rgb = gel.read().rgb
    assert rgb.shape == (240, 320, 3) and np.abs(rgb - np.array(RGB)).max() <= 3
    assert (gel.settings["device"], gel.settings["border"], gel.rate_hz) == (str(path), 0.15, 18)
    if is_raw:
        assert gel._reduction == cv2.IMREAD_REDUCED_COLOR_4
        first_half = webcam.jpeg[:, : webcam.jpeg.size // 2]
        for webcam.jpeg in (first_half, np.append(first_half, np.uint8([0xFF, 0xD9]))):
            assert gel.read() is None
    with pytest.raises(Unavailable, match="found: 28F0-K4RW"):
        camera("gelsight", serial="28F0").open()


@pytest.mark.parametrize(
    "state, clock",
    [({}, "sdk"), ({"old_xense": True}, "receive"), ({"xense": "own clock"}, "receive")],
)
def test_xense_frames_come_through_its_own_python(bench, state, clock):
    bench.set_state(**state)
    gel = camera("xense", serial="OG000123", python=bench.python)
    gel.open()
    first, second = next_frame(gel), next_frame(gel)
    gel.close()
    assert first.rgb.shape == (700, 400, 3) and first.rgb[9, 9].tolist() == RGB
    assert first.clock == clock and second.captured_ns - first.captured_ns > 0
    assert abs(time.time_ns() - first.captured_ns) < 60e9
    assert bench.notes() == ["xense-release"]


@pytest.mark.parametrize(
    "fault, words",
    [("none", ""), ("frozen", ""), ("raises", "bus is gone"), ("crashes", "stopped")],
)
def test_xense_that_stalls_or_dies(bench, fault, words):
    bench.set_state(xense=fault)
    gel = camera("xense", serial="OG000123", python=bench.python)
    gel.open()
    if words:
        with pytest.raises(Unavailable, match=words):
            next_frame(gel)
    else:
        assert sum(gel.read() is not None for _ in range(3)) <= (fault == "frozen")
    gel.close()
    assert bench.notes() == ["xense-release"] * (fault != "crashes")


def test_xense_that_is_absent_or_not_installed(bench, tmp_path):
    for python, words in [
        (bench.python, r"found: OG000123.*idVendor}==\"3938\""),
        (python_with(tmp_path / "bare"), "lacks xensesdk"),
        (tmp_path / "nowhere", "no Python at"),
    ]:
        gel = camera("xense", serial="OG9", python=python)
        with pytest.raises(VitacError, match=words):
            gel.open()
        gel.close()
