"""What Linux says about attached devices, without opening any."""

import os
from contextlib import suppress
from pathlib import Path

from vitac_wm.errors import VitacError

VIDEO_BY_ID = Path("/dev/v4l/by-id")
SERIAL_BY_ID = Path("/dev/serial/by-id")
USB = Path("/sys/bus/usb/devices")


class Unavailable(VitacError):
    """The device is absent or has stopped. It may come back, so its driver tries again."""


def not_found(what: str, attached: list[str], advice: str) -> Unavailable:
    return Unavailable(f"{what} is not attached (found: {', '.join(attached) or 'none'}); {advice}")


def video_devices() -> list[Path]:
    """A camera's other nodes carry only metadata."""
    return sorted(VIDEO_BY_ID.glob("*-video-index0"))


def serial_ports() -> list[Path]:
    return sorted(SERIAL_BY_ID.glob("*"))


def usb_ids() -> list[str]:
    """`vendor:product` of each USB device."""
    ids = []
    for device in USB.glob("*"):
        # An interface has no ids, and a device may leave meanwhile, as a Xense does on opening.
        with suppress(OSError):
            ids.append(
                ":".join((device / n).read_text().strip() for n in ("idVendor", "idProduct"))
            )
    return ids


def check_access(path: Path, group: str, attached: list[Path]) -> None:
    if not path.exists():
        raise not_found(str(path), list(map(str, attached)), "check the cable and the path")
    if not os.access(path, os.R_OK | os.W_OK):
        fix = f"run `sudo usermod -aG {group} $USER`, and log in again"
        raise Unavailable(f"no permission to open {path}; {fix}")
