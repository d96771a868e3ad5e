import numpy as np
import pytest

from twin_rigs import TASKS, lift, twin_rig
from vitac_bringup.twin.look_fitting import fit_look
from vitac_bringup.twin.touch import GEL_N_PER_M3, indentation
from vitac_bringup.twin.twin import Twin
from vitac_wm.episodes.contact import Reference, contact_mask
from vitac_wm.geometry import poses
from vitac_wm.geometry.actions import Action

LEFT = "tactile_left"


def sensor_twin(task="cuboid", size=(48, 64), **options):
    return Twin(twin_rig(tactile_left={"size": size, "options": options}), task)


def touched(twin, image):
    return contact_mask(image, Reference.measure(twin.untouched_frames(LEFT)))


@pytest.mark.parametrize("force_n", [0.5, 5, 20])
def test_the_indentation_carries_the_force(force_n):
    x, y = np.indices((80, 80)) * 2.5e-4 - 0.01
    pressed = indentation(((x * x + y * y) / 0.1).astype(np.float32), force_n, 2.5e-4**2)
    assert pressed.sum() * 2.5e-4**2 * GEL_N_PER_M3 == pytest.approx(force_n, rel=0.02)


@pytest.mark.parametrize("look", ["xense", "gelsight"])
@pytest.mark.parametrize("task", TASKS)
def test_contact_shows_only_while_holding(task, look):
    twin = sensor_twin(task, look=look)
    assert not touched(twin, twin.reset(0).images[LEFT]).any()
    assert 0.25 < touched(twin, lift(twin).observation.images[LEFT]).mean() < 0.9


def test_the_imprint_shows_the_offset_in_the_hand():
    twin, seen_mm, true_mm = sensor_twin(), [], []
    for seed in range(6):
        columns = np.flatnonzero(touched(twin, lift(twin, seed).observation.images[LEFT])[32])
        seen_mm.append((columns.mean() - 23.5) * 0.5)
        true_mm.append((poses.invert(twin.sites()["left_gel"]) @ twin.sites()["grip"])[0, 3] * 1000)
    assert np.ptp(true_mm) > 3
    assert np.allclose(seen_mm, true_mm, atol=0.8)


@pytest.mark.parametrize(
    "turns, size, expected", [(0, (192, 256), (0, -1)), (1, (256, 192), (-1, 0))]
)
def test_pressing_down_drags_the_markers_up_the_finger(turns, size, expected):
    twin = sensor_twin(size=size, noise=0, quarter_turns=turns)
    held = lift(twin)
    down = Action(poses.from_rpy((0, 0, -0.048)) @ held.applied.base_T_tool, 0.0)
    pressing = twin.execute([down] * 15, 15)[-1]

    def marker_near_the_middle(step):
        cell = step.observation.images[LEFT][96:128, 96:128].sum(-1)
        return np.argwhere(cell < 0.6 * cell.max()).mean(0)[::-1]

    shift = marker_near_the_middle(pressing) - marker_near_the_middle(held)
    assert shift @ expected > 0.9 * np.linalg.norm(shift) > 2


def test_a_look_fitted_to_real_presses_halves_the_error_and_serves_the_twin(real_data, tmp_path):
    pack = np.load(real_data / "taxim_calibration" / "dataPack_small.npz")
    fitted = fit_look(pack["f0"][..., ::-1], list(pack["imgs"][..., ::-1]), 0.004, 160 * 0.1245e-3)
    assert fitted.error < fitted.background_error / 2
    fitted.look.save(tmp_path / "lab.npz")
    twin = sensor_twin(size=(160, 120), look=str(tmp_path / "lab.npz"), quarter_turns=1, noise=0)
    assert np.array_equal(twin.reset(0).images[LEFT], pack["f0"][..., ::-1])
    assert touched(twin, lift(twin).observation.images[LEFT]).mean() > 0.1


def test_a_stray_depth_pixel_does_not_lift_a_flat_press():
    gaps = np.full((80, 100), -0.0002, np.float32)
    clean = indentation(gaps, 20.0, 0.00025**2)
    gaps[0, :2] = -0.002
    assert indentation(gaps, 20.0, 0.00025**2)[40, 50] == pytest.approx(clean[40, 50], rel=0.01)
