import numpy as np
import pytest

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.twin import Twin
from vitac_wm.model import motion, sensor_pose
from vitac_wm.model.config import Design, StreamInput


@pytest.fixture(scope="module")
def scene():
    twin = Twin(load_rig("twin"), "cuboid")
    return twin, motion.pack([twin.reset(3).state], motion.STATE)


@pytest.mark.parametrize("role", ["main", "wrist"])
@pytest.mark.parametrize("scale", [1, 2])
def test_the_sensors_project_onto_the_twins_gels(scene, role, scale):
    twin, states = scene
    stream, sites = twin.rig.streams[role], twin.sites()
    parent = sites["tool"] if stream.parent == "tool" else np.eye(4)
    camera_T_base = np.linalg.inv(parent @ stream.parent_T_camera.matrix)
    gels = np.array([(camera_T_base @ sites[f"{side}_gel"])[:3, 3] for side in ("left", "right")])
    pixels = (gels @ stream.intrinsics.matrix.T)[:, :2] / gels[:, 2:]
    found = sensor_pose.project(twin.rig, role, (96 * scale, 64 * scale), states)[0]
    assert found[:, :2] == pytest.approx((pixels + 0.5) * scale - 0.5, abs=1.5 * scale)
    assert found[:, 2] == pytest.approx(gels[:, 2], abs=0.002)


@pytest.mark.parametrize("kind", sensor_pose.CHANNELS)
def test_maps_and_dots_lie_on_the_projection(scene, kind):
    twin, states = scene
    stream, rig = StreamInput(kind="camera", size=(192, 128)), twin.rig
    column, row, _ = sensor_pose.project(rig, "wrist", stream.size, states)[0, 0]
    maps = sensor_pose.maps(
        Design(sensor_pose=kind), "wrist", stream, [rig], np.ones(1), states[None]
    )
    assert maps.shape == (1, 1, *stream.grid, sensor_pose.CHANNELS[kind])
    heat = maps[0, 0, ..., 0]
    centre = (np.indices(heat.shape) * heat).sum((1, 2)) / heat.sum()
    assert centre * 8 + 3.5 == pytest.approx((row, column), abs=1.5)
    dotted = sensor_pose.drawn(np.zeros((1, 128, 192, 3), np.uint8), rig, "wrist", states)[0]
    assert np.argwhere(dotted[..., 0] > 128).mean(0) == pytest.approx((row, column), abs=0.6)
