"""A MuJoCo twin of the rig, behind the same interfaces as the hardware."""

import ctypes.util
import os

from vitac_wm.errors import VitacError

# MuJoCo and Mesa read these as they load. Small pictures render quickest on the calling thread.
os.environ.setdefault("MUJOCO_GL", "egl")
os.environ.setdefault("LP_NUM_THREADS", "0")

INSTALL_GL = "the twin needs OpenGL; run: sudo apt install libegl1 libgl1-mesa-dri libopengl0"
if os.environ["MUJOCO_GL"] == "egl" and not ctypes.util.find_library("EGL"):
    raise VitacError(INSTALL_GL)
