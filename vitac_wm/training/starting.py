"""The model that a run starts from: a new one, or a checkpoint changed to fit the data."""

import math
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor
from torch.nn import functional as F

from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry.images import Size
from vitac_wm.model import cosmos
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.config import (
    CONFIG_FILE,
    PRESETS,
    Design,
    ModelConfig,
    Preset,
    StreamInput,
    is_calibrated,
    read_config,
)
from vitac_wm.model.hardware import best_device
from vitac_wm.model.sensor_pose import calibration_of
from vitac_wm.model.wan import WanAutoencoder
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import say
from vitac_wm.training.data import Data
from vitac_wm.training.encoding import stride_and_pace
from vitac_wm.training.options import Options

WAN = {"autoencoder": "wan", "latent_channels": 16, "autoencoder_width": 96}


def preset_of(options: Options, init: str | Path | None) -> tuple[str, Preset]:
    name = read_config(init).preset if init else options.preset
    if options.preset not in (None, name):
        raise VitacError(f"{init} is a {name} model, and tuning keeps its size; leave out --preset")
    name = name or ("base" if best_device().type == "cuda" else "tiny")
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return name, PRESETS[name]


def plan(data: Data, options: Options, init: str | Path | None) -> ModelConfig:
    """The checkpoint's description. It takes its streams and rate from the data."""
    (name, preset), old = preset_of(options, init), read_config(init) if init else None
    streams = {
        role: StreamInput.like(kind, native, *preset.sides[kind])
        for role, (kind, native) in data.streams(options.streams).items()
    }
    rate_hz, before = options.rate_hz or data.rate_hz, old.design if old else preset.design
    paces = {stride_and_pace(episode.rig.rate_hz, rate_hz)[1] for episode in data.episodes}
    chosen = options.model_dump(include=set(Design.model_fields), exclude_none=True)
    design = before.model_copy(update={**chosen, "paced": before.paced or paces != {1.0}})
    architecture = old.architecture if old else preset.architecture
    if old and (options.autoencoder or options.cosmos):
        raise VitacError("--autoencoder and --cosmos start a new model; leave out --init")
    if (architecture.caption is not None and not old) != bool(options.cosmos):
        raise VitacError(
            "--preset cosmos-2b and --cosmos go together: the folder with NVIDIA's weights"
        )
    for pattern in (cosmos.WEIGHTS, cosmos.EMPTY_CAPTION) if options.cosmos else ():
        cosmos.find(str(options.cosmos), pattern)
    if (design.recipe == "fast") != (before.recipe == "fast") and (old or architecture.caption):
        raise VitacError(f"these weights are for the {before.recipe} recipe, not {design.recipe}")
    if options.autoencoder:
        parts = WAN
        if _is_checkpoint(options.autoencoder):
            parts = read_config(options.autoencoder).architecture.model_dump(include=set(WAN))
        if not architecture.caption:
            architecture = architecture.model_copy(update=parts)
        elif parts["autoencoder"] != "wan":
            raise VitacError("cosmos-2b needs the Wan2.1 autoencoder")
    inherits_planes = options.planes_m is None
    if inherits_planes and not design.memory:
        design = design.model_copy(update={"planes_m": ()})
    design = _with_cameras(design, data, streams)
    keeps_rate = options.layout_steps or not old or math.isclose(old.rate_hz, rate_hz, rel_tol=0.01)
    is_in_step = bool(keeps_rate) and paces == {1.0}
    if inherits_planes and design.planes_m:
        heights = " and ".join(f"{height:g}" for height in design.planes_m)
        say(f"Keeping surfaces {heights} m above the base; --planes-m takes your own, or none")
    if design.reprojected and not (
        design.memory and design.recipe == "fast" and architecture.autoencoder == "own"
    ):
        raise VitacError("--planes-m needs memory, the fast recipe and our own autoencoder")
    design = design.model_copy(
        update={"layout": _layout_tasks(design, data, streams, options, old, is_in_step)}
    )
    return ModelConfig(
        preset=name,
        rate_hz=rate_hz,
        streams=streams,
        architecture=architecture,
        design=design,
        reconstruction_db=old.reconstruction_db if old else {},
        trained_on=old.trained_on if old else [],
    )


def _with_cameras(design: Design, data: Data, streams: Mapping[str, StreamInput]) -> Design:
    """Checks the calibration that the design needs, and names the cameras to reproject."""
    cameras = [
        (episode.rig, role)
        for episode in (*data.episodes, *data.held_out)
        for role in episode.roles
        if role in streams and streams[role].kind == "camera"
    ]
    for rig, role in cameras if design.sensor_pose != "none" else ():
        calibration_of(rig, role)
    unfit = {
        role
        for rig, role in cameras
        if not (is_calibrated(rig, role) and rig.streams[role].parent == "tool")
    }
    on_hand = tuple(sorted({role for _, role in cameras} - unfit)) if design.planes_m else ()
    if design.planes_m and not on_hand:
        say("Leaving out reprojection: it needs a camera on the hand, calibrated in every episode")
    return design.model_copy(
        update={"reprojected": on_hand, "planes_m": design.planes_m if on_hand else ()}
    )


