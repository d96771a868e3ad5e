"""Errors that a user can act on. The command line prints each as one line."""

from collections.abc import Iterable
from difflib import get_close_matches


class VitacError(Exception):
    """Bad input or a failed precondition. The message names the cause and what is valid."""


def install_hint(extra: str) -> str:
    return f'in the clone, run pip install ".[{extra}]"'


def unknown(kind: str, name: str, choices: Iterable[str]) -> VitacError:
    """The error for a name that is not among `choices`."""
    valid = sorted(choices)
    guess = "".join(f" (did you mean {close!r}?)" for close in get_close_matches(name, valid, 1))
    return VitacError(f"unknown {kind} {name!r}{guess}; valid: {', '.join(valid) or 'none'}")
