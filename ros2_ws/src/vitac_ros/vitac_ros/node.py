"""Joins a rig's ROS graph, from a node's own process (`run`) or from any other (`connect`)."""

import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from typing import Any, NoReturn

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from vitac_ros.keeper import CAUSE_PREFIX
from vitac_ros.shared_memory import free_abandoned_shared_memory
from vitac_ros.transport import environment
from vitac_wm.errors import VitacError, missing_extra
from vitac_wm.rig import Rig

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Python sees a signal only between waits.
LONGEST_WAIT_S = 0.05
LONGEST_LEAVING_S = 10


def run(name: str, main: Callable[[Node, Rig, dict[str, Any]], object]) -> None:
    """A node module ends with `if __name__ == "__main__": run("twin", main)`.

    `main(node, rig, settings)` either loops for ever, or sets up timers and services and returns,
    after which the node spins. What it returns is kept alive. A stop signal raises one
    KeyboardInterrupt in it, and the exit code is then 0.
    """

    asked_to_stop = False

    def interrupt(*_: object) -> None:
        nonlocal asked_to_stop
        asked_to_stop = True
        _on_stop_signals(lambda *_: None)
        raise KeyboardInterrupt

    with ExitStack() as graph:
        try:
            _on_stop_signals(interrupt)
            rig, settings = Rig.model_validate_json(sys.argv[1]), json.loads(sys.argv[2])
            node = graph.enter_context(connect(rig, name))
            _kept_alive = main(node, rig, settings)
            while True:
                spin_once(node)
        except KeyboardInterrupt:
            pass
        except (VitacError, OSError) as error:
            _fail(error)
        except ModuleNotFoundError as error:
            _fail(missing_extra(error))
        except Exception:
            # Inside rclpy's C++, the interrupt turns into other errors.
            if not asked_to_stop:
                raise
        finally:
            # Its work is done. Should leaving the graph hang, the kernel ends the process.
            _on_stop_signals(lambda *_: None)
            signal.alarm(LONGEST_LEAVING_S)


def _fail(error: Exception) -> NoReturn:
    print(CAUSE_PREFIX + " ".join(str(error).splitlines()), file=sys.stderr, flush=True)
    sys.exit(1)


def stop_flag() -> threading.Event:
    """From now on a stop signal only sets this, for work that must not be cut anywhere."""
    flag = threading.Event()
    _on_stop_signals(lambda *_: flag.set())
    return flag


def _on_stop_signals(handler: Callable[..., None]) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)


@contextmanager
def connect(rig: Rig, name: str) -> Iterator[Node]:
    """A node in the rig's namespace, on the rig's transport, with an executor of its own."""
    context = rclpy.Context()
    with only_one(rig.resolve(name)):
        try:
            with _variables(environment(rig)):
                rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
                node = Node(
                    name,
                    namespace=rig.namespace,
                    context=context,
                    enable_rosout=False,
                    start_parameter_services=False,
                )
            executor = SingleThreadedExecutor(context=context)
            executor.add_node(node)
            try:
                yield node
            finally:
                executor.shutdown(timeout_sec=0)
                node.destroy_node()
        finally:
            context.try_shutdown()
            context.destroy()
            # What a killed peer left could not be freed while this process had it mapped.
            free_abandoned_shared_memory()


@contextmanager
def only_one(full_name: str) -> Iterator[None]:
    """Two nodes of one name would answer each other's calls.

    An abstract socket's name is a lock that ends with its process, whereas the ROS graph lists
    a killed node for a while yet. Nothing listens on it.
    """
    domain = os.environ.get("ROS_DOMAIN_ID") or "0"
    with socket.socket(socket.AF_UNIX) as lock:
        try:
            lock.bind(f"\0vitac-{sha256(f'{domain}{full_name}'.encode()).hexdigest()}")
        except OSError:
            advice = "stop it, or use another namespace or ROS_DOMAIN_ID"
            raise VitacError(f"{full_name} is running already; {advice}") from None
        yield


@contextmanager
def _variables(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def repeating(act: Callable[[], None], every_s: float) -> Iterator[None]:
    """Calls it from a thread of its own, which has ended when the block has."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(every_s):
            act()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def spin_once(node: Node, timeout_s: float = LONGEST_WAIT_S) -> None:
    """Runs at most one callback."""
    assert node.executor
    node.executor.spin_once(timeout_sec=max(0.0, timeout_s))


def spin_until(
    node: Node,
    condition: Callable[[], object],
    what: str,
    timeout_s: float = 60.0,
    check: Callable[[], None] = lambda: None,
) -> None:
    """`what` completes "waited 60 s for ...". `check` is usually a launcher's."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        check()
        if time.monotonic() > deadline:
            raise VitacError(f"waited {timeout_s:g} s for {what}")
        spin_once(node, 0.01)
