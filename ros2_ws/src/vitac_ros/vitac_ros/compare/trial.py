"""One live trial as the rig's computer knows it, with its free rollouts as they come back."""

import errno
import os
import tempfile
import time
import weakref
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel

from vitac_ros.compare import IMAGINED_FOLDER
from vitac_ros.compare.packets import PACKET, Packet, StepErrors, unpack
from vitac_ros.plans import Trial
from vitac_ros.topics import FREE
from vitac_wm.episodes import Episode, Outcome, Step
from vitac_wm.episodes.codec import Message
from vitac_wm.episodes.contact import episode_references
from vitac_wm.episodes.labels import Verdict
from vitac_wm.errors import VitacError
from vitac_wm.evaluation.agreement import majority
from vitac_wm.imagination.saving import write_imagined
from vitac_wm.rig.schema import SECOND_NS


class Surprise(BaseModel):
    seconds: float
    stream: str | None
    reason: str


class TrialStatus(BaseModel):
    number: int
    first_ns: int
    max_steps: int
    running: bool = True
    episode: str = ""  # its file's name
    plans: int = 0
    skipped: int = 0  # plans of which nothing was imagined in time
    surprises: list[Surprise] = []
    free_steps: list[int] = [0] * len(FREE)
    verdicts: list[Verdict] = []
    verdict: Outcome | None = None  # the majority's
    verdict_s: float | None = None  # when it came, from the trial's start
    ended_s: float | None = None
    trouble: str = ""  # why there is no verdict


class LiveTrial:
    """Free steps wait in a nameless file, since those of a large model outgrow memory."""

    def __init__(self, number: int, told: Trial) -> None:
        self.told = told
        self.status = TrialStatus(number=number, first_ns=told.first_ns, max_steps=told.max_steps)
        self.first: Step | None = None
        self.path: Path | None = None
        self.model = ""
        self._places: dict[tuple[int, int], tuple[int, int]] = {}
        self._was_surprised = False
        self._loss = "some imagined steps were lost on their way here"

    @cached_property
    def _file(self) -> BinaryIO:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def hear(self, told: Trial) -> None:
        if self.status.running and not told.running:
            self.status.running, self.status.ended_s = False, self._seconds(time.time_ns())
        self.told = told

    def _seconds(self, time_ns: int) -> float:
        return round((time_ns - self.told.first_ns) / SECOND_NS, 2)

    def spans(self, time_ns: int) -> bool:
        """After a stop the arm leaves the rest of its plan undone, which is no surprise."""
        ended_s = self.status.ended_s
        return time_ns > self.told.first_ns and (
            ended_s is None or self._seconds(time_ns) <= ended_s
        )

    def note_errors(self, step: StepErrors) -> bool:
        """Whether a new surprise begins with this step."""
        is_new = bool(step.reason) and not self._was_surprised
        self._was_surprised = bool(step.reason)
        if is_new:
            seconds = self._seconds(step.time_ns)
            surprise = Surprise(seconds=seconds, stream=step.stream, reason=step.reason)
            self.status.surprises.append(surprise)
        return is_new

    def keep_free(self, packet: Packet, message: Message) -> None:
        if packet.ahead > self.told.max_steps or (packet.rollout, packet.ahead) in self._places:
            return
        try:
            start = self._file.tell()
            if self._file.write(message.data) < len(message.data):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            self._loss = f"its imagined steps could not be kept: {error.strerror}"
        else:
            self._places[packet.rollout, packet.ahead] = len(message.data), start
            self.status.free_steps[packet.rollout] += 1

    def free_step(self, rollout: int, ahead: int) -> Step | None:
        if not (place := self._places.get((rollout, ahead))):
            return None
        return unpack(Message("", PACKET, os.pread(self._file.fileno(), *place), 0))[1][0]

    def note_verdicts(self, packet: Packet) -> None:
        status = self.status
        if packet.trouble or packet.steps != status.free_steps:
            status.trouble = packet.trouble or self._loss
        else:
            status.verdicts, status.verdict_s = packet.verdicts, self._seconds(time.time_ns())
            status.verdict = majority([verdict.outcome for verdict in packet.verdicts])

    def save(self) -> None:
        """The free rollouts, beside the real episode, once that is finished."""
        assert self.path
        real = Episode(self.path)
        if not real.header.policy:
            raise VitacError(f"{self.path} names no policy")
        policy = real.header.policy.model_copy(update={"pause_steps": self.told.pause_steps})
        references = episode_references(real, quiet=True)
        for rollout, verdict in enumerate(self.status.verdicts):
            steps = (self.free_step(rollout, n) for n in range(self.status.free_steps[rollout]))
            write_imagined(
                self.path.parent / IMAGINED_FOLDER,
                list(filter(None, steps)),
                verdict,
                parent=real.header,
                policy=policy,
                model=self.model,
                references=references,
            )
