"""A fitted judge, and its verdict on a rollout."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from vitac_wm.episodes import Step
from vitac_wm.episodes.labels import Verdict
from vitac_wm.errors import VitacError
from vitac_wm.imagination.judge import plausibility
from vitac_wm.imagination.judge.footage import STEPS_BETWEEN_CHECKS, Footage, Moment
from vitac_wm.imagination.judge.network import JudgeNetwork
from vitac_wm.model.config import StreamInput


class Accuracy(BaseModel):
    """On held-out episodes. The last two are shares of all of them."""

    episodes: int
    accuracy: float
    false_successes: float


class JudgeConfig(BaseModel):
    version: Literal[1] = 1
    model_digest: str = ""  # of the world model's weights that it was fitted with
    digest: str = ""  # of its own
    rate_hz: float
    streams: dict[str, StreamInput]
    tasks: list[str]
    threshold: float = 0.5
    limits: dict[str, float] = {}  # by plausibility check
    plausible_share: float = 1.0  # of the held-out successes that the model imagined whole
    held_out: dict[str, Accuracy] = {}  # `real` endings, and `imagined` ones of the same commands
    held_out_by_task: dict[str, Accuracy] = {}  # of real endings
    trained_on: list[str] = []  # episode ids, the held-out ones too


@dataclass
class Judge:
    config: JudgeConfig
    network: JudgeNetwork
    tables: plausibility.Tables

    def check_task(self, task: str) -> None:
        if task not in self.config.tasks:
            raise VitacError(
                f"the judge knows {', '.join(self.config.tasks)}, but not {task!r}; label episodes "
                "of it, and run `vitac judge MODEL DIR...`"
            )

    def examine(self, moments: Sequence[Moment], task: str) -> tuple[float, dict[str, np.ndarray]]:
        """The probability that the last moment is a success, and each check's doubts."""
        index = self.config.tasks.index(task)
        probabilities, agreement = self.network.read(moments, index)
        return float(probabilities[-1]), plausibility.doubts(self.tables, moments, agreement, index)

    def verdict(self, steps: Iterable[Step], task: str) -> Verdict:
        """A rollout that could not have happened is no success, however it ends."""
        self.check_task(task)
        observations = [step.observation for step in steps]
        if not all(
            np.isfinite(s.base_T_tool).all() and np.isfinite(s.gripper_m)
            for s in filter(None, (seen.state for seen in observations))
        ):
            reason = "implausible: the robot's state is not a number"
            return Verdict(outcome="failure", success_probability=0, plausible=False, reason=reason)
        footage = Footage(observations, {r: s.size for r, s in self.config.streams.items()})
        probability, doubts = self.examine(footage.checked(), task)
        complaints = []
        for check, doubt in doubts.items():
            if len(over := np.flatnonzero(doubt > self.config.limits.get(check, np.inf))):
                seen = footage.observations[-1 - (len(doubt) - 1 - over[0]) * STEPS_BETWEEN_CHECKS]
                complaints.append(f"{plausibility.complaint(check)} at {self._time(seen.step)}")
        succeeds, threshold = probability >= self.config.threshold, self.config.threshold
        reason = (
            f"the ending at {self._time(footage.observations[-1].step)} is {probability:.0%} "
            f"like a success, {'above' if succeeds else 'below'} the {threshold:.0%} needed"
        )
        return Verdict(
            outcome="success" if succeeds and not complaints else "failure",
            success_probability=probability,
            plausible=not complaints,
            reason=f"implausible: {', '.join(complaints)}; {reason}" if complaints else reason,
        )

    def _time(self, step: int) -> str:
        return f"{step / self.config.rate_hz:.1f} s"
