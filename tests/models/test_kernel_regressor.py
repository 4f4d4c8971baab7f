"""KernelRegressor: its predictions and its intervals, on tables whose truth is known."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

import ihc_jax as ihc


def fit(X, y, sample_weight=None, **options):
    return ihc.KernelRegressor(**options).fit(X, y, sample_weight)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def houses(n, seed=0):
    """Return a raw table, skewed prices, and each row's true mean price."""
    rng = np.random.default_rng(seed)
    area, town, age = rng.lognormal(4.5, 0.5, n), rng.integers(0, 3, n), rng.uniform(0, 90, n)
    unknown = rng.random(n) < 0.1
    mean = 2000 * area * np.array([1, 1.5, 3])[town] * np.exp(-np.where(unknown, 120, age) / 200)
    columns = {
        "area": area,
        "town": np.array(["north", "south", "east"])[town],
        "age": np.where(unknown, np.nan, age),
        "noise": rng.normal(size=n),
    }
    return pd.DataFrame(columns), mean * rng.lognormal(-0.005, 0.1, n), mean


@pytest.fixture(scope="module")
def market():
    X, y, _ = houses(700)
    return X, y, fit(X, y), houses(40, seed=1)[0]


@parametrize_with_checks([ihc.KernelRegressor(), ihc.PreparedRegressor(ihc.KNNRegressor())])
@pytest.mark.first_is_quick
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_skewed_prices_are_predicted_nearly_as_well_as_by_the_truth(market):
    _, y, model, _ = market
    queries, prices, mean = houses(3000, seed=2)
    found = model.predict(queries)
    assert rmse(found, prices) < 1.3 * rmse(mean, prices)
    assert abs(found.mean() / prices.mean() - 1) < 0.015  # A bare logarithm would fall short.
    assert_allclose(rmse(model.loo_predictions_ / y, 1), rmse(found / prices, 1), rtol=0.15)
    area, town, age, noise = model.feature_weights_
    assert min(area, town, age) > 2 * noise


def test_a_line_through_many_columns_is_found(rng, dtype):
    X, slopes = rng.normal(size=(1400, 30)).astype(dtype), rng.normal(size=30)
    y = (X @ slopes + rng.normal(size=1400)).astype(dtype)
    found = fit(X[:400], y[:400]).predict(X[400:])
    assert found.dtype == dtype and rmse(found, y[400:]) < 1.3


def test_pure_noise_gets_the_mean(rng):
    X, y = rng.normal(size=(1200, 20)), rng.normal(size=1200)
    model = fit(X[:200], y[:200])
    assert rmse(model.predict(X[200:]), y[200:]) < 1.05 * y[200:].std()


@pytest.mark.parametrize(("n", "most"), [(1000, None), (4000, None), (1000, 100)])
def test_intervals_cover_and_follow_noise_that_the_mean_does_not_show(rng, n, most):
    X = rng.uniform(-2, 2, (n + 4000, 3))
    spread = np.where(X[:, 1] > 0, 1, 0.2)
    y = np.sin(2 * X[:, 0]) + spread * rng.normal(size=len(X))
    model, noisy = fit(X[:n], y[:n], max_centers=most), spread[n:] == 1
    for coverage in 0.5, 0.9, 0.98:
        lower, upper = model.predict_interval(X[n:], coverage)
        inside = (lower <= y[n:]) & (y[n:] <= upper)
        assert abs(inside.mean() - coverage) < 3.5 * np.sqrt(coverage * (1 - coverage) / 800)
        assert abs(inside[noisy].mean() - inside[~noisy].mean()) < 0.12
        assert 3.5 < (upper - lower)[noisy].mean() / (upper - lower)[~noisy].mean() < 6


def test_intervals_cover_where_a_few_rows_recur(rng):
    X = rng.integers(0, 2, (4000, 2))
    y = 5 * X[:, 0] + (1 + 3 * X[:, 1]) * rng.normal(size=4000)
    lower, upper = fit(X[:1500], y[:1500]).predict_interval(X[1500:])
    assert abs(((lower <= y[1500:]) & (y[1500:] <= upper)).mean() - 0.9) < 0.03


def test_intervals_lean_with_the_errors_hold_the_prediction_and_stop_at_zero(rng):
    X = rng.uniform(size=(600, 2))
    model = fit(X, rng.exponential(0.1 + X[:, 0]) ** 2)
    middle = model.predict(X)
    narrow, wide = model.predict_interval(X, 0.1), model.predict_interval(X, 0.95)
    assert (np.diff([wide[0], narrow[0], middle, narrow[1], wide[1]], axis=0) >= 0).all()
    assert (wide[0] >= np.minimum(middle, 0)).all() and (wide[1] - middle > middle - wide[0]).all()


