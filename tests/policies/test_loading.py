import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from samples import SIZES, random_steps, write_sample
from twin_rigs import twin_rig
from vitac_bringup.twin.simulate import simulate
from vitac_bringup.twin.twin import Twin
from vitac_wm import policies
from vitac_wm.episodes import Episode, Header, PolicyInfo, write_episode
from vitac_wm.errors import VitacError
from vitac_wm.geometry import kinematics
from vitac_wm.geometry.actions import RobotState
from vitac_wm.policies import load_policy, policy_info, typical_pause_steps
from vitac_wm.policies.act.training import train_policy
from vitac_wm.rig import standard_rig
from vitac_wm.rig.schema import Task

LAB = standard_rig("lab", 15, SIZES, arm={"driver": "franka", "joints": "joint_states"})
SHIPPED = Path(policies.__file__).with_name("act")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pretrained", "only on the twin"),
        ("scripted", "only on the twin"),
        (str(SHIPPED), "only on the twin"),
        ("pretraned", "did you mean 'pretrained'"),
        ("http://gpu:8000", "ws://HOST:PORT"),
        ("runs/no such folder", "unknown policy"),
        ("", "unknown policy"),
        ("gone.mcap", "no episode file"),
        ("no_such_module:Policy", "cannot load"),
        ("pathlib:Path", "is no policy"),
        ("vitac_wm.policies:ReplayPolicy", "takes arguments"),
    ],
)
def test_what_cannot_run_on_a_real_arm_is_named(name, message):
    with pytest.raises(VitacError, match=message):
        load_policy(name, LAB)


def test_the_expert_cannot_be_loaded_outside_the_twin_itself():
    with pytest.raises(VitacError, match="true state"):
        load_policy("scripted", twin_rig())


def test_identity_follows_the_code_or_the_stated_weights_and_not_the_pace(tmp_path, monkeypatch):
    def info(body, **pace):
        (tmp_path / "identified.py").write_text(f"class P:\n    act = print\n    {body}")
        monkeypatch.delitem(sys.modules, "identified", raising=False)
        return policy_info("identified:P", LAB, **pace)

    monkeypatch.syspath_prepend(tmp_path)
    first = info("gain = 1")
    assert first.is_same(info("gain = 1", executed_steps=3, pause_steps=4))
    assert not first.is_same(info("gain = 20"))
    assert info("identity = 'w1'").is_same(info("identity = 'w1'  # edited"))
    assert not first.is_same(None) and not first.is_same(PolicyInfo(name="identified:P"))
    assert policy_info("scripted", twin_rig()).is_same(PolicyInfo(name="scripted"))


def test_on_a_real_arm_a_replay_starts_only_where_its_episode_did(tmp_path):
    steps = random_steps(20)
    path, first = write_sample(tmp_path, steps, rig=LAB), steps[0].observation
    policy = load_policy(path, LAB)
    assert np.allclose(policy.act(first)[0].base_T_tool, steps[1].applied.base_T_tool)
    joints = first.state.joints + 0.03
    elsewhere = replace(first, state=RobotState(kinematics.forward(joints), 0.05, joints))
    with pytest.raises(VitacError, match="bring it within 10 mm"):
        policy.act(elsewhere)
    home = policy.homing_to_start(LAB, "sample").task("sample").start_joints_rad
    assert np.allclose(home, first.state.joints)
    header = Header(rig=LAB, task="sample", source="rollout", policy=policy_info(path, LAB))
    assert header.parent == Episode(path).header.id


@pytest.mark.parametrize(
    ("recorded", "message"),
    [
        ({"source": "imagined"}, "imagined"),
        ({"rig": standard_rig("t", 15, SIZES, arm={"driver": "twin", "pose": "p"})}, "on the twin"),
        ({"rig": standard_rig("slow", 10, SIZES)}, "10 Hz"),
        ({"rig": standard_rig("bare", 15, SIZES, commands={})}, "measured motion"),
        (
            {
                "rig": standard_rig(
                    "long",
                    15,
                    SIZES,
                    arm={"pose": "p", "flange_T_tool": {"translation": (0, 0, 0.1)}},
                )
            },
            "flange_T_tool",
        ),
    ],
)
def test_commands_that_this_arm_never_ran_are_not_replayed(tmp_path, recorded, message):
    with pytest.raises(VitacError, match=message):
        load_policy(write_sample(tmp_path, **recorded), LAB)


