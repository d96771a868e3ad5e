"""Writes a first rig file from the devices that are attached. It opens no serial port."""

import json
from collections.abc import Callable, Iterator
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from vitac_bringup.devices import linux
from vitac_bringup.devices.cameras import CAMERAS, realsense, uvc, xense, zed
from vitac_bringup.rigs import FOLDER
from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import write_whole
from vitac_wm.progress import say

XENSE_PYTHON = Path("~/xense/bin/python")
EXAMPLES = ("franka", "twin", "twin-calibration")
TACTILE = ("xense", "gelsight")
# Contact is a few grey levels, so touch is never stored as JPEG.
STORE = {"xense": "{rate_hz: 15, size: [300, 525]}", "gelsight": "{}"}
CAMERA_STORE = "{rate_hz: 15, jpeg_quality: 90}"


class Found(NamedTuple):
    driver: str
    options: dict[str, str]  # an empty one is left for the user


def init_rig(
    path: str | Path, xense_python: str | Path = XENSE_PYTHON, *, like: str | None = None
) -> Path:
    """With no camera attached, the file describes the published rig, without serial numbers.

    With `like`, it is a copy of that example, whatever is attached.
    """
    path = Path(path)
    if path.exists() or path.is_symlink():
        raise VitacError(f"{path} exists already; give another name, or remove it")
    if like is not None:
        if like not in EXAMPLES:
            raise unknown("example rig", like, EXAMPLES)
        write_whole(path, (FOLDER / f"{like}.yaml").read_bytes())
        return path
    python = Path(xense_python).expanduser().absolute()
    if not (found := _cameras(python)):
        say("found no camera or tactile sensor; writing the usual ones")
        gel = Found("xense", {"serial": "", "python": str(python)})
        found = [Found("realsense", {"serial": ""}), Found("zed", {"serial": ""}), gel, gel]
    text = _with_ports((FOLDER / "lab.yaml").read_text("utf-8"))
    for role, device in _roles(found):
        text += _stream(role, device)
        if name := next(iter(device.options.values())):
            say(f"{role}: {device.driver} {name}")
    write_whole(path, text.encode())
    return path


def _cameras(python: Path) -> list[Found]:
    videos = linux.video_devices()

    def named(word: str) -> list[Path]:
        return [path for path in videos if word in path.name.lower()]

    found = []
    if named("realsense") or any(i.startswith("8086:0") for i in linux.usb_ids()):
        serials = _ask("RealSense", lambda: sorted(realsense.attached()))
        blanks = [""] * bool(named("realsense"))
        found += [Found("realsense", {"serial": serial}) for serial in serials or blanks]
    if named("_zed"):
        by_sdk = [Found("zed", {"serial": serial}) for serial in _ask("ZED", zed.attached)]
        found += by_sdk or [Found("zed_uvc", {"device": str(path)}) for path in named("_zed")]
    gels = []
    if plugged := sum(i.startswith(f"{xense.USB_VENDOR}:") for i in linux.usb_ids()):
        gels = _ask("Xense", lambda: sorted(xense.attached(python))) or [""] * plugged
        found += [Found("xense", {"serial": serial, "python": str(python)}) for serial in gels]
    found += [Found("gelsight", {"serial": uvc.gelsight_names(p)[0]}) for p in uvc.gelsights()]
    words = "realsense", "_zed", "gelsight", "xense", *(serial.lower() for serial in gels if serial)
    others = sorted(set(videos).difference(*map(named, words)))
    return found + [Found("uvc", {"device": str(path)}) for path in others]


def _ask(maker: str, list_serials: Callable[[], list[str]]) -> list[str]:
    try:
        return list_serials()
    except (ImportError, VitacError) as error:
        say(f"cannot list {maker} serial numbers: {error}")
        return []


def _roles(found: list[Found]) -> Iterator[tuple[str, Found]]:
    """The first ZED is taken to be on the wrist."""
    cameras = chain(["main"], (f"camera_{n}" for n in count(2)))
    gels = chain(["tactile_left", "tactile_right"], (f"tactile_{n}" for n in count(3)))
    zeds = chain(["wrist"], cameras)
    for device in found:
        roles = gels if device.driver in TACTILE else zeds if "zed" in device.driver else cameras
        yield next(roles), device


def _stream(role: str, device: Found) -> str:
    lines = [
        f"driver: {device.driver}",
        "options:",
        *(f"  {key}:{_value(value)}" for key, value in device.options.items()),
        f"topic: {role}/image_raw",
        f"size: {list(CAMERAS[device.driver].default_size)}",
        f"rate_hz: {CAMERAS[device.driver].default_rate_hz:g}",
        *(["parent: tool"] if role == "wrist" else []),
        f"store: {STORE.get(device.driver, CAMERA_STORE)}",
    ]
    return f"  {role}:\n" + "".join(f"    {line}\n" for line in lines)


def _value(text: str) -> str:
    """A device chooses its own name, so it is always quoted."""
    return f" {json.dumps(text, ensure_ascii=False)}" if text else "  # fill in"


def _with_ports(text: str) -> str:
    """Only its name tells what an adapter leads to, since a probe could disturb another device."""
    ports = linux.serial_ports()
    adapters = [port for port in ports if "RS-485" in port.name.upper()]
    if len(adapters) == 1:
        say(f"gripper: robotiq {adapters[0]}")
        text = text.replace("port:  # its RS-485", f"port:{_value(str(adapters[0]))}  # its RS-485")
    listed = "".join(f"# Attached:{_value(str(port))}\n" for port in ports)
    return text.replace("\ngripper:\n", f"\n{listed}gripper:\n")
