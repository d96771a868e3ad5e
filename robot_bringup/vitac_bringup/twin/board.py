"""A calibration board in the twin's scene."""

import cv2
import mujoco
import numpy as np

from vitac_bringup.twin.options import Board
from vitac_bringup.twin.shapes import BOX, MARKS, pose_arguments
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses


def add_board(spec: mujoco.MjSpec, board: Board) -> None:
    """A ChArUco board with a margin of half a square. The site `board` is OpenCV's board frame."""
    if board.marker_m >= board.square_m:
        raise VitacError("the board's marker_m must be less than its square_m")
    dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, board.dictionary))
    pattern = cv2.aruco.CharucoBoard(board.squares, board.square_m, board.marker_m, dictionary)
    square_px, squares = 100, np.array(board.squares)
    picture = pattern.generateImage(((squares + 1) * square_px).tolist(), marginSize=square_px // 2)
    texture = spec.add_texture(name="board", type=mujoco.mjtTexture.mjTEXTURE_2D, nchannel=3)
    texture.height, texture.width = picture.shape
    texture.data = cv2.cvtColor(picture, cv2.COLOR_GRAY2RGB).tobytes()
    material = spec.add_material(name="board", specular=0, emission=0.3)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "board"
    halves = (squares + 1) * board.square_m / 2
    if board.mount == "table":
        parent, pose = spec.worldbody, poses.from_rpy((0.5, 0, 0.001), (0, 0, np.pi / 2))
    else:
        facing_forward = (-np.pi / 2, 0, -np.pi / 2)
        parent, pose = spec.body("hand"), poses.from_rpy((0.02, 0, halves[1]), facing_forward)
    unfelt = {"contype": 0, "conaffinity": 0, "density": 0, "material": "board", "group": MARKS}
    parent.add_geom(type=BOX, size=(*halves, 0.001), **unfelt, **pose_arguments(pose))
    corner = (*(squares * board.square_m / 2 * (-1, 1)), 0.001)
    parent.add_site(name="board", **pose_arguments(pose @ poses.from_rpy(corner, (np.pi, 0, 0))))
