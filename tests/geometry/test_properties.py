import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.images import fit_image, fit_intrinsics

generators = st.integers(0, 2**32).map(np.random.default_rng)
sizes = st.tuples(st.integers(40, 400), st.integers(40, 400))


@given(generators)
def test_every_form_of_a_pose_gives_it_back(rng):
    pose = poses.from_rotvec(rng.normal(size=(2, 3, 3)), rng.normal(size=(2, 3, 3)))
    at = pose[..., :3, 3]
    assert np.allclose(poses.from_quaternion(at, poses.quaternion(pose)), pose)
    assert np.allclose(poses.from_rpy(at, poses.rpy(pose)), pose)
    assert np.allclose(pose @ poses.invert(pose), np.eye(4))
    assert np.allclose(poses.interpolate(pose[0, 0], pose[0, 1], [0, 1]), pose[0, :2])


@given(generators)
def test_inverse_kinematics_reach_the_pose(rng):
    target = kinematics.forward(kinematics.HOME + rng.uniform(-0.4, 0.4, 7))
    assert np.allclose(kinematics.forward(kinematics.inverse(target)), target, atol=1e-7)


def test_a_pose_out_of_reach_has_no_joints():
    assert kinematics.inverse(poses.from_rpy((2, 0, 0))) is None


@given(sizes, sizes)
def test_fitted_intrinsics_follow_the_fitted_image(source, size):
    spot = np.array(source) // 2 + (1, -1)
    squares = ((np.indices(source).T - spot) ** 2).sum(-1)
    spread = 1.5 * max(1, min(source[0] / size[0], source[1] / size[1]))
    moments = cv2.moments(fit_image(np.exp(-squares / spread**2).astype(np.float32), size))
    expected = fit_intrinsics(np.eye(3), source, size) @ (*spot, 1)
    found = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert np.allclose(found, expected[:2], atol=0.15)
