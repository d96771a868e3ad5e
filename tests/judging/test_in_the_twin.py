"""With the shipped model, judge and policy."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from vitac_bringup.twin.simulate import simulate
from vitac_wm.episodes import Episode, write_episode
from vitac_wm.imagination.judge import load_judge
from vitac_wm.imagination.judge.fitting import fit_judge
from vitac_wm.imagination.judge.storage import save_judge
from vitac_wm.model.config import checkpoint_folder

SEED = 510_000


def simulated(task, count, folder, seed=SEED, **options):
    return list(map(Episode, simulate(task, count, folder, seed=seed, workers=1, **options).paths))


def changed(steps, change):
    return [replace(step, observation=change(step.observation)) for step in steps]


@pytest.fixture(scope="module")
def insertion(tmp_path_factory):
    (episode,) = simulated("cuboid", 1, tmp_path_factory.mktemp("cuboid"))
    return list(episode.steps())


def test_the_shipped_judge_knows_a_success_from_an_unfinished_one(insertion):
    judge = load_judge("pretrained")
    assert judge.verdict(insertion, "cuboid").outcome == "success"
    unfinished = judge.verdict(insertion[:-22], "cuboid")
    assert (unfinished.outcome, unfinished.plausible) == ("failure", True)


def untouched(seen, first):
    gels = {role: image for role, image in first.images.items() if role.startswith("tactile")}
    return replace(seen, images=seen.images | gels)


def opened(seen, first):
    return replace(seen, state=replace(seen.state, gripper_m=first.state.gripper_m))


def without_the_piece(seen, first):
    def painted(image):
        is_red = image[..., 0] > 2 * image[..., 1:].max(axis=2).astype(int)
        return np.where(is_red[..., None], np.median(image, (0, 1)).astype(np.uint8), image)

    return replace(
        seen, images=seen.images | {r: painted(seen.images[r]) for r in ("main", "wrist")}
    )


def smeared(seen, first):
    return replace(seen, images=seen.images | {"main": cv2.blur(seen.images["main"], (21, 21))})


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (untouched, "touch disagree|touch and the gripper disagree"),
        (opened, "the gripper disagree"),
        (without_the_piece, "an object vanishes"),
        (smeared, "main looks like nothing in training"),
    ],
)
def test_what_cannot_have_happened_is_rejected(insertion, fault, reason):
    late = changed(insertion[-30:], lambda seen: fault(seen, insertion[0].observation))
    verdict = load_judge("pretrained").verdict(insertion[:-30] + late, "cuboid")
    assert (verdict.outcome, verdict.plausible) == ("failure", False)
    assert any(part in verdict.reason for part in reason.split("|"))


def with_a_hand(seen):
    pictures = {role: seen.images[role].copy() for role in ("main", "wrist")}
    for picture in pictures.values():
        cv2.ellipse(picture, (84, 16), (22, 13), 0, 0, 360, (235, 175, 150), -1)
    return replace(seen, images=seen.images | pictures)


def visited(steps):
    """The hand comes while the arm still moves, and stays for two seconds more."""
    return steps[:-6] + changed(steps[-6:] + steps[-1:] * 30, with_a_hand)


@pytest.mark.long
def test_a_hand_and_a_long_wait_after_each_success_teach_nothing(tmp_path):
    for episode in simulated("cucumber", 60, tmp_path / "plain", failures=0.5):
        steps = list(episode.steps())
        steps = visited(steps) if episode.outcome == "success" else steps
        write_episode(tmp_path / "telling", episode.header, steps, episode.outcome)
    judge = load_judge(fit_judge("pretrained", [tmp_path / "telling"], out=tmp_path / "model")[0])
    right = []
    for episode in simulated("cucumber", 20, tmp_path / "test", SEED + 1000, failures=0.5):
        steps, succeeded = list(episode.steps()), episode.outcome == "success"
        verdict = judge.verdict(steps if succeeded else visited(steps), "cucumber")
        right.append((verdict.success_probability >= judge.config.threshold) == succeeded)
    assert np.mean(right) >= 0.9


@pytest.mark.long
def test_rounds_test_themselves_and_resume(tmp_path, vitac):
    simulated("cucumber", 2, tmp_path / "demos")
    # A judge that keeps every dream: this is about the rounds, and not the model.
    model = shutil.copytree(checkpoint_folder("pretrained"), tmp_path / "model")
    judge = load_judge(model)
    judge.config.threshold, judge.config.limits = 0, {}
    save_judge(judge, model)
    command = "improve", model, "pretrained", "--data", tmp_path / "demos", "--json"
    options = "--out", tmp_path / "rounds", "--rounds", 1, "--steps", 5, "--test-trials", 2
    first = vitac(*command, *options, "--workers", 1).stdout
    assert [one["trials"] for one in json.loads(first)["rounds"]] == [2, 2]
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "rounds").rglob("*.*")}
    assert vitac(*command, *options, "--workers", 1).stdout == first
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "rounds").rglob("*.*")} == files
