"""Calibration against the twin's true poses and on public data, each figure beside its target.

Run it through scripts/isolated.sh. Seeds below 100 were used in development.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import calibration_data as public
import calibration_twin as simulated
from calibration_twin import as_fields, displaced, edit_stream, error, true_pose, write_rig
from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.start import DOWN
from vitac_bringup.twin.twin import Twin
from vitac_calibration import drift, handeye, latency, views
from vitac_calibration.board import Board
from vitac_calibration.report import Report
from vitac_calibration.results import in_force
from vitac_calibration.solve import solve
from vitac_ros.calibration.capture import capture
from vitac_ros.calibration.checking import check_now
from vitac_ros.calibration.moving import Mover
from vitac_ros.calibration.timing import delay_of, record_motion
from vitac_ros.calibration.watching import watching
from vitac_wm.geometry import poses
from vitac_wm.progress import console
from vitac_wm.rig import Rig

ROLES = ("wrist", "main")
# A child's `ru_maxrss` starts from its parent's, so the command reports its own peak.
WITH_PEAK = """
import atexit, sys, vitac_cli.main
status = lambda: open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
atexit.register(lambda: print("\\n" + status(), file=sys.stderr))
vitac_cli.main.main()
"""


def show(what: str, value: float, most: float, unit: str = "") -> None:
    verdict = "" if value <= most else "   MISSED"
    print(f"{what:<66}{value:8.3f} {unit:<4} target {most:g}{verdict}", flush=True)


def calibrate(*words: object) -> tuple[dict, float, float]:
    """The command's JSON, its seconds and its peak megabytes."""
    command = [sys.executable, "-c", WITH_PEAK, "calibrate", *map(str, words), "--json"]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return (
        json.loads(done.stdout),
        time.perf_counter() - started,
        int(done.stderr.split()[-1]) / 1e3,
    )


def show_pose(what: str, found: dict, truth: np.ndarray, mm: float, degrees: float) -> None:
    off = error(poses.from_quaternion(found["translation"], found["quaternion"]), truth)
    show(f"{what} (it expects {found['uncertainty_mm']:.2f} mm)", off[0], mm, "mm")
    show(f"{what} (it expects {found['uncertainty_deg']:.3f}°)", off[1], degrees, "°")


def show_delay(found: dict, true_s: float) -> None:
    measured = f"{found['latency_s'] * 1000:.1f} ± {found['uncertainty_ms']:.1f}"
    what = f"ROS: latency, {found['stream']}: {measured} for {true_s * 1000:.1f}"
    show(what, abs(found["latency_s"] - true_s) * 1000, 5, "ms")


def board(folder: Path, options: argparse.Namespace) -> None:
    rng, alarms, missed, slowest = np.random.default_rng(options.seed), 0, 0, 0.0
    for role in ROLES:
        rig = write_rig(folder / f"{role}.yaml", [role])
        truth = true_pose(rig, role)
        capture(rig, role, folder / role, Board(), 20, move=True, seed=options.seed)
        found = calibrate("solve", folder / role, "--rig", rig)[0]
        show_pose(f"ROS: board, {role}", found, truth, 0.5, 0.1)
        result = in_force(rig)[0].result
        with watching(load_rig(rig), [role]) as watch:
            mover = Mover(watch, "wander", None)
            for _ in range(25):
                step = poses.from_rpy(rng.uniform((-0.06, -0.06, 0), 0.06))
                mover.go_to(step @ mover.start.base_T_tool)
                alarms += not check_now(watch, result).steady
        for shift in 0.005 * np.eye(3):
            write_rig(rig, [role], true_pose=as_fields(truth @ poses.from_rpy(shift)))
            verdicts, seconds, _ = calibrate("check", rig)
            missed, slowest = missed + verdicts["cameras"][role]["steady"], max(slowest, seconds)
        twin = Twin(load_rig(rig), "cuboid")
        twin.reset(options.seed)
        unnoticed = 0
        for _ in range(50):
            twin.cameras[role].parent_T_camera = displaced(truth, 0.005, 0, rng)
            grey = cv2.cvtColor(twin.observe().images[role], cv2.COLOR_RGB2GRAY)
            unnoticed += drift.judge(result, grey).steady
        show(f"no ROS: 5 mm bumps unnoticed, of 50 in any direction, {role}", unnoticed, 0)
    show("ROS: false alarms in 50 checks", alarms, 0)
    show(f"ROS: 5 mm bumps unnoticed, of 6 (a check takes {slowest:.1f} s)", missed, 0)


def markerless(folder: Path, options: argparse.Namespace) -> None:
    rig = write_rig(folder / "bare.yaml", ["main"], board=False)
    truth, rng = true_pose(rig, "main"), np.random.default_rng(options.seed)
    capture(rig, "main", folder / "bare", None, 15, move=True, seed=options.seed)
    edit_stream(rig, "main", parent_T_camera=as_fields(displaced(truth, 0.1, 10, rng)))
    found, seconds, megabytes = calibrate("markerless", folder / "bare", "--rig", rig)
    show_pose("ROS: markerless from 10 cm and 10°", found, truth, 3, 0.3)
    show("markerless: time", seconds, 60, "s")
    show("markerless: memory", megabytes, 1000, "MB")


