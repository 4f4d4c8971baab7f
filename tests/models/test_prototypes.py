"""Learned spheres: the pure function, the estimator, and the way from spheres to a model."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_tables import raw_table
from scipy.spatial.distance import cdist
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import ihc_jax as ihc
from ihc_jax.cli import main

KEY = jax.random.key(0)


def rings(n, seed=0, dtype=np.float32):
    """Return a disc inside a ring, with two columns of noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4)).astype(dtype)
    return X, (np.hypot(*X[:, :2].T) > 1.2).astype(np.int32)


def by_equation_2(spheres, rows):
    matrix, origin = (np.float64(a) for a in (spheres.metric.matrix, spheres.metric.origin))
    distances = cdist((rows - origin) @ matrix, (np.float64(spheres.centers) - origin) @ matrix)
    return np.asarray(spheres.labels)[(distances - np.asarray(spheres.radii)).argmin(axis=1)]


def accuracy(spheres, X, y):
    return np.mean(np.asarray(ihc.classify(spheres, X)) == y)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_few_learned_spheres_beat_all_the_rows(kind):
    (X, y), (queries, truth) = rings(600, 0, kind), rings(1000, 1, kind)
    spheres = ihc.learn_spheres(X, y, 12, key=KEY)
    assert spheres.centers.shape == (12, 4) and spheres.radii.dtype == kind
    assert (np.asarray(spheres.radii) >= 0).all()
    assert_array_equal(np.clip(spheres.centers, X.min(axis=0), X.max(axis=0)), spheres.centers)
    assert_array_equal(spheres.class_counts, np.bincount(y))
    assert_array_equal(ihc.classify(spheres, queries), by_equation_2(spheres, queries))
    assert (
        accuracy(spheres, queries, truth) > accuracy(ihc.fit_spheres(X, y), queries, truth) + 0.03
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e12, 0), (1, 1e4)])
def test_the_rows_size_and_offset_do_not_matter(scale, offset):
    X, y = rings(600)
    X = X * np.float32(scale) + np.float32(offset)
    assert accuracy(ihc.learn_spheres(X, y, 12, key=KEY), X, y) > 0.95


@pytest.mark.parametrize("keep_metric", [False, True])
def test_float64_rows_keep_their_digits_far_from_the_origin(keep_metric):
    X, y = rings(600, 0, np.float64)
    spheres = ihc.learn_spheres(X + 1e9, y, 12, key=KEY, keep_metric=keep_metric)
    assert accuracy(spheres, X + 1e9, y) > 0.97


def test_many_seeds_at_once_under_jit():
    X, y = rings(300)

    def learned(key, X, y):
        spheres = ihc.learn_spheres(X, y, 8, key=key, n_classes=2, steps=150)
        return spheres.centers, jnp.mean(ihc.classify(spheres, X) == y, dtype=np.float32)

    centers, scores = jax.jit(jax.vmap(learned, (0, None, None)))(jax.random.split(KEY, 3), X, y)
    assert scores.min() > 0.9 and not np.allclose(centers[0], centers[1])


@pytest.mark.parametrize(
    "metric", ["manhattan", "gower", lambda a, b: jnp.log1p((a - b) ** 2).sum()]
)
def test_other_metrics_are_learned_under_and_kept(metric):
    X, y = rings(600)
    X = X[:, :2].copy()
    if metric == "gower":
        X[::20, 0] = np.nan
        metric = ihc.metrics.Gower().fit(X)
    spheres = ihc.learn_spheres(X, y, 12, key=KEY, metric=metric, keep_metric=metric == "manhattan")
    assert not isinstance(spheres.metric, ihc.metrics.Projected)
    assert accuracy(spheres, X, y) > 0.88


