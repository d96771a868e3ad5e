"""What a checkpoint says about itself. Needs no torch, so that mistakes are found quickly."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Role, StreamKind

CONFIG_FILE = "vitac.json"
PRETRAINED = Path(__file__).with_name("pretrained")
#: A window is one observed frame and this many predicted ones.
HORIZON = 12
FRAMES_PER_LATENT = 4
#: Pixels to a token's side: the autoencoder's 8, times the patch's 2.
TOKEN_PX = 16


class StreamInput(BaseModel, frozen=True):
    kind: StreamKind
    size: Size


class Architecture(BaseModel, frozen=True):
    latent_channels: int
    autoencoder_width: int
    width: int
    blocks: int
    heads: int
    mlp_ratio: int
    modulation_rank: int


class Preset(BaseModel, frozen=True):
    longest_side: dict[StreamKind, int]
    architecture: Architecture

    def input_for(self, kind: StreamKind, native: Size) -> StreamInput:
        """The size nearest to the stream's own shape, so that little is cropped."""
        tokens = self.longest_side[kind] / max(native) / TOKEN_PX
        width, height = (max(1, round(side * tokens)) * TOKEN_PX for side in native)
        return StreamInput(kind=kind, size=(width, height))


PRESETS = {
    "tiny": Preset(
        longest_side={"camera": 96, "tactile": 64},
        architecture=Architecture(
            latent_channels=12,
            autoencoder_width=48,
            width=192,
            blocks=4,
            heads=4,
            mlp_ratio=3,
            modulation_rank=64,
        ),
    )
}


class ModelConfig(BaseModel):
    version: Literal[1] = 1
    rate_hz: float
    streams: dict[Role, StreamInput]
    architecture: Architecture
    trained_on: list[str] = []  # episode ids, of every stage

    def check_fits(self, rig: Rig, roles: Sequence[str], what: object) -> list[str]:
        """The roles that the model can use. Any other of its streams is masked."""
        if not math.isclose(rig.rate_hz, self.rate_hz, rel_tol=0.01):
            raise VitacError(
                f"{what} is at {rig.rate_hz:g} Hz, but the model takes {self.rate_hz:g} Hz; "
                f"give it {self.rate_hz:g} Hz data, or train a new model without --init"
            )
        kinds = {role: rig.streams[role].kind for role in roles}
        shared = [role for role, taken in self.streams.items() if kinds.get(role) == taken.kind]
        if not shared:
            raise VitacError(
                f"{what} has the streams {', '.join(roles) or '(none)'}, "
                f"but the model takes {', '.join(self.streams)}"
            )
        return shared

    def check_episodes(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            self.check_fits(episode.rig, episode.roles, episode.path)
        if count := sum(map(has_measured_actions, episodes)):
            say(
                f"{count} of the episodes lack commands for the arm or the gripper. Measured "
                "motion stands in, which tells the model of jams and grasps beforehand"
            )


def has_measured_actions(episode: Episode) -> bool:
    commands = episode.rig.commands
    grips_unasked = not (commands.applied.gripper or commands.requested.gripper)
    return episode.action_source == "measured" or (
        grips_unasked and "gripper" in episode.channel_names
    )


def checkpoint_folder(model: str | Path) -> Path:
    folder = PRETRAINED if model == "pretrained" else Path(model)
    if not (folder / CONFIG_FILE).is_file():
        raise VitacError(
            f"no checkpoint at {model}; give a folder from `vitac train`, or `pretrained`"
        )
    return folder


def read_config(model: str | Path) -> ModelConfig:
    path = checkpoint_folder(model) / CONFIG_FILE
    try:
        return ModelConfig.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        if fault["loc"] == ("version",):
            raise VitacError(f"{path} is from a newer ViTac; upgrade to read it") from None
        raise VitacError(
            f"{path} is damaged: {'.'.join(map(str, fault['loc']))} {fault['msg']}"
        ) from None
