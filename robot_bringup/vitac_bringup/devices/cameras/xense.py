"""A Xense tactile sensor. Its SDK's pins clash with ours, so it runs in another Python."""

import fcntl
import json
import os
import select
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np

from vitac_bringup.devices import linux
from vitac_bringup.devices.cameras.camera import READ_TIMEOUT_S, Camera, Frame
from vitac_bringup.devices.linux import Unavailable
from vitac_wm.errors import VitacError
from vitac_wm.rig.schema import SECOND_NS, Section
from vitac_wm.rig.yaml_file import FilePath

SCRIPT = Path(__file__).with_name("xense_pipe.py")
USB_VENDOR = "3938"
RULE = f'SUBSYSTEM=="usb", ATTR{{idVendor}}=="{USB_VENDOR}", MODE="0660", GROUP="plugdev"'
INSTALL = "make one with `python3 -m venv ~/xense && ~/xense/bin/pip install xensesdk`"
# These would give the other Python our packages and libraries.
OUR_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONPATH", "_ROS_WHEELS_BOOTSTRAP_COMPLETE")
START_UP_S = 60.0


class _Script:
    """A running xense_pipe.py."""

    def __init__(self, python: Path, *arguments: object) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [python.absolute(), "-I", SCRIPT, *map(str, arguments)],
                env={name: v for name, v in os.environ.items() if name not in OUR_VARIABLES},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                bufsize=0,
            )
        except OSError as error:
            self._log.close()
            raise VitacError(f"no Python at {python} ({error.strerror}); {INSTALL}") from None
        assert self._process.stdout
        self._python, self._pipe = python, self._process.stdout
        with suppress(OSError):
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, 2**20)  # a whole frame

    def greeting(self) -> dict[str, Any]:
        if (message := self.receive(START_UP_S)) is None:
            raise Unavailable(f"the Xense SDK did not start within {START_UP_S:g} s")
        if "no_sdk" in message:
            raise VitacError(f"{self._python} lacks xensesdk ({message['no_sdk']}); {INSTALL}")
        return message

    def receive(self, timeout_s: float) -> dict[str, Any] | None:
        if not select.select([self._pipe], [], [], timeout_s)[0]:
            return None
        return json.loads(self.take(int.from_bytes(self.take(4), "little")))

    def take(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self._pipe.read(count - len(data))):
                self._process.wait(5)
                raise Unavailable(f"the Xense SDK stopped ({_last_line(self._log)}); replug it")
            data += more
        return data

    def end(self) -> None:
        """Closing its pipes makes it release the sensor."""
        with self._log, self._process as process:
            for pipe in filter(None, (process.stdin, process.stdout)):
                pipe.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(1.5)
            process.kill()


def _last_line(log: IO[bytes]) -> str:
    log.seek(max(0, os.fstat(log.fileno()).st_size - 2000))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2] or "without a word"


def attached(python: Path) -> list[str]:
    script = _Script(python)
    try:
        return script.greeting()["attached"]
    finally:
        script.end()


class Xense(Camera):
    class Options(Section):
        serial: str
        python: FilePath

    default_size = (400, 700)
    _script: _Script | None = None

    def open(self) -> None:
        serial = self.options.serial
        self._script = _Script(self.options.python, serial, *self.size)
        greeting = self._script.greeting()
        if "attached" in greeting:
            advice = f"check the cable, or put this in /etc/udev/rules.d/99-xense.rules: {RULE}"
            raise linux.not_found(f"Xense {serial}", greeting["attached"], advice)
        # The SDK offers no control of either.
        held = dict.fromkeys(("exposure", "white_balance"), "set by the SDK")
        self.settings = {"serial": serial, "sdk": greeting["version"], **held}

    def read(self) -> Frame | None:
        assert self._script
        if (about := self._script.receive(READ_TIMEOUT_S)) is None:
            return None
        pixels = np.frombuffer(self._script.take(int(np.prod(about["shape"]))), np.uint8)
        rgb = cv2.cvtColor(pixels.reshape(about["shape"]), cv2.COLOR_BGR2RGB)
        # The SDK does not say which clock it uses, but no other comes within a day of ours.
        if about["is_capture_time"] and abs(about["stamp_s"] - time.time()) < 86_400:
            return Frame(rgb, round(about["stamp_s"] * SECOND_NS), "sdk")
        return Frame(rgb, about["received_ns"], "receive")

    def close(self) -> None:
        script, self._script = self._script, None
        if script:
            script.end()