def test_every_class_gets_a_sphere_and_a_row_of_weight_0_none():
    X, y = rings(600)
    y[:3] = 2, 3, 4
    X[2] = 1000
    weights = np.arange(600) != 2
    spheres = ihc.learn_spheres(X, y, 12, key=KEY, sample_weight=weights)
    assert set(spheres.labels.tolist()) == {0, 1, 2, 3} and spheres.centers.max() < 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n_spheres": 1}, "2 classes"),
        ({"n_spheres": 31}, "30 rows"),
        ({"key": 0}, "jax.random.key"),
        ({"metric": "precomputed"}, "precomputed"),
        ({"steps": 0}, "steps"),
        ({"sample_weight": -np.ones(30)}, "not negative"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        ihc.learn_spheres(*rings(30), **{"n_spheres": 4, "key": KEY} | change)


def test_a_projected_metric_is_its_formula(dtype, rng):
    X, matrix = (rng.normal(size=shape).astype(dtype) for shape in ((40, 3), (3, 2)))
    for factors, mapped in (matrix, X @ matrix), (matrix[:, 0], X * matrix[:, 0]):
        metric = ihc.metrics.Projected(factors, "manhattan")
        found = np.asarray(ihc.pairwise(X, metric=metric))
        assert_allclose(found, cdist(mapped, mapped, "cityblock"), atol=64 * np.finfo(dtype).eps)
        assert not found.diagonal().any()
    with pytest.raises(ValueError, match="2 features"):
        ihc.pairwise(X[:, :2], metric=metric)


def test_learned_spheres_make_a_model_that_saves(tmp_path):
    X, y = rings(600)
    spheres = ihc.learn_spheres(X, y, 12, key=KEY)
    model = ihc.IHCClassifier.from_spheres(spheres, ["ring", "disc"])
    model.save(tmp_path / "model")
    expected = np.array(["ring", "disc"])[by_equation_2(spheres, X)]
    for each in model, ihc.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(each.predict(X), expected)
        assert_array_equal(each.classes_[each.predict_proba(X).argmax(axis=1)], expected)
        assert_array_equal(each.labels_[each.explain(X)["index"]], expected)
        assert_array_equal(each.radii_, spheres.radii)
        assert_array_equal(each.spheres_.class_counts, np.bincount(y)[::-1])
        with pytest.raises(ValueError, match="do not follow Eq"):
            each.partial_fit(X[:1], ["ring"])
        with pytest.raises(ValueError, match="do not follow Eq"):
            each.forget([0])
    assert len(model.fit(X, y).partial_fit(X[:1], y[:1]).radii_) == 601


@pytest.mark.parametrize("options", [{}, {"capacity": 20}, {"capacity": 500}, {"metric": "heom"}])
@pytest.mark.first_is_quick
def test_a_models_spheres_give_the_same_model(options, rng):
    (X, y), (queries, _) = rings(200), rings(200, 1)
    model = ihc.IHCClassifier(gravity=2, **options).fit(X, np.array(["u", "v"])[y])
    expected = model.predict(queries)
    assert_array_equal(model.classes_[ihc.classify(model.spheres_, queries, gravity=2)], expected)
    again = ihc.IHCClassifier.from_spheres(model.spheres_, model.classes_, gravity=2)
    assert_array_equal(again.predict(queries), expected)
    if not options:
        assert_array_equal(again.predict_proba(queries), model.predict_proba(queries))
        more = queries[:5], expected[:5]
        assert_array_equal(again.partial_fit(*more).radii_, model.partial_fit(*more).radii_)


def test_spheres_that_cannot_make_a_model_are_refused():
    spheres = ihc.fit_spheres([[0], [10]], [0, 1])
    for arguments, message in [
        ((spheres._replace(radii=[1.0]),), "for each centre"),
        ((spheres._replace(radii=[1.0, np.nan]),), "0 or more"),
        ((spheres, ["a", "a"]), "each of the 2"),
        ((tuple(spheres),), "fit_spheres"),
    ]:
        with pytest.raises(ValueError, match=message):
            ihc.IHCClassifier.from_spheres(*arguments)


@parametrize_with_checks([ihc.PrototypeClassifier()])
@pytest.mark.first_is_quick
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def business():
    X, y, _ = raw_table(1000)
    return X, y, ihc.PrototypeClassifier().fit(X, y), *raw_table(3000, seed=1)


def test_a_raw_table_gets_few_spheres_and_honest_probabilities(business):
    _, _, model, queries, truth, chances = business
    assert model.n_spheres_ <= 20
    best = np.where(chances > 0.5, "yes", "no")
    assert model.score(queries, truth) > np.mean(best == truth) - 0.02
    found = model.predict_proba(queries)
    assert log_loss(truth, found) < log_loss(truth, chances) + 0.04
    assert found.max(axis=1).mean() == pytest.approx(model.score(queries, truth), abs=0.03)


def test_a_prediction_is_equation_2_and_names_its_sphere(business):
    _, _, model, queries, *_ = business
    expected = model.classes_[by_equation_2(model.spheres_, model.encode(queries))]
    assert_array_equal(model.predict(queries), expected)
    told = model.explain(queries, details=True)
    assert_array_equal(model.labels_[told["sphere"]], expected)
    assert_array_equal(model.radii_[told["sphere"]], told["radius"])
    assert (model.labels_[told["other_sphere"]] != expected).all()


def test_the_centres_are_in_the_tables_own_columns_and_units(business):
    X, y, model, *_ = business
    centers = model.centers_
    assert list(centers) == list(X) and len(centers) == model.n_spheres_
    assert all(centers[name].dropna().isin(X[name]).all() for name in X)
    assert (centers["constant"] == 7).all()
    # A few centres are a noisy sample, so those of three seeds are pooled.
    models = model, *(ihc.PrototypeClassifier(random_state=seed).fit(X, y) for seed in (1, 2))
    pooled = pd.concat([one.centers_.assign(label=one.labels_) for one in models])
    incomes = pooled.groupby("label")["income"].median()
    assert incomes["yes"] > incomes["no"]


def test_it_is_saved_whole_and_the_command_applies_it(business, tmp_path):
    _, _, model, queries, *_ = business
    model.save(tmp_path / "model")
    loaded = ihc.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(queries), model.predict_proba(queries))
    pd.testing.assert_frame_equal(loaded.centers_, model.centers_)
    queries[:50].to_csv(tmp_path / "new.csv", index=False)
    paths = [str(tmp_path / name) for name in ("model", "new.csv", "out.csv")]
    assert main(["predict", *paths[:2], "--explain", "--out", paths[2]]) == 0
    assert_array_equal(pd.read_csv(paths[2])["sphere"], model.explain(queries[:50])["sphere"])


