import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from touch_samples import SIZE, gel, gelsight_mini, taxim
from vitac_wm.episodes import Episode, EpisodeWriter, Header, Observation, Step, write_episode
from vitac_wm.episodes.contact import (
    Reference,
    ReferenceTracker,
    contact_mask,
    episode_references,
    find_reference,
    reference_attachments,
)
from vitac_wm.episodes.contact.storage import INDEX
from vitac_wm.episodes.steps import StepCodec
from vitac_wm.errors import VitacError
from vitac_wm.geometry.actions import Action, RobotState
from vitac_wm.geometry.images import fit_image
from vitac_wm.rig import standard_rig

RIG = standard_rig("sample", 15, {"tactile_left": SIZE})
HEADER = Header(rig=RIG, task="press", source="demonstration")
OPEN_M, SHUT_M = 0.085, 0.03


def phases(*parts):
    """Frames and widths from (steps, width, the gel's settings) triples."""
    rng = np.random.default_rng(1)
    pairs = [(gel(rng=rng, **look), width) for steps, width, look in parts for _ in range(steps)]
    return [frame for frame, _ in pairs], [width for _, width in pairs]


def observations(frames, widths):
    return [
        Observation({"tactile_left": frame}, RobotState(np.eye(4), width))
        for frame, width in zip(frames, widths, strict=True)
    ]


def assert_is_untouched_gel(reference, light=0):
    assert not contact_mask(gel(light=light), reference).any()
    assert contact_mask(gel(60, light=light), reference)[26:38, 18:30].mean() > 0.9


@pytest.mark.parametrize("size", [(160, 120), (64, 48), (320, 240)])
def test_every_taxim_press_is_found_and_little_else(real_data, size):
    untouched, presses, radii = taxim(real_data)
    reference = Reference.measure(untouched, presses).fit(size)
    masks = contact_mask(np.array([fit_image(press, size) for press in presses]), reference)
    assert len(masks) == 49
    for mask, away in zip(masks, (fit_image(r, size) for r in radii), strict=True):
        assert mask[away < 1].mean() > 0.5
        assert mask[away > 2].mean() < 0.02
    assert not contact_mask(fit_image(untouched, size), reference).any()


def test_every_gelsight_mini_press_is_found(real_data):
    untouched, presses = gelsight_mini(real_data)
    shares = contact_mask(presses, Reference.measure(untouched, presses)).mean(axis=(1, 2))
    assert len(shares) == 67
    assert shares.min() > 0.02 and shares.max() < 0.2


def test_drift_during_a_grasp_is_allowed_for(real_data):
    untouched, presses, radii = taxim(real_data)
    reference = find_reference([untouched, *presses], [OPEN_M] + [SHUT_M] * 49, RIG)
    masks = contact_mask(presses, reference)
    assert masks[radii > 2].mean() < 0.02
    assert all(mask[away < 1].mean() > 0.4 for mask, away in zip(masks, radii, strict=True))


@given(
    st.floats(0, 15), st.sampled_from([SIZE, (24, 32), (32, 32), (144, 192)]), st.integers(0, 99)
)
def test_noise_is_no_contact_at_any_size(noise, size, seed):
    rng = np.random.default_rng(seed)
    frames = [gel(noise=noise, rng=rng) for _ in range(6)]
    reference = Reference.measure(frames[:5]).fit(size)
    assert contact_mask(fit_image(frames[5], size), reference).mean() < 0.002


@pytest.mark.parametrize("rows", range(30, 65, 2))
def test_a_broad_flat_contact_is_not_taken_for_drift(rows):
    pressed = gel().astype(float)
    pressed[:rows] += 12
    pressed[:3] += 30
    reference = Reference.measure(gel(rng=np.random.default_rng(1)), [pressed])
    assert contact_mask(pressed, reference)[: rows - 1].all()


def test_batches_and_floats_give_the_same_masks():
    reference = Reference.measure(gel())
    frames = np.array([[gel(depth, (x, 30)) for depth in (0, 30, 60)] for x in (15, 30)])
    masks = contact_mask(frames.astype(np.float64), reference)
    assert masks.shape == (2, 3, 64, 48) and masks.dtype == bool
    assert (masks[1, 2] == contact_mask(frames[1, 2], reference)).all()
    assert masks.any(axis=(2, 3)).tolist() == [[False, True, True]] * 2
    with pytest.raises(VitacError, match="fit"):
        contact_mask(frames[..., :40, :], reference)


