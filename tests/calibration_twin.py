"""Calibration samples from the twin, without ROS: the arm is put at each pose, not driven there."""

from dataclasses import replace

import cv2
import numpy as np
import yaml

from vitac_bringup.rigs import FOLDER, load_rig
from vitac_bringup.twin.twin import Twin
from vitac_calibration.board import Board, Detector
from vitac_calibration.collection import Collection
from vitac_calibration.planning import Planner
from vitac_calibration.samples import Sample, Samples
from vitac_calibration.solve import Sightings
from vitac_wm.geometry import kinematics, poses
from vitac_wm.geometry.images import size_of
from vitac_wm.rig.schema import Transform

BOARD_MOUNT = {"wrist": "table", "main": "tool"}


def write_rig(path, roles, board=True, shrink=1, **changes):
    """The shipped calibration rig with only these cameras, each with `changes` to its options."""
    fields = yaml.safe_load((FOLDER / "twin-calibration.yaml").read_text())
    fields["arm"]["options"]["board"] = {"mount": BOARD_MOUNT[roles[0]]} if board else None
    fields["streams"] = {role: fields["streams"][role] for role in roles}
    for stream in fields["streams"].values():
        stream["size"] = [side // shrink for side in stream["size"]]
        stream["intrinsics"] = {key: value / shrink for key, value in stream["intrinsics"].items()}
        stream["options"] |= changes
    path.write_text(yaml.safe_dump(fields))
    return path


def edit_stream(path, role, **changes):
    fields = yaml.safe_load(path.read_text())
    fields["streams"][role] |= changes
    path.write_text(yaml.safe_dump(fields))


def as_fields(pose):
    return Transform.of(pose).model_dump(mode="json")


def true_pose(rig, role):
    return Transform(**load_rig(rig).streams[role].options["true_pose"]).matrix


def displaced(pose, metres, degrees, rng):
    """By exactly that much, in random directions."""
    shift, turn = (v / np.linalg.norm(v) for v in rng.normal(size=(2, 3)))
    return pose @ poses.from_rotvec(metres * shift, np.radians(degrees) * turn)


def error(pose, truth):
    """Millimetres and degrees."""
    apart = poses.invert(truth) @ pose
    return np.linalg.norm(apart[:3, 3]) * 1000, np.degrees(np.linalg.norm(poses.rotvec(apart)))


def put(twin, base_T_tool):
    """What the twin sees with its tool there."""
    import mujoco  # after the twin has chosen its OpenGL backend

    physics, flange = twin.physics, base_T_tool @ poses.invert(twin.rig.arm.flange_T_tool.matrix)
    physics.data.qpos[:7] = kinematics.inverse(flange, np.array(twin.start.joints))
    mujoco.mj_kinematics(physics.model, physics.data)
    physics.history.clear()
    physics.history.append((physics.data.time, physics.data.qpos.copy()))
    return twin.observe()


def tour(twin, role, seed, board):
    """Yields the picture, the state and the board's corners at one planned pose after another."""
    seen, stream = twin.reset(seed), twin.rig.streams[role]
    start = replace(seen.state, base_T_tool=twin.physics.site("tool"))
    planner = Planner(twin.rig, start, "wrist" if role == "wrist" else "fixed", board, seed)
    detector = board and Detector(board)
    while True:
        rgb = seen.images[role]
        corners = board and detector.find(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY))
        if corners:
            planner.saw(seen.state.base_T_tool, corners, stream.intrinsics, size_of(rgb))
        if corners or not board:
            yield rgb, seen.state, corners
        seen = put(twin, planner.next_pose())


def write_samples(folder, rig, role, count, seed=0):
    rig = load_rig(rig)
    board = Board() if rig.arm.options.get("board") else None
    collection = Collection(folder, rig, role, board)
    for _, (rgb, state, _) in zip(
        range(count), tour(Twin(rig, "cuboid"), role, seed, board), strict=False
    ):
        collection.add(rgb, state, rig.streams[role].intrinsics)
    return folder


def sightings(twin, role, count, seed):
    """Samples and their corners, with no files."""
    rows = [row[1:] for _, row in zip(range(count), tour(twin, role, seed, Board()), strict=False)]
    stream = twin.rig.streams[role]
    samples = Samples(
        mount="wrist" if role == "wrist" else "fixed",
        board=Board(),
        intrinsics={"k": stream.intrinsics.matrix.tolist()},
        samples=[Sample(base_T_tool=state.base_T_tool.tolist()) for state, _ in rows],
    )
    return samples, Sightings({n: corners for n, (_, corners) in enumerate(rows)}, size=stream.size)


def corrupt(samples, count, rng):
    """In turn: a pose from another sample's moment, one that is far off, and one a little off."""
    tools, chosen = samples.base_T_tool, rng.permutation(len(samples.samples))[:count]
    for kind, number in enumerate(chosen):
        stale = poses.interpolate(tools[number], tools[number - 1], 0.5)
        wrong = (
            stale,
            displaced(tools[number], 0.1, 20, rng),
            displaced(tools[number], 0.008, 1, rng),
        )
        samples.samples[number].base_T_tool = wrong[kind % 3].tolist()
    return sorted(chosen.tolist())
