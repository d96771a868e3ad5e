"""The rig's end of the link to the world model. It sends steps at the model's sizes, publishes what
comes back, and saves it. The policy and the recorder never wait for it, nor it for the model.
"""

import math
import time
from collections import deque
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from rclpy.node import Node

from vitac_ros import topics
from vitac_ros.compare.archive import Archive
from vitac_ros.compare.link import LinkToModel
from vitac_ros.compare.outputs import Outputs
from vitac_ros.compare.packets import ModelStatus, Packet
from vitac_ros.compare.status import PACE_NEWS, CompareStatus, Pace
from vitac_ros.compare.trial import LiveTrial
from vitac_ros.intake import Intake, parse
from vitac_ros.live import LiveSteps
from vitac_ros.node import run, spin_once, stop_flag
from vitac_ros.outlet import Outlet
from vitac_ros.plans import Trial, decode_plan
from vitac_ros.status import RecorderStatus
from vitac_ros.triggers import serve
from vitac_wm.episodes import Observation, PolicyInfo, Step, codec
from vitac_wm.episodes.codec import Message
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import fit_image
from vitac_wm.policies.pauses import PLAN_TOPIC
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import SECOND_NS

POLL_S, REPORT_EVERY_S = 0.005, 0.1
STEPS_REMEMBERED = 30
# A plan of one step cannot be imagined before it happens.
GRACE_STEPS = 3
# So that a free frame is at hand when the real one comes.
FREE_LEAD_STEPS = 2


class Settings(BaseModel, extra="forbid"):
    out: Path
    task: str


