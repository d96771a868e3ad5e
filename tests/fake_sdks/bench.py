"""The state of the fake devices: a file, so that a test can change it for another process."""

import json
import os
import time
from pathlib import Path

import numpy as np

BLUE_GREEN_RED = (40, 100, 200)


def state():
    return json.loads(Path(os.environ["FAKE_BENCH"]).read_text())


def set_state(**fields):
    draft = Path(os.environ["FAKE_BENCH"]).with_suffix(".draft")
    draft.write_text(json.dumps(fields))
    draft.replace(os.environ["FAKE_BENCH"])


def note(event):
    with Path(os.environ["FAKE_BENCH"]).with_suffix(".log").open("a") as log:
        print(event, file=log)


def notes():
    log = Path(os.environ["FAKE_BENCH"]).with_suffix(".log")
    return log.read_text().split() if log.exists() else []


def picture(width, height):
    """BGR, and different each time in its middle row."""
    bgr = np.tile(np.array(BLUE_GREEN_RED, np.uint8), (height, width, 1))
    bgr[height // 2] = np.random.default_rng(time.time_ns()).integers(0, 256, (width, 3))
    return bgr
