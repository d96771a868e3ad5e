"""Runs a policy while the world model imagines ahead of it."""

import runpy
from pathlib import Path

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    describe = runpy.run_path(str(Path(__file__).with_name("vitac_command.py")))["describe"]
    return describe(
        ["compare"],
        {
            "rig": "A rig file, or twin.",
            "model": "A checkpoint folder, or pretrained.",
            "policy": "As for vitac compare.",
        },
        optional={
            "task": "By default, the rig's first.",
            "out": "The folder for trials and the video.",
            "episodes": "How many trials.",
            "executed_steps": "Of each of the policy's chunks; by default all.",
            "port": "The console's.",
        },
    )
