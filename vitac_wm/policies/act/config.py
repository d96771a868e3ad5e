"""What a policy's folder says about itself. Needs no torch, so that misfits are found quickly."""

import math
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry.images import Size
from vitac_wm.model.config import ModelConfig, StreamInput
from vitac_wm.model.stored import read_stored
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Controller, Role, Side, StreamKind, Transform

CONFIG_FILE = "policy.json"
WEIGHTS_FILE = "policy.safetensors"
PRETRAINED = Path(__file__).with_name("pretrained")
#: Steps that the network predicts. Those past the executed ones teach it where it is heading.
HORIZON = 24


class PolicyInput(BaseModel, frozen=True):
    kind: StreamKind
    size: tuple[Side, Side]  # what the network takes
    source_size: tuple[Side, Side]  # what the demonstrations held

    def takes(self, size: Size) -> bool:
        """Whether such a picture, once fitted, shows the same view in as much detail."""
        return any(
            math.isclose(size[0] / size[1], width / height, rel_tol=0.02)
            and size[0] >= min(width, self.size[0])
            for width, height in (self.size, self.source_size)
        )


class Architecture(BaseModel, frozen=True):
    stem_width: PositiveInt
    width: PositiveInt
    blocks: PositiveInt
    heads: PositiveInt


class Preset(BaseModel, frozen=True):
    longest_side: dict[StreamKind, int]
    architecture: Architecture
    steps: int

    def size_for(self, kind: StreamKind, source: Size) -> Size:
        longest = min(self.longest_side[kind], max(source))
        return StreamInput.like(kind, source, longest, longest).size


PRESETS = {
    "tiny": Preset(
        longest_side={"camera": 96, "tactile": 64},
        architecture=Architecture(stem_width=32, width=128, blocks=2, heads=4),
        steps=5000,
    ),
    "base": Preset(
        longest_side={"camera": 320, "tactile": 160},
        architecture=Architecture(stem_width=128, width=512, blocks=6, heads=8),
        steps=30_000,
    ),
}


class Skill(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """What the policy does on one instruction."""

    instruction: str
    tasks: list[str]
    # Of its real episodes: the peak force that three in four stay under, and the longest.
    usual_force_n: float | None = None
    most_steps: int | None = None


class PolicyConfig(BaseModel, extra="forbid", allow_inf_nan=False):
    version: Literal[1] = 1
    rate_hz: PositiveFloat
    streams: dict[Role, PolicyInput]
    #: As its demonstrations were commanded, since that decides how stiffly the arm follows.
    action_space: Literal["tool_pose", "joints"] = "tool_pose"
    controller: Controller | None
    flange_T_tool: Transform
    executed_steps: int = Field(12, ge=1, le=HORIZON)
    architecture: Architecture
    skills: list[Skill] = []
    trained_on: list[str] = []  # episode ids, of every stage

    def check_fits(self, rig: Rig, what: object = "the rig") -> None:
        streams = {role: (s.kind, s.stored_size) for role, s in rig.streams.items()}
        self._check_inputs(streams, rig.rate_hz, what)
        theirs, ours = rig.arm.controller, self.controller
        if theirs and ours and not _alike(theirs, ours):
            raise VitacError(
                f"{what} has {_describe(theirs)}, but the policy learned with {_describe(ours)}; "
                "the same commands would press differently"
            )
        if not np.allclose(rig.arm.flange_T_tool.matrix, self.flange_T_tool.matrix, atol=2e-3):
            raise VitacError(
                f"{what} has another arm.flange_T_tool than the policy learned with "
                f"({self.flange_T_tool}); its poses would mean another point"
            )

    def check_fits_model(self, model: ModelConfig) -> None:
        streams = {role: (s.kind, s.size) for role, s in model.streams.items()}
        self._check_inputs(streams, model.rate_hz, "the world model")

    def _check_inputs(
        self, streams: Mapping[str, tuple[StreamKind, Size | None]], rate_hz: float, what: object
    ) -> None:
        if not math.isclose(rate_hz, self.rate_hz, rel_tol=0.01):
            raise VitacError(
                f"{what} is at {rate_hz:g} Hz, but the policy acts at {self.rate_hz:g} Hz"
            )
        for role, taken in self.streams.items():
            kind, size = streams.get(role, (None, None))
            if kind != taken.kind:
                has = ", ".join(f"{r} ({k})" for r, (k, _) in streams.items()) or "no streams"
                raise VitacError(f"the policy needs {role} ({taken.kind}), but {what} has {has}")
            if size:
                self.check_size(role, size, what)

    def check_size(self, role: str, size: Size, what: object) -> None:
        if not (taken := self.streams[role]).takes(size):
            raise VitacError(
                f"{what} gives {role} at {size[0]}×{size[1]}, but the policy takes "
                f"{taken.size[0]}×{taken.size[1]}, or a larger picture of that shape"
            )

    def skill_for(self, instruction: str) -> int:
        """An instruction that it never learned is refused: a guess would move the arm."""
        known = [plain(skill.instruction) for skill in self.skills]
        if plain(instruction) in known:
            return known.index(plain(instruction))
        if len(known) == 1 and not (known[0] and plain(instruction)):
            return 0
        raise unknown(
            "instruction for this policy", instruction, (s.instruction for s in self.skills)
        )


def plain(instruction: str) -> str:
    """Case, spacing and a full stop do not make another instruction."""
    return " ".join(unicodedata.normalize("NFKC", instruction).casefold().split()).rstrip(". ")


def _alike(one: Controller, other: Controller) -> bool:
    if not (one.stiffness and other.stiffness):
        return one.mode == other.mode
    return (one.mode, len(one.stiffness)) == (other.mode, len(other.stiffness)) and np.allclose(
        one.stiffness, other.stiffness, rtol=0.1
    )


def _describe(controller: Controller) -> str:
    stiffness = " ".join(f"{value:g}" for value in controller.stiffness)
    return f"{controller.mode} control" + (f" at stiffness {stiffness}" if stiffness else "")


def policy_folder(policy: str | Path) -> Path:
    folder = PRETRAINED if policy == "pretrained" else Path(policy)
    if not (folder / CONFIG_FILE).is_file():
        raise VitacError(
            f"no policy at {policy}; give a folder from `vitac policy train`, or `pretrained`"
        )
    return folder


def read_policy_config(policy: str | Path) -> PolicyConfig:
    return read_stored(PolicyConfig, policy_folder(policy) / CONFIG_FILE)
