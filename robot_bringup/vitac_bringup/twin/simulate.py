"""Twin episodes without ROS, on all cores. An episode depends only on its seed."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

import cv2
import numpy as np

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.expert import ScriptedPolicy, is_chosen
from vitac_bringup.twin.identity import digest
from vitac_bringup.twin.jobs import Job, plan_jobs
from vitac_bringup.twin.start import Start
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Episode, Header, Observation, PolicyInfo, Step, write_episode
from vitac_wm.episodes.contact import Reference, reference_attachments
from vitac_wm.episodes.labels import discard
from vitac_wm.episodes.salvage import salvage_folder
from vitac_wm.episodes.writer import episode_path
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import fit_image, size_of
from vitac_wm.policies import (
    REPLAY,
    SCRIPTED,
    ReplayPolicy,
    check_policy,
    load_policy,
    pause_steps_of,
    policy_info,
    policy_kind,
)
from vitac_wm.progress import say, track
from vitac_wm.rig import Rig
from vitac_wm.rollout import Policy, roll_out
from vitac_wm.workers import running

# A picture with less contrast than this, in grey levels, shows nothing.
FLATTEST_PICTURE = 3.0


@dataclass
class Simulated:
    paths: list[Path] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)  # by reason


class _StoredTwin(Twin):
    """Its pictures are cropped and shrunk by each stream's `store`, as they are over ROS."""

    def observe(self) -> Observation:
        seen = super().observe()
        return replace(seen, images={r: self._stored(r, image) for r, image in seen.images.items()})

    def untouched_frames(self, role: str, count: int = 5) -> list[np.ndarray]:
        return [self._stored(role, image) for image in super().untouched_frames(role, count)]

    def _stored(self, role: str, image: np.ndarray) -> np.ndarray:
        stream, size = self.rig.streams[role], size_of(image)
        if (crop := stream.store.crop) and (np.add(crop[:2], crop[2:]) > size).any():
            raise VitacError(f"streams.{role}.store.crop {crop} reaches outside its size {size}")
        return fit_image(image, stream.stored_size or size, crop)


