"""Cameras and optical tactile sensors, behind one interface."""

from vitac_bringup.devices.cameras.camera import Camera
from vitac_bringup.devices.cameras.realsense import RealSense
from vitac_bringup.devices.cameras.uvc import GelSight, Uvc, ZedUvc
from vitac_bringup.devices.cameras.xense import Xense
from vitac_bringup.devices.cameras.zed import Zed
from vitac_wm.rig import Stream

CAMERAS: dict[str, type[Camera]] = {
    "gelsight": GelSight,
    "realsense": RealSense,
    "uvc": Uvc,
    "xense": Xense,
    "zed": Zed,
    "zed_uvc": ZedUvc,
}


def camera_of(role: str, stream: Stream) -> Camera:
    """Checks the stream's options, and opens nothing."""
    return CAMERAS[stream.driver or ""](role, stream)
