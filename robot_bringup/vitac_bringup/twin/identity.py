"""A digest of all that shapes a simulated episode, on which hosts, reruns and versions agree."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

# Hosts differ in the last bits of what they compute.
DECIMALS = 6


def digest(*parts: object) -> str:
    """A setting at its default does not count, so a version that adds one keeps its digests."""
    return hashlib.sha256(json.dumps(_plain(parts), sort_keys=True).encode()).hexdigest()[:32]


def _plain(value: Any, may_be_file: bool = False) -> Any:
    """A file, given as a path or named in a driver's options, counts by its content."""
    if isinstance(value, BaseModel):
        return _plain(value.model_dump(mode="json", exclude_defaults=True))
    if isinstance(value, dict):
        return {key: _plain(part, may_be_file or key == "options") for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part, may_be_file) for part in value]
    names_file = may_be_file and isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113
    if names_file or isinstance(value, Path):
        return hashlib.sha256(Path(value).read_bytes()).hexdigest()
    return round(value, DECIMALS) + 0.0 if isinstance(value, float) else value
