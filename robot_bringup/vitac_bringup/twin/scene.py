"""Builds one episode's MuJoCo model: the room, the robot and the task's objects."""

from collections.abc import Mapping

import mujoco
import numpy as np

from vitac_bringup.twin.board import add_board
from vitac_bringup.twin.meshes import replace_with_meshes
from vitac_bringup.twin.options import SceneOptions, TactileOptions
from vitac_bringup.twin.robot import add_robot
from vitac_bringup.twin.shapes import Stage
from vitac_bringup.twin.start import Start, random_for
from vitac_bringup.twin.tasks.task import Task
from vitac_wm.rig import Rig

LONGEST_TIMESTEP_S = 1 / 300

_ROOM = """
<mujoco>
  <compiler angle="radian"/>
  <option integrator="implicitfast" cone="elliptic" impratio="100" tolerance="1e-6"/>
  <default>
    <geom solref="0.008 1" solimp="0.98 0.995 0.001"/>
    <default class="seen"><geom contype="0" conaffinity="0" rgba="0.72 0.8 0.9 1"/></default>
  </default>
  <visual>
    <headlight active="0"/>
    <quality numslices="16" numstacks="6" numquads="1" offsamples="0" shadowsize="0"/>
  </visual>
  <worldbody>
    <geom name="table" type="plane" pos="0.45 0 0" size="0.7 0.6 1" rgba="0.72 0.64 0.53 1"
          friction="0.3 0 0"/>
    <geom type="box" pos="-0.03 0 0" size="0.15 0.13 0.001" rgba="0.3 0.3 0.3 1" class="seen"/>
    <geom type="plane" pos="-0.25 0 0" zaxis="1 0 0" size="1 0.6 1" class="seen"/>
    <geom type="plane" pos="0.45 0.6 0" zaxis="0 -1 0" size="0.7 1 1" class="seen"/>
    <geom type="plane" pos="0.45 -0.6 0" zaxis="0 1 0" size="0.7 1 1" class="seen"/>
  </worldbody>
</mujoco>
"""
# Direction, diffuse and ambient strength.
_LIGHTS = [((-0.45, 0.2, -1.0), 0.5, 0.44), ((-0.5, -0.9, -0.35), 0.22, 0.0)]


def build_model(
    rig: Rig, options: SceneOptions, gels: Mapping[str, TactileOptions], task: Task, start: Start
) -> mujoco.MjModel:
    rng = random_for("scene", start.task, start.seed)
    spec = mujoco.MjSpec.from_string(_ROOM)
    spec.option.timestep = 1 / rig.rate_hz / np.ceil(1 / rig.rate_hz / LONGEST_TIMESTEP_S - 1e-6)
    for direction, diffuse, ambient in _LIGHTS:
        spread = options.randomise.lighting
        gain = 1 + spread * (rng.uniform(-0.5, 0.5) + rng.uniform(-0.1, 0.1, 3))
        spec.worldbody.add_light(
            type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
            dir=direction + rng.uniform(-0.5, 0.5, 3) * spread,
            diffuse=diffuse * gain,
            ambient=ambient * gain,
            specular=(0, 0, 0),
            castshadow=False,
        )
    stage = Stage(spec, start, options.randomise, rng)
    add_robot(spec, rig, gels, stage.friction)
    if options.board:
        add_board(spec, options.board)
    else:
        task.build(stage)
        replace_with_meshes(spec, stage, start.task, options.meshes)
    return spec.compile()
