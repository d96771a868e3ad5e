"""What a checkpoint says about itself. Needs no torch, so that mistakes are found quickly."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveFloat

from vitac_wm.episodes import Episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import Size
from vitac_wm.model.stored import read_stored
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Role, StreamKind

CONFIG_FILE = "vitac.json"
PRETRAINED = Path(__file__).with_name("pretrained")
#: A window is one observed frame and this many predicted ones.
HORIZON = 12
FRAMES_PER_LATENT = 4
LATENT_STEPS = HORIZON // FRAMES_PER_LATENT
#: Pixels to the side of a latent pixel, and of a token, which is a patch of 2×2 of those.
LATENT_PX, TOKEN_PX = 8, 16
#: The robot's state is one more stream, of one token. A rig cannot use this role.
STATE = "state"

RecipeName = Literal["fast", "published", "few-step"]
PoseInput = Literal["none", "heatmap", "heatmap-depth", "mask", "drawn"]


class StreamInput(BaseModel, frozen=True):
    kind: StreamKind
    size: Size

    @classmethod
    def like(cls, kind: StreamKind, native: Size, longest: int, shortest: int) -> "StreamInput":
        """Within these sides and nearest to the stream's shape, so that little is cropped."""
        tokens = min(longest / max(native), shortest / min(native)) / TOKEN_PX
        width, height = (max(1, round(side * tokens)) * TOKEN_PX for side in native)
        return cls(kind=kind, size=(width, height))

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of its latent."""
        return self.size[1] // LATENT_PX, self.size[0] // LATENT_PX


class Architecture(BaseModel, frozen=True):
    autoencoder: Literal["own", "wan"] = "own"
    latent_channels: int
    autoencoder_width: int
    width: int
    blocks: int
    heads: int
    mlp_ratio: int
    modulation_rank: int
    qk_norm: bool = False
    #: Tokens and width of the fixed caption. With it, the network is laid out as Cosmos is.
    caption: tuple[int, int] | None = None


class Design(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """What the network is told, and what it predicts. docs/world-model.md explains each."""

    recipe: RecipeName = "fast"
    cross_view: bool = True
    touch_input: bool = True
    memory: bool = False
    paced: bool = False
    sensor_pose: PoseInput = "none"
    pose_sigma: PositiveFloat = 0.6
    planes_m: tuple[float, ...] = ()
    reprojected: tuple[Role, ...] = ()  # the cameras on the hand, if there are planes
    layout: tuple[str, ...] = ()  # the tasks whose things it can find and paint


class Preset(BaseModel, frozen=True):
    sides: dict[StreamKind, tuple[int, int]]  # the most for the longer and the shorter one
    architecture: Architecture
    design: Design = Design(memory=True)
    batch: int
    micro_batch: int
    learning_rate: float


PRESETS = {
    "tiny": Preset(
        sides={"camera": (96, 96), "tactile": (64, 64)},
        architecture=Architecture(
            latent_channels=12,
            autoencoder_width=48,
            width=192,
            blocks=4,
            heads=4,
            mlp_ratio=3,
            modulation_rank=64,
        ),
        batch=16,
        micro_batch=32,
        learning_rate=2e-3,
    ),
    "base": Preset(
        sides={"camera": (320, 256), "tactile": (320, 256)},
        architecture=Architecture(
            latent_channels=16,
            autoencoder_width=96,
            width=768,
            blocks=12,
            heads=12,
            mlp_ratio=4,
            modulation_rank=128,
            qk_norm=True,
        ),
        batch=16,
        micro_batch=4,
        learning_rate=5e-4,
    ),
    "cosmos-2b": Preset(
        sides={"camera": (320, 256), "tactile": (320, 256)},
        architecture=Architecture(
            autoencoder="wan",
            latent_channels=16,
            autoencoder_width=96,
            width=2048,
            blocks=28,
            heads=16,
            mlp_ratio=4,
            modulation_rank=256,
            qk_norm=True,
            caption=(512, 1024),
        ),
        design=Design(recipe="published"),
        batch=16,
        micro_batch=1,
        learning_rate=3e-5,
    ),
}


class ModelConfig(BaseModel):
    version: Literal[1] = 1
    preset: str = "tiny"
    rate_hz: float
    streams: dict[Role, StreamInput]
    architecture: Architecture
    design: Design = Design()
    #: The autoencoder's PSNR on the streams that the model last trained on.
    reconstruction_db: dict[Role, float] = {}
    trained_on: list[str] = []  # episode ids, of every stage

    @property
    def sizes(self) -> dict[str, Size]:
        return {role: stream.size for role, stream in self.streams.items()}

    def differs_in_kind(self, other: "ModelConfig") -> bool:
        return (self.streams, self.design) != (other.streams, other.design) or not math.isclose(
            self.rate_hz, other.rate_hz, rel_tol=0.01
        )

    def has_seen(self, episodes: Sequence[Episode]) -> list[bool]:
        """A replay shares its commands with its parent, so it counts if that was trained on."""
        known = set(self.trained_on)
        return [bool({e.header.id, e.header.parent} & known) for e in episodes]

    def check_fits(self, rig: Rig, roles: Sequence[str], what: object) -> list[str]:
        """The roles that the model can use. Any other of its streams is masked."""
        if not math.isclose(rig.rate_hz, self.rate_hz, rel_tol=0.01):
            raise VitacError(
                f"{what} is at {rig.rate_hz:g} Hz, but the model takes {self.rate_hz:g} Hz; "
                f"give it {self.rate_hz:g} Hz data, or tune it on this data with --init"
            )
        kinds = {role: rig.streams[role].kind for role in roles}
        shared = [role for role, taken in self.streams.items() if kinds.get(role) == taken.kind]
        if not shared:
            raise VitacError(
                f"{what} has the streams {', '.join(roles) or '(none)'}, "
                f"but the model takes {', '.join(self.streams)}"
            )
        self.check_calibration(rig, shared, what)
        return shared

    def check_calibration(self, rig: Rig, roles: Sequence[str], what: object) -> None:
        marks = self.design.sensor_pose != "none"
        tuning = f"tune the model on this rig with --init{' and --sensor-pose none' * marks}"
        for role in roles:
            is_reprojected = role in self.design.reprojected
            is_placed = is_reprojected or (marks and self.streams[role].kind == "camera")
            if is_placed and not is_calibrated(rig, role):
                raise VitacError(
                    f"{what} lacks the size, intrinsics or pose of {role}, which the model needs; "
                    f"run `vitac calibrate`, and `vitac calibrate attach` for episodes, or {tuning}"
                )
            if is_reprojected and rig.streams[role].parent != "tool":
                raise VitacError(
                    f"{what} has {role} fixed, but the model takes it to be on the hand; {tuning}"
                )

    def check_episodes(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            self.check_fits(episode.rig, episode.roles, episode.path)
        say_measured_actions(episodes)


def is_calibrated(rig: Rig, role: str) -> bool:
    stream = rig.streams[role]
    return all((stream.intrinsics, stream.size, stream.parent_T_camera))


def say_measured_actions(episodes: Sequence[Episode]) -> None:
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
    return read_stored(ModelConfig, checkpoint_folder(model) / CONFIG_FILE)
