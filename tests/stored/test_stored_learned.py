"""A checkpoint and a policy of release 0.1, which every later one must run to the same outputs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from stored_outputs import OUTPUTS
from vitac_wm.imagination.judge import load_judge
from vitac_wm.imagination.surprise import read_thresholds
from vitac_wm.model.config import read_config
from vitac_wm.policies.act.config import read_policy_config

STORED = Path(__file__).with_name("0.1")


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    shutil.unpack_archive(STORED / "learned.zip", folder)
    return folder


def test_they_say_what_they_are(learned):
    model, judge = read_config(learned / "model"), load_judge(learned / "model").config
    assert (model.rate_hz, model.streams["wrist"].size) == (10, (32, 16))
    assert (model.design.planes_m, model.design.layout) == ((0, 0.05), ("cap", "peg"))
    assert (model.trained_on, model.reconstruction_db) == (["a" * 32], {"main": 31.5})
    assert (judge.threshold, judge.limits) == (0.7, {"unfamiliar:main": 9})
    assert judge.held_out["real"].accuracy == 0.875
    assert read_thresholds(learned / "model").episodes == 12
    policy = read_policy_config(learned / "policy")
    assert (policy.executed_steps, policy.controller.stiffness[0]) == (8, 900)
    assert [skill.tasks for skill in policy.skills] == [["cap"], ["peg"]]


@pytest.mark.parametrize("outputs", OUTPUTS)
def test_their_outputs_are_as_they_were(learned, outputs):
    with np.load(learned / f"{outputs.__name__}.npz") as then:
        now = outputs(learned, STORED)
        assert now.keys() == set(then)
        for name, expected in then.items():
            rounding = 1 if expected.dtype == np.uint8 else 0.002
            found = np.asarray(now[name], float)
            np.testing.assert_allclose(found, expected, 1e-5, rounding, False, err_msg=name)
