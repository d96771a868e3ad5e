"""How many injected slips and bumps the surprise flag catches in the twin, and its false alarms.

The scripted expert does the four tasks in turn. Half of the disturbed trials get each of:
- a slip: the held object slides 3 to 8 mm, within a second of being lifted 10 mm;
- a bump: 8 to 20 N on the hand for 0.2 s, in any level direction, 0.3 to 4.6 s into the trial.
It is caught if the flag rises within a second after it. Two baselines that have no model get their
thresholds by the same rule, from clean trials on seeds of their own.
"""

import argparse
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.expert import ScriptedPolicy
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Step
from vitac_wm.files import write_whole
from vitac_wm.geometry.actions import Action
from vitac_wm.imagination.departures import Departure, Departures, signals_of
from vitac_wm.imagination.surprise import SurpriseWatch, read_thresholds
from vitac_wm.imagination.surprise_fitting import Trial, chunks_of, fit_signals, shadowed
from vitac_wm.imagination.thresholds import Thresholds, allowance
from vitac_wm.model.checkpoint import load_model, model_digest
from vitac_wm.model.world_model import WorldModel
from vitac_wm.progress import track
from vitac_wm.rollout import roll_out

TASKS = "cuboid", "u-block", "charger", "cucumber"
SLIP_M, LIFT_M = (0.003, 0.008), 0.01
BUMP_N, BUMP_S, BUMP_STEPS = (8, 20), 0.2, (5, 70)
SECOND = 15  # steps
FITTING_SEED = 550_000
MODEL, FIRST, STILL = "model", "change from the chunk's first frame", "leaps, with nothing imagined"


class Disturbed:
    """The twin with one slip or bump, or none. It ends once the flag has had its second."""

    def __init__(self, twin: Twin, kind: str, seed: int) -> None:
        self._twin, self._kind, self._rng = twin, kind, np.random.default_rng(seed)
        self._step, self._table_m = 0, self._height_m()
        self.at = int(self._rng.integers(*BUMP_STEPS)) if kind == "bump" else None

    def _height_m(self) -> float:
        return self._twin.sites()["grip"][2, 3]

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        if self.at is not None and self._step >= self.at + SECOND:
            return []
        return [self._one(action) for action in chunk[:count]]

    def _one(self, action: Action) -> Step:
        if self._kind == "slip" and self.at is None and self._height_m() > self._table_m + LIFT_M:
            self.at = self._step + int(self._rng.integers(SECOND))
        if self._step == self.at and self._kind == "slip":
            self._twin.physics.slip(self._rng.uniform(*SLIP_M))
        elif self._step == self.at:
            angle, force_n = self._rng.uniform(0, 2 * np.pi), self._rng.uniform(*BUMP_N)
            self._twin.physics.bump(force_n * np.array([np.cos(angle), np.sin(angle), 0]), BUMP_S)
        self._step += 1
        return self._twin.execute([action], 1)[0]


def watched(model: WorldModel, twin: Twin, steps: Sequence[Step]) -> dict[str, Trial]:
    """By method: the departures at each step from 1 on."""
    commanded, watch = [(s.observation, s.applied) for s in steps], SurpriseWatch(model, None)
    sizes = {role: stream.size for role, stream in model.config.streams.items()}
    from_first, leaps, still = [], [], Departures()
    for chunk in chunks_of(commanded):
        start, *rest = (signals_of(seen, sizes) for seen, _ in chunk)
        still.restart(start, [start] * len(chunk))
        for ahead, real in enumerate(rest, 1):
            leaps.append(still.add(ahead, real))
            changes = {name: float(np.linalg.norm(real[name] - start[name])) for name in real}
            from_first.append({name: Departure(c, np.empty(0)) for name, c in changes.items()})
    departures = [watch.departures(*real) for real in shadowed(model, watch, commanded, twin.rig)]
    return {MODEL: departures, FIRST: from_first, STILL: leaps}


