"""For colcon only. It installs no Python package, since a copy would hide the wheel's own."""

from pathlib import Path

from setuptools import setup

setup(
    name="vitac_ros",
    version="0.1.0",
    packages=[],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/vitac_ros"]),
        ("share/vitac_ros", ["package.xml"]),
        ("share/vitac_ros/launch", sorted(map(str, Path("launch").glob("*.py")))),
    ],
    entry_points={"console_scripts": ["vitac = vitac_cli.main:main"]},
)
