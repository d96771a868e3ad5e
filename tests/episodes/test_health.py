import numpy as np
import pytest

from live_samples import MS, RIG, START_NS, MadeUpFeed, with_picture
from vitac_wm.episodes.health import Monitor
from vitac_wm.rig import Rig

ONSET_NS = START_NS + 2000 * MS
STILL = np.full((24, 32, 3), 7, np.uint8)


def watch(monitor, feed, seconds):
    """All that was found at any time, by name and kind."""
    found = {}
    for _ in range(round(seconds * 10)):
        for message in (m for _ in range(10) for m in feed.drain()):
            monitor.add(message)
        findings = monitor.findings(feed.drained_ns, feed.publishers, feed.faults)
        found |= {finding[:2]: finding for finding in findings}
    return found


def shifted(shift):
    return lambda m: with_picture(m, stamp_ns=m.sent_ns + shift(m.sent_ns - ONSET_NS))


def every_other(message):
    return message._replace(sequence=message.sequence // 2 + 26) if message.sequence % 2 else None


FAULTS = {
    "silent": (lambda m: None, {"silent"}),
    "half rate": (every_other, {"slow"}),
    "one lost": (lambda m: None if m.sequence == 55 else m, {"lost"}),
    "same picture": (lambda m: with_picture(m, STILL), {"frozen"}),
    "same stamp": (lambda m: with_picture(m, stamp_ns=ONSET_NS), {"frozen"}),
    "zero": (lambda m: with_picture(m, stamp_ns=0), {"zero clock"}),
    "ahead": (shifted(lambda _: 37_000 * MS), {"far clock", "drifting clock"}),
    "behind": (shifted(lambda _: -37_000 * MS), {"far clock", "backward clock", "drifting clock"}),
    "fast": (shifted(lambda since: since // 25), {"drifting clock"}),
    "a step back": (shifted(lambda since: -60 * MS * (since < 50 * MS)), {"backward clock"}),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_within_a_second_and_then_clears(name):
    monitor, feed = Monitor(RIG), MadeUpFeed()
    assert not watch(monitor, feed, 2)
    feed.fault, kinds = FAULTS[name]
    assert set(watch(monitor, feed, 0.9)) == {("main", kind) for kind in kinds}
    feed.fault = lambda message: message
    watch(monitor, feed, 3)
    assert not watch(monitor, feed, 1)


def test_a_slow_drift_is_found_and_jitter_is_not():
    monitor, feed = Monitor(RIG), MadeUpFeed()
    feed.fault = shifted(lambda _: -int(feed.rng.uniform(0, 30) * MS))
    assert not watch(monitor, feed, 10)
    feed.fault = shifted(lambda since: -(since - 8000 * MS) // 200)
    assert set(watch(monitor, feed, 8)) == {("main", "drifting clock")}


def test_without_sequence_numbers_a_loss_is_estimated():
    monitor, feed = Monitor(RIG), MadeUpFeed(numbered=False)
    feed.fault = lambda m: None if 0 < m.received_ns - ONSET_NS <= 80 * MS else m
    assert "lost about 2 messages" in watch(monitor, feed, 3)["main", "lost"].text


@pytest.mark.parametrize(
    "setting, fault", [({"driver": "twin"}, "same picture"), ({"clock": "receive"}, "behind")]
)
def test_what_the_rig_explains_is_no_fault(setting, fault):
    rig = Rig(streams={"main": {"topic": "/main", "rate_hz": 25, **setting}})
    feed = MadeUpFeed(rig)
    feed.fault = FAULTS[fault][0]
    assert not watch(Monitor(rig), feed, 3)


def test_only_a_required_stream_blocks_a_start():
    streams = {"main": "/main", "spare": {"topic": "/spare", "required": False}}
    monitor = Monitor(Rig(streams=streams, extra_topics=["/extra"]))
    found = {f.name: f.blocks for f in monitor.findings(START_NS, {}, {})}
    assert found == {"main": True, "spare": False, "/extra": False}


def test_wrong_joints_sizes_and_encodings_are_named():
    arm = {"joints": "/joints", "joint_names": [f"fr3_joint{n}" for n in range(7)]}
    rig = Rig(arm=arm, streams={"main": {"topic": "/main", "size": (64, 48)}})
    found = watch(Monitor(rig), MadeUpFeed(), 0.2)
    assert "names ['panda_joint1'" in found["joints", "missing"].text
    assert "32×24" in found["main", "size"].text
    feed = MadeUpFeed()
    feed.fault = lambda message: message._replace(data=message.data.replace(b"rgb8", b"nv99"))
    assert watch(Monitor(RIG), feed, 0.2)["main", "unreadable"].blocks
