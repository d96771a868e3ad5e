"""Entry point: runs a command, and turns a user's mistake into one line and an exit code."""

import atexit
import gc
import signal
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from vitac_cli import (
    bringup,
    calibration,
    data,
    exporting,
    judging,
    learning,
    live,
    policy,
    robot,
    simulation,
    viewing,
)
from vitac_wm.errors import VitacError, missing_extra

LOOP = (
    "demo init doctor calibrate record import simulate inspect view train policy compare evaluate "
    "dream export"
)


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """A lab's loop first, in its order, and each summary whole."""
        loop = LOOP.split()
        others = [name for name in self.commands if name not in loop]
        for title, names in (("The loop", loop), ("Other commands", others)):
            with formatter.section(title):
                formatter.write_dl([(n, self.commands[n].get_short_help_str(200)) for n in names])


app = typer.Typer(
    cls=Commands,
    help="Record contact-rich robot data, train a visuo-tactile world model, and compare them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
GROUPS = bringup, robot, simulation, data, viewing, exporting, learning, policy, judging, live
for group in (*GROUPS, calibration):
    app.add_typer(group.app)


def main() -> None:
    # Full collections walk all that torch and diffusers have made, again and again while they are
    # imported and once more at exit: a third of a model command's start and end.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)
    # So that `kill` cleans up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except VitacError as error:
        sys.exit(f"vitac: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"vitac: {missing_extra(error)}")
    except OSError as error:
        sys.exit(f"vitac: {error}")
