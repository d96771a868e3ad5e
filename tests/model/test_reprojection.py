import numpy as np
import pytest

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.expert import ScriptedPolicy
from vitac_bringup.twin.twin import Twin
from vitac_wm.model import motion, reprojection
from vitac_wm.rollout import roll_out

SOCKET_TOP_M = 0.026


@pytest.fixture(scope="module")
def trial():
    twin = Twin(load_rig("twin"), "cuboid")
    first = twin.reset(5)
    return twin, list(roll_out(twin, ScriptedPolicy("cuboid", 5, 0, 15, twin.sites), first, 60))


def test_the_expected_poses_are_much_nearer_the_measured_ones_than_the_commands_are(trial):
    _, steps = trial
    states = motion.pack([step.observation.state for step in steps], motion.STATE)[None]
    commands = motion.pack([s.applied or s.observation.state for s in steps], motion.COMMAND)[None]
    following = reprojection.fit_following(states[:, :30], commands[:, :30])
    expected = reprojection.expected_poses(states[:, 30], commands[:, 30:], following)

    def error_m(guess):
        return np.linalg.norm((guess - states["base_T_tool"][:, 31:])[..., :3, 3], axis=-1).mean()

    assert error_m(expected) < 0.25 * error_m(commands["base_T_tool"][:, 31:])


@pytest.mark.parametrize("source", ["main", "wrist"])
def test_a_mark_on_the_plane_lands_where_the_wrist_camera_would_see_it(trial, source):
    twin, steps = trial
    first, later = (steps[n].observation.state.base_T_tool for n in (0, 60))
    mark = np.array([0.5, -0.01, SOCKET_TOP_M, 1])

    def pixel(role, tool):
        stream = twin.rig.streams[role]
        camera = (tool if stream.parent == "tool" else np.eye(4)) @ stream.parent_T_camera.matrix
        seen = stream.intrinsics.matrix @ (np.linalg.inv(camera) @ mark)[:3]
        return seen[1::-1] / seen[2]

    distance = np.linalg.norm(np.indices((64, 96)).T - pixel(source, first), axis=-1).T
    marked = np.zeros((64, 96, 3), np.uint8)
    marked[..., 0] = 255 * np.exp(-(distance**2) / 2)
    # A wrist picture that is taken far away covers nothing of the main one.
    taken_at = first if source == "wrist" else first + np.outer((0, 5, 0, 0), (0, 0, 0, 1))
    pictures = {"wrist": marked * 0, source: marked}
    views = reprojection.reprojected(
        pictures, twin.rig, "wrist", taken_at, later[None], [SOCKET_TOP_M]
    )
    red = views[0, 0, ..., 0] - views[0, 0, ..., 1].astype(float)
    centre = (np.indices(red.shape) * red).sum((1, 2)) / red.sum()
    assert centre == pytest.approx(pixel("wrist", later), abs=0.3)