@dataclass
class _Simulator:
    rig: Rig
    task: str
    out: Path
    policy: str
    failures: float
    counterfactuals: float
    executed_steps: int | None
    pause_steps: int
    redraw: int

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker builds its own twin and policy."""
        return _Simulator, tuple(vars(replace(self)).values())

    @cached_property
    def twin(self) -> Twin:
        return _StoredTwin(self.rig, self.task)

    @cached_property
    def own_policy(self) -> Policy | None:
        return None if self.policy == SCRIPTED else load_policy(self.policy, self.rig)

    @cached_property
    def info(self) -> PolicyInfo:
        pace = self.executed_steps, self.pause_steps
        return policy_info(self.policy, self.rig, *pace, policy=self.own_policy)

    @cached_property
    def settings(self) -> str:
        """After a change to the rig, its files, the policy or its pace, no episode is reused."""
        pace = self.executed_steps, self.pause_steps
        return digest(self.rig, self.info.identity or SCRIPTED, pace if any(pace) else None)

    def check(self) -> None:
        """Bad settings fail here, once, and not in every worker."""
        self.twin.reset(0)
        _ = self.info
        stages = self.rig.commands.applied, self.rig.commands.requested
        if not any(topics.pose and topics.gripper for topics in stages):
            raise VitacError(
                "the episodes would hold no commands; give the rig commands.applied, "
                "with topics for pose and gripper"
            )

    def run(self, job: Job) -> list[Path | str]:
        """The trial's file and its counterfactual's, or for either the reason to drop it."""
        start = self.twin.draw_start(job.start) if isinstance(job.start, int) else job.start
        if self.redraw:
            start = start.model_copy(update={"redraw": self.redraw})
        if job.replay:
            key = digest(self.rig, REPLAY, job.parent, start)
            results = [self._replay(key, start, Episode(job.replay))]
        else:
            results = [self._trial(start, job.parent if self.redraw else None)]
        # Another sequence than the failures', so that the two choices are unrelated.
        if isinstance(results[0], Path) and is_chosen(start.seed, self.counterfactuals, 2**0.5):
            trial = Episode(results[0])
            results.append(self._replay(digest(trial.header.id, REPLAY), start.nudged(), trial))
        return results

    def _trial(self, start: Start, parent: str | None) -> Path | str:
        expert = ScriptedPolicy(
            self.task, start.seed, self.failures, self.rig.rate_hz, self.twin.sites
        )
        key = digest(self.settings, start, expert.mistake)
        # These may act differently another time, and of two episodes with one id only one counts.
        is_repeatable = policy_kind(self.policy) not in ("own", "remote")
        header = self._header(key if is_repeatable else uuid4().hex, start, self.info, parent)
        return self._episode(key, header, self.own_policy or expert)

    def _replay(self, key: str, start: Start, episode: Episode) -> Path | str:
        policy = ReplayPolicy(episode)
        policy.check_fits(self.rig)
        info = policy_info(episode.path, self.rig, pause_steps=0, policy=policy)
        return self._episode(key, self._header(key, start, info), policy)

    def _header(
        self, episode_id: str, start: Start, policy: PolicyInfo, parent: str | None = None
    ) -> Header:
        return Header(
            id=episode_id,
            rig=self.rig,
            task=self.task,
            instruction=self.rig.task(self.task).instruction,
            source="simulation" if policy.replays or not policy.identity else "rollout",
            policy=policy,
            parent=policy.replays or parent,
            initial_state=start.model_dump(),
        )

    def _episode(self, key: str, header: Header, policy: Policy) -> Path | str:
        start = Start.model_validate(header.initial_state)
        name = f"{self.task}-{start.seed:06d}-{key[:8]}"
        if (path := episode_path(self.out, name)).exists():
            if Episode(path).summary.complete:
                return path
            discard(path)  # salvaged from a killed run
        assert header.policy
        pace = header.policy.executed_steps, header.policy.pause_steps or 0
        max_steps = self.rig.max_steps(self.task)
        steps = list(roll_out(self.twin, policy, self.twin.reset(start), max_steps, *pace))
        if reason := self.twin.physics.fault or self._broken_render(steps):
            return reason
        untouched = {
            role: Reference.measure(self.twin.untouched_frames(role)) for role in self.twin.gels
        }
        attachments = reference_attachments(untouched)
        return write_episode(self.out, header, steps, self.twin.outcome(), name, attachments)

    def _broken_render(self, steps: list[Step]) -> str | None:
        pictures = (step.observation.images[role] for step in steps for role in self.twin.cameras)
        flat = any(np.max(cv2.meanStdDev(picture)[1]) < FLATTEST_PICTURE for picture in pictures)
        return "broken render" if flat else None


def simulate(
    task: str,
    episodes: int | None,
    out: str | Path,
    *,
    seed: int = 0,
    rig: Rig | str | Path = "twin",
    policy: str | Path = SCRIPTED,
    executed_steps: int | None = None,
    pause_s: float = 0.0,
    failures: float = 0.0,
    counterfactuals: float = 0.0,
    starts: str | Path | None = None,
    redraw: int = 0,
    replay: str | Path | None = None,
    shard: tuple[int, int] = (0, 1),
    workers: int | None = None,
) -> Simulated:
    """Writes a trial for each of `episodes` seeds from `seed`, or for each episode in `starts`.

    `failures` is the share in which the scripted expert errs, and `counterfactuals` the share
    that is also replayed with the objects moved. `shard` is (this host's index, hosts).
    Episodes that are already in `out` are kept, so running it again resumes.

    Each `redraw` from 1 is another draw of what a first observation hides. With `replay`, each
    episode there runs again from its own start; `starts` then holds the parents of imagined ones.
    Both name the episode that they repeat as `parent`.
    """
    rig, policy = load_rig(rig), str(policy)
    check_policy(policy, failures)
    if not 0 <= counterfactuals <= 1:
        raise VitacError(f"counterfactuals is a share from 0 to 1, not {counterfactuals:g}")
    if not 0 <= shard[0] < shard[1]:
        raise VitacError("a shard is an index from 0 and a count of hosts, such as 0 4")
    if replay is not None and (policy != SCRIPTED or failures or executed_steps or pause_s):
        raise VitacError(
            "--replay repeats commands as they were; "
            "leave out --policy, --failures, --executed-steps and --pause-ms"
        )
    pace = executed_steps, pause_steps_of(pause_s, rig)
    simulator = _Simulator(rig, task, Path(out), policy, failures, counterfactuals, *pace, redraw)
    simulator.check()
    jobs = plan_jobs(task, episodes, seed, starts, replay)[shard[0] :: shard[1]]
    Path(out).mkdir(parents=True, exist_ok=True)
    salvage_folder(out)
    result, earlier = Simulated(), set(Path(out).glob("*.mcap"))
    # A server answers one request at a time, and its policy may keep state.
    workers = workers or (1 if policy_kind(policy) == "remote" else len(os.sched_getaffinity(0)))
    with running(simulator.run, jobs, workers) as finished:
        for outputs in track(finished, f"Simulating {task}", len(jobs)):
            result.dropped.update(output for output in outputs if isinstance(output, str))
            result.paths += (output for output in outputs if isinstance(output, Path))
    if kept := len(earlier.intersection(result.paths)):
        say(f"{kept} of these episodes were in {out} already; for a fresh run, give a new folder")
    result.outcomes.update(Episode(path).outcome or "unlabelled" for path in result.paths)
    return result
