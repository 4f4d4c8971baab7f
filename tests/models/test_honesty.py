"""Confidence stays near accuracy, and coverage near its level, whatever a table is made of."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

import ihc_jax as ihc
from ihc_jax.cli import main

KINDS = ["groups", "copies", "weights", "few values", "rare classes and outliers"]


def table(kind, seed, new=False):
    """Return rows, a number for each of which half is noise, and any arguments of ``fit``."""
    rng = np.random.default_rng([seed, new])
    n = 1500 if new else 80 if kind == "groups" else 250
    X, noise, options = rng.normal(size=(n, 4)), rng.normal(size=n), {}
    if kind == "few values":  # New rows repeat old ones, whose noise they share in part.
        X = rng.integers(-2, 2, (n, 4)).astype(float)
        noise = 0.7 * noise + np.sin(X @ [1e3, 2e3, 7e3, 3e4])
    y = X[:, 0] + noise
    if kind in ("groups", "copies") and not new:
        source = np.repeat(np.arange(n), 6 if kind == "groups" else rng.integers(1, 4, n))
        X, y = X[source], y[source]
        if kind == "groups":
            X, options["groups"] = X + 0.02 * rng.normal(size=X.shape), source
    if kind == "weights":
        options["sample_weight"] = rng.choice([30, 100], n)
    if kind == "rare classes and outliers":
        X[rng.random(X.shape) < 0.005] *= 1000
        y[rng.random(n) < 0.01] = 999_999
    return X, y, options


def fitted(model, X, y, options):
    return clone(model).fit(
        X, y, **{k: v for k, v in options.items() if has_fit_parameter(model, k)}
    )


@pytest.mark.parametrize(
    "kind", [KINDS[0], *(pytest.param(k, marks=pytest.mark.slow) for k in KINDS[1:])]
)
@pytest.mark.parametrize(
    "model",
    [
        ihc.IHCClassifier(),
        ihc.IHCClassifier(capacity=150),
        ihc.IHCClassifierCV(["manhattan"], [0, 1]),
        ihc.KernelClassifier(),
        ihc.MetricEnsembleClassifier(["euclidean"], [0, 1], learned=["projected"]),
        ihc.PreparedClassifier(preparer=ihc.study.Preparer()),
        ihc.PrototypeClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_confidence_stays_near_accuracy(model, kind):
    gaps = []
    for seed in range(3):
        (X, y, options), (queries, truth, _) = table(kind, seed), table(kind, seed, new=True)
        y, truth = np.digitize(y, [0, 100]), np.digitize(truth, [0, 100])
        found = fitted(model, X, y, options)
        chances = found.predict_proba(queries)
        right = found.classes_[chances.argmax(axis=1)] == truth
        gaps.append(chances.max(axis=1).mean() - right.mean())
    assert abs(np.mean(gaps)) < 0.06, gaps


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.first_is_quick
def test_coverage_stays_near_its_level(kind):
    shares = []
    for seed in range(3):
        (X, y, options), (queries, truth, _) = table(kind, seed), table(kind, seed, new=True)
        lower, upper = fitted(ihc.PreparedRegressor(), X, y, options).predict_interval(queries)
        if "sample_weight" in options:
            lower, upper = ihc.KernelRegressor().fit(X, y, **options).predict_interval(queries)
        shares.append(np.mean((lower <= truth) & (truth <= upper)))
        assert np.median(upper - lower) < 6
    assert 0.86 < np.mean(shares) < 0.96, shares


@pytest.mark.parametrize("weight", [2, 100])
def test_equal_weights_change_nothing(weight, rng):
    X, y = rng.normal(size=(80, 3)), rng.normal(size=80)
    queries = np.vstack([X, X + 0.3])
    found = ihc.KernelRegressor().fit(X, y, np.full(80, weight)).predict_interval(queries)
    assert_allclose(found, ihc.KernelRegressor().fit(X, y).predict_interval(queries))


@pytest.mark.parametrize("kind", ["whole", "skewed", "one huge"])
@pytest.mark.first_is_quick
def test_uneven_weights_leave_intervals_finite_and_true_at_old_rows_and_new(kind, rng):
    X = rng.normal(size=(1200, 3))
    y, again = X[:, 0] + rng.normal(size=(2, 1200))
    weights = {
        "whole": rng.integers(1, 9, 200),
        "skewed": rng.lognormal(0, 1.5, 200),
        "one huge": np.r_[1000, np.ones(199)],
    }
    lower, upper = ihc.KernelRegressor().fit(X[:200], y[:200], weights[kind]).predict_interval(X)
    held = (lower <= again) & (again <= upper)
    assert min(held[:200].mean(), held[200:].mean()) > 0.8 and np.median(upper - lower) < 5


def test_whole_weights_do_not_make_noise_certain(rng):
    X, y, weights = rng.normal(size=(220, 3)), rng.integers(0, 2, 220), rng.choice([1, 10], 220)
    chances = ihc.KernelClassifier().fit(X, y, weights).predict_proba(rng.normal(size=(500, 3)))
    assert chances.max(axis=1).mean() < 0.62


def test_settings_that_were_each_measured_three_times(rng):
    held = []
    for _ in range(4):
        X = rng.normal(size=(520, 3))
        y = np.sin(3 * X).sum(axis=1)
        model = ihc.KernelRegressor().fit(
            X[:20].repeat(3, 0), y[:20].repeat(3) + 0.05 * rng.normal(size=60)
        )
        lower, upper = model.predict_interval(X)
        held.append(np.mean((lower <= y) & (y <= upper)))
        assert np.median((upper - lower)[:20]) < np.median((upper - lower)[20:]) / 5
    assert np.mean(held) > 0.85


@pytest.mark.parametrize(
    "model", [ihc.IHCClassifier(), ihc.MetricEnsembleClassifier(), ihc.KernelClassifier()], ids=str
)
def test_random_labels_that_are_written_twice(model, rng):
    X, y = rng.normal(size=(300, 4)), rng.integers(0, 2, 300)
    model = clone(model).fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert model.predict_proba(rng.normal(size=(500, 4))).max(axis=1).mean() < 0.6


@pytest.mark.parametrize("metric", ["manhattan", "seuclidean"])
def test_the_search_leaves_a_row_out_with_its_copies_as_a_refit_would(metric, rng):
    source = rng.integers(0, 30, 70)
    X, y = rng.normal(size=(30, 2))[source], (source + (rng.random(70) < 0.2)) % 3
    search = ihc.IHCClassifierCV([metric], [0, 1, 2]).fit(X, y)
    for gravity, found in enumerate(search.cv_results_["mean_test_score"]):
        right = sum(
            (ihc.IHCClassifier(metric, gravity).fit(X[a], y[a]).predict(X[b]) == y[b]).sum()
            for a, b in LeaveOneGroupOut().split(X, y, source)
        )
        assert found == pytest.approx(right / 70)


@pytest.mark.parametrize("model", [ihc.IHCClassifier(), ihc.KernelClassifier()], ids=str)
def test_a_copys_label_is_evidence(model, rng):
    X, y = rng.normal(size=(300, 4)), rng.integers(0, 3, 300)
    source = rng.integers(0, 300, 500)
    model = clone(model).fit(X[source], y[source])
    assert model.predict_proba(X)[source, y[source]].mean() > 0.9
    assert model.predict_proba(np.delete(X, source, 0)).max(axis=1).mean() < 0.5


def test_the_ensemble_is_sure_of_classes_that_lie_apart():
    X, y = ihc.datasets.load("dermatology")
    model = ihc.PreparedClassifier(ihc.MetricEnsembleClassifier(), ihc.study.Preparer())
    for part in range(3):
        new = np.arange(len(y)) % 3 == part
        confidence = model.fit(X[~new], y[~new]).predict_proba(X[new]).max(axis=1).mean()
        assert abs(confidence - model.score(X[new], y[new])) < 0.06


def test_the_ensemble_gives_a_class_of_one_row_little_chance(rng):
    X = rng.normal(size=(300, 4))
    y = np.r_[2, X[1:, 0] + rng.normal(size=299) > 0]
    model = ihc.MetricEnsembleClassifier().fit(X, y)
    assert model.predict_proba(rng.normal(size=(500, 4)))[:, 2].mean() < 0.04


def test_a_wild_target_does_not_move_the_other_predictions(rng):
    X, y = rng.normal(size=(201, 3)), 10 + 0.3 * rng.normal(size=201)
    y[7] = 999_999
    found = ihc.KernelRegressor().fit(X, y).predict(rng.normal(size=(300, 3)))
    assert np.median(abs(found - 10)) < 0.2


def test_but_wild_targets_that_the_inputs_foretell_are_predicted(rng):
    X = pd.DataFrame({"size": rng.normal(size=400), "castle": np.arange(400) < 12})
    y = np.where(X["castle"], 5000, 10) + X["size"]
    assert_allclose(ihc.KernelRegressor().fit(X, y).predict(X[:12] * 1), y[:12], rtol=0.1)


def test_counts_get_no_negative_prediction_or_end(rng):
    X = rng.normal(size=(900, 3))
    y = rng.poisson(40 * (X[:, 0] > 0.5))
    for n in 10, 400:
        model = ihc.KernelRegressor().fit(X[:n], y[:n])
        assert model.predict(X).min() >= 0 and model.predict_interval(X)[0].min() == 0


def test_an_interval_widens_past_the_end_of_a_trend(rng):
    days = np.arange(400.0)
    model = ihc.KernelRegressor().fit(days[:, None], days + rng.normal(size=400))
    later = np.array([200.5, 420, 499, 2000, 1e5])
    lower, upper = model.predict_interval(later[:, None])
    assert (np.diff(upper - lower) > 0).all() and upper[0] - lower[0] < 6
    assert ((lower <= later) & (later <= upper)).all()


def test_groups_are_routed_saved_and_kept_through_forgetting(tmp_path):
    X, y, options = table("groups", 0)
    y, queries = y > 0, X[:50] + 1
    expected = ihc.IHCClassifier().fit(X, y, **options)
    with sklearn.config_context(enable_metadata_routing=True):
        idle = StandardScaler(with_mean=False, with_std=False)
        steps = make_pipeline(idle, ihc.IHCClassifier().set_fit_request(groups=True))
        routed = steps.fit(X, y, **options).predict_proba(queries)
    expected.save(tmp_path / "model")
    for found in routed, ihc.load(tmp_path / "model").predict_proba(queries):
        assert_array_equal(found, expected.predict_proba(queries))
    rest = ihc.IHCClassifier().fit(X[9:], y[9:], options["groups"][9:]).predict_proba(queries)
    for model in expected, ihc.PreparedClassifier().fit(X, y, **options):
        assert_allclose(model.forget(range(9)).predict_proba(queries), rest)


def test_the_command_gives_its_groups_to_the_saved_model(tmp_path):
    X, y, options = table("groups", 0)
    rows = pd.DataFrame(X, columns=[*"abcd"]).assign(y=y, patient=options["groups"])
    rows.to_csv(tmp_path / "visits.csv", index=False)
    arguments = "--target", "y", "--groups", "patient", "--save", str(tmp_path / "model")
    assert main(["fit", str(tmp_path / "visits.csv"), *arguments]) == 0
    queries, truth, _ = table("groups", 0, new=True)
    model = ihc.load(tmp_path / "model")
    lower, upper = model.predict_interval(pd.DataFrame(queries, columns=[*"abcd"]))
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.82


def test_the_command_says_when_there_are_too_few_rows_for_intervals(tmp_path, capsys, rng):
    pd.DataFrame(rng.normal(size=(15, 3)), columns=[*"aby"]).to_csv(
        tmp_path / "few.csv", index=False
    )
    assert main(["fit", str(tmp_path / "few.csv"), "--target", "y"]) == 0
    assert "too few training rows" in " ".join(capsys.readouterr().out.split())
