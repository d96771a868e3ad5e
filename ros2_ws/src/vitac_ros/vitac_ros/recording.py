"""Records demonstrations: runs the rig and the recorder, and gives the operator keys."""

import math
from collections import deque
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from rich.live import Live
from rich.text import Text

from vitac_bringup.rigs import load_rig
from vitac_ros.graph import processes
from vitac_ros.keys import keyboard
from vitac_ros.launcher import Launcher
from vitac_ros.node import connect, spin_once
from vitac_ros.status import DIAGNOSTICS, recorder_status_name
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes.dataset import episode_paths
from vitac_wm.episodes.session import prepare_folder, recorded_topics
from vitac_wm.errors import VitacError
from vitac_wm.progress import console, say
from vitac_wm.rig import Rig

START = " "
# Key: the service that it calls, and what to say of the episode.
KEYS = {
    START: ("start", "recording"),
    "\n": ("stop", "unlabelled"),
    "s": ("success", "success"),
    "f": ("failure", "failure"),
    "d": ("discard", "discarded"),
}
QUIT = "q\x04"
HELP = "space: start   s: success   f: failure   enter: stop unlabelled   d: discard   q: quit"


def record(rig: Rig | str | Path, task: str, out: str | Path, instruction: str = "") -> list[Path]:
    """Runs until `q` or Ctrl-C, and returns the episodes that are new in `out`."""
    rig = load_rig(rig)
    rig.task(task)
    if not task.strip():
        raise VitacError("the task needs a name")
    if not recorded_topics(rig):
        raise VitacError("the rig names no topic to record; give it `streams` or an `arm`")
    folder = Path(out).absolute()
    settings = {"out": folder, "task": task, "instruction": instruction, "attended": True}
    graph = processes(rig, {"twin": {"task": task}, "recorder": settings})
    before = set(episode_paths(prepare_folder(folder)))
    say(f"recording {task!r} into {folder}; episodes there: {len(before)}")
    try:
        with connect(rig, "operator") as node, Launcher(graph) as launcher:
            _Terminal(node, rig, launcher).run()
    except KeyboardInterrupt:
        pass
    return [path for path in episode_paths(folder) if path not in before]


class _Terminal:
    def __init__(self, node: Node, rig: Rig, launcher: Launcher) -> None:
        self._node, self._launcher, self._name = node, launcher, recorder_status_name(rig)
        self._clients = {
            key: TriggerClient(node, f"recorder/{service}", launcher.check)
            for key, (service, _) in KEYS.items()
        }
        self._calls: deque[tuple[str, Any]] = deque()
        self._presses: deque[str] = deque()
        self._line = Live(console=console, auto_refresh=False, transient=True)
        node.create_subscription(DiagnosticArray, DIAGNOSTICS, self._show, 10)

    def run(self) -> None:
        for client in self._clients.values():
            client.wait(math.inf)  # salvaging a long episode comes first
        with keyboard() as keys, self._line:
            say(HELP)
            while True:
                self._presses.extend(key for key in keys.pressed() if key in KEYS or key in QUIT)
                self._report()
                if self._presses and self._may_send(self._presses[0]):
                    if (key := self._presses.popleft()) in QUIT:
                        return
                    self._calls.append((key, self._clients[key].send()))
                self._launcher.check()
                spin_once(self._node, 0.02)

    def _may_send(self, key: str) -> bool:
        """Keys act in the order pressed, but a start need not wait until an episode is saved."""
        return not self._calls or (key == START and self._calls[-1][0] != START)

    def _report(self) -> None:
        while self._calls and self._calls[0][1].done():
            key, call = self._calls.popleft()
            reply = call.result()
            say(f"{KEYS[key][1]}: {reply.message}" if reply.success else reply.message)

    def _show(self, array: Any) -> None:
        for status in array.status:
            if status.name == self._name and console.is_terminal:
                values = {pair.key: pair.value for pair in status.values}
                state = values["state"]
                if state == "recording":
                    state = f"● recording {float(values['seconds']):.0f} s"
                line = Text(f"{state} | {values['episodes']} kept", no_wrap=True)
                if values["minutes_left"] != "inf":
                    line.append(f" | room for {values['minutes_left']} min")
                if status.message != "OK":
                    line.append(f" | {status.message}", style="bold red")
                self._line.update(line, refresh=True)