def test_too_few_rows_to_show_a_coverage_give_infinite_ends(rng):
    X, y = rng.normal(size=(19, 1)), rng.normal(size=19)
    assert np.isfinite(fit(X, y).predict_interval(X)).all()
    assert np.isinf(fit(X[:18], y[:18]).predict_interval(X)).all()


def test_several_targets_have_their_own_units_and_intervals(rng):
    X = rng.uniform(-2, 2, (1500, 2))
    truth = np.c_[np.sin(X[:, 0]), 1e6 * X[:, 1] ** 2, np.full(1500, 7)]
    y = truth + [0.1, 3e5, 0] * rng.normal(size=truth.shape)
    model = fit(X[:500], y[:500])
    assert (abs(model.predict(X[500:]) - truth[500:]).mean(axis=0) < [0.04, 1e5, 1e-9]).all()
    lower, upper = model.predict_interval(X[500:])
    assert_allclose(((lower <= y[500:]) & (y[500:] <= upper)).mean(0), [0.9, 0.9, 1], atol=0.05)
    assert {"prediction_2", "target_0"} < {*model.explain(X[:2])}
    assert fit(X[:30], y[:30, :1]).predict_interval(X[:4])[0].shape == (4, 1)


def test_order_units_and_batches_decide_nothing(market, rng):
    X, y, model, queries = market
    order = rng.permutation(len(y))

    def answers(model, table):
        return np.stack([model.predict(table), *model.predict_interval(table)])

    def changed(table):
        return table.assign(area=table["area"] * 2.0**600).iloc[:, ::-1]

    expected = answers(model, queries)
    other = fit(changed(X).iloc[order], y[order] * 2.0**-900)
    assert_allclose(answers(other, changed(queries)) * 2.0**900, expected, rtol=1e-6)
    assert_allclose(answers(model, queries[3:4]), expected[:, 3:4], rtol=1e-9)
    assert_array_equal(answers(pickle.loads(pickle.dumps(model)), queries), expected)


def test_weights_count_by_their_ratios_and_zero_is_absence(market):
    X, y, model, queries = market
    more, prices = pd.concat([queries, X]), np.r_[np.full(len(queries), -1e12), y]
    weighted = fit(more, prices, np.r_[np.zeros(len(queries)), np.full(len(y), 0.003)])
    assert_allclose(weighted.predict_interval(queries), model.predict_interval(queries), rtol=1e-6)
    assert np.isnan(weighted.loo_predictions_[:40]).all()
    twice = fit(pd.concat([X, X]), np.r_[y, 3 * y], np.repeat([3, 1], len(y)))
    assert_allclose(twice.predict(queries).mean(), 1.5 * model.predict(queries).mean(), rtol=0.03)


def test_explain_names_like_rows(market):
    X, y, model, queries = market
    told = model.explain(queries.set_axis(queries.index + 1000), k=2, details=True)
    assert told.index.equals((queries.index + 1000).repeat(2))
    assert_array_equal(told["prediction"][::2], model.predict(queries))
    assert_array_equal(told["target"], y[told["row_name"]])
    assert (X["town"].to_numpy()[told["index"][::2]] == queries["town"]).mean() > 0.9
    assert_allclose(model.explain(queries[:1], k=1000)["weight"].sum(), 1, atol=0.05)


@pytest.mark.parametrize(
    ("X", "y", "expected"),
    [
        ([[1]], [3], [3]),
        ([[1], [2]], [0, 0], [0, 0]),
        ([[1], [1], [1]], [1, 2, 6], [3, 3, 3]),
        ([[np.nan], [np.nan]], [-1e300, 3e300], [1e300, 1e300]),
    ],
)
def test_the_smallest_tables(X, y, expected):
    model = fit(X, y)
    assert_allclose(model.predict(X), expected, rtol=0.01)
    assert not np.isnan(model.predict_interval(X, 0.2)).any()


def test_a_new_length_compiles_nothing_and_no_setting_changes(market, compilations):
    fit(*houses(1100, seed=4)[:2]).predict_interval(market[3])
    assert not compilations and not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("y", "words"), [([1, np.nan], "NaN"), (["a", "b"], "y "), ([1, 2, 3], "inconsistent")]
)
def test_a_bad_target_is_named(y, words):
    with pytest.raises(ValueError, match=words):
        fit([[0], [1]], y)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "most"])
def test_a_bad_coverage_is_named(market, coverage):
    with pytest.raises(ValueError, match="coverage must be between"):
        market[2].predict_interval(market[3], coverage)
