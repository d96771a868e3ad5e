"""`tiny` beside DIAMOND (Alonso et al., 2024), both from nothing, on the same data and minutes.

    OMP_NUM_THREADS=1 .venv/bin/python benchmarks/diamond.py CLONE TRAIN_DIR TEST_DIR

CLONE is a clone of eloialonso/diamond. Its stock denoiser and sampler run, with these changes: the
four streams are channels of one picture, a linear layer takes our continuous commands, and it has
bfloat16, a smaller batch and a higher rate, since its own would barely start in these minutes. It
sees four real frames; ours sees one, the episode's first, and the robot's state. Both use the CPU.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from vitac_wm.episodes import open_dataset
from vitac_wm.metrics import psnr
from vitac_wm.model import motion
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.config import HORIZON
from vitac_wm.model.scales import Standardiser
from vitac_wm.model.world_model import WorldModel
from vitac_wm.training.cache import cache_episodes
from vitac_wm.training.loop import Stage, optimise
from vitac_wm.training.losses import Examples
from vitac_wm.training.train import train
from vitac_wm.training.windows import Batch, Windows

PAST, BATCH, RATE = 4, 2, 5e-4


def stacked(frames: dict[str, np.ndarray]) -> np.ndarray:
    """(batch, time, 64, 96, 9): main, wrist, and both gels side by side."""
    gels = np.concatenate([frames["tactile_left"], frames["tactile_right"]], axis=-2)
    return np.concatenate([frames["main"], frames["wrist"], gels], axis=-1)


class Diamond:
    def __init__(self, clone: Path, windows: Windows, ours: WorldModel) -> None:
        # Its models import these two only for type names, and they would pull in wandb.
        names: Any = SimpleNamespace(Batch=None, LossAndLogs=None)
        sys.modules["data"] = sys.modules["utils"] = names
        sys.path.insert(0, str(clone / "src"))
        from models import diffusion as d

        shape = d.InnerModelConfig(9, PAST, 256, [2] * 4, [64] * 4, [0] * 4, num_actions=1)
        self.denoiser = d.Denoiser(d.DenoiserConfig(shape, sigma_data=0.5, sigma_offset_noise=0.3))
        self.denoiser.inner_model.act_emb[0] = torch.nn.Linear(motion.ACTION_SIZE, 256 // PAST)
        self.denoiser.setup_training(d.SigmaDistributionConfig(-0.4, 1.2, 2e-3, 20))
        self.denoiser.to(memory_format=torch.channels_last)
        self.sampler = d.DiffusionSampler(self.denoiser, d.DiffusionSamplerConfig(3))
        self.windows, self.precision = windows, ours.mixed_precision
        self.scale = Standardiser(motion.ACTION_SIZE)
        self.scale.fit(self._actions(windows.sample(256, np.random.default_rng(0))))

    def _actions(self, batch: Batch) -> torch.Tensor:
        """Each relative to the command before, since it is told of no state."""
        commands = batch.commands
        pairs = np.stack([commands[:, :-1], commands[:, 1:]], axis=-1).reshape(-1, 2)
        features = motion.action_features(pairs[:, 0], pairs)
        return torch.tensor(features).float().view(len(commands), -1, motion.ACTION_SIZE)

    def _inputs(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        pictures = torch.tensor(stacked(batch.frames)).movedim(-1, 2) / 127.5 - 1
        return pictures, self.scale.as_input(self._actions(batch))

    def loss(self, rng: np.random.Generator) -> torch.Tensor:
        pictures, actions = self._inputs(self.windows.sample(BATCH, rng))
        known = torch.ones(pictures.shape[:2], dtype=torch.bool)
        with self.precision():
            return self.denoiser(SimpleNamespace(obs=pictures, act=actions, mask_padding=known))[0]

    def predict(self, batch: Batch) -> np.ndarray:
        pictures, actions = self._inputs(batch)
        with self.precision():
            for n in range(HORIZON):
                past = slice(n, n + PAST)
                pictures[:, n + PAST] = self.sampler.sample(pictures[:, past], actions[:, past])[0]
        return ((pictures[:, PAST:].movedim(2, -1) + 1) * 127.5).round().clamp(0, 255).numpy()


def our_prediction(model: WorldModel, batch: Batch) -> np.ndarray:
    now = slice(PAST - 1, PAST)
    frames = {role: values[:, now] for role, values in batch.frames.items()}
    start = Batch(
        frames, batch.present, batch.states[:, now], batch.commands[:, now], {}, batch.episodes
    )
    context = Examples.of(model, start).context
    return stacked(model.frames(context, model.predict(context, batch.commands[:, PAST - 1 :])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("clone", "train", "test"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, default=5.0)
    parser.add_argument("--windows", type=int, default=32)
    given = parser.parse_args()
    if torch.cuda.is_available():
        parser.error("ours would take the GPU, and DIAMOND not; set CUDA_VISIBLE_DEVICES=")
    with tempfile.TemporaryDirectory() as folder:
        ours = load_model(
            train([given.train], folder, preset="tiny", minutes=given.minutes, held_out=0)
        )
    sizes = {role: stream.size for role, stream in ours.config.streams.items()}
    lessons, test = (cache_episodes(open_dataset(p), sizes) for p in (given.train, given.test))
    peer = Diamond(given.clone, Windows(lessons, PAST + 2), ours)
    stage = Stage("Training DIAMOND", RATE, 60 * given.minutes, None, 0, muon=False)
    print(f"DIAMOND took {optimise(peer.denoiser, peer.loss, stage, None)} steps")
    predictors = {
        "tiny": lambda batch: our_prediction(ours, batch),
        "DIAMOND": peer.predict,
        "repeat": lambda batch: stacked(batch.frames)[:, PAST - 1 : PAST],
    }
    windows, fps = Windows(test, PAST + HORIZON), {}
    for name, predict in predictors.items():
        errors, seconds = [], []
        for index in np.random.default_rng(0).choice(len(windows), given.windows, replace=False):
            batch, began = windows.read([index]), time.perf_counter()
            frames = predict(batch).astype(np.float32)
            seconds.append(time.perf_counter() - began)
            errors.append(
                np.square(frames - stacked(batch.frames)[:, PAST:]).reshape(-1, 3, 3).mean((0, 2))
            )
        fps[name] = HORIZON / np.median(seconds)
        decibels = ", ".join(f"{psnr(error):.1f}" for error in np.mean(errors, axis=0))
        speed = "" if name == "repeat" else f"; {fps[name]:.1f} frames a second"
        print(f"{name}: main, wrist and touch at {decibels} dB{speed}")
    print(f"{fps['tiny'] / fps['DIAMOND']:.1f} times DIAMOND's speed (target 2)")


if __name__ == "__main__":
    main()
