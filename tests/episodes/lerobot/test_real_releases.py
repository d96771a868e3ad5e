"""Our exports in lerobot itself, and lerobot's own sets in our import."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lerobot_releases import RELEASE_OF_FORMAT, clean_environment, python_with_lerobot
from samples import random_steps, write_sample
from vitac_wm.episodes import Episode
from vitac_wm.episodes.formats.lerobot import writing
from vitac_wm.episodes.formats.lerobot.exporting import export_lerobot
from vitac_wm.episodes.formats.lerobot.importing import import_lerobot
from vitac_wm.geometry import kinematics
from vitac_wm.rig import Rig, standard_rig

pytestmark = [pytest.mark.long, pytest.mark.parametrize("format", RELEASE_OF_FORMAT)]
SIZES = {"main": (96, 64), "wrist": (75, 51), "tactile_left": (48, 64), "tactile_right": (48, 64)}


def in_lerobot(format, *arguments):
    python = python_with_lerobot(RELEASE_OF_FORMAT[format])
    command = [python, Path(__file__).with_name("in_lerobot.py"), *arguments]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def picture(size, number):
    """Smooth enough for a lossy codec, and unlike its neighbours, so that a frame's slip shows."""
    y, x = np.mgrid[: size[1], : size[0]]
    return np.dstack([2 * x, 40 + 2 * y, 0 * x + 20 + number * 67 % 200]).astype(np.uint8)


def errors(loaded, originals):
    """Each frame's mean error, in levels."""
    return abs(np.asarray(loaded, float) - originals).mean(axis=(1, 2, 3))


# torchcodec, lerobot's default, needs the system's FFmpeg libraries.
@pytest.mark.parametrize("backend", ["pyav", "torchcodec"])
def test_lerobot_loads_our_export(tmp_path, monkeypatch, format, backend):
    monkeypatch.setattr(writing, "EPISODES_PER_TABLE", 2)
    steps, issued, tasks = [], [], []
    for seed, length in enumerate((9, 2, 14)):
        made = random_steps(length, SIZES, seed)
        for index, step in enumerate(made):
            cameras = {role: picture(SIZES[role], len(steps) + index) for role in ("main", "wrist")}
            observation = replace(step.observation, images=step.observation.images | cameras)
            made[index] = replace(step, observation=observation)
        header = {"task": f"task{seed}", "instruction": f"do “{seed % 2}”"}
        header["source"] = "imagined" if seed == 2 else "demonstration"
        write_sample(tmp_path / "in", made, rig=standard_rig("lab", 15, SIZES), **header)
        steps += made
        issued += [step.applied for step in [*made[1:], made[-1]]]
        tasks += [header["instruction"]] * length
    export_lerobot(
        tmp_path / "in", tmp_path / "set", format, include=["imagined"], tiled_touch=True
    )

    in_lerobot(format, "load", tmp_path / "set", tmp_path / "loaded.npz", backend)
    loaded = np.load(tmp_path / "loaded.npz")
    assert loaded["task"].tolist() == tasks
    assert loaded["vitac.imagined"].tolist() == [0] * 11 + [1] * 14
    assert np.flatnonzero(loaded["window_is_pad"][:, 1]).tolist() == [8, 10, 24]
    for key, values in (
        ("observation.state", [s.observation.state for s in steps]),
        ("action", issued),
    ):
        expected = [[*v.base_T_tool[:3, [3, 0, 1]].T.ravel(), v.gripper_m] for v in values]
        assert np.allclose(loaded[key], expected, atol=1e-6)
    assert np.allclose(loaded["stats/mean"], loaded["action"].mean(axis=0), atol=1e-6)
    assert np.allclose(loaded["stats/std"], loaded["action"].std(axis=0), atol=1e-6)
    assert ("stats/q99" in loaded) == (format == "lerobot-v3.0")
    originals = {role: np.array([s.observation.images[role] for s in steps]) for role in SIZES}
    originals["touch_tiled"] = np.concatenate([originals[r] for r in list(SIZES)[2:]], axis=2)
    for role, frames in originals.items():
        levels = (loaded[f"observation.images.{role}"].transpose(0, 2, 3, 1) * 255).round()
        assert errors(levels, frames).max() <= (3 if role in ("main", "wrist") else 0), role


def test_we_import_what_lerobot_wrote(tmp_path, format):
    rng = np.random.default_rng(0)
    joints = kinematics.HOME + rng.normal(0, 0.01, (3, 11, 7))
    states = np.dstack([joints, rng.uniform(0, 0.08, (3, 11))]).astype(np.float32)
    actions = states + np.float32(0.002)
    images = np.array([[picture((96, 64), 11 * e + n) for n in range(11)] for e in range(3)])
    names = [*Rig().arm.joint_names, *Rig().gripper.joint_names]
    np.savez(tmp_path / "given.npz", states=states, actions=actions, images=images, names=names)

    in_lerobot(format, "write", tmp_path / "set", tmp_path / "given.npz")
    episodes = list(map(Episode, import_lerobot(tmp_path / "set", tmp_path / "out")))
    assert [episode.header.instruction for episode in episodes] == ["task 0", "task 1", "task 2"]
    assert episodes[0].rig.streams["gelsight"].kind == "tactile"
    for number, episode in enumerate(episodes):
        steps = list(episode.steps())
        seen = [step.observation for step in steps]
        assert np.allclose([[*o.state.joints, o.state.gripper_m] for o in seen], states[number])
        applied = [[*step.applied.joints, step.applied.gripper_m] for step in steps[1:]]
        assert np.allclose(applied, actions[number, :-1])
        assert errors([o.images["gelsight"] for o in seen], images[number]).max() == 0
        assert errors([o.images["top"] for o in seen], images[number]).max() < 4
