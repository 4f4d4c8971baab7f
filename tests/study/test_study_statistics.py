"""The study's tests and intervals, against enumeration, SciPy and worked examples."""

import itertools

import numpy as np
import pytest
from scipy import stats

from ihc_jax.study import corrected_t, signed_rank
from ihc_jax.study.statistics import holm

ALTERNATIVES = ["two-sided", "greater", "less"]


@pytest.mark.parametrize("alternative", ALTERNATIVES)
@pytest.mark.parametrize("n", [1, 6, 15, 40])
def test_signed_rank_equals_scipys_exact_test(n, alternative, rng):
    differences = rng.normal(0.4, 1, n)
    expected = stats.wilcoxon(differences, alternative=alternative, method="exact").pvalue
    assert signed_rank(differences, alternative=alternative).p_value == pytest.approx(expected)


def test_signed_rank_is_exact_with_ties_and_zeros():
    ranks = np.array([2, 2, 2, 4.5, 4.5, 6, 7])
    sums = np.array(list(itertools.product([0, 1], repeat=7))) @ ranks
    result = signed_rank([0, 1, -1, 1, 2, 2, -3, 0, 4], alternative="greater")
    assert result == pytest.approx((6 / 9, 5, 2, (20 - 8) / 28, np.mean(sums >= 20)))


def test_rounding_errors_are_neither_wins_nor_ranks():
    noisy = signed_rank([0.1 + 0.2 - 0.3, 0.1 + 0.2, -0.3, 0.5])
    assert noisy == pytest.approx(signed_rank([0, 0.3, -0.3, 0.5]))


@pytest.mark.parametrize("alternative", ALTERNATIVES)
def test_no_difference_is_no_evidence(alternative):
    assert signed_rank([0, 0, 0], alternative=alternative) == (0, 0, 0, 0, 1)
    assert corrected_t([0, 0, 0], alternative=alternative) == (0, 0, 0, 1)


def test_a_difference_without_spread_is_certain():
    assert corrected_t([0.5, 0.5]) == (0.5, 0.5, 0.5, 0)
    assert corrected_t([0.5, 0.5], alternative="less").p_value == 1


@pytest.mark.parametrize("alternative", ALTERNATIVES)
@pytest.mark.parametrize("ratio", [0, 1 / 9, 0.25])
def test_corrected_t_is_the_t_test_with_a_wider_spread(ratio, alternative, rng):
    scores = rng.normal(0.01, 0.02, 150)
    widened = scores.mean() + (scores - scores.mean()) * np.sqrt(1 + 150 * ratio)
    interval = stats.ttest_1samp(widened, 0).confidence_interval(0.9)
    p_value = stats.ttest_1samp(widened, 0, alternative=alternative).pvalue
    result = corrected_t(scores, test_ratio=ratio, confidence=0.9, alternative=alternative)
    assert result == pytest.approx((scores.mean(), *interval, p_value))


def test_holm_rejects_what_the_stepwise_procedure_does(rng):
    p_values = rng.uniform(0, 0.3, 12) ** 2
    for level in (0.01, 0.05, 0.2):
        steps = enumerate(np.argsort(p_values))
        rejected = itertools.takewhile(lambda s, a=level: p_values[s[1]] <= a / (12 - s[0]), steps)
        assert set(np.flatnonzero(holm(p_values) <= level)) == {i for _, i in rejected}
    assert holm([0.9, 0.01, 0.6, 0.01]).tolist() == [1, 0.04, 1, 0.04]
    assert holm([]).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: signed_rank([]), "at least 1"),
        (lambda: signed_rank([[1, 2]]), "flat list"),
        (lambda: signed_rank([1, np.nan]), "nan at position 1"),
        (lambda: signed_rank(["a"]), "real numbers"),
        (lambda: signed_rank([1], alternative="more"), "alternative must be one of"),
        (lambda: corrected_t([1]), "at least 2"),
        (lambda: corrected_t([1, 2], test_ratio=-1), "test_ratio"),
        (lambda: corrected_t([1, 2], confidence=95), "between 0 and 1"),
        (lambda: holm([0.1, 2]), "from 0 to 1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