def poses_of(path):
    return [step.observation.state.base_T_tool for step in Episode(path).steps(roles=())]


def test_in_the_twin_the_arm_holds_through_pauses_which_use_up_the_time(tmp_path):
    settings = {"rig": twin_rig(), "executed_steps": 3, "pause_s": 0.3}
    (quick,) = simulate("cuboid", 1, tmp_path, rig=twin_rig()).paths
    slow = Episode(simulate("cuboid", 1, tmp_path, **settings).paths[0])
    assert (Episode(quick).outcome, slow.outcome, slow.summary.steps) == ("success", "failure", 151)
    assert (typical_pause_steps(slow), slow.header.policy.executed_steps) == (4, 3)
    targets = np.array([step.applied.base_T_tool for step in list(slow.steps())[1:22]])
    moved = np.abs(np.diff(targets, axis=0)).max((1, 2)) > 1e-9
    assert moved.tolist() == [n % 7 >= 4 for n in range(1, 21)]


def test_a_redrawn_start_looks_the_same_at_first_and_differs_in_what_that_hides(tmp_path):
    twin = Twin(twin_rig({"randomise": {"friction": 0.5, "size": 0.1}}, main={}), "cuboid")
    drawn = []
    for redraw in (0, 1, 1, 2):
        first = twin.reset(twin.draw_start(3).model_copy(update={"redraw": redraw}))
        (second,) = twin.execute([first.state.hold()], 1)
        pictures = first.images["main"].tobytes(), second.observation.images["main"].tobytes()
        drawn.append((*pictures, twin.physics.model.geom_friction.tobytes()))
    assert [len(set(part)) for part in zip(*drawn, strict=True)] == [1, 3, 3]
    (real,) = simulate("cuboid", 1, tmp_path / "real", rig=twin_rig()).paths
    (again,) = simulate("cuboid", None, tmp_path, rig=twin_rig(), starts=real, redraw=1).paths
    assert Episode(again).header.parent == Episode(real).header.id != Episode(again).header.id


def test_a_dream_is_replayed_from_its_real_parents_start(tmp_path):
    rig, real, dreams = twin_rig(), tmp_path / "real", tmp_path / "dreams"
    trials = list(map(Episode, simulate("cuboid", 2, real, rig=rig, workers=1).paths))
    ids = []
    for parent in trials:  # both hold the first trial's commands
        header = Header(rig=rig, task="cuboid", source="imagined", parent=parent.header.id)
        write_episode(dreams, header, trials[0].steps(), "success", name=f"dream{len(ids)}")
        ids.append(header.id)
    with pytest.raises(VitacError, match="real parent as --starts"):
        simulate("cuboid", None, tmp_path / "out", rig=rig, replay=dreams)
    made = simulate(
        "cuboid", None, tmp_path / "out", rig=rig, replay=dreams, starts=real, workers=1
    )
    replays = list(map(Episode, made.paths))
    assert [(e.header.parent, e.outcome) for e in replays] == [
        (ids[0], "success"),
        (ids[1], "failure"),
    ]
    assert np.allclose(poses_of(made.paths[0]), poses_of(trials[0].path), atol=1e-6)


def test_an_acts_rollouts_have_ids_that_follow_its_weights_and_not_its_folder(tmp_path):
    rig, folder = twin_rig(main={}), tmp_path / "act"
    simulate("cuboid", 1, tmp_path / "demos", rig=rig)
    for seed in (0, 1):
        train_policy([tmp_path / "demos"], tmp_path / f"seed{seed}", steps=2, seed=seed)
    short = rig.model_copy(update={"tasks": {"cuboid": Task(time_limit_s=0.4)}})

    def rollout(policy, out):
        return Episode(*simulate("cuboid", 1, tmp_path / out, rig=short, policy=policy).paths)

    first = rollout(tmp_path / "seed0", "out")
    (tmp_path / "seed0").rename(folder)
    assert rollout(folder, "elsewhere").header.id == first.header.id
    assert rollout(folder, "out").path == first.path
    (tmp_path / "seed1").rename(tmp_path / "seed0")
    newer = rollout(tmp_path / "seed0", "out")
    assert newer.path != first.path and not newer.header.policy.is_same(first.header.policy)
