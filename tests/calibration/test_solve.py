import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import calibration_data as public
import calibration_twin as simulated
from calibration_twin import displaced, error
from vitac_bringup.rigs import load_rig
from vitac_calibration.board import Board, Detector, board_of
from vitac_calibration.samples import Samples, read_samples
from vitac_calibration.sheet import POINTS_PER_MM, write_sheet
from vitac_calibration.solve import solve, solve_folder
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses

DOWN = poses.from_rpy((0.5, 0, 0.35), (np.pi, 0, 0))
CAMERAS = {
    "wrist": poses.from_rpy((0.05, 0.01, -0.04), (0.1, 0, 1.5)),
    "fixed": poses.look_at((1.1, 0.2, 0.6), (0.5, 0, 0.3), (0, 0, 1)),
}


def made_up(mount, seed=0, count=20, noise=1.0, axes=(1, 1, 1)):
    """The fields of a samples.json."""
    rng, camera = np.random.default_rng(seed), CAMERAS[mount]
    moves = rng.uniform(-1, 1, (2, count, 3))
    tools = DOWN @ poses.from_rotvec(0.1 * moves[0], 0.4 * moves[1] * axes)
    if mount == "wrist":
        seen = poses.invert(tools @ camera) @ poses.from_rpy((0.42, 0.06, 0), (np.pi, 0, 0))
    else:
        seen = poses.invert(camera) @ tools @ poses.from_rpy((0, 0.08, 0), (1.6, 0, -1.6))
    samples = [
        {
            "base_T_tool": displaced(tool, 3e-4 * noise, 0.03 * noise, rng).tolist(),
            "camera_T_board": displaced(board, 3e-4 * noise, 0.1 * noise, rng).tolist(),
        }
        for tool, board in zip(tools, seen, strict=True)
    ]
    return {"mount": mount, "board": Board().model_dump(), "samples": samples}


def changed(fields, key, change):
    for sample in fields["samples"]:
        sample[key] = change(np.array(sample[key])).tolist()
    return fields


def scaled(factor):
    return lambda pose: poses.from_rotvec(pose[:3, 3] * factor, poses.rotvec(pose))


def solved(fields, folder):
    (folder / "samples.json").write_text(json.dumps(fields))
    return solve_folder(str(folder))


@settings(max_examples=6)
@given(st.sampled_from(list(CAMERAS)), st.integers(0, 1000), st.integers(6, 30))
def test_exact_samples_give_the_exact_pose(mount, seed, count):
    fit = solve(Samples(**made_up(mount, seed, count, noise=0))).fit
    assert max(error(fit.parent_T_camera, CAMERAS[mount])) < 1e-4
    assert fit.inliers.all()


@pytest.mark.parametrize("mount", CAMERAS)
def test_the_uncertainty_is_the_size_of_the_error(mount):
    solutions = [solve(Samples(**made_up(mount, seed))) for seed in range(10)]
    errors = [error(s.fit.parent_T_camera, CAMERAS[mount])[0] for s in solutions]
    ratios = np.divide(errors, [s.quality["uncertainty_mm"] for s in solutions])
    assert 0.6 < np.sqrt(np.mean(ratios**2)) < 1.6


@pytest.mark.parametrize("mount", CAMERAS)
def test_corrupted_samples_are_named_and_do_no_harm(mount):
    samples = Samples(**made_up(mount))
    corrupted = simulated.corrupt(samples, 3, np.random.default_rng(1))
    fit = solve(samples).fit
    assert np.flatnonzero(~fit.inliers).tolist() == corrupted
    assert error(fit.parent_T_camera, CAMERAS[mount])[0] < 1.5


def shuffled(fields):
    tools = [sample["base_T_tool"] for sample in fields["samples"]]
    for sample, tool in zip(fields["samples"], tools[1:] + tools[:1], strict=True):
        sample["base_T_tool"] = tool
    return fields


def other_mount(fields):
    return fields | {"mount": "fixed" if fields["mount"] == "wrist" else "wrist"}


FAULTS = [
    ("too few poses: 4", lambda f: f | {"samples": f["samples"][:4]}),
    ("too few poses: 0", lambda f: f | {"samples": []}),
    ("17 with repeated pose", lambda f: f | {"samples": (f["samples"][:3] * 7)[:20]}),
    ("about one axis", lambda f: made_up(f["mount"], axes=(0, 0, 1))),
    ("about one axis", lambda f: made_up(f["mount"], axes=(0, 0, 0))),
    ("wrong mount", other_mount),
    ("base_T_tool looks inverted", lambda f: changed(f, "base_T_tool", poses.invert)),
    ("base_T_tool looks inverted", lambda f: other_mount(changed(f, "base_T_tool", poses.invert))),
    ("camera_T_board looks inverted", lambda f: changed(f, "camera_T_board", poses.invert)),
    ("millimetres", lambda f: changed(f, "base_T_tool", scaled(1000))),
    ("millimetres", lambda f: changed(f, "camera_T_board", scaled(1000))),
    ("millimetres", lambda f: f | {"board": f["board"] | {"square_m": 25, "marker_m": 18}}),
    ("transposed", lambda f: changed(f, "base_T_tool", np.transpose)),
    (r"board size.* 22\.[678] mm", lambda f: changed(f, "camera_T_board", scaled(1.1))),
    (r"board size.* 27\.[789] mm", lambda f: changed(f, "camera_T_board", scaled(0.9))),
    ("do not agree", shuffled),
    ("did you mean 'intrinsics'", lambda f: f | {"intrinsic": {"k": np.eye(3).tolist()}}),
    ("valid: d, k", lambda f: f | {"intrinsics": {"k": np.eye(3).tolist(), "dist": [0] * 5}}),
]


