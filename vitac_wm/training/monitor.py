"""Loss curves and sample videos of a run, for TensorBoard."""

import io
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from vitac_wm.model.context import Context
from vitac_wm.model.world_model import Prediction, WorldModel
from vitac_wm.training import together
from vitac_wm.training.losses import Examples, denoising_loss
from vitac_wm.training.windows import Windows

LOG_FOLDER = "logs"
CHECKS = 10  # in a stage
FEWEST_STEPS_BETWEEN_CHECKS = 100
HELD_OUT_WINDOWS = 64


class Monitor:
    """A watcher for `optimise`. With windows, it also checks on them now and then."""

    def __init__(
        self,
        out: Path,
        name: str,
        model: WorldModel,
        held_out: Windows | None = None,
        shown: Windows | None = None,
        batch: int = 1,
    ) -> None:
        self._folder, self._model, self._batch = out / LOG_FOLDER / name, model, batch
        self._held_out, self._shown = held_out, held_out or shown
        self._writer: SummaryWriter | None = None
        self._checked = 0.0, 0

    def __call__(self, step: int, done: float, loss: float) -> None:
        if together.rank() == 0:
            # What a killed run logged after its last save is dropped.
            self._writer = self._writer or SummaryWriter(
                self._folder, purge_step=step, flush_secs=10
            )
            self._writer.add_scalar("loss", loss, step)
        was_done, at_step = self._checked
        if done - was_done >= 1 / CHECKS and step - at_step >= FEWEST_STEPS_BETWEEN_CHECKS:
            self._checked = done, step
            self.check(step)

    @torch.no_grad()
    @torch.compiler.set_stance("force_eager")  # compiling for these few calls would not pay
    def check(self, step: int) -> float | None:
        """Returns the held-out loss. Every process must call it, since each may hold a shard."""
        model, rng, loss = self._model, np.random.default_rng(0), None
        torch.manual_seed(0)
        if self._held_out:
            losses = []
            for _ in range(max(1, HELD_OUT_WINDOWS // self._batch)):
                examples = Examples.of(model, self._held_out.sample(self._batch, rng))
                sigma = model.recipe.draw_levels(self._batch).to(model.device)
                losses.append(denoising_loss(model, examples, sigma, contact_weight=0)[0].item())
            loss = float(np.mean(losses))
        video = self._video(Examples.of(model, self._shown.sample(1, rng))) if self._shown else None
        if self._writer and loss is not None:
            self._writer.add_scalar("held_out_loss", loss, step)
        if self._writer and video is not None:
            self._add_video("real_above_imagined", video, step)
        return loss

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _video(self, examples: Examples) -> np.ndarray:
        model, context = self._model, examples.context
        real = Prediction(examples.latents, examples.states)
        rows = [_row(model, context, p) for p in (real, model.predict(context, examples.commands))]
        return np.concatenate(rows, axis=1)

    def _add_video(self, tag: str, frames: np.ndarray, step: int) -> None:
        """As TensorBoard's own `add_video` does, which needs moviepy."""
        first, *rest = map(Image.fromarray, frames)
        gif, period_ms = io.BytesIO(), 1000 / self._model.config.rate_hz
        first.save(gif, "GIF", save_all=True, append_images=rest, duration=period_ms, loop=0)
        image = Summary.Image(
            height=first.height, width=first.width, encoded_image_string=gif.getvalue()
        )
        summary = Summary(value=[Summary.Value(tag=tag, image=image)])
        assert self._writer and self._writer.file_writer
        self._writer.file_writer.add_event(Event(summary=summary), step, time.time())


def _row(model: WorldModel, context: Context, prediction: Prediction) -> np.ndarray:
    clips = [
        f[0] for role, f in model.frames(context, prediction).items() if context.present[role][0]
    ]
    height = max(clip.shape[1] for clip in clips)
    padded = [np.pad(c, ((0, 0), (0, height - c.shape[1]), (0, 0), (0, 0))) for c in clips]
    return np.concatenate(padded, axis=2)
