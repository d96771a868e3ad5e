"""Commands that train and use a world model."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import AsJson, Data, ModelName

app = typer.Typer()


@app.command()
def train(
    data: Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The checkpoint folder to make.")],
    init: Annotated[str | None, Option(help="Tune this checkpoint, or `pretrained`.")] = None,
    preset: Annotated[str, Option(help="The size of a new model.")] = "tiny",
    minutes: Annotated[float | None, Option(help="By default 30, or 5 with --init.")] = None,
    steps: Annotated[int | None, Option(help="A budget in steps, which repeats exactly.")] = None,
    batch: Annotated[int, Option(help="Windows in each step.")] = 16,
    seed: int = 0,
) -> None:
    """Train a world model, or tune one. The same command resumes a stopped run."""
    from vitac_wm.training.train import train

    print(
        train(
            data,
            out,
            init=init,
            preset=preset,
            batch=batch,
            seed=seed,
            minutes=minutes,
            steps=steps,
        )
    )


@app.command()
def score(model: ModelName, data: Data, as_json: AsJson = False) -> None:
    """Score 12 predicted frames, beside repeating the last frame and shuffled actions."""
    from vitac_wm.evaluation.score import score
    from vitac_wm.evaluation.table import score_table

    scores = score(model, *data)
    if as_json:
        print(json.dumps(scores))
        return
    print(score_table(scores))
    counts = f"{scores['windows']} windows of {scores['episodes']} episodes"
    print(f"\n{counts}; imagines {scores['imagined_fps']:.0f} frames a second")


@app.command()
def imagine(
    model: ModelName,
    episode: Annotated[Path, Argument(metavar="EPISODE")],
    out: Annotated[Path | None, Option(help="By default, the episode's name with .mp4.")] = None,
    restart_every: Annotated[
        int | None, Option(metavar="STEPS", help="Show the model a real frame this often.")
    ] = None,
) -> None:
    """Write a video of an episode beside what the model imagines from its commands."""
    from vitac_wm.imagination.replay import imagine

    print(imagine(model, episode, out or f"{episode.stem}.mp4", restart_every))
