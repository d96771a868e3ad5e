"""Twin episodes without ROS, on all cores. An episode depends only on its seed."""

import hashlib
import os
import signal
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import cv2
import loky
import numpy as np

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.expert import ScriptedPolicy, is_chosen
from vitac_bringup.twin.start import Start
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Episode, Header, PolicyInfo, Step, open_dataset, write_episode
from vitac_wm.episodes.contact import Reference, reference_attachments
from vitac_wm.episodes.labels import discard
from vitac_wm.episodes.salvage import salvage_folder
from vitac_wm.episodes.writer import episode_path
from vitac_wm.errors import VitacError
from vitac_wm.policies import SCRIPTED, ReplayPolicy, check_policy, load_policy
from vitac_wm.progress import track
from vitac_wm.rig import Rig
from vitac_wm.rollout import Policy, roll_out

MAX_EPISODES = 1_000_000
JOBS_AHEAD = 3
# A picture with less contrast than this, in grey levels, shows nothing.
FLATTEST_PICTURE = 3.0


@dataclass
class Simulated:
    paths: list[Path] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)  # by reason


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
        return Twin(self.rig, self.task)

    @cached_property
    def own_policy(self) -> Policy | None:
        return None if self.policy == SCRIPTED else load_policy(self.policy)

    def check(self) -> None:
        """Bad settings fail here, once, and not in every worker."""
        self.twin.reset(0)
        _ = self.own_policy

    def run(self, job: int | Start) -> list[Path | str]:
        """The trial's file and its counterfactual's, or for either the reason to drop it."""
        start = self.twin.draw_start(job) if isinstance(job, int) else job
        expert = ScriptedPolicy(
            self.task, start.seed, self.failures, self.rig.rate_hz, self.twin.sites
        )
        header = self._header(start, PolicyInfo(name=self.policy), expert.mistake)
        results = [self._episode(header, self.own_policy or expert)]
        # Another sequence than the failures', so that the two choices are unrelated.
        if isinstance(results[0], Path) and is_chosen(start.seed, self.counterfactuals, 2**0.5):
            replay = self._header(start.nudged(), PolicyInfo(name="replay"), header.id)
            replay.parent = header.id
            results.append(self._episode(replay, ReplayPolicy(Episode(results[0]))))
        return results

    def _header(self, start: Start, policy: PolicyInfo, variant: str | None) -> Header:
        """The id follows from all that shapes the episode, so that hosts and reruns agree on it."""
        identity = f"{self.rig.model_dump_json()}{start.model_dump_json()}{policy.name}{variant}"
        return Header(
            id=hashlib.sha256(identity.encode()).hexdigest()[:32],
            rig=self.rig,
            task=self.task,
            instruction=self.rig.task(self.task).instruction,
            source="simulation" if policy.name in (SCRIPTED, "replay") else "rollout",
            policy=policy,
            initial_state=start.model_dump(),
        )

    def _episode(self, header: Header, policy: Policy) -> Path | str:
        start = Start.model_validate(header.initial_state)
        name = f"{self.task}-{start.seed:06d}-{header.id[:8]}"
        if (path := episode_path(self.out, name)).exists():
            if Episode(path).summary.complete:
                return path
            discard(path)  # salvaged from a killed run
        max_steps = round(self.rig.task(self.task).time_limit_s * self.rig.rate_hz)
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
    salvage_folder(out)
    result = Simulated()
    with _running(simulator, jobs, workers or len(os.sched_getaffinity(0))) as finished:
        for outputs in track(finished, f"Simulating {task}", len(jobs)):
            result.dropped.update(output for output in outputs if isinstance(output, str))
            result.paths += (output for output in outputs if isinstance(output, Path))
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
