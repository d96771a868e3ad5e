"""Runs a rig and the recorder. Launch passes on no keys, so use the console's."""

import runpy
from pathlib import Path

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    describe = runpy.run_path(str(Path(__file__).with_name("vitac_command.py")))["describe"]
    return describe(
        ["record"],
        {"rig": "A rig file, or twin."},
        {"task": "The task's name.", "out": "The folder for episodes."},
        {
            "instruction": "By default, the task's in the rig file.",
            "policy": "Record this policy's rollouts.",
            "episodes": "With a policy: how many.",
            "executed_steps": "With a policy: of each chunk; by default all.",
            "port": "The console's.",
        },
    )
