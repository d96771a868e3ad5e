"""`vitac calibrate …`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from vitac_cli.options import AsJson, OutFolder, RigName
from vitac_wm.errors import VitacError

app = typer.Typer()
calibrate = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(calibrate, name="calibrate", help="Find the cameras' poses and the streams' delays.")

Folder = Annotated[Path, Argument(metavar="FOLDER", help="Holds samples.json.")]
Camera = Annotated[str | None, Option(metavar="ROLE", help="The camera's role in the rig.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="For result and overlays [FOLDER].")]
OutFile = Annotated[Path, Option(metavar="FILE", help="The file to write.")]
Move = Annotated[bool, Option("--move", help="Let ViTac move the arm. A real one asks first.")]
Squares = Annotated[str, Option(metavar="COLUMNSxROWS", help="The board's squares.")]
SquareMm = Annotated[float, Option(min=2, max=500, help="A square's side.")]
MarkerMm = Annotated[float | None, Option(min=1, help="A marker's side [72% of a square's].")]
Dictionary = Annotated[str, Option(help="OpenCV's name for the markers.")]


def _ask(what: str) -> bool:
    print(f"{what} Clear that space, and hold the stop button.", file=sys.stderr)
    return sys.stdin.isatty() and typer.prompt("Type `move` to begin", err=True) == "move"


def _show(report: Any, as_json: bool) -> None:
    print(json.dumps(report.as_json()) if as_json else report)


@calibrate.command()
def board(
    out: OutFile = Path("board.pdf"),
    squares: Squares = "7x5",
    square_mm: SquareMm = 25,
    marker_mm: MarkerMm = None,
    dictionary: Dictionary = "DICT_4X4_1000",
    paper: Annotated[str, Option(help="a4, letter or a3.")] = "a4",
) -> None:
    """Write a ChArUco board as a PDF, to print at actual size."""
    from vitac_calibration.board import board_of
    from vitac_calibration.sheet import write_sheet

    write_sheet(board_of(squares, square_mm, marker_mm, dictionary), out, paper)
    print(out)


@calibrate.command()
def capture(
    rig: RigName,
    out: OutFolder,
    camera: Camera = None,
    samples: Annotated[int, Option(min=1, max=500, help="How many to take.")] = 20,
    move: Move = False,
    no_board: Annotated[bool, Option("--no-board", help="For `markerless`.")] = False,
    squares: Squares = "7x5",
    square_mm: SquareMm = 25,
    marker_mm: MarkerMm = None,
    dictionary: Dictionary = "DICT_4X4_1000",
) -> None:
    """Take pictures with the arm's poses, as you guide the arm or as ViTac moves it."""
    from vitac_calibration.board import board_of
    from vitac_ros.calibration.capture import capture

    chosen = None if no_board else board_of(squares, square_mm, marker_mm, dictionary)
    print(f"{capture(rig, camera, out, chosen, samples, move, _ask)} samples in {out}")


@calibrate.command()
def solve(
    folder: Folder,
    rig: Annotated[str | None, Option(metavar="FILE", help="Put it in force for this rig.")] = None,
    camera: Camera = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Find a camera's pose from board samples, and say how good it is."""
    from vitac_calibration.solve import solve_folder

    _show(solve_folder(folder, out, rig, camera), as_json)


@calibrate.command()
def markerless(
    folder: Folder,
    rig: Annotated[str, Option(metavar="FILE", help="Gives the guess, and gets the result.")],
    camera: Camera = None,
    urdf: Annotated[Path | None, Option(metavar="FILE", help="The arm with its hand.")] = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Find a fixed camera's pose from the arm's silhouettes."""
    from vitac_calibration.markerless import solve_markerless

    _show(solve_markerless(folder, rig, camera, urdf, out), as_json)


@calibrate.command()
def latency(
    rig: RigName,
    stream: Annotated[list[str] | None, Option(metavar="ROLE", help="By default, all.")] = None,
    taps: Annotated[bool, Option("--taps", help="Tactile sensors, and not cameras.")] = False,
    seconds: Annotated[float | None, Option(min=5, max=300, help="[15; with --taps 40]")] = None,
    move: Move = False,
    as_json: AsJson = False,
) -> None:
    """Measure how much older each stream's pictures are than their stamps."""
    from vitac_ros.calibration.timing import measure_latency

    reports, failures = measure_latency(rig, stream or (), taps, seconds, move, _ask)
    if as_json:
        print(json.dumps({"results": [r.as_json() for r in reports], "failures": failures}))
    else:
        print(*reports, sep="\n", end="\n" * bool(reports))
    if failures:
        raise VitacError(". ".join(f"{role}: {why}" for role, why in failures.items()))


@calibrate.command()
def check(rig: RigName, camera: Camera = None, as_json: AsJson = False) -> None:
    """Tell whether a camera has been bumped since it was calibrated. If so, exit with 1."""
    from vitac_ros.calibration.checking import check_cameras

    verdicts = check_cameras(rig, camera)
    if as_json:
        print(json.dumps({"cameras": {role: asdict(v) for role, v in verdicts.items()}}))
    else:
        print(*(f"{role} {verdict}" for role, verdict in verdicts.items()), sep="\n")
    raise typer.Exit(int(not all(verdict.steady for verdict in verdicts.values())))


@calibrate.command()
def show(rig: RigName, as_json: AsJson = False) -> None:
    """Print the results in force, and the commands that put the cameras on /tf_static."""
    from vitac_calibration.frames import publisher_commands
    from vitac_calibration.results import in_force

    reports, commands = in_force(rig), publisher_commands(rig)
    if as_json:
        print(json.dumps({"results": [r.as_json() for r in reports], "commands": commands}))
    else:
        print("\n".join(map(str, reports)) or "no results yet", *commands, sep="\n")


@calibrate.command()
def use(
    rig: RigName,
    file: Annotated[Path, Argument(metavar="FILE", help="A result, or an easy_handeye2 file.")],
    camera: Camera = None,
    as_json: AsJson = False,
) -> None:
    """Put a result from elsewhere in force for this rig."""
    from vitac_calibration.exchange import use_file

    _show(use_file(file, rig, camera), as_json)


@calibrate.command()
def export(rig: RigName, out: OutFile, camera: Camera = None) -> None:
    """Write a camera's pose as an easy_handeye2 file."""
    from vitac_calibration.exchange import write_calib

    write_calib(out, rig, camera)
    print(out)


@calibrate.command()
def attach(
    rig: RigName,
    episodes: Annotated[list[Path], Argument(metavar="PATH...", help="Episodes, or folders.")],
) -> None:
    """Give earlier episodes the results in force. Prints those that changed."""
    from vitac_calibration.attaching import attach

    for path in attach(rig, *episodes):
        print(path)