def test_the_order_of_the_rows_decides_nothing(business):
    X, y, model, queries, *_ = business
    turned = ihc.PrototypeClassifier().fit(X[::-1], y[::-1])
    assert_array_equal(turned.predict_proba(queries), model.predict_proba(queries))


def test_weights_favour_a_rare_class():
    (X, _), (queries, _) = rings(1000), rings(2000, 1)
    y, truth = (A[:, 0] + np.random.default_rng(0).normal(size=len(A)) > 2 for A in (X, queries))
    found = [
        ihc.PrototypeClassifier(6, class_weight=by_class).fit(X, y, by_row).predict(queries)
        for by_class, by_row in ((None, None), ("balanced", None), (None, 0.1 + 1.1 * y))
    ]
    plain, *weighted = (recall_score(truth, each) for each in found)
    assert min(weighted) > plain + 0.25


def test_a_hard_border_gets_more_spheres_and_a_budget_is_kept():
    X = np.random.default_rng(0).random((1000, 2))
    y = (X * 4).astype(int).sum(axis=1) % 2
    model = ihc.PrototypeClassifier().fit(X, y)
    assert model.n_spheres_ >= 16 and model.score(X, y) > 0.9
    assert ihc.PrototypeClassifier(5).fit(X, y).centers_.shape == (5, 2)
    with pytest.raises(ValueError, match="2 classes"):
        ihc.PrototypeClassifier(1).fit(X, y)


def test_a_table_of_few_distinct_rows_is_learned_by_heart():
    X = np.random.default_rng(0).integers(0, 2, (800, 3))
    y = X.sum(axis=1) % 2
    model = ihc.PrototypeClassifier().fit(X, y)
    assert model.score(X, y) == 1 and model.predict_proba(X).max(axis=1).min() > 0.9


def test_the_order_of_the_columns_does_not_matter(rng):
    X = rng.normal(size=(700, 5))
    y = X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=700) > 0
    ahead, back = (
        ihc.PrototypeClassifier(8).fit(rows[:200], y[:200]).predict_proba(rows[200:])
        for rows in (X, X[:, ::-1])
    )
    np.testing.assert_allclose(ahead, back, atol=1e-6)
