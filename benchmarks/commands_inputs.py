"""The inputs of commands.py. Each is made when first needed, from a few twin episodes, and kept."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import cv2
from commands_peers import mcap_copy

from vitac_bringup.rigs import rig_file
from vitac_bringup.twin.simulate import simulate
from vitac_calibration.exchange import use_file, write_calib
from vitac_wm.episodes import Episode, EpisodeWriter, Header, Step, open_dataset, write_episode
from vitac_wm.episodes.formats.lerobot.exporting import export_lerobot
from vitac_wm.geometry.images import Size, fit_image, fit_intrinsics
from vitac_wm.progress import console
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Intrinsics

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from calibration_twin import write_rig, write_samples
from touch_samples import gel

SEED, RATE_HZ, TWIN_CAMERA = 450_000, 15, (96, 64)
# Thirty episodes then have just what `judge` and `surprise` need.
OUTCOMES = "success", "success", "failure"
BOARD_PICTURES = 15


class Shape(NamedTuple):
    episodes: int
    seconds: int
    camera: Size = TWIN_CAMERA


SHAPES = {
    "small": Shape(30, 1),
    "300-episodes": Shape(300, 1),
    "3000-episodes": Shape(3000, 1),
    "1-minute": Shape(1, 60),
    "10-minutes": Shape(1, 600),
    "720p": Shape(30, 1, (1280, 720)),
}


def growth(name: str, form: str, pieces: Callable[[int], int]) -> float:
    """How many times the pixels of the small input this one has."""
    if form == "board":
        return 1 if name == "small" else 4

    def pixels(shape: Shape) -> int:
        step = 2 * shape.camera[0] * shape.camera[1] + 2 * 48 * 64
        return step * pieces(RATE_HZ * shape.seconds) * (1 if form == "episode" else shape.episodes)

    return pixels(SHAPES[name]) / pixels(SHAPES["small"])


class Inputs:
    """One shape's inputs by form, as in `inputs["bags"]`. What a cell changes is in `scratch`."""

    def __init__(self, work: Path, name: str, scratch: Path) -> None:
        self._work, self._name, self._shape, self._scratch = work, name, SHAPES[name], scratch

    def __getitem__(self, form: str) -> Path:
        if form == "out":
            return self._scratch / "out"
        if form == "episode":
            return min(self["data"].iterdir())
        if form == "copy":
            return shutil.copytree(self["data"], self._scratch / "copy", copy_function=os.link)
        if form == "rig":
            return shutil.copytree(self["calibrated"], self._scratch / "rig") / "rig.yaml"
        if not (folder := self.place(form)).exists():
            shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
            draft.parent.mkdir(parents=True, exist_ok=True)
            getattr(self, f"_make_{form}")(draft)
            draft.rename(folder)
        return folder

    def place(self, form: str) -> Path:
        return self._work / self._name / form

    def _small(self, form: str) -> Path:
        return Inputs(self._work, "small", self._scratch)[form]

    def _make_twin(self, out: Path) -> None:
        simulate("cuboid", len(OUTCOMES), out, seed=SEED, workers=1)

    def _make_data(self, out: Path) -> None:
        """The twin's steps, forth and back. All but the first few episodes are copies."""
        originals = []
        for source, outcome in zip(open_dataset(self._small("twin")), OUTCOMES, strict=True):
            if len(originals) < self._shape.episodes:
                rig, said = self._rig(source.rig), source.header
                header = Header(
                    rig=rig, task=said.task, instruction=said.instruction, source="demonstration"
                )
                steps = self._steps(source, rig)
                path = write_episode(out, header, steps, outcome, None, source.attachments())
                originals.append(Episode(path))
        if copies := self._shape.episodes - len(originals):
            _write_copies(originals, copies, out)

    def _rig(self, twin: Rig) -> Rig:
        """Large cameras are stored as JPEG, as `vitac init` has it."""
        fields, size = twin.model_dump(), self._shape.camera
        fields["tasks"]["cuboid"]["time_limit_s"] = 1
        for role, stream in twin.streams.items():
            if stream.kind == "camera" and size != stream.size:
                lens = Intrinsics.of(
                    fit_intrinsics(stream.intrinsics.matrix, stream.size, size), []
                )
                changes = {"size": size, "intrinsics": lens, "store": {"jpeg_quality": 90}}
                fields["streams"][role] |= changes
        return Rig.model_validate(fields)

    def _steps(self, source: Episode, rig: Rig) -> Iterator[Step]:
        steps = list(source.steps())
        there_and_back = cycle([*steps[1:], *steps[-2:1:-1]])
        for step in islice(there_and_back, RATE_HZ * self._shape.seconds):
            images = {
                r: fit_image(i, rig.streams[r].size) for r, i in step.observation.images.items()
            }
            yield replace(step, observation=replace(step.observation, images=images))

    def _make_bags(self, out: Path) -> None:
        mcap_copy(str(self["data"]), str(out))

    def _make_lerobot(self, out: Path) -> None:
        export_lerobot(self["data"], out, include=["all"])

    def _make_board(self, out: Path) -> None:
        shrink = 2 if self._name == "small" else 1
        rig = write_rig(self._scratch / "board.yaml", ["wrist"], shrink=shrink)
        with console.capture():  # its advice on each pose
            write_samples(out, rig, "wrist", BOARD_PICTURES, SEED)

    def _make_calibrated(self, out: Path) -> None:
        out.mkdir()
        write_calib(out / "wrist.calib", "twin", "wrist")
        use_file(out / "wrist.calib", shutil.copy(rig_file("twin"), out / "rig.yaml"), "wrist")

    def _make_presses(self, out: Path) -> None:
        out.mkdir()
        cv2.imwrite(str(out / "background.png"), gel())
        for n in range(20):
            cv2.imwrite(str(out / f"{n}.png"), gel(40, (16 + 4 * (n % 5), 20 + 8 * (n // 5)), 8))


def _write_copies(originals: list[Episode], count: int, out: Path) -> None:
    """Each is received a nanosecond later, or as bags they would be imported only once."""
    loaded = [(episode, episode.attachments(), list(episode.messages())) for episode in originals]
    for later_ns, (episode, files, messages) in enumerate(islice(cycle(loaded), count), 1):
        with EpisodeWriter(out, episode.header.model_copy(update={"id": uuid4().hex})) as copy:
            copy.attach_files(files)
            for message in messages:
                copy.write(message._replace(received_ns=message.received_ns + later_ns))
            copy.finish(episode.outcome)
