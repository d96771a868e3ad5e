"""Installs in clean environments outside the checkout. The git URL gives the last commit."""

import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote
from zipfile import ZipFile

import pytest

from lerobot_releases import clean_environment
from samples import write_sample
from vitac_wm.episodes import open_dataset

pytestmark = pytest.mark.long
ROOT = Path(__file__).parents[2]
ISOLATED = ROOT / "scripts" / "isolated.sh"
# As set-up has it: pip may hold that one, and would fetch several GB for another.
TORCH = f"torch=={version('torch').partition('+')[0]}"


class Elsewhere:
    """A new virtual environment, and a folder to work in."""

    def __init__(self, folder, python=None):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        dropped = "PYTHONDONTWRITEBYTECODE", "ROS_DISTRO", "AMENT_PREFIX_PATH"
        self.variables = {k: v for k, v in clean_environment().items() if k not in dropped}
        self.variables["PIP_COMPILE"] = "0"  # only what is imported gets compiled
        if python:
            self.variables["PYENV_VERSION"] = python  # where pyenv provides it
        self.run(f"python{python}" if python else sys.executable, "-m", "venv", "venv")
        self.variables["PATH"] = f"{self.bin}:{os.environ['PATH']}"

    def run(self, *command, code=0):
        where = {"cwd": self.folder, "env": self.variables, "stdin": subprocess.DEVNULL}
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **where)
        assert result.returncode == code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def vitac(self, words, code=0):
        return self.run(ISOLATED, "vitac", *words.split(), code=code)

    def packages(self):
        listed = json.loads(self.run("pip", "list", "--format=json").stdout)
        return {package["name"]: package["version"] for package in listed}

    def is_told(self, words, lacking):
        """The install command that ends the one line of a refusal."""
        (line,) = self.vitac(words, code=1).stderr.splitlines()
        assert f"needs ViTac's {lacking}; run: " in line
        return shlex.split(line.partition("; run: ")[2])

    def check_demo(self):
        printed = self.vitac("demo --out demo").stdout
        video, report = (Path(line.split(maxsplit=1)[1]) for line in printed.splitlines())
        assert video.stat().st_size > 50_000
        assert "imagined frames came before" in report.read_text()
        recorded = open_dataset(self.folder / "demo" / "episodes")
        assert len(recorded) == 8 and {e.outcome for e in recorded} == {"success", "failure"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built wheel")
    command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ROOT]
    subprocess.run(command, env=clean_environment(), check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def source(wheel):
    """What follows `pip install`."""
    return lambda kind, extras: {
        "wheel": [f"{wheel}[{extras}]"],
        "git": [f"vitac-wm[{extras}] @ git+file://localhost{quote(str(ROOT))}"],
        "clone": ["--editable", f"{ROOT}[{extras}]"],
    }[kind]


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel):
    parents = {"vitac_wm": ".", "vitac_cli": ".", "vitac_bringup": "robot_bringup"}
    parents |= {"vitac_calibration": "calibration", "vitac_ros": "ros2_ws/src/vitac_ros"}
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    expected = {
        name
        for package, parent in parents.items()
        for name in subprocess.check_output([*listing, package], cwd=ROOT / parent).split()
    }
    with ZipFile(wheel) as built:
        assert {n.encode() for n in built.namelist() if ".dist-info/" not in n} == expected


@pytest.mark.parametrize(
    "python, extra, rclpy, kind",
    [
        ("3.10", "ros", "9.1.2", "wheel"),
        ("3.12", "ros", "9.1.2", "git"),
        ("3.12", "ros-jazzy", "7.1.6", "clone"),
    ],
)
def test_recording_needs_no_torch(tmp_path, source, python, extra, rclpy, kind):
    lab = Elsewhere(tmp_path, python)
    lab.run("pip", "install", *source(kind, extra))
    assert python in lab.run("python", "--version").stdout
    assert not lab.packages().keys() & {"torch", "mujoco"}

    lab.run(ISOLATED, "python", Path(__file__).with_name("record_stand_ins.py"))
    (listed,) = json.loads(lab.vitac("inspect data --json").stdout)["episodes"]
    assert listed["outcome"] == "success" and listed["complete"]
    (episode,) = open_dataset(tmp_path / "data")
    whole = [s.observation for s in episode.steps() if len(s.observation.images) == 2]
    assert len(whole) >= 12 and whole[5].images["main"].shape == (480, 640, 3)
    assert whole[5].state.joints == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7])
    lab.run("python", "-c", "import vitac_ros.nodes.policy")  # for a policy on another computer

    lab.is_told("train data --out model", "extra model")
    in_twin = "record twin --task cuboid --policy scripted --seed 400000 --out twin"
    lab.run(*lab.is_told(in_twin, "extra twin"))
    lab.vitac(in_twin)
    assert [episode.outcome for episode in open_dataset(tmp_path / "twin")] == ["success"]
    packages = lab.packages()
    assert packages["ros-rclpy"] == rclpy and "torch" not in packages


def test_training_needs_no_ros_and_the_wheel_grows_into_the_demo(tmp_path, source):
    lab = Elsewhere(tmp_path)
    lab.run("pip", "install", TORCH, *source("wheel", "model"))
    assert not [name for name in lab.packages() if name.startswith(("ros-", "rclpy", "mujoco"))]
    write_sample(tmp_path / "data")
    lab.vitac("train data --out model --steps 2 --batch 2")
    lab.vitac("policy train data --out act --steps 2")
    assert (tmp_path / "model" / "vitac.json").is_file()
    assert (tmp_path / "act" / "policy.json").is_file()

    lab.is_told("record twin --task cuboid --out twin", "extra ros")
    lab.run(*lab.is_told("demo", "extras ros, twin"))
    lab.check_demo()


def test_the_demo_from_a_git_url(tmp_path, source):
    lab = Elsewhere(tmp_path)
    lab.run("pip", "install", TORCH, *source("git", "all"))
    lab.check_demo()