def _layout_tasks(
    design: Design,
    data: Data,
    streams: Mapping[str, StreamInput],
    options: Options,
    old: ModelConfig | None,
    is_in_step: bool,
) -> tuple[str, ...]:
    if options.layout_steps:
        if not design.reprojected:
            raise VitacError("--layout-steps needs --planes-m, and a calibrated camera on the hand")
        if not is_in_step:
            raise VitacError(
                "--layout-steps needs every episode at the model's rate, or a multiple"
            )
        return tuple(sorted({episode.header.task for episode in data.episodes}))
    if not (old and old.design.layout) or options.layout_steps == 0:
        return ()
    painted = {role: old.streams[role] for role in old.design.reprojected}
    if not is_in_step or painted != {role: streams[role] for role in design.reprojected}:
        say("Leaving out the layout, which was learnt for another rate or camera on the hand")
        return ()
    return old.design.layout


def _is_checkpoint(name: str) -> bool:
    return name == "pretrained" or (Path(name) / CONFIG_FILE).is_file()


def build(
    config: ModelConfig, options: Options, init: str | Path | None
) -> tuple[WorldModel, set[str]]:
    """The model, and the names of its scales that are still to be fitted."""
    with best_device():
        model = WorldModel(config)
    if init:
        return model, inherit(model, load_model(init, trainable=True))
    source = options.autoencoder or (
        options.cosmos and cosmos.find(options.cosmos, cosmos.TOKENIZER)
    )
    if source and _is_checkpoint(str(source)):
        donor = load_model(source, trainable=True)
        model.autoencoder.load_state_dict(donor.autoencoder.state_dict())
        config.reconstruction_db = donor.config.reconstruction_db
    elif source:
        assert isinstance(model.autoencoder, WanAutoencoder)
        model.autoencoder.load(str(source))
    if options.cosmos:
        cosmos.load_cosmos(model.transformer, options.cosmos)
    return model, set(model.scales)


def inherit(model: WorldModel, old: WorldModel) -> set[str]:
    """Copies all that fits, and returns the scales that are still to be fitted.

    A new stream starts as a copy of an old one of its kind, by choice one that it replaces.
    """
    streams, before = model.config.streams, old.config.streams
    donors = _donors(streams, before)
    theirs = old.state_dict()
    for role, donor in donors.items():
        own, given = f"transformer.ends.of_{role}.", f"transformer.ends.of_{donor}."
        end = {k.removeprefix(given): v for k, v in old.state_dict().items() if k.startswith(given)}
        if "places" in end:
            end["places"] = _resized(end["places"], before[donor].grid, streams[role].grid)
        if donor != role and donor in streams:
            del end["identity"]  # two streams must not pass for each other
        theirs |= {own + name: value for name, value in end.items()}
    for name, weight in model.state_dict().items():
        if name in theirs and theirs[name].shape[1:] == weight.shape[1:]:
            # A way out may gain or lose the last rows, which choose among reprojected views.
            rows = min(len(weight), len(theirs[name]))
            weight[:rows] = theirs[name][:rows]
    for role in streams.keys() - before.keys():
        say(f"Adding {role}" + (f", which starts as {donors[role]} was" if role in donors else ""))
    if dropped := sorted(before.keys() - streams.keys()):
        say(f"Dropping {', '.join(dropped)}: the tuned model has the streams of its data")
    # How the arm follows its commands depends on the rig's controller and rate.
    return set(model.scales) - (set(old.scales) - {"following"})


def _donors(
    streams: Mapping[str, StreamInput], before: Mapping[str, StreamInput]
) -> dict[str, str]:
    donors = {r: r for r, s in streams.items() if r in before and before[r].kind == s.kind}
    for role in sorted(streams.keys() - donors.keys()):
        alike = sorted(name for name, s in before.items() if s.kind == streams[role].kind)
        if alike:
            donors[role] = min(alike, key=list(donors.values()).count)
    return donors


def _resized(places: Tensor, before: Size, after: Size) -> Tensor:
    """One row for each token of a latent grid."""
    image = places.T.reshape(1, -1, before[0] // 2, before[1] // 2)
    resized = F.interpolate(image, (after[0] // 2, after[1] // 2), mode="bilinear")
    return resized.flatten(2)[0].T
