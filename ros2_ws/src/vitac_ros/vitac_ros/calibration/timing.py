"""Measures the delays of the live rig's cameras, or of its tactile sensors."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vitac_calibration import latency
from vitac_calibration.latency import Series
from vitac_calibration.report import Report, provenance
from vitac_calibration.results import adopt, own_rig
from vitac_ros.calibration.moving import Consent, Mover, check_movable
from vitac_ros.calibration.watching import Reading, Watch, watching
from vitac_wm.episodes import codec
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.results import Result

SWAY_M, SWAY_RAD = 0.012, 0.05
# Each axis has a period of its own, so that a delay cannot pass for motion along another.
SWAY_S = np.array([1.07, 1.55, 0.84, 1.27, 0.7, 0.95])
TAP_S = 1.9
# A real gripper halts when its commands end, and at its slowest it needs this long to open.
STROKE_S = 4.5


def measure_latency(
    rig_file: str | Path,
    roles: Sequence[str] = (),
    taps: bool = False,
    seconds: float | None = None,
    move: bool = False,
    consent: Consent | None = None,
) -> tuple[list[Report], dict[str, str]]:
    """The results, saved beside the rig file, and why any other stream has none."""
    rig, kind = own_rig(rig_file), "tactile" if taps else "camera"
    valid = [role for role, stream in rig.streams.items() if stream.kind == kind]
    if strangers := set(roles) - set(valid):
        raise unknown(f"{kind} stream", min(strangers), valid)
    if not valid or (taps and not rig.gripper.state):
        raise VitacError(f"the rig needs a {kind} stream{' and gripper.state' * taps}")
    if move:
        check_movable(rig)
    with watching(rig, roles or valid) as watch:
        what = "close and open the gripper" if taps else "sway by up to 2 cm and 5°"
        mover = Mover(watch, what, consent, grips=taps) if move else None
        readings = record_motion(watch, taps, seconds or (40 if taps else 15), mover)
    reports, failures = [], {}
    for role in roles or valid:
        try:
            reports.append(adopt(Report(delay_of(rig, role, readings)), rig_file))
        except VitacError as error:
            failures[role] = str(error)
    return reports, failures


def record_motion(
    watch: Watch, taps: bool, seconds: float, mover: Mover | None
) -> dict[str, list[Reading]]:
    readings: dict[str, list[Reading]] = defaultdict(list)

    def keep(name: str, reading: Reading) -> None:
        if name in watch.rig.streams:
            reading = reading._replace(value=latency.thumbnail(codec.decode_image(reading.value)))
        readings[name].append(reading)

    watch.listener = keep
    if not mover:
        told = (
            "close the gripper on something hard and open it"
            if taps
            else "move and turn the tool in all directions"
        )
        say(f"for {seconds:g} s, {told}, again and again")
        ends_s = watch.now_s + seconds
        watch.wait_for(lambda: watch.now_s > ends_s, "the time to pass", seconds + 5)
        return readings
    start = mover.sent

    def tap(time_s: float) -> Action:
        is_open = np.cos(2 * np.pi * time_s / TAP_S) > -0.2
        # From other widths each time, or every tap would fall alike between two frames.
        opening = 1 - 0.2 * (round(time_s / TAP_S) * 0.618 % 1)
        return Action(start.base_T_tool, start.gripper_m * opening * is_open)

    def sway(time_s: float) -> Action:
        shares = (1 - np.cos(2 * np.pi * time_s / SWAY_S)) / 2 * min(1, seconds - time_s)
        pose = start.base_T_tool @ poses.from_rotvec((0, 0, 0), SWAY_RAD * shares[3:])
        return Action(poses.from_rpy(SWAY_M * shares[:3]) @ pose, start.gripper_m)

    mover.follow(tap if taps else sway, seconds)
    mover.follow(lambda _: start, STROKE_S if taps and watch.rig.arm.driver != "twin" else 0.2)
    return readings


def delay_of(rig: Rig, role: str, readings: dict[str, list[Reading]]) -> Result:
    def series(name: str) -> Series:
        return Series(*(np.array([reading[n] for reading in readings[name]]) for n in (0, 2)))

    by_taps, seen = rig.streams[role].kind == "tactile", series(role)
    if by_taps:
        delay = latency.tap_delay(series("gripper"), seen)
    else:
        delay = latency.motion_delay(series("pose"), seen)
    transit_s = np.median([reading.received_s - reading.time_s for reading in readings[role]])
    # A step must wait for the picture nearest to it, which may be half a frame later.
    wait_s = delay.seconds + transit_s + np.median(np.diff(seen.times)) / 2
    quality = {"uncertainty_ms": delay.doubt_s * 1000}
    return Result(
        stream=role,
        provenance=provenance("taps" if by_taps else "motion", quality),
        latency_s=round(delay.seconds, 4),
        step_delay_s=np.ceil(np.clip(wait_s, 0, 5) * 100) / 100,
    )
