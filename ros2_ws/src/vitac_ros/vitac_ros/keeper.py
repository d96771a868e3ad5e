"""The process that starts a launcher's children, and ends them however the launcher ends.

It reads its orders as one line on standard input, stops when that closes or says more, and
reports each child's exit on standard output.
"""

import ctypes
import fcntl
import json
import os
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

SHARED_MEMORY = Path("/dev/shm")
PR_SET_PDEATHSIG = 1
POLL_S = 0.05


def main() -> None:
    launcher = os.getppid()
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: signals.append(caught))
    # Unbuffered, so that `select` sees whatever follows the orders.
    orders = json.loads(os.fdopen(0, "rb", 0, closefd=False).readline() or "[]")
    running: dict[int, subprocess.Popen[bytes]] = {}
    try:
        for index, order in enumerate(orders):
            try:
                running[index] = _start(order)
            except OSError as error:
                os.write(order["log"], f"vitac: {error}\n".encode())
                _report(index, 127)
        while not (select.select([0], [], [], POLL_S)[0] or signals or os.getppid() != launcher):
            _reap(running)
    finally:
        for child in running.values():
            _signal_group(child, signal.SIGTERM)
        asked = time.monotonic()
        while _reap(running):
            for index, child in running.items():
                if time.monotonic() - asked > orders[index]["grace_s"]:
                    _signal_group(child, signal.SIGKILL)
            time.sleep(POLL_S / 5)
        free_abandoned_shared_memory()


def _start(order: dict[str, Any]) -> "subprocess.Popen[bytes]":
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        order["argv"],
        env=os.environ | order["env"],
        stdin=subprocess.DEVNULL,
        stdout=order["log"],
        stderr=order["log"],
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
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


def free_abandoned_shared_memory() -> None:
    """Fast DDS's owner of a segment or port holds a lock beside it, and its peers map it."""
    names = [path.name for path in SHARED_MEMORY.iterdir()]
    known = [name for name in names if re.fullmatch(r"fast(dds|rtps)_[0-9a-z]+", name)]
    unowned = [n for n in known if not (_is_locked(f"{n}_el") or _is_locked(f"{n}_sl"))]
    mapped = _mapped_files() if unowned else set()
    for name in unowned:
        with suppress(OSError):
            file = (SHARED_MEMORY / name).stat()
            # A port's name will be used again, and those who map it must then find the same one.
            is_dead_segment = "port" not in name and f"{name}_el" in names
            if is_dead_segment or (file.st_dev, file.st_ino) not in mapped:
                for part in (name, f"sem.{name}_mutex", f"{name}_el", f"{name}_sl"):
                    (SHARED_MEMORY / part).unlink(missing_ok=True)


def _is_locked(name: str) -> bool:
    try:
        with (SHARED_MEMORY / name).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _mapped_files() -> set[tuple[int, int]]:
    """Device and inode of the shared memory that this user's processes have mapped."""
    mapped = set()
    for process in Path("/proc").iterdir():
        with suppress(OSError):
            for line in (process / "maps").read_bytes().splitlines():
                if b" /dev/shm/fast" in line:
                    device, inode = line.split()[3:5]
                    major, minor = (int(part, 16) for part in device.split(b":"))
                    mapped.add((os.makedev(major, minor), int(inode)))
    return mapped


if __name__ == "__main__":
    main()
