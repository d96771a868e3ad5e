"""Checks of the computer itself."""

import os
import platform
import resource
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from vitac_ros.doctor.report import Check
from vitac_ros.shared_memory import SHARED_MEMORY
from vitac_wm.episodes.session import LOW_DISK_MINUTES, RESERVE_BYTES
from vitac_wm.rig import Rig

REALTIME_FLAG = Path("/sys/kernel/realtime")
BYTES_PER_PROCESS = 18e6
OTHER_PROCESSES = 9  # arm, leader, gripper, recorder, policy, compare, model, console, operator
DISK_TRIAL_BYTES, DISK_TRIAL_S = 256_000_000, 1.5
DISK_MARGIN = 1.5


def real_time(rig: Rig) -> Iterator[Check]:
    if rig.arm.driver != "franka":
        return
    if REALTIME_FLAG.is_file() and REALTIME_FLAG.read_text().strip() == "1":
        yield Check("kernel", "ok", f"{platform.release()} is real-time")
    else:
        fix = "boot a PREEMPT_RT kernel, or the arm may stop on late commands"
        yield Check("kernel", "warning", f"{platform.release()} is not real-time; {fix}")
    highest = os.sched_get_priority_max(os.SCHED_FIFO)
    allowed = resource.getrlimit(resource.RLIMIT_RTPRIO)[0]
    if os.geteuid() == 0 or not 0 <= allowed < highest:
        yield Check("priority", "ok", "this user may run real-time threads")
    else:
        fix = f"add `YOUR_USER - rtprio {highest}` to /etc/security/limits.conf, and log in again"
        yield Check("priority", "warning", f"this user may not run real-time threads; {fix}")


def shared_memory(rig: Rig) -> Check:
    free = shutil.disk_usage(SHARED_MEMORY).free
    needed = BYTES_PER_PROCESS * (len(rig.streams) + OTHER_PROCESSES)
    text = f"{free / 1e6:,.0f} MB free, of which the rig needs {needed / 1e6:.0f}"
    if free >= needed:
        return Check("shared memory", "ok", text)
    fix = "enlarge /dev/shm (in Docker, --shm-size=1g), or most frames will be lost"
    return Check("shared memory", "failure", f"{text}; {fix}")


def disk(out: Path, bytes_per_s: float) -> Check:
    """Writes and syncs a nameless file where `out` is or will be."""
    folder = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    room = shutil.disk_usage(folder).free - RESERVE_BYTES
    minutes = room / max(bytes_per_s, 1.0) / 60
    if room < DISK_TRIAL_BYTES or minutes < LOW_DISK_MINUTES:
        return Check(
            "disk", "failure", f"{folder} is nearly full; make room, or give another --out"
        )
    try:
        rate = _write_rate(folder)
    except OSError as error:
        return Check("disk", "failure", f"{folder}: {error.strerror}; give another --out")
    text = f"{folder} takes {rate / 1e6:,.0f} MB/s"
    if bytes_per_s:
        text += f"; what was heard needs {bytes_per_s / 1e6:.1f}, and {minutes:,.0f} minutes fit"
    if rate < DISK_MARGIN * bytes_per_s:
        return Check("disk", "failure", f"{text}; use an SSD, or give the streams a `store`")
    return Check("disk", "ok", text)


def _write_rate(folder: Path) -> float:
    block = os.urandom(16_000_000)  # noise, which no file system can compress
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        written, began_s = 0, time.monotonic()
        while written < DISK_TRIAL_BYTES and time.monotonic() - began_s < DISK_TRIAL_S:
            written += file.write(block)
            os.fsync(file.fileno())
        return written / (time.monotonic() - began_s)
