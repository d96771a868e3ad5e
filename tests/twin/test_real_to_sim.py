import cv2
import numpy as np
import pytest
import trimesh

from twin_rigs import lift, run_expert, twin_rig
from vitac_bringup.twin.twin import Twin
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action
from vitac_wm.rig.schema import Transform

LENS = {"fx": 520, "fy": 500, "cx": 335, "cy": 228, "distortion": (-0.08, 0.03, 0.001, 0, 0)}
QUIET = {"options": {"noise": 0}}


@pytest.mark.parametrize("role, mount", [("wrist", "table"), ("main", "tool"), ("main", "table")])
def test_board_corners_appear_where_the_rigs_calibration_puts_them(role, mount):
    rig = twin_rig({"board": {"mount": mount}}, **{role: {"size": (640, 480), "intrinsics": LENS}})
    twin, stream = Twin(rig, "cuboid"), rig.streams[role]
    pose = twin.reset(0).state.base_T_tool
    if role == "wrist":
        pose = poses.from_rpy((0.6, 0, 0.15), (np.pi, 0, 0))
    elif mount == "tool":
        pose = poses.from_rpy((0, 0, 0.06)) @ pose
    seen = twin.execute([Action(pose, 0.0)] * 12, 12)[-1].observation
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_1000)
    board = cv2.aruco.CharucoBoard((7, 5), 0.025, 0.018, dictionary)
    corners, ids = cv2.aruco.CharucoDetector(board).detectBoard(seen.images[role])[:2]
    assert ids is not None and len(ids) >= 8
    parent = seen.state.base_T_tool if role == "wrist" else np.eye(4)
    camera_T_board = poses.invert(parent @ stream.parent_T_camera.matrix) @ twin.sites()["board"]
    expected = cv2.projectPoints(
        board.getChessboardCorners()[ids.ravel()],
        poses.rotvec(camera_T_board),
        camera_T_board[:3, 3].copy(),
        stream.intrinsics.matrix,
        np.array(stream.intrinsics.distortion),
    )[0]
    assert np.abs((corners.reshape(-1, 2) - expected.reshape(-1, 2)).mean(0)).max() < 0.2


def test_a_late_camera_shows_an_earlier_scene():
    late = {"options": {"noise": 0, "delay_s": 2 / 15}}
    prompt, delayed = (
        np.array([s.observation.images["wrist"] for s in run_expert(twin, 0, max_steps=12)], int)
        for twin in (Twin(twin_rig(wrist=camera), "cuboid") for camera in (QUIET, late))
    )
    assert np.abs(delayed[2:] - prompt[:-2]).mean() < 0.01
    assert np.abs(delayed - prompt).mean() > 2


def test_a_photo_replaces_the_room_and_not_the_work(tmp_path):
    cv2.imwrite(str(tmp_path / "lab.png"), np.full((300, 400, 3), (10, 200, 30), np.uint8))
    plain = Twin(twin_rig(main=QUIET), "cuboid").reset(0).images["main"]
    rig = twin_rig({"backdrop": str(tmp_path / "lab.png")}, main=QUIET)
    picture = Twin(rig, "cuboid").reset(0).images["main"]
    is_photo = (picture == (30, 200, 10)).all(-1)
    assert 0.5 < is_photo.mean() < 0.95
    assert (picture == plain).all(-1).sum() > 200


def u_block_mm():
    parts = [((0, 0, 53), (40, 18, 14)), ((-13, 0, 23), (14, 18, 46)), ((13, 0, 23), (14, 18, 46))]
    boxes = [trimesh.creation.box(size, poses.from_rpy(centre)) for centre, size in parts]
    return trimesh.util.concatenate(boxes).apply_translation((100, -50, 7))


@pytest.mark.parametrize("name, form", [("a.obj", "obj"), ("a.STL", "stl"), ("b.stl", "stl_ascii")])
def test_a_mesh_keeps_its_legs_and_can_be_inserted(tmp_path, name, form):
    u_block_mm().export(tmp_path / name, file_type=form)
    mesh = {"file": str(tmp_path / name), "scale": 0.001}
    twin = Twin(twin_rig({"meshes": {"u-block/piece": mesh}}), "u-block")
    run_expert(twin, 0)
    assert (twin.outcome(), twin.physics.fault) == ("success", None)


