"""What a task builds its objects from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from vitac_bringup.twin.options import Randomise
from vitac_bringup.twin.start import Start
from vitac_wm.geometry import poses

BOX = mujoco.mjtGeom.mjGEOM_BOX
CAPSULE = mujoco.mjtGeom.mjGEOM_CAPSULE
CYLINDER = mujoco.mjtGeom.mjGEOM_CYLINDER
# Geom groups. Cameras see all but the hidden one; the gels feel only objects; a backdrop
# replaces the room.
ROOM, MARKS, OBJECT, ROBOT, HIDDEN = range(5)
Colour = tuple[float, float, float]


def pose_arguments(pose: np.ndarray) -> dict[str, np.ndarray]:
    """MuJoCo puts w first."""
    return {"pos": pose[:3, 3], "quat": np.roll(poses.quaternion(pose), 1)}


@dataclass
class Part:
    """One rigid object. Lengths are nominal metres in its own frame; sizes are whole, not half."""

    body: Any
    scale: float
    tint: np.ndarray
    friction: float
    #: The middle of each hole's floor, and the parts that sit in the holes: a mesh moves them.
    floors: list[np.ndarray] = field(default_factory=list)
    inserts: list["Part"] = field(default_factory=list)

    def box(self, centre: ArrayLike, size: ArrayLike, colour: Colour, **more: Any) -> None:
        halves = np.multiply(size, self.scale / 2)
        self._add(colour, type=BOX, pos=np.multiply(centre, self.scale), size=halves, **more)

    def capsule(self, ends: ArrayLike, radius: float, colour: Colour, **more: Any) -> None:
        size = (radius * self.scale, 0, 0)
        self._add(colour, type=CAPSULE, fromto=np.multiply(ends, self.scale), size=size, **more)

    def site(self, name: str, position: ArrayLike) -> None:
        """A named frame that the expert and the success test can read."""
        self.body.add_site(name=name, pos=np.multiply(position, self.scale))

    def pocket(
        self,
        size: Sequence[float],
        hole: Sequence[float],
        colour: Colour,
        at_x: Sequence[float] = (0,),
    ) -> None:
        """A block of `size` that stands on the table, with a hole of `hole` at each `at_x`."""
        length, width, height = size
        floor = height - hole[2]
        self.floors += [np.multiply((x, 0, floor), self.scale) for x in at_x]
        shade = (colour[0] * 0.3, colour[1] * 0.3, colour[2] * 0.3)
        self.box((0, 0, floor / 2), (length - 0.001, width - 0.001, floor), shade)
        for side in (-1, 1):
            y = side * (width + hole[1]) / 4
            self.box((0, y, height / 2), (length, (width - hole[1]) / 2, height), colour)
        faces = [x + side * hole[0] / 2 for x in at_x for side in (-1, 1)]
        for low, high in np.reshape([-length / 2, *faces, length / 2], (-1, 2)):
            self.box(((low + high) / 2, 0, height / 2), (high - low, hole[1], height), colour)
        # Software rendering has no time for shadows, and a hole is hard to see without one.
        for x in at_x:
            dark = (hole[0], hole[1], 0.0002)
            self.box((x, 0, height - 0.0004), dark, shade, solid=False, group=MARKS)

    def _add(self, colour: Colour, solid: bool = True, **arguments: Any) -> None:
        rgba = (*np.clip(np.add(colour, self.tint), 0, 1), 1)
        defaults = {"group": OBJECT, "contype": solid, "conaffinity": solid}
        if not solid:
            defaults["density"] = 0
        self.body.add_geom(rgba=rgba, friction=(self.friction, 0, 0), **(defaults | arguments))


class Stage:
    """Puts a task's objects where the start says, with this episode's randomisation."""

    def __init__(
        self, spec: mujoco.MjSpec, start: Start, randomise: Randomise, rng: np.random.Generator
    ) -> None:
        self._spec, self._start, self._rng = spec, start, rng
        self._colour_spread = randomise.colour / 2
        self.scale = 1 + rng.uniform(-1, 1) * randomise.size
        self.friction = 1 + rng.uniform(-1, 1) * randomise.friction
        if start.redraw:
            self.friction = 1 + start.redrawn("scene").uniform(-1, 1) * randomise.friction
        self.parts: dict[str, Part] = {}

    def fixed(self, name: str, placement: str | None = None, height: float = 0.0) -> Part:
        """An object clamped to the table, at the placement of its own name unless one is given."""
        x, y, yaw = self._start.placements[placement or name]
        pose = poses.from_rpy((x, y, height * self.scale), (0, 0, yaw))
        body = self._spec.worldbody.add_body(name=name, **pose_arguments(pose))
        tint = self._rng.uniform(-1, 1, 3) * self._colour_spread
        self.parts[name] = Part(body, self.scale, tint, 0.3 * self.friction)
        return self.parts[name]

    def loose(self, name: str, placement: str | None = None, height: float = 0.0) -> Part:
        part = self.fixed(name, placement, height)
        # A little added inertia keeps a light object steady between stiff contacts.
        part.body.add_joint(type=mujoco.mjtJoint.mjJNT_FREE, armature=2e-5)
        return part
