"""Training windows per second: ViTac's cache against lerobot's loader, on the same twin episodes.

Each loader runs alone in one process, and gives random windows of all streams as float32 with
channels first. The first run installs lerobot under ~/.cache/vitac-tests.
"""

import argparse
import os
import runpy
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from uuid import uuid4

import numpy as np

from vitac_wm.episodes import EpisodeWriter, open_dataset
from vitac_wm.progress import track
from vitac_wm.training.cache import cache_episodes
from vitac_wm.training.windows import WINDOW, Windows

HERE = Path(__file__).parent
BATCH = 16
TARGET_RATIO = 10


class Measured(NamedTuple):
    windows_per_s: float
    build_s: float
    peak_mb: float


def measure_here(folder: Path, seconds: float) -> Measured:
    started = time.perf_counter()
    episodes = open_dataset(folder)
    sizes = {role: stream.size for role, stream in episodes[0].rig.streams.items() if stream.size}
    windows = Windows(cache_episodes(episodes, sizes))
    build_s = time.perf_counter() - started
    rng, count, started = np.random.default_rng(0), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        for frames in windows.sample(BATCH, rng).frames.values():
            np.divide(np.moveaxis(frames, -1, 2), 255, dtype=np.float32, order="C")
        count += BATCH
    # Not `ru_maxrss`, which starts from the parent's.
    peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return Measured(count / elapsed, build_s, int(peak_kb) / 1024)


def measure_ours(folder: Path, seconds: float) -> Measured:
    """In a new process with an empty cache."""
    with TemporaryDirectory() as cache:
        os.environ["VITAC_CACHE"] = cache
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(measure_here, folder, seconds).result()


def measure_lerobot(folder: Path, scratch: Path, seconds: float) -> float:
    """Prints the rate of each release with each decoder, and returns the best."""
    from vitac_wm.episodes.formats.lerobot.exporting import export_lerobot

    releases = runpy.run_path(str(HERE.parent / "tests" / "lerobot_releases.py"))
    rates = []
    for format, release in releases["RELEASE_OF_FORMAT"].items():
        python, started = releases["python_with_lerobot"](release), time.perf_counter()
        export_lerobot(folder, scratch / format, format, include=["all"], tiled_touch=False)
        print(f"  export to {format}: {time.perf_counter() - started:.1f} s, once")
        for decoder in ("torchcodec", "pyav"):
            arguments = HERE / "loader_lerobot.py", scratch / format, decoder, WINDOW, seconds
            command, environment = [python, *map(str, arguments)], releases["clean_environment"]()
            result = subprocess.run(command, env=environment, capture_output=True, text=True)
            if result.returncode:
                raise SystemExit(f"lerobot {release} with {decoder} failed:\n{result.stderr}")
            rates.append(float(result.stdout))
            print(f"  lerobot {release} with {decoder}: {rates[-1]:.0f} windows/s")
    return max(rates)


def add_copies(source: Path, out: Path, count: int) -> None:
    """Under ids of their own, so that each is opened and cached as another episode."""
    for episode in track(islice(cycle(open_dataset(source)), count), "copying episodes", count):
        with EpisodeWriter(out, episode.header.model_copy(update={"id": uuid4().hex})) as writer:
            for message in episode.messages():
                writer.write(message)
            writer.finish(episode.outcome)


def report(scratch: Path, episodes: int, seconds: float) -> None:
    # Imported here, so that the processes whose memory is measured do not load the simulator.
    from vitac_bringup.twin.simulate import simulate

    simulate("cuboid", episodes, few := scratch / "episodes" / "few")
    print(f"windows of {WINDOW} frames of all streams, from {episodes} episodes in the page cache:")
    ours = measure_ours(few, seconds)
    print(f"  ViTac's cache build: {ours.build_s:.1f} s, once")
    print(f"  ViTac: {ours.windows_per_s:.0f} windows/s")
    ratio = ours.windows_per_s / measure_lerobot(few, scratch, seconds)
    print(f"  ViTac against lerobot's best: {ratio:.1f}× (target: at least {TARGET_RATIO}×)")
    add_copies(few, few.with_name("copies"), 9 * episodes)
    many = measure_ours(few.parent, seconds)
    print("ViTac's peak memory, building the cache and then reading it (target: flat):")
    for count, run in ((episodes, ours), (10 * episodes, many)):
        speed = f"built in {run.build_s:.1f} s, {run.windows_per_s:.0f} windows/s"
        print(f"  {count:5} episodes: {run.peak_mb:.0f} MB ({speed})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--episodes",
        type=int,
        default=100,
        help="memory is also measured at ten times as many, which take 9 MB each under TMPDIR",
    )
    parser.add_argument("--seconds", type=float, default=20, help="of reading, for each loader")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        report(Path(scratch), options.episodes, options.seconds)
