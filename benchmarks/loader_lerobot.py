"""lerobot's side of loader.py, run by lerobot's own Python: `SET DECODER WINDOW SECONDS`."""

import sys
import time

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata


def windows_per_s(root: str, decoder: str, window: int, seconds: float) -> float:
    meta = LeRobotDatasetMetadata("local/set", root=root)
    times = [step / meta.fps for step in range(window)]
    keys = dict.fromkeys(("observation.state", "action", *meta.camera_keys), times)
    dataset = LeRobotDataset("local/set", root=root, delta_timestamps=keys, video_backend=decoder)
    lengths = [meta.episodes[index]["length"] for index in range(meta.total_episodes)]
    firsts = np.cumsum([0, *lengths[:-1]])
    starts = [
        first + n
        for first, length in zip(firsts, lengths, strict=True)
        for n in range(length - window + 1)
    ]
    # Untimed, since lerobot keeps the decoders that it has opened.
    for first in firsts:
        dataset[int(first)]
    rng, count, started = np.random.default_rng(0), 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        dataset[int(starts[rng.integers(len(starts))])]
        count += 1
    return count / elapsed


if __name__ == "__main__":
    print(windows_per_s(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4])))
