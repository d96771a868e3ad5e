"""Reads a rig file, and says where it is wrong."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ValidationError

from vitac_wm.errors import VitacError
from vitac_wm.rig.faults import Place, describe_fault
from vitac_wm.rig.schema import Rig

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000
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
        rig = Rig.model_validate(_plain(root, (), lines, path))
        if not (fault := next(_slips_of_unit(rig), None)):
            return rig
    except ValidationError as invalid:
        fault = describe_fault(Rig, invalid)
    place, reason = fault
    line = next(lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in lines)
    raise VitacError(f"{path}, line {line}: {reason}")


def parse_options(section: type[S], options: Mapping[str, Any], owner: str) -> S:
    """A driver's own options, checked as the rest of the file is. `owner` is the device's key."""
    try:
        return section.model_validate(options)
    except ValidationError as invalid:
        raise VitacError(f"{owner}.options: {describe_fault(section, invalid)[1]}") from None


def _slips_of_unit(rig: Rig) -> Iterator[tuple[Place, str]]:
    """Values so large that they can only be millimetres or milliseconds."""
    bounded: list[tuple[Place, float, float]] = [
        (("arm", "flange_T_tool"), math.hypot(*rig.arm.flange_T_tool.translation), 2),
        (("gripper", "max_width_m"), rig.gripper.max_width_m, 1),
        (("limits", "gripper_max_m"), rig.limits.gripper_max_m, 1),
        (("limits", "step_m"), rig.limits.step_m, 1),
        (("limits", "workspace_min_m"), math.hypot(*rig.limits.workspace_min_m), 20),
        (("limits", "workspace_max_m"), math.hypot(*rig.limits.workspace_max_m), 20),
    ]
    for role, stream in rig.streams.items():
        if pose := stream.parent_T_camera:
            bounded.append(
                (("streams", role, "parent_T_camera"), math.hypot(*pose.translation), 15)
            )
        bounded.append((("streams", role, "tolerance_s"), stream.tolerance_s or 0, 5))
    for place, size, most in bounded:
        if size > most:
            unit = "seconds" if place[-1] == "tolerance_s" else "metres"
            yield place, f"{'.'.join(map(str, place))} is in {unit}, so it cannot be {size:g}"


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
