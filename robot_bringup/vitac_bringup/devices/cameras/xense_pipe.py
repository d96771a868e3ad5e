"""Runs in the Xense SDK's own Python, and imports nothing of ViTac's.

`xense_pipe.py SERIAL WIDTH HEIGHT` sends a greeting and then each new frame, until its input
closes. Without arguments it sends the attached serial numbers. A message is the length of a JSON
object in four bytes, that object, and for a frame its BGR pixels.
"""

import fcntl
import json
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

POLL_S = 0.004


def main() -> None:
    # A stop signal reaches the whole group, and would leave the sensor unreleased.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the SDK prints

    def send(pixels: bytes = b"", **fields: Any) -> None:
        text = json.dumps(fields).encode()
        pipe.write(len(text).to_bytes(4, "little") + text + pixels)
        pipe.flush()

    try:
        import xensesdk
    except ImportError as error:
        send(no_sdk=str(error))
        return
    # One at a time: a sensor's first opening makes it leave and rejoin the bus.
    with Path(__file__).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        serials = list(map(str, xensesdk.Sensor.scanSerialNumber()))
        if len(sys.argv) == 1 or sys.argv[1] not in serials:
            send(attached=serials)
            return
        size = int(sys.argv[2]), int(sys.argv[3])
        sensor = xensesdk.Sensor.create(sys.argv[1], rectify_size=size, disable_infer=True)
    try:
        send(version=str(getattr(xensesdk, "__version__", "unknown")))
        relay(sensor, xensesdk.Sensor.OutputType, send)
    finally:
        sensor.release()


def relay(sensor: Any, outputs: Any, send: Callable[..., None]) -> None:
    is_capture_time, last_s = hasattr(outputs, "CaptureTimeStamp"), None
    clock = outputs.CaptureTimeStamp if is_capture_time else outputs.TimeStamp
    while not select.select([sys.stdin], [], [], POLL_S)[0]:
        # Outputs are of one frame only within one call.
        image, stamp_s = sensor.selectSensorInfo(outputs.Rectify, clock) or (None, None)
        if image is not None and stamp_s is not None and stamp_s != last_s:
            last_s = stamp_s
            times = {"stamp_s": float(stamp_s), "received_ns": time.time_ns()}
            send(image.tobytes(), shape=image.shape, is_capture_time=is_capture_time, **times)


if __name__ == "__main__":
    main()