@pytest.mark.parametrize("mount", CAMERAS)
@pytest.mark.parametrize(("reason", "spoil"), FAULTS)
def test_refusals_name_their_reason(mount, reason, spoil, tmp_path):
    with pytest.raises(VitacError, match=reason):
        solved(spoil(made_up(mount)), tmp_path)
    assert not (tmp_path / "result.json").exists()


def test_a_print_that_shrank_a_little_is_corrected(tmp_path):
    report = solved(changed(made_up("fixed"), "camera_T_board", scaled(1.03)), tmp_path)
    assert error(report.result.parent_T_camera.matrix, CAMERAS["fixed"])[0] < 2
    assert "97." in report.notes[0]


def test_the_command_takes_a_file_as_people_write_it(vitac, tmp_path):
    fields = changed(made_up("wrist"), "base_T_tool", lambda pose: pose.round(4))
    fields["board"]["dictionary"] = "4x4_50"
    fields["intrinsics"] = {"k": [[600, 0, 320], [0, 600, 240], [0, 0, 1]], "d": [[0] * 5]}
    text = json.dumps(fields | {"comment": "Tuesday"}, indent=1)
    (tmp_path / "samples.json").write_text(text, "utf-8-sig", newline="\r\n")
    found = json.loads(vitac("calibrate", "solve", tmp_path, "--json").stdout)
    pose = poses.from_quaternion(found["translation"], found["quaternion"])
    assert error(pose, CAMERAS["wrist"])[0] < 1
    assert found["parent_frame"] == "tool"
    assert 0.2 < found["held_out_error_mm"] < 1


def test_pictures_give_the_pose_and_a_distorted_lens(tmp_path):
    rig = simulated.write_rig(tmp_path / "lab.yaml", ["wrist"])
    lens = {"fx": 680, "fy": 690, "cx": 650, "cy": 350, "distortion": [0.1, -0.05, 0, 0, 0]}
    simulated.edit_stream(rig, "wrist", intrinsics=lens)
    folder = simulated.write_samples(tmp_path / "samples", rig, "wrist", 18)
    samples = read_samples(folder)
    samples.intrinsics = None
    cv2.imwrite(str(folder / samples.samples[7].image), np.zeros((720, 1280), np.uint8))
    samples.save(folder)
    report = solve_folder(folder, rig=rig)
    stream = load_rig(rig).streams["wrist"]
    off_mm, off_deg = error(stream.parent_T_camera.matrix, simulated.true_pose(rig, "wrist"))
    assert off_mm < 1 and off_deg < 0.15
    assert stream.intrinsics.matrix[:2].ravel() == pytest.approx([680, 0, 650, 0, 690, 350], abs=2)
    assert stream.intrinsics.distortion[0] == pytest.approx(0.1, abs=0.01)
    assert report.unused == {7: "no board found"}
    assert len(list(folder.glob("overlays/*.jpg"))) == 17


@pytest.mark.parametrize("legacy", [False, True])
def test_either_pattern_gives_the_true_corners(legacy):
    board = Board(squares=(5, 4))
    picture = board.pattern(legacy).generateImage((600, 500), marginSize=50)
    detector = Detector(board)
    corners = detector.find(cv2.GaussianBlur(picture, (0, 0), 1))
    assert detector.legacy == legacy
    assert corners.pixels == pytest.approx(corners.points[:, :2] * 4000 + 49.5, abs=0.05)


def test_the_sheet_is_the_board_at_true_scale(tmp_path):
    board = board_of("6x4", 30, None, "5x5_100")
    write_sheet(board, tmp_path / "board.pdf")
    lines = (tmp_path / "board.pdf").read_text().splitlines()
    assert float(next(line for line in lines if line.endswith(" cm")).split()[0]) == pytest.approx(
        POINTS_PER_MM
    )
    page = np.full((2100, 2970), 255, np.uint8)
    for line in (line for line in lines if line.endswith(" re")):
        x, y, width, height = (10 * float(word) for word in line.split()[:4])
        page[round(y) : round(y + height), round(x) : round(x + width)] = 0
    detector = Detector(board)
    corners = detector.find(cv2.flip(page, 0))
    assert not detector.legacy
    assert np.ptp(corners.pixels, axis=0) == pytest.approx((1200, 600), abs=1)
    with pytest.raises(VitacError, match="does not fit on a4"):
        write_sheet(board_of("12x9", 30, None, "5x5_100"), tmp_path / "large.pdf")


def test_real_wrist_runs_hold_out_as_well_as_opencv(real_data):
    _, samples = next(public.franka_runs(real_data))
    assert public.held_out_mm(samples) < 1.05 * public.best_closed_form_mm(samples)


def test_real_pictures_agree_with_the_published_pose(real_data, tmp_path):
    public.fr3_set(real_data, pictures=True).save(tmp_path)
    result = solve_folder(tmp_path).result
    published = real_data / "handeye_fr3_eye_to_hand" / "cam2base_calibration.json"
    pose = np.array(json.loads(published.read_text())["T_cam2base"])
    off_mm, off_deg = error(result.parent_T_camera.matrix, pose)
    assert off_mm < 15 and off_deg < 1  # OpenCV's own methods are 7 to 35 mm from it
    assert result.provenance.quality["held_out_error_mm"] < 4.5
