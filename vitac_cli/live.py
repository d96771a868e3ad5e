"""Commands that run a world model live, beside a rig."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import AsJson, ModelName, OutFolder, PolicyName, RigName
from vitac_cli.robot import ByKey, ExecutedSteps, Instruction, Port, Starts
from vitac_wm.errors import require

app = typer.Typer()


@app.command()
def compare(
    rig: RigName,
    model: Annotated[
        str,
        Argument(
            metavar="MODEL",
            help="A checkpoint folder, `pretrained`, or `remote` (see `vitac world-model`).",
        ),
    ],
    policy: PolicyName,
    task: Annotated[str | None, Option(help="By default, the rig's first.")] = None,
    out: OutFolder = Path("runs/compare"),
    instruction: Instruction = "",
    episodes: Annotated[int, Option(min=1)] = 1,
    seed: Annotated[int, Option(min=0, help="The twin's first seed.")] = 1_000_000,
    failures: Annotated[float, Option(help="The share in which the expert errs.")] = 0.0,
    executed_steps: ExecutedSteps = None,
    free_policy: Annotated[
        str | None, Option(metavar="ws://…", help="A second server of the policy, for free mode.")
    ] = None,
    by_key: ByKey = False,
    starts: Starts = None,
    port: Port = None,
    as_json: AsJson = False,
) -> None:
    """Run a policy live while the model imagines ahead of it, and show both in the console."""
    from vitac_ros.comparing import compare, describe_comparison
    from vitac_ros.console.opening import Console

    report = compare(
        *(rig, model, policy, out, task, episodes, seed, failures, instruction),
        executed_steps=executed_steps,
        free_policy=free_policy,
        by_key=by_key,
        console=Console(port, starts),
    )
    print(
        json.dumps(report)
        if as_json
        else f"{describe_comparison(report)}\nVideo: {report['video']}"
    )


@app.command()
def world_model(
    rig: RigName,
    model: ModelName,
    policy: Annotated[
        str | None, Argument(metavar="[POLICY]", help="The rig's policy, for free mode.")
    ] = None,
) -> None:
    """Run the world model on this host until Ctrl-C, for `vitac compare RIG remote` on another."""
    from vitac_ros.comparing import run_world_model

    run_world_model(rig, model, policy)


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="By default, a new folder in runs/.")] = None,
    task: Annotated[str, Option(help="cuboid, u-block, charger or cucumber.")] = "cuboid",
    episodes: Annotated[int, Option(min=1, help="How many to record.")] = 8,
    minutes: Annotated[float, Option(min=0.01, help="How long to tune.")] = 0.5,
    port: Port = None,
) -> None:
    """Run the whole loop on the twin: record over ROS 2, tune, and compare live."""
    require("ros", "twin", "model")
    from vitac_ros.console.opening import Console
    from vitac_ros.demo import demo

    video, report = demo(out, task, episodes, minutes, Console(port))
    print(f"Video:  {video}\nReport: {report}")
