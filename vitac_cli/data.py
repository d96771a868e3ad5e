"""Commands that check episodes and move them in and out."""

import typer

app = typer.Typer()
