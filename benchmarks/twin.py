"""How fast the twin runs: in `vitac simulate` on one core and on two, and as a ROS node.

scripts/isolated.sh .venv/bin/python benchmarks/twin.py
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from vitac_bringup.rigs import load_rig
from vitac_ros.trials import record_rollouts
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.rig import Rig

CORES = sorted(os.sched_getaffinity(0))


def times_real_time(task: str, episodes: int, cores: int) -> float:
    """Through the command line, so start-up and writing count."""
    with tempfile.TemporaryDirectory() as out:
        pinned = ["taskset", "-c", ",".join(map(str, CORES[:cores])), sys.executable, "-m"]
        options = f"--task {task} --episodes {episodes} --seed 600000 --failures 0.3".split()
        began = time.perf_counter()
        subprocess.run(
            [*pinned, "vitac_cli", "simulate", *options, "--out", out],
            check=True,
            capture_output=True,
        )
        seconds = time.perf_counter() - began
        return sum(e.summary.steps / e.rig.rate_hz for e in open_dataset(out)) / seconds


def larger_rig() -> Rig:
    fields = load_rig("twin").model_dump()
    for stream in fields["streams"].values():
        if lens := stream["intrinsics"]:
            focal = lens["fx"] * 320 / stream["size"][0]
            stream |= {"size": (320, 240)}
            lens |= {"fx": focal, "fy": focal, "cx": 159.5, "cy": 119.5}
        else:
            stream["size"] = (240, 320)
    return Rig.model_validate(fields)


def as_a_node(trials: int) -> None:
    """The twin, the policy and the recorder all share one core."""
    os.sched_setaffinity(0, CORES[:1])
    with tempfile.TemporaryDirectory() as out:
        paths = record_rollouts(larger_rig(), "charger", Path(out), "scripted", trials)
        summaries = [Episode(path).summary for path in paths]
    steps = sum(summary.steps for summary in summaries)
    late = sum(max(summary.gaps.values(), default=0) for summary in summaries)
    delay_ms = max(t.skew_s or 0 for s in summaries for t in s.topics.values()) * 1000
    print(f"as a node at 320×240, on one core with the policy and the recorder: {late} of {steps}")
    print(f"  steps late or lost (target 0); the last stream is {delay_ms:.0f} ms behind")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--tasks", nargs="+", default=list(load_rig("twin").tasks))
    parser.add_argument("--trials", type=int, default=4)
    options = parser.parse_args()
    for task in options.tasks:
        one, two = (times_real_time(task, options.episodes * n, n) for n in (1, 2))
        print(f"{task}: {one:.1f}× real time on one core (target 10);", end=" ")
        print(f"{two / one:.2f}× that on two (target 1.8)", flush=True)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"largest process: {peak_mb:.0f} MB (target under 600)")
    as_a_node(options.trials)


if __name__ == "__main__":
    main()
