"""Trains ACT on successful episodes, from nothing or on from another policy."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.errors import VitacError, unknown
from vitac_wm.files import Places, listed
from vitac_wm.model.config import read_config
from vitac_wm.model.hardware import best_device, mixed_precision
from vitac_wm.policies.act.config import (
    CONFIG_FILE,
    HORIZON,
    PRESETS,
    PolicyConfig,
    plain,
)
from vitac_wm.policies.act.examples import Examples, redraw
from vitac_wm.policies.act.network import ActNetwork
from vitac_wm.policies.act.nudges import WristCamera
from vitac_wm.policies.act.policy import ActPolicy, load_act
from vitac_wm.policies.act.selection import (
    config_for,
    kind_of,
    skills_after,
    source_size,
    worth_imitating,
)
from vitac_wm.progress import say
from vitac_wm.training.cache import cache_episodes
from vitac_wm.training.loop import Stage, optimise

BATCH = 64
LEARNING_RATE, TUNING_RATE = 3e-3, 1.5e-3
END_WEIGHT, ALIKE_WEIGHT = 0.05, 3.0
EXAMPLES_FOR_SCALES = 256


def train_policy(
    data: Places,
    out: str | Path,
    *,
    init: str | Path | None = None,
    touch: bool | None = None,
    dreams: bool = False,
    rollouts: bool = False,
    model: str | Path | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    preset: str | None = None,
    executed_steps: int | None = None,
) -> Path:
    """Trains for `steps` or `minutes`, whichever ends first. The same call resumes a stopped run.

    It learns from the successful demonstrations in `data`, and with `dreams` or `rollouts` from
    the successful ones of those too. With `model`, it learns to act alike on real frames and on
    that world model's. `touch` is on where there is any, or as `init` has it.
    """
    out = Path(out)
    _check_arguments(out, steps, minutes, seed, executed_steps)
    if init and preset:
        raise VitacError("a policy keeps its size; leave out --preset or --init")
    preset = preset or ("base" if best_device().type == "cuda" else "tiny")
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    model_config, start = read_config(model) if model else None, load_act(init) if init else None
    episodes = worth_imitating(open_dataset(*listed(data), imagined=True), dreams, rollouts)
    config = (
        start.config.model_copy()
        if start
        else config_for(episodes, PRESETS[preset], touch is not False, model_config)
    )
    if not (steps or minutes):
        alike = (p for p in PRESETS.values() if p.architecture == config.architecture)
        steps = next(alike, PRESETS[preset]).steps
    config.executed_steps = executed_steps or config.executed_steps
    _check_data(config, episodes, touch, init)
    if model_config:
        config.check_fits_model(model_config)
    out.mkdir(parents=True, exist_ok=True)

    cached = cache_episodes(episodes, {role: taken.size for role, taken in config.streams.items()})
    config.skills = skills_after(config.skills, episodes, cached)
    config.trained_on = sorted({*config.trained_on, *(e.header.id for e in episodes)})
    index = {plain(skill.instruction): number for number, skill in enumerate(config.skills)}
    skills = [index[plain(episode.header.instruction)] for episode in episodes]
    cameras = [_wrist_camera(config, episode) for episode in episodes]
    examples = Examples(cached, skills, cameras, list(map(kind_of, episodes)))
    if model:
        from vitac_wm.model.checkpoint import load_model  # diffusers takes seconds

        examples.redrawn = redraw(load_model(model), episodes, cached)

    # A run resumes only its own state: one of other data or settings starts afresh.
    files = [episode.path.name for episode in (*cached, *examples.redrawn)]
    settings = files, start and start.identity, config, steps, minutes, seed
    saved = out / ".unfinished" / f"{hashlib.sha256(repr(settings).encode()).hexdigest()[:16]}.pt"
    torch.manual_seed(seed)
    policy = ActPolicy(config, start.network if start else _new_network(config, examples, seed))
    policy.network.add_skills(len(config.skills) - len(policy.network.skills))
    rate = TUNING_RATE if start else LEARNING_RATE
    stage = Stage("Training the policy", rate, minutes and 60 * minutes, steps, seed)
    taken = optimise(policy.network, lambda rng: _loss(policy, examples, rng), stage, saved)
    policy.save(out)
    shutil.rmtree(saved.parent)
    say(f"Took {taken} steps on {len(examples)} examples, with {', '.join(config.streams)}")
    return out


def _check_arguments(
    out: Path, steps: int | None, minutes: float | None, seed: int, executed_steps: int | None
) -> None:
    if str(out) in ("pretrained", "scripted"):
        raise VitacError(f"`{out}` names a policy that comes with ViTac; choose another folder")
    if (out / CONFIG_FILE).exists():
        raise VitacError(f"{out} holds a policy already; choose another folder")
    if not all(value is None or 0 < value < np.inf for value in (minutes, steps)) or seed < 0:
        raise VitacError("minutes and steps must be above 0, and the seed 0 or more")
    if executed_steps is not None and not 1 <= executed_steps <= HORIZON:
        raise VitacError(f"a chunk has 1 to {HORIZON} executed steps, not {executed_steps}")


def _check_data(
    config: PolicyConfig, episodes: Sequence[Episode], touch: bool | None, init: object
) -> None:
    feels = any(taken.kind == "tactile" for taken in config.streams.values())
    if touch is not None and touch != feels:
        raise VitacError(
            f"{init} is {'with' if feels else 'without'} touch, and a policy keeps its inputs"
            if init
            else "no tactile stream is in every episode; leave out --touch"
        )
    for episode in episodes:
        config.check_fits(episode.rig, episode.path)
        if missing := config.streams.keys() - episode.roles:
            raise VitacError(f"the policy needs {min(missing)}, but {episode.path} has none")
        for role in config.streams:
            if not episode.rig.streams[role].stored_size:
                config.check_size(role, source_size(episode, role), episode.path)


def _wrist_camera(config: PolicyConfig, episode: Episode) -> WristCamera | None:
    streams = config.streams.items()
    found = (WristCamera.of(role, episode.rig.streams[role], taken.size) for role, taken in streams)
    return next(filter(None, found), None)


def _new_network(config: PolicyConfig, examples: Examples, seed: int) -> ActNetwork:
    network = ActNetwork(config)
    batch = examples.sample(EXAMPLES_FOR_SCALES, np.random.default_rng(seed))
    network.fit_scales(batch.images, batch.state)
    return network.to(best_device())


def _shown_rows(config: PolicyConfig, wrist: str | None) -> dict[str, slice]:
    """Given every stream always, it tells episodes apart by them and recalls their commands.

    So half of a batch lacks touch and, if a wrist camera can lead, half lacks the other cameras.
    """
    if all(taken.kind == "tactile" for taken in config.streams.values()):
        return {}
    rows = {"tactile": slice(BATCH // 2), "camera": slice(BATCH // 4, 3 * BATCH // 4)}
    return {
        role: rows[taken.kind]
        for role, taken in config.streams.items()
        if taken.kind == "tactile" or (wrist and role != wrist)
    }


def _loss(policy: ActPolicy, examples: Examples, rng: np.random.Generator) -> Tensor:
    batch, tensor = examples.sample(BATCH, rng), policy.tensor
    with mixed_precision(policy.network.queries.device):
        chunk, past_end = policy.network(
            {role: tensor(images) for role, images in batch.images.items()},
            tensor(batch.state),
            tensor(batch.skill),
            _shown_rows(policy.config, examples.wrist),
        )
    ending = F.binary_cross_entropy_with_logits(past_end, tensor(batch.past_end).float())
    unalike = F.l1_loss(chunk[::2], chunk[1::2]) if examples.redrawn else 0.0
    return F.l1_loss(chunk, tensor(batch.chunk)) + END_WEIGHT * ending + ALIKE_WEIGHT * unalike
