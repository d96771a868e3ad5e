"""Times `vitac view` in real Chromium: opening a large data set, and scrubbing long episodes."""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from inspect_speed import LAB_SIZES, STATE, STEPS_IN_4_MB, TWIN_SIZES, noise
from playwright.sync_api import Browser, Page

from vitac_wm.episodes import EpisodeWriter, Header, Observation, codec
from vitac_wm.episodes.contact import Reference, reference_attachments
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.geometry.images import Size
from vitac_wm.progress import track
from vitac_wm.rig import standard_rig

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browsing import LAPTOP, chromium

START_NS = 10**18
SCRUB = """async (step) => {
  const player = document.querySelector(".player"), slider = player.querySelector("input");
  const began = performance.now();
  const drawn = new Promise((done) => new MutationObserver(
    () => player.dataset.step == step && done()).observe(player, {attributes: true}));
  slider.value = step;
  slider.dispatchEvent(new Event("input"));
  await drawn;
  await new Promise(requestAnimationFrame);
  if (player.querySelector(".tile.blank")) throw new Error(`step ${step} lacks a picture`);
  return performance.now() - began;
}"""


def write(
    folder: Path, sizes: dict[str, Size], seconds: float, camera_hz: int, state_hz: int, jpeg: bool
) -> None:
    rig = standard_rig("lab", 15, sizes, step_delay_s=0.1)
    images = {r: cv2.resize(image[:18, :32], sizes[r]) for r, image in noise(sizes).items()}
    gels = {r: Reference(image // 2) for r, image in images.items() if r.startswith("tactile")}
    packed = {r: codec.encode_compressed(i, 1, r, 80) for r, i in images.items() if jpeg}
    step_codec = StepCodec(rig)
    with EpisodeWriter(folder, Header(rig=rig, task="t", source="demonstration")) as writer:
        writer.attach_files(reference_attachments(gels))
        for tick in range(round(seconds * state_hz)):
            time_ns = START_NS + tick * 10**9 // state_hz
            is_due = tick * camera_hz % state_hz < camera_hz
            seen = Observation(images if is_due and not jpeg else {}, STATE)
            for message in step_codec.encode_observation(seen, time_ns):
                writer.write(message)
            # Stamped anew, since compressing each picture would take minutes.
            stamp = np.array(divmod(time_ns, 10**9), "<u4").tobytes()
            for role, data in packed.items() if is_due else ():
                topic, data = rig.resolve(rig.streams[role].topic), bytearray(data)
                data[codec.STAMP_END - len(stamp) : codec.STAMP_END] = stamp
                writer.write(codec.Message(topic, codec.COMPRESSED_IMAGE, bytes(data), time_ns))
        writer.finish("success")


@contextmanager
def viewing(browser: Browser, folder: Path, title: str) -> Iterator[Page]:
    gigabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e9
    print(f"{title} ({gigabytes:.1f} GB):")
    page, began = browser.new_page(viewport=LAPTOP), time.perf_counter()
    page.set_default_timeout(600_000)
    command = [sys.executable, "-m", "vitac_cli", "view", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            address = server.stdout.readline().decode().strip()
            started_s = time.perf_counter() - began
            page.goto(address)
            first_ms = page.wait_for_function(
                '() => document.querySelector(".player[data-step]") && performance.now()'
            ).json_value()
            print(f"  the command starts in {started_s:.2f} s")
            print(f"  the page shows the list and a first picture in {first_ms / 1000:.2f} s")
            yield page
            status = Path(f"/proc/{server.pid}/status").read_text()
            print(f"  the server's peak: {int(status.split('VmHWM:')[1].split()[0]) / 1024:.0f} MB")
        finally:
            page.close()
            server.terminate()


def scrub(page: Page, count: int) -> None:
    """At once, while the plots are still being read, and again when they are whole."""
    last = int(page.get_by_label("Step").get_attribute("max"))
    steps = np.random.default_rng(0).integers(1, last, (2, count)).tolist()
    for when, some in zip(("at once", "with the plots whole"), steps, strict=True):
        median, slow = np.percentile([page.evaluate(SCRUB, step) for step in some], (50, 95))
        print(f"  a scrub {when}: median {median:.0f} ms, 95% within {slow:.0f} ms")
        page.locator(".player.complete").wait_for()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000, help="4 MB each, under TMPDIR")
    parser.add_argument("--minutes", type=float, default=10, help="of the JPEG one, 0.5 GB each")
    parser.add_argument("--seconds", type=float, default=10, help="of the raw one, 161 MB each")
    parser.add_argument("--scrubs", type=int, default=40)
    parser.add_argument("--only", nargs="+", choices=("many", "long", "raw"))
    parser.add_argument("--work", type=Path, help="keeps the episodes here, for the next run")
    options = parser.parse_args()
    cases = {
        "many": (
            f"{options.episodes} episodes of the twin's sizes",
            options.episodes,
            (TWIN_SIZES, STEPS_IN_4_MB / 15, 15, 15, False),
        ),
        "long": (
            f"{options.minutes:g} minutes of four JPEG streams up to 1280×720, state at 30 Hz",
            1,
            (LAB_SIZES, 60 * options.minutes, 15, 30, True),
        ),
        "raw": (
            f"{options.seconds:g} s of those streams raw at 30 Hz, state at 1 kHz",
            1,
            (LAB_SIZES, options.seconds, 30, 1000, False),
        ),
    }
    with chromium() as browser:
        for name in options.only or cases:
            title, count, shape = cases[name]
            with TemporaryDirectory() as scratch:
                folder = Path(options.work or scratch, f"{name}-{count}-{shape[1]:g}")
                missing = count - len(list(folder.glob("*.mcap")))
                for _ in track(range(missing), "writing episodes", missing):
                    write(folder, *shape)
                with viewing(browser, folder, title) as page:
                    scrub(page, options.scrubs)
    print("targets: 1,000 episodes open in 1 s; a scrub answers in 100 ms; under 300 MB")
