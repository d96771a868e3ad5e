"""Whether the live rig's cameras are still where they were calibrated. Nothing moves."""

from pathlib import Path

import cv2

from vitac_bringup.rigs import load_rig
from vitac_calibration.drift import Verdict, judge
from vitac_calibration.results import camera_role, in_force
from vitac_ros.calibration.watching import Watch, watching
from vitac_wm.errors import VitacError
from vitac_wm.rig.results import Result


def check_cameras(rig_file: str | Path, camera: str | None = None) -> dict[str, Verdict]:
    rig = load_rig(rig_file)
    wanted = [camera_role(rig, camera)] if camera else rig.streams
    results = (report.result for report in in_force(rig_file))
    placed = {str(r.stream): r for r in results if r.quantity == "pose" and r.stream in wanted}
    if not placed:
        raise VitacError(
            f"{camera or 'no camera'} has {'no' if camera else 'a'} calibrated pose yet"
        )
    with watching(rig, list(placed)) as watch:
        return {role: check_now(watch, result) for role, result in placed.items()}


def check_now(watch: Watch, result: Result) -> Verdict:
    grey = cv2.cvtColor(watch.picture(str(result.stream)), cv2.COLOR_RGB2GRAY)
    return judge(result, grey, watch.state().gripper_m)
