import shutil

import cv2
import numpy as np
import pytest
import trimesh

import calibration_data as public
import calibration_twin as simulated
from calibration_twin import as_fields, displaced, edit_stream, error, true_pose
from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.twin import Twin
from vitac_calibration.drift import find_landmarks, judge
from vitac_calibration.markerless import solve_markerless
from vitac_calibration.report import pose_result
from vitac_calibration.samples import read_samples, sample_picture
from vitac_calibration.silhouettes import Silhouettes
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics, poses


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("markerless")
    rig = simulated.write_rig(folder / "lab.yaml", ["main"], board=False, shrink=2)
    simulated.write_samples(folder, rig, "main", 12)
    guess = displaced(true_pose(rig, "main"), 0.1, 10, np.random.default_rng(0))
    edit_stream(rig, "main", parent_T_camera=as_fields(guess))
    return folder


@pytest.fixture
def folder(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "copy")


def test_motion_alone_places_the_camera(folder):
    rig = folder / "lab.yaml"
    solve_markerless(folder, rig)
    found = load_rig(rig).streams["main"].parent_T_camera.matrix
    off_mm, off_deg = error(found, true_pose(rig, "main"))
    assert off_mm < 3 and off_deg < 0.3
    overlay = cv2.imread(str(folder / "overlays" / "003.jpg")).astype(int)
    assert (overlay[40:, :, 1] - overlay[40:, :, 0] > 100).sum() > 200


def write_urdf(folder):
    """A Panda whose links are millimetre meshes in a package."""
    (folder / "arm" / "meshes").mkdir(parents=True)
    trimesh.creation.box((70, 100, 160)).export(folder / "arm" / "meshes" / "link.stl")
    mesh = '<mesh filename="package://arm/meshes/link.stl" scale="0.001 0.001 0.001"/>'
    parts = [
        '<link name="panda_link0"><visual>'
        '<geometry><sphere radius="0.1"/></geometry></visual></link>'
    ]
    for n, pose in enumerate(kinematics.PARENT_T_LINK, 1):
        xyz, rpy = (" ".join(map(str, v)) for v in (pose[:3, 3], poses.rpy(pose)))
        parts.append(
            f'<link name="panda_link{n}"><visual><origin xyz="0 0 -0.02"/>'
            f"<geometry>{mesh}</geometry></visual></link>"
            f'<joint name="panda_joint{n}" type="revolute"><origin xyz="{xyz}" rpy="{rpy}"/>'
            f'<parent link="panda_link{n - 1}"/><child link="panda_link{n}"/>'
            '<axis xyz="0 0 1"/></joint>'
        )
    (folder / "arm" / "arm.urdf").write_text(f"<robot>{''.join(parts)}</robot>")
    return folder / "arm" / "arm.urdf"


def draw_masks(folder):
    """The URDF's shapes as convex hulls, by our own kinematics and without MuJoCo."""
    samples, rig = read_samples(folder), folder / "lab.yaml"
    k, camera_T_base = np.array(samples.intrinsics.k), poses.invert(true_pose(rig, "main"))
    box = trimesh.creation.box((0.07, 0.1, 0.16)).vertices + np.array([0, 0, -0.02])
    ball = trimesh.creation.icosphere(radius=0.1).vertices
    for number, sample in enumerate(samples.samples):
        mask = np.zeros((1440, 2560), np.uint8)
        for link, shape in [
            (np.eye(4), ball),
            *((p, box) for p in kinematics.link_poses(sample.joints)),
        ]:
            points = trimesh.transform_points(shape, camera_T_base @ link)
            pixels = 4 * (points @ k[:2].T / points[:, 2:]) + 1.5
            cv2.fillConvexPoly(mask, cv2.convexHull(pixels.round().astype(np.int32)), 255)
        sample.mask = f"mask{number}.png"
        small = cv2.resize(mask, (640, 360), interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(folder / sample.mask), np.uint8(small > 127))
    samples.save(folder)


def test_a_urdf_and_mask_files_place_the_camera(folder):
    draw_masks(folder)
    report = solve_markerless(folder, folder / "lab.yaml", urdf=write_urdf(folder))
    truth = true_pose(folder / "lab.yaml", "main")
    off_mm, off_deg = error(report.result.parent_T_camera.matrix, truth)
    assert off_mm < 3 and off_deg < 0.3


def test_a_model_of_another_arm_is_refused(folder):
    with pytest.raises(VitacError, match="does not fit the masks"):
        solve_markerless(folder, folder / "lab.yaml", urdf=write_urdf(folder))
    assert not (folder / "lab.calibration").exists()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("panda_joint3", "elbow", "unknown joint.*panda_joint3"),
        ("link.stl", "gone.stl", "no mesh package://arm/meshes/gone.stl"),
        ("link.stl", "points.obj", "holds no surface"),
        ('"panda_link0"', '"root"', "arm.base_frame"),
        ("</robot>", "", "no valid URDF"),
    ],
)
def test_a_faulty_urdf_is_explained(tmp_path, old, new, reason):
    urdf = write_urdf(tmp_path)
    (urdf.parent / "meshes" / "points.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\n")
    urdf.write_text(urdf.read_text().replace(old, new))
    with pytest.raises(VitacError, match=reason):
        Silhouettes(load_rig("twin"), urdf, (64, 48))


def result_of(samples, folder, size):
    return pose_result(samples, "board", np.eye(4), {}, None, size, find_landmarks(samples, folder))


@pytest.mark.parametrize("role", ["main", "wrist"])
def test_a_bump_is_noticed_and_a_moved_arm_is_not(role, tmp_path):
    rig = simulated.write_rig(tmp_path / "lab.yaml", [role])
    simulated.write_samples(tmp_path, rig, role, 10)
    result, twin = (
        result_of(read_samples(tmp_path), tmp_path, (1280, 720)),
        Twin(load_rig(rig), "cuboid"),
    )

    def steady(rgb, gripper_m=None):
        return judge(result, cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), gripper_m).steady

    for _, (rgb, state, _) in zip(range(4), simulated.tour(twin, role, 5, None), strict=False):
        assert steady(rgb, state.gripper_m) and steady(rgb // 2 + 20)
    for shift in 0.005 * np.eye(3):
        twin.cameras[role].parent_T_camera = true_pose(rig, role) @ poses.from_rpy(shift)
        assert not steady(twin.observe().images[role])
    assert not steady(np.zeros_like(rgb))
    if role == "wrist":
        with pytest.raises(VitacError, match="open them to 72"):
            steady(rgb, 0.03)


def test_real_pictures_raise_no_false_alarm(real_data, tmp_path):
    samples = public.fr3_set(real_data, pictures=True)
    later, samples.samples = samples.samples[17:], samples.samples[:17]
    result = result_of(samples, tmp_path, (1280, 720))
    for sample in later:
        grey = sample_picture(tmp_path, sample.image, grey=True)
        assert judge(result, grey).steady
        assert not judge(result, np.roll(grey, 2, axis=1)).steady  # 2 mm at 1 m
