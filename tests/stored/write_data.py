"""Writes a new release's stored data: `python tests/stored/write_data.py tests/stored/RELEASE`.

The folder holds a `lab.yaml` already. Once released, its files never change.
"""

import sys
from pathlib import Path

import numpy as np

from vitac_bringup.twin.looks import Look
from vitac_bringup.twin.start import Start
from vitac_calibration.samples import Samples
from vitac_wm.episodes import (
    Episode,
    EpisodeWriter,
    Header,
    Observation,
    PolicyInfo,
    write_episode,
)
from vitac_wm.episodes.contact import Reference, reference_attachments
from vitac_wm.episodes.formats.lerobot.exporting import export_lerobot
from vitac_wm.episodes.labels import Verdict, update_labels
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.rig import read_rig
from vitac_wm.rig.results import Result, save_result

MS, BEGAN_NS = 1_000_000, 1_800_000_000 * 10**9
DATE = "2027-01-15T08:00:00Z"
GEL = np.full((16, 16, 3), (120, 140, 160), np.uint8)
POSE = Result(
    stream="wrist",
    provenance={"method": "board", "date": DATE, "quality": {"held_out_error_mm": 0.4}},
    parent="tool",
    parent_T_camera={"translation": (0.03, 0.001, -0.09), "quaternion": (0, 0, 0.28, 0.96)},
    flange_T_tool={"translation": (0, 0, 0.16), "quaternion": (0, 0, 0.6, 0.8)},
    size=(32, 16),
    intrinsics={"fx": 21, "fy": 22, "cx": 16, "cy": 8},
    landmarks={"edges": [(3, 4, 0.5)], "gripper_m": 0.08},
)
LATENCY = Result(
    stream="main", provenance={"method": "motion", "date": DATE}, latency_s=0.04, step_delay_s=0.12
)


def tool_at(s):
    return poses.from_rpy((0.5, 0.01 * s, 0.2 - 0.1 * s), (np.pi, 0, 0))


def picture(ms, blue):
    """Red tells when it was stamped, and green which column is which."""
    image = np.full((16, 32, 3), (ms // 5, 0, blue), np.uint8)
    image[..., 1] = 8 * np.arange(32)
    return image


def messages(rig):
    """Half a second, with each stream at its own rate, and one tactile frame lost."""
    codec = StepCodec(rig)

    def captured(ms, images, state=None):
        sent = codec.encode_observation(Observation(images, state), BEGAN_NS + ms * MS)
        return [message._replace(received_ns=message.received_ns + 5 * MS) for message in sent]

    for ms in range(-20, 541, 40):
        s = ms / 1000
        joints, wrench = np.arange(7) / 10 + s, np.array([0, 0, 10 * s, 0, 0, 0])
        yield from captured(ms, {}, RobotState(tool_at(s), 0.06 - 0.02 * s, joints, wrench))
    for ms in range(0, 551, 50):
        yield from captured(ms, {"main": picture(ms, 200)})
    for step in range(6):
        gel = GEL.copy()
        gel[8:] += 60 * (step == 5) * np.ones(3, np.uint8)
        yield from captured(100 * step, {"wrist": picture(100 * step, 50)})
        yield from captured(100 * step, {"tactile_left": gel} if step != 3 else {})
    for step in range(5):
        for stage, lead_s in (("requested", 0.2), ("applied", 0.1)):
            action = Action(tool_at(step / 10 + lead_s), 0.05 - 0.001 * step)
            yield from codec.encode_action(action, stage, BEGAN_NS + (100 * step + 90) * MS)


def write_episodes(folder, rig):
    told = {"rig": rig, "task": "peg", "instruction": "insérer la goupille", "created": DATE}
    header = Header(id="a" * 32, source="demonstration", **told)
    with EpisodeWriter(folder, header, "recorded") as writer:
        for name, data in reference_attachments({"tactile_left": Reference(GEL, 9.5, 3)}).items():
            writer.attach(name, "", data)
        for message in sorted(messages(rig), key=lambda message: message.received_ns):
            writer.write(message)
        recorded = writer.finish("failure")
    update_labels(recorded, outcome="success", calibration=[POSE], steps=6)

    start = Start(task="cuboid", seed=7, joints=[0.1] * 7, placements={"peg": (0.5, 0.1, 0.2)})
    header = Header(
        **told,
        id="b" * 32,
        source="imagined",
        parent=header.id,
        model="model@0123",
        policy=PolicyInfo(name="act", identity="4567", executed_steps=8, pause_steps=1),
        initial_state=start.model_dump(),
    )
    dreamt = write_episode(folder, header, list(Episode(recorded).steps())[:2], "success", "dreamt")
    verdict = Verdict(outcome="success", success_probability=0.75, plausible=True, reason="alike")
    update_labels(dreamt, outcome=None, verdict=verdict)


def write_samples(folder):
    tool_T_camera = poses.from_rpy((0.03, -0.02, -0.09), (0, 0, 0.5))
    base_T_board = poses.from_rpy((0.42, 0.06, 0), (np.pi, 0, 0))
    rng, samples = np.random.default_rng(0), []
    for _ in range(10):
        tool = tool_at(-1) @ poses.from_rpy(rng.uniform(-0.04, 0.04, 3), rng.uniform(-0.4, 0.4, 3))
        seen = poses.invert(tool @ tool_T_camera) @ base_T_board
        samples.append({"base_T_tool": tool.tolist(), "camera_T_board": seen.tolist()})
    board = {"squares": (7, 5), "square_m": 0.024, "marker_m": 0.017, "dictionary": "DICT_5X5_100"}
    lens = {"k": [[600, 0, 320], [0, 601, 240], [0, 0, 1]], "d": [0.01, 0, 0, 0, 0]}
    folder.mkdir()
    Samples(mount="wrist", camera="wrist", board=board, intrinsics=lens, samples=samples).save(
        folder
    )


def main(folder):
    rig = read_rig(folder / "lab.yaml")
    for result in POSE, LATENCY:
        save_result(folder / "lab.yaml", result)
    write_episodes(folder / "data", rig)
    export_lerobot(folder / "data", folder / "lerobot", streams=["wrist"])
    write_samples(folder / "samples")
    shading = np.arange(144, dtype=np.float32).reshape(6, 8, 3)
    Look(GEL[:2, :2].astype(np.float32), shading, 0.0007, 0.004).save(folder / "look.npz")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
