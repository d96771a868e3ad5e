"""The files that Fast DDS keeps in shared memory, which a killed process leaves behind."""

import fcntl
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")
FILE_NAME = re.compile(r"(?:sem\.)?(fast(?:dds|rtps)_[0-9a-z]+)(?:_el|_sl|_mutex)?")


def free_abandoned_shared_memory() -> None:
    """Fast DDS's owner of a segment or port holds a lock beside it, and its peers map it."""
    families = defaultdict(list)
    for path in SHARED_MEMORY.iterdir():
        if known := FILE_NAME.fullmatch(path.name):
            families[known[1]].append(path)
    unowned = [n for n in families if not (_is_locked(f"{n}_el") or _is_locked(f"{n}_sl"))]
    mapped = _mapped_files() if unowned else set()
    for name in unowned:
        with suppress(OSError):
            files = {(file.st_dev, file.st_ino) for file in map(Path.stat, families[name])}
            # A port's name will be used again, and those who map it must then find the same one.
            is_dead_segment = "port" not in name and SHARED_MEMORY / f"{name}_el" in families[name]
            if is_dead_segment or not files & mapped:
                for path in families[name]:
                    path.unlink(missing_ok=True)


def _is_locked(name: str) -> bool:
    try:
        with (SHARED_MEMORY / name).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _mapped_files() -> set[tuple[int, int]]:
    """Device and inode of the shared memory that this user's processes have mapped."""
    mapped = set()
    for process in Path("/proc").iterdir():
        with suppress(OSError):
            for line in (process / "maps").read_bytes().splitlines():
                if b" /dev/shm/" in line:
                    device, inode = line.split()[3:5]
                    major, minor = (int(part, 16) for part in device.split(b":"))
                    mapped.add((os.makedev(major, minor), int(inode)))
    return mapped


def segment_bytes(publisher_id: bytes) -> int | None:
    """The size of a Fast DDS publisher's shared memory, if it is this user's, on this computer."""
    # Its id holds the low half of its process's id.
    low_half = int.from_bytes(publisher_id[4:6], "little")
    for process in Path("/proc").glob("[0-9]*"):
        if int(process.name) & 0xFFFF == low_half:
            with suppress(OSError):
                for descriptor in (process / "fd").iterdir():
                    # It holds a lock beside the segment that is its own.
                    name = str(descriptor.readlink())
                    if own := re.fullmatch(r"(/dev/shm/fast(dds|rtps)_[0-9a-f]+)_el", name):
                        return Path(own[1]).stat().st_size
    return None
