"""Records demonstrations: runs the rig and the recorder, and gives the operator keys."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vitac_bringup.rigs import load_rig
from vitac_ros.graph import processes
from vitac_ros.launcher import Launcher, Process
from vitac_ros.node import connect
from vitac_ros.terminal import Terminal
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes.dataset import episode_paths
from vitac_wm.episodes.session import prepare_folder, recorded_topics
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Rig

START_UP_S = 120.0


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
    graph = processes(rig, {"twin": {"task": task}, "arm": {"task": task}, "recorder": settings})
    return attend(rig, graph, folder)


def attend(
    rig: Rig, graph: Sequence[Process], folder: Path, trials: int = 0, ready: Sequence[str] = ()
) -> list[Path]:
    """Runs the graph under the operator's keys, once the services in `ready` accept."""
    before = set(episode_paths(prepare_folder(folder)))
    say(f"recording into {folder}; episodes there: {len(before)}")
    with suppress(KeyboardInterrupt), connect(rig, "operator") as node, Launcher(graph) as launcher:
        terminal = Terminal(node, rig, launcher, trials)
        for name in ready:
            TriggerClient(node, name, launcher.check).call_until_accepted(START_UP_S)
        terminal.run()
    return [path for path in episode_paths(folder) if path not in before]
