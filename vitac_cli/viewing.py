"""Commands that show episodes in a browser."""

import typer

app = typer.Typer()
