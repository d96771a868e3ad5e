"""Twin episodes without ROS, on all cores. An episode depends only on its seed."""

import os
import signal
import sys
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from uuid import uuid4

import cv2
import loky
import numpy as np

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.expert import ScriptedPolicy, is_chosen
from vitac_bringup.twin.identity import digest
from vitac_bringup.twin.start import Start
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import (
    Episode,
    Header,
    Observation,
    PolicyInfo,
    Step,
    open_dataset,
    write_episode,
)
from vitac_wm.episodes.contact import Reference, reference_attachments
from vitac_wm.episodes.labels import discard
from vitac_wm.episodes.salvage import salvage_folder
from vitac_wm.episodes.writer import episode_path
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import fit_image, size_of
from vitac_wm.policies import SCRIPTED, ReplayPolicy, check_policy, load_policy
from vitac_wm.progress import say, track
from vitac_wm.rig import Rig
from vitac_wm.rollout import Policy, roll_out

REPLAY = "replay"
MAX_EPISODES = 1_000_000
JOBS_AHEAD = 3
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

    @cached_property
    def twin(self) -> Twin:
        return _StoredTwin(self.rig, self.task)

    @cached_property
    def own_policy(self) -> Policy | None:
        return None if self.policy == SCRIPTED else load_policy(self.policy)

    @cached_property
    def settings(self) -> str:
        """After an edit to the rig, its files or the policy's module, no old episode is reused."""
        module = sys.modules[self.policy.partition(":")[0]] if self.own_policy else None
        source = getattr(module, "__file__", None)
        return digest(self.rig, self.policy, source and Path(source))

    def check(self) -> None:
        """Bad settings fail here, once, and not in every worker."""
        self.twin.reset(0)
        _ = self.own_policy
        stages = self.rig.commands.applied, self.rig.commands.requested
        if not any(topics.pose and topics.gripper for topics in stages):
            raise VitacError(
                "the episodes would hold no commands; give the rig commands.applied, "
                "with topics for pose and gripper"
            )

    def run(self, job: int | Start) -> list[Path | str]:
        """The trial's file and its counterfactual's, or for either the reason to drop it."""
        start = self.twin.draw_start(job) if isinstance(job, int) else job
        expert = ScriptedPolicy(
            self.task, start.seed, self.failures, self.rig.rate_hz, self.twin.sites
        )
        key = digest(self.settings, start, expert.mistake)
        header = self._header(key, start, self.policy)
        results = [self._episode(key, header, self.own_policy or expert)]
        # Another sequence than the failures', so that the two choices are unrelated.
        if isinstance(results[0], Path) and is_chosen(start.seed, self.counterfactuals, 2**0.5):
            trial = Episode(results[0])
            key = digest(trial.header.id, REPLAY)
            replay = self._header(key, start.nudged(), REPLAY)
            replay.parent = trial.header.id
            results.append(self._episode(key, replay, ReplayPolicy(trial)))
        return results

    def _header(self, key: str, start: Start, policy: str) -> Header:
        is_ours = policy in (SCRIPTED, REPLAY)
        return Header(
            # A user's policy may have new weights, and of two episodes with one id only one counts.
            id=key if is_ours else uuid4().hex,
            rig=self.rig,
            task=self.task,
            instruction=self.rig.task(self.task).instruction,
            source="simulation" if is_ours else "rollout",
            policy=PolicyInfo(name=policy),
            initial_state=start.model_dump(),
        )

    def _episode(self, key: str, header: Header, policy: Policy) -> Path | str:
        start = Start.model_validate(header.initial_state)
        name = f"{self.task}-{start.seed:06d}-{key[:8]}"
        if (path := episode_path(self.out, name)).exists():
            if Episode(path).summary.complete:
                return path
            discard(path)  # salvaged from a killed run
        max_steps = self.rig.max_steps(self.task)
        steps = list(roll_out(self.twin, policy, self.twin.reset(start), max_steps))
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
    policy: str = SCRIPTED,
    failures: float = 0.0,
    counterfactuals: float = 0.0,
    starts: str | Path | None = None,
    shard: tuple[int, int] = (0, 1),
    workers: int | None = None,
) -> Simulated:
    """Writes a trial for each of `episodes` seeds from `seed`, or for each episode in `starts`.

    `failures` is the share in which the scripted expert errs, and `counterfactuals` the share
    that is also replayed with the objects moved. `shard` is (this host's index, hosts).
    Episodes that are already in `out` are kept, so running it again resumes.
    """
    simulator = _Simulator(load_rig(rig), task, Path(out), policy, failures, counterfactuals)
    check_policy(policy, failures)
    if not 0 <= counterfactuals <= 1:
        raise VitacError(f"counterfactuals is a share from 0 to 1, not {counterfactuals:g}")
    if not 0 <= shard[0] < shard[1]:
        raise VitacError("a shard is an index from 0 and a count of hosts, such as 0 4")
    simulator.check()
    jobs = _jobs(task, episodes, seed, starts)[shard[0] :: shard[1]]
    Path(out).mkdir(parents=True, exist_ok=True)
    salvage_folder(out)
    result, earlier = Simulated(), set(Path(out).glob("*.mcap"))
    with _running(simulator, jobs, workers or len(os.sched_getaffinity(0))) as finished:
        for outputs in track(finished, f"Simulating {task}", len(jobs)):
            result.dropped.update(output for output in outputs if isinstance(output, str))
            result.paths += (output for output in outputs if isinstance(output, Path))
    if kept := len(earlier.intersection(result.paths)):
        say(f"{kept} of these episodes were in {out} already; for a fresh run, give a new folder")
    result.outcomes.update(Episode(path).outcome or "unlabelled" for path in result.paths)
    return result


