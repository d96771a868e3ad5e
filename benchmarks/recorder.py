"""The recorder under the published rig's full load, and beside a hand-written recorder.

    scripts/isolated.sh .venv/bin/python benchmarks/recorder.py

The drivers are stand-ins, one process each. It needs about 6 GB free in `--folder`.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from mcap.reader import SeekingReader
from recorder_processes import STALL_S, period_ns

from vitac_ros.launcher import Launcher, Process
from vitac_ros.node import connect, spin_until
from vitac_ros.nodes.recorder import RELEASE_EVERY_S
from vitac_ros.transport import environment
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes import codec
from vitac_wm.rig import Rig, channels
from vitac_wm.rig.schema import SECOND_NS

SIZES = {
    "main": (640, 480),
    "wrist": (1280, 720),
    "tactile_left": (700, 400),
    "tactile_right": (700, 400),
}
FULL_MB_S = sum(width * height * 3 * 30 for width, height in SIZES.values()) / 1e6
SPEEDS = [2 ** (step / 4) for step in range(-12, 13)]  # of the cameras, against 30 Hz
# What is still on its way at an episode's ends belongs to no episode.
EDGE_NS = SECOND_NS // 4
# A recorder that takes longer to finish was living off its buffer, and could not have gone on.
KEEPING_UP_S = 1.0


class Take(NamedTuple):
    path: Path
    began_ns: int
    ended_ns: int


def loaded_rig(speed: float) -> Rig:
    streams = {
        role: {"topic": f"{role}/image_raw", "size": size, "rate_hz": 30 * speed}
        for role, size in SIZES.items()
    }
    arm = {"joints": {"topic": "joint_states", "rate_hz": 1000}}
    return Rig.model_validate({"namespace": "/benchmark", "streams": streams, "arm": arm})


def count_lost_and_delete(take: Take, rig: Rig) -> tuple[int, int]:
    """Reads every chunk against its checksum. Returns the messages lost, and those due."""
    stamps = defaultdict(set)
    with take.path.open("rb") as file:
        reader = SeekingReader(file, validate_crcs=True)
        for _, channel, message in reader.iter_messages(log_time_order=False):
            stamps[channel.topic].add(codec.stamp_ns(message.data))
    take.path.unlink()
    lost = due = 0
    for source in channels(rig):
        period, seen = period_ns(source.rate_hz), stamps[source.topic]
        first_ns = min(take.began_ns + EDGE_NS, *seen, take.ended_ns)
        last_ns = max(take.ended_ns - EDGE_NS, *seen, 0)
        wanted = set(range(-(-first_ns // period) * period, last_ns + 1, period))
        lost, due = lost + len(wanted - seen), due + len(wanted)
    return lost, due


class Run:
    def __init__(self, node: Any, launcher: Launcher, role: str) -> None:
        self.node, self.check = node, launcher.check
        self.start = TriggerClient(node, "recorder/start", self.check)
        self.success = TriggerClient(node, "recorder/success", self.check)
        self.start.wait()
        children = psutil.Process().children(recursive=True)
        self.recorder = next(child for child in children if child.cmdline()[-1:] == [role])

    def cpu_s(self) -> float:
        return sum(self.recorder.cpu_times()[:2])

    def peak_mb(self) -> float:
        """Resident memory at its highest, shared memory and libraries included."""
        status = Path(f"/proc/{self.recorder.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
        self.check()


@contextmanager
def running(role: str, rig: Rig, folder: Path) -> Iterator[Run]:
    def process(name: str, role: str, **settings: str) -> Process:
        script = str(Path(__file__).with_name("recorder_processes.py"))
        argv = [sys.executable, script, rig.model_dump_json(), json.dumps(settings), role]
        return Process(name, argv, environment(rig), grace_s=60)

    graph = [process(c.name, "driver", channel=c.name) for c in channels(rig)]
    graph.append(process("recorder", role, out=str(folder), task="benchmark"))
    with connect(rig, "benchmark") as node, Launcher(graph) as launcher:
        run = Run(node, launcher, role)
        run.start.call_until_accepted()
        Path(run.success.call()).unlink()
        run.sleep(1)
        yield run


def disk_mb_s(folder: Path, seconds: float) -> float:
    block, written, began = os.urandom(2**24), 0, time.monotonic()
    with tempfile.TemporaryFile(dir=folder) as file:
        while time.monotonic() - began < seconds and written < 3e9:
            written += sum(file.write(block) for _ in range(5))
            os.fsync(file.fileno())
        return written / 1e6 / (time.monotonic() - began)


def soak(folder: Path, seconds: float, episode_s: float) -> None:
    rig, episodes = loaded_rig(1), max(2, round(seconds / episode_s))
    counts, starts_s, memory_mb = [], [], []
    with running("ours", rig, folder) as run, ThreadPoolExecutor(1) as checker:
        path = run.start.call()
        for index in range(episodes):
            began_ns, is_last = time.time_ns(), index == episodes - 1
            if is_last:
                usual_peak_mb = run.peak_mb()
                run.recorder.send_signal(signal.SIGUSR1)
            run.sleep(max(episode_s, 2 * STALL_S) if is_last else episode_s)
            memory_mb.append(run.recorder.memory_info().rss / 1e6)
            take, asked = Take(Path(path), began_ns, time.time_ns()), time.monotonic()
            saved = run.success.send()
            if not is_last:
                path = run.start.call_until_accepted()
                starts_s.append(time.monotonic() - asked)
            spin_until(run.node, saved.done, "the episode", check=run.check)
            counts.append(checker.submit(count_lost_and_delete, take, rig))
        lost, due = np.sum([counted.result() for counted in counts[:-1]], axis=0)
        stall_lost, stall_due = counts[-1].result()
        stall_peak_mb = run.peak_mb()
        run.sleep(RELEASE_EVERY_S)
        after_mb = run.recorder.memory_info().rss / 1e6
    third = max(1, (episodes - 1) // 3)
    early_mb, late_mb = np.median(memory_mb[:third]), np.median(memory_mb[-1 - third : -1])
    print(f"{episodes} episodes of {episode_s:g} s, back to back, at {FULL_MB_S:.0f} MB/s")
    print(f"  lost                {lost} of {due:,}  (target 0)")
    print(f"  peak memory         {usual_peak_mb:.0f} MB  (target under 500)")
    print(f"  memory, early/late  {early_mb:.0f} / {late_mb:.0f} MB  (target flat)")
    print(f"  next start, worst   {max(starts_s):.3f} s  (target under 0.1)")
    print(f"  {STALL_S:g} s stall, lost     {stall_lost} of {stall_due:,}  (target 0)")
    print(f"  memory, in/after it {stall_peak_mb:.0f} / {after_mb:.0f} MB  (target under 500)")


def trial(role: str, speed: float, folder: Path, seconds: float) -> tuple[bool, float]:
    """Whether it kept up with nothing lost, and its share of one core."""
    rig = loaded_rig(speed)
    with running(role, rig, folder) as run:
        path = Path(run.start.call_until_accepted())
        began_ns, began_cpu_s = time.time_ns(), run.cpu_s()
        run.sleep(seconds)
        take = Take(path, began_ns, time.time_ns())
        cpu = (run.cpu_s() - began_cpu_s) / ((take.ended_ns - began_ns) / SECOND_NS)
        run.success.call()
        finishing_s = (time.time_ns() - take.ended_ns) / SECOND_NS
    lost, due = count_lost_and_delete(take, rig)
    figures = f"lost {lost} of {due:,}, CPU {cpu:.0%}, finished in {finishing_s:.2f} s"
    print(f"  {role:12} {speed * FULL_MB_S:4.0f} MB/s: {figures}", flush=True)
    return not lost and finishing_s < KEEPING_UP_S, cpu


def highest_mb_s(role: str, full_load_passes: bool, folder: Path, seconds: float) -> float:
    """Bisects the speeds, on the side of the full load where the answer lies."""
    full = SPEEDS.index(1)
    passes, fails = (full, len(SPEEDS)) if full_load_passes else (-1, full)
    while fails - passes > 1:
        middle = (passes + fails) // 2
        # Shorter at high speeds, so that no file outgrows 5 GB.
        length_s = min(seconds, 5000 / (SPEEDS[middle] * FULL_MB_S))
        kept_up, _ = trial(role, SPEEDS[middle], folder, length_s)
        passes, fails = (middle, fails) if kept_up else (passes, middle)
    return SPEEDS[passes] * FULL_MB_S if passes >= 0 else float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak-s", type=float, default=600, help="0 leaves the soak out")
    parser.add_argument("--episode-s", type=float, default=10)
    parser.add_argument("--trial-s", type=float, default=10, help="0 leaves the comparison out")
    parser.add_argument("--no-search", action="store_true", help="compare at the full load only")
    parser.add_argument("--folder", type=Path, help="on the disk to test")
    options = parser.parse_args()
    if os.environ.get("VITAC_ISOLATED") != "1":
        sys.exit("run this through scripts/isolated.sh, so that its load reaches no robot")
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        print(f"the disk's own rate, synced: {disk_mb_s(folder, 3):.0f} MB/s", flush=True)
        if options.soak_s:
            soak(folder, options.soak_s, options.episode_s)
        if not options.trial_s:
            return
        print("beside a hand-written recorder")
        roles = "ours", "hand-written"
        at_full = {role: trial(role, 1, folder, options.trial_s) for role in roles}
        print(f"  CPU against it: {at_full[roles[0]][1] / at_full[roles[1]][1]:.2f}×  (target 0.5)")
        if not options.no_search:
            own, its = (highest_mb_s(r, at_full[r][0], folder, options.trial_s) for r in roles)
            rates = f"{own:.0f} against {its:.0f} MB/s, {own / its:.1f}×"
            print(f"  highest loss-free rate: {rates}  (target 2)")


if __name__ == "__main__":
    main()
