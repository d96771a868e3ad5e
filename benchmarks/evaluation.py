"""Whether imagined trials foretell real ones. The twin plays the real robot.

    OMP_NUM_THREADS=1 .venv/bin/python benchmarks/evaluation.py --model MODEL

Start it twice to use two cores. `--only real ceiling` needs no world model, and `--only` alone
prints the figures of what is there. Run `--only speed` on a quiet machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path

import numpy as np
from action_judge import ActionJudge
from study import (
    RIG,
    Figures,
    Study,
    letters,
    loaded_policy,
    shared_options,
    show,
    succeeds,
    successes,
    twin_of,
)

from vitac_bringup.twin.simulate import simulate
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.evaluation.agreement import bootstrap, rank_figures
from vitac_wm.imagination.judge import Judge, load_judge
from vitac_wm.imagination.rollouts import Start, imagine_together, seed_for
from vitac_wm.model.checkpoint import load_model

KINDS = "real", "ceiling", "imagined", "speed"
COLUMNS = "real", "imagined", "actions_only", "ceiling"
TRIALS_AT_ONCE = 10
SPEED_TRIALS = 40


def is_open(votes: list[bool], count: int) -> bool:
    """Whether more votes could change the majority of `count`. If not, they are not drawn."""
    return 2 * sum(votes) <= count < 2 * (sum(votes) + count - len(votes))


def majorities(votes: str) -> list[bool]:
    return [2 * sum(successes(trial)) > len(trial) for trial in votes.split()]


class Evaluation(Study):
    @cached_property
    def judge(self) -> Judge:
        return load_judge(self.options.model)

    @cached_property
    def labelled(self) -> list[Episode]:
        return [episode for episode in open_dataset(*self.options.labelled) if episode.outcome]

    @property
    def judge_inputs(self) -> Figures:
        return {"model": self.judge.config.model_digest, "judge": self.judge.config.digest}

    def ceiling(self, policy: str, task: str) -> Figures:
        """The twin from the same first observation, with all that it hides drawn again."""
        trials = []
        for start in map(twin_of(task).draw_start, self.seeds):
            votes: list[bool] = []
            while is_open(votes, self.options.draws):
                redrawn = start.model_copy(update={"redraw": len(votes) + 1})
                votes.append(succeeds(loaded_policy(policy), redrawn))
            trials.append(letters(votes))
        return {"votes": " ".join(trials)}

    def imagined(self, policy: str, task: str) -> Figures:
        model, baseline = cached_model(self.options.model), self.action_judge(task)
        judged: dict[int, list[bool]] = {seed: [] for seed in self.seeds}
        by_actions: dict[int, list[bool]] = {seed: [] for seed in self.seeds}
        starts = {seed: Start(twin_of(task).reset(seed), RIG, task) for seed in self.seeds}
        verdicts = []
        while due := [s for s in starts if is_open(judged[s], 3) or is_open(by_actions[s], 3)]:
            batch = due[:TRIALS_AT_ONCE]
            jobs = [(starts[seed], seed_for(seed, len(judged[seed]))) for seed in batch]
            rollouts = imagine_together(model, self.judge, loaded_policy(policy), jobs)
            for seed, rollout in zip(batch, rollouts, strict=True):
                judged[seed].append(rollout.verdict.outcome == "success")
                by_actions[seed].append(baseline.succeeds(rollout.steps))
                verdicts.append(rollout.verdict)
        likely = [v for v in verdicts if v.success_probability >= self.judge.config.threshold]
        return {
            "votes": " ".join(map(letters, judged.values())),
            "actions_only": " ".join(map(letters, by_actions.values())),
            "rollouts": len(verdicts),
            "successes_rejected_as_implausible": sum(not v.plausible for v in likely),
        }

    def action_judge(self, task: str) -> ActionJudge:
        """It learns from the very episodes that the judge did."""
        taught = set(self.judge.config.trained_on)
        episodes = [e for e in self.labelled if e.header.task == task and e.header.id in taught]
        self.judge.check_task(task)
        if missing := taught - {episode.header.id for episode in self.labelled}:
            sys.exit(f"--labelled lacks {len(missing)} episodes that the judge was fitted to")
        key = seed_for(sorted(episode.header.id for episode in episodes))
        return ActionJudge(episodes, self.options.work / f"actions-{key}.npy")

    def speed(self) -> Figures:
        """Through the command line, so start-up, reading and the page's videos count."""
        policy, task = self.options.policies[0], self.options.tasks[0]
        with tempfile.TemporaryDirectory(dir=self.options.work) as folder:
            count = min(SPEED_TRIALS, len(self.seeds))
            simulate(task, count, folder, seed=self.seeds[0], policy=policy, workers=1)
            cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
            command = ["taskset", "-c", cores, sys.executable, "-m", "vitac_cli", "evaluate"]
            command += [
                self.options.model,
                policy,
                "--real",
                folder,
                "--out",
                f"{folder}/page.html",
            ]
            began = time.perf_counter()
            with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as run:
                result = json.load(run.stdout)
                usage = os.wait4(run.pid, 0)[2]
            seconds = time.perf_counter() - began
        return {"trials": result["count"], "seconds": seconds, "peak_mb": usage.ru_maxrss / 1024}

    def pair(self, policy: str, task: str, kinds: list[str]) -> dict[str, list[bool]]:
        """Runs the cells of these kinds, and returns each of COLUMNS that is there."""
        name, inputs = Path(policy).name, self.trial_inputs(policy, task)

        def cell(kind: str, more: Figures, run: Callable[[str, str], Figures]) -> Figures:
            runner = partial(run, policy, task) if kind in kinds else None
            return self.cell(f"evaluation/{kind}-{name}-{task}", inputs | more, runner) or {}

        columns = {"real": self.real_trials(name, policy, task, "real" in kinds)}
        ceiling = cell("ceiling", {"draws": self.options.draws}, self.ceiling)
        columns["ceiling"] = majorities(ceiling.get("votes", ""))
        if self.needs_model:
            imagined = cell("imagined", self.judge_inputs, self.imagined)
            columns["imagined"] = majorities(imagined.get("votes", ""))
            columns["actions_only"] = majorities(imagined.get("actions_only", ""))
        return {column: outcomes for column, outcomes in columns.items() if outcomes}

    @property
    def needs_model(self) -> bool:
        return not self.options.only or bool({"imagined", "speed"} & set(self.options.only))


