"""Dreams: a policy's imagined successes from real starts, as episodes to train it on."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.labels import Verdict
from vitac_wm.episodes.writer import OPEN_SUFFIX
from vitac_wm.errors import VitacError
from vitac_wm.files import Places, listed, locked_folder, write_whole
from vitac_wm.imagination.dreamer import NO_START, Dreamer
from vitac_wm.imagination.judge.footage import last_move
from vitac_wm.imagination.rollouts import Rollout, in_batches, seed_for
from vitac_wm.imagination.saving import DREAM
from vitac_wm.policies import pause_steps_of, policy_kind
from vitac_wm.progress import progress, say
from vitac_wm.rollout import check_pace
from vitac_wm.workers import running

LEDGER = ".dreamt"
NOISE_MM, MOST_NOISE_MM = 0.5, 50.0
TRIES_A_DREAM, MOST_TRIES = 4, 1000
MOST_WORKERS_UNASKED = 8
# A dream ends this long after its last move. Idle steps would teach a policy to stand still.
REST_S = 0.4


@dataclass(frozen=True)
class DreamSettings:
    """Each start is tried until it has given `per_start` dreams, and at most `tries` times."""

    per_start: int = 1
    tries: int | None = None
    noise_mm: float = NOISE_MM
    executed_steps: int | None = None
    pause_s: float | None = None
    keep_rejected: bool = False
    seed: int = 0
    steer: bool = True

    @property
    def most_tries(self) -> int:
        return TRIES_A_DREAM * self.per_start if self.tries is None else self.tries

    def __post_init__(self) -> None:
        check_pace(self.executed_steps, None)
        if not 1 <= self.per_start <= self.most_tries <= MOST_TRIES:
            raise VitacError(
                f"a start gives 1 dream or more, in as many tries or more, up to {MOST_TRIES}; "
                f"not {self.per_start} in {self.most_tries}"
            )
        if not 0 <= self.noise_mm <= MOST_NOISE_MM:
            raise VitacError(f"noise runs from 0 to {MOST_NOISE_MM:g} mm, not {self.noise_mm:g}")


class Dreamt(BaseModel):
    """What came of one start. It is written last, and tells a later run to skip the start."""

    version: Literal[1] = 1
    verdicts: list[Verdict] = []
    kept: list[str] = []  # file names


def dream(
    model: str | Path,
    policy: str | Path,
    starts: Places,
    out: str | Path,
    settings: DreamSettings | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Writes the rollouts that the judge keeps to `out`. The same call resumes a stopped run."""
    settings, out, left_out = settings or DreamSettings(), Path(out), Counter[str]()
    if workers is not None and workers < 1:
        raise VitacError(f"at least 1 worker is needed, not {workers}")
    episodes = open_dataset(*listed(starts))
    pause_steps_of(settings.pause_s or 0, episodes[0].rig)
    dreamer = Dreamer.load(model, policy, episodes)
    episodes = dreamer.judgeable(episodes, left_out)
    makers = dreamer.judge.config.model_digest, dreamer.judge.config.digest, dreamer.info.identity
    keys = {
        e: hashlib.sha256(repr((makers, settings, e.header.id)).encode()).hexdigest()[:20]
        for e in episodes
    }
    if workers is None:
        # A GPU is kept busy by one process, and so is a policy's server.
        is_shared = dreamer.model.device.type != "cpu" or policy_kind(str(policy)) == "remote"
        workers = 1 if is_shared else min(len(os.sched_getaffinity(0)), MOST_WORKERS_UNASKED)
    (out / LEDGER).mkdir(parents=True, exist_ok=True)
    with locked_folder(out / LEDGER, lambda: say(f"Waiting for another `vitac dream` in {out}")):
        # What a killed run was writing is dreamt again, and must not be salvaged as half a dream.
        for unfinished in out.glob(f"*-{DREAM}*{OPEN_SUFFIX}"):
            unfinished.unlink()
        due = [episode for episode in episodes if _read_ledger(out, keys[episode]) is None]
        if done := len(episodes) - len(due):
            say(f"{done} starts were dreamt already; for other dreams, give another --seed")
        jobs = [
            {keys[e]: e.path for e in some} for some in in_batches(due, dreamer.model.config, 1)
        ]
        at_hand = dreamer if min(workers, len(jobs)) <= 1 else None
        worker = _Worker(str(model), str(policy), episodes[0].path, settings, out, at_hand)
        with progress("Dreaming") as show, running(worker.dream_from, jobs, workers) as finished:
            for count in finished:
                done += count
                show(done / len(episodes), f"from {done} of {len(episodes)} starts")
    ledgers = {episode: _read_ledger(out, key) or Dreamt() for episode, key in keys.items()}
    left_out += Counter(NO_START for ledger in ledgers.values() if not ledger.verdicts)
    kept = [out / name for ledger in ledgers.values() for name in ledger.kept]
    tasks = sorted({episode.header.task for episode in episodes})
    return _counts(list(ledgers.values())) | {
        "tasks": {t: _counts([d for e, d in ledgers.items() if e.header.task == t]) for t in tasks},
        "left_out": dict(left_out),
        "paths": [str(path) for path in kept if path.exists()],  # a person may have discarded some
    }


