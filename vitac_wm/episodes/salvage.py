"""Turns what a killed recorder left into episodes, marked incomplete."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from mcap.opcode import Opcode

from vitac_wm.episodes import codec
from vitac_wm.episodes.align import LOSS_TOPIC
from vitac_wm.episodes.contents import Contents, attachment_of, open_contents
from vitac_wm.episodes.header import Header, Summary
from vitac_wm.episodes.labels import move_to_trash
from vitac_wm.episodes.reader import UnreadableEpisode, read_description
from vitac_wm.episodes.records import Damage, McapFile
from vitac_wm.episodes.writer import OPEN_SUFFIX, EpisodeWriter, episode_path
from vitac_wm.errors import VitacError
from vitac_wm.files import locked_folder, sync_path, visible_files
from vitac_wm.progress import say
from vitac_wm.rig import channels

WORK_FOLDER = ".salvaging"
# A writer locks its file just after making it, so a new and empty one may yet be live.
EMPTY_IS_ABANDONED_AFTER_S = 60


def open_files(folder: str | Path) -> list[Path]:
    """The unfinished episodes, live or abandoned, at any depth outside hidden folders."""
    return visible_files(Path(folder), f"*.mcap*{OPEN_SUFFIX}") if Path(folder).is_dir() else []


def is_abandoned(path: Path) -> bool:
    with _if_abandoned(path) as file:
        return file is not None


def salvage_folder(folder: str | Path) -> list[Path]:
    """Recovers the abandoned episodes in a folder and below, says so, and returns them.

    Live ones are left alone. A file with any byte that could not be recovered stays whole in the
    trash. One that cannot be salvaged here, as on a full or read-only disk, stays where it is.
    """
    salvaged = []
    for path in open_files(folder):
        try:
            if episode := salvage_file(path):
                salvaged.append(episode)
        except (OSError, VitacError) as error:
            say(f"{path} is an unfinished episode, and could not be salvaged: {error}")
    return salvaged


def salvage_file(path: Path) -> Path | None:
    """None if the file is live, was salvaged by someone else, or holds nothing to recover."""
    with _if_abandoned(path) as file:
        if file is None:
            return None
        with own_turn(path.parent):
            return _salvage(path, Contents(McapFile(file))) if _still_at(path, file) else None


@contextmanager
def _if_abandoned(path: Path) -> Iterator[BinaryIO | None]:
    """The lock is a shared one, so that another salvager is not mistaken for a recorder."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        yield None
        return
    with file:
        status = os.fstat(file.fileno())
        live = not status.st_size and time.time() - status.st_mtime < EMPTY_IS_ABANDONED_AFTER_S
        try:
            if not live:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            live = True
        yield file if not live and _still_at(path, file) else None


def _still_at(path: Path, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def own_turn(folder: Path) -> AbstractContextManager[None]:
    """Salvage and import take turns in a folder."""
    return locked_folder(folder, lambda: say(f"waiting for another salvage or import in {folder}"))


def _salvage(path: Path, contents: Contents) -> Path | None:
    shutil.rmtree(path.parent / WORK_FOLDER, ignore_errors=True)  # a killed salvage's
    try:
        header, summary = read_description(contents, path)
    except UnreadableEpisode:
        say(f"{path} was abandoned without a readable header; kept as {move_to_trash(path)}")
        return None
    if header.source == "import" or header.origin:
        # Half an episode would pass for the whole when the import is resumed.
        raise VitacError("it is from an interrupted import, so run that import again")
    target = _free_name(path, header)
    if target.exists():
        say(f"{target} has this episode already; its open file is kept as {move_to_trash(path)}")
        return target
    if summary and not any(isinstance(record, Damage) for record in contents.file.records()):
        os.fsync(contents.file.fileno())
        path.rename(target)
        sync_path(path.parent)
        say(f"salvaged all of {target}")
        return target
    if not _copy(contents, header, summary, target):
        say(f"{path} was abandoned without a whole message; kept as {move_to_trash(path)}")
        return None
    if contents.nameless or any(damage.end > damage.start for damage in contents.damage):
        say(f"salvaged {target}, marked incomplete; the original is kept as {move_to_trash(path)}")
    else:
        path.unlink()
        say(f"salvaged {target}, marked incomplete")
    return target


def _free_name(path: Path, header: Header) -> Path:
    """The name that it was to have, or the first like it that no other episode has taken."""
    stem = path.name.partition(".mcap")[0]
    names = (episode_path(path.parent, f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(name for name in names if not name.exists() or _id_of(name) == header.id)


def _id_of(path: Path) -> str | None:
    try:
        with open_contents(path) as contents:
            return read_description(contents, path)[0].id
    except VitacError:
        return None


def _copy(contents: Contents, header: Header, summary: Summary | None, target: Path) -> bool:
    """Written out of sight and then moved, so that being killed leaves nothing half-made."""
    work = target.parent / WORK_FOLDER
    try:
        with EpisodeWriter(work, header, target.stem) as writer:
            for record in contents.indexed(Opcode.ATTACHMENT):
                writer.attach(*attachment_of(record))
            if not _copy_messages(contents, writer):
                return False
            problems = ["salvaged after its recorder stopped without finishing it"]
            problems += [f"its open file was {d}" for d in contents.damage if not d.cut_short]
            if contents.nameless:
                problems.append(f"{contents.nameless.total()} messages lost their topic's name")
            finished = writer.finish(summary.outcome if summary else None, False, problems)
        finished.rename(target)
        sync_path(target.parent)
        return True
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _copy_messages(contents: Contents, writer: EpisodeWriter) -> bool:
    declared: set[str] = set()
    types = {channel.topic: codec.TYPES[channel.kind] for channel in channels(writer.header.rig)}
    marker = None  # written only between messages: an incomplete episode's end implies one
    for message in contents.messages():
        if message.topic == LOSS_TOPIC:
            marker = marker or message
            continue
        if message.type not in types.get(message.topic, (message.type,)):
            contents.nameless[0] += 1  # only a damaged declaration can say so
            continue
        if marker:
            writer.write(marker)
            marker = None
        if message.topic not in declared:
            topic = next(t for t in contents.topics.values() if t.name == message.topic)
            writer.declare(topic.name, topic.type, topic.info)
            declared.add(topic.name)
        writer.write(message)
    return bool(declared)
