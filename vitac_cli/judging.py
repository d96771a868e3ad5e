"""Commands that judge a policy in imagination, and dream for it."""

import typer

app = typer.Typer()
