"""Entry point: runs a command, and turns a user's mistake into one line and an exit code."""

import signal
import sys

import typer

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
from vitac_wm.errors import VitacError, install_hint

EXTRA_OF_MODULE = {
    "rclpy": "ros",
    **dict.fromkeys(("mujoco", "loky", "trimesh"), "twin"),
    "pyrealsense2": "realsense",
    **dict.fromkeys(("pymodbus", "serial"), "robotiq"),
    **dict.fromkeys(("torch", "diffusers", "safetensors", "accelerate", "tensorboard"), "model"),
    **dict.fromkeys(("msgpack", "websockets"), "openpi"),
    **dict.fromkeys(("pyarrow", "h5py"), "formats"),
}

app = typer.Typer(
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
    # So that `kill` cleans up just as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except VitacError as error:
        sys.exit(f"vitac: {error}")
    except ModuleNotFoundError as error:
        if not (extra := EXTRA_OF_MODULE.get(error.name or "")):
            raise
        sys.exit(f"vitac: this needs {error.name}; {install_hint(extra)}")
    except OSError as error:
        sys.exit(f"vitac: {error}")
