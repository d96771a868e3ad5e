"""Publishes the codec's messages as the bytes that they are."""

from collections.abc import Iterable
from typing import Any

from rclpy.duration import Duration
from rclpy.node import Node

from vitac_ros.interfaces import message_class, qos
from vitac_wm.episodes import codec
from vitac_wm.episodes.codec import Message

IMAGE_DEPTH = 30
OTHER_DEPTH = 1000


class Outlet:
    """Reliable publishers, by full topic name."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publishers: dict[str, Any] = {}

    def declare(self, topic: str, type_name: str, latched: bool = False, keep: int = 1) -> None:
        """Subscribers take a moment to find a publisher, so declare it well before it matters.

        A latched topic gives its last `keep` messages to those who come later.
        """
        if topic not in self._publishers:
            usual = IMAGE_DEPTH if type_name in codec.TYPES["image"] else OTHER_DEPTH
            profile = qos(keep if latched else usual, latched=latched)
            self._publishers[topic] = self._node.create_publisher(
                message_class(type_name), topic, profile
            )

    def publish(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.declare(message.topic, message.type)
            self._publishers[message.topic].publish(message.data)

    def publish_text(self, topic: str, text: str) -> None:
        self.publish([Message(topic, codec.TEXT, codec.serialise(codec.TEXT, text), 0)])

    def subscribers(self, topic: str) -> int:
        """How many would get a message published now."""
        return self._publishers[topic].get_subscription_count()

    def flush(self, timeout_s: float = 2.0) -> None:
        """Waits for reliable subscribers to have everything, as before closing the node."""
        for publisher in self._publishers.values():
            publisher.wait_for_all_acked(Duration(seconds=timeout_s))
