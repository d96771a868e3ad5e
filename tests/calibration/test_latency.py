import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calibration_data as public
from vitac_calibration.latency import Series, motion_delay, pose_values, tap_delay
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses

ARM_TIMES, FRAME_TIMES = np.arange(0, 12, 0.01), np.arange(0.003, 12, 1 / 30)


def tool(times, axes=(1, 1, 1, 1, 1, 1)):
    waves = np.sin(times[:, None] * (5.9, 4.1, 7.5, 4.9, 9.0, 6.6)) * axes
    return poses.from_rotvec(0.02 * waves[:, :3], 0.1 * waves[:, 3:])


def pictures(times):
    mixture = np.random.default_rng(0).normal(0, 20, (12, 50))
    noise = np.random.default_rng(1).normal(0, 0.02, (len(times), 50))
    return np.sin(pose_values(tool(times)) @ mixture) + noise


@settings(max_examples=8)
@given(st.floats(-0.4, 0.4))
def test_a_camera_s_delay_is_found(delay_s):
    camera = Series(FRAME_TIMES, pictures(FRAME_TIMES - delay_s))
    found = motion_delay(Series(ARM_TIMES, tool(ARM_TIMES)), camera)
    assert found.seconds == pytest.approx(delay_s, abs=0.003)


@pytest.mark.parametrize(
    ("reason", "axes", "times", "seen"),
    [
        ("hardly moved", 0, FRAME_TIMES, pictures(FRAME_TIMES)),
        ("in a line", (1, 0, 0, 0, 0, 0), FRAME_TIMES, pictures(FRAME_TIMES)),
        ("share a clock", 1, FRAME_TIMES + 100, pictures(FRAME_TIMES)),
        ("do not follow", 1, FRAME_TIMES, np.random.default_rng(0).normal(size=(360, 50))),
        ("do not follow", 1, FRAME_TIMES, np.zeros((360, 50))),
        ("do not follow", 1, FRAME_TIMES, pictures(FRAME_TIMES - 0.7)),
    ],
)
def test_motion_that_cannot_tell_is_refused(reason, axes, times, seen):
    with pytest.raises(VitacError, match=reason):
        motion_delay(Series(ARM_TIMES, tool(ARM_TIMES, axes)), Series(times, seen))


def taps(delay_s, depth=1.0):
    """Fingers that close faster than they open, on a soft gel."""

    def free_width(times):
        return np.interp(times % 1.913, (0, 0.3, 0.7, 1.1, 1.8), (0.07, 0.07, 0.018, 0.018, 0.07))

    times, frames = np.arange(0, 30, 0.01), np.arange(0, 30, 1 / 30)
    pressed = depth * (0.02 - free_width(frames - delay_s)).clip(0) * 5000
    gel = pressed[:, None] + np.random.default_rng(0).normal(0, 0.3, (len(frames), 20))
    return Series(times, free_width(times).clip(0.0195)), Series(frames, gel)


@settings(max_examples=20)
@given(st.floats(0, 0.2))
def test_a_gel_s_delay_is_found(delay_s):
    assert tap_delay(*taps(delay_s)).seconds == pytest.approx(delay_s, abs=0.004)


def test_a_gel_that_felt_nothing_is_refused():
    with pytest.raises(VitacError, match="too few clear taps"):
        tap_delay(*taps(0.05, depth=0))


def test_a_shift_of_a_real_recording_is_recovered(real_data):
    _, hand, (times, seen) = next(public.ethz_streams(real_data))
    before, after = (
        motion_delay(Series(*hand), Series(times + shift, pose_values(seen))).seconds
        for shift in (0, 0.1234)
    )
    assert before == pytest.approx(0.018, abs=0.003)  # as matching rotation speeds gives
    assert after - before == pytest.approx(0.1234, abs=0.001)
