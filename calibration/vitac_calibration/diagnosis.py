"""Says why a set of samples cannot give a calibration, and which pose would help."""

import numpy as np

from vitac_calibration import handeye
from vitac_calibration.handeye import Fit, Views
from vitac_calibration.samples import Mount
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses

FEWEST_POSES, ENOUGH_POSES = 6, 15
SAME_M, SAME_RAD = 0.003, np.radians(1)
LEAST_SPREAD_DEG, GOOD_SPREAD_DEG = 2.5, 12.0
MOST_OUTLIERS = 0.35
WORST_HELD_OUT_M = 0.02
WORST_UNCERTAINTY_M = 0.015
WORST_SCALE = 0.05
LONGEST_MOUNT_M = 0.45


def is_repeat(pose: np.ndarray, earlier: np.ndarray, times: float = 1.0) -> bool:
    if not len(earlier):
        return False
    apart = np.linalg.norm(handeye.difference(earlier, pose).reshape(-1, 2, 3), axis=2)
    return bool((apart < times * np.array([SAME_M, SAME_RAD])).all(axis=1).any())


def spread(base_T_tool: np.ndarray) -> tuple[float, np.ndarray]:
    """The tool's direction that has swung least, and by how many degrees (RMS).

    The camera's position along that direction is the least certain.
    """
    turns = base_T_tool[:, :3, :3]
    _, sizes, directions = np.linalg.svd((turns - turns.mean(0)).reshape(-1, 3), False)
    return float(np.degrees(sizes[-1] / np.sqrt(len(turns)))), directions[-1]


def advice(base_T_tool: np.ndarray, cells_seen: np.ndarray) -> str:
    """`cells_seen` says which ninths of the picture the board has been in."""
    degrees, direction = spread(base_T_tool)
    state = f"{len(base_T_tool)} poses, spread {degrees:.0f}°, {cells_seen.sum()}/9 of the picture"
    if degrees < GOOD_SPREAD_DEG:
        axes = " or ".join(np.delete(list("xyz"), np.abs(direction).argmax()))
        return f"{state}; next, turn the tool 20° or more about its {axes} axis"
    if cells_seen.sum() < 6:  # fingers or the arm may hide the rest
        row, column = np.argwhere(~cells_seen)[0]
        place = f"{('top', 'middle', 'bottom')[row]} {('left', 'centre', 'right')[column]}"
        return f"{state}; next, bring the board to the {place} of the picture"
    if len(base_T_tool) < ENOUGH_POSES:
        return f"{state}; next, any new angle or distance"
    return f"{state}; that is enough"


def check_poses(base_T_tool: np.ndarray, left_out: str = "") -> None:
    if len(base_T_tool) < FEWEST_POSES:
        raise VitacError(
            f"too few poses: {len(base_T_tool)} can be used{left_out}; "
            f"it takes {FEWEST_POSES} different ones, and {ENOUGH_POSES} are better"
        )
    degrees, direction = spread(base_T_tool)
    if degrees < LEAST_SPREAD_DEG:
        raise VitacError(
            f"the tool's rotation is about one axis at most (near its "
            f"{'xyz'[np.abs(direction).argmax()]}), which leaves the camera's position open; "
            "add poses that are turned 20° or more about a second axis"
        )


def check_conventions(views: Views) -> None:
    centres = views.camera_T_board[:, :3, 3]
    if np.median(centres[:, 2] / np.linalg.norm(centres, axis=1)) < 0.3:
        raise VitacError(
            "the board is not in front of the camera, so camera_T_board looks inverted; "
            "give the board's pose in the optical frame (z forward)"
        )
    # The wrong mount and inverted arm poses fit alike. What tells them apart is that the thing
    # on the tool is nearer to the tool than the other is to the base.
    other: Mount = "fixed" if views.mount == "wrist" else "wrist"
    arms = {views.mount: views.arm, other: poses.invert(views.arm)}
    starts = {mount: handeye.start(arm, views.camera_T_board) for mount, arm in arms.items()}
    misses = {mount: np.median(found[2]) for mount, found in starts.items()}
    best = other if misses[other] < misses[views.mount] / 2 else views.mount
    if misses[best] > 2 * WORST_HELD_OUT_M:
        return
    camera_m, board_m = (float(np.linalg.norm(pose[:3, 3])) for pose in starts[best][:2])
    on_tool_m, on_base_m = (camera_m, board_m) if best == "wrist" else (board_m, camera_m)
    if best == other and on_tool_m > on_base_m:
        raise VitacError("base_T_tool looks inverted; give the tool's pose in the base frame")
    if best == other:
        raise VitacError(f"wrong mount: the samples fit {other!r}, and not {views.mount!r}")
    if on_tool_m > max(on_base_m, LONGEST_MOUNT_M):
        raise VitacError(
            f"the {'camera' if best == 'wrist' else 'board'} would be {on_tool_m:.2f} m from the "
            f"tool: base_T_tool looks inverted, and the mount {other!r}"
        )


def check_fit(views: Views, fit: Fit) -> None:
    miss_m = np.median(np.linalg.norm(fit.held_out[:, :3], axis=1))
    bad = int((~fit.inliers).sum())
    if miss_m > WORST_HELD_OUT_M or bad > MOST_OUTLIERS * len(fit.inliers):
        raise VitacError(
            f"the samples do not agree (median error {miss_m * 1000:.0f} mm, {bad} outliers); "
            "check that each picture belongs to its pose, that neither board nor camera slipped, "
            "the mount, and the intrinsics"
        )
    check_poses(views.base_T_tool[fit.inliers], f", besides {bad} outliers")


def check_scale(scale: float, doubt: float, square_m: float) -> None:
    if abs(scale - 1) > max(WORST_SCALE, 3 * doubt):
        raise VitacError(
            f"wrong board size: the arm's motion gives squares of {scale * square_m * 1000:.1f} "
            f"mm, not {square_m * 1000:g} mm; measure them, and correct square_m and marker_m "
            "(or the focal length, if they are right)"
        )


def check_uncertainty(uncertainty_m: float) -> None:
    if not uncertainty_m < WORST_UNCERTAINTY_M:
        raise VitacError(
            f"the camera's position is uncertain by {uncertainty_m * 1000:.0f} mm; "
            "add poses that differ more"
        )
