"""Takes calibration samples as you guide the arm. It never moves the arm itself."""

import runpy
from pathlib import Path

from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    describe = runpy.run_path(str(Path(__file__).with_name("vitac_command.py")))["describe"]
    return describe(
        ["calibrate", "capture"],
        {"rig": "A rig file, or twin."},
        {"out": "The folder for samples."},
        {
            "camera": "The camera's role.",
            "samples": "How many to take.",
            "squares": "The board's squares, as in 7x5.",
            "square_mm": "A square's side.",
        },
    )
