"""A lab's URDF as a MuJoCo model that is only ever drawn."""

import os
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import vitac_bringup.twin  # noqa: F401  chooses OpenGL's backend before MuJoCo loads

# isort: split
import mujoco
import numpy as np
import trimesh

from vitac_bringup.assets import read_mesh
from vitac_bringup.twin.shapes import ROBOT, pose_arguments
from vitac_wm.errors import VitacError, unknown
from vitac_wm.geometry import poses

_JOINTS = {
    "revolute": mujoco.mjtJoint.mjJNT_HINGE,
    "continuous": mujoco.mjtJoint.mjJNT_HINGE,
    "prismatic": mujoco.mjtJoint.mjJNT_SLIDE,
}


class Urdf:
    """The links from `base_frame` outwards. `mimics` holds (leader, factor, offset) by joint."""

    def __init__(self, path: Path, base_frame: str) -> None:
        self._path, self.spec = path, mujoco.MjSpec()
        self.mimics: dict[str, tuple[str, float, float]] = {}
        try:
            self._robot = ElementTree.parse(path).getroot()
            if any("xacro" in element.tag for element in self._robot.iter()):
                raise VitacError(f"{path} is a xacro file; expand it with `xacro` first")
            self._links = {link.attrib["name"]: link for link in self._robot.findall("link")}
            if base_frame not in self._links:
                raise unknown(f"link in {path} for arm.base_frame", base_frame, self._links)
            self._add(self.spec.worldbody, base_frame)
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise VitacError(f"{path} is no valid URDF ({error!r})") from None

    def _add(self, body: Any, name: str) -> None:
        link = self._links.pop(name)
        for shape in link.findall("visual") or link.findall("collision"):
            for geometry in shape.findall("geometry/*"):
                mesh, mesh_name = self._mesh(geometry), f"mesh{len(self.spec.meshes)}"
                self.spec.add_mesh(
                    name=mesh_name,
                    uservert=mesh.apply_transform(_origin(shape)).vertices.ravel(),
                    # Both sides, since a mirrored or carelessly wound mesh would not be drawn.
                    userface=np.vstack([mesh.faces, mesh.faces[:, ::-1]]).ravel(),
                    inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
                )
                unfelt = {"contype": 0, "conaffinity": 0, "group": ROBOT}
                body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh_name, **unfelt)
        for joint in self._robot.findall("joint"):
            if _attribute(joint, "parent", "link") != name:
                continue
            mass = {"mass": 1, "inertia": (1, 1, 1), "ipos": (0, 0, 0), "explicitinertial": True}
            child = body.add_body(**mass, **pose_arguments(_origin(joint)))
            if (kind := _JOINTS.get(joint.attrib["type"])) is not None:
                axis = _numbers(_attribute(joint, "axis", "xyz") or "1 0 0")
                child.add_joint(name=joint.attrib["name"], type=kind, axis=axis)
                if (mimic := joint.find("mimic")) is not None:
                    rule = float(mimic.get("multiplier", 1)), float(mimic.get("offset", 0))
                    self.mimics[joint.attrib["name"]] = (mimic.attrib["joint"], *rule)
            self._add(child, _attribute(joint, "child", "link"))

    def _mesh(self, geometry: Element) -> Any:
        values = geometry.attrib
        match geometry.tag:
            case "box":
                return trimesh.creation.box(_numbers(values["size"]))
            case "cylinder":
                return trimesh.creation.cylinder(float(values["radius"]), float(values["length"]))
            case "sphere":
                return trimesh.creation.icosphere(radius=float(values["radius"]))
        mesh = read_mesh(self._find(values["filename"]))
        return mesh.apply_scale(_numbers(values.get("scale", "1 1 1")))

    def _find(self, address: str) -> Path:
        name = address.removeprefix("file://").removeprefix("package://")
        prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
        above = self._path.absolute().parents
        places = [folder / name for folder in (*above, *(Path(p, "share") for p in prefixes))]
        if address.startswith("package://"):  # a checkout need not bear its package's name
            places += [folder / name.partition("/")[2] for folder in above]
        if found := next(filter(Path.is_file, places), None):
            return found
        raise VitacError(f"no mesh {address} above {self._path}; source its ROS workspace")


def _attribute(element: Element, child: str, name: str) -> str:
    return next((found.get(name, "") for found in element.findall(child)), "")


def _numbers(text: str) -> list[float]:
    return [float(word) for word in text.split()]


def _origin(element: Element) -> np.ndarray:
    return poses.from_rpy(
        *(_numbers(_attribute(element, "origin", part) or "0 0 0") for part in ("xyz", "rpy"))
    )
