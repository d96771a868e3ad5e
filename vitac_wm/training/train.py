"""Pretrains a world model on episodes, or tunes a checkpoint on them."""

import hashlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.files import Places, listed
from vitac_wm.metrics import psnr
from vitac_wm.model.checkpoint import WEIGHTS_FILE, save_model
from vitac_wm.model.config import CONFIG_FILE, checkpoint_folder, read_config, say_measured_actions
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import console, say
from vitac_wm.training import losses, starting, together
from vitac_wm.training.cache import CachedEpisode, cache_folder, cache_name
from vitac_wm.training.data import Data
from vitac_wm.training.encoding import Encoding
from vitac_wm.training.layout import fit_layout, keep_if_it_fits
from vitac_wm.training.lessons import LAP, Lessons
from vitac_wm.training.loop import LossOf, Stage, optimise
from vitac_wm.training.monitor import Monitor
from vitac_wm.training.options import Options
from vitac_wm.training.scenes import with_layouts
from vitac_wm.training.windows import Windows

PRETRAIN_MINUTES, TUNE_MINUTES = 30.0, 5.0
AUTOENCODER_SHARE, AUTOENCODER_RATE, AUTOENCODER_BATCH = 0.2, 2e-3, 8
#: Of the preset's rate: tuning on more of the same, and on what the checkpoint has not met.
GENTLE_TUNING, BOLD_TUNING = 0.05, 0.5
COSMOS_TUNING = 1 / 3
#: For each, its steps for each of `layout_steps`, and the most of the time that it may take.
LAYOUT_PARTS, LAYOUT_RATE = {"locator": (1, 0.15), "painter": (2, 0.25), "mover": (2, 0.1)}, 3e-3
MOST_PICTURE_BYTES = 3e9
# Where fewer would fit whole, the autoencoder sees some frames of each of this many.
EPISODES_FOR_AUTOENCODER = 200
EPISODES_FOR_CHECKS, FRAMES_FOR_CHECKS = 12, 48
# An autoencoder is adapted when it is this much worse than on the data that it knew.
WORSE_DB, USUAL_DB = 3.0, 33.0
PIXELS_FOR_SCALES, FEWEST_WINDOWS_FOR_SCALES = 512 * 18432, 64
MOST_CLIPPED = 0.02


def train(data: Places, out: str | Path, *, init: str | Path | None = None, **options: Any) -> Path:
    """Trains for `minutes` or for `steps`, whichever ends first, and returns the checkpoint.

    `options` are those of `Options`. The same call resumes a stopped run.
    """
    try:
        Run(listed(data), Path(out), init, Options.checked(**options)).finish()
    except torch.OutOfMemoryError:
        raise VitacError("the GPU is full; lower --micro-batch, or take a smaller preset") from None
    return Path(out)


