"""Errors that a user can act on. The command line prints each as one line."""

import json
import os
import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

PACKAGE = "vitac-wm"
#: What each extra of pyproject.toml lets the code import.
MODULES_OF_EXTRA = {
    "ros": ("rclpy", "diagnostic_msgs", "rosidl_adapter", "sensor_msgs", "std_srvs"),
    "twin": ("mujoco", "trimesh"),
    "model": (
        *("torch", "accelerate", "diffusers", "huggingface_hub"),
        *("PIL", "safetensors", "tensorboard"),
    ),
    "formats": ("pyarrow", "h5py"),
    "openpi": ("websockets", "msgpack"),
    "franka": ("franky",),
    "factr": ("pinocchio", "dynamixel_sdk"),
    "robotiq": ("pymodbus", "serial"),
    "realsense": ("pyrealsense2",),
}


class VitacError(Exception):
    """Bad input or a failed precondition. The message names the cause and what is valid."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> VitacError:
    """The error for a name that is not among `choices`."""
    valid = sorted(choices)
    guess = "".join(f" (did you mean {close!r}?)" for close in get_close_matches(name, valid, 1))
    return VitacError(f"unknown {kind} {name!r}{guess}; valid: {', '.join(valid) or 'none'}")


def require(*extras: str) -> None:
    """Names at once all of these extras that are missing. It imports none of them."""
    if missing := [extra for extra in extras if not all(map(find_spec, MODULES_OF_EXTRA[extra]))]:
        raise _lacking(missing)


def missing_extra(error: ModuleNotFoundError) -> VitacError:
    """The error for a failed import of an extra. Any other is a fault, and is raised again."""
    for extra, modules in MODULES_OF_EXTRA.items():
        if (error.name or "").partition(".")[0] in modules:
            return _lacking([extra])
    raise error


def _lacking(extras: list[str]) -> VitacError:
    # The wheels would crash beside it.
    if "ros" in extras and (sourced := os.environ.get("ROS_DISTRO")):
        return VitacError(
            f"ROS {sourced} is sourced, but {sys.executable} cannot import it; install ViTac in "
            "an environment from `/usr/bin/python3 -m venv --system-site-packages`"
        )
    named = f"extra{'s' * (len(extras) > 1)} {', '.join(extras)}"
    return VitacError(f"this needs ViTac's {named}; {install_hint(*extras)}")


def install_hint(*extras: str) -> str:
    """ViTac is on no index, so the command names the clone, wheel or commit that it came from."""
    from importlib.metadata import distributions

    wanted, installed = f"[{','.join(extras)}]", next(iter(distributions(name=PACKAGE)), None)
    if not (installed and (record := installed.read_text("direct_url.json"))):
        return f'in the clone, run: pip install ".{wanted}"'
    origin = json.loads(record)
    url, words = origin["url"], [sys.executable, "-m", "pip", "install"]
    if installed.read_text("INSTALLER") == "uv":  # whose environments have no pip
        words = ["uv", "pip", "install", "--python", sys.executable]
    if vcs := origin.get("vcs_info"):
        hosted = url.replace("file:///", "file://localhost/")  # older pips demand a host
        url = f"{vcs['vcs']}+{hosted}@{vcs['commit_id']}"
    if origin.get("dir_info", {}).get("editable"):
        from urllib.request import url2pathname

        words += ["--editable", url2pathname(url.removeprefix("file://")) + wanted]
    else:
        words.append(f"{PACKAGE}{wanted} @ {url}")
    return f"run: {shlex.join(words)}"
