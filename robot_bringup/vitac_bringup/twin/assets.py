"""What a lab brings into the twin's scene: photos, scanned meshes, and a calibration board."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import mujoco
import numpy as np

from vitac_bringup.twin.options import Board, Mesh
from vitac_bringup.twin.robot import FINGERS
from vitac_bringup.twin.shapes import (
    BOX,
    CAPSULE,
    HIDDEN,
    MARKS,
    OBJECT,
    Part,
    Stage,
    pose_arguments,
)
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry import poses

MAX_MESH_BYTES = 50_000_000
MAX_MESH_FACES = 50_000
_MESH = mujoco.mjtGeom.mjGEOM_MESH


def read_picture(path: Path) -> np.ndarray:
    if not path.is_file() or (bgr := cv2.imread(str(path))) is None:
        raise VitacError(f"no picture at {path}; give a JPEG or PNG file")
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def replace_with_meshes(
    spec: mujoco.MjSpec, stage: Stage, task: str, meshes: Mapping[str, Mesh]
) -> None:
    for key, mesh in meshes.items():
        owner, _, name = key.partition("/")
        if owner == task:
            if name not in stage.parts:
                raise unknown("object for a mesh", key, (f"{task}/{part}" for part in stage.parts))
            _replace(spec, stage.parts[name], mesh)
            # A curved hull meets a gel at fewer points than a box does, and would sink through.
            for side in FINGERS:
                spec.geom(f"{side}_gel").solimp = (0.93, 0.995, 0.0012, 0.5, 2)


def _replace(spec: mujoco.MjSpec, part: Part, mesh: Mesh) -> None:
    """Cameras and gels see the mesh itself. It collides as one hull for each primitive that it
    replaces, since a single hull would fill the holes and the space between prongs."""
    solids = [geom for geom in part.body.geoms if geom.contype]
    centres, halves = np.swapaxes([_bounds(geom) for geom in solids], 0, 1)
    low, high = (centres - halves).min(0), (centres + halves).max(0)
    vertices, faces, surface = _load(mesh)
    ratios = np.ptp(vertices, axis=0) * part.scale / (high - low)
    if not 0.5 < ratios.min() <= ratios.max() < 2:
        sizes = [
            " × ".join(f"{s:.3g}" for s in size) for size in (np.ptp(vertices, axis=0), high - low)
        ]
        raise VitacError(
            f"{mesh.file} measures {sizes[0]} m, but the object that it replaces is {sizes[1]} m; "
            "turn it to the same axes, and set `scale: 0.001` if it is in millimetres"
        )
    foot = np.array([*(low + high)[:2] / 2, low[2]])
    vertices, surface = vertices * part.scale + foot, surface * part.scale + foot
    distances = (np.abs(surface[:, None] - centres) - halves).clip(0).sum(-1)
    owned = distances <= distances.min(axis=1, keepdims=True) + 1e-5
    name = part.body.name
    spec.add_mesh(name=name, uservert=vertices.ravel(), userface=faces.ravel(), inertia=_SHELL)
    largest = solids[int(halves.prod(1).argmax())]
    seen = {"contype": 0, "conaffinity": 0, "density": 0, "group": OBJECT, "rgba": largest.rgba}
    part.body.add_geom(type=_MESH, meshname=name, **seen)
    for index, solid in enumerate(solids):
        points = surface[owned[:, index]]
        solid.group = HIDDEN
        # Where the mesh has no volume of its own, as under a pocket, the primitive stays.
        if len(points) > 20 and np.linalg.svd(points - points.mean(0), compute_uv=False)[2] > 1e-3:
            spec.add_mesh(name=f"{name}{index}", uservert=points.ravel(), maxhullvert=48)
            solid.type, solid.meshname = _MESH, f"{name}{index}"
            solid.pos, solid.fromto = (0, 0, 0), [np.nan] * 6


_SHELL = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL


def _bounds(geom: Any) -> tuple[np.ndarray, np.ndarray]:
    if geom.type == CAPSULE:
        ends = np.reshape(geom.fromto, (2, 3))
        return ends.mean(0), np.ptp(ends, axis=0) / 2 + geom.size[0]
    return np.array(geom.pos), np.array(geom.size)


@cache
def _load(mesh: Mesh) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices, faces and points all over the surface, about the middle of the mesh's foot."""
    import trimesh

    if mesh.file.suffix.lower() not in (".obj", ".stl") or not mesh.file.is_file():
        raise VitacError(f"no mesh at {mesh.file}; give an OBJ or STL file")
    too_fine = VitacError(f"{mesh.file} is too fine; decimate it to {MAX_MESH_FACES:,} faces")
    if mesh.file.stat().st_size > MAX_MESH_BYTES:
        raise too_fine
    try:
        shape: Any = trimesh.load_mesh(mesh.file, skip_materials=True)
    except (ValueError, IndexError) as error:
        raise VitacError(f"{mesh.file} is not a readable mesh ({error})") from None
    if len(shape.faces) < 4:
        raise VitacError(f"{mesh.file} holds no surface; give a triangle mesh, not a point cloud")
    if len(shape.faces) > MAX_MESH_FACES:
        raise too_fine
    shape.apply_scale(mesh.scale)
    shape.apply_translation(-np.array([*shape.bounds.mean(0)[:2], shape.bounds[0, 2]]))
    ends = shape.vertices[shape.face_adjacency_edges[shape.face_adjacency_angles > 0.5][:500]]
    along = np.linspace(0, 1, 60)[:, None, None]
    creases = (ends[:, 0] * along + ends[:, 1] * (1 - along)).reshape(-1, 3)
    scattered = trimesh.sample.sample_surface(shape, 5000, seed=0)[0]
    return np.array(shape.vertices), np.array(shape.faces), np.vstack([creases, scattered])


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