def trials(
    model: WorldModel, kinds: Mapping[int, str], title: str
) -> Iterator[tuple[int, int | None, dict[str, Trial]]]:
    """For each seed: the step after which it was disturbed, and what each method measured."""
    rig, twin = load_rig("twin"), None
    for seed in track(sorted(kinds, key=lambda seed: seed % len(TASKS)), title, len(kinds)):
        task = TASKS[seed % len(TASKS)]
        twin = twin if twin and twin.task_name == task else Twin(rig, task)
        first, disturbed = twin.reset(seed), Disturbed(twin, kinds[seed], seed)
        expert = ScriptedPolicy(task, seed, 0, rig.rate_hz, twin.sites)
        steps = list(roll_out(disturbed, expert, first, rig.max_steps(task)))
        yield seed, disturbed.at, watched(model, twin, steps)


def flags(trial: Trial, signals: Mapping[str, list[float]]) -> Iterator[tuple[int, str]]:
    """Each step at which the flag is up, with the signal that it names."""
    for step, found in enumerate(trial, 1):
        names = found.keys() & signals.keys()
        levels = [(found[n].size / allowance(signals[n], found[n]), n) for n in names]
        if levels and max(levels)[0] > 1:
            yield step, max(levels)[1]


def run(
    options: argparse.Namespace, own: Thresholds | None, saved: dict, save: Callable[[], object]
) -> None:
    model, count = load_model(options.model), options.trials
    if "signals" not in saved:
        seeds = dict.fromkeys(range(FITTING_SEED, FITTING_SEED + options.fit), "clean")
        clean = [found for _, _, found in trials(model, seeds, "Clean trials to fit to")]
        saved["signals"] = {m: fit_signals([t[m] for t in clean]) for m in (MODEL, FIRST, STILL)}
        saved["origin"] = f"fitted here to {options.fit} clean trials"
        if own:
            saved["signals"][MODEL] = own.signals
            saved["origin"] = f"its own, from {own.episodes} episodes"
        save()
    kinds = ["clean"] * count + ["slip"] * (count // 2) + ["bump"] * (count - count // 2)
    left = {s: k for s, k in enumerate(kinds, options.seed) if str(s) not in saved["trials"]}
    for seed, at, found in trials(model, left, "Trials"):
        raised = {method: list(flags(found[method], saved["signals"][method])) for method in found}
        saved["trials"][str(seed)] = {"kind": left[seed], "at": at, "flags": raised}
        save()


def report(saved: dict) -> None:
    done = list(saved["trials"].values())
    totals = Counter(trial["kind"] for trial in done)
    print(f"the model's thresholds: {saved['origin']}")
    for method in (MODEL, FIRST, STILL):
        counts, delays, named = Counter(), [], Counter()
        for trial in done:
            at, raised = trial["at"], trial["flags"][method]
            if trial["kind"] == "clean":
                counts["clean"] += bool(raised)
            elif soon := [flag for flag in raised if at is not None and 0 < flag[0] - at <= SECOND]:
                counts[trial["kind"]] += 1
                delays.append((soon[0][0] - at) / SECOND)
                named[soon[0][1]] += 1
        share = {kind: f"{counts[kind]} of {total}" for kind, total in totals.items()}
        print(f"{method}:\n  caught {share['slip']} slips and {share['bump']} bumps", end="")
        print(f", after {np.median(delays):.2f} s (median), by {dict(named)}" if delays else "")
        print(f"  false alarms in {share['clean']} clean trials")
    print("targets: 90 of 100 caught within 1 s; false alarms in at most 5 of 100")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="pretrained")
    parser.add_argument("--trials", type=int, default=100, help="clean, and as many disturbed")
    parser.add_argument("--fit", type=int, default=100, help="clean trials to fit to, from 20")
    parser.add_argument("--seed", type=int, default=600_000)
    parser.add_argument("--out", type=Path, default=Path("runs/surprise"), help="to resume from")
    options = parser.parse_args()
    own = read_thresholds(options.model)
    key = (
        model_digest(options.model),
        own and own.signals,
        options.trials,
        options.fit,
        options.seed,
    )
    path = options.out / f"{zlib.crc32(repr(key).encode()):08x}.json"
    saved = json.loads(path.read_text()) if path.exists() else {"trials": {}}
    run(options, own, saved, lambda: write_whole(path, json.dumps(saved).encode()))
    report(saved)
