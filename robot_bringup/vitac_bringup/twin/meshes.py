"""A lab's scanned mesh in place of one of a task's objects."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from vitac_bringup.assets import read_mesh
from vitac_bringup.twin.options import Mesh
from vitac_bringup.twin.robot import FINGERS
from vitac_bringup.twin.shapes import CAPSULE, HIDDEN, OBJECT, Part, Stage
from vitac_wm.errors import VitacError, unknown

MAX_MESH_BYTES = 50_000_000
MAX_MESH_FACES = 50_000
THINNEST_FLOOR_M = 0.0002
ON_TOP_M = 0.002
_MESH = mujoco.mjtGeom.mjGEOM_MESH
_SHELL = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL


def replace_with_meshes(
    spec: mujoco.MjSpec, stage: Stage, task: str, meshes: Mapping[str, Mesh]
) -> None:
    replaceable = [name for name, part in stage.parts.items() if _solids(part)]
    for key, mesh in meshes.items():
        owner, _, name = key.partition("/")
        if owner == task:
            if name not in replaceable:
                raise unknown("object for a mesh", key, (f"{task}/{part}" for part in replaceable))
            _replace(spec, stage.parts[name], mesh)
            # A curved hull meets a gel at fewer points than a box does, and would sink through.
            for side in FINGERS:
                spec.geom(f"{side}_gel").solimp = (0.93, 0.995, 0.0012, 0.5, 2)


def _solids(part: Part) -> list[Any]:
    return [geom for geom in part.body.geoms if geom.contype]


def _replace(spec: mujoco.MjSpec, part: Part, mesh: Mesh) -> None:
    """Cameras and gels see the mesh itself. It collides as one hull for each primitive that it
    replaces, since a single hull would fill the holes and the space between prongs."""
    solids = _solids(part)
    centres, halves = np.swapaxes([_bounds(geom) for geom in solids], 0, 1)
    low, high = (centres - halves).min(0), (centres + halves).max(0)
    largest = solids[int(halves.prod(1).argmax())]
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
    if part.floors:
        _follow_holes(part, vertices[faces], high[2], mesh.file)
        centres, halves = np.swapaxes([_bounds(geom) for geom in solids], 0, 1)
    else:
        _follow_top(part, vertices[faces], high[2])
    distances = (np.abs(surface[:, None] - centres) - halves).clip(0).sum(-1)
    owned = distances <= distances.min(axis=1, keepdims=True) + 1e-5
    name = part.body.name
    spec.add_mesh(name=name, uservert=vertices.ravel(), userface=faces.ravel(), inertia=_SHELL)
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


def _follow_holes(part: Part, triangles: np.ndarray, top: float, file: Path) -> None:
    """Gives a pocket the mesh's height and depth, so that a piece seated in the mesh succeeds."""
    floor, new_top = part.floors[0][2], triangles[..., 2].max()
    new_floor = max(_height_at(triangles, at[:2]) or THINNEST_FLOOR_M for at in part.floors)
    if new_top - new_floor < (top - floor) / 4:
        places = " and ".join(f"{at[0]:g}" for at in part.floors)
        raise VitacError(f"{file} needs a hole in its top, at x = {places} m from its middle")
    for solid in _solids(part):
        height = new_floor if np.isclose(2 * solid.size[2], floor) else new_top
        solid.pos[2] = solid.size[2] = height / 2
    for mark in _marks(part):
        mark.pos[2] += new_floor - floor if np.isclose(mark.pos[2], floor) else new_top - top
    for insert in part.inserts:
        insert.body.pos[2] += new_top - top


def _follow_top(part: Part, triangles: np.ndarray, top: float) -> None:
    """What lies on the object's top, such as the strip to peel, moves onto the mesh's."""
    for mark in _marks(part):
        height = _height_at(triangles, mark.pos[:2]) if mark.pos[2] > top - ON_TOP_M else None
        if height is not None:
            mark.pos[2] += height - top


def _marks(part: Part) -> list[Any]:
    return [*part.body.sites, *(geom for geom in part.body.geoms if not geom.contype)]


def _height_at(triangles: np.ndarray, xy: np.ndarray) -> float | None:
    """Of the highest surface over a point, if there is any."""
    x, y = np.moveaxis(triangles[..., :2] - xy, -1, 0)
    areas = np.cross(x, y)  # of the point with each corner's opposite edge
    over = ((areas >= 0).all(1) | (areas <= 0).all(1)) & (np.abs(areas.sum(1)) > 1e-12)
    heights = (areas * triangles[..., 2]).sum(1)[over] / areas.sum(1)[over]
    return float(heights.max()) if over.any() else None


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
    shape = read_mesh(mesh.file)
    if len(shape.faces) > MAX_MESH_FACES:
        raise too_fine
    shape.apply_scale(mesh.scale)
    shape.apply_translation(-np.array([*shape.bounds.mean(0)[:2], shape.bounds[0, 2]]))
    ends = shape.vertices[shape.face_adjacency_edges[shape.face_adjacency_angles > 0.5][:500]]
    along = np.linspace(0, 1, 60)[:, None, None]
    creases = (ends[:, 0] * along + ends[:, 1] * (1 - along)).reshape(-1, 3)
    scattered = trimesh.sample.sample_surface(shape, 5000, seed=0)[0]
    return np.array(shape.vertices), np.array(shape.faces), np.vstack([creases, scattered])
