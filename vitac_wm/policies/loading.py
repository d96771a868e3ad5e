"""Finds the policy that a command line names."""

import inspect
import pkgutil
import sys
from pathlib import Path

from vitac_wm.errors import VitacError, unknown
from vitac_wm.rollout import Policy

#: The twin's expert. It needs the twin's true state, so whatever runs the twin builds it.
SCRIPTED = "scripted"


def check_policy(name: str, failures: float = 0.0) -> None:
    """What can be checked without loading it."""
    if name != SCRIPTED and ":" not in name:
        raise unknown("policy", name, [SCRIPTED, "module:object"])
    if not 0 <= failures <= 1:
        raise VitacError(f"failures is a share from 0 to 1, not {failures:g}")
    if failures and name != SCRIPTED:
        raise VitacError(f"only the {SCRIPTED} policy fails on request; leave out --failures")


def load_policy(name: str) -> Policy:
    """`module:object` names a policy, or a class or function that makes one without arguments."""
    check_policy(name)
    # A console script does not look in the working folder, where a user's module usually is.
    sys.path.append(str(Path.cwd()))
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
