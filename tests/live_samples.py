"""Messages as a live rig would send them, on a clock that the test turns."""

from collections import Counter

import numpy as np

from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.rig import Rig, channels

START_NS = 1_800_000_000 * 10**9
MS = 10**6
RIG = Rig(
    streams={"main": {"topic": "/main", "size": (32, 24), "rate_hz": 25}},
    arm={"joints": {"topic": "/joints", "rate_hz": 100}},
)


class MadeUpFeed:
    """Each drain is 10 ms. `fault(message)` may change a message of /main, or drop it."""

    def __init__(self, rig=RIG, numbered=True):
        self.rig, self.numbered, self.fault = rig, numbered, lambda message: message
        self.drained_ns, self.info, self.faults = START_NS, {}, {}
        self.publishers = {channel.topic: 1 for channel in channels(rig)}
        self.counts, self.rng = Counter(), np.random.default_rng(0)

    def latched(self):
        return []

    def drain(self):
        self.drained_ns += 10 * MS
        due = [c for c in channels(self.rig) if self.drained_ns % round(1e9 / c.rate_hz) == 0]
        return [message for message in map(self._message, due) if message]

    def _message(self, channel):
        self.counts[channel.topic] += 1
        stamp_ns = self.drained_ns - int(self.rng.uniform(4, 6) * MS)
        ending = self.drained_ns, stamp_ns, self.counts[channel.topic] * self.numbered
        if channel.kind != "image":
            data = codec.encode_joints(
                channel.joint_names, np.zeros(len(channel.joint_names)), stamp_ns
            )
            return Message(channel.topic, codec.JOINT_STATE, data, *ending)
        pixels = self.rng.integers(0, 256, (24, 32, 3), np.uint8)
        data = codec.encode_image(pixels, stamp_ns, "camera")
        return self.fault(Message(channel.topic, codec.IMAGE, data, *ending))


def with_picture(message, pixels=None, stamp_ns=None):
    pixels = codec.decode_image(message) if pixels is None else pixels
    stamp_ns = codec.stamp_ns(message.data) if stamp_ns is None else stamp_ns
    return message._replace(data=codec.encode_image(pixels, stamp_ns, "camera"))
