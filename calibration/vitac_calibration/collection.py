"""Samples as they are taken: each is saved at once, and the operator hears what is missing."""

from pathlib import Path

import cv2
import numpy as np

from vitac_bringup.assets import write_picture
from vitac_calibration import diagnosis
from vitac_calibration.board import Board, Corners, Detector
from vitac_calibration.results import tool_definition
from vitac_calibration.samples import MAX_SAMPLES, SAMPLES_FILE, Lens, Sample, Samples
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import RobotState
from vitac_wm.geometry.images import size_of
from vitac_wm.progress import say
from vitac_wm.rig import Rig
from vitac_wm.rig.schema import Intrinsics


class Collection:
    def __init__(self, folder: Path, rig: Rig, role: str, board: Board | None) -> None:
        # Adding to an earlier folder would mix in samples from before a bump.
        if (folder / SAMPLES_FILE).exists() or any(folder.glob("images/*")):
            raise VitacError(f"{folder} holds samples already; give a new folder")
        self._folder, self._detector = folder, board and Detector(board)
        self._cells = np.full((3, 3), not board)
        self.samples = Samples(
            mount="wrist" if rig.streams[role].parent == "tool" else "fixed",
            camera=role,
            flange_T_tool=tool_definition(rig),
            board=board,
            samples=[],
        )

    def __len__(self) -> int:
        return len(self.samples.samples)

    def add(self, rgb: np.ndarray, state: RobotState, lens: Intrinsics | None) -> Corners | None:
        """Keeps the sample, unless it should show the board and does not."""
        if len(self) == MAX_SAMPLES:
            raise VitacError(f"a folder holds at most {MAX_SAMPLES} samples")
        corners = None
        if self._detector:
            if not (corners := self._detector.find(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))):
                say("no board in view")
                return None
            columns, rows = (3 * corners.pixels / size_of(rgb)).astype(int).clip(0, 2).T
            self._cells[rows, columns] = True
        name = f"images/{len(self):03}.png"
        write_picture(self._folder / name, rgb)
        joints = None if state.joints is None else state.joints.tolist()
        pose = state.base_T_tool.tolist()
        sample = Sample(base_T_tool=pose, image=name, joints=joints, gripper_m=state.gripper_m)
        self.samples.samples.append(sample)
        if lens:
            self.samples.intrinsics = Lens(k=lens.matrix.tolist(), d=lens.distortion)
        self.samples.save(self._folder)
        say(diagnosis.advice(self.samples.base_T_tool, self._cells))
        return corners
