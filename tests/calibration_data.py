"""The public hand-eye sets, as samples and pose streams."""

import json

import numpy as np

from vitac_calibration import handeye
from vitac_calibration.samples import Samples
from vitac_calibration.solve import solve
from vitac_wm.geometry import poses


def franka_runs(data):
    """Six runs of a wrist camera, as board poses."""
    board = {"squares": [5, 7], "square_m": 0.034, "marker_m": 0.028, "dictionary": "DICT_6X6_250"}
    for run in sorted((data / "handeye_franka_charuco").glob("run*")):
        rows = [json.loads(path.read_text()) for path in sorted(run.glob("pose_*/data.json"))]
        samples = [
            {
                "base_T_tool": np.reshape(row["O_T_EE"], (4, 4)).tolist(),
                "camera_T_board": poses.from_rotvec(
                    np.ravel(row["T_cam_target_tvec"]), row["T_cam_target_rvec"]
                ).tolist(),
            }
            for row in rows
        ]
        lens = {"k": rows[0]["camera_intrinsics"], "d": rows[0]["dist_coeffs"]}
        yield run.name[:4], Samples(mount="wrist", board=board, intrinsics=lens, samples=samples)


def fr3_set(data, pictures):
    """35 poses before a fixed camera, as pictures or as the board poses stored with them."""
    folder = data / "handeye_fr3_eye_to_hand"
    samples = []
    for path in sorted((folder / "detections").glob("*.json")):
        row = json.loads(path.read_text())
        image = folder / "images" / f"realsense_rgb_{row['image_index']:04}.png"
        seen = (
            {"image": str(image)} if pictures else {"camera_T_board": row["charuco_pose"]["T_se3"]}
        )
        samples.append({"base_T_tool": row["T_ee2base"], **seen})
    sdk = json.loads((folder / "realsense_rgb_sdk_intrinsics.json").read_text())
    lens = {"k": [[sdk["fx"], 0, sdk["ppx"]], [0, sdk["fy"], sdk["ppy"]], [0, 0, 1]]}
    board = {"squares": [5, 5], "square_m": 0.035, "marker_m": 0.028, "dictionary": "DICT_5X5_100"}
    return Samples(mount="fixed", board=board, intrinsics=lens, samples=samples)


def ethz_streams(data):
    """For each recording: (times, poses) of the hand, and of the camera."""
    names = {
        "robot_arm": ("hinge", "target_ir"),
        "prime_sense_2": ("prime_sense", "image_raw"),
        "robot_arm_w_color_camera_sim": ("hand", "camera"),
    }
    for name, endings in names.items():
        folder = data / "handeye_ethz" / name
        tables = [np.loadtxt(next(folder.glob(f"*{e}.csv")), delimiter=",") for e in endings]
        yield name, *((t[:, 0], poses.from_quaternion(t[:, 1:4], t[:, 4:8])) for t in tables)


def held_out_mm(samples, method=None):
    """How far each board's centre lands from the others' mean, by a calibration without it."""
    tools = samples.base_T_tool
    arm = tools if samples.mount == "wrist" else poses.invert(tools)
    seen, misses = np.array([sample.camera_T_board for sample in samples.samples]), []
    for n in range(len(arm)):
        others = np.arange(len(arm)) != n
        if method:
            camera = handeye.closed_form(arm[others], seen[others], method)
        else:
            rest = samples.samples[:n] + samples.samples[n + 1 :]
            camera = solve(samples.model_copy(update={"samples": rest})).fit.parent_T_camera
        centres = arm @ camera @ seen @ (*samples.board.centre, 1)
        misses.append(np.linalg.norm(centres[n] - centres[others].mean(0)))
    return 1000 * np.mean(misses)


def best_closed_form_mm(samples):
    return min(held_out_mm(samples, method) for method in handeye.CLOSED_FORMS)
