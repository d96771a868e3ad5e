"""Finds the policy that a command line names, and refuses one that does not fit."""

import hashlib
import inspect
import pkgutil
import sys
from pathlib import Path
from typing import Literal

from vitac_wm.episodes import Episode, PolicyInfo
from vitac_wm.errors import VitacError, unknown
from vitac_wm.model.config import ModelConfig
from vitac_wm.policies.replay import REPLAY, ReplayPolicy
from vitac_wm.rig import Rig
from vitac_wm.rollout import Policy, check_pace

#: The twin's expert. It needs the twin's true state, so whatever runs the twin builds it.
SCRIPTED = "scripted"
PRETRAINED = "pretrained"

Kind = Literal["scripted", "act", "remote", "replay", "own"]
_FORMS = SCRIPTED, PRETRAINED, "a policy's folder", "an episode", "module:object", "ws://HOST:PORT"


def policy_kind(name: str) -> Kind:
    if name == SCRIPTED:
        return "scripted"
    if name.lower().startswith(("ws://", "wss://")):
        return "remote"
    if name == PRETRAINED or (name and Path(name).is_dir()):
        return "act"
    if name.endswith(".mcap"):
        return "replay"
    if ":" in name and "/" not in name:
        return "own"
    raise unknown("policy", name, _FORMS)


def check_policy(name: str, failures: float = 0.0, rig: Rig | None = None) -> None:
    """What can be checked without loading it."""
    kind = policy_kind(name)
    is_shipped = name in (SCRIPTED, PRETRAINED) or (
        kind == "act" and Path(name).resolve().is_relative_to(Path(__file__).resolve().parent)
    )
    if is_shipped and rig and rig.arm.driver != "twin":
        raise VitacError(f"the policy {name!r} runs only on the twin, and not on {rig.name!r}")
    if not 0 <= failures <= 1:
        raise VitacError(f"failures is a share from 0 to 1, not {failures:g}")
    if failures and name != SCRIPTED:
        raise VitacError(f"only the {SCRIPTED} policy fails on request; leave out --failures")


def load_policy(name: str | Path, rig: Rig, model_config: ModelConfig | None = None) -> Policy:
    """The policy, ready to run on `rig`, or with `model_config` in that model of the rig."""
    name = str(name)
    check_policy(name, rig=rig)
    policy = _load(name, rig, model_config)
    check_fits(policy, rig, model_config)
    return policy


def check_fits(policy: Policy, rig: Rig, model_config: ModelConfig | None = None) -> None:
    """Any policy may have these two methods, which raise a VitacError with the reason."""
    if hasattr(policy, "check_fits"):
        policy.check_fits(rig)
    if model_config and hasattr(policy, "check_fits_model"):
        policy.check_fits_model(model_config)


def policy_info(
    name: str | Path,
    rig: Rig,
    executed_steps: int | None = None,
    pause_steps: int | None = None,
    *,
    policy: Policy | None = None,
) -> PolicyInfo:
    """What an episode says of the policy that ran it. Give `policy` if it is loaded already."""
    name = str(name)
    check_policy(name, rig=rig)
    check_pace(executed_steps, pause_steps)
    info = PolicyInfo(name=name, executed_steps=executed_steps, pause_steps=pause_steps)
    if name == SCRIPTED:
        return info
    policy = policy or load_policy(name, rig)
    info.identity = str(getattr(policy, "identity", None) or _source_digest(name))
    if isinstance(policy, ReplayPolicy):
        info.name, info.replays = REPLAY, policy.episode.header.id
    if policy_kind(name) in ("act", "remote") and (rows := getattr(policy, "chunk_steps", None)):
        info.executed_steps = min(executed_steps or rows, rows)
    return info


def _load(name: str, rig: Rig, model_config: ModelConfig | None) -> Policy:
    match policy_kind(name):
        case "act":
            from vitac_wm.policies.act.policy import load_act

            return load_act(name)
        case "remote":
            from vitac_wm.policies.openpi.client import RemotePolicy

            return RemotePolicy(name, rig, model_config)
        case "replay":
            moves_an_arm = rig.arm.driver != "twin" and not model_config
            return ReplayPolicy(Episode(name), on_real_arm=moves_an_arm)
        case "own":
            return _load_own(name)
    raise VitacError(
        f"the policy {SCRIPTED!r} reads the twin's true state, so it runs only in the twin itself; "
        f"give {PRETRAINED!r}, or a policy of your own"
    )


def _load_own(name: str) -> Policy:
    """`module:object` names a policy, or a class or function that makes one without arguments."""
    # A console script does not look in the working folder, where a user's module usually is.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise VitacError(f"cannot load the policy {name!r}: {error}") from None
    if callable(found) and (isinstance(found, type) or not hasattr(found, "act")):
        try:
            inspect.signature(found).bind()
        except (TypeError, ValueError):
            raise VitacError(
                f"{name} takes arguments; name an object, or a function that makes one without any"
            ) from None
        found = found()
    if not callable(getattr(found, "act", None)):
        raise VitacError(f"{name} is no policy: it has no method act(observation)")
    return found


def _source_digest(name: str) -> str:
    source = getattr(sys.modules.get(name.partition(":")[0]), "__file__", None)
    return hashlib.sha256(
        name.encode() + (Path(source).read_bytes() if source else b"")
    ).hexdigest()
