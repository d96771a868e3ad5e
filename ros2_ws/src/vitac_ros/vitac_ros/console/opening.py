"""Runs the console beside a command. It has a launcher of its own, so no rig depends on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from vitac_ros.graph import node_process, transform_processes
from vitac_ros.launcher import Launcher
from vitac_wm.episodes.session import prepare_folder
from vitac_wm.errors import VitacError
from vitac_wm.rig import Rig


@dataclass(frozen=True)
class Console:
    port: int | None = None  # by default the usual one, or else any
    starts: Path | None = None  # the episodes to match starts with; by default those recorded

    def __post_init__(self) -> None:
        if self.starts and not Path(self.starts).is_dir():
            raise VitacError(f"no folder at {self.starts}; --starts names a folder of episodes")
        if self.port is not None:
            from vitac_wm.viewer.server import listen

            listen(self.port).close()


USUAL_CONSOLE = Console()


@contextmanager
def open_console(
    console: Console | None,
    rig: Rig,
    folder: Path,
    task: str,
    instruction: str = "",
    tabs: tuple[str, ...] = ("record",),
) -> Iterator[None]:
    """Its address is printed once it answers."""
    prepare_folder(folder)
    if not console:
        yield
        return
    settings = {
        "out": folder,
        "starts": Path(console.starts or folder).absolute(),
        "task": task,
        "instruction": instruction or rig.task(task).instruction,
        "tabs": tabs,
        "port": console.port,
    }
    graph = [node_process("console", rig, settings), *transform_processes(rig)]
    with Launcher(graph) as launcher:
        launcher.spare(*(process.name for process in graph))
        yield