class CompareNode:
    def __init__(self, node: Node, rig: Rig, settings: Settings) -> None:
        self._rig, self._task, self._live = rig, settings.task, LiveSteps(node, rig)
        self._hear = {
            rig.resolve(topics.POLICY_INFO): self._hear_policy,
            rig.resolve(topics.TRIAL): self._hear_trial,
            rig.resolve(PLAN_TOPIC): self._hear_plan,
        }
        self._intake, self._outlet = Intake(node, rig, self._hear), Outlet(node)
        self._link = LinkToModel(node, rig)
        self._outputs, self._recorder = Outputs(node, rig), RecorderStatus(node, rig)
        self.archive = Archive(settings.out, settings.task)
        self._reported = dict.fromkeys((topics.COMPARE_STATUS, topics.COMPARE_TABLE), "")
        for topic in self._reported:
            self._outlet.declare(rig.resolve(topic), codec.TEXT, latched=True)
        self._policy: PolicyInfo | None = None
        self._trial: LiveTrial | None = None
        self._ordered: Trial | None = None
        self._steps: deque[Step] = deque(maxlen=STEPS_REMEMBERED)
        self._awaited: dict[int, int] = {}  # by a plan's stamp: the step at which it is too late
        self._shadow: list[Step] = []
        self._reported_s = -math.inf
        self._pace: Pace = "starting"
        self._is_behind, self._shown = False, 0
        serve(node, topics.COMPARE_READY, self._check_ready)
        serve(node, topics.COMPARE_SAVED, self._check_saved)

    @property
    def _model(self) -> ModelStatus | None:
        return self._link.model

    def _check_ready(self) -> None:
        if self._pace != "on time":
            raise VitacError("no world-model node is ready")
        if not (self._policy and self._outputs.are_heard):
            raise VitacError("imagined frames do not reach the other nodes")

    def _awaits_verdict(self) -> bool:
        trial = self._trial.status if self._trial else None
        return bool(
            self._model and self._model.policy and trial and not (trial.verdict or trial.trouble)
        )

    def _check_saved(self) -> None:
        if self.archive.unsaved or (self._awaits_verdict() and self._pace != "silent"):
            raise VitacError("the last trial's imagined runs are not saved yet")

    def poll(self) -> None:
        for received in self._link.poll(self._policy):
            self._hear_back(*received)
        for step in self._live.poll():
            if self._model and not self._live.lacks(step.observation):
                self._steps.append(step := self._shrunk(step, self._model))
                self._link.send(Packet(kind="real"), [step])
        for message in self._intake.drain():
            self._hear[message.topic](message)
        now = self._rig.first_step_from(time.time_ns())
        if self._trial:
            self._follow(self._trial, now)
        if time.monotonic() - self._reported_s > REPORT_EVERY_S:
            self._report()

    def _shrunk(self, step: Step, model: ModelStatus) -> Step:
        seen = step.observation
        images = {
            r: fit_image(seen.images[r], s) for r, s in model.sizes.items() if r in seen.images
        }
        return replace(step, observation=replace(seen, images=images))

    def _hear_policy(self, message: Message) -> None:
        self._policy = parse(PolicyInfo, message)

    def _hear_trial(self, message: Message) -> None:
        if not (told := parse(Trial, message)):
            return
        if not self._trial or self._trial.told.first_ns != told.first_ns:
            if self._awaits_verdict():
                say("warning: the last trial has no imagined verdict; `vitac evaluate` can add it")
            self._trial = LiveTrial(self._trial.status.number + 1 if self._trial else 1, told)
        self._trial.hear(told)

    def _hear_plan(self, message: Message) -> None:
        after_ns, chunk = codec.stamp_ns(message.data), decode_plan(message)
        self._awaited[after_ns] = self._rig.first_step_from(after_ns) + len(chunk) + GRACE_STEPS
        if self._trial:
            self._trial.status.plans += 1
        steps = [Step(Observation({}, None), action) for action in chunk]
        told = self._trial.told if self._trial else None
        self._link.send(Packet(kind="plan", after_ns=after_ns, trial=told), steps)

    def _hear_back(self, packet: Packet, steps: list[Step], message: Message) -> None:
        trial = self._trial
        if packet.kind == "shadow":
            if self._awaited.pop(packet.after_ns, None):
                self._is_behind = False
            number = self._rig.first_step_from(packet.after_ns) + packet.ahead
            self._outputs.frames(topics.SHADOW, steps[0], number)
            self._shadow = [*self._shadow[: packet.ahead - 1], *steps]
            self._outputs.poses(self._shadow, packet.after_ns)
        elif packet.errors:
            if not (trial and trial.spans(packet.errors.time_ns)):
                return
            self._outputs.errors(packet.errors)
            if trial.note_errors(packet.errors):
                seconds = trial.status.surprises[-1].seconds
                say(f"surprise at {seconds:.1f} s: {packet.errors.reason}")
        elif trial and self._model and packet.after_ns == trial.told.first_ns:
            if packet.kind == "free":
                trial.keep_free(packet, message)
            elif packet.kind == "verdicts" and not trial.status.verdict:
                self._judged(trial, packet, self._model)

    def _judged(self, trial: LiveTrial, packet: Packet, model: ModelStatus) -> None:
        trial.note_verdicts(packet)
        if (status := trial.status).verdict:
            votes = ", ".join(verdict.outcome for verdict in status.verdicts)
            say(f"imagined verdict after {status.verdict_s:.1f} s: {status.verdict} ({votes})")
            trial.model = model.name
            self.archive.unsaved.append(trial)
        else:
            say(f"warning: this trial has no imagined verdict: {status.trouble}")

    def _follow(self, trial: LiveTrial, now: int) -> None:
        told, recorder = trial.told, self._recorder.own
        # Its latest word counts: after a stall, the first still names the episode before.
        if recorder.get("episode") and int(recorder["started_ns"]) <= told.first_ns:
            trial.path = Path(recorder["episode"])
            trial.status.episode = trial.path.name
        # Should this node lack the policy's first step, one just after it shows the same scene.
        soon = range(told.first_ns, told.first_ns + SECOND_NS // 4)
        firsts = (step for step in self._steps if step.observation.time_ns in soon)
        trial.first = trial.first or next(firsts, None)
        if trial.first and self._policy and told != self._ordered and not self._link.is_silent:
            self._ordered, paced = told, {"executed_steps": self._policy.executed_steps}
            order = Packet(kind="trial", after_ns=told.first_ns, trial=told, task=self._task)
            self._link.send(order.model_copy(update=paced), [trial.first])
        for after_ns in [ns for ns, too_late in self._awaited.items() if now > too_late]:
            del self._awaited[after_ns]
            trial.status.skipped += 1
            self._is_behind = True
        if told.running and now + FREE_LEAD_STEPS > self._shown:
            self._shown = now + FREE_LEAD_STEPS
            ahead = self._shown - self._rig.first_step_from(told.first_ns)
            for rollout, name in enumerate(topics.FREE):
                if step := trial.free_step(rollout, ahead):
                    self._outputs.frames(name, step, self._shown)

    def _report(self) -> None:
        self._reported_s = time.monotonic()
        before, self._pace = self._pace, self._present_pace()
        if self._pace != before and (
            self._pace == "silent" or "starting" not in (before, self._pace)
        ):
            say(PACE_NEWS[self._pace])
        if self._model and self._policy:
            self.archive.update(self._model.name, self._policy)
        status = CompareStatus(
            pace=self._pace,
            model=self._model,
            policy=self._policy.name if self._policy else "",
            trial=self._trial.status if self._trial else None,
        )
        for topic, news in zip(self._reported, (status, self.archive.table), strict=True):
            if (text := news.model_dump_json()) != self._reported[topic]:
                self._reported[topic] = text
                self._outlet.publish_text(self._rig.resolve(topic), text)

    def _present_pace(self) -> Pace:
        if self._link.is_silent:
            return "silent"
        if not (self._model and self._model.is_ready):
            return "starting"
        return "behind" if self._is_behind else "on time"


def main(node: Node, rig: Rig, fields: dict[str, Any]) -> None:
    stopping = stop_flag()
    compare = CompareNode(node, rig, Settings(**fields))
    with closing(compare.archive):
        while not stopping.is_set():
            compare.poll()
            spin_once(node, POLL_S)
    raise SystemExit


if __name__ == "__main__":
    run("compare", main)
