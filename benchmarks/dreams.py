"""Whether kept dreams are true, and whether they improve a policy. The twin plays the real robot.

    OMP_NUM_THREADS=1 .venv/bin/python benchmarks/dreams.py --model MODEL

Start it twice to use two cores. `--only` alone prints the figures of what is there.
"""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import count, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from study import (
    RIG,
    Figures,
    Study,
    letters,
    shared_options,
    show,
    succeeds,
    successes,
    twin_of,
)

from vitac_bringup.twin.start import Start
from vitac_wm.episodes import Episode, Header, Step, open_dataset, write_episode
from vitac_wm.episodes.writer import episode_path
from vitac_wm.evaluation.agreement import bootstrap
from vitac_wm.evaluation.rounds import TRAINING_STEPS, improve
from vitac_wm.files import locked_folder
from vitac_wm.imagination.dreams import NOISE_MM, DreamSettings, dream
from vitac_wm.imagination.judge import load_judge
from vitac_wm.imagination.rollouts import seed_for
from vitac_wm.model.checkpoint import model_digest
from vitac_wm.model.config import read_config
from vitac_wm.policies import ReplayPolicy
from vitac_wm.policies.act.config import CONFIG_FILE
from vitac_wm.policies.act.training import train_policy

ARMS = "dreams", "steps", "rollouts"
STARTS_AT_ONCE = 10
MOST_STARTS_A_DREAM = 4