class Run:
    def __init__(
        self, places: Sequence[str | Path], out: Path, init: str | Path | None, options: Options
    ) -> None:
        if out == Path("pretrained"):
            raise VitacError("`pretrained` names the shipped model; choose another folder")
        if (out / CONFIG_FILE).exists():
            raise VitacError(f"{out} holds a checkpoint already; choose another folder")
        if options.minutes is None and options.steps is None:
            minutes = TUNE_MINUTES if init else PRETRAIN_MINUTES
            options = options.model_copy(update={"minutes": minutes})
        console.quiet = console.quiet or together.rank() > 0
        self.out, self.init, self.options = out, init, options
        self.preset = starting.preset_of(options, init)[1]
        self.data = Data.open(places, options.weights, options.held_out)
        config = starting.plan(self.data, options, init)
        say_measured_actions(self.data.episodes)
        torch.manual_seed(options.seed)
        self.model, self._unfitted = starting.build(config, options, init)
        self._is_new_to_it = not init or read_config(init).differs_in_kind(config)
        self._time_left = 1.0
        # A run resumes only its own state: one of other data or settings starts afresh.
        start = init and (checkpoint_folder(init) / WEIGHTS_FILE).stat().st_mtime_ns
        names = [cache_name(episode, None) for episode in self.data.episodes]
        settings = names, str(init), start, options.model_dump(exclude={"compile"})
        # The first process's, since each host may have its own copy of a file.
        name = together.agreed(hashlib.sha256(repr(settings).encode()).hexdigest()[:16])
        self.work = out / ".unfinished" / name
        if not self.work.exists() and any(self.work.parent.glob("*/*.pt")):
            say(f"Starting afresh: the unfinished run in {out} had other episodes or options")

    def finish(self) -> None:
        model, episodes = self.model, self.data.episodes
        some = self._pictures(_spread(episodes, EPISODES_FOR_CHECKS))
        # Data with no whole window, or a folder that cannot be made, fails before time is spent.
        Windows.if_any(some) or Windows(self._pictures(episodes))
        self.work.mkdir(parents=True, exist_ok=True)
        has_changed = self._fit_autoencoder(Windows(some, length=1))
        encoding = Encoding(model, as_latents=model.encodes_frames_alone)
        folder = self.work if has_changed else cache_folder()
        cached, held_out = (encoding.cache(part, folder) for part in (episodes, self.data.held_out))
        windows = Windows(cached, mix=self.data.mix)
        windows.say_left_out(episodes)
        self._fit_scales(windows)
        if self.options.layout_steps:
            fit_layout(model, episodes, cached, self._fit_layout_part)
            self._time_left *= 1 - sum(share for _, share in LAYOUT_PARTS.values())
        placed = with_layouts(model, episodes, cached, closely=True)
        if self.options.layout_steps or keep_if_it_fits(model, placed):
            windows.episodes = placed
        held_out = with_layouts(model, self.data.held_out, held_out, closely=False)
        taken = self._fit_transformer(windows, held_out)
        model.config.trained_on = sorted(
            {*model.config.trained_on, *(e.header.id for e in episodes)}
        )
        weights = {name: together.for_first(value) for name, value in model.state_dict().items()}
        together.wait()  # the others may still be reading from the folder that goes now
        if together.rank() == 0:
            save_model(model, self.out, weights)
            shutil.rmtree(self.work.parent)
        say(f"Took {taken} steps on {len(windows)} windows of {windows.episodes_used} episodes")

    def _stage(self, title: str, learning_rate: float, share: float) -> Stage:
        minutes = self.options.minutes
        seconds = minutes and 60 * minutes * share
        return Stage(title, learning_rate, seconds, self.options.steps, self.options.seed)

    def _pictures(self, episodes: Sequence[Episode], every: int = 1) -> list[CachedEpisode]:
        return Encoding(self.model, as_latents=False, every=every).cache(episodes, cache_folder())

    def _fit_autoencoder(self, frames: Windows) -> bool:
        """Trains a new one, or adapts one that draws this data badly. False if neither was due."""
        model, known = self.model, self.model.config.reconstruction_db
        is_new = not (self.init or self.options.autoencoder or self.options.cosmos)
        before = together.agreed(_reconstruction_db(model, frames))
        usual = {role: known.get(role, min(known.values(), default=USUAL_DB)) for role in before}
        bad = {role: db for role, db in before.items() if db < usual[role] - WORSE_DB}
        if not (model.encodes_frames_alone and (is_new or bad)):
            # The best stands, or small steps down would never add up to an adaptation.
            model.config.reconstruction_db = {
                r: max(db, known.get(r, db)) for r, db in before.items()
            }
            return False
        if not is_new:
            listed = ", ".join(f"{role} at {db:.1f} dB" for role, db in bad.items())
            say(f"Adapting the autoencoder, which draws {listed}")
        episodes = self.data.episodes
        steps = sum(episode.summary.steps for episode in episodes)
        share = MOST_PICTURE_BYTES / (steps * frames.episodes[0].dtype.itemsize)
        fitting = math.ceil(share * len(episodes))
        wanted = min(len(episodes), max(fitting, EPISODES_FOR_AUTOENCODER))
        pictures = self._pictures(_spread(episodes, wanted), every=math.ceil(wanted / fitting))
        pool = Windows(pictures, length=1)
        rate = AUTOENCODER_RATE * (1.0 if is_new else BOLD_TUNING)
        monitor, batch = Monitor(self.out, "autoencoder", model), self.options.batch
        count = min(AUTOENCODER_BATCH, max(1, (batch or self.preset.batch) // 2))
        optimise(
            model.autoencoder,
            lambda rng: losses.autoencoder_loss(model, pool.sample(count, rng)),
            self._stage("Training the autoencoder", rate, AUTOENCODER_SHARE),
            self.work / "autoencoder.pt",
            monitor,
        )
        monitor.close()
        after = model.config.reconstruction_db = together.agreed(_reconstruction_db(model, frames))
        say(
            "The autoencoder now draws "
            + ", ".join(f"{r} at {db:.1f} dB" for r, db in after.items())
        )
        self._unfitted |= {f"{kind}_{role}" for role in bad for kind in ("context", "change")}
        self._is_new_to_it, self._time_left = True, 1 - AUTOENCODER_SHARE
        return True

    def _fit_layout_part(self, network: nn.Module, loss_of: LossOf, name: str) -> None:
        (times, share), monitor = LAYOUT_PARTS[name], Monitor(self.out, name, self.model)
        stage = self._stage(f"Training the {name}", LAYOUT_RATE, share * self._time_left)
        stage = replace(stage, steps=times * (self.options.layout_steps or 0), averages=True)
        optimise(network, loss_of, stage, self.work / f"{name}.pt", monitor)
        monitor.close()

    def _fit_scales(self, windows: Windows) -> None:
        model, rng = self.model, np.random.default_rng(self.options.seed)
        pixels = sum(math.prod(stream.size) for stream in model.config.streams.values())
        count = max(FEWEST_WINDOWS_FOR_SCALES, min(512, PIXELS_FOR_SCALES // pixels))
        samples = losses.scale_samples(model, losses.Examples.of(model, windows.sample(count, rng)))
        # Another rig's workspace may lie far outside the one that the checkpoint knew.
        outgrown = {
            name
            for name in ("actions", "context_state")
            if self.init and model.scales[name].share_clipped(samples[name]) > MOST_CLIPPED
        }
        self._is_new_to_it |= bool(outgrown)
        losses.fit_scales(model, samples, self._unfitted | outgrown)

    def _fit_transformer(self, windows: Windows, held_out: list[CachedEpisode]) -> int:
        model, options, network = self.model, self.options, self.model.transformer
        batch = math.ceil((options.batch or self.preset.batch) / together.count())
        parts = math.ceil(batch / (options.micro_batch or self.preset.micro_batch))
        each = math.ceil(batch / parts)
        lessons = [
            Lessons(model, windows, each, options.contact_weight, options.own_context)
            for _ in range(parts)
        ]
        rate = self.preset.learning_rate
        if self.init and model.config.architecture.caption:
            rate *= COSMOS_TUNING
        elif self.init:
            rate *= BOLD_TUNING if self._is_new_to_it else GENTLE_TUNING
        title = "Tuning" if self.init else "Training the transformer"
        stage = self._stage(title, options.learning_rate or rate, self._time_left)
        stage = replace(stage, muon=model.config.design.recipe == "fast", averages=True, lap=LAP)
        network.prepare_to_train(options.compile)
        monitor = Monitor(self.out, "transformer", model, Windows.if_any(held_out), windows, each)
        taken = optimise(network, lessons, stage, self.work / "transformer.pt", monitor)
        if (loss := monitor.check(taken)) is not None:
            say(f"The loss on {len(held_out)} held-out episodes is {loss:.4g}")
        monitor.close()
        return taken


def _spread(episodes: Sequence[Episode], count: int) -> list[Episode]:
    """About so many, from all over, and with every stream among them."""
    chosen = {*np.linspace(0, len(episodes) - 1, min(count, len(episodes))).astype(int).tolist()}
    shortest_first = sorted(range(len(episodes)), key=lambda n: episodes[n].summary.steps)
    chosen |= {*{role: n for n in shortest_first for role in episodes[n].roles}.values()}
    return [episodes[n] for n in sorted(chosen)]


def _reconstruction_db(model: WorldModel, frames: Windows) -> dict[str, float]:
    found, rng = {}, np.random.default_rng(0)
    for role in model.config.streams:
        has_it = np.array([episode.present[role] for episode in frames.episodes])
        if (among := np.flatnonzero(has_it[frames.episode_of])).size:
            real = frames.read(rng.choice(among, FRAMES_FOR_CHECKS)).frames[role]
            errors = model.reconstruct(role, real).astype(np.float32) - real
            # Of each frame, so that a few odd ones cannot call for an adaptation.
            decibels = list(map(psnr, np.square(errors).mean(axis=(1, 2, 3, 4)).tolist()))
            found[role] = round(float(np.mean(decibels)), 2)
    return found
