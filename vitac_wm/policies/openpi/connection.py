"""One request and one reply at a time, within a time limit."""

import logging
import socket
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from vitac_wm.errors import VitacError
from vitac_wm.policies.openpi import wire

LARGEST_REPLY = 16 << 20
LONGEST_QUOTE = 300

#: Failures are told in one line, so the library's tracebacks are left to whoever sets up logging.
LOGGER = logging.getLogger(__package__)
LOGGER.addHandler(logging.NullHandler())


class Connection:
    """Any failure closes it for good, so that a late reply never meets a newer observation."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self._url, stack, key = url, ExitStack(), wire.authorization()
        self._closer = weakref.finalize(self, stack.close)
        try:
            self._socket = stack.enter_context(
                connect(
                    url,
                    additional_headers={"Authorization": key} if key else None,
                    compression=None,
                    proxy=None,
                    open_timeout=timeout_s,
                    close_timeout=0.2,
                    ping_interval=None,  # openpi's server answers no ping while it computes
                    max_size=LARGEST_REPLY,
                    logger=LOGGER,
                )
            )
        except (OSError, EOFError, ValueError, WebSocketException) as error:
            raise VitacError(f"cannot reach a policy server at {url}: {one_line(error)}") from None
        self.greeting = self.exchange(None, timeout_s)

    @property
    def is_open(self) -> bool:
        return self._closer.alive

    def close(self) -> None:
        self._closer()

    def exchange(self, request: dict[str, Any] | None, timeout_s: float) -> dict[Any, Any]:
        reply = None
        try:
            with self._within(timeout_s):
                if request is not None:
                    self._socket.send(wire.pack(request))
                data = self._socket.recv()
            if isinstance(data, str):
                cause = one_line(data.strip().rpartition("\n")[2])  # a traceback ends in it
                raise VitacError(f"the policy server at {self._url} reports: {cause}")
            with self.reading_reply():
                reply = wire.unpack(data)
            return reply
        finally:
            if reply is None:
                self.close()

    @contextmanager
    def reading_reply(self) -> Iterator[None]:
        try:
            yield
        except VitacError as fault:
            self.close()
            raise VitacError(
                f"the policy server at {self._url} sent a reply that cannot be used: {fault}"
            ) from None

    @contextmanager
    def _within(self, timeout_s: float) -> Iterator[None]:
        """A timer, since sending has no time-out and blocks once the server stops reading."""
        deadline_s, timer = time.monotonic() + timeout_s, threading.Timer(timeout_s, self._cut)
        timer.start()
        try:
            yield
        except (OSError, WebSocketException) as error:
            if time.monotonic() < deadline_s:
                raise VitacError(
                    f"lost the policy server at {self._url}: {one_line(error)}"
                ) from None
            raise VitacError(
                f"the policy server at {self._url} gave no reply in {timeout_s:g} s; "
                "if it needs longer, add ,timeout_s=SECONDS to its address"
            ) from None
        finally:
            timer.cancel()

    def _cut(self) -> None:
        with suppress(OSError):
            self._socket.socket.shutdown(socket.SHUT_RDWR)


def one_line(text: object) -> str:
    """The other side's words, with nothing in them that a terminal would obey."""
    return "".join(c if c.isprintable() else " " for c in str(text)[:LONGEST_QUOTE])
