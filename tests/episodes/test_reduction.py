import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from live_samples import START_NS
from vitac_bringup.rigs import FOLDER, load_rig
from vitac_wm.episodes import Episode, EpisodeWriter, Header, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.reduction import Reducer
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import fit_image
from vitac_wm.rig import Rig, channels

PICTURE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


def reducer(rate_hz=None, **store):
    rig = Rig(streams={"main": {"topic": "/main", "rate_hz": rate_hz, "store": store}})
    return Reducer(channels(rig)[0], rig.streams["main"].store)


def frame(stamp_ns=START_NS, sequence=1, picture=PICTURE):
    data = codec.encode_image(picture, stamp_ns, "lens")
    return Message("/main", codec.IMAGE, data, stamp_ns + 1000, stamp_ns, sequence)


def test_by_default_nothing_changes():
    assert reducer().reduce(frame()) == frame()


@pytest.mark.parametrize(
    "store", [{"crop": (4, 2, 16, 12)}, {"crop": (4, 2, 16, 12), "size": (8, 8)}]
)
def test_crop_and_size_are_the_shared_ones_and_apply_once(store):
    reduced = reducer(**store).reduce(frame())
    expected = fit_image(PICTURE, store.get("size", (16, 12)), store["crop"])
    assert np.array_equal(codec.decode_image(reduced), expected)
    assert codec.stamp_ns(reduced.data) == START_NS and b"lens" in reduced.data
    assert reducer(**store).reduce(reduced) == reduced


def test_a_jpeg_is_not_compressed_twice():
    reduced = reducer(jpeg_quality=80).reduce(frame())
    assert reduced.type == codec.COMPRESSED_IMAGE
    assert reducer(jpeg_quality=80).reduce(reduced) == reduced


def test_a_crop_outside_the_image_is_refused():
    with pytest.raises(VitacError, match="outside the 32×24 image"):
        reducer(crop=(20, 0, 16, 12)).reduce(frame())


def keeping(source_hz, frames):
    rig = Rig(streams={"main": {"topic": "/m", "rate_hz": source_hz, "store": {"rate_hz": 15}}})
    reduce = Reducer(channels(rig)[0], rig.streams["main"].store).reduce
    return [kept for kept in map(reduce, frames) if kept]


@given(st.sampled_from([15, 20, 29.97, 30, 60]), st.floats(0, 1), st.integers(0, 999))
def test_a_lower_rate_leaves_no_gap_and_is_the_same_for_a_late_listener(source_hz, phase, seed):
    times_s = (np.arange(90) + phase) / source_hz + np.random.default_rng(seed).uniform(
        0, 0.002, 90
    )
    frames = [frame(START_NS + round(s * 1e9), n) for n, s in enumerate(times_s, 1)]
    kept = keeping(source_hz, frames)
    assert [message.sequence for message in kept] == list(range(1, len(kept) + 1))
    kept_s = np.array([message.sent_ns - START_NS for message in kept]) / 1e9
    steps_s = np.arange(2, int(times_s[-1] * 15)) / 15
    assert np.abs(kept_s - steps_s[:, None]).min(axis=1).max() < 0.75 / 15
    assert len(kept) <= 15 * 90 / source_hz + 2
    late = [message.sent_ns for message in keeping(source_hz, frames[7:])][2:]
    assert late == [message.sent_ns for message in kept][-len(late) :]


def test_the_shipped_rig_fits_500_half_minute_episodes_in_500_gb(tmp_path):
    """With pure noise for pictures, which no scene outgrows as JPEG."""
    rig, rng, messages = load_rig(FOLDER / "franka.yaml"), np.random.default_rng(0), []
    assert round(sum(np.prod(s.size) * 3e-6 * s.rate_hz for s in rig.streams.values())) == 161
    for channel in (channel for channel in channels(rig) if not channel.is_command):
        rate_hz = channel.rate_hz or 500
        times_ns = [START_NS + round(n * 1e9 / rate_hz) for n in range(round(rate_hz))]
        if stream := rig.streams.get(channel.name):
            reduce = Reducer(channel, stream.store).reduce
            noise = rng.integers(0, 256, (*stream.size[::-1], 3), np.uint8)
            frames = (frame(ns, 0, noise)._replace(topic=channel.topic) for ns in times_ns)
            messages += filter(None, map(reduce, frames))
        elif channel.kind == "wrench":
            wrenches = ((codec.encode_wrench(np.ones(6), ns, "fr3_link0"), ns) for ns in times_ns)
            messages += (Message(channel.topic, codec.WRENCH, *wrench) for wrench in wrenches)
        else:
            names, values = list(channel.joint_names), np.zeros(len(channel.joint_names))
            for ns in times_ns:
                data = codec.serialise(
                    codec.JOINT_STATE, codec.header(ns, ""), names, *[values] * 3
                )
                messages.append(Message(channel.topic, codec.JOINT_STATE, data, ns))
    with EpisodeWriter(tmp_path, Header(rig=rig, task="test", source="demonstration")) as writer:
        for message in sorted(messages, key=lambda message: message.received_ns):
            writer.write(message)
        second = Episode(writer.finish(None))
    assert second.summary.steps == 15 and not second.summary.gaps
    assert second.path.stat().st_size * 30 * 500 < 500e9
