"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RigName = Annotated[str, Argument(metavar="RIG", help="A rig file, or `twin`.")]
ModelName = Annotated[str, Argument(metavar="MODEL", help="A checkpoint folder, or `pretrained`.")]
OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder to write to.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Data = Annotated[list[Path], Argument(metavar="DIR...", help="Episodes, or folders of them.")]
PolicyName = Annotated[
    str,
    Argument(
        metavar="POLICY",
        help="A folder from `vitac policy train`, module:object, a ws:// address, an episode to "
        "replay, or for the twin `pretrained` or `scripted`.",
    ),
]
