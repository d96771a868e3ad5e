import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from act_samples import CONTROLLER, FORCE_N, MOVING_STEPS, lab_rig, observation
from samples import SIZES
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.model import motion
from vitac_wm.model.config import StreamInput, read_config
from vitac_wm.policies.act.chunks import decode_chunks, encode_chunks
from vitac_wm.policies.act.config import CONFIG_FILE, WEIGHTS_FILE, Skill
from vitac_wm.policies.act.policy import load_act


@pytest.fixture
def policy(trained):
    return load_act(trained)


def places(chunk):
    return np.array([action.base_T_tool[:3, 3] for action in chunk])


@given(st.integers(0, 10_000))
def test_a_chunk_survives_encoding(seed):
    rng = np.random.default_rng(seed)
    tool = poses.from_rotvec(*rng.normal(0, 1, (2, 3, 3)))
    commands = np.empty((3, 5), motion.COMMAND)
    commands["base_T_tool"] = tool[:, None] @ poses.from_rotvec(*rng.normal(0, 0.2, (2, 3, 5, 3)))
    commands["gripper_m"] = rng.uniform(0, 0.085, (3, 5))
    targets, widths_m = decode_chunks(tool, encode_chunks(tool, commands))
    assert np.allclose(targets, commands["base_T_tool"], atol=1e-5)
    assert np.allclose(widths_m, commands["gripper_m"], atol=1e-6)


@pytest.mark.parametrize("instruction", ["go left", "go right"])
def test_it_follows_the_demonstration_that_the_instruction_names(policy, instruction):
    chunk = policy.act(observation(0, instruction))
    shown = [observation(step, instruction).state for step in range(1, 13)]
    assert np.allclose(places(chunk), places(shown), atol=0.003)


def test_it_ends_where_the_demonstration_came_to_rest(policy):
    assert policy.act(observation(MOVING_STEPS - 4))
    assert policy.act(observation(MOVING_STEPS + 1)) == []


def test_it_gives_up_when_jammed_or_overdue(policy):
    seen = observation(3)
    assert policy.act(observation(3, force_n=2 * FORCE_N))
    assert policy.act(replace(seen, state=replace(seen.state, wrench=None)))
    assert policy.act(observation(3, force_n=5 * FORCE_N)) == []
    assert policy.act(replace(seen, step=40)) == []


def test_a_batch_acts_as_its_members_do_alone(policy):
    seen = [observation(2), observation(20), observation(5, "go right")]
    for together, alone in zip(policy.act_together(seen), map(policy.act, seen), strict=True):
        assert len(together) == len(alone)
        assert np.allclose(places(together), places(alone), atol=1e-6)


def test_an_unknown_instruction_is_refused_and_a_retyped_one_is_not(policy):
    seen = observation(0)
    retyped = policy.act(replace(seen, instruction=" Go  LEFT. "))
    assert np.array_equal(places(retyped), places(policy.act(seen)))
    for instruction in ("go up", ""):
        with pytest.raises(VitacError, match="valid: go left, go right"):
            policy.act(replace(seen, instruction=instruction))


def test_a_policy_of_one_task_needs_no_instruction_but_refuses_another(policy):
    config = policy.config.model_copy(update={"skills": policy.config.skills[:1]})
    assert config.skill_for("") == 0
    with pytest.raises(VitacError, match="unknown instruction"):
        config.skill_for("go up")
    config.skills = [Skill(instruction="", tasks=["reach"])]
    assert config.skill_for("go up") == 0


def test_a_larger_picture_of_the_same_shape_is_shrunk(policy):
    sizes = {**SIZES, "main": (128, 64)}
    policy.check_fits(lab_rig({**sizes, "extra": (8, 8)}))
    larger = policy.act(observation(0, sizes=sizes))
    assert np.array_equal(places(larger), places(policy.act(observation(0))))


@pytest.mark.parametrize(
    ("rig", "reason"),
    [
        (lab_rig({"main": (32, 16)}), "needs tactile_left"),
        (lab_rig({**SIZES, "main": (16, 8)}), "main at 16×8, but the policy takes 32×16"),
        (lab_rig({**SIZES, "main": (64, 64)}), "main at 64×64"),
        (lab_rig(rate_hz=30), "30 Hz, but the policy acts at 15"),
        (lab_rig(controller={"mode": "position"}), "position control"),
        (lab_rig(controller={**CONTROLLER, "stiffness": [3000] * 6}), "stiffness 3000"),
        (lab_rig(flange_T_tool={"translation": [0, 0, 0.1]}), "flange_T_tool"),
    ],
)
def test_a_rig_that_does_not_fit_is_refused(policy, rig, reason):
    with pytest.raises(VitacError, match=reason):
        policy.check_fits(rig)


def test_a_model_that_does_not_fit_is_refused(policy):
    streams = {r: StreamInput(kind=s.kind, size=s.size) for r, s in policy.config.streams.items()}
    model = read_config("pretrained").model_copy(update={"streams": streams})
    policy.check_fits_model(model)
    for change, reason in [
        ({"rate_hz": 10}, "10 Hz"),
        ({"streams": {"main": streams["main"]}}, "needs tactile_left"),
        ({"streams": read_config("pretrained").streams}, "main at 96×64"),
    ]:
        with pytest.raises(VitacError, match=reason):
            policy.check_fits_model(model.model_copy(update=change))


def test_an_observation_with_a_gap_is_refused(policy):
    with pytest.raises(VitacError, match="needs main"):
        policy.act(replace(observation(0), images={}))
    with pytest.raises(VitacError, match="the tool's pose"):
        policy.act(replace(observation(0), state=None))


def test_a_damaged_or_newer_folder_is_refused(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    assert load_act(folder).identity == load_act(trained).identity
    (folder / WEIGHTS_FILE).write_bytes(b"half a download")
    with pytest.raises(VitacError, match="damaged"):
        load_act(folder)
    (folder / CONFIG_FILE).write_text(json.dumps({"version": 2}))
    with pytest.raises(VitacError, match="newer"):
        load_act(folder)
    with pytest.raises(VitacError, match="no policy at"):
        load_act(tmp_path)


def test_a_policy_needs_no_diffusers():
    check = "import sys, vitac_wm.policies.act.training; sys.exit('diffusers' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_a_misspelt_limit_is_refused_and_not_taken_for_none(trained, tmp_path):
    edited = shutil.copytree(trained, tmp_path / "edited") / "policy.json"
    edited.write_text(edited.read_text().replace("usual_force_n", "usual_force"))
    with pytest.raises(VitacError, match="usual_force"):
        load_act(edited.parent)
