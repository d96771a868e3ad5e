"""Commands that judge a policy in imagination, and dream for it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from vitac_cli.options import AsJson, Data, ModelName, OutFolder, PolicyName

app = typer.Typer()

Folders = list[Path] | None
PerStart = Annotated[int, Option(help="Dreams to keep from each start.")]
Tries = Annotated[int | None, Option(help="Rollouts from a start, at most. By default 4 a dream.")]
Noise = Annotated[float, Option(help="How far the commands wander after a start's first try.")]
Steer = Annotated[
    bool, Option(help="Line the commands up with the things, where the model knows their layout.")
]
Workers = Annotated[int | None, Option(help="Processes. By default one for each core, up to 8.")]


def _show(result: dict[str, Any], as_text: Callable[[dict[str, Any]], str], as_json: bool) -> None:
    print(json.dumps(result) if as_json else as_text(result))


@app.command()
def judge(
    model: ModelName,
    data: Data,
    out: Annotated[
        Path | None,
        Option(
            metavar="MODEL",
            help="Put a copy of the model here, with the judge. `pretrained` is always copied, "
            "by default to pretrained-judged.",
        ),
    ] = None,
    steps: Annotated[int | None, Option(help="By default 300 to 1000, by the data.")] = None,
    seed: int = 0,
    as_json: AsJson = False,
) -> None:
    """Fit a model's judge to labelled episodes, and measure it on held-out ones."""
    from vitac_wm.evaluation.wording import judge_text
    from vitac_wm.imagination.judge.fitting import fit_judge

    folder, config = fit_judge(model, data, out=out, steps=steps, seed=seed)
    shown = config.model_dump(
        include={"tasks", "threshold", "plausible_share", "held_out", "held_out_by_task"}
    )
    _show({"model": str(folder), "episodes": len(config.trained_on)} | shown, judge_text, as_json)


@app.command()
def evaluate(
    model: ModelName,
    policies: Annotated[list[str], Argument(metavar="POLICY...", help="One, or several to rank.")],
    real: Annotated[Folders, Option(metavar="DIR", help="Recorded trials. May repeat.")] = None,
    starts: Annotated[
        Folders, Option(metavar="DIR", help="Episodes of which only the start counts.")
    ] = None,
    out: Annotated[Path, Option(metavar="PAGE", help="The report.")] = Path("evaluation.html"),
    keep: Annotated[
        Path | None, Option(metavar="DIR", help="Save the rollouts here, to review and overrule.")
    ] = None,
    rollouts: Annotated[int, Option(help="From each start; the majority is the verdict.")] = 3,
    executed_steps: Annotated[
        int | None, Option(help="Of each chunk, from --starts. A trial keeps its own pace.")
    ] = None,
    pause_ms: Annotated[float | None, Option(help="Before each chunk, from --starts.")] = None,
    seed: Annotated[int | None, Option(help="Imagine anew, using no saved rollout.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a policy in the model from recorded starts, and compare with the real outcomes."""
    from vitac_wm.evaluation.evaluate import evaluate
    from vitac_wm.evaluation.wording import evaluation_text

    result = evaluate(
        model,
        policies,
        real or (),
        starts=starts or (),
        page=out,
        keep=keep,
        rollouts=rollouts,
        executed_steps=executed_steps,
        pause_s=pause_ms and pause_ms / 1000,
        seed=seed,
    )
    _show(result, evaluation_text, as_json)


@app.command()
def dream(
    model: ModelName,
    policy: PolicyName,
    starts: Annotated[list[Path], Option(metavar="DIR", help="Real episodes. May repeat.")],
    out: OutFolder,
    per_start: PerStart = 1,
    tries: Tries = None,
    noise_mm: Noise = 0.5,
    steer: Steer = True,
    executed_steps: Annotated[
        int | None, Option(help="Of each chunk; by default as in this policy's trial, or all.")
    ] = None,
    pause_ms: Annotated[
        float | None,
        Option(help="Before each chunk; by default as in this policy's trial, or none."),
    ] = None,
    keep_rejected: Annotated[
        bool, Option("--keep-rejected", help="Write the others too, as failures, to review.")
    ] = False,
    seed: int = 0,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Write a policy's imagined successes as episodes. The same command resumes a stopped run."""
    from vitac_wm.evaluation.wording import dream_text
    from vitac_wm.imagination.dreams import DreamSettings, dream

    settings = DreamSettings(
        per_start,
        tries,
        noise_mm,
        executed_steps,
        pause_ms and pause_ms / 1000,
        keep_rejected,
        seed,
        steer,
    )
    _show(dream(model, policy, starts, out, settings, workers), dream_text, as_json)


@app.command()
def improve(
    model: ModelName,
    policy: Annotated[str, Argument(metavar="POLICY", help="A folder from `vitac policy train`.")],
    data: Annotated[list[Path], Option(metavar="DIR", help="Its demonstrations. May repeat.")],
    out: OutFolder,
    starts: Annotated[
        Folders, Option(metavar="DIR", help="Real episodes to dream from; by default --data.")
    ] = None,
    rounds: int = 2,
    steps: Annotated[int, Option(help="Of training, in each round.")] = 2000,
    per_start: PerStart = 1,
    tries: Tries = None,
    noise_mm: Noise = 0.5,
    steer: Steer = True,
    test_trials: Annotated[int, Option(min=0, help="In the twin, of each task and round.")] = 50,
    test_seed: Annotated[int, Option(min=0, help="The first of those trials.")] = 900_000,
    seed: int = 0,
    workers: Workers = None,
    as_json: AsJson = False,
) -> None:
    """Run rounds of dream, retrain and test. The same command resumes a stopped run."""
    from vitac_wm.evaluation.rounds import improve
    from vitac_wm.evaluation.wording import rounds_text
    from vitac_wm.imagination.dreams import DreamSettings

    def in_twin(rig: Any, task: str, policy: str, seeds: range, out: Path) -> list[bool]:
        from vitac_bringup.twin.simulate import simulate

        options: dict[str, Any] = {"rig": rig, "policy": policy, "workers": workers}
        successes = simulate(task, len(seeds), out, seed=seeds[0], **options).outcomes["success"]
        # A trial that the twin dropped for an invalid contact did not succeed.
        return [n < successes for n in range(len(seeds))]

    result = improve(
        model,
        policy,
        data,
        out,
        starts=starts or (),
        rounds=rounds,
        steps=steps,
        settings=DreamSettings(per_start, tries, noise_mm, seed=seed, steer=steer),
        twin_test=in_twin,
        test_seeds=range(test_seed, test_seed + test_trials),
        workers=workers,
    )
    _show(result, rounds_text, as_json)
