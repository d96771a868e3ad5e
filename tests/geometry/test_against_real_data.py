import json

import numpy as np

from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.actions import relative_actions


def test_relative_actions_match_the_cosmos_example(real_data):
    episode = json.loads((real_data / "cosmos_bridge_actions" / "0.json").read_text())
    states = np.array(episode["state"])
    actions = relative_actions(poses.from_rpy(states[:, :3], states[:, 3:6]), states[:, 6])
    assert np.abs(actions - episode["action"]).max() < 1e-9


def test_kinematics_match_a_real_franka(real_data):
    files = sorted((real_data / "droid").rglob("*.json"))
    assert len(files) == 11
    for episode in (json.loads(file.read_text()) for file in files):
        told = np.array(episode["observation.state.cartesian_position"])
        reached = kinematics.forward(episode["observation.state.joint_position"])
        error = poses.invert(poses.from_rpy(told[:, :3], told[:, 3:])) @ reached
        assert np.linalg.norm(error[:, :3, 3], axis=1).max() < 1e-4
        assert np.abs(poses.rotvec(error)).max() < 1e-4
