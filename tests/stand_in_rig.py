"""A small rig on stand-in drivers, for tests that cross real processes over real DDS."""

import json
import sys
import time
from pathlib import Path

import psutil
from diagnostic_msgs.msg import DiagnosticArray

from vitac_ros.graph import processes
from vitac_ros.launcher import Launcher, Process
from vitac_ros.node import connect, spin_until
from vitac_ros.transport import environment
from vitac_ros.triggers import TriggerClient
from vitac_wm.rig import Rig


def wait_until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def small_rig(namespace, **changes):
    streams = {
        "main": {"topic": "main/image_raw", "size": (64, 48), "rate_hz": 30},
        "tactile_left": {"topic": "left/image_raw", "size": (48, 32), "rate_hz": 30},
    }
    arm = {"joints": {"topic": "joints", "rate_hz": 50}, "pose": {"topic": "pose", "rate_hz": 50}}
    gripper = {"state": {"topic": "joints", "rate_hz": 30}}
    fields = {"namespace": namespace, "streams": streams, "arm": arm, "gripper": gripper}
    return Rig.model_validate(fields | changes)


class StandInRig:
    def __init__(self, stack, folder, rig):
        self.stack, self.folder, self.rig, self.out = stack, folder, rig, folder / "episodes"
        self.node = stack.enter_context(connect(rig, "test"))
        self.launchers, self.statuses = [], {}
        self.set_faults()
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._hear, 10)
        self.services = {
            name: TriggerClient(self.node, f"recorder/{name}", self.check)
            for name in ("start", "stop", "success", "failure", "discard")
        }

    def _hear(self, array):
        self.statuses |= {status.name: status for status in array.status}

    def status(self, stream=None):
        name = self.rig.resolve("recorder") + (f": {stream}" if stream else "")
        return self.statuses[name].message if name in self.statuses else ""

    def value(self, key):
        status = self.statuses.get(self.rig.resolve("recorder"))
        return status and next(pair.value for pair in status.values if pair.key == key)

    def check(self):
        for launcher in self.launchers:
            launcher.check()

    def launch(self, graph):
        self.launchers.append(self.stack.enter_context(Launcher(graph)))
        return self.launchers[-1]

    def end(self, launcher):
        self.launchers.remove(launcher)
        launcher.__exit__(None)

    def drivers(self, **settings):
        text = json.dumps({"folder": str(self.folder), **settings})
        script = str(Path(__file__).with_name("stand_in.py"))
        argv = [sys.executable, script, self.rig.model_dump_json(), text]
        return self.launch([Process("stand-in", argv, environment(self.rig))])

    def recorder(self, **settings):
        settings = {"out": self.out, "task": "test", **settings}
        return self.launch(processes(self.rig, {"recorder": settings}))

    def set_faults(self, **faults):
        (self.folder / "draft").write_text(json.dumps(faults))
        (self.folder / "draft").replace(self.folder / "faults.json")

    def until(self, condition, what="a condition"):
        spin_until(self.node, condition, what, check=self.check)

    def sent(self):
        """Topic, stamp, and the time at which publishing returned."""
        texts = [log.read_text() for log in self.folder.glob("stand_in*.log")]
        rows = [line.split() for text in texts for line in text.split("\n")[:-1]]
        return [(topic, int(stamp), int(done)) for topic, stamp, done in rows]

    def let_pass(self, seconds):
        """Waits until the drivers have sent that much more, however loaded the machine is."""
        topic, now_ns = self.rig.resolve(self.rig.streams["main"].topic), time.time_ns()
        count = seconds * self.rig.streams["main"].rate_hz
        self.until(lambda: sum(t == topic and ns > now_ns for t, ns, _ in self.sent()) >= count)

    def start(self):
        return Path(self.services["start"].call_until_accepted())

    def call(self, name):
        return Path(self.services[name].call())
