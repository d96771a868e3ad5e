from dataclasses import replace

import numpy as np
import pytest
import torch

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.expert import ScriptedPolicy
from vitac_bringup.twin.simulate import simulate
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.errors import VitacError
from vitac_wm.geometry import poses
from vitac_wm.imagination.environment import Imagination, Past
from vitac_wm.model import landmarks, motion, mover
from vitac_wm.model.checkpoint import load_model
from vitac_wm.model.commands import commanded_steps
from vitac_wm.model.config import read_config
from vitac_wm.model.locator import ARROW_M
from vitac_wm.rollout import roll_out
from vitac_wm.training import layout
from vitac_wm.training.encoding import Encoding
from vitac_wm.training.scenes import touchdown, with_layouts
from vitac_wm.training.train import train

RIG, UNSEEN_SEED = load_rig("twin"), 430_000


@pytest.fixture(scope="module")
def shipped():
    return load_model("pretrained")


@pytest.fixture(scope="module")
def twin():
    return Twin(RIG, "cuboid")


@pytest.fixture(scope="module")
def steps(twin):
    expert = ScriptedPolicy("cuboid", UNSEEN_SEED, 0, 15, twin.sites)
    return list(roll_out(twin, expert, twin.reset(UNSEEN_SEED), 150))


def layout_of(model, seen, **more):
    return Imagination(model, seen, rig=RIG, **more).context.layouts[0]


def moved(start, thing, x_m):
    x, y, heading = start.placements[thing]
    return start.model_copy(
        update={"placements": start.placements | {thing: (x + x_m, y, heading)}}
    )


def test_what_the_hand_takes_goes_with_it_centred_between_the_fingers():
    layouts = landmarks.unknown_layouts(1)
    layouts["open_m"], layouts["base_T_grasp"] = 0.08, np.eye(4)
    layouts["base_T_landmarks"] = poses.from_rpy(
        [(0.5, 0.1, 0.05), (0.5, 0, 0.06)], [(0, 0, 0)] * 2
    )
    commands = np.zeros((1, 4), motion.COMMAND)
    path = [(0.4, 0.1, 0.2), (0.503, 0.102, 0.05), (0.503, 0.102, 0.05), (0.51, 0, 0.1)]
    commands["base_T_tool"] = poses.from_rpy(path, [(np.pi, 0, 0)] * 4)
    commands["gripper_m"] = 0.08, 0.06, 0, 0
    taken = landmarks.anchors(layouts, commands, commands)[0, :, 2, :3, 3]
    wanted = [(0.5, 0.1, 0.05), (0.5, 0.1, 0.05), (0.5, 0.102, 0.05), (0.507, 0, 0.1)]
    assert taken == pytest.approx(np.array(wanted))


def test_the_fingers_square_a_thing_and_leave_it_its_pitch():
    layouts, commands = landmarks.unknown_layouts(1), np.zeros((1, 1), motion.COMMAND)
    layouts["open_m"], layouts["base_T_landmarks"] = 0.08, np.eye(4)
    pitch = poses.from_rpy((0, 0, 0), (0, 0.1, 0))
    layouts["base_T_grasp"] = (
        poses.from_rpy((0, 0, 0), (0, 0, 0.02)) @ pitch @ landmarks.TOOL_T_UPRIGHT
    )
    commands["base_T_tool"] = landmarks.TOOL_T_UPRIGHT
    taken = landmarks.anchors(layouts, commands, commands)[0, 0, 2]
    assert poses.rpy(taken) == pytest.approx([0, -0.1, 0])


@pytest.mark.parametrize("mirror", range(len(mover.MIRRORS)))
def test_a_mirror_image_keeps_the_laws_of_a_lever(mirror):
    rng, states = np.random.default_rng(mirror), np.zeros((1, 5), motion.STATE)
    states["base_T_tool"] = poses.from_rotvec(*rng.normal(size=(2, 1, 5, 3)))
    forces = rng.normal(size=(1, 5, 3))

    def torques(of, forces):
        return np.cross(of["base_T_tool"][..., :3, 3], forces)

    states["wrench"] = np.dstack([forces, torques(states, forces)])
    image = mover.mirrored(states, np.array([mirror]))
    assert image["wrench"][..., :3] == pytest.approx(forces * mover.MIRRORS[mirror])
    assert image["wrench"][..., 3:] == pytest.approx(torques(image, image["wrench"][..., :3]))
    assert not any(map(poses.why_not_rigid, image["base_T_tool"][0]))


def test_a_demonstration_teaches_the_locator_where_things_are_and_not_where_it_took_hold():
    def loss(source_m, goal_m):
        found = shown.clone()
        found[0, :, 1] += torch.tensor([source_m, goal_m])
        return layout._unlike_shown(found, shown)

    shown = torch.tensor([[[0.5, 0.1, 0, ARROW_M], [0.5, 0, 0, ARROW_M]]])  # fingers along y
    assert loss(0, 0) == 0
    assert loss(0.003, 0.003) < loss(0, 0.001) < loss(0.01, 0.01)


