"""Commands that run a world model live, beside a rig."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import AsJson, ModelName, OutFolder, RigName

app = typer.Typer()


@app.command()
def compare(
    rig: RigName,
    model: ModelName,
    policy: Annotated[str, Argument(metavar="POLICY", help="`scripted`, or module:object.")],
    task: Annotated[str | None, Option(help="By default, the rig's first.")] = None,
    out: OutFolder = Path("runs/compare"),
    episodes: Annotated[int, Option(min=1)] = 1,
    seed: Annotated[int, Option(min=0, help="The twin's first seed.")] = 1_000_000,
    failures: Annotated[float, Option(help="The share in which the expert errs.")] = 0.0,
    as_json: AsJson = False,
) -> None:
    """Run a policy live while the model imagines ahead of it, and write a video of both."""
    from vitac_ros.comparing import compare
    from vitac_wm.imagination.shadow import describe

    report = compare(rig, model, policy, out, task, episodes, seed, failures)
    print(json.dumps(report) if as_json else f"{describe(report)}\nVideo: {report['video']}")


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="By default, a new folder in runs/.")] = None,
    task: Annotated[str, Option(help="cuboid, u-block, charger or cucumber.")] = "cuboid",
    episodes: Annotated[int, Option(min=1, help="How many to record.")] = 8,
    minutes: Annotated[float, Option(min=0.01, help="How long to tune.")] = 0.5,
) -> None:
    """Run the whole loop on the twin: record over ROS 2, tune, and compare live."""
    from vitac_ros.demo import demo

    video, report = demo(out, task, episodes, minutes)
    print(f"Video:  {video}\nReport: {report}")
