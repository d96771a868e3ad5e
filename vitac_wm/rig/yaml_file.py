"""Reads a rig file, and says where it is wrong."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import yaml
from pydantic import AfterValidator, BaseModel, ValidationError

from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig.schema import Rig

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
Place = tuple[str | int, ...]
S = TypeVar("S", bound=BaseModel)
#: For a driver's option that people may begin with `~`.
FilePath = Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))]  # noqa: PTH111


def read_rig(path: str | Path) -> Rig:
    path = Path(path)
    if not path.is_file():
        raise VitacError(f"no rig file at {path}; give a YAML file, or `twin`")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise VitacError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a rig file")
    try:
        text = yaml.reader.Reader(path.read_bytes()).prefix(MAX_FILE_BYTES).removesuffix("\0")
        # Text copied from a web page has no-break spaces, which YAML takes for letters.
        root = yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)
    except yaml.YAMLError as error:
        reason = " ".join(re.sub(r'in "<\w+ string>", ', "at ", str(error)).split())
        if "character '\\t'" in reason:
            reason += "; use spaces, not tabs"
        raise VitacError(f"{path} is not valid YAML: {reason}") from None
    if not isinstance(root, yaml.MappingNode):
        raise VitacError(f"{path} holds no settings; valid keys: {', '.join(Rig.model_fields)}")
    lines: dict[Place, int] = {(): 1}
    try:
        return Rig.model_validate(_plain(root, (), lines, path))
    except ValidationError as invalid:
        place, reason = describe_fault(Rig, invalid)
        line = next(lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in lines)
        raise VitacError(f"{path}, line {line}: {reason}") from None


def parse_options(section: type[S], options: Mapping[str, Any], owner: str) -> S:
    """A driver's own options, checked as the rest of the file is. `owner` is the device's key."""
    try:
        return section.model_validate(options)
    except ValidationError as invalid:
        raise VitacError(f"{owner}.options: {describe_fault(section, invalid)[1]}") from None


def describe_fault(section: type[BaseModel], invalid: ValidationError) -> tuple[Place, str]:
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    fault = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    place = fault["loc"]
    if fault["type"] == "extra_forbidden":
        return place, str(unknown("key", str(place[-1]), _keys_at(section, place[:-1])))
    reason = "needs a value" if fault["type"] == "missing" else fault["msg"]
    return place, f"{'.'.join(map(str, place))}: {reason.removeprefix('Value error, ')}"


def _plain(node: yaml.Node, place: Place, lines: dict[Place, int], path: Path) -> Any:
    """Scalars stay text for the schema to convert: YAML reads `1e-3` as text and `017` as 15."""
    if len(lines) > MAX_VALUES or len(place) > 20:
        raise VitacError(f"{path} repeats itself without end; check its anchors")
    lines.setdefault(place, node.start_mark.line + 1)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, n), lines, path) for n, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return _located(node.value, path.parent) if "options" in place else node.value
    merged: dict[str, Any] = {}
    section: dict[str, Any] = {}
    for key, value in node.value:
        name, line = str(key.value), key.start_mark.line + 1
        if (*place, name) in lines:
            first = lines[(*place, name)]
            raise VitacError(f"{path}, line {line}: key {name!r} repeats line {first}")
        lines[(*place, name)] = line
        if value.tag.endswith(":null"):
            section[name] = None  # a blank means the default, even over a merged value
        elif key.tag.endswith(":merge") and isinstance(value, yaml.MappingNode):
            merged = _plain(value, (*place, name), lines, path)
        else:
            section[name] = _plain(value, (*place, name), lines, path)
    return {name: value for name, value in (merged | section).items() if value is not None}


def _located(value: str, folder: Path) -> str:
    """A driver's option that names a file beside the rig file works from any working folder."""
    is_path = Path(value).suffix or "/" in value
    is_file = is_path and os.path.isfile(folder / value)  # noqa: PTH113  # never raises
    return str((folder / value).absolute()) if is_file else value


def _keys_at(section: type[BaseModel], place: Place) -> list[str]:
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
