"""Reads a LeRobot v2.x or v3.0 data set, as lerobot and other tools write them."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from vitac_wm.episodes import codec
from vitac_wm.episodes.formats.lerobot import layout
from vitac_wm.episodes.formats.video_reading import timed_frames
from vitac_wm.errors import VitacError, unknown
from vitac_wm.rig.faults import first_fault

VERSIONS = ("v2.0", "v2.1", "v3.0")
IMAGES_PER_BATCH = 16


class Feature(BaseModel):
    dtype: str
    shape: list[int] = []
    names: list[Any] | dict[str, Any] | None = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def is_picture(self) -> bool:
        return self.dtype in ("video", "image")

    @property
    def is_depth(self) -> bool:
        info = self.info or self.video_info or {}
        return bool(info.get("video.is_depth_map") or info.get("is_depth_map"))

    @property
    def element_names(self) -> list[str]:
        """Names come as a list, or as lists under headings. Without them, they are positions."""
        groups = self.names.values() if isinstance(self.names, dict) else self.names or ()
        names = [
            str(n) for group in groups for n in (group if isinstance(group, list) else [group])
        ]
        length = self.shape[0] if self.shape else 1
        return names if len(names) == length else [str(n) for n in range(min(length, 1000))]


class Info(BaseModel):
    codebase_version: str
    fps: float = Field(ge=1, le=1000)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    robot_type: str | None = None
    chunks_size: PositiveInt = layout.FILES_PER_CHUNK


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise VitacError(f"the LeRobot set lacks {path}")
    try:
        yield
    except ValidationError as invalid:
        raise VitacError(f"{path}: {first_fault(invalid)}") from None
    except KeyError as error:
        raise VitacError(f"{path} lacks {error}, which a LeRobot set needs") from None
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise VitacError(f"{path} is damaged, or was not fully downloaded ({reason})") from None


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]


def _decode_picture(name: str, data: bytes) -> np.ndarray:
    fields = codec.header(0, ""), "", np.frombuffer(data, np.uint8)
    message = codec.serialise(codec.COMPRESSED_IMAGE, *fields)
    return codec.decode_image(codec.Message(name, codec.COMPRESSED_IMAGE, message, 0))


class LeRobotSet:
    def __init__(self, root: Path) -> None:
        self.root = root
        with _reading(path := root / layout.INFO):
            info = json.loads(path.read_text("utf-8-sig"))
            if (version := str(info["codebase_version"])) not in VERSIONS:
                raise unknown("LeRobot version", version, VERSIONS)
            self.info = Info.model_validate(info)
        self._is_v3 = version == "v3.0"
        self.tasks = self._read_tasks()
        self.episodes = self._read_episodes()
        if not self.episodes:
            raise VitacError(f"the LeRobot set at {root} lists no episodes")

    def _read_tasks(self) -> dict[int, str]:
        with _reading(path := self.root / f"meta/tasks.{'parquet' if self._is_v3 else 'jsonl'}"):
            rows = pq.read_table(path).to_pylist() if self._is_v3 else _lines(path)
            return {
                int(row["task_index"]): str(row["task" if "task" in row else "__index_level_0__"])
                for row in rows
            }

    def _read_episodes(self) -> dict[int, dict[str, Any]]:
        if not self._is_v3:
            with _reading(path := self.root / "meta/episodes.jsonl"):
                return {int(row["episode_index"]): row for row in _lines(path)}
        episodes = {}
        for path in sorted(self.root.glob("meta/episodes/*/[!.]*.parquet")):
            with _reading(path):
                names = [n for n in pq.read_schema(path).names if not n.startswith("stats/")]
                for row in pq.read_table(path, columns=names).to_pylist():
                    spelt = {re.sub("^data_", "data/", name): value for name, value in row.items()}
                    episodes[int(row["episode_index"])] = spelt
        return episodes

    def path(self, episode: int, video_key: str | None = None) -> Path:
        """Of an episode's table, or of one of its videos."""
        template = (self.info.video_path or "") if video_key else self.info.data_path
        folder, row = f"videos/{video_key}" if video_key else "data", self.episodes[episode]
        numbers = {"episode_index": episode, "episode_chunk": episode // self.info.chunks_size}

        # Not str.format, which would let a template reach into Python objects.
        def fill(field: re.Match[str]) -> str:
            if field[1] == "video_key":
                return video_key or ""
            number = numbers[field[1]] if field[1] in numbers else row[f"{folder}/{field[1]}"]
            return str(int(number)).zfill(int(field[2] or 0))

        with _reading(self.root / "meta"):
            return self._inside(re.sub(r"\{(\w+)(?::0(\d)d)?\}", fill, template))

    def _inside(self, relative: str) -> Path:
        if Path(relative).is_absolute() or ".." in Path(relative).parts:
            raise VitacError(f"the file {relative!r} must lie inside the set at {self.root}")
        return self.root / relative

    def _batches(self, episode: int, columns: list[str], size: int) -> Iterator[pa.RecordBatch]:
        table = ds.dataset(self.path(episode), format="parquet")
        return table.to_batches(
            columns=[name for name in columns if name in table.schema.names],
            filter=ds.field("episode_index") == episode if self._is_v3 else None,
            batch_size=size,
            batch_readahead=0,
            use_threads=False,
        )

    def columns(self, episode: int) -> dict[str, np.ndarray]:
        """The episode's numbers, each feature as (rows, values)."""
        numeric = [
            key
            for key, feature in self.info.features.items()
            if feature.dtype.startswith(("float", "int", "uint", "bool")) and len(feature.shape) < 2
        ]
        with _reading(path := self.path(episode)):
            names = list(dict.fromkeys([*numeric, "timestamp", "task_index"]))
            batches = list(self._batches(episode, names, 1 << 16))
            rows = sum(map(len, batches))
            listed = int(self.episodes[episode].get("length", rows))
            if not rows or rows != listed:
                raise VitacError(f"{path} has {rows} of episode {episode}'s {listed} rows")
            table = pa.Table.from_batches(batches).to_pydict()
            return {key: np.array(table[key], float).reshape(listed, -1) for key in table}

    def steps_of_rows(self, episode: int, columns: dict[str, np.ndarray]) -> np.ndarray:
        """Each row's place in time, counted in frames from the first row."""
        with _reading(path := self.path(episode)):
            frames = columns["timestamp"][:, 0] * self.info.fps
        frames = frames - frames[0]
        jumps = np.diff(frames)
        if (abs(jumps - 1) < 0.5).all():
            return np.arange(len(frames))
        if (jumps > 0.5).all() and (abs(frames - frames.round()) < 0.1).all():
            return frames.round().astype(int)
        raise VitacError(f"{path}: episode {episode}'s timestamps do not fit {self.info.fps:g} fps")

    def pictures(
        self, episode: int, key: str, first_s: float, steps: np.ndarray
    ) -> Iterator[np.ndarray]:
        """One RGB image for each row. `first_s` is the first row's timestamp."""
        if self.info.features[key].dtype == "image":
            return self._images(episode, key)
        return self._video(episode, key, first_s, steps)

    def _images(self, episode: int, key: str) -> Iterator[np.ndarray]:
        with _reading(path := self.path(episode)):
            for batch in self._batches(episode, [key], IMAGES_PER_BATCH):
                for cell in batch[key].to_pylist():
                    if isinstance(cell, dict):
                        cell = cell["bytes"] or self._inside(cell["path"]).read_bytes()
                    yield _decode_picture(f"{key} in {path}", cell)

    def _video(
        self, episode: int, key: str, first_s: float, steps: np.ndarray
    ) -> Iterator[np.ndarray]:
        path, fps = self.path(episode, key), self.info.fps
        # Some writers stamp a row with the end of its frame, so that the first is one period in.
        start_s = first_s if first_s * fps > 1.5 else 0.0
        start_s += float(self.episodes[episode].get(f"videos/{key}/from_timestamp") or 0)
        frames = timed_frames(path, start_s - 0.5 / fps)
        for step in steps:
            due = ((t, image) for t, image in frames if (t - start_s) * fps > step - 0.5)
            time_s, image = next(due, (np.inf, None))
            if image is None or (time_s - start_s) * fps > step + 0.5:
                raise VitacError(f"{path} has no frame at {start_s + step / fps:.3f} s")
            yield image
