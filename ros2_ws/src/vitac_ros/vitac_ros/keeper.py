"""The process that starts a launcher's children, and ends them however the launcher ends.

It reads its orders as one line on standard input, stops when that closes or names a signal to stop
with, and reports each child's exit on standard output.

All stay in the launcher's session. Linux shares the CPU equally between sessions, so outside it
neither the command's priority nor the world model's lower one would count.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from vitac_ros.shared_memory import free_abandoned_shared_memory

#: A process that fails puts this before its one-line cause.
CAUSE_PREFIX = "vitac: "
#: What a child is stopped with: by someone's choice, or because the rig has failed.
STOP, FAULT = signal.SIGTERM, signal.SIGHUP
PR_SET_PDEATHSIG = 1
POLL_S = 0.05


def main() -> None:
    os.setpgrp()
    launcher, ending = os.getppid(), STOP
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: signals.append(caught))
    # Unbuffered, so that `select` sees whatever follows the orders.
    told = os.fdopen(0, "rb", 0, closefd=False)
    orders = json.loads(told.readline() or "[]")
    running: dict[int, subprocess.Popen[bytes]] = {}
    try:
        for index, order in enumerate(orders):
            try:
                running[index] = _start(order)
            except OSError as error:
                os.write(order["log"], f"{CAUSE_PREFIX}{error}\n".encode())
                _report(index, 127)
        while not signals and os.getppid() == launcher:
            if select.select([told], [], [], POLL_S)[0]:
                ending = signal.Signals(int(told.readline() or STOP))
                break
            _reap(running)
    finally:
        for child in running.values():
            _signal_group(child, ending)
        asked = time.monotonic()
        while _reap(running):
            for index, child in running.items():
                if time.monotonic() - asked > orders[index]["grace_s"]:
                    _signal_group(child, signal.SIGKILL)
            time.sleep(POLL_S / 5)
        free_abandoned_shared_memory()


def _start(order: dict[str, Any]) -> "subprocess.Popen[bytes]":
    prctl = ctypes.CDLL(None).prctl

    def detach() -> None:
        os.setpgrp()
        prctl(PR_SET_PDEATHSIG, FAULT)

    return subprocess.Popen(
        order["argv"],
        env=os.environ | order["env"],
        stdin=subprocess.DEVNULL,
        stdout=order["log"],
        stderr=order["log"],
        preexec_fn=detach,
    )


def _reap(running: "dict[int, subprocess.Popen[bytes]]") -> bool:
    """Whether any child still runs."""
    for index, child in list(running.items()):
        if os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            # Until it is waited for, its id still names its group, with all that it started.
            _signal_group(child, signal.SIGKILL)
            _report(index, running.pop(index).wait())
    return bool(running)


def _signal_group(child: "subprocess.Popen[bytes]", number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(child.pid, number)


def _report(index: int, code: int) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{index} {code}\n".encode())


if __name__ == "__main__":
    main()
