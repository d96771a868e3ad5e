"""Times `vitac inspect` on many small episodes, and reading the steps of one at a lab's sizes."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from vitac_wm.episodes import Episode, EpisodeWriter, Header, Observation, Step, write_episode
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import RobotState
from vitac_wm.geometry.images import Size
from vitac_wm.progress import track
from vitac_wm.rig import standard_rig

TWIN_SIZES = {
    "main": (96, 64),
    "wrist": (96, 64),
    "tactile_left": (48, 64),
    "tactile_right": (48, 64),
}
LAB_SIZES = {
    "main": (1280, 720),
    "wrist": (640, 480),
    "tactile_left": (700, 400),
    "tactile_right": (700, 400),
}
STATE = RobotState(kinematics.forward(kinematics.HOME), 0.04, kinematics.HOME, np.zeros(6))
STEPS_IN_4_MB = 70
# A child's `ru_maxrss` starts from its parent's, so the command reports its own peak.
VITAC_THEN_STATUS = """
import atexit, sys, vitac_cli.main
atexit.register(lambda: sys.stderr.write(open("/proc/self/status").read()))
vitac_cli.main.main()
"""


def noise(sizes: dict[str, Size]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {role: rng.integers(0, 256, (h, w, 3), np.uint8) for role, (w, h) in sizes.items()}


def time_inspect(folder: Path, episodes: int) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command, start-up included."""
    started = time.perf_counter()
    command = [sys.executable, "-c", VITAC_THEN_STATUS, "inspect", str(folder), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - started
    if (found := len(json.loads(result.stdout)["episodes"])) != episodes:
        sys.exit(f"inspect found {found} of {episodes} episodes")
    return seconds, int(result.stderr.partition("VmHWM:")[2].split()[0]) / 1024


def report_inspect(folder: Path, episodes: int) -> None:
    rig = standard_rig("small", 15, TWIN_SIZES)
    steps = [
        Step(Observation(noise(TWIN_SIZES), STATE), STATE.hold(), STATE.hold())
    ] * STEPS_IN_4_MB
    sample = Episode(
        write_episode(folder / ".sample", Header(rig=rig, task="t", source="simulation"), steps)
    )
    messages, tenth = list(sample.messages()), max(1, episodes // 10)
    for index in track(range(episodes), "writing episodes", episodes):
        header = Header(rig=rig, task="t", source="simulation")
        with EpisodeWriter(folder / ("tenth" if index < tenth else "rest"), header) as writer:
            for message in messages:
                writer.write(message)
            writer.finish("success")
    print(f"inspect, episodes of {sample.path.stat().st_size / 1e6:.1f} MB, in the page cache:")
    for place, count in ((folder / "tenth", tenth), (folder, episodes)):
        seconds, megabytes = time_inspect(place, count)
        print(f"  {count:5} episodes: {seconds:.2f} s, {megabytes:.0f} MB")
    print("  target: 1,000 in under 5 s, with flat memory")


def report_reading(folder: Path, seconds: int) -> None:
    rig = standard_rig("lab", 15, LAB_SIZES, step_delay_s=0.1)
    step_codec, images = StepCodec(rig), noise(LAB_SIZES)
    with EpisodeWriter(folder, Header(rig=rig, task="t", source="demonstration")) as writer:
        for ms in range(1000 * seconds):
            frames = images if ms * 30 % 1000 < 30 else {}
            for message in step_codec.encode_observation(
                Observation(frames, STATE), 10**18 + ms * 10**6
            ):
                writer.write(message)
        episode = Episode(writer.finish(None))
    print(f"steps of {seconds} s with four streams at 30 Hz and four state topics at 1 kHz:")
    for name, roles in (("all images", None), ("no images", ())):
        started = time.perf_counter()
        rate = sum(1 for _ in episode.steps(roles)) / (time.perf_counter() - started)
        print(f"  {name}: {rate:.0f} steps/s, {rate / rig.rate_hz:.1f}× real time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000, help="4 MB each, under TMPDIR")
    parser.add_argument("--seconds", type=int, default=10, help="of the large one, 161 MB each")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        report_inspect(Path(scratch), options.episodes)
    with TemporaryDirectory() as scratch:
        report_reading(Path(scratch), options.seconds)
