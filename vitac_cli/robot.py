"""Commands that run a rig or the twin."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import OutFolder, RigName
from vitac_wm.errors import VitacError

app = typer.Typer()

Instruction = Annotated[str, Option(help="By default, the task's in the rig file.")]
ExecutedSteps = Annotated[
    int | None, Option(metavar="N", min=1, help="Of each of the policy's chunks; by default all.")
]
ByKey = Annotated[
    bool, Option("--by-key", help="Start and label the twin's trials by key, as on a real arm.")
]
Port = Annotated[
    int | None, Option(metavar="N", help="The console's; by default 8470, or else any free one.")
]
Starts = Annotated[
    Path | None, Option(metavar="DIR", help="Episodes whose starts the console overlays [--out].")
]


@app.command()
def record(
    rig: RigName,
    task: Annotated[str, Option(metavar="T", help="The task's name.")],
    out: OutFolder,
    instruction: Instruction = "",
    policy: Annotated[
        str | None, Option(metavar="P", help="Record this policy's rollouts.")
    ] = None,
    episodes: Annotated[int | None, Option(min=1, help="With --policy: how many [1].")] = None,
    seed: Annotated[int | None, Option(min=0, help="With --policy: the first seed [0].")] = None,
    failures: Annotated[
        float | None,
        Option(metavar="SHARE", min=0, max=1, help="With --policy scripted: meant to fail [0]."),
    ] = None,
    executed_steps: ExecutedSteps = None,
    by_key: ByKey = False,
    starts: Starts = None,
    port: Port = None,
) -> None:
    """Record demonstrations by key, or a policy's rollouts. Prints the new episodes' paths."""
    from vitac_ros.console.opening import Console

    console = Console(port, starts)
    if policy is not None:
        from vitac_ros.trials import record_rollouts

        counts = episodes or 1, seed or 0, failures or 0.0
        paths = record_rollouts(
            *(rig, task, out, policy, *counts, instruction),
            executed_steps=executed_steps,
            by_key=by_key,
            console=console,
        )
    elif {episodes, seed, failures, executed_steps} != {None}:
        raise VitacError("--episodes, --seed, --failures and --executed-steps need --policy")
    else:
        from vitac_ros import recording

        paths = recording.record(rig, task, out, instruction, console)
    for path in paths:
        print(path)


@app.command()
def replay(
    episode: Annotated[Path, Argument(metavar="EPISODE", help="An episode's .mcap file.")],
    speed: Annotated[float, Option(help="Against the speed of recording.")] = 1.0,
    namespace: Annotated[
        str, Option(help="Goes before each topic; / gives the topics their own names.")
    ] = "/replay",
    commands: Annotated[
        bool, Option("--commands", help="Publish the commands too. They can move a robot.")
    ] = False,
    restamp: Annotated[
        bool, Option("--restamp", help="Move stamps to the present, for nodes that align by them.")
    ] = False,
    delay: Annotated[float, Option(metavar="S", help="Seconds for subscribers to connect.")] = 2.0,
) -> None:
    """Publish an episode's messages again, in a namespace of their own."""
    from vitac_ros import replaying

    replaying.replay(episode, speed, namespace, commands, restamp, delay)


@app.command()
def layout(rig: RigName, out: OutFolder = Path()) -> None:
    """Write layouts for RViz and Foxglove, with the rig's topics. Prints their paths."""
    from vitac_ros.layouts import write_layouts

    print(*write_layouts(rig, out), sep="\n")
