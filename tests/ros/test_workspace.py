"""`colcon build` of ros2_ws, and its launch files under ROS 2's own `launch`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from stand_in_rig import is_gone, wait_until
from vitac_bringup.rigs import FOLDER, load_rig
from vitac_ros.node import connect
from vitac_ros.triggers import TriggerClient
from vitac_wm.episodes import Episode

pytestmark = pytest.mark.long
ROOT = Path(__file__).parents[2]
COLCON = "import sys; from colcon_core.command import main; sys.exit(main())"
# What `ros2 launch FILE NAME:=VALUE…` does.
LAUNCH = """
import sys
from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource as Source
service = LaunchService(noninteractive=not sys.stdin.isatty())
arguments = [tuple(word.split(":=", 1)) for word in sys.argv[2:]]
included = IncludeLaunchDescription(Source(sys.argv[1]), launch_arguments=arguments)
service.include_launch_description(LaunchDescription([included]))
sys.exit(service.run())
"""


def with_tools():
    paths = filter(None, map(os.environ.get, ("VITAC_ROS_TOOLS", "PYTHONPATH")))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    imports = [sys.executable, "-c", "import colcon_ros, launch.actions"]
    if subprocess.run(imports, env=environment, capture_output=True).returncode:
        pytest.fail(
            "this needs colcon and ROS 2's launch: source a ROS 2 install, or set VITAC_ROS_TOOLS "
            "to folders, joined by `:`, that hold them and what they import",
            pytrace=False,
        )
    return environment


def build(folder, *options):
    """Returns a function that puts a command in a shell that has sourced the workspace."""
    ignore = shutil.ignore_patterns("__pycache__")
    for part in ("launch", "ros2_ws/src"):
        shutil.copytree(ROOT / part, folder / part, symlinks=True, ignore=ignore)
    command = [sys.executable, "-c", COLCON, "build", *options]
    subprocess.run(command, cwd=folder / "ros2_ws", env=with_tools(), check=True)
    install = folder / "ros2_ws" / "install"
    return lambda *words: ["bash", "-c", '. "$0/local_setup.bash" && exec "$@"', install, *words]


@pytest.fixture
def launch(tmp_path, stack):
    sourced = build(tmp_path)
    folder = tmp_path / "ros2_ws/install/vitac_ros/share/vitac_ros/launch"

    def start(name, **arguments):
        words = [f"{key}:={value}" for key, value in arguments.items()]
        command = sourced(sys.executable, "-c", LAUNCH, folder / f"{name}.launch.py", *words)
        process = subprocess.Popen(
            command, env=with_tools(), cwd=tmp_path, stdin=subprocess.DEVNULL
        )
        stack.callback(stack.enter_context(process).send_signal, signal.SIGINT)
        return process

    return start


def interrupt(process):
    family = psutil.Process(process.pid).children(recursive=True)
    assert any("lib/vitac_ros/vitac" in " ".join(child.cmdline()) for child in family)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    wait_until(lambda: all(map(is_gone, family)))


@pytest.fixture(autouse=True)
def own_logs(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "logs"))


@pytest.mark.parametrize("options", [(), ("--symlink-install",)])
def test_colcon_installs_an_executable_that_runs(tmp_path, options):
    sourced, prefix = build(tmp_path, *options), tmp_path / "ros2_ws/install/vitac_ros"
    command = sourced(prefix / "lib/vitac_ros/vitac", "init", tmp_path / "rig.yaml")
    subprocess.run(command, check=True)
    assert load_rig(tmp_path / "rig.yaml").arm.driver == "franka"
    assert len(list(prefix.glob("share/vitac_ros/launch/*.launch.py"))) == 4


def test_bringup_and_record(launch, tmp_path):
    with connect(load_rig("twin"), "test") as node:
        process = launch("bringup", rig="twin")
        TriggerClient(node, "reset").call()
        interrupt(process)
    with connect(load_rig("twin"), "test") as node:
        words = "--a $(b) 'c' {d}"
        process = launch("record", rig="twin", task="cuboid", out="my data", instruction=words)
        path = Path(TriggerClient(node, "recorder/start").call_until_accepted())
        interrupt(process)
    assert path.parent == tmp_path / "my data" and Episode(path).summary.complete
    assert Episode(path).header.instruction == words
    assert launch("record", rig="twin", task="peg", out="none").wait(60) == 1


def test_calibrate(launch, tmp_path):
    rig = FOLDER / "twin-calibration.yaml"
    assert launch("calibrate", rig=rig, camera="wrist", out="samples", samples=1).wait(120) == 0
    assert (tmp_path / "samples" / "samples.json").is_file()


def test_compare(launch, tmp_path):
    assert launch("compare", rig="twin", model="pretrained", policy="scripted").wait(300) == 0
    assert len(list(tmp_path.glob("runs/compare/*.mp4"))) == 1
