"""Commands that check episodes and bring them in."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import AsJson, OutFolder
from vitac_wm.errors import VitacError

app = typer.Typer()


@app.command()
def inspect(
    path: Annotated[Path, Argument(help="An episode, a ROS 2 bag, or a folder of them.")],
    as_json: AsJson = False,
) -> None:
    """Show rates, gaps, skew, losses and outcomes. Exits with 1 if anything is damaged."""
    from vitac_wm.episodes.inspection import inspect_path
    from vitac_wm.episodes.inspection_text import describe

    inspection = inspect_path(path)
    print(inspection.model_dump_json() if as_json else describe(inspection))
    if inspection.damaged:
        raise typer.Exit(1)


@app.command("import")
def import_(
    source: Annotated[Path, Argument(metavar="SRC", help="A bag or a data set.")],
    out: OutFolder,
    rig: Annotated[
        str | None, Option(metavar="FILE", help="The rig file that gives a bag's topics roles.")
    ] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="The episodes' task.")] = None,
    cut: Annotated[
        list[str] | None,
        Option(
            metavar="START:END[:OUTCOME]",
            help="One episode of a bag, in seconds, as in 12.5:40:success. Repeat it for more.",
        ),
    ] = None,
    outcome: Annotated[
        str | None, Option(metavar="success|failure", help="Of all the bags, or cuts without one.")
    ] = None,
    policy: Annotated[
        str | None,
        Option("--policy", metavar="POLICY", help="The bags are its trials, for `evaluate`."),
    ] = None,
    frame_hz: Annotated[
        float | None, Option(metavar="HZ", help="The rate at which UniVTAC saved, if not 60.")
    ] = None,
) -> None:
    """Turn ROS 2 bags, or a LeRobot, DROID or UniVTAC data set, into episodes."""
    from vitac_bringup.rigs import load_rig
    from vitac_wm.episodes.formats.cuts import parse_cut, parse_outcome
    from vitac_wm.episodes.formats.importing import import_episodes

    cuts = [parse_cut(text) for text in cut or ()]
    labelled, loaded, ran = parse_outcome(outcome), load_rig(rig) if rig else None, None
    if policy:
        from vitac_wm.policies import policy_info

        if not loaded:
            raise VitacError("--policy is for bags, and needs --rig FILE")
        ran = policy_info(policy, loaded)
    import_episodes(source, out, loaded, task, cuts, frame_hz, outcome=labelled, policy=ran)
