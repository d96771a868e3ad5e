"""Commands that check episodes and bring them in."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import OutFolder

app = typer.Typer()


@app.command("import")
def import_(
    source: Annotated[Path, Argument(metavar="SRC", help="A bag or a data set.")],
    out: OutFolder,
    rig: Annotated[
        str | None, Option(metavar="FILE", help="The rig file that gives a bag's topics roles.")
    ] = None,
    task: Annotated[str | None, Option(metavar="NAME", help="The episodes' task.")] = None,
) -> None:
    """Turn ROS 2 bags, or a LeRobot, DROID or UniVTAC data set, into episodes."""
    from vitac_bringup.rigs import load_rig
    from vitac_wm.episodes.formats.importing import import_episodes

    import_episodes(source, out, load_rig(rig) if rig else None, task)
