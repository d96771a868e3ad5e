"""Takes other nodes' messages as bytes, in the order received, reduced as the rig stores them."""

import ctypes
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

from vitac_ros.interfaces import definition, message_class, qos
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.reduction import Reducer
from vitac_wm.episodes.writer import TopicInfo
from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS

LOOK_EVERY_S = 0.1
# Two seconds of a camera, and four of an arm.
IMAGE_DEPTH = 60
OTHER_DEPTH = 4000
MAX_LATCHED = 100
# A smaller step back of the clock is waited out, so that receive times keep rising.
CLOCK_JUMP_NS = SECOND_NS // 2
RELEASE_EVERY_BYTES = 50_000_000

W = TypeVar("W", bound=BaseModel)


def parse(kind: type[W], message: Message) -> W | None:
    """The JSON object in a `std_msgs/String`, if it is of that kind."""
    try:
        return kind.model_validate_json(codec.deserialise(message).data)
    except (VitacError, ValidationError, AttributeError, KeyError):
        return None


def release_freed_memory() -> None:
    """glibc otherwise keeps what a backlog of images took, for as long as the process lives."""
    ctypes.CDLL(None).malloc_trim(0)


class _NeverRun(CallbackGroup):
    """Keeps subscriptions from the executor, which costs three times what draining does."""

    def can_execute(self, entity: Any) -> bool:
        return False

    def beginning_execution(self, entity: Any) -> bool:
        return False

    def ending_execution(self, entity: Any) -> None:
        pass


@dataclass
class _Source:
    topic: str
    types: tuple[str, ...] = ()  # any, if empty
    reducer: Reducer | None = None
    subscription: Any = None
    type: str = ""
    sequence: int = 0
    publisher_ids: set[bytes] = field(default_factory=set)
    last_by_publisher: dict[bytes, int] = field(default_factory=dict)
    latest: dict[bytes, Message] = field(default_factory=dict)


