"""Reads a rig file, and says where it is wrong."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig.schema import Rig

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
Place = tuple[str | int, ...]


def read_rig(path: str | Path) -> Rig:
    path = Path(path)
    if not path.is_file():
        raise VitacError(f"no rig file at {path}; give a YAML file, or `twin`")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise VitacError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a rig file")
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise VitacError(f"{path} is not valid YAML: {reason}") from None
    if not isinstance(root, yaml.MappingNode):
        raise VitacError(f"{path} holds no settings; valid keys: {', '.join(Rig.model_fields)}")
    lines: dict[Place, int] = {(): 1}
    try:
        return Rig.model_validate(_plain(root, (), lines, path))
    except ValidationError as invalid:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        fault = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        place = fault["loc"]
        line = next(lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in lines)
        if fault["type"] == "extra_forbidden":
            reason = str(unknown("key", str(place[-1]), _keys_at(place[:-1])))
        else:
            reason = f"{'.'.join(map(str, place))}: {fault['msg'].removeprefix('Value error, ')}"
        raise VitacError(f"{path}, line {line}: {reason}") from None


def _plain(node: yaml.Node, place: Place, lines: dict[Place, int], path: Path) -> Any:
    """Scalars stay text for the schema to convert: YAML reads `1e-3` as text and `017` as 15."""
    if len(lines) > MAX_VALUES or len(place) > 20:
        raise VitacError(f"{path} repeats itself without end; check its anchors")
    lines.setdefault(place, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, n), lines, path) for n, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return node.value
    merged: dict[str, Any] = {}
    section: dict[str, Any] = {}
    for key, value in node.value:
        name, line = str(key.value), key.start_mark.line + 1
        if (*place, name) in lines:
            first = lines[(*place, name)]
            raise VitacError(f"{path}, line {line}: key {name!r} repeats line {first}")
        lines[(*place, name)] = line
        if value.tag.endswith(":null"):
            continue
        if key.tag.endswith(":merge") and isinstance(value, yaml.MappingNode):
            merged = _plain(value, (*place, name), lines, path)
        else:
            section[name] = _plain(value, (*place, name), lines, path)
    return merged | section


def _keys_at(place: Place) -> list[str]:
    section: type[BaseModel] = Rig
    parts = iter(place)
    for part in parts:
        annotation = section.model_fields[str(part)].annotation
        if getattr(annotation, "__origin__", None) is dict:
            next(parts)
        section = next(_sections_in(annotation))
    return list(section.model_fields)


def _sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _sections_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
