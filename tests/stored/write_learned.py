"""Adds a new release's checkpoint and policy, and their outputs, to what write_data.py wrote.

PYTHONPATH=tests python tests/stored/write_learned.py tests/stored/RELEASE
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from stored_outputs import OUTPUTS
from vitac_wm.episodes import Episode
from vitac_wm.imagination.departures import CIRCUMSTANCES, POSITION
from vitac_wm.imagination.judge import Judge, plausibility
from vitac_wm.imagination.judge.footage import Footage
from vitac_wm.imagination.judge.network import JudgeNetwork
from vitac_wm.imagination.judge.storage import save_judge
from vitac_wm.imagination.judge.verdicts import JudgeConfig
from vitac_wm.imagination.thresholds import THRESHOLDS_FILE, Thresholds
from vitac_wm.model.checkpoint import model_digest, save_model
from vitac_wm.model.config import ModelConfig
from vitac_wm.model.world_model import WorldModel
from vitac_wm.policies.act.config import PolicyConfig
from vitac_wm.policies.act.network import ActNetwork
from vitac_wm.policies.act.policy import ActPolicy

CAMERA = {"kind": "camera", "size": (32, 16)}
STREAMS = {"main": CAMERA, "wrist": CAMERA, "tactile_left": {"kind": "tactile", "size": (16, 16)}}
PERIOD = 101


@torch.no_grad()
def filled(network, gain=1.0):
    """Every weight counts, even in layers that start at zero. They repeat, to pack small."""
    for weight in network.parameters():
        pattern = torch.randn(PERIOD).repeat(weight.numel() // PERIOD + 1)[: weight.numel()]
        if weight.ndim > 1:
            weight.copy_(gain * pattern.view_as(weight) * weight[0].numel() ** -0.5)
        else:
            weight.copy_((weight == 1) + 0.1 * pattern.view_as(weight))
    return network


def write_model(folder, episode):
    shape = {"latent_channels": 4, "autoencoder_width": 8, "width": 32, "blocks": 2, "heads": 2}
    design = {"memory": True, "planes_m": (0, 0.05), "reprojected": ["wrist"]}
    config = ModelConfig(
        rate_hz=10,
        streams=STREAMS,
        architecture=shape | {"mlp_ratio": 2, "modulation_rank": 8},
        design=design | {"layout": ["cap", "peg"]},
        reconstruction_db={"main": 31.5},
        trained_on=[episode.header.id],
    )
    model = filled(WorldModel(config))
    filled(model.layout, 0.3)  # any more, and its pictures saturate
    for name, scale in model.scales.items():
        unit = 0.01 if name in ("change_state", "following") else 1
        scale.mean.normal_(0, 0.1 * unit)
        scale.spread.uniform_(0.5 * unit, unit)
    save_model(model, folder)


def write_judge(folder, episode):
    config = JudgeConfig(
        model_digest=model_digest(folder),
        rate_hz=10,
        streams=STREAMS,
        tasks=["cap", "peg"],
        threshold=0.7,
        limits={"unfamiliar:main": 9.0},
        held_out={"real": {"episodes": 8, "accuracy": 0.875, "false_successes": 0.125}},
    )
    sizes = {role: stream.size for role, stream in config.streams.items()}
    seen = [step.observation for step in episode.steps()]
    moments = [Footage(seen[:end], sizes).checked()[-1] for end in (1, 2, 5, 6)]
    colours = [[plausibility.least_colours(moments, config.streams)]] * 2
    network = filled(JudgeNetwork(config.streams, 2))
    network.centre_on(1, moments)
    tables = plausibility.fit_tables(config.streams, moments, colours)
    save_judge(Judge(config, network, tables), folder)


def write_thresholds(folder):
    signals = {POSITION: (np.arange(CIRCUMSTANCES + 1) / 20).tolist()}
    thresholds = Thresholds(weights_digest=model_digest(folder), episodes=12, signals=signals)
    (folder / THRESHOLDS_FILE).write_text(thresholds.model_dump_json(indent=1))


def write_policy(folder, episode):
    config = PolicyConfig(
        rate_hz=10,
        streams={role: taken | {"source_size": taken["size"]} for role, taken in STREAMS.items()},
        controller=episode.rig.arm.controller,
        flange_T_tool=episode.rig.arm.flange_T_tool,
        executed_steps=8,
        architecture={"stem_width": 4, "width": 16, "blocks": 1, "heads": 2},
        skills=[
            {"instruction": "close the cap", "tasks": ["cap"]},
            {"instruction": episode.header.instruction, "tasks": ["peg"], "most_steps": 6},
        ],
        trained_on=[episode.header.id],
    )
    network = filled(ActNetwork(config))
    network.head.bias.data.view(6, -1)[:, -1] = -10  # it never finds its task done
    ActPolicy(config, network).save(folder)


def main(release):
    torch.manual_seed(0)
    episode = Episode(release / "data" / "recorded.mcap")
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_model(folder / "model", episode)
        write_judge(folder / "model", episode)
        write_thresholds(folder / "model")
        write_policy(folder / "policy", episode)
        for outputs in OUTPUTS:
            np.savez(folder / outputs.__name__, **outputs(folder, release))
        shutil.make_archive(str(release / "learned"), "zip", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
