"""Runs a rig's drivers."""

import runpy
from pathlib import Path

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    describe = runpy.run_path(str(Path(__file__).with_name("vitac_command.py")))["describe"]
    return describe(["bringup"], {"rig": "A rig file, or twin."})
