"""Commands that show episodes in a browser, and that learn when to be surprised by them."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from vitac_cli.options import Data, ModelName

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


@app.command()
def surprise(
    model: ModelName,
    data: Data,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a copy of the model here, and leave MODEL.")
    ] = None,
) -> None:
    """Learn when `compare` raises its surprise flag, from episodes the model was not trained on."""
    from vitac_wm.imagination.surprise_fitting import fit_surprise

    print(fit_surprise(model, data, out))
