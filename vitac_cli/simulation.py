"""Commands that run the twin without ROS."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import AsJson, OutFolder

app = typer.Typer()


@app.command()
def simulate(
    task: Annotated[str, Option(help="cuboid, u-block, charger or cucumber.")],
    out: OutFolder,
    episodes: Annotated[int | None, Option(help="How many seeds to run.")] = None,
    seed: Annotated[int, Option(help="The first seed.")] = 0,
    failures: Annotated[float, Option(help="The share in which the expert errs.")] = 0.0,
    counterfactuals: Annotated[
        float, Option(help="The share to replay with the objects moved.")
    ] = 0.0,
    policy: Annotated[
        str,
        Option(
            help="`scripted`, `pretrained`, a folder from `vitac policy train`, module:object, "
            "a ws:// address, or an episode to replay."
        ),
    ] = "scripted",
    executed_steps: Annotated[
        int | None, Option(min=1, help="Of each chunk. By default, all.")
    ] = None,
    pause_ms: Annotated[
        float, Option(min=0, help="The arm holds this long before each chunk, as for inference.")
    ] = 0.0,
    rig: Annotated[str, Option(help="A rig file whose drivers are `twin`.")] = "twin",
    starts: Annotated[Path | None, Option(help="Start as these twin episodes did.")] = None,
    redraw: Annotated[
        int, Option(min=0, help="From 1: another draw of what a first observation hides.")
    ] = 0,
    replay: Annotated[
        Path | None, Option(help="Run these episodes' commands again, each from its own start.")
    ] = None,
    shard: Annotated[tuple[int, int], Option(help="This host's index, and the hosts.")] = (0, 1),
    workers: Annotated[int | None, Option(min=1, help="By default, one for each core.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write twin episodes, without ROS."""
    from vitac_bringup.twin.simulate import simulate

    made = simulate(
        task,
        episodes,
        out,
        seed=seed,
        rig=rig,
        policy=policy,
        executed_steps=executed_steps,
        pause_s=pause_ms / 1000,
        failures=failures,
        counterfactuals=counterfactuals,
        starts=starts,
        redraw=redraw,
        replay=replay,
        shard=shard,
        workers=workers,
    )
    if as_json:
        print(json.dumps(vars(made), default=str))
        return
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in made.outcomes.items())
    print(f"{len(made.paths)} episodes in {out}: {outcomes or 'none'}")
    for reason, count in made.dropped.items():
        print(f"{count} dropped: {reason}")
    if made.dropped and not made.paths:
        raise typer.Exit(1)


@app.command()
def fit_look(
    presses: Annotated[Path, Argument(metavar="DIR", help="Pictures of one ball's presses.")],
    background: Annotated[Path, Option(help="A picture of the untouched gel.")],
    ball_mm: Annotated[float, Option(help="The ball's diameter.")],
    gel_width_mm: Annotated[float, Option(help="What the picture's width covers.")],
    out: Annotated[Path, Option(metavar="FILE", help="The look to write.")],
) -> None:
    """Fit the twin's tactile look to a real sensor."""
    from vitac_bringup.twin.look_fitting import fit_look_to_files

    fitted = fit_look_to_files(background, presses, ball_mm / 1000, gel_width_mm / 1000, out)
    print(
        f"On held-out presses, the error inside the contact is {fitted.error:.1f} grey levels, "
        f"against {fitted.background_error:.1f} for the bare background. See {out}.png"
    )
