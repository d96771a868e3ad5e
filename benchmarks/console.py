"""The console under a comparison: frames a second on each tile, topic to screen, CPU and memory.

    scripts/isolated.sh python benchmarks/console.py [--seconds 30] [--size published]

Stand-ins publish four real streams, and for each 12 steps the imagined ones ahead of them, as
the compare node does. Chromium shows them. A frame's delay runs from its publishing to the
animation frame that paints it; an imagined frame's runs from the later of itself and its real one.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections import defaultdict
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import psutil

from vitac_ros import topics
from vitac_ros.compare.outputs import Outputs
from vitac_ros.compare.packets import ModelStatus, StepErrors
from vitac_ros.compare.status import CompareStatus
from vitac_ros.compare.trial import TrialStatus
from vitac_ros.console.opening import Console, open_console
from vitac_ros.live import sleep_until
from vitac_ros.node import connect
from vitac_ros.outlet import Outlet
from vitac_wm.episodes import Observation, Step, codec
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.geometry.actions import RobotState
from vitac_wm.geometry.images import fit_image
from vitac_wm.rig import Rig, standard_rig
from vitac_wm.viewer.server import listen

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsing import LAPTOP, chromium

ROLES = "main", "wrist", "tactile_left", "tactile_right"
# The rig's sizes and frame rate, and the model's sizes.
SIZES = {
    "twin": ([(96, 64)] * 2 + [(48, 64)] * 2, 15, [(96, 64)] * 2 + [(48, 64)] * 2),
    "published": ([(640, 480), (1280, 720)] + [(400, 700)] * 2, 30, [(320, 256)] * 4),
}
CHUNK, TRIAL, LOOP = 12, 144, 8
WATCH = """() => {
    window.painted = [];
    addEventListener("drawn", ({ detail }) => painted.push([Date.now(), detail.tiles]));
}"""


def pictures(size: tuple[int, int]) -> list[np.ndarray]:
    """A textured scene with sensor noise. Most of the frames have a moving press."""
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.integers(60, 200, (24, 32, 3), np.uint8), size)
    frames = [scene + rng.integers(0, 4, scene.shape, np.uint8) for _ in range(LOOP)]
    for n, frame in enumerate(frames[1:]):
        cv2.circle(
            frame, (size[0] * (n + 3) // 12, size[1] // 2), min(size) // 4, (90, 220, 90), -1
        )
    return frames


def cameras(rig: Rig, camera_hz: int, _model_sizes: object) -> None:
    real = {role: pictures(stream.size) for role, stream in rig.streams.items()}
    camera, coder = rig.model_copy(update={"rate_hz": camera_hz}), StepCodec(rig)
    with connect(rig, "cameras") as node:
        outlet, began_ns = Outlet(node), time.time_ns()
        for frame in count(camera.first_step_from(began_ns)):
            sleep_until(time_ns := camera.step_time_ns(frame))
            # Each trial starts with an open gripper and untouched gels.
            is_open = rig.first_step_from(time_ns) % TRIAL < CHUNK or time_ns < began_ns + 6e9
            state = RobotState(np.eye(4), 0.085 if is_open else 0.02)
            seen = {role: real[role][0 if is_open else 1 + frame % (LOOP - 1)] for role in real}
            outlet.publish(coder.encode_observation(Observation(seen, state), time_ns))


def imagination(rig: Rig, _camera_hz: int, sizes: dict[str, tuple[int, int]]) -> None:
    imagined = {
        role: [fit_image(frame, sizes[role]) for frame in pictures(stream.size)]
        for role, stream in rig.streams.items()
    }
    model = ModelStatus(
        name="stand-in", host="", rig="", sizes=sizes, policy=None, flags_surprise=True
    )
    with connect(rig, "compare") as node:
        outlet, outputs, status = (
            Outlet(node),
            Outputs(node, rig),
            rig.resolve(topics.COMPARE_STATUS),
        )
        outlet.declare(status, codec.TEXT, latched=True)
        for step in count(rig.first_step_from(time.time_ns())):
            sleep_until(time_ns := rig.step_time_ns(step))
            errors = dict.fromkeys(sizes, 5.0 + step % CHUNK)
            outputs.errors(
                StepErrors(time_ns=time_ns, errors=errors, level=0.5, stream=None, reason="")
            )
            if step % CHUNK == 0:
                first_ns = rig.step_time_ns(step // TRIAL * TRIAL)
                trial = TrialStatus(number=1, first_ns=first_ns, max_steps=TRIAL)
                told = CompareStatus(pace="on time", model=model, policy="stand-in", trial=trial)
                outlet.publish_text(status, told.model_dump_json())
                for ahead in range(step + 1, step + CHUNK + 1):
                    images = {role: imagined[role][1 + ahead % (LOOP - 1)] for role in imagined}
                    outputs.frames(topics.SHADOW, Step(Observation(images, None)), ahead)


def cpu_share(process: psutil.Process, seconds: float) -> float:
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    return (sum(process.cpu_times()[:2]) - before) / seconds


def measure(page, server: psutil.Process, seconds: float, tab: str, tiles: int) -> None:
    page.get_by_role("link", name=tab).click()
    drawn = f"document.querySelectorAll('main:not([hidden]) .tile:not(.blank)').length === {tiles}"
    page.wait_for_function(f"() => {drawn}", timeout=60_000)
    time.sleep(1)
    page.evaluate("() => { painted.length = 0 }")
    share = cpu_share(server, seconds)
    painted = page.evaluate("() => painted")
    steps, real_ms, delays_ms = defaultdict(set), {}, []
    for painted_ms, sent in painted:
        for tile in (tile for tile in sent if "box" in tile):
            steps[tile["row"], tile["role"]].add(tile["step"])
            due_ms = real_ms.setdefault((tile["role"], tile["step"]), tile["sent_ms"])
            delays_ms.append(painted_ms - max(due_ms, tile["sent_ms"]))
    median, high = np.percentile(delays_ms, (50, 95))
    print(f"{tab}, {len(steps)} tiles")
    shown = min(len(some) / (max(some) - min(some) + 1) for some in steps.values())
    print(f"  slowest tile     {15 * shown:.1f} frames a second (target 15, which is every step)")
    print(
        f"  topic to screen  {median:.0f} ms median, {high:.0f} at the 95th percentile (target 150)"
    )
    print(f"  server CPU       {share:.0%} of a core (target 30%)")
    print(f"  server memory    {server.memory_info().rss / 1e6:.0f} MB (target 300)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--size", choices=SIZES, default="twin")
    options = parser.parse_args()
    sizes, camera_hz, model_sizes = SIZES[options.size]
    streams = {
        role: {"topic": f"{role}/image_raw", "size": size, "rate_hz": camera_hz}
        for role, size in zip(ROLES, sizes, strict=True)
    }
    rig = standard_rig("stand-in", 15, {}, streams=streams, tasks={"peg": {"time_limit_s": 9.6}})
    given = rig, camera_hz, dict(zip(ROLES, model_sizes, strict=True))
    for stand_in in (cameras, imagination):
        multiprocessing.get_context("spawn").Process(
            target=stand_in, args=given, daemon=True
        ).start()
    with listen(0) as free:
        port = free.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as out,
        open_console(Console(port), rig, Path(out), "peg", tabs=("compare", "record")),
        chromium() as browser,
    ):
        time.sleep(5)
        family = psutil.Process().children(recursive=True)
        server = next(p for p in family if "vitac_ros.nodes.console" in p.cmdline())
        while not server.net_connections():
            time.sleep(0.1)
        page = browser.new_page(viewport=LAPTOP)
        page.goto(f"http://127.0.0.1:{port}/")
        page.evaluate(WATCH)
        measure(page, server, options.seconds, "Compare", 8)
        measure(page, server, options.seconds, "Record", 4)
        idle_s = min(options.seconds, 10)
        stall = f"const end = Date.now() + {1000 * (idle_s + 4)}; while (Date.now() < end);"
        page.evaluate(f"() => {{ setTimeout(() => {{ {stall} }}) }}")
        time.sleep(3)
        print(f"With a stalled tab the server takes {cpu_share(server, idle_s):.0%} of a core")
        page.close()
        print(f"With no tab it takes {cpu_share(server, idle_s):.0%}")


if __name__ == "__main__":
    main()