def _counts(ledgers: Sequence[Dreamt]) -> dict[str, Any]:
    verdicts = [verdict for ledger in ledgers for verdict in ledger.verdicts]
    rejected = [verdict for verdict in verdicts if verdict.outcome == "failure"]
    return {
        "starts": len(ledgers),
        "rollouts": len(verdicts),
        "kept": len(verdicts) - len(rejected),
        "failed": sum(verdict.plausible for verdict in rejected),
        "implausible": sum(not verdict.plausible for verdict in rejected),
    }


def _read_ledger(out: Path, key: str) -> Dreamt | None:
    try:
        return Dreamt.model_validate_json((out / LEDGER / f"{key}.json").read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


@dataclass
class _Worker:
    """Goes to each process without its dreamer, which is loaded there."""

    model: str
    policy: str
    any_start: Path  # the policy is loaded for its rig
    settings: DreamSettings
    out: Path
    dreamer: Dreamer | None

    def dream_from(self, paths: dict[str, Path]) -> int:
        """`paths` are by key."""
        self.dreamer = self.dreamer or Dreamer.load(
            self.model, self.policy, [Episode(self.any_start)]
        )
        dreamer, settings = self.dreamer, self.settings
        episodes = {key: Episode(path) for key, path in paths.items()}
        pace = settings.executed_steps, settings.pause_s
        starts = {key: start for key, e in episodes.items() if (start := dreamer.start(e, *pace))}
        ledgers = {key: Dreamt() for key in episodes}
        for n in range(settings.most_tries):
            wave = [key for key in starts if len(ledgers[key].kept) < settings.per_start]
            jobs = [(starts[k], seed_for(k, n)) for k in wave]
            # Noise that spoils a tight fit is too small for the model to notice. So the first
            # try has none, and noise only makes the later ones differ.
            noise_m = settings.noise_mm / 1000 if n else 0.0
            rollouts = dreamer.imagine(jobs, noise_m, settings.steer)
            for key, rollout in zip(wave, rollouts, strict=True):
                ledgers[key].verdicts.append(rollout.verdict)
                is_kept = rollout.verdict.outcome == "success"
                if is_kept or (settings.keep_rejected and len(rollout.steps) > 1):
                    short, name = trimmed(rollout, starts[key].rig.rate_hz), f"{key}{n:04d}"
                    path = dreamer.save(self.out, short, starts[key], episodes[key], name)
                    ledgers[key].kept += [path.name] * is_kept
        for key, ledger in ledgers.items():
            write_whole(self.out / LEDGER / f"{key}.json", ledger.model_dump_json().encode())
        return len(episodes)


def trimmed(rollout: Rollout, rate_hz: float) -> Rollout:
    states = [step.observation.state for step in rollout.steps if step.observation.state]
    return Rollout(
        rollout.steps[: last_move(states) + 1 + round(REST_S * rate_hz)], rollout.verdict
    )
