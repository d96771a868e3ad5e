"""Commands that show episodes in a browser, and that learn when to be surprised by them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command()
def view(
    path: Annotated[Path, Argument(help="An episode, or a folder of them.")],
    model: Annotated[
        list[str] | None,
        Option(
            "--model",
            metavar="MODEL",
            help="Show its predictions too: a checkpoint folder, or `pretrained`. May repeat.",
        ),
    ] = None,
    restart_every: Annotated[
        int | None, Option(metavar="STEPS", help="Show the models a real frame this often.")
    ] = None,
    port: Annotated[
        int | None, Option(metavar="N", help="On this computer; 8470 if that is free. 0 is any.")
    ] = None,
) -> None:
    """Play, filter, relabel and discard episodes and dreams in a browser."""
    from vitac_wm.imagination.reviewing import view

    view(path, model or (), port, restart_every)