PRESSED = {"depth": 60}
STORIES = {
    "grasps": [(1, OPEN_M, {}), (40, SHUT_M, PRESSED)],
    "starts holding": [(40, SHUT_M, PRESSED), (2, OPEN_M, {})],
    "starts holding a wide object": [(40, 0.08, PRESSED), (5, OPEN_M, {})],
    "grasps a wide object": [(5, OPEN_M, {}), (90, 0.08, PRESSED)],
    "grasps a wide flat object": [(5, OPEN_M, {}), (90, 0.08, {"light": -20})],
    "is pressed while open": [(7, OPEN_M, {}), (90, OPEN_M, PRESSED)],
    "is pressed while opening further": [(7, 0.075, {}), (90, OPEN_M, PRESSED)],
    "starts pressed while open": [(90, OPEN_M, PRESSED), (30, OPEN_M, {})],
    "is pressed slowly": [(10, OPEN_M, {"depth": depth}) for depth in range(60)],
    "loses the gripper's state": [(5, OPEN_M, {}), (40, np.nan, PRESSED)],
}


@pytest.mark.parametrize("story", STORIES)
def test_the_reference_is_the_untouched_gel(story):
    assert_is_untouched_gel(find_reference(*phases(*STORIES[story]), RIG))


def test_the_reference_follows_drift_while_open():
    frames, widths = phases(*((20, OPEN_M, {"light": step / 2}) for step in range(41)))
    assert_is_untouched_gel(find_reference(frames, widths, RIG), light=20)


def test_the_threshold_covers_drift_across_an_episode():
    story = (10, OPEN_M, {}), (30, SHUT_M, PRESSED), (30, OPEN_M, {"light": 6})
    reference = find_reference(*phases(*story), RIG)
    assert_is_untouched_gel(reference, light=0)
    assert_is_untouched_gel(reference, light=6)


def test_a_tracker_serves_an_episode_that_starts_with_an_object_in_hand(tmp_path):
    tracker = ReferenceTracker(RIG)
    seen = observations(*phases((10, OPEN_M, {}), (40, SHUT_M, PRESSED)))
    for observation in seen:
        tracker.add(observation)
    with EpisodeWriter(tmp_path, HEADER) as writer:
        tracker.attach(writer)
        for message in StepCodec(RIG).encode_observation(seen[-1], 10**9):
            writer.write(message)
        stored = episode_references(Episode(writer.finish(None)))["tactile_left"]
    live = tracker.references["tactile_left"]
    assert (stored.image == live.image).all()
    assert (stored.threshold, stored.smoothing_px) == (live.threshold, live.smoothing_px)
    assert_is_untouched_gel(stored)


def test_an_episode_without_references_uses_its_own_frames(tmp_path):
    steps = map(Step, observations(*phases(*STORIES["starts holding"])))
    episode = Episode(write_episode(tmp_path, HEADER, steps))
    assert_is_untouched_gel(episode_references(episode)["tactile_left"])


def test_with_no_untouched_frame_contact_is_said_to_be_unknown(tmp_path, capsys):
    steps = map(Step, observations(*phases((9, SHUT_M, PRESSED))))
    assert episode_references(Episode(write_episode(tmp_path, HEADER, steps))) == {
        "tactile_left": None
    }
    assert "contact is unknown for tactile_left" in capsys.readouterr().err


def test_a_wide_object_that_is_squeezed_throughout_is_no_reference(tmp_path):
    squeeze = Action(np.eye(4), 0.0)
    seen = observations(*phases((20, 0.08, PRESSED)))
    episode = Episode(write_episode(tmp_path, HEADER, [Step(o, squeeze, squeeze) for o in seen]))
    assert episode_references(episode) == {"tactile_left": None}


def test_references_from_a_newer_version_are_refused(tmp_path):
    files = reference_attachments({"tactile_left": Reference.measure(gel())})
    files[INDEX] = json.dumps({"version": 2}).encode()
    steps = map(Step, observations(*phases((3, OPEN_M, {}))))
    with pytest.raises(VitacError, match="newer"):
        episode_references(Episode(write_episode(tmp_path, HEADER, steps, attachments=files)))
