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
    context: typer.Context,
    data: Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The checkpoint folder to make.")],
    init: Annotated[str | None, Option(help="Tune this checkpoint, or `pretrained`.")] = None,
    preset: Annotated[
        str | None, Option(help="tiny, base or cosmos-2b. By default base on a GPU, else tiny.")
    ] = None,
    minutes: Annotated[float | None, Option(help="By default 30, or 5 with --init.")] = None,
    steps: Annotated[int | None, Option(help="A budget in steps, which repeats exactly.")] = None,
    batch: Annotated[int | None, Option(help="Windows in a step, over all processes.")] = None,
    micro_batch: Annotated[int | None, Option(help="Windows in memory at once.")] = None,
    learning_rate: float | None = None,
    seed: int = 0,
    compile: Annotated[bool, Option(help="With torch.compile; no gain on a CPU.")] = False,
    weights: Annotated[
        str | None, Option(metavar="2,1", help="Each DIR's share of the windows.")
    ] = None,
    held_out: Annotated[float, Option(help="The share of episodes to check on.")] = 0.05,
    streams: Annotated[
        str | None, Option(metavar="main,wrist", help="By default, all that the data has.")
    ] = None,
    rate_hz: Annotated[float | None, Option(help="By default, that of most data.")] = None,
    autoencoder: Annotated[
        str | None, Option(help="Start with this checkpoint's, or a Wan2.1 VAE by name.")
    ] = None,
    cosmos: Annotated[
        Path | None, Option(metavar="DIR", help="NVIDIA's weights, for cosmos-2b.")
    ] = None,
    contact_weight: Annotated[float, Option(help="Of the loss where touch is felt.")] = 1.0,
    own_context: Annotated[
        float, Option(help="The share of windows that go on from a prediction.")
    ] = 0.375,
    recipe: Annotated[str | None, Option(help="fast, few-step or published.")] = None,
    memory: Annotated[bool | None, Option(help="See the episode's first frame too.")] = None,
    cross_view: Annotated[bool | None, Option(help="Streams read each other.")] = None,
    touch_input: Annotated[bool | None, Option(help="See touch, not only predict it.")] = None,
    sensor_pose: Annotated[
        str | None, Option(help="none, heatmap, heatmap-depth, mask or drawn.")
    ] = None,
    pose_sigma: Annotated[float | None, Option(help="In 16ths of the picture; 0.6.")] = None,
    planes_m: Annotated[
        str | None,
        Option(metavar="0,0.05", help="Heights to reproject the wrist view at, or none."),
    ] = None,
    layout_steps: Annotated[
        int | None, Option(help="First learn where each task's things lie; 0 forgets it.")
    ] = None,
    judge: Annotated[bool, Option(help="Then fit the judge and the surprise threshold.")] = True,
) -> None:
    """Train a world model, or tune one. The same command resumes a stopped run."""
    from vitac_wm.imagination.outfitting import train_and_outfit

    lists = {name: _listed(context.params[name]) for name in ("weights", "streams", "planes_m")}
    if planes_m == "none":
        lists["planes_m"] = []
    print(train_and_outfit(**{**context.params, **lists}))


def _listed(text: str | None) -> list[str] | None:
    return [part.strip() for part in text.split(",")] if text else None


@app.command()
def score(
    model: ModelName,
    data: Data,
    whole: Annotated[bool, Option(help="Also imagine each episode from its first frame.")] = False,
    each: Annotated[bool, Option(help="Also list each episode's scores.")] = False,
    lpips: Annotated[bool, Option(help="With the `lpips` extra; it downloads VGG16.")] = True,
    as_json: AsJson = False,
) -> None:
    """Score 12 predicted frames, beside repeating the last frame and shuffled actions."""
    from vitac_wm.evaluation.score import score
    from vitac_wm.evaluation.table import describe_scores

    scores = score(model, *data, whole=whole, lpips=lpips)
    print(json.dumps(scores) if as_json else describe_scores(scores, each))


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
