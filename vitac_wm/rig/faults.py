"""Says in a line what is wrong with a file that people write, and what is valid there."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig.schema import ROLE_PATTERN, TOPIC_PATTERN

MAX_JSON_BYTES = 5_000_000
Place = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

# Where pydantic's own words are a programmer's. By the kind of fault, or by the pattern.
_PLAINER = {
    "missing": "needs a value",
    "tuple_type": "needs a list, as in [1, 2]",
    "model_type": "needs keys with values",
    "dict_type": "needs keys with values",
    ROLE_PATTERN: "needs a role of lower-case letters, digits and _",
    TOPIC_PATTERN: "needs a ROS name, as in /camera/image_raw",
}


def read_json(model: type[M], path: Path) -> M:
    if not path.is_file():
        raise VitacError(f"no file at {path}")
    if path.stat().st_size > MAX_JSON_BYTES:
        raise VitacError(f"{path} is over the limit of {MAX_JSON_BYTES:,} bytes")
    try:
        return model.model_validate_json(path.read_text("utf-8-sig", "replace"))
    except ValidationError as invalid:
        raise VitacError(f"{path}: {describe_fault(model, invalid)[1]}") from None


def describe_fault(model: type[BaseModel], invalid: ValidationError) -> tuple[Place, str]:
    # A misspelt key also shows as a missing one; the misspelling is the cause.
    for fault in invalid.errors():
        if fault["type"] == "extra_forbidden":
            place = fault["loc"]
            return place, str(unknown("key", str(place[-1]), _keys_at(model, place[:-1])))
    return invalid.errors()[0]["loc"], first_fault(invalid)


def first_fault(invalid: ValidationError) -> str:
    fault = invalid.errors()[0]
    place = ".".join(str(part) for part in fault["loc"] if part != "[key]")
    reason = _PLAINER.get(fault.get("ctx", {}).get("pattern", fault["type"]), fault["msg"])
    if place and isinstance(fault["input"], str) and fault["type"] != "value_error":
        reason += f", not {fault['input'][:60]!r}"
    return f"{place}{': ' * bool(place)}{reason.removeprefix('Value error, ')}"


def _keys_at(model: type[BaseModel], place: Place) -> list[str]:
    names = (part for part in place if isinstance(part, str))
    for name in names:
        annotation = model.model_fields[name].annotation
        if get_origin(annotation) is dict:
            next(names)
        model = next(_models_in(annotation))
    return list(model.model_fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
