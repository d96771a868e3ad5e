"""Commands that run a rig or the twin."""

import typer

app = typer.Typer()