cached_model = cache(load_model)


def pooled(pairs: dict[tuple[str, str], dict[str, list[bool]]], columns: list[str]) -> Figures:
    """Starts are drawn again within each task, with all its policies, which share them."""
    policies, tasks = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    groups = [
        np.array([[pairs[p, task][c] for c in columns] for p in policies]).transpose(2, 0, 1)
        for task in tasks
    ]

    def figures(drawn: list[np.ndarray]) -> dict[str, float]:
        # Each is (start, pair).
        of = dict(zip(columns, np.moveaxis(np.concatenate(drawn, axis=1), 2, 0), strict=True))
        real = of.pop("real")
        of["usual_outcome"] = np.broadcast_to(real.mean(0) > 0.5, real.shape)
        found = {"real_rate": real.mean()}
        for name, said in of.items():
            found[f"{name}_agreement"] = np.mean(said == real)
            found[f"{name}_false_successes"] = np.mean(said & ~real)
            if name in ("imagined", "ceiling"):
                ranks = rank_figures(said.mean(0), real.mean(0), np.repeat(tasks, len(policies)))
                found |= {f"{name}_{key}": value for key, value in ranks.items()}
        if "imagined" in of:
            found["imagined_rate"] = of["imagined"].mean()
            for name in of.keys() - {"imagined"}:
                found[f"above_{name}"] = found["imagined_agreement"] - found[f"{name}_agreement"]
        return found

    return bootstrap(groups, figures)


LINES = (
    ("real_rate", "real success, %", ""),
    ("imagined_rate", "imagined success, %", ""),
    ("imagined_mean_gap", "mean gap, points", "at most 5"),
    ("imagined_pearson", "Pearson over the pairs", "0.95"),
    ("imagined_spearman", "Spearman", ""),
    ("imagined_mmrv", "MMRV, within each task", ""),
    ("imagined_false_successes", "false successes, % of trials", "at most 5"),
    ("imagined_agreement", "agreement, %", "90, or within 3 of the ceiling"),
    ("usual_outcome_agreement", "  always guessing the usual outcome", ""),
    ("actions_only_agreement", "  a judge that sees only the imagined actions", ""),
    ("ceiling_agreement", "  the ceiling: the twin against itself", ""),
    ("above_usual_outcome", "  points above the usual outcome", "clearly above 0"),
    ("above_actions_only", "  points above actions alone", "clearly above 0"),
    ("above_ceiling", "  points above the ceiling", "-3"),
    ("ceiling_mean_gap", "the ceiling's mean gap", ""),
    ("ceiling_pearson", "the ceiling's Pearson", ""),
    ("ceiling_false_successes", "the ceiling's false successes", ""),
)


def main() -> None:
    parser = shared_options(__doc__)
    names = "few", "blind", "many", "unseen"
    parser.add_argument("--policies", nargs="+", default=[f"runs/policies/{n}" for n in names])
    labelled = [f"runs/{name}" for name in ("demos", "scripted", "rollouts")]
    parser.add_argument("--labelled", nargs="+", default=labelled, help="the judge's episodes")
    parser.add_argument("--draws", type=int, default=3, choices=(1, 3), help="for the ceiling")
    parser.add_argument("--only", nargs="*", choices=KINDS, default=list(KINDS[:3]))
    study = Evaluation(options := parser.parse_args())
    keys = list(product(options.policies, options.tasks))
    for kind in options.only:
        for key in keys:
            study.pair(*key, [kind])
    if study.needs_model:
        inputs = study.trial_inputs(*keys[0]) | study.judge_inputs
        if speed := study.cell("evaluation/speed", inputs, "speed" in options.only and study.speed):
            print(f"{speed['trials']} trials × 3 rollouts: {speed['seconds']:.0f} s,", end=" ")
            print(f"{speed['peak_mb']:.0f} MB; target for 40: under 120 s and 3000 MB")
    pairs = {key: study.pair(*key, []) for key in keys}
    rates = {
        f"{Path(policy).name} {task}": {c: float(np.mean(of[c])) for c in COLUMNS if c in of}
        for (policy, task), of in pairs.items()
    }
    for name, of in rates.items():
        print(f"{name:18}", ", ".join(f"{column} {rate:.0%}" for column, rate in of.items()))
    columns = [column for column in COLUMNS if all(column in of for of in pairs.values())]
    if "real" not in columns:
        sys.exit("some real trials are missing, or another process is running them")
    figures = pooled(pairs, columns)
    middling = sum(0.2 <= of["real"] <= 0.8 for of in rates.values())
    print(f"{middling} of {len(pairs)} pairs succeed 20 to 80% of the time; target half")
    for name, label, target in LINES:
        if name in figures:
            is_plain = name.endswith(("pearson", "spearman", "mmrv"))
            show(figures, name, label, target, 1 if is_plain else 100)
    sizes = {"first_seed": options.seed, "trials": options.trials, "middling_pairs": middling}
    study.write("evaluation/summary", sizes | figures | {"pairs": rates})


if __name__ == "__main__":
    main()