class Dreams(Study):
    @cached_property
    def settings(self) -> DreamSettings:
        given = self.options
        return DreamSettings(tries=given.tries, noise_mm=given.noise_mm, steer=not given.no_steer)

    @cached_property
    def dream_inputs(self) -> Figures:
        config = load_judge(self.options.model).config
        made_by = {"model": config.model_digest, "judge": config.digest}
        return made_by | {"first_start": self.options.start_seed} | asdict(self.settings)

    def start(self, task: str, number: int) -> Path:
        """An episode of one step: the objects are laid out, and nothing is done."""
        seed, folder = self.options.start_seed + number, self.options.work / "starts"
        folder.mkdir(exist_ok=True)
        with locked_folder(folder, lambda: None):
            if (path := episode_path(folder, name := f"{task}-{seed}")).exists():
                return path
            first, start = twin_of(task).reset(seed), twin_of(task).start.model_dump()
            header = Header(id=name, rig=RIG, task=task, source="simulation", initial_state=start)
            header.instruction = first.instruction
            return write_episode(folder, header, [Step(first)], name=name)

    def filtering(self, task: str) -> Figures:
        """Dreams until enough are kept, and replays all of them, kept or not, in the twin."""
        kept, good, first_tries, options = [], [], [], self.options
        wanted, settings = (
            options.kept // len(options.tasks),
            replace(self.settings, keep_rejected=True),
        )
        for first in count(0, STARTS_AT_ONCE):
            if sum(kept) >= wanted or first >= MOST_STARTS_A_DREAM * wanted:
                break
            paths = [self.start(task, first + n) for n in range(STARTS_AT_ONCE)]
            starts = {e.header.id: Start(**e.header.initial_state) for e in map(Episode, paths)}
            with tempfile.TemporaryDirectory(dir=options.work) as out:
                dream(options.model, options.policies[0], paths, out, settings, workers=1)
                for one in open_dataset(out, imagined=True):
                    kept.append(one.outcome == "success")
                    good.append(succeeds(ReplayPolicy(one), starts[one.header.parent]))
                    first_tries.append(one.header.id.endswith("0000"))
        return {"kept": letters(kept), "good": letters(good), "first_try": letters(first_tries)}

    @contextmanager
    def arm_folder(self, name: str, inputs: Figures) -> Iterator[Path]:
        """Its dreams and its cache are large, and go once it is done. The policies stay."""
        folder = self.options.work / f"{name}-{seed_for(inputs):08x}"
        with patch.dict(os.environ, VITAC_CACHE=str(folder / "cache")):
            yield folder
        for large in (folder / "cache", *folder.glob("round-*/dreams")):
            shutil.rmtree(large, ignore_errors=True)

    def tested(self, name: str, policy: str) -> dict[str, str]:
        trials = {t: self.real_trials(name, policy, t, wait=True) for t in self.options.tasks}
        return {task: letters(outcomes or []) for task, outcomes in trials.items()}

    def arm(self, arm: str, seed: int, inputs: Figures) -> Figures:
        options, policy = self.options, self.options.policies[seed]
        name, figures = Path(policy).name, {}
        figures["before"] = self.tested(name, policy)
        with self.arm_folder(f"{arm}-{name}", inputs) as folder:
            if arm == "dreams":
                starts = [self.start(t, n) for t in options.tasks for n in range(options.starts)]
                rounds = improve(
                    options.model,
                    policy,
                    options.data,
                    folder,
                    starts=starts,
                    rounds=options.rounds,
                    steps=options.steps,
                    settings=replace(self.settings, seed=seed),
                    workers=1,
                )["rounds"][1:]
                figures["added"] = [one["dreams"] for one in rounds]
                figures["round_1"] = self.tested(f"{name}-dreams-1", rounds[0]["policy"])
                policy = rounds[-1]["policy"]
            else:
                added = self.rollouts if arm == "rollouts" else []
                figures["added"] = [len(added)]
                for number in range(1, options.rounds + 1):
                    if not ((out := folder / f"round-{number}") / CONFIG_FILE).exists():
                        train_policy(
                            [*options.data, *added],
                            out,
                            init=policy,
                            rollouts=bool(added),
                            model=options.model,
                            steps=options.steps,
                            seed=seed_for(seed, number),
                        )
                    policy = str(out)
            return figures | {"after": self.tested(f"{name}-{arm}-{options.rounds}", policy)}

    @cached_property
    def seen(self) -> list[Episode]:
        """The episodes that the model was trained on, as far as they are in --seen."""
        ids = set(read_config(self.options.model).trained_on)
        return [e for e in open_dataset(*self.options.seen) if e.header.id in ids]

    @cached_property
    def rollouts(self) -> list[Path]:
        tuned = [e for e in self.seen if e.header.source == "rollout" and e.outcome == "success"]
        if not tuned:
            raise SystemExit("no successful rollout in --seen tuned this model; leave that arm out")
        return [episode.path for episode in tuned if episode.header.task in self.options.tasks]

    def cells(
        self, kinds: list[str]
    ) -> tuple[list[Figures | None], dict[str, list[Figures | None]]]:
        """Runs those of these kinds, the longest first, and returns all that are there."""
        options, arms = self.options, {arm: [] for arm in ARMS}
        data = seed_for(sorted(episode.header.id for episode in open_dataset(*options.data)))
        sizes = {name: getattr(options, name) for name in ("tasks", "rounds", "steps")}
        # The controls dream nothing, so they outlast a change to the judge or the dreams.
        model = {"model": model_digest(options.model)}
        own = {
            "dreams": self.dream_inputs | {"starts": options.starts},
            "steps": model,
            "rollouts": model | {"seen": options.seen},
        }
        for arm, (seed, policy) in product(ARMS, enumerate(options.policies)):
            inputs = self.trial_inputs(policy, "") | own[arm] | sizes
            inputs |= {"data": data, "training_seed": seed}
            run = partial(self.arm, arm, seed, inputs) if arm in kinds else None
            arms[arm].append(self.cell(f"dreams/{arm}-{Path(policy).name}", inputs, run))
        inputs = self.dream_inputs | {"kept": options.kept // len(options.tasks)}
        inputs["policy"] = self.trial_inputs(options.policies[0], "")["policy"]
        filtered = [
            self.cell(
                f"dreams/filter-{t}", inputs, "filter" in kinds and partial(self.filtering, t)
            )
            for t in options.tasks
        ]
        return filtered, arms


def filter_figures(cells: list[Figures]) -> Figures:
    names = "kept", "good", "first_try"
    groups = [np.transpose([successes(cell[name]) for name in names]) for cell in cells]

    def figures(drawn: list[np.ndarray]) -> dict[str, float]:
        kept, good, first_try = np.concatenate(drawn).T
        shares = {
            "kept_that_succeed": good[kept],
            "unfiltered_that_succeed": good[first_try],
            "all_tries_that_succeed": good,
            "good_that_are_kept": kept[good],
        }
        return {name: of.mean() if len(of) else np.nan for name, of in shares.items()}

    counts = {"kept": sum(c["kept"].count("S") for c in cells), "dreamt": sum(map(len, groups))}
    return bootstrap(groups, figures) | counts


def round_figures(arms: dict[str, list[Figures]], tasks: list[str]) -> Figures:
    """Each start is drawn again with every policy's outcome on it, so differences are paired."""
    stages = {"before": [cell["before"] for cell in next(iter(arms.values()))]}
    if "dreams" in arms:
        stages["round_1"] = [cell["round_1"] for cell in arms["dreams"]]
    stages |= {arm: [cell["after"] for cell in cells] for arm, cells in arms.items()}
    groups = [
        np.array([[successes(of[task]) for of in seeds] for seeds in stages.values()]).transpose(
            2, 0, 1
        )
        for task in tasks
    ]

    def figures(drawn: list[np.ndarray]) -> dict[str, float]:
        rates = dict(zip(stages, np.concatenate(drawn).mean(axis=(0, 2)), strict=True))
        gains = {f"{arm}_gain": rates[arm] - rates["before"] for arm in arms}
        controls = [arm for arm in arms if arm != "dreams" and "dreams" in arms]
        return rates | gains | {f"above_{arm}": rates["dreams"] - rates[arm] for arm in controls}

    by_seed = {
        stage: [{task: float(np.mean(successes(of[task]))) for task in tasks} for of in seeds]
        for stage, seeds in stages.items()
    }
    added = {arm: [cell["added"] for cell in cells] for arm, cells in arms.items()}
    return bootstrap(groups, figures) | {"by_seed": by_seed, "episodes_added": added}


LINES = (
    ("kept_that_succeed", "kept dreams that succeed in the twin, %", "90"),
    ("unfiltered_that_succeed", "  unfiltered: each start's first try", ""),
    ("all_tries_that_succeed", "  unfiltered: all tries", ""),
    ("good_that_are_kept", "truly good dreams that are kept, %", "50"),
    ("before", "success before, %", "15 to 50 on each task"),
    ("round_1", "  after one round of dreams", ""),
    ("dreams", "  after all rounds", ""),
    ("steps", "  after as many steps without dreams", ""),
    ("rollouts", "  after adding the real rollouts that tuned the model", ""),
    ("dreams_gain", "gain from dreams, points", "28"),
    ("steps_gain", "  from the steps alone", ""),
    ("rollouts_gain", "  from the real rollouts", ""),
    ("above_steps", "  dreams above the steps alone", ""),
    ("above_rollouts", "  dreams above the real rollouts", ""),
)


def main() -> None:
    parser = shared_options(__doc__)
    policies = ["runs/policies/few", "runs/policies/unseen"]
    parser.add_argument("--policies", nargs="+", default=policies, help="one for each seed")
    parser.add_argument("--data", nargs="+", default=["runs/subsets/few"], help="their episodes")
    seen = [f"runs/{name}" for name in ("demos", "scripted", "rollouts")]
    parser.add_argument("--seen", nargs="+", default=seen, help="the model's episodes")
    parser.add_argument("--starts", type=int, default=60, help="to dream from, for each task")
    parser.add_argument("--start-seed", type=int, default=800_000)
    parser.add_argument("--kept", type=int, default=200, help="dreams to replay in the twin")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--steps", type=int, default=TRAINING_STEPS, help="in each round")
    parser.add_argument("--tries", type=int, default=4)
    parser.add_argument("--noise-mm", type=float, default=NOISE_MM)
    parser.add_argument("--no-steer", action="store_true", help="give other --results with it")
    parser.add_argument("--only", nargs="*", choices=(*ARMS, "filter"), default=[*ARMS, "filter"])
    study = Dreams(options := parser.parse_args())
    most_starts = max(options.starts, MOST_STARTS_A_DREAM * options.kept)
    if set(study.seeds) & set(range(options.start_seed, options.start_seed + most_starts)):
        parser.error("the dreams' starts and the test's overlap")
    study.cells(options.only)
    filtered, arms = study.cells([])
    summary: Figures = {"first_seed": options.seed, "trials": options.trials}
    if all(filtered):
        summary["filter"] = filter_figures(filtered)
        print(f"{summary['filter']['kept']} of {summary['filter']['dreamt']} dreams were kept")
    if whole := {arm: cells for arm, cells in arms.items() if all(cells)}:
        summary["rounds"] = round_figures(whole, options.tasks)
        for stage, seeds in summary["rounds"]["by_seed"].items():
            rates = (", ".join(f"{task} {rate:.0%}" for task, rate in of.items()) for of in seeds)
            print(f"{stage:9}", " | ".join(rates))
    for (name, label, target), part in product(LINES, ("filter", "rounds")):
        if name in summary.get(part, {}):
            show(summary[part], name, label, target)
    tasks = Counter(f"{episode.header.task} {episode.header.source}" for episode in study.seen)
    tasks["not in --seen"] = len(read_config(options.model).trained_on) - len(study.seen)
    summary["model_saw"] = dict(sorted(tasks.items()))
    summary["demonstrations"] = Counter(e.header.task for e in open_dataset(*options.data))
    print(f"the model saw {summary['model_saw']}; the policy {dict(summary['demonstrations'])}")
    study.write("dreams/summary", summary)


if __name__ == "__main__":
    main()
