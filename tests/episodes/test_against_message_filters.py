"""The aligner beside ROS 2's ApproximateTimeSynchronizer, on the same messages."""

import importlib
import os

import numpy as np
import pytest

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import RecordingAligner
from vitac_wm.episodes.codec import Message
from vitac_wm.rig import Rig

pytestmark = pytest.mark.long

ROLES = ("main", "wrist", "tactile_left", "tactile_right")
STEPS = 600


@pytest.fixture
def upstream(monkeypatch):
    if folder := os.environ.get("VITAC_MESSAGE_FILTERS"):
        monkeypatch.syspath_prepend(folder)
    try:
        return importlib.import_module("message_filters")
    except ModuleNotFoundError:
        pytest.fail(
            "this needs ROS 2's message_filters: source a ROS 2 install, or set "
            "VITAC_MESSAGE_FILTERS to the `src` folder of a clone of ros2/message_filters",
            pytrace=False,
        )


def traffic(rig, offsets_s, rate_hz, jitter_s, lost_share, seed):
    rng, messages = np.random.default_rng(seed), []
    for role, offset_s in zip(ROLES, offsets_s, strict=True):
        for frame in range(round(STEPS * rate_hz / rig.rate_hz)):
            time_s = 1000 + frame / rate_hz + offset_s + rng.uniform(-jitter_s, jitter_s)
            stamp_ns, lag_ns = round(time_s * 1e9), int(rng.uniform(1e6, 1e7))
            data = codec.encode_image(np.zeros((1, 1, 3), np.uint8), stamp_ns, "")
            if rng.random() >= lost_share:
                messages.append(Message(f"/{role}", codec.IMAGE, data, stamp_ns + lag_ns))
    return sorted(messages, key=lambda message: message.received_ns)


def upstream_sets(upstream, messages, slop_s):
    from rclpy.serialization import deserialize_message
    from sensor_msgs.msg import Image

    def keep(*images):
        sets.append(tuple(i.header.stamp.sec * 10**9 + i.header.stamp.nanosec for i in images))

    sets, inputs = [], {f"/{role}": upstream.SimpleFilter() for role in ROLES}
    upstream.ApproximateTimeSynchronizer(list(inputs.values()), 30, slop_s).registerCallback(keep)
    for message in messages:
        inputs[message.topic].signalMessage(deserialize_message(message.data, Image))
    return sets


def our_sets(rig, messages):
    recording = RecordingAligner(rig)
    selections = [s for message in messages for s in recording.add(message)] + recording.finish()
    stamps = (
        [s.samples[r][0].time_ns if r in s.samples else None for r in ROLES] for s in selections
    )
    return list(map(tuple, stamps))


def make_rig(rate_hz):
    streams = {role: {"topic": f"/{role}", "rate_hz": rate_hz} for role in ROLES}
    return Rig.model_validate({"rate_hz": 15, "streams": streams})


@pytest.mark.parametrize("lost_share", [0, 0.05])
def test_at_the_step_rate_our_whole_steps_are_exactly_its_sets(upstream, lost_share):
    rig = make_rig(15)
    messages = traffic(rig, (0, 0.004, -0.006, 0.008), 15, 0.004, lost_share, seed=0)
    theirs, ours = upstream_sets(upstream, messages, 0.03), our_sets(rig, messages)
    whole = [stamps for stamps in ours if None not in stamps]
    print(f"{len(theirs)} sets upstream; {len(ours)} steps here, {len(whole)} of them whole")
    assert len(whole) > 0.75 * STEPS
    # Its first and last sets may lie before our first step or after our last.
    assert whole in (theirs, theirs[1:], theirs[:-1], theirs[1:-1])
    assert (len(ours) > len(theirs)) == bool(lost_share)


def test_with_faster_cameras_each_step_is_one_of_its_sets(upstream):
    rig = make_rig(30)
    messages = traffic(rig, (0, 0.003, -0.004, 0.005), 30, 0.002, 0, seed=1)
    theirs, ours = upstream_sets(upstream, messages, 0.016), our_sets(rig, messages)
    assert len(theirs) == 2 * STEPS and len(ours) >= STEPS - 1
    assert set(ours) <= set(theirs)


def test_a_dead_camera_silences_it_and_not_us(upstream):
    rig = make_rig(15)
    messages = traffic(rig, (0, 0, 0, 0), 15, 0.002, 0, seed=2)
    messages = [m for m in messages if m.topic != "/wrist" or m.received_ns < 1010 * 10**9]
    assert len(upstream_sets(upstream, messages, 0.03)) == 150
    assert sum(stamps[0] is not None for stamps in our_sets(rig, messages)) >= STEPS - 3
