"""Writes a LeRobot data set of either version, one episode at a time."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vitac_wm.episodes.formats.lerobot import layout, stats
from vitac_wm.episodes.formats.lerobot.video_writing import VideoFormat, VideoWriter

EPISODES_PER_TABLE = 100
SCALARS = {
    layout.IMAGINED: "int64",
    "timestamp": "float32",
    **dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), "int64"),
}
# lerobot finds a task's text in the pandas index; without this it gets the row number.
TASK_AS_PANDAS_INDEX = {
    "index_columns": ["task"],
    "columns": [
        {"name": n, "field_name": n, "pandas_type": p, "numpy_type": t, "metadata": None}
        for n, p, t in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class Row(NamedTuple):
    """One frame, by feature name."""

    images: dict[str, np.ndarray]
    vectors: dict[str, np.ndarray]


class DatasetWriter:
    """Each episode gets files of its own, so no video offset can drift from its rows."""

    def __init__(
        self,
        root: Path,
        version: str,
        fps: int,
        videos: Mapping[str, VideoFormat],
        vectors: Mapping[str, Sequence[str]],
    ) -> None:
        self.root, self.version, self.fps = root, version, fps
        self.episodes = self.frames = 0
        self._videos, self._vectors = videos, vectors
        self._tasks: dict[str, int] = {}
        self._histograms = {key: np.zeros((3, 256), np.int64) for key in videos}
        self._episode_rows: list[dict[str, Any]] = []
        (root / "meta").mkdir()
        # The whole set's quantiles need every value, so these wait on disk, a file a dimension.
        self._spool = tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True)

    def add_episode(self, rows: Iterable[Row], task: str, imagined: bool) -> dict[str, np.ndarray]:
        """Returns the episode's columns as written."""
        histograms = {key: np.zeros((3, 256), np.int64) for key in self._videos}
        vectors = []
        with ExitStack() as stack:
            writers = {
                key: stack.enter_context(VideoWriter(self._path(layout.VIDEO_PATH, key), video))
                for key, video in self._videos.items()
            }
            for row in rows:
                vectors.append(row.vectors)
                for key, writer in writers.items():
                    writer.add(row.images[key])
                    histograms[key] += stats.histogram(row.images[key])
        length, frame = len(vectors), np.arange(len(vectors))
        scalars = {
            layout.IMAGINED: imagined,
            "timestamp": frame / self.fps,
            "frame_index": frame,
            "episode_index": self.episodes,
            "index": self.frames + frame,
            "task_index": self._tasks.setdefault(task, len(self._tasks)),
        }
        columns = {key: np.array([v[key] for v in vectors], np.float32) for key in self._vectors}
        columns |= {key: np.full(length, scalars[key], dtype) for key, dtype in SCALARS.items()}
        table = pa.table({key: _arrow(values) for key, values in columns.items()})
        _write_table(table, self._path(layout.DATA_PATH))
        self._describe(task, length, self._tally(columns, histograms, length))
        self.episodes += 1
        self.frames += length
        return columns

    def finish(self, robot_type: str) -> None:
        features = {key: video.feature() for key, video in self._videos.items()}
        for key, names in self._vectors.items():
            features[key] = {"dtype": "float32", "shape": [len(names)], "names": list(names)}
        features |= {key: {"dtype": d, "shape": [1], "names": None} for key, d in SCALARS.items()}
        info = {
            "codebase_version": self.version,
            "robot_type": robot_type,
            "fps": self.fps,
            "total_episodes": self.episodes,
            "total_frames": self.frames,
            "total_tasks": len(self._tasks),
            "chunks_size": layout.FILES_PER_CHUNK,
            "splits": {"train": f"0:{self.episodes}"},
            "data_path": layout.DATA_PATH[self.version],
            "video_path": layout.VIDEO_PATH[self.version] if self._videos else None,
            "features": features,
        }
        tasks = [{"task_index": index, "task": task} for task, index in self._tasks.items()]
        if self.version == "v2.1":
            info["total_videos"] = self.episodes * len(self._videos)
            info["total_chunks"] = -(-self.episodes // layout.FILES_PER_CHUNK)
            self._append_lines("tasks", *tasks)
        else:
            info |= {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}
            pandas = {"pandas": json.dumps(TASK_AS_PANDAS_INDEX)}
            _write_table(
                pa.Table.from_pylist(tasks, metadata=pandas), self.root / "meta/tasks.parquet"
            )
            self._write_episode_rows()
            (self.root / "meta/stats.json").write_text(json.dumps(self._whole_stats(features)))
        self._spool.cleanup()
        (self.root / layout.INFO).write_text(json.dumps(info, indent=2))

    def _path(self, templates: Mapping[str, str], video_key: str = "") -> Path:
        chunk, file = divmod(self.episodes, layout.FILES_PER_CHUNK)
        place = {"episode_chunk": chunk, "episode_index": self.episodes, "video_key": video_key}
        return self.root / templates[self.version].format(
            chunk_index=chunk, file_index=file, **place
        )

    def _spooled(self, key: str, dimension: int) -> Path:
        return Path(self._spool.name, f"{key}.{dimension}")

    def _tally(
        self, columns: Mapping[str, np.ndarray], histograms: Mapping[str, np.ndarray], length: int
    ) -> dict[str, stats.Stats]:
        """Adds an episode to the whole set's statistics, and returns its own."""
        own = {}
        for key, counts in histograms.items():
            self._histograms[key] += counts
            own[key] = stats.image_stats(counts, length)
        for key, values in columns.items():
            dimensions = values.reshape(length, -1).T.astype(float)
            own[key] = stats.column_stats(dimensions)
            for index, dimension in enumerate(dimensions):
                with self._spooled(key, index).open("ab") as file:
                    file.write(dimension.tobytes())
        return own

    def _whole_stats(self, features: Mapping[str, Any]) -> dict[str, stats.Stats]:
        def dimensions(key: str) -> Iterator[np.ndarray]:
            return (np.fromfile(self._spooled(key, d)) for d in range(features[key]["shape"][0]))

        whole = {key: stats.image_stats(h, self.frames) for key, h in self._histograms.items()}
        return whole | {
            key: stats.column_stats(dimensions(key)) for key in (*self._vectors, *SCALARS)
        }

    def _describe(self, task: str, length: int, own: Mapping[str, stats.Stats]) -> None:
        row = {"episode_index": self.episodes, "tasks": [task], "length": length}
        if self.version == "v2.1":
            basic = {key: {name: s[name] for name in stats.BASIC} for key, s in own.items()}
            self._append_lines("episodes", row)
            self._append_lines("episodes_stats", {"episode_index": self.episodes, "stats": basic})
            return
        if len(self._episode_rows) == EPISODES_PER_TABLE:
            self._write_episode_rows()
        row |= {"dataset_from_index": self.frames, "dataset_to_index": self.frames + length}
        for folder in ("data", *(f"videos/{key}" for key in self._videos)):
            row |= _place(folder, self.episodes)
        for key in self._videos:
            row[f"videos/{key}/from_timestamp"] = 0.0
            row[f"videos/{key}/to_timestamp"] = length / self.fps
        row |= {f"stats/{key}/{name}": value for key, s in own.items() for name, value in s.items()}
        self._episode_rows.append(
            row | _place("meta/episodes", self.episodes // EPISODES_PER_TABLE)
        )

    def _write_episode_rows(self) -> None:
        rows, self._episode_rows = self._episode_rows, []
        chunk, file = (rows[0][f"meta/episodes/{part}_index"] for part in ("chunk", "file"))
        path = self.root / f"meta/episodes/chunk-{chunk:03d}/file-{file:03d}.parquet"
        _write_table(pa.Table.from_pylist(rows), path)

    def _append_lines(self, name: str, *records: Mapping[str, Any]) -> None:
        with (self.root / "meta" / f"{name}.jsonl").open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)


def _place(folder: str, number: int) -> dict[str, int]:
    chunk, file = divmod(number, layout.FILES_PER_CHUNK)
    return {f"{folder}/chunk_index": chunk, f"{folder}/file_index": file}


def _arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])


def _write_table(table: pa.Table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
