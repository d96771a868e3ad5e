"""What the soak does to each command, and what the manual says must then happen."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import soak_camera
from soak_command import Command, Miss
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from vitac_bringup.rigs import load_rig
from vitac_ros.transport import environment
from vitac_wm.episodes import Episode
from vitac_wm.episodes.session import RESERVE_BYTES
from vitac_wm.rig import Rig

BY_KEY = "record", "RIG"
SCRIPTED = "record", "RIG", "--policy", "scripted", "--failures", "0.3"
SHADOW = "compare", "RIG", "pretrained", "scripted"
FREE = "compare", "RIG", "pretrained", "pretrained"
ENDLESS = 100_000


class Round(NamedTuple):
    name: str
    words: tuple[str, ...]
    play: Callable[[Command], None]
    trials: int = ENDLESS
    has_side_camera: bool = False


def side_camera_rig() -> Rig:
    fields = load_rig("twin").model_dump()
    side = {"topic": "side/image_raw", "size": soak_camera.SIZE, "rate_hz": fields["rate_hz"]}
    fields["streams"][soak_camera.ROLE] = side
    return Rig.model_validate(fields)


def expect(path: Path, complete: bool, problem: str = "") -> None:
    if not path.exists():
        raise Miss(f"the open episode {path.name} was not saved")
    summary = Episode(path).summary
    if summary.complete != complete or problem not in " ".join(summary.problems):
        raise Miss(f"{path.name} has complete={summary.complete} and {summary.problems}")


def kill(*names: str) -> Callable[[Command], None]:
    """The command outlives all but the last."""

    def play(command: Command) -> None:
        for name in names:
            path = command.in_mid_episode()
            command.kill(name)
            if name != names[-1]:
                command.says(rf"the {name} process ended \(Killed\); the rig goes on")
                command.until(path.exists, "the episode to end")
                expect(path, complete=True)
        told = {"vitac": "", "keeper": "^vitac: the process that keeps"}
        code = -signal.SIGKILL if name == "vitac" else 1
        command.ends(code, told.get(name, rf"^vitac: the {name} process ended \(Killed\)"))
        if name == "recorder":
            command.ledger.abandoned.add(path)
            return
        gives_up_s = time.monotonic() + 30  # its nodes may outlive it for a moment
        while not path.exists() and time.monotonic() < gives_up_s:
            command.tick()
        expect(path, complete=name == "vitac")

    return play


@contextmanager
def filled(folder: Path, leaving: int) -> Iterator[None]:
    """As by another program."""
    ballast = folder.parent / "ballast"
    try:
        with ballast.open("wb", buffering=0) as file:
            size = shutil.disk_usage(folder).free - max(leaving, 10**7)
            os.posix_fallocate(file.fileno(), 0, size)
            file.seek(size)
            with suppress(OSError):
                while not leaving:
                    file.write(bytes(4096))
        yield
    finally:
        ballast.unlink()


def fill_the_disk(command: Command) -> None:
    """First into the recorder's reserve, and then to the last byte at once."""
    path = command.in_mid_episode()
    with filled(path.parent, RESERVE_BYTES // 2):
        command.says("cut short .* the disk is nearly full")
        command.run_for(8)
        expect(path, False, "the disk is nearly full")
        if command.ledger.open_episodes():
            raise Miss("an episode began on a full disk")
    path = command.in_mid_episode()
    recorder = dict(command.family())["recorder"]
    recorder.suspend()  # or it may see the disk filling, and end its episode in time
    with filled(path.parent, 0):
        recorder.resume()
        command.ledger.may_delete = False  # that would make room
        command.ends(1, "^vitac: cannot (write .*No space left|start: the disk is nearly full)")
    if path.exists():  # a temporary file made just enough room, and then the label found none
        expect(path, complete=False)
    else:
        command.ledger.abandoned.add(path)


def unplug(command: Command) -> None:
    """For a moment, and then for longer than a policy waits."""
    rig = side_camera_rig()
    driver = [sys.executable, soak_camera.__file__, rig.model_dump_json(), "{}"]
    with subprocess.Popen(driver, env=os.environ | environment(rig)) as camera:
        try:
            pull = partial(camera.send_signal, signal.SIGUSR1)
            path = command.in_mid_episode()
            pull()
            command.says("side has been silent")
            pull()
            command.until(path.exists, "the episode to end")
            expect(path, True, "side has been silent")
            if not Episode(path).summary.gaps.get("side"):
                raise Miss(f"{path.name} has no gap where the camera was unplugged")
            path = command.in_mid_episode()
            pull()
            if command.by_key:
                command.says("cannot start: side has been silent")
                pull()
                expect(command.finishes_one(), complete=True)
                command.press("q")
                command.ends(0)
            else:
                command.ends(1, "^vitac: nothing on time from side")
                expect(path, complete=False)
        finally:
            camera.terminate()


def watch(command: Command, address: str, seconds: float) -> None:
    """A tab of the console opens, draws slowly, and closes."""
    with connect(f"ws{address.removeprefix('http')}live", proxy=None, max_size=None) as tab:
        view = "record" if command.by_key else "shadow"
        for _ in range(round(seconds / 0.4)):
            tab.send(json.dumps({"view": view, "drawn": True}))
            tab.recv(10)
            command.run_for(0.3)


def unbroken(until_s: Callable[[], float]) -> Callable[[Command], None]:
    """Until that time on the monotonic clock, or else until its trials are done."""

    def play(command: Command) -> None:
        address, ends_s = command.says("^console: ").split()[1], until_s()
        command.finishes_one()
        while time.monotonic() < ends_s and command.is_running:
            with suppress(Miss, OSError, ConnectionClosed):  # `ends` says if it ended badly
                watch(command, address, 4)
                command.run_for(min(40, ends_s - time.monotonic()))
            command.tick()
        if command.by_key:
            command.by_key = False
            command.press("q")
        command.ends(0)
        if deaths := [line for line in command.lines if "process ended" in line]:
            raise Miss(deaths[0])

    return play


def quit_at_once(command: Command) -> None:
    command.by_key = False
    command.says("q: quit")
    command.press("q")
    command.ends(0)


#: For when the last fault has left an open file.
SALVAGE = Round("record: salvage", BY_KEY, quit_at_once)
FAULTS = [
    Round("record: kill console, recorder", BY_KEY, kill("console", "recorder")),
    Round("record: kill twin", BY_KEY, kill("twin")),
    Round("record: kill keeper", BY_KEY, kill("keeper")),
    Round("record: fill the disk", BY_KEY, fill_the_disk),
    Round("record: unplug", BY_KEY, unplug, has_side_camera=True),
    Round("record: kill vitac", BY_KEY, kill("vitac")),
    Round("record: kill policy", SCRIPTED, kill("policy")),
    Round("compare: kill console, model, twin", SHADOW, kill("console", "world_model", "twin")),
    Round("compare: kill compare, recorder", SHADOW, kill("compare", "recorder")),
    Round("compare: fill the disk", FREE, fill_the_disk),
    Round("compare: unplug", SHADOW, unplug, has_side_camera=True),
    Round("compare: kill policy", SHADOW, kill("policy")),
    Round("compare: kill vitac", FREE, kill("vitac")),
]
