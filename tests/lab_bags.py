"""A bag from a lab that has never heard of ViTac, with topics that a draft must leave out."""

import numpy as np
from rosbags.rosbag2 import Writer

from vitac_wm.episodes import codec
from vitac_wm.geometry import kinematics, poses

START_NS, MS = 1_700_000_000 * 10**9, 10**6
JOINTS = [f"fr3_joint{n}" for n in range(1, 8)]
FINGERS = ["fr3_finger_joint1", "fr3_finger_joint2"]
HAND = kinematics.forward(kinematics.HOME) @ poses.from_rpy((0, 0, 0.1034), (0, 0, -np.pi / 4))


def write_bag(folder, fingers=FINGERS, opening=0.03, camera_lag_ms=150, tool=None):
    def sent(ms):
        ns, picture = START_NS + ms * MS, np.full((8, 12, 3), ms // 50, np.uint8)
        arm = codec.encode_joints(JOINTS[::-1], kinematics.HOME[::-1], ns)
        yield "/a/desired_joint_states", codec.JOINT_STATE, arm
        yield "/joint_states", codec.JOINT_STATE, arm
        hand = codec.encode_joints(fingers, [opening] * len(fingers), ns)
        yield "/joint_states", codec.JOINT_STATE, hand
        yield "/equilibrium_pose", codec.POSE, codec.encode_pose(HAND, ns, "base")
        yield "/apriltag/pose", codec.POSE, codec.encode_pose(np.eye(4), ns, "camera")
        if tool is not None:
            yield "/current_pose", codec.POSE, codec.encode_pose(tool, ns, "base")
        taken_ns = ns - camera_lag_ms * MS
        yield "/d435/image_raw", codec.IMAGE, codec.encode_image(picture, taken_ns, "")
        packed = codec.encode_compressed(picture, taken_ns, "", 90)
        yield "/d435/image_raw/compressed", codec.COMPRESSED_IMAGE, packed
        depth = codec.header(ns, ""), 1, 1, "16UC1", 0, 2, np.zeros(2, np.uint8)
        yield "/d435/aligned", codec.IMAGE, codec.serialise(codec.IMAGE, *depth)
        if ms % 100 == 0:
            yield "/gelsight/image", codec.IMAGE, codec.encode_image(picture, ns, "")

    with Writer(folder, version=8) as writer:
        connections = {}
        for ms in range(0, 2000, 50):
            for topic, name, data in sent(ms):
                if topic not in connections:
                    store = codec.typestore()
                    connections[topic] = writer.add_connection(topic, name, typestore=store)
                writer.write(connections[topic], START_NS + ms * MS, data)
    return folder
