"""Runs in openpi's environment: its loader, transforms and server, with the documented config."""

import importlib
import importlib.util
import sys

import jax
import numpy as np

if not importlib.util.find_spec("lerobot.common"):  # later releases moved it
    for name in ("", ".datasets", ".datasets.lerobot_dataset"):
        sys.modules[f"lerobot.common{name}"] = importlib.import_module(f"lerobot{name}")

from openpi import transforms
from openpi.models import model, tokenizer
from openpi.policies.droid_policy import DroidInputs, DroidOutputs
from openpi.serving.websocket_policy_server import WebsocketPolicyServer
from openpi.shared.normalize import RunningStats
from openpi.training import config, data_loader


class Letters:
    """The real tokeniser is a download."""

    def __init__(self, length):
        self.length = length

    def tokenize(self, prompt, state):
        return np.frombuffer(prompt.encode().ljust(self.length), np.uint8), np.ones(
            self.length, bool
        )


class Recalling:
    """In place of the network: answers with the training actions of the nearest state."""

    def __init__(self, train, touch):
        data = train.data.create(train.assets_dirs, train.model)
        raw = data_loader.create_torch_dataset(data, train.model.action_horizon, train.model)
        before = transforms.compose([*data.repack_transforms.inputs, *data.data_transforms.inputs])
        rows = [before(raw[n]) for n in range(len(raw))]
        stats = {key: RunningStats() for key in ("state", "actions")}
        for key, running in stats.items():
            running.update(np.stack([row[key] for row in rows]))
        stats = {key: running.get_statistics() for key, running in stats.items()}
        data = config.dataclasses.replace(data, norm_stats=stats)
        dataset = data_loader.transform_dataset(raw, data)
        self.samples, self.touch = [dataset[n] for n in range(len(raw))], touch
        quantiles = {"use_quantiles": data.use_quantile_norm}
        normalise = transforms.Normalize(stats, **quantiles)
        restore = transforms.Unnormalize(stats, **quantiles)
        inputs = [*data.data_transforms.inputs, normalise, *data.model_transforms.inputs]
        self.inputs = transforms.compose(inputs)
        self.outputs = transforms.compose([restore, *data.data_transforms.outputs])

    def infer(self, request):
        live = self.inputs(request)
        sample = min(self.samples, key=lambda s: np.abs(s["state"] - live["state"]).sum())
        if live["image"]["base_0_rgb"].any():  # not the warm-up
            assert np.allclose(live["state"], sample["state"], atol=1e-4)
            assert np.array_equal(live["tokenized_prompt"], sample["tokenized_prompt"])
            assert set(live["image"]) == set(model.IMAGE_KEYS)
            for slot, level in zip(model.IMAGE_KEYS, (3, 3, 0), strict=True):
                assert (
                    np.abs(live["image"][slot] - sample["image"][slot].astype(float)).mean()
                    <= level
                )
                assert live["image_mask"][slot] == sample["image_mask"][slot]
            third = model.IMAGE_KEYS[2]
            assert live["image"][third].any() == live["image_mask"][third] == self.touch
        return self.outputs({"state": live["state"], "actions": sample["actions"].copy()})


class Droid:
    def infer(self, request):
        inputs = DroidInputs(model.ModelType.PI05)(request)
        assert inputs["state"].shape == (8,) and inputs["prompt"]
        assert {image.shape[2] for image in jax.tree.leaves(inputs["image"])} == {3}
        return DroidOutputs()({"actions": np.full((15, 32), 0.1, np.float32)})


if __name__ == "__main__":
    documented, name, port = sys.argv[1:]
    tokenizer.PaligemmaTokenizer = Letters
    exec(documented, vars(config))
    if name == "droid":
        policy, metadata = Droid(), None
    else:
        train = next(one for one in config._CONFIGS if one.name == name)
        policy, metadata = Recalling(train, name.endswith("touch")), train.policy_metadata
    WebsocketPolicyServer(policy, "127.0.0.1", int(port), metadata).serve_forever()
