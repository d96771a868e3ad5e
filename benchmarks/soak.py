"""An hour of `vitac record` and `vitac compare` on the twin, with every kind of fault.

    scripts/isolated.sh .venv/bin/python benchmarks/soak.py

Each command has a long unbroken stretch, in which its memory is followed. In between, each process
is killed in turn, the disk fills, and a camera is unplugged; that takes about ten minutes, whatever
`--minutes` says. Every episode is read whole, and deleted once a dozen newer ones are there.
"""

import argparse
import ctypes
import json
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soak_rounds
from soak_command import Command, Miss, left_behind
from soak_ledger import COUNTED, Ledger
from soak_rounds import Round, unbroken

PR_SET_CHILD_SUBREAPER = 36
SMALL_DISK = "size=700m"
# Of the whole time, and the usual length of a trial. Recording by key has what is left.
COMPARE_SHARE, ROLLOUT_SHARE, TRIAL_S = 0.17, 0.1, 6.5
LONGEST_END_S = 30
MOST_GROWTH_MB, MOST_NEW_HANDLES = 5, 2


@contextmanager
def small_disk(folder: Path) -> Iterator[Path]:
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", SMALL_DISK, "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def growth(samples: list[tuple[float, float, int]]) -> dict[str, float]:
    """From the second fifth to the last, since the first is the warming up."""
    fifths = np.array_split(np.array(samples), 5)
    medians = np.array([np.median(fifth, axis=0) for fifth in fifths])
    _, grown_mb, new_handles = (medians[-1] - medians[1]).tolist()
    return {
        "mb": round(medians[-1, 1].item(), 1),
        "grown_mb": round(grown_mb, 1),
        "new_handles": new_handles,
    }


def play(one: Round, ledger: Ledger, logs: Path, rng: random.Random) -> dict[str, Any]:
    rig, log, began_s = logs / "side-camera.yaml", logs / f"{one.name}.log", time.monotonic()
    rig.write_text(soak_rounds.side_camera_rig().model_dump_json())
    log.write_text("")
    words = [(rig if one.has_side_camera else "twin") if w == "RIG" else w for w in one.words]
    words += ["--task", rng.choice(["cuboid", "u-block", "charger"])]
    if not (by_key := one.words == soak_rounds.BY_KEY):
        words += ["--episodes", str(one.trials), "--seed", str(rng.randrange(400_000, 490_000))]
    misses = []
    with closing(Command(words, ledger, log, rng, by_key)) as command:
        try:
            one.play(command)
        except (Miss, KeyError, psutil.Error) as miss:  # or the process to kill had gone
            misses.append(str(miss))
        ledger.may_delete = True
    ended_s = time.monotonic()
    processes, files = left_behind(LONGEST_END_S)
    ledger.update()
    misses += ["it printed a traceback"] * ("Traceback" in log.read_text())
    result = {
        "name": one.name,
        "minutes": round((ended_s - began_s) / 60, 2),
        "misses": misses,
        "processes_left": processes,
        "shared_memory_left": files,
    }
    if one not in soak_rounds.FAULTS:
        result["memory"] = {n: growth(s) for n, s in command.samples.items() if len(s) >= 10}
    faults = "; ".join([*misses, *processes, *files]) or "as the manual says"
    print(f"{one.name:36} {result['minutes']:5.1f} min  {faults}", flush=True)
    return result


def soak(minutes: float, seed: int, only: str, folder: Path, logs: Path) -> dict[str, Any]:
    rng, began_s = random.Random(seed), time.monotonic()
    compared, rolled = (
        max(4, round(share * minutes * 60 / TRIAL_S)) for share in (COMPARE_SHARE, ROLLOUT_SHARE)
    )
    to_the_last_trial = unbroken(lambda: time.monotonic() + 120 + 30 * minutes)
    to_the_end = unbroken(lambda: max(began_s + 60 * minutes, time.monotonic() + 30))
    rounds = [
        Round("compare: unbroken", soak_rounds.FREE, to_the_last_trial, compared),
        *soak_rounds.FAULTS,
        Round("record: unbroken rollouts", soak_rounds.SCRIPTED, to_the_last_trial, rolled),
        Round("record: unbroken by key", soak_rounds.BY_KEY, to_the_end),
    ]
    with small_disk(folder / "small") as disk:
        small, usual = Ledger(disk / "episodes"), Ledger(folder / "episodes")
        played = [
            play(one, small if one in soak_rounds.FAULTS else usual, logs, rng)
            for one in rounds
            if re.search(only, one.name)
        ]
        if small.abandoned:
            played.append(play(soak_rounds.SALVAGE, small, logs, rng))
        for ledger in (small, usual):
            ledger.close()
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return {
        "seed": seed,
        "minutes": round((time.monotonic() - began_s) / 60, 1),
        "core_minutes": round(sum(usage.ru_utime + usage.ru_stime for usage in usages) / 60, 1),
        "episodes": {key: small.counts[key] + usual.counts[key] for key in COUNTED},
        "lost": small.lost + usual.lost,
        "rounds": played,
    }


def judge(result: dict[str, Any]) -> bool:
    rounds = result["rounds"]
    memory = [(r["name"], *item) for r in rounds for item in r.get("memory", {}).items()]
    for stretch, name, figures in memory:
        print(f"{stretch:28}{name:12}{figures['mb']:6.0f} MB {figures['grown_mb']:+5.1f}")
    print(
        *result["lost"], ", ".join(f"{k}: {n:,}" for k, n in result["episodes"].items()), sep="\n"
    )

    def total(key: str) -> int:
        return sum(len(one[key]) for one in rounds)

    def most(key: str) -> float:
        return max((figures[key] for *_, figures in memory), default=0)

    rows = [
        ("finished episodes lost", len(result["lost"]), 0),
        ("rounds that went otherwise", total("misses"), 0),
        ("processes left behind", total("processes_left"), 0),
        ("shared-memory files left behind", total("shared_memory_left"), 0),
        ("most growth of a process, MB", most("grown_mb"), MOST_GROWTH_MB),
        ("most new open files and threads", most("new_handles"), MOST_NEW_HANDLES),
    ]
    for name, figure, target in rows:
        print(f"{name:34}{figure:6g}  (target at most {target}){'  MISSED' * (figure > target)}")
    return all(figure <= target for _, figure, target in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a pattern for the names of the rounds to play")
    parser.add_argument("--logs", type=Path, help="a folder in which to keep what the commands say")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "soak.json")
    options = parser.parse_args()
    if os.environ.get("VITAC_ISOLATED") != "1":
        sys.exit("run this through scripts/isolated.sh: it mounts a disk and clears shared memory")
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as name:
        (logs := options.logs or Path(name)).mkdir(parents=True, exist_ok=True)
        result = soak(options.minutes, options.seed, options.only, Path(name), logs.absolute())
    if not result["rounds"]:
        sys.exit(f"no round's name matches {options.only!r}")
    result["passed"] = judge(result)
    options.out.write_text(json.dumps(result, indent=1) + "\n")
    sys.exit(not result["passed"])


if __name__ == "__main__":
    main()
