"""Records demonstrations: runs the rig and the recorder, and gives the operator keys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rclpy.node import Node

from vitac_bringup.rigs import load_rig
from vitac_ros import topics
from vitac_ros.console.opening import USUAL_CONSOLE, Console, open_console
from vitac_ros.graph import processes
from vitac_ros.launcher import Launcher, Process
from vitac_ros.node import connect
from vitac_ros.operating import Operator
from vitac_ros.terminal import run_terminal
from vitac_ros.triggers import Refused, TriggerClient
from vitac_wm.episodes.dataset import episode_paths
from vitac_wm.episodes.labels import TRASH
from vitac_wm.episodes.session import recorded_topics
from vitac_wm.errors import VitacError
from vitac_wm.progress import say
from vitac_wm.rig import Rig

# An openpi server may compile for three minutes.
START_UP_S = 300.0
LAST_VERDICT_S = 30.0
COMPARING_NODES = "compare", "world_model"


def record(
    rig: Rig | str | Path,
    task: str,
    out: str | Path,
    instruction: str = "",
    console: Console | None = USUAL_CONSOLE,
) -> list[Path]:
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
    with open_console(console, rig, folder, task, instruction):
        return attend(rig, graph, folder)


def attend(rig: Rig, graph: Sequence[Process], folder: Path, trials: int = 0) -> list[Path]:
    """Runs the graph under the operator's keys."""
    # One that Review brings back from the trash meanwhile is not new.
    before = {folder / path.name for at in (folder, folder / TRASH) for path in at.glob("*.mcap")}
    say(f"recording into {folder}; episodes there: {len(episode_paths(folder))}")
    with suppress(KeyboardInterrupt), running(rig, graph) as (node, launcher):
        run_terminal(node, Operator(node, rig, launcher, trials), launcher)
    return sorted(set(folder.glob("*.mcap")) - before)


@contextmanager
def running(rig: Rig, graph: Sequence[Process]) -> Iterator[tuple[Node, Launcher]]:
    """From when a policy and a model are ready. The model may then fail, and the rest goes on."""
    with connect(rig, "operator") as node, Launcher(graph) as launcher:
        saved = TriggerClient(node, topics.COMPARE_SAVED, launcher.check)
        stop = TriggerClient(node, "recorder/stop", launcher.check)
        for name, ready in (("policy", topics.POLICY_READY), ("compare", topics.COMPARE_READY)):
            if any(process.name == name for process in graph):
                TriggerClient(node, ready, launcher.check).call_until_accepted(START_UP_S)
        launcher.spare(*COMPARING_NODES)
        yield node, launcher
        if launcher.is_running("compare"):
            with suppress(Refused):  # a trial that was quit must not go on through the wait
                say(f"saved {stop.call()}, unlabelled")
            try:
                saved.call_until_accepted(LAST_VERDICT_S)
            except VitacError as error:
                say(f"warning: {error}")
