"""Commands that train and use a world model."""

import typer

app = typer.Typer()
