"""What the evaluation study and the dream study share: cells, and trials in the twin.

A cell is one small JSON file of figures, with all that they were made from. One whose inputs are
unchanged is not run again, and one that another process is running is passed over.
"""

import argparse
import fcntl
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.start import Start
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Observation, Step
from vitac_wm.files import write_whole
from vitac_wm.geometry.actions import Action
from vitac_wm.policies import load_policy, policy_info
from vitac_wm.rollout import Policy, roll_out

RIG = load_rig("twin")
Figures = dict[str, Any]


def shared_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="pretrained")
    parser.add_argument("--tasks", nargs="+", default=list(RIG.tasks))
    parser.add_argument("--trials", type=int, default=50, help="of each task and policy")
    parser.add_argument("--seed", type=int, default=710_000, help="of the first trial")
    parser.add_argument("--results", type=Path, default=Path("benchmarks/results"))
    parser.add_argument("--work", type=Path, default=Path("runs/study"), help="safe to delete")
    return parser


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            yield False
        else:
            yield True


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.seeds = range(options.seed, options.seed + options.trials)
        options.work.mkdir(parents=True, exist_ok=True)

    def cell(
        self, name: str, inputs: Figures, run: Callable[[], Figures] | None, wait: bool = False
    ) -> Figures | None:
        """None if it is not there, and either `run` is None or another process has it."""
        path, inputs = self.options.results / f"{name}.json", json.loads(json.dumps(inputs))

        def saved() -> Figures | None:
            found = json.loads(path.read_text()) if path.exists() else {}
            return found if found.get("inputs") == inputs else None

        if not run or saved():
            return saved()
        with locked(self.options.work / "locks" / name.replace("/", "-"), wait) as is_ours:
            if is_ours and not saved():
                began = time.process_time()
                figures = {"inputs": inputs} | run()
                figures["core_seconds"] = round(time.process_time() - began, 1)
                self.write(name, figures)
                print(f"{name}: {figures['core_seconds']} core-seconds", flush=True)
        return saved()

    def write(self, name: str, figures: Figures) -> None:
        text = json.dumps(figures, indent=1) + "\n"
        write_whole(self.options.results / f"{name}.json", text.encode())

    def trial_inputs(self, policy: str, task: str) -> Figures:
        return {
            "policy": policy_info(policy, RIG, policy=loaded_policy(policy)).identity,
            "task": task,
            "first_seed": self.seeds[0],
            "trials": len(self.seeds),
        }

    def real_trials(
        self, name: str, policy: str, task: str, run: bool = True, wait: bool = False
    ) -> list[bool] | None:
        def trials() -> Figures:
            starts = map(twin_of(task).draw_start, self.seeds)
            return {"outcomes": letters([succeeds(loaded_policy(policy), s) for s in starts])}

        inputs = self.trial_inputs(policy, task)
        found = self.cell(f"trials/{name}-{task}", inputs, trials if run else None, wait)
        return found and successes(found["outcomes"])


class _SparingTwin(Twin):
    """Draws only the pictures that a policy is shown: those at the end of each chunk."""

    _unseen = 0

    def execute(self, chunk: Sequence[Action], count: int) -> list[Step]:
        self._unseen = count - 1
        return super().execute(chunk, count)

    def observe(self) -> Observation:
        if self._unseen <= 0:
            return super().observe()
        self._unseen -= 1
        return Observation({}, self.reported_state())


@cache
def twin_of(task: str) -> Twin:
    return _SparingTwin(RIG, task)


@cache
def loaded_policy(name: str) -> Policy:
    return load_policy(name, RIG)


def succeeds(policy: Policy, start: Start) -> bool:
    """A trial that the twin cannot simulate soundly is no success."""
    twin = twin_of(start.task)
    for _ in roll_out(twin, policy, twin.reset(start), RIG.max_steps(start.task)):
        pass
    return twin.outcome() == "success" and not twin.physics.fault


def letters(outcomes: list[bool]) -> str:
    return "".join("S" if outcome else "F" for outcome in outcomes)


def successes(text: str) -> list[bool]:
    return [letter == "S" for letter in text]


def show(figures: Figures, name: str, label: str, target: str = "", scale: float = 100) -> None:
    if figures[name] is None:
        print(f"{label}: undefined")
        return
    value, low, high = (scale * x for x in (figures[name], *figures["intervals"][name]))
    form = ".1f" if scale == 100 else ".3f"
    print(
        f"{label}: {value:{form}} ({low:{form}} to {high:{form}}){target and f'; target {target}'}"
    )
