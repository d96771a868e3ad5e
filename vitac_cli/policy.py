"""Commands that train and serve a policy."""

import typer

app = typer.Typer()
