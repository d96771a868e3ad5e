"""The command that takes episodes out to other tools."""

import json
import re
from typing import Annotated

import typer
from typer import Option

from vitac_cli.options import AsJson, Data, OutFolder
from vitac_wm.errors import VitacError

app = typer.Typer()


def _names(given: list[str] | None) -> list[str]:
    return " ".join(given or ()).replace(",", " ").split()


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", text)):
        raise VitacError(f"{text!r} is no size; give a width and a height, as in 320x256")
    return int(match[1]), int(match[2])


@app.command()
def export(
    places: Data,
    format: Annotated[str, Option(metavar="F", help="lerobot-v2.1 (for openpi) or lerobot-v3.0.")],
    out: OutFolder,
    actions: Annotated[
        str, Option(metavar="SPACE", help="pose, joints, or DROID's joint-steps.")
    ] = "pose",
    include: Annotated[
        list[str] | None,
        Option(
            metavar="KINDS",
            help="Also take failures, unlabelled, incomplete, rollouts, imagined, or all.",
        ),
    ] = None,
    streams: Annotated[
        list[str] | None, Option(metavar="ROLES", help="Only these streams, as in main,wrist.")
    ] = None,
    camera_size: Annotated[
        str | None, Option(metavar="WxH", help="Crop and resize the cameras. Touch stays whole.")
    ] = None,
    tiled_touch: Annotated[
        bool | None,
        Option(help="Add all tactile streams as one image. On by default for lerobot-v2.1."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the complete, successful demonstrations as a LeRobot data set."""
    from vitac_wm.episodes.formats.lerobot.exporting import export_lerobot

    report = export_lerobot(
        places,
        out,
        format,
        actions=actions,
        include=_names(include),
        streams=_names(streams),
        camera_size=_size(camera_size) if camera_size else None,
        tiled_touch=tiled_touch,
    )
    if as_json:
        left_out = [entry._asdict() for entry in report.left_out]
        print(json.dumps(vars(report) | {"left_out": left_out}, default=str))
