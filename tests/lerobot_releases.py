"""Real lerobot releases, each in a virtual environment of its own, kept between runs."""

import os
import subprocess
import sys
from pathlib import Path

CACHE = Path.home() / ".cache" / "vitac-tests"
RELEASE_OF_FORMAT = {"lerobot-v2.1": "0.3.3", "lerobot-v3.0": "0.4.4"}

# Both releases accept these, so one copy of several GB serves them.
TORCH = ["torch==2.7.1", "torchvision==0.22.1", "torchcodec==0.5", "numpy<2.3"]
# What the data set classes import, within each release's own ranges.
COMMON = ["av==15.1.0", "huggingface-hub<0.36", "jsonlines", "draccus==0.10.0", "deepdiff<9"]
COMMON += ["numpy<2.3", "pandas<3", "einops", "termcolor", "packaging<26"]
NEEDS = {
    "0.3.3": [*COMMON, "datasets==3.6.0"],
    "0.4.4": [*COMMON, "datasets>=4,<5", "accelerate<2"],
}


def clean_environment():
    """The ROS wheels' loader settings would break another environment's Python."""
    dropped = ("_ROS_WHEELS_BOOTSTRAP_COMPLETE", "LD_LIBRARY_PATH", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return kept | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(CACHE / "huggingface")}


def _run(*command):
    subprocess.run(["nice", *map(str, command)], env=clean_environment(), check=True)


def _environment(name, *installs, borrows=None):
    folder = CACHE / name
    python, recipe = folder / "bin" / "python", folder / "recipe.txt"
    if recipe.exists() and recipe.read_text() == repr(installs):
        return folder
    _run(sys.executable, "-m", "venv", folder)
    if borrows:
        (_site_packages(folder) / "borrowed.pth").write_text(str(_site_packages(borrows)))
    for arguments in installs:
        _run(
            python, "-m", "pip", "install", "--quiet", "--no-compile", "--no-cache-dir", *arguments
        )
    recipe.write_text(repr(installs))
    return folder


def _site_packages(folder):
    return next(folder.glob("lib/python*/site-packages"))


def python_with_lerobot(release):
    torch = _environment("torch", TORCH)
    installs = NEEDS[release], ["--no-deps", f"lerobot=={release}"]
    return _environment(f"lerobot-{release}", *installs, borrows=torch) / "bin" / "python"