class Intake:
    """Subscribes to `topics` (by default the rig's channels) as their publishers appear.

    Call `drain` often; the node need not spin. A live step may close once its deadline is at or
    before `drained_ns`, since no later message has an earlier receive time.

    A topic's sequence numbers rise by one for each message, whoever published it and whatever the
    rig's `store` left out, so that a gap is always a loss.
    """

    def __init__(
        self, node: Node, rig: Rig, topics: Iterable[str] | None = None, depth: int | None = None
    ) -> None:
        """With `depth`, only that many messages of a topic wait: the newest."""
        self._node, self._group, self._depth = node, _NeverRun(), depth
        known = {channel.topic: channel for channel in channels(rig)}
        self._sources = {}
        for topic in map(rig.resolve, known if topics is None else topics):
            source = self._sources[topic] = _Source(topic)
            if channel := known.get(topic):
                source.types = codec.TYPES[channel.kind]
                if channel.kind == "image":
                    source.reducer = Reducer(channel, rig.streams[channel.name].store)
        self.drained_ns = 0
        self.publishers = dict.fromkeys(self._sources, 0)
        self.info: dict[str, TopicInfo] = {}
        self.faults: dict[str, str] = {}  # by topic: why its messages cannot be taken
        self.subscribed_s: dict[str, float] = {}  # on the monotonic clock
        self._early: list[Message] = []
        self._taken_bytes = 0
        self._looked = -LOOK_EVERY_S

    def drain(self) -> list[Message]:
        before_ns, now_ns = self.drained_ns, time.time_ns()
        if now_ns < before_ns - CLOCK_JUMP_NS:
            before_ns = now_ns - 1
        self.drained_ns = now_ns = max(now_ns, before_ns + 1)
        due = [m._replace(received_ns=min(m.received_ns, now_ns)) for m in self._early]
        self._early, self._taken_bytes = [], 0
        for source in self._sources.values():
            if source.subscription:
                for message in self._take(source, before_ns + 1):
                    # What came during this drain may be later than what another topic gets next.
                    (due if message.received_ns <= now_ns else self._early).append(message)
        if time.monotonic() - self._looked >= LOOK_EVERY_S:
            self._look()
        due.sort(key=attrgetter("received_ns"))
        return due

    def latched(self) -> list[Message]:
        """The last message of each publisher of each latched topic."""
        latest = (m for source in self._sources.values() for m in source.latest.values())
        return sorted(latest, key=attrgetter("received_ns"))

    def close(self) -> None:
        for source in self._sources.values():
            if source.subscription:
                self._node.destroy_subscription(source.subscription)
        self._sources = {}

    def _look(self) -> None:
        """Follows publishers as they come, go and change."""
        self._looked = time.monotonic()
        for topic, source in self._sources.items():
            publishers = self._node.get_publishers_info_by_topic(topic)
            self.publishers[topic] = len(publishers)
            ids = {bytes(publisher.endpoint_gid) for publisher in publishers}
            if ids != source.publisher_ids:
                source.publisher_ids = ids
                self.faults.pop(topic, None)
                try:
                    self._match(source, publishers)
                except VitacError as error:
                    self.faults[topic] = str(error)

    def _match(self, source: _Source, publishers: list[Any]) -> None:
        if not publishers:
            return
        offers = [publisher.qos_profile for publisher in publishers]
        reliable = all(offer.reliability == ReliabilityPolicy.RELIABLE for offer in offers)
        latched = all(offer.durability == DurabilityPolicy.TRANSIENT_LOCAL for offer in offers)
        types = [publisher.topic_type for publisher in publishers]
        type_name = source.type if source.type in types else types[0]
        if source.types and type_name not in source.types:
            raise unknown("message type", type_name, source.types)
        message_type = message_class(type_name)
        info = TopicInfo(None if source.types else definition(type_name), reliable, latched)
        if source.subscription:
            if (type_name, info) == (source.type, self.info[source.topic]):
                return
            self._node.destroy_subscription(source.subscription)
        depth = self._depth or (IMAGE_DEPTH if type_name in codec.TYPES["image"] else OTHER_DEPTH)
        source.type, self.info[source.topic] = type_name, info
        self.subscribed_s[source.topic] = time.monotonic()
        source.subscription = self._node.create_subscription(
            message_type,
            source.topic,
            lambda _: None,
            qos(depth, reliable, latched),
            callback_group=self._group,
            raw=True,
        )

    def _take(self, source: _Source, earliest_ns: int) -> list[Message]:
        topic, handle = source.topic, source.subscription.handle
        message_type, latched = source.subscription.msg_type, self.info[topic].latched
        taken = []
        with handle:
            # The bound ends the drain even under a publisher that is faster than we are.
            for _ in range(source.subscription.qos_profile.depth):
                if not (found := handle.take_message(message_type, True)):
                    break
                data, about = found
                self._taken_bytes += len(data)
                if self._taken_bytes > RELEASE_EVERY_BYTES:  # or a backlog is held twice
                    self._taken_bytes = 0
                    release_freed_memory()
                gid = about.get("publisher_gid")
                publisher = bytes(gid["data"]) if gid else b""
                sequence = self._number(source, publisher, about.get("publication_sequence_number"))
                earliest_ns = max(earliest_ns, about["received_timestamp"] or self.drained_ns)
                sent_ns = about["source_timestamp"]
                message = Message(topic, source.type, data, earliest_ns, sent_ns, sequence)
                try:
                    reduced = source.reducer.reduce(message) if source.reducer else message
                except VitacError as error:
                    self.faults[topic] = str(error).removeprefix(f"{topic}: ")
                    continue
                if reduced:
                    self.faults.pop(topic, None)
                    taken.append(reduced)
                    if latched:
                        self._keep(source, publisher, reduced)
        return taken

    def _keep(self, source: _Source, publisher: bytes, message: Message) -> None:
        # Before Kilted a message does not name its publisher, so all that differ are kept.
        key = publisher or (message.data if self.publishers[source.topic] > 1 else b"")
        source.latest.pop(key, None)
        source.latest[key] = message
        if len(source.latest) > MAX_LATCHED:
            del source.latest[next(iter(source.latest))]

    def _number(self, source: _Source, publisher: bytes, own: int | None) -> int:
        if not own or not (publisher or self.publishers[source.topic] <= 1):
            return 0
        last = source.last_by_publisher.get(publisher, own - 1 if source.sequence else 0)
        source.last_by_publisher[publisher] = own
        source.sequence += max(1, own - last)
        return source.sequence
