"""`vitac record` on a terminal, as an operator has it."""

import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from stand_in_rig import StandInRig, is_gone, small_rig, wait_until
from vitac_wm.episodes import open_dataset


class Terminal:
    def __init__(self, lab):
        self.lab, self.screen, self._read = lab, "", 0
        (lab.folder / "rig.yaml").write_text(lab.rig.model_dump_json())
        self.keyboard, device = pty.openpty()
        arguments = ["record", lab.folder / "rig.yaml", "--task", "a [b]/c", "--out", lab.out]
        command = ["setsid", "--ctty", sys.executable, "-m", "vitac_cli", *arguments]
        self.process = subprocess.Popen(command, stdin=device, stdout=device, stderr=device)
        lab.stack.callback(self.process.wait)
        lab.stack.callback(self.process.kill)
        self._device = lab.stack.enter_context(open(device))  # noqa: SIM115, PTH123
        self.expect("room for")
        self.family = psutil.Process(self.process.pid).children(recursive=True)
        self.recorder = next(p for p in self.family if "vitac_ros.nodes.recorder" in p.cmdline())

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text not in self.screen[self._read :]:
            assert time.monotonic() < deadline, self.screen
            if select.select([self.keyboard], [], [], 0.1)[0]:
                self.screen += os.read(self.keyboard, 65536).decode(errors="replace")
        self._read = self.screen.index(text, self._read) + len(text)

    def press(self, keys, answer=""):
        os.write(self.keyboard, keys.encode())
        self.expect(answer)

    def start(self, seconds=0.3):
        self.press(" ", "recording: ")
        self.lab.let_pass(seconds)

    def wait_until_all_are_gone(self):
        self.process.wait(60)
        wait_until(lambda: all(map(is_gone, self.family)))


def test_keys_crashes_and_a_dropped_connection_lose_no_episode(stack, tmp_path, namespace):
    lab = StandInRig(stack, tmp_path, small_rig(namespace))
    drivers = lab.drivers()
    terminal = Terminal(lab)
    terminal.start()
    terminal.press("S ", "success: ")
    terminal.expect("recording: ")
    terminal.press("f\x1b[D\x1bOD", "failure: ")  # and the left arrow, twice
    terminal.start()
    terminal.press("d" * 20, "discarded: ")
    terminal.start()
    terminal.press("\x03\x03", "unlabelled")
    terminal.wait_until_all_are_gone()
    assert terminal.process.returncode == 0 and "Traceback" not in terminal.screen
    kept = {episode.path: episode.outcome for episode in open_dataset(lab.out)}
    assert sorted(map(str, kept.values())) == ["None", "failure", "success"]
    assert len(list((lab.out / ".trash").iterdir())) == 1
    contents = {path: path.read_bytes() for path in kept}

    terminal = Terminal(lab)
    terminal.start(2)
    killed_ns = time.time_ns()
    terminal.recorder.send_signal(signal.SIGKILL)
    terminal.expect("vitac: the recorder process ended (Killed)")
    terminal.wait_until_all_are_gone()
    assert terminal.process.returncode == 1 and len(list(lab.out.glob("*.open"))) == 1

    terminal = Terminal(lab)
    (salvaged,) = (e for e in open_dataset(lab.out) if e.path not in kept)
    assert not salvaged.summary.complete
    assert max(message.received_ns for message in salvaged.messages()) > killed_ns - 10**9
    terminal.start()
    os.close(terminal.keyboard)
    terminal.wait_until_all_are_gone()
    (last,) = (e for e in open_dataset(lab.out) if e.path not in [*kept, salvaged.path])
    assert last.summary.complete and last.outcome is None and last.summary.steps > 0
    assert all(path.read_bytes() == content for path, content in contents.items())

    lab.end(drivers)
    stack.close()
    assert not list(Path("/dev/shm").glob("*fast*"))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("twin --task cubiod --out OUT", "did you mean 'cuboid'"),
        ("nowhere.yaml --task a --out OUT", "no rig file"),
        ("twin --task cuboid --out /dev/null/x", "cannot record into"),
        ("twin --task cuboid --out OUT --episodes 3", "need --policy"),
    ],
)
def test_a_mistake_gets_one_line(vitac, tmp_path, arguments, message):
    words = [tmp_path / "out" if word == "OUT" else word for word in arguments.split()]
    (line,) = vitac("record", *words, code=1).stderr.splitlines()
    assert message in line and not (tmp_path / "out").exists()