def _jobs(task: str, count: int | None, seed: int, starts: str | Path | None) -> list[int | Start]:
    if count is not None and not (0 < count <= MAX_EPISODES and seed >= 0):
        raise VitacError(f"episodes run from 1 to {MAX_EPISODES:,}, and seeds from 0")
    if starts is None:
        if count is None:
            raise VitacError("say how many: --episodes N, or --starts DIR")
        return list(range(seed, seed + count))
    states = (e.header.initial_state for e in open_dataset(starts) if e.header.task == task)
    found = {s.model_dump_json(): s for s in map(Start.model_validate, filter(None, states))}
    if not found:
        raise VitacError(f"{starts} holds no twin episode of {task!r} to take a start from")
    return list(islice(found.values(), count))


@contextmanager
def _running(
    simulator: _Simulator, jobs: list[int | Start], workers: int
) -> Iterator[Iterator[list[Path | str]]]:
    if min(workers, len(jobs)) <= 1:
        yield map(simulator.run, jobs)
        return
    # loky, since an OpenGL context does not survive a fork, and `spawn` runs the user's script
    # again. A worker whose parent was killed ends after the time-out.
    pool = loky.ProcessPoolExecutor(
        min(workers, len(jobs)),
        timeout=10,
        initializer=_start_worker,
        initargs=[replace(simulator)],
    )
    waiting: deque[Future[list[Path | str]]] = deque()

    def results() -> Iterator[list[Path | str]]:
        for job in jobs:
            waiting.append(pool.submit(_work, job))
            if len(waiting) > JOBS_AHEAD * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    try:
        yield results()
    except loky.BrokenProcessPool:
        raise VitacError("a worker was killed; run the command again to resume") from None
    finally:
        for future in waiting:
            future.cancel()
        pool.shutdown()


_simulator: _Simulator


def _start_worker(simulator: _Simulator) -> None:
    global _simulator
    # On Ctrl-C the parent lets each worker finish its episode.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(0)
    _simulator = simulator


def _work(job: int | Start) -> list[Path | str]:
    return _simulator.run(job)
