"""Pretrains a world model on episodes, or tunes a checkpoint on them."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import replacing
from vitac_wm.geometry.images import size_of
from vitac_wm.model.checkpoint import best_device, load_model, save_model
from vitac_wm.model.config import CONFIG_FILE, PRESETS, ModelConfig, StreamInput
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import say, track
from vitac_wm.training import losses
from vitac_wm.training.cache import CachedEpisode, cache_episodes, step_dtype
from vitac_wm.training.loop import Stage, optimise
from vitac_wm.training.windows import Windows

PRETRAIN_MINUTES, TUNE_MINUTES = 30.0, 5.0
AUTOENCODER_SHARE = 0.2
AUTOENCODER_RATE, PRETRAIN_RATE, TUNE_RATE = 2e-3, 2e-3, 1e-4
WINDOWS_FOR_SCALES = 512
FRAMES_ENCODED_AT_ONCE = 32


def train(
    data: Sequence[str | Path],
    out: str | Path,
    *,
    init: str | Path | None = None,
    preset: str = "tiny",
    minutes: float | None = None,
    steps: int | None = None,
    batch: int = 16,
    seed: int = 0,
) -> Path:
    """Trains for `minutes` or for `steps`, whichever ends first, and returns the checkpoint.

    Without `init`, the autoencoder trains first, for as many steps or a fifth of the minutes.
    The same call resumes a stopped run.
    """
    out = Path(out)
    if out == Path("pretrained"):
        raise VitacError("`pretrained` names the shipped model; choose another folder")
    if (out / CONFIG_FILE).exists():
        raise VitacError(f"{out} holds a checkpoint already; choose another folder")
    if (
        not all(value is None or 0 < value < np.inf for value in (minutes, steps, batch))
        or seed < 0
    ):
        raise VitacError("minutes, steps and batch must be above 0, and the seed 0 or more")
    if minutes is None and steps is None:
        minutes = TUNE_MINUTES if init else PRETRAIN_MINUTES
    episodes = open_dataset(*data)
    torch.manual_seed(seed)
    model = (
        load_model(init) if init else WorldModel(_config_for(episodes, preset)).to(best_device())
    )
    model.config.check_episodes(episodes)
    if unused := {role for e in episodes for role in e.roles} - model.config.streams.keys():
        say(f"Leaving out {', '.join(sorted(unused))}: the checkpoint has no such stream")
    cached = cache_episodes(episodes, {role: s.size for role, s in model.config.streams.items()})
    # Data with no whole window, or a folder that cannot be made, fails before any time is spent.
    Windows(cached).say_left_out(episodes)
    out.mkdir(parents=True, exist_ok=True)
    # A run resumes only its own state: one of other data or settings starts afresh.
    settings = [c.path.name for c in cached], str(init), preset, minutes, steps, batch, seed
    work = out / ".unfinished" / hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    def stage(title: str, learning_rate: float, share: float) -> Stage:
        return Stage(title, learning_rate, minutes and 60 * minutes * share, steps, seed)

    if not init:
        frames = partial(Windows(cached, length=1).sample, max(1, batch // 2))
        optimise(
            model.autoencoder,
            lambda rng: losses.autoencoder_loss(model, frames(rng)),
            stage("Training the autoencoder", AUTOENCODER_RATE, AUTOENCODER_SHARE),
            work / "autoencoder.pt",
        )
    windows = Windows([_encode(model, c, work) for c in track(cached, "Encoding", len(cached))])
    if init:
        main = stage("Tuning", TUNE_RATE, 1.0)
    else:
        losses.fit_scales(model, windows.sample(WINDOWS_FOR_SCALES, np.random.default_rng(seed)))
        main = stage("Training the transformer", PRETRAIN_RATE, 1 - AUTOENCODER_SHARE)
    taken = optimise(
        model.transformer,
        lambda rng: losses.denoising_loss(model, windows.sample(batch, rng)),
        main,
        work / "transformer.pt",
    )
    model.config.trained_on = sorted({*model.config.trained_on, *(e.header.id for e in episodes)})
    save_model(model, out)
    shutil.rmtree(work.parent)
    say(f"Took {taken} steps on {len(windows)} windows of {windows.episodes_used} episodes")
    return out


def _config_for(episodes: Sequence[Episode], preset: str) -> ModelConfig:
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    rates = sorted({episode.rig.rate_hz for episode in episodes})
    if rates[-1] > 1.01 * rates[0]:
        listed = " and ".join(f"{rate:g}" for rate in rates)
        raise VitacError(f"the episodes are at {listed} Hz, and a model has one rate; give one set")
    streams: dict[str, StreamInput] = {}
    for episode in episodes:
        for role in [role for role in episode.roles if role not in streams]:
            seen = (step.observation.images.get(role) for step in episode.steps([role]))
            if (image := next((image for image in seen if image is not None), None)) is not None:
                streams[role] = PRESETS[preset].input_for(
                    episode.rig.streams[role].kind, size_of(image)
                )
    if not streams:
        raise VitacError("the episodes hold no pictures; a model needs a camera or a gel")
    return ModelConfig(rate_hz=rates[0], streams=streams, architecture=PRESETS[preset].architecture)


def _encode(model: WorldModel, episode: CachedEpisode, folder: Path) -> CachedEpisode:
    """The episode with latents in place of its pictures."""
    channels = model.config.architecture.latent_channels
    shapes = {
        r: (s.size[1] // 8, s.size[0] // 8, channels) for r, s in model.config.streams.items()
    }
    encoded = replace(
        episode, path=folder / episode.path.name, dtype=step_dtype(shapes, np.float16)
    )
    if encoded.path.exists():
        return encoded
    with replacing(encoded.path) as file:
        for first in range(0, len(episode.usable), FRAMES_ENCODED_AT_ONCE):
            steps = episode.read(first)[:FRAMES_ENCODED_AT_ONCE]
            records = np.zeros(len(steps), encoded.dtype)
            records["state"], records["command"] = steps["state"], steps["command"]
            for role in filter(episode.present.get, shapes):
                records["frames"][role] = model.encode(steps["frames"][role]).cpu().numpy()
            file.write(records.data)
    return encoded