@pytest.mark.parametrize(("task", "from_end_m"), [("cuboid", 0), ("cucumber", 0.08)])
def test_a_thing_is_set_down_at_its_goal_or_where_its_stroke_begins(
    shipped, tmp_path, task, from_end_m
):
    (path,) = simulate(task, 1, tmp_path, seed=UNSEEN_SEED, workers=1).paths
    episodes = [Episode(path)]
    cached = Encoding(shipped, as_latents=False).cache(episodes, tmp_path)
    (placed,) = with_layouts(shipped, episodes, cached, closely=True)
    assert touchdown(placed)[:2] == pytest.approx([0, from_end_m], abs=0.004)
    learnt = shipped.layout.touchdowns[shipped.config.design.layout.index(task)]
    assert learnt[:2].tolist() == pytest.approx([0, from_end_m], abs=0.002)


@pytest.mark.parametrize("task", RIG.tasks)
def test_the_shipped_model_finds_each_tasks_things_within_a_millimetre(shipped, task):
    twin, errors_m = Twin(RIG, task), []
    for seed in range(UNSEEN_SEED, UNSEEN_SEED + 3):
        found = layout_of(shipped, twin.reset(seed))
        assert found["is_known"]
        assert shipped.config.design.layout[found["task"]] == task
        errors_m.append(found["base_T_landmarks"][0, :2, 3] - twin.sites()["grip"][:2, 3])
    assert np.abs(errors_m).mean() < 0.001


def test_a_scene_that_it_does_not_know_is_reprojected_and_not_painted(shipped, steps):
    seen = steps[0].observation
    other = replace(seen, images={role: image[..., ::-1] for role, image in seen.images.items()})
    world = Imagination(shipped, other, rig=RIG)
    assert not world.context.layouts["is_known"][0]
    assert len(world.execute([seen.state.hold()] * 3, 3)) == 3


def test_a_restart_with_the_past_holds_the_thing_as_an_unbroken_rollout_does(shipped, steps):
    first, commands = steps[0].observation, [step.applied for step in steps[1:41]]
    unbroken, past = Imagination(shipped, first, rig=RIG), Past(first)
    unbroken.execute(commands, len(commands))
    past.add(commands)
    restarted = layout_of(shipped, steps[40].observation, past=past)
    assert restarted == unbroken.context.layouts[0]
    assert not np.allclose(restarted["base_T_grasp"], first.state.base_T_tool, atol=0.01)


def test_the_same_commands_jam_in_imagination_once_the_socket_is_moved(shipped, twin, steps):
    commands, start = [step.applied for step in steps[1:]], twin.draw_start(UNSEEN_SEED)

    def height_m(start):
        imagined = Imagination(shipped, twin.reset(start), rig=RIG).execute(commands, len(commands))
        return imagined[-1].observation.state.base_T_tool[2, 3]

    seated_m = steps[-1].observation.state.base_T_tool[2, 3]
    assert height_m(start) == pytest.approx(seated_m, abs=0.002)
    assert height_m(moved(start, "socket", 0.005)) > seated_m + 0.012


def test_the_force_limit_does_not_tell_the_model_of_a_jam(tmp_path):
    def cut_short_m(episode, commands):
        pairs = zip(episode.steps(()), commands, strict=True)
        return max(np.abs(s.requested.base_T_tool - c.base_T_tool).max() for s, c in pairs if c)

    paths = simulate("cuboid", 3, tmp_path, seed=UNSEEN_SEED, failures=1, workers=1).paths
    jams = [e for e in map(Episode, paths) if cut_short_m(e, map(e.action, e.steps(()))) > 0.002]
    assert jams
    for jam in jams:
        assert cut_short_m(jam, (command for _, command in commanded_steps(jam, ()))) < 1e-6


def test_a_layout_is_learnt_kept_and_forgotten(tmp_path, small_preset, monkeypatch):
    data = tmp_path / "data"
    simulate("cuboid", 2, data, seed=UNSEEN_SEED, workers=1)
    options = {"preset": "tiny", "steps": 1, "batch": 2, "layout_steps": 2}
    with pytest.raises(VitacError, match="needs --planes-m"):
        train(data, tmp_path / "learnt", **options)
    with pytest.raises(VitacError, match=r"20 successful demonstrations of 'cuboid'.* there are 2"):
        train(data, tmp_path / "learnt", planes_m=[0.03], **options)
    monkeypatch.setattr(layout, "FEWEST_DEMONSTRATIONS", 2)
    monkeypatch.setattr(layout, "WORST_MOVER_LOSS", np.inf)
    learnt = train(data, tmp_path / "learnt", planes_m=[0.03], **options)
    kept = train(data, tmp_path / "kept", init=learnt, steps=1, batch=2)
    first = next(open_dataset(data)[0].steps()).observation
    layouts = [layout_of(load_model(model), first) for model in (learnt, kept)]
    assert layouts[0]["is_known"]
    assert layouts[0] == layouts[1]
    forgotten = train(data, tmp_path / "forgotten", init=learnt, steps=1, batch=2, layout_steps=0)
    assert read_config(forgotten).design.layout == ()


@pytest.mark.parametrize(("stiffness", "is_kept"), [(1500, True), (400, False)])
def test_tuning_keeps_the_layout_only_for_an_arm_that_moves_alike(
    tmp_path, steps, stiffness, is_kept
):
    fields = RIG.model_dump()
    fields["arm"]["controller"]["stiffness"] = [stiffness] * 3 + [60] * 3
    rig = type(RIG).model_validate(fields)
    simulate("cuboid", 2, tmp_path / "data", seed=UNSEEN_SEED, rig=rig, failures=0.5, workers=1)
    tuned = train(tmp_path / "data", tmp_path / "tuned", init="pretrained", steps=1, batch=2)
    assert layout_of(load_model(tuned), steps[0].observation)["is_known"] == is_kept