def delays(folder: Path, options: argparse.Namespace) -> None:
    delay_s = np.random.default_rng(options.seed).uniform(0.02, 0.15)
    rig = write_rig(folder / "late.yaml", ROLES, shrink=4, delay_s=float(delay_s))
    measured = calibrate("latency", rig, "--move")[0]
    for role, reason in measured["failures"].items():
        print(f"ROS: latency, {role}: {reason}   MISSED")
    for found in measured["results"]:
        show_delay(found, delay_s)
    fields = load_rig("twin").model_dump()
    fields["streams"] = {r: s for r, s in fields["streams"].items() if s["kind"] == "tactile"}
    gels = Rig.model_validate(fields)
    twin = Twin(gels, "cuboid")
    twin.reset(0)  # as the node does
    with watching(gels, list(gels.streams)) as watch:
        mover = Mover(watch, "tap", None, grips=True)
        mover.go_to(poses.from_rpy((0, 0, 0.04)) @ twin.sites()["grip"] @ DOWN)
        mover.go_to(twin.sites()["grip"] @ DOWN)
        readings = record_motion(watch, True, 40, mover)
    # The twin's gels show the mean of five loads over the period that ends at their stamp.
    delay_s = 0.4 / gels.rate_hz
    for role in gels.streams:
        show_delay(Report(delay_of(gels, role, readings)).as_json(), delay_s)


def runs(folder: Path, options: argparse.Namespace) -> None:
    errors: dict[str, list] = {role: [] for role in ROLES}
    for role in ROLES:
        rig = write_rig(folder / f"runs-{role}.yaml", [role])
        twin, truth = Twin(load_rig(rig), "cuboid"), true_pose(rig, role)
        for seed in range(options.seed, options.seed + options.runs // 2):
            samples, seen = simulated.sightings(twin, role, 20, seed)
            ours = solve(samples, seen)
            arm = samples.base_T_tool if role == "wrist" else poses.invert(samples.base_T_tool)
            boards = np.array([views.locate(c, ours.lens)[0] for c in seen.corners.values()])
            theirs = [
                error(handeye.closed_form(arm, boards, m), truth) for m in handeye.CLOSED_FORMS
            ]
            simulated.corrupt(samples, 3, np.random.default_rng(seed))
            robust = solve(samples, seen).fit.parent_T_camera
            found = error(ours.fit.parent_T_camera, truth), error(robust, truth)
            errors[role].append([*found, np.median(theirs, axis=0)])
    errors["both"] = errors["wrist"] + errors["main"]
    for role, rows in errors.items():
        ours, _, theirs = np.mean(rows, axis=0)
        for n, unit in enumerate(("mm", "°")):
            what = (
                f"{len(rows)} runs, {role}: mean {ours[n]:.3f} {unit} over OpenCV's {theirs[n]:.3f}"
            )
            show(what, ours[n] / theirs[n], 0.5)
    robust = np.array(errors["both"])[:, 1]
    show(f"15% corrupted: mean (worst {robust[:, 0].max():.2f})", robust[:, 0].mean(), 0.5, "mm")
    show(f"15% corrupted: mean (worst {robust[:, 1].max():.3f})", robust[:, 1].mean(), 0.1, "°")


def real(folder: Path, options: argparse.Namespace) -> None:
    sets = [*public.franka_runs(options.data), ("fr3", public.fr3_set(options.data, False))]
    for name, samples in sets:
        ours, best = public.held_out_mm(samples), public.best_closed_form_mm(samples)
        show(
            f"{name}: leave-one-out {ours:.2f} mm over OpenCV's best {best:.2f}", ours / best, 1.05
        )
    rng = np.random.default_rng(options.seed)
    for name, hand, (times, seen) in public.ethz_streams(options.data):
        base, *moved = (
            latency.motion_delay(
                latency.Series(*hand), latency.Series(times + s, latency.pose_values(seen))
            ).seconds
            - s
            for s in (0, *rng.uniform(-0.3, 0.3, 5))
        )
        what = f"{name} ({base * 1000:.1f} ms): worst of 5 shifts"
        show(what, np.abs(np.subtract(moved, base)).max() * 1000, 3, "ms")
    public.fr3_set(options.data, True).save(folder / "fr3")
    _, seconds, megabytes = calibrate("solve", folder / "fr3")
    show("solving 35 images: time", seconds, 5, "s")
    show("solving 35 images: memory", megabytes, 1000, "MB")


def main() -> None:
    parts = {part.__name__: part for part in (real, runs, board, markerless, delays)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    options = parser.parse_args()
    console.quiet = True
    with TemporaryDirectory() as folder:
        for name in options.only:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
