"""Keeps a camera running, and passes on only frames that are new."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from vitac_bringup.devices.cameras.camera import Camera, Frame
from vitac_bringup.devices.linux import Unavailable
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import size_of
from vitac_wm.rig.schema import SECOND_NS

SILENT_S = 0.5
OLD_S = 0.5
REOPEN_AFTER_S = 3.0
RETRY_S = 0.5
# No call into a healthy SDK takes this long; the ZED's may take minutes to open the first time.
HUNG_S, HUNG_OPENING_S = 10.0, 120.0
STALLS_BEFORE_RESET, STALLS_BEFORE_RESTART = 2, 5
STARTING = "is starting"


class Feed:
    """Reads in a thread, since SDKs block. Ask `problem` from another, which they cannot stall."""

    def __init__(self, camera: Camera, deliver: Callable[[Frame], None], resumed: bool = False):
        self.camera, self._deliver, self._resumed = camera, deliver, resumed
        self.frames = self.lost = self.refused = 0
        self.last: Frame | None = None
        #: A mistake in the rig or the installation, which ends the feed.
        self.failure: Exception | None = None
        self._silent_s = max(SILENT_S, 2.5 / camera.rate_hz)
        self._problem, self._frame_s, self._hung_at_s = STARTING, 0.0, np.inf
        self._stalls = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "Feed":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(2.0)

    @property
    def problem(self) -> str:
        if not self._problem and time.monotonic() - self._frame_s > self._silent_s:
            return "has stopped sending new frames; check its cable"
        return self._problem

    @property
    def is_stuck(self) -> bool:
        """The SDK hangs, or neither reopening nor a reset helped. A new process may."""
        return time.monotonic() > self._hung_at_s or self._stalls >= STALLS_BEFORE_RESTART

    def _run(self) -> None:
        while not (self.failure or self._stopping.is_set()):
            try:
                self._hung_at_s = time.monotonic() + HUNG_OPENING_S
                self.camera.warnings = []
                self.camera.open()
                self._stream()
            except Exception as error:
                self._problem = str(error) or repr(error)
                # Once it has worked, nothing that it does may take the rest of the rig down.
                if not (self.frames or self._resumed or isinstance(error, Unavailable)):
                    self.failure = error
            self._hung_at_s = time.monotonic() + HUNG_S
            with suppress(Exception):
                self.camera.close()
                if self._stalls == STALLS_BEFORE_RESET:
                    self._stalls += 1
                    self.camera.reset()
            self._stopping.wait(RETRY_S)

    def _stream(self) -> None:
        previous, good_s, why = None, time.monotonic(), "sends no frames"
        while not self._stopping.is_set():
            self._hung_at_s = time.monotonic() + HUNG_S
            if frame := self.camera.read():
                if size_of(frame.rgb) != self.camera.size:
                    sizes = ("{}×{}".format(*s) for s in (size_of(frame.rgb), self.camera.size))
                    raise VitacError("sends {}, where the rig says {}".format(*sizes))
                if fault := self._fault(frame, previous):
                    self.refused, why = self.refused + 1, fault
                else:
                    self._accept(frame, previous)
                    previous, good_s, why = frame, self._frame_s, "sends no frames"
            if time.monotonic() - good_s > max(REOPEN_AFTER_S, 2 * self._silent_s):
                self._stalls += 1
                raise Unavailable(f"{why}; replug it, into a port of its own")

    def _fault(self, frame: Frame, previous: Frame | None) -> str:
        age_s = (time.time_ns() - frame.captured_ns) / SECOND_NS
        if abs(age_s) > OLD_S:
            return f"sends frames stamped {abs(age_s):.0f} s {'ago' if age_s > 0 else 'ahead'}"
        repeats = previous and (
            frame.captured_ns <= previous.captured_ns
            or (frame.counter is not None and frame.counter == previous.counter)
        )
        # Sensor noise makes any two real pictures differ, across a reopening too.
        frozen = self.last and all(
            np.array_equal(frame.rgb[::stride], self.last.rgb[::stride]) for stride in (64, 1)
        )
        return "repeats an old frame" if repeats or frozen else ""

    def _accept(self, frame: Frame, previous: Frame | None) -> None:
        if previous and previous.counter is not None and frame.counter is not None:
            self.lost += max(0, frame.counter - previous.counter - 1)
        self._deliver(frame)
        self.last, self.frames, self._stalls = frame, self.frames + 1, 0
        self._frame_s, self._problem = time.monotonic(), ""
