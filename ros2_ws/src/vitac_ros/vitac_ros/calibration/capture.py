"""Takes calibration samples from the live rig, guided by hand or along planned poses."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from vitac_bringup.rigs import load_rig
from vitac_calibration import diagnosis, planning
from vitac_calibration.board import Board, Corners
from vitac_calibration.collection import Collection
from vitac_calibration.results import camera_role
from vitac_ros.calibration.moving import Consent, Mover, check_movable
from vitac_ros.calibration.watching import REST_S, START_UP_S, Watch, watching
from vitac_wm.episodes.session import prepare_folder
from vitac_wm.errors import VitacError
from vitac_wm.geometry.images import size_of
from vitac_wm.progress import say
from vitac_wm.rig import Rig

SETTLING_S = 10.0
MOST_MISSES = 20


def capture(
    rig: Rig | str | Path,
    camera: str | None,
    out: str | Path,
    board: Board | None,
    count: int = 20,
    move: bool = False,
    consent: Consent | None = None,
    seed: int = 0,
) -> int:
    """Returns how many samples it saved. Without a board they serve `markerless`."""
    rig = load_rig(rig)
    role = camera_role(rig, camera)
    if move:
        check_movable(rig)
    if not board and not rig.arm.joints:
        raise VitacError("samples without a board need arm.joints")
    collection = Collection(prepare_folder(out), rig, role, board)
    with suppress(KeyboardInterrupt), watching(rig, [role]) as watch:
        if move:
            mover = Mover(watch, f"move {planning.EXTENT}", consent)
            _along_plan(watch, role, collection, count, mover, seed)
        else:
            _by_hand(watch, role, collection, count)
    return len(collection)


def _take(watch: Watch, role: str, collection: Collection, pose: np.ndarray) -> Corners | None:
    state = replace(watch.state(), base_T_tool=pose)
    return collection.add(watch.picture(role), state, watch.lens(role))


def _by_hand(watch: Watch, role: str, collection: Collection, count: int) -> None:
    say("guide the arm and let go; each new pose at rest is a sample. Ctrl-C ends early")
    tried = np.empty((0, 4, 4))
    while len(collection) < count:
        watch.poll(0.05)
        watch.wait_for(lambda: True, "the rig", START_UP_S)
        if (pose := watch.resting_pose(role)) is None:
            continue
        if not diagnosis.is_repeat(pose, np.vstack([collection.samples.base_T_tool, tried]), 4):
            _take(watch, role, collection, pose)
            tried = pose[None]


def _along_plan(
    watch: Watch, role: str, collection: Collection, count: int, mover: Mover, seed: int
) -> None:
    board, misses = collection.samples.board, 0
    planner = planning.Planner(watch.rig, mover.start, collection.samples.mount, board, seed)
    while True:
        earliest_s = watch.now_s + REST_S
        watch.wait_for(
            lambda: watch.now_s > earliest_s and watch.resting_pose(role) is not None,  # noqa: B023
            "the arm to come to rest",
            SETTLING_S,
        )
        pose = watch.resting_pose(role)
        assert pose is not None
        if corners := _take(watch, role, collection, pose):
            planner.saw(pose, corners, watch.lens(role), size_of(watch.picture(role)))
        elif board and not collection:
            raise VitacError(f"{role} must see the board from where the arm starts")
        misses += bool(board and not corners)
        if len(collection) >= count or misses > MOST_MISSES:
            break
        mover.go_to(planner.next_pose())
    mover.go_to(mover.start.base_T_tool)
    if len(collection) < count:
        raise VitacError(f"{role} lost the board too often; {len(collection)} samples are saved")
