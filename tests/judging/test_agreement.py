import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from vitac_wm.evaluation.agreement import (
    Trial,
    compare_pairs,
    majority,
    mmrv,
    rank_figures,
    share_with_interval,
    summarise,
)

WORDS = {"S": "success", "F": "failure", "?": None}


def trials(real, *rollouts):
    columns = zip(real, *rollouts, strict=True)
    return [Trial(WORDS[truth], [WORDS[vote] for vote in votes]) for truth, *votes in columns]


def test_the_published_u_block_table():
    found = summarise(trials("SSSSSFSFSS", "SSSFSFFFSS", "FSSSSFFFSS", "SSFSSFFFSS"))
    names = "real_rate", "imagined_rate", "agreement", "false_successes", "false_failures", "gap"
    assert [found[name] for name in names] == pytest.approx([0.8, 0.7, 0.9, 0, 0.1, -0.1])


def test_the_published_rates_have_a_mean_gap_of_ten_points():
    rates = {"a": (4, 3), "b": (8, 6), "c": (8, 7), "d": (7, 7)}
    pairs = [(t, trials(*(("S" * n).ljust(10, "F") for n in of))) for t, of in rates.items()]
    found = compare_pairs(pairs)
    assert found["mean_gap"] == pytest.approx(0.1)
    assert found["pearson"] == pytest.approx(stats.pearsonr(*zip(*rates.values(), strict=True))[0])
    assert found["mmrv"] is None  # one policy has no rival
    low, high = found["intervals"]["mean_gap"]
    assert low < 0.1 < high


def test_starts_without_an_outcome_count_only_as_imagined():
    found = summarise(trials("SF??", "SSSF"))
    assert (found["imagined_rate"], found["real_rate"], found["false_successes"]) == (
        0.75,
        0.5,
        0.5,
    )
    assert summarise(trials("??", "SF"))["agreement"] is None


def test_each_pair_has_its_own_usual_outcome():
    found = summarise(trials("SSSF", "FFFF"), trials("FFFS", "FFFF"))
    assert found["usual_outcome_agreement"] == 0.75


def test_a_tie_is_a_failure():
    assert majority(["success", "failure"]) == "failure"


def test_ten_of_ten_is_not_certainty():
    assert share_with_interval([True] * 10)[1] == pytest.approx((0.722, 1), abs=1e-3)


@pytest.mark.parametrize(
    ("imagined", "expected"), [((0.5, 0.5), 0.3), ((0.8, 0.2), 0.6), ((0, 1), 0)]
)
def test_mmrv(imagined, expected):
    assert mmrv(imagined, (0.2, 0.8)) == pytest.approx(expected)


def test_policies_compete_only_within_a_task():
    real, imagined = np.array([0.1, 0.2, 0.8, 0.9]), np.array([0.8, 0.9, 0.1, 0.2])
    found = rank_figures(imagined, real, ["a", "a", "b", "b"])
    assert found["mmrv"] == 0
    assert found["spearman"] == pytest.approx(stats.spearmanr(imagined, real)[0])


@given(st.lists(st.integers(0, 20), min_size=2, max_size=8))
def test_an_evaluator_that_keeps_the_order_violates_nothing(counts):
    real = np.array(counts) / 20
    assert mmrv(real**2, real) == 0
    assert mmrv(-real, real) == pytest.approx(np.abs(real[:, None] - real).max(axis=1).mean())
