"""Trigger services. A reply's message is the result, or the reason for refusing."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from std_srvs.srv import Trigger

from vitac_ros.node import spin_until
from vitac_wm.errors import VitacError

RETRY_S = 0.1


class Refused(VitacError):
    """The service answered, and said no."""


def serve(node: Node, name: str, act: Callable[[], object]) -> None:
    """Replies with what `act` returns, or refuses with its VitacError."""

    def reply(_: Any, response: Any) -> Any:
        try:
            response.message, response.success = str(act() or ""), True
        except VitacError as error:
            response.message = str(error)
        return response

    node.create_service(Trigger, name, reply)


class TriggerClient:
    """Make it early, so that the server has found it by the first call. Not for use in callbacks.

    A name without a leading slash is in the node's namespace. `check` is usually a launcher's.
    """

    def __init__(self, node: Node, name: str, check: Callable[[], None] = lambda: None) -> None:
        self._node, self._name, self._check = node, name, check
        self._client: Any = node.create_client(Trigger, name)

    def is_ready(self) -> bool:
        return self._client.service_is_ready()

    def wait(self, timeout_s: float = 60.0) -> None:
        spin_until(self._node, self.is_ready, f"the service {self._name}", timeout_s, self._check)

    def send(self) -> Any:
        """The reply's future, for a caller that spins the node itself."""
        return self._client.call_async(Trigger.Request())

    def call(self, timeout_s: float = 60.0) -> str:
        self.wait(timeout_s)
        future = self.send()
        spin_until(self._node, future.done, f"a reply from {self._name}", timeout_s, self._check)
        if not future.result().success:
            raise Refused(future.result().message)
        return future.result().message

    def call_until_accepted(self, timeout_s: float = 60.0) -> str:
        """For a service that refuses until the rig is up, as `recorder/start` does."""
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                return self.call(timeout_s)
            except Refused:
                if time.monotonic() > deadline:
                    raise
            self._check()
            time.sleep(RETRY_S)
