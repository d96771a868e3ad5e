"""A LeRobot data set into episodes: our own exports whole, and others as far as they say."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from vitac_wm.episodes.contact import reference_attachments
from vitac_wm.episodes.formats.destination import Planned, import_each, stable_id
from vitac_wm.episodes.formats.lerobot import layout, originals
from vitac_wm.episodes.formats.lerobot.meaning import Picture, Vectors, picture_roles
from vitac_wm.episodes.formats.lerobot.reading import LeRobotSet
from vitac_wm.episodes.header import MAX_EPISODE_S, Header, Outcome
from vitac_wm.episodes.steps import Observation, Step
from vitac_wm.episodes.writer import write_episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import size_of
from vitac_wm.progress import say
from vitac_wm.rig import Rig, standard_rig

SUCCESS = "next.success"


def is_lerobot(path: str | Path) -> bool:
    return (Path(path) / layout.INFO).is_file()


def import_lerobot(
    source: str | Path, out: str | Path, rig: Rig | None = None, task: str | None = None
) -> list[Path]:
    """`rig` says what another lab's features mean. `task` defaults to the folder's name."""
    importer = _Importer(LeRobotSet(Path(source)), rig or Rig(), task)
    return import_each(out, sorted(importer.source.episodes), importer.plan)


class _Importer:
    def __init__(self, source: LeRobotSet, rig: Rig, task: str | None) -> None:
        self.source, self._rig, self._task = source, rig, task
        self._name = source.root.resolve().name
        self._keys = []
        for key, feature in source.info.features.items():
            if not feature.is_picture or key == layout.TILED_TOUCH:
                continue
            if feature.is_depth:
                say(f"left out {key}, which is depth")
            elif feature.dtype == "video" and not self._has_files(key):
                say(f"left out {key}, which has no video files")
            else:
                self._keys.append(key)
        self._pictures = picture_roles(self._keys, rig)

    def _has_files(self, key: str) -> bool:
        return any(self.source.path(index, key).is_file() for index in self.source.episodes)

    @cached_property
    def _vectors(self) -> Vectors:
        vectors = Vectors(self.source.info.features, self._rig)
        for note in vectors.notes():
            say(note)
        return vectors

    def plan(self, index: int) -> Planned:
        columns = self.source.columns(index)
        places = self.source.steps_of_rows(index, columns)
        if places[-1] > MAX_EPISODE_S * self.source.info.fps:
            raise VitacError(f"episode {index} lasts over the limit of {MAX_EPISODE_S} s")
        original = originals.read_original(self.source.root, index)
        if original and original.digest != originals.digest(columns):
            say(f"episode {index} was changed after its export; importing its rows as they are now")
            original = None
        pictures = picture_roles(self._keys, original.header.rig) if original else self._pictures
        first_s = columns["timestamp"][0, 0]
        rests = {
            r: self.source.pictures(index, p.key, first_s, places) for r, p in pictures.items()
        }
        firsts = {role: next(images) for role, images in rests.items()}
        attachments, complete = {}, not original or original.complete
        outcome: Outcome | None
        if original:
            steps, outcome = [values.step() for values in original.steps], original.outcome
            header, has_gripper = original.header, original.header.rig.gripper.state is not None
            attachments = reference_attachments(originals.read_references(self.source.root, index))
        else:
            steps, has_gripper = self._steps(columns, places), self._vectors.has_gripper
            header = self._header(index, columns, firsts)
            # Many sets never set the flag, so its absence is no failure.
            outcome = "success" if (columns.get(SUCCESS, np.zeros(1)) > 0).any() else None
        rig = _stored_rig(header.rig, self.source.info.fps, pictures, firsts, steps, has_gripper)
        origin = header.origin or f"LeRobot {self._name}, episode {index}"
        changes = {"rig": rig, "origin": origin, "task": self._task or header.task}
        header = header.model_copy(update=changes)

        def write(folder: Path, name: str) -> Path:
            streams = {role: chain([firsts[role]], rest) for role, rest in rests.items()}
            whole = _with_images(steps, set(places.tolist()), streams)
            return write_episode(folder, header, whole, outcome, name, attachments, complete)

        return Planned(header, f"{header.task}-{index:06d}", write)

    def _steps(self, columns: Mapping[str, np.ndarray], places: np.ndarray) -> list[Step]:
        """A row's action belongs to the step after it. A row that is missing is a gap."""
        rows = dict(zip(places.tolist(), self._vectors.read(columns), strict=True))
        return [
            Step(
                Observation({}, rows.get(step, (None, None))[0]),
                applied=rows.get(step - 1, (None, None))[1],
            )
            for step in range(places[-1] + 1)
        ]

    def _header(
        self, index: int, columns: Mapping[str, np.ndarray], firsts: Mapping[str, np.ndarray]
    ) -> Header:
        content = [columns[key] for key in sorted(columns)]
        task_index = columns.get("task_index", np.zeros((1, 1)))[0, 0]
        instruction = self.source.tasks.get(task_index, "")
        return Header(
            id=stable_id(
                str(index), instruction, *(a.tobytes() for a in (*content, *firsts.values()))
            ),
            rig=self._rig.model_copy(update={"name": self.source.info.robot_type or "lerobot"}),
            task=self._name,
            instruction=instruction,
            source="imagined" if columns.get(layout.IMAGINED, np.zeros(1)).any() else "import",
        )


def _with_images(
    steps: Sequence[Step], pictured: set[int], streams: Mapping[str, Iterator[np.ndarray]]
) -> Iterator[Step]:
    for index, step in enumerate(steps):
        images = {role: next(frames) for role, frames in streams.items() if index in pictured}
        yield replace(step, observation=replace(step.observation, images=images))


def _stored_rig(
    given: Rig,
    fps: float,
    pictures: Mapping[str, Picture],
    firsts: Mapping[str, np.ndarray],
    steps: Sequence[Step],
    has_gripper: bool,
) -> Rig:
    """The given robot on standard topics: rows are aligned, so its latencies no longer apply."""
    states = [step.observation.state for step in steps if step.observation.state]
    if not states and not pictures:
        raise VitacError("the set has neither images nor a robot state with known names")
    rig = standard_rig(given.name, fps, {r: size_of(i) for r, i in firsts.items()}).model_dump()
    arm: dict[str, Any] = given.arm.model_dump()
    for part, field in (("pose", "base_T_tool"), ("joints", "joints"), ("wrench", "wrench")):
        known = [getattr(state, field) is not None for state in states]
        arm[part] = rig["arm"][part] | {"required": all(known)} if any(known) else None
    gripper: dict[str, Any] = {"max_width_m": given.gripper.max_width_m}
    gripper["state"] = rig["gripper"]["state"] if states and has_gripper else None
    for role, stream in rig["streams"].items():
        stream["kind"] = pictures[role].kind
        if was := given.streams.get(role):
            stream |= was.model_dump(include={"parent", "parent_T_camera"})
            if was.size == stream["size"] and not was.store.crop:
                stream["intrinsics"] = was.intrinsics
    kept = given.model_dump(include={"limits", "tasks"})
    return Rig.model_validate(rig | kept | {"arm": arm, "gripper": gripper})
