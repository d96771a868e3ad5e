"""Runs one `vitac` command under ROS 2 launch. That command starts the rig's processes."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction

from launch import LaunchContext, LaunchDescription

# Long enough for a slow disk to take all that the recorder still holds.
GRACE_S = "130"


def describe(
    command: Sequence[str],
    arguments: Mapping[str, str],
    required: Mapping[str, str] = {},
    optional: Mapping[str, str] = {},
) -> LaunchDescription:
    """Each mapping gives launch arguments with their help: the command's own, then its options."""

    def start(context: LaunchContext) -> list[ExecuteProcess]:
        given = context.launch_configurations
        options = [
            f"--{n.replace('_', '-')}={given[n]}" for n in (*required, *optional) if given[n]
        ]
        words = [*_vitac(), *command, *options, "--", *(given[name] for name in arguments)]
        process = ExecuteProcess(
            cmd=words,
            name="vitac",
            output="screen",
            sigterm_timeout=GRACE_S,
            on_exit=_pass_failure_on,
        )
        return [process]

    needed = {**arguments, **required}
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, description=text) for name, text in needed.items()),
            *(
                DeclareLaunchArgument(n, default_value="", description=t)
                for n, t in optional.items()
            ),
            OpaqueFunction(function=start),
        ]
    )


def _vitac() -> list[str]:
    """`ros2 launch` runs on the system's Python, and colcon's executable on the one with ViTac."""
    for prefix in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        if (executable := Path(prefix, "lib", "vitac_ros", "vitac")).is_file():
            return [str(executable)]
    return [sys.executable, "-m", "vitac_cli"]


def _pass_failure_on(event: Any, context: LaunchContext) -> None:
    """Launch exits with 0 unless a handler raises."""
    if event.returncode and not context.is_shutdown:
        raise RuntimeError(f"vitac ended with exit code {event.returncode}")
