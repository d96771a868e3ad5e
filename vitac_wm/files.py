"""Finds files, and writes them to be whole or absent whenever the program or the power stops."""

import fcntl
import fnmatch
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

Places = str | Path | Sequence[str | Path]


def listed(places: Places) -> list[str | Path]:
    """One place or several. A lone name must not be taken letter by letter."""
    return [places] if isinstance(places, str | Path) else list(places)


def visible_folders(top: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder at any depth, once, with its files' names. Links are followed.

    The trash and all else that is hidden are left out.
    """
    seen = set()
    for folder, inner, names in os.walk(top, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if name[0] != ".")
        yield folder, [name for name in names if name[0] != "."]


def visible_files(place: Path, pattern: str) -> list[Path]:
    """A file itself, or those in a folder's `visible_folders`."""
    if place.is_file():
        return [place]
    found = (
        Path(folder, name)
        for folder, names in visible_folders(place)
        for name in fnmatch.filter(names, pattern)
    )
    return sorted(filter(Path.is_file, found), key=lambda path: path.parts)


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync_path(path: Path) -> None:
    """Puts a file's content, or a folder's list of names, on the disk."""
    with _descriptor(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def locked_folder(folder: Path, before_waiting: Callable[[], None]) -> Iterator[None]:
    """Processes take turns. The lock ends with its process."""
    with _descriptor(folder) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            before_waiting()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.draft")
    try:
        with draft.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        sync_path(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
