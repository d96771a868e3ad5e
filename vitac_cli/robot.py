"""Commands that run a rig or the twin."""

from typing import Annotated

import typer
from typer import Option

from vitac_cli.options import OutFolder, RigName
from vitac_wm.errors import VitacError

app = typer.Typer()


@app.command()
def record(
    rig: RigName,
    task: Annotated[str, Option(metavar="T", help="The task's name.")],
    out: OutFolder,
    instruction: Annotated[str, Option(help="By default, the task's in the rig file.")] = "",
    policy: Annotated[
        str | None, Option(metavar="P", help="Record this policy's rollouts, without keys.")
    ] = None,
    episodes: Annotated[int | None, Option(min=1, help="With --policy: how many [1].")] = None,
    seed: Annotated[int | None, Option(min=0, help="With --policy: the first seed [0].")] = None,
    failures: Annotated[
        float | None,
        Option(metavar="SHARE", min=0, max=1, help="With --policy scripted: meant to fail [0]."),
    ] = None,
) -> None:
    """Record demonstrations by key, or a policy's rollouts. Prints the new episodes' paths."""
    from vitac_bringup.rigs import load_rig

    if policy is not None:
        from vitac_ros.trials import record_rollouts

        counts = episodes or 1, seed or 0, failures or 0.0
        paths = record_rollouts(load_rig(rig), task, out, policy, *counts, instruction)
    elif (episodes, seed, failures) != (None, None, None):
        raise VitacError("--episodes, --seed and --failures need --policy")
    else:
        from vitac_ros import recording

        paths = recording.record(rig, task, out, instruction)
    for path in paths:
        print(path)
