"""Watches a rig's messages as they come, and says within a second what is wrong with them."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import Aligner
from vitac_wm.episodes.codec import Message
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import size_of
from vitac_wm.rig import Channel, Rig
from vitac_wm.rig.schema import SECOND_NS

SILENT_S = 0.5
FROZEN_S = 0.5
WINDOW_S = 0.75
SLOW_SHARE = 0.8
DRIFT_S = 0.025
LOSS_PERIODS = 1.75
JITTER_S = 0.025
SHOWN_S = 2.0  # how long something that happened once stays a finding

Kind = Literal[
    "missing", "silent", "publishers", "unreadable", "size", "slow", "frozen", "lost",
    "zero clock", "far clock", "drifting clock", "backward clock", "disk",
]  # fmt: skip


class Finding(NamedTuple):
    name: str  # a channel's, or an extra topic
    kind: Kind
    text: str  # follows the name
    blocks: bool = False  # no episode may start

    def __str__(self) -> str:
        return f"{self.name} {self.text}"


class _Watch:
    """One measured channel."""

    def __init__(self, channel: Channel, rig: Rig) -> None:
        self.channel, self._rig = channel, rig
        self._stream = stream = rig.streams.get(channel.name)
        stored_hz = stream.store.rate_hz if stream else None
        self._least_hz = min(hz for hz in (channel.rate_hz or rig.rate_hz, stored_hz) if hz)
        self._silent_ns = round(max(SILENT_S, 2.5 / self._least_hz) * SECOND_NS)
        self._window_ns = round(max(WINDOW_S, 4 / self._least_hz) * SECOND_NS)
        # A simulator has no noise, so a still scene gives the same picture.
        self._is_noisy = stream is not None and stream.driver != "twin"
        self.last: Message | None = None
        self._recent: deque[tuple[int, int]] = deque()  # receive time, and its lag on the stamp
        self._stamp_ns = self._since_ns = self._stamp_moved_ns = self._picture_moved_ns = 0
        self._usual_lag_ns: int | None = None
        self._picture_faults: list[tuple[Kind, str]] | None = None
        self.events: dict[Kind, tuple[int, str]] = {}

    def add(self, message: Message) -> None:
        last, now_ns, stamp_ns = self.last, message.received_ns, codec.stamp_ns(message.data)
        if last is None or not 0 <= now_ns - last.received_ns <= self._silent_ns:
            self._since_ns = self._stamp_moved_ns = self._picture_moved_ns = now_ns
            self._usual_lag_ns = self._picture_faults = None
            self._recent.clear()
        if stamp_ns != self._stamp_ns:
            self._stamp_moved_ns = now_ns
            if 0 < stamp_ns < self._stamp_ns and self.channel.trusts_stamp:
                back_s = (self._stamp_ns - stamp_ns) / SECOND_NS
                self.events["backward clock"] = now_ns, f"has a clock that ran {back_s:.3f} s back"
            elif self._stamp_ns and not message.sequence and self.channel.rate_hz:
                self._estimate_loss(now_ns, (stamp_ns - self._stamp_ns) / SECOND_NS)
        if self._is_noisy and last and not _same_picture(last.data, message.data):
            self._picture_moved_ns = now_ns
        self.last, self._stamp_ns = message, stamp_ns
        self._recent.append((now_ns, now_ns - stamp_ns))

    def _estimate_loss(self, now_ns: int, interval_s: float) -> None:
        """For middleware that gives no sequence numbers."""
        if max(LOSS_PERIODS / self._least_hz, JITTER_S) < interval_s < self._silent_ns / SECOND_NS:
            text = f"lost about {_messages(round(interval_s * self._least_hz) - 1)}, by its stamps"
            self.events["lost"] = now_ns, text

    def rate_hz(self, now_ns: int) -> float:
        while self._recent and self._recent[0][0] <= now_ns - self._window_ns:
            self._recent.popleft()
        return len(self._recent) * SECOND_NS / self._window_ns

    def faults(self, now_ns: int) -> Iterator[tuple[Kind, str]]:
        rate_hz = self.rate_hz(now_ns)
        assert self.last
        last_ns = self.last.received_ns
        if now_ns - last_ns > self._silent_ns:
            yield "silent", f"has been silent for {(now_ns - last_ns) / SECOND_NS:.1f} s"
            return
        settled = now_ns - self._since_ns >= self._window_ns
        # A window may just miss one message. A stream that has stopped is silent, not slow.
        most_hz = rate_hz + SECOND_NS / self._window_ns
        going = now_ns - last_ns < 1.5 * SECOND_NS / max(rate_hz, 1e-9)
        if settled and going and most_hz < SLOW_SHARE * self._least_hz:
            yield "slow", f"is slow: {rate_hz:.0f} Hz, where the rig expects {self._least_hz:g}"
        if self._stream:
            if self._picture_faults is None or self._picture_faults:
                self._picture_faults = list(self._judge_picture(self.last))
            yield from self._picture_faults
        stamped = self.channel.trusts_stamp
        if self._is_noisy and last_ns - self._picture_moved_ns > FROZEN_S * SECOND_NS:
            yield "frozen", "is frozen: its picture has stopped changing"
        elif stamped and self._stamp_ns and last_ns - self._stamp_moved_ns > FROZEN_S * SECOND_NS:
            yield "frozen", "is frozen: its stamp has stopped changing"
        elif stamped and not self._stamp_ns:
            yield "zero clock", "has stamps of zero, so receive times stand in"
        elif stamped and self._recent:
            yield from self._judge_clock(now_ns, settled)

    def _judge_picture(self, message: Message) -> Iterator[tuple[Kind, str]]:
        assert self._stream
        try:
            width, height = size_of(codec.decode_image(message))
        except VitacError as error:
            yield "unreadable", f"cannot be read: {error}"
            return
        size = self._stream.stored_size
        if size and size != (width, height):
            yield "size", f"is {width}×{height}, where the rig says {size[0]}×{size[1]}"

    def _judge_clock(self, now_ns: int, settled: bool) -> Iterator[tuple[Kind, str]]:
        # Load delays some messages and hastens none, so the least lag shows the clock.
        lag_ns, channel = min(lag for _, lag in self._recent), self.channel
        age_ns = lag_ns + channel.latency_ns
        if age_ns < -channel.tolerance_ns:
            advice = "synchronise the clocks, or set `clock: receive`"
            yield "far clock", f"is stamped {-lag_ns / SECOND_NS:.2f} s in the future; {advice}"
        elif age_ns > self._rig.step_delay_ns + channel.tolerance_ns:
            if settled or age_ns > SECOND_NS:
                advice = "synchronise the clocks, raise `step_delay_s`, or set `clock: receive`"
                yield "far clock", f"is {age_ns / SECOND_NS:.2f} s old on arrival; {advice}"
        elif settled and self._usual_lag_ns is None:
            self._usual_lag_ns = lag_ns
        if self._usual_lag_ns is not None:
            drift_s = (self._usual_lag_ns - lag_ns) / SECOND_NS
            if abs(drift_s) > DRIFT_S:
                text = f"has a clock that drifted {drift_s * 1000:+.0f} ms from this computer's"
                self.events["drifting clock"] = now_ns, text
                self._usual_lag_ns = lag_ns


def _messages(count: int) -> str:
    return f"{count} message{'s' * (count != 1)}"


def _same_picture(before: bytes, after: bytes) -> bool:
    """Leaves out the header and the padding at the end, and copies nothing."""
    start = min(256, len(before) // 2)
    return len(before) == len(after) and after.startswith(memoryview(before)[start:-3], start)


class Monitor:
    def __init__(self, rig: Rig) -> None:
        self._aligner = Aligner(rig)
        channels = self._aligner.channels
        self._watches = {c.name: _Watch(c, rig) for c in channels if not c.is_command}
        self._sharing = Counter(watch.channel.topic for watch in self._watches.values())
        self._extra_topics = [rig.resolve(topic) for topic in rig.extra_topics]
        self._names = {topic: topic for topic in self._extra_topics}
        self._names |= {channel.topic: channel.name for channel in reversed(channels)}
        self._last: dict[str, Message] = {}
        self._losses: dict[str, tuple[int, int]] = {}  # by topic: when last, and how many

    @property
    def names(self) -> list[str]:
        """All that a finding can be about."""
        return list(dict.fromkeys([*self._watches, *self._names.values()]))

    def add(self, message: Message) -> None:
        last = self._last.get(message.topic)
        self._last[message.topic] = message
        if last and last.sequence and (lost := message.sequence - last.sequence - 1) > 0:
            self.count_lost(message, lost)
        if message.topic in self._sharing:
            for channel in self._aligner.channels_of(message):
                if watch := self._watches.get(channel.name):
                    watch.add(message)

    def count_lost(self, message: Message, count: int) -> None:
        _, before = self._losses.get(message.topic, (0, 0))
        self._losses[message.topic] = message.received_ns, before + count

    def forget_events(self) -> None:
        """What happened before an episode is no problem of that episode."""
        self._losses.clear()
        for watch in self._watches.values():
            watch.events.clear()

    def rates_hz(self, now_ns: int) -> dict[str, float]:
        return {name: watch.rate_hz(now_ns) for name, watch in self._watches.items()}

    def findings(
        self, now_ns: int, publishers: Mapping[str, int], faults: Mapping[str, str]
    ) -> list[Finding]:
        """`publishers` counts each topic's, and `faults` says why a topic cannot be taken."""
        shown_ns = now_ns - SHOWN_S * SECOND_NS
        found = []
        for name, watch in self._watches.items():
            for kind, text in self._faults(watch, now_ns, publishers, faults):
                stops = kind in ("missing", "silent", "publishers", "unreadable")
                found.append(Finding(name, kind, text, stops and watch.channel.required))
            found += [Finding(name, k, t) for k, (ns, t) in watch.events.items() if ns > shown_ns]
        for topic, name in self._names.items():
            if topic in self._sharing:
                continue
            if topic in faults:
                found.append(Finding(name, "unreadable", f"cannot be recorded: {faults[topic]}"))
            elif topic in self._extra_topics and not (publishers.get(topic) or topic in self._last):
                found.append(Finding(name, "missing", "has no publisher"))
        self._losses = {t: loss for t, loss in self._losses.items() if loss[0] > shown_ns}
        for topic, (_, count) in self._losses.items():
            found.append(Finding(self._names.get(topic, topic), "lost", f"lost {_messages(count)}"))
        return found

    def _faults(
        self, watch: _Watch, now_ns: int, publishers: Mapping[str, int], faults: Mapping[str, str]
    ) -> Iterator[tuple[Kind, str]]:
        topic = watch.channel.topic
        count = publishers.get(topic, 0)
        # Arm and gripper may each have a publisher on one topic.
        if count > self._sharing[topic]:
            yield "publishers", f"has {count} publishers on {topic}; stop the one too many"
        if topic in faults:
            yield "unreadable", f"cannot be read from {topic}: {faults[topic]}"
        elif watch.last:
            yield from watch.faults(now_ns)
        elif other := self._last.get(topic):
            wanted, there = watch.channel.joint_names, codec.deserialise(other).name
            yield "missing", f"is missing: {topic} names {list(there)}, not all of {list(wanted)}"
        elif count:
            yield "missing", f"is missing: nothing has come from the publisher of {topic}"
        else:
            yield "missing", f"is missing: nothing publishes {topic}"