def test_a_mesh_is_what_the_gripper_and_the_gels_meet(tmp_path):
    trimesh.creation.cylinder(0.008, 0.064).export(tmp_path / "rod.stl")
    options = {"meshes": {"cuboid/piece": {"file": str(tmp_path / "rod.stl")}}}
    twin = Twin(twin_rig(options, tactile_left=QUIET), "cuboid")
    held = lift(twin).observation
    assert held.state.gripper_m == pytest.approx(0.016, abs=0.002)
    change = np.abs(held.images["tactile_left"].astype(int) - twin.gels["tactile_left"].untouched)
    assert 5 < (change[32].max(-1) > 25).sum() < 28


@pytest.mark.parametrize(
    "options, words",
    [
        ({"meshes": {"u-block/piece": {"file": "FILE"}}}, "scale: 0.001"),
        ({"meshes": {"u-block/peice": {"file": "FILE"}}}, "valid: u-block/piece, u-block/socket"),
        ({"meshes": {"ublock/piece": {"file": "FILE"}}}, "unknown twin task 'ublock'"),
        ({"meshes": {"u-block/piece": {"file": "none.obj"}}}, "no mesh at"),
        ({"randomize": {}}, "did you mean 'randomise'"),
        ({"backdrop": "none.jpg"}, "no picture at"),
    ],
)
def test_bad_options_are_named(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    u_block_mm().export("a.stl")
    for mesh in options.get("meshes", {}).values():
        mesh["file"] = mesh["file"].replace("FILE", "a.stl")
    with pytest.raises(VitacError, match=words):
        Twin(twin_rig(options, main={}), "u-block").reset(0)


@pytest.mark.parametrize(
    "key, amount",
    [("size", 0.2), ("colour", 0.5), ("lighting", 0.5), ("camera_m", 0.01), ("camera_rad", 0.05)],
)
def test_each_randomisation_changes_the_picture_and_repeats_with_the_seed(key, amount):
    plain = Twin(twin_rig(main=QUIET), "cuboid").reset(1).images["main"].astype(int)
    twin = Twin(twin_rig({"randomise": {key: amount}}, main=QUIET), "cuboid")
    first, _, again = (twin.reset(seed).images["main"] for seed in (1, 2, 1))
    assert (np.abs(first - plain).max(-1) > 5).sum() > 20
    assert np.array_equal(first, again)


def test_friction_is_randomised():
    twin, found = Twin(twin_rig({"randomise": {"friction": 0.5}}), "cuboid"), []
    for seed in range(8):
        twin.reset(seed)
        found.append(twin.physics.model.geom("left_gel").friction[0])
    assert 0.35 <= min(found) < max(found) - 0.2 < 0.85


def socket_mm(height, depth, hole, at_x=(0,), length=56):
    """A block with rectangular holes, as boxes."""
    floor, edges = height - depth, [x + side * hole[0] / 2 for x in at_x for side in (-1, 1)]
    parts = [((0, 0, floor / 2), (length, 56, floor))]
    parts += [
        ((0, s * (56 + hole[1]) / 4, height / 2), (length, 28 - hole[1] / 2, height))
        for s in (-1, 1)
    ]
    for low, high in np.reshape([-length / 2, *edges, length / 2], (-1, 2)):
        parts.append((((low + high) / 2, 0, height / 2), (high - low, hole[1], height)))
    return trimesh.util.concatenate(
        [trimesh.creation.box(size, poses.from_rpy(at)) for at, size in parts]
    )


def twin_with(tmp_path, key, shape, **streams):
    shape.export(tmp_path / "scan.stl")
    mesh = {"file": str(tmp_path / "scan.stl"), "scale": 0.001}
    return Twin(twin_rig({"meshes": {key: mesh}}, **streams), key.partition("/")[0])


@pytest.mark.parametrize(
    "task, shape, seat_mm, short_mm",
    [
        ("cuboid", socket_mm(34, 18, (19, 25)), 16, 19),
        ("u-block", socket_mm(20, 17, (16.5, 20.5), (-13, 13), 72), 3, 6),
        ("charger", socket_mm(36, 24, (3.5, 7.5), (-6.3, 6.3)), 22, 25),
    ],
)
def test_the_seat_follows_a_scanned_sockets_depth(tmp_path, task, shape, seat_mm, short_mm):
    twin = twin_with(tmp_path, f"{task}/socket", shape)
    run_expert(twin, 0)
    assert (twin.outcome(), twin.physics.fault) == ("success", None)
    assert twin.sites()["tip"][2, 3] * 1000 == pytest.approx(seat_mm, abs=0.5)
    run_expert(twin, 0, mistake="short")
    assert twin.sites()["tip"][2, 3] * 1000 > short_mm
    assert twin.outcome() == "failure"


def test_a_scanned_socket_needs_its_hole(tmp_path):
    with pytest.raises(VitacError, match="needs a hole"):
        twin_with(tmp_path, "cuboid/socket", trimesh.creation.box((52, 56, 26))).reset(0)


def test_a_thicker_cucumber_is_peeled_where_cameras_see_it(tmp_path):
    shape = trimesh.creation.capsule(
        100, 16, transform=poses.from_rpy((0, 0, 0), (np.pi / 2, 0, 0))
    )
    twin = twin_with(tmp_path, "cucumber/cucumber", shape.apply_scale((1, 1, 1.2)), main=QUIET)
    steps = run_expert(twin, 0)
    assert twin.outcome() == "success"
    red, green, blue = np.moveaxis(steps[-1].observation.images["main"].astype(int), -1, 0)
    assert ((green > 190) & (green > red + 10) & (green > blue + 30)).sum() > 15


def test_a_wide_lens_sees_to_its_edges_and_does_not_bend_the_photo(tmp_path):
    def picture(size, distortion=(), options=None):
        lens = {"fx": 70, "fy": 70, "cx": size[0] / 2 - 0.5, "cy": size[1] / 2 - 0.5}
        camera = QUIET | {"size": size, "intrinsics": lens | {"distortion": distortion}}
        return Twin(twin_rig(options, main=camera), "cuboid").reset(0).images["main"]

    barrel = (-0.35, 0.12, 0, 0, 0)
    ideal, bent = picture((192, 128)), picture((96, 64), barrel)
    rays = np.insert((np.indices((192, 128)).T.reshape(-1, 2) - (95.5, 63.5)) / 70, 2, 1, axis=1)
    k = np.array([[70, 0, 47.5], [0, 70, 31.5], [0, 0, 1]])
    places = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), k, np.array(barrel))[0][:, 0]
    x, y = places.round().astype(int).T
    at_edge = (y >= 0) & (y < 64) & (np.isin(x, (0, 1, 94, 95)))
    assert (
        np.abs(bent[y[at_edge], x[at_edge]] - ideal.reshape(-1, 3)[at_edge].astype(int)).mean() < 1
    )
    photo = np.kron(np.indices((8, 12)).sum(0) % 2 * 255, np.ones((16, 16))).astype(np.uint8)
    cv2.imwrite(str(tmp_path / "lab.png"), photo)
    over = picture((96, 64), barrel, {"backdrop": str(tmp_path / "lab.png")})
    assert (over[40:, :, 0] == photo[80::2, ::2]).mean() > 0.95
    with pytest.raises(VitacError, match="4, 5, 8"):
        picture((96, 64), (0.1, 0.1))


@pytest.mark.parametrize("degrees", [0, 45, 135])
def test_the_gripper_may_be_mounted_at_other_turns(degrees):
    rig = twin_rig()
    mount = Transform.of(poses.from_rpy((0, 0, 0.2), (0, 0, np.radians(degrees))))
    rig = rig.model_copy(update={"arm": rig.arm.model_copy(update={"flange_T_tool": mount})})
    starts = [Twin(rig, "cucumber").reset(seed).state.base_T_tool for seed in np.arange(4)]
    assert np.allclose([pose[2, 2] for pose in starts], -1, atol=1e-3)
