"""Files that release 0.1 wrote, which every later one must read the same. Never rewrite them."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from vitac_bringup.rigs import load_rig
from vitac_bringup.twin.looks import load_look
from vitac_bringup.twin.start import Start
from vitac_calibration.results import in_force
from vitac_calibration.solve import solve_folder
from vitac_wm.episodes import Episode, open_dataset
from vitac_wm.episodes.contact import contact_mask, episode_references
from vitac_wm.episodes.formats.importing import import_episodes
from vitac_wm.episodes.labels import read_labels
from vitac_wm.rig import read_rig

STORED = Path(__file__).with_name("0.1")


@pytest.fixture
def recorded():
    (episode,) = open_dataset(STORED / "data")
    return episode


def test_the_rig_file():
    rig = read_rig(STORED / "lab.yaml")
    arm, gripper, (main, wrist, gel) = rig.arm, rig.gripper, rig.streams.values()
    assert (rig.name, rig.rate_hz, rig.step_delay_s) == ("stored", 10, 0.08)
    assert (rig.discovery, rig.leader.driver) == ("world_model", "factr")
    assert (arm.driver, arm.options) == ("franka", {"address": "192.0.2.2"})
    assert (arm.joint_names[6], arm.tool_frame) == ("j7", "gels")
    assert arm.flange_T_tool.matrix @ (1, 0, 0, 1) == approx([0.28, 0.96, 0.16, 1])
    assert arm.controller.stiffness == (900, 900, 900, 40, 40, 40)
    assert [rig.resolve(t.topic) for t in (arm.pose, arm.wrench)] == ["/arm/pose", "/lab/wrench"]
    assert (gripper.joint_names, gripper.travel_per_m) == (("knuckle",), approx(-10))
    assert (main.kind, main.latency_s, main.intrinsics.fy) == ("camera", 0.05, 31)
    assert (wrist.parent, wrist.root.frame) == ("tool", "zed_link")
    assert (gel.kind, gel.required, gel.stored_size) == ("tactile", False, (16, 16))
    assert (rig.limits.force_n, rig.limits.workspace_min_m) == (18, (0.3, -0.2, 0.01))
    assert (rig.max_steps("peg"), rig.task("peg").start_joints_rad[3]) == (120, -2.2)


def test_calibration_results_change_the_rig():
    rig = load_rig(STORED / "lab.yaml")
    wrist = rig.streams["wrist"]
    assert wrist.parent_T_camera.translation == approx((0.03, 0.001, -0.09))
    assert wrist.parent_T_camera.quaternion == approx((0, 0, 0.28, 0.96))
    assert (wrist.intrinsics.fx, wrist.intrinsics.fy) == (21, 22)
    assert wrist.calibrated["pose"].quality == {"held_out_error_mm": 0.4}
    assert (rig.streams["main"].latency_s, rig.step_delay_s) == (0.04, 0.12)
    assert in_force(STORED / "lab.yaml")[0].result.landmarks.edges == [(3, 4, 0.5)]


def test_calibration_samples_solve_to_the_same_pose(tmp_path):
    result = solve_folder(STORED / "samples", tmp_path).result
    assert (result.stream, result.parent) == ("wrist", "tool")
    assert result.parent_T_camera.translation == approx((0.03, -0.02, -0.09), abs=1e-5)
    assert result.parent_T_camera.quaternion == approx((0, 0, np.sin(0.25), np.cos(0.25)), abs=1e-5)


def test_an_episode_says_what_it_is(recorded):
    header, summary = recorded.header, recorded.summary
    assert (header.id, header.task, header.source) == ("a" * 32, "peg", "demonstration")
    assert (header.instruction, header.created.day) == ("insérer la goupille", 15)
    assert recorded.recorded_rig.arm == read_rig(STORED / "lab.yaml").arm
    assert (summary.complete, summary.steps, summary.gaps["tactile_left"]) == (True, 6, 1)
    assert summary.topics["/lab/main/image_raw"].messages == 12
    assert not recorded.is_recounted and not recorded.damage


def test_an_episodes_messages_align_into_the_same_steps(recorded):
    steps = list(recorded.steps())
    assert len(steps) == 6 and steps[0].applied is None
    for n, step in enumerate(steps):
        seen, s = step.observation, n / 10
        assert seen.time_ns == 1_800_000_000 * 10**9 + n * 10**8
        # `main` is stamped 50 ms late, and the state falls between two messages.
        assert seen.images["main"][0, 3].tolist() == [20 * n + 10, 24, 200]
        assert seen.images["wrist"][15, 31].tolist() == [20 * n, 248, 50]
        assert ("tactile_left" in seen.images) == (n != 3)
        assert seen.state.base_T_tool[:3, 3] == approx([0.5, 0.01 * s, 0.2 - 0.1 * s])
        assert seen.state.base_T_tool[:3, :3] == approx(np.diag([1, -1, -1]))
        assert seen.state.joints == approx(np.arange(7) / 10 + s)
        assert (seen.state.gripper_m, seen.state.wrench[2]) == approx((0.06 - 0.02 * s, n))
        if n:
            heights_m = [action.base_T_tool[2, 3] for action in (step.applied, step.requested)]
            assert heights_m == approx([0.2 - 0.1 * s, 0.19 - 0.1 * s])
            assert step.applied.gripper_m == approx(0.051 - 0.001 * n)


def test_an_episodes_tactile_reference(recorded):
    reference = episode_references(recorded)["tactile_left"]
    assert (reference.image[0, 0].tolist(), reference.threshold) == ([120, 140, 160], 9.5)
    *_, before, pressed = (s.observation.images.get("tactile_left") for s in recorded.steps())
    touched = contact_mask(pressed, reference)
    assert touched[9:].all() and not touched[:6].any()
    assert not contact_mask(before, reference).any()


def test_labels_overrule_the_episode(recorded):
    assert (recorded.summary.outcome, recorded.outcome) == ("failure", "success")
    rigs = recorded.recorded_rig, recorded.rig
    assert [rig.streams["wrist"].parent_T_camera.translation[0] for rig in rigs] == approx(
        [0.02, 0.03]
    )
    dreamt = Episode(STORED / "data" / "dreamt.mcap")
    assert (dreamt.summary.outcome, dreamt.outcome) == ("success", None)
    verdict = read_labels(dreamt.path).verdict
    assert (verdict.outcome, verdict.success_probability) == ("success", 0.75)


def test_an_imagined_episode_names_its_makers_and_its_start():
    header = Episode(STORED / "data" / "dreamt.mcap").header
    assert (header.source, header.parent, header.model) == ("imagined", "a" * 32, "model@0123")
    policy, start = header.policy, Start.model_validate(header.initial_state)
    assert (policy.identity, policy.executed_steps, policy.pause_steps) == ("4567", 8, 1)
    assert (start.task, start.seed, start.placements) == ("cuboid", 7, {"peg": (0.5, 0.1, 0.2)})


def test_an_export_comes_back_with_what_lerobot_has_no_place_for(tmp_path):
    (episode,) = map(Episode, import_episodes(STORED / "lerobot", tmp_path))
    last = list(episode.steps())[-1]
    assert (episode.header.task, episode.outcome, episode.summary.steps) == ("peg", "success", 6)
    assert episode.rig.streams["wrist"].intrinsics.fx == 21
    assert last.requested.base_T_tool[2, 3] == approx(0.14, abs=1e-12)
    assert last.observation.images["wrist"][8, 16] == approx([100, 128, 50], abs=12)


def test_a_fitted_look():
    look = load_look(str(STORED / "look.npz"))
    assert (look.smoothing_m, look.marker_pitch_m) == (0.0007, 0.004)
    assert look.background[1, 1].tolist() == [120, 140, 160]
    assert look.shading[1, 2].tolist() == [30, 31, 32]
