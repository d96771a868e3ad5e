"""Run by a lerobot release's own Python: `load SET OUT.npz BACKEND`, or `write SET IN.npz`."""

import sys

import numpy as np
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset


def load(root, out, backend):
    dataset = LeRobotDataset("local/set", root=root, video_backend=backend)
    items = [dataset[index] for index in range(len(dataset))]
    arrays = {key: np.array([np.asarray(item[key]) for item in items]) for key in items[0]}
    ahead = {
        key: [n / dataset.fps for n in range(3)] for key in ("action", *dataset.meta.camera_keys)
    }
    windows = LeRobotDataset("local/set", root=root, video_backend=backend, delta_timestamps=ahead)
    arrays["window_is_pad"] = np.array(
        [
            window["action_is_pad"].numpy()
            for window in map(windows.__getitem__, range(len(windows)))
        ]
    )
    arrays |= {f"stats/{name}": value for name, value in dataset.meta.stats["action"].items()}
    np.savez(out, **arrays)


def write(root, source):
    given = dict(np.load(source))
    vector = {"dtype": "float32", "shape": (8,), "names": given["names"].tolist()}
    picture = {"shape": given["images"].shape[2:], "names": ["height", "width", "channels"]}
    features = {
        "observation.state": vector,
        "action": vector,
        "observation.images.top": {"dtype": "video", **picture},
        "observation.images.gelsight": {"dtype": "image", **picture},
    }
    dataset = LeRobotDataset.create("local/set", 15, root=root, features=features)
    for episode, images in enumerate(given["images"]):
        for index, image in enumerate(images):
            frame = {"observation.images.top": image, "observation.images.gelsight": image}
            frame["observation.state"] = given["states"][episode, index]
            frame["action"] = given["actions"][episode, index]
            if CODEBASE_VERSION == "v2.1":
                dataset.add_frame(frame, task=f"task {episode}")
            else:
                dataset.add_frame(frame | {"task": f"task {episode}"})
        dataset.save_episode()
    if CODEBASE_VERSION != "v2.1":
        dataset.finalize()


if __name__ == "__main__":
    {"load": load, "write": write}[sys.argv[1]](*sys.argv[2:])
