"""Commands that describe a rig, check it and start it."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import AsJson, RigName
from vitac_wm.errors import VitacError

app = typer.Typer()


@app.command()
def init(
    file: Annotated[Path, Argument(metavar="FILE", help="The rig file to write.")],
    like: Annotated[
        str | None,
        Option(metavar="NAME", help="Copy an example: twin, twin-calibration or franka."),
    ] = None,
    bag: Annotated[
        Path | None, Option("--bag", metavar="BAG", help="Draft it from a ROS 2 bag's topics.")
    ] = None,
    xense_python: Annotated[
        Path, Option(metavar="PYTHON", help="The one that has xensesdk.")
    ] = Path("~/xense/bin/python"),
) -> None:
    """Write a rig file from the attached devices, an example or a bag."""
    if bag and like:
        raise VitacError("give --like or --bag, not both")
    if bag:
        from vitac_wm.episodes.formats.bags.drafting import draft_rig

        print(f"Wrote {draft_rig(file, bag)}. Check its guesses, then run `vitac import`.")
        return
    from vitac_bringup.rigs.finding import init_rig

    work = "Change what differs in your lab" if like else "Fill in its blanks"
    print(f"Wrote {init_rig(file, xense_python, like=like)}. {work}, then run `vitac doctor`.")


@app.command()
def doctor(
    rig: RigName,
    out: Annotated[Path, Option(metavar="DIR", help="Where episodes will go.")] = Path(),
    seconds: Annotated[float, Option(min=1, max=600, help="How long to measure rates.")] = 3.0,
    as_json: AsJson = False,
) -> None:
    """Check each device, rate, clock and setting, moving nothing. On a failure, exit with 1."""
    from vitac_ros.doctor import examine

    report = examine(rig, out, seconds)
    print(json.dumps(report.as_json()) if as_json else report)
    raise typer.Exit(int(not report.passed))


@app.command()
def bringup(rig: RigName) -> None:
    """Run the rig's drivers until Ctrl-C, recording nothing."""
    from vitac_ros.bringing_up import bring_up

    bring_up(rig)


@app.command()
def activate(rig: RigName) -> None:
    """Activate the gripper. Its fingers close and open once, so empty them first."""
    from vitac_ros.bringing_up import activate_gripper

    print(activate_gripper(rig))
