"""Finds the policy that a command line names."""

import pkgutil
import sys
from pathlib import Path

from vitac_wm.errors import VitacError, unknown
from vitac_wm.rollout import Policy

#: The twin's expert. It needs the twin's true state, so whatever runs the twin builds it.
SCRIPTED = "scripted"


def load_policy(name: str) -> Policy:
    """`module:object` names a policy, or a class or function that makes one without arguments."""
    if ":" not in name:
        raise unknown("policy", name, [SCRIPTED, "module:object"])
    # A console script does not look in the working folder, where a user's module usually is.
    sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise VitacError(f"cannot load the policy {name!r}: {error}") from None
    if callable(found) and (isinstance(found, type) or not hasattr(found, "act")):
        found = found()
    if not callable(getattr(found, "act", None)):
        raise VitacError(f"{name} is no policy: it has no method act(observation)")
    return found
