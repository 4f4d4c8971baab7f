"""Each of the paper's equations stands once: replace it, and every path follows."""

import runpy
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import ihc_jax as ihc
from ihc_jax.core import metrics as formulas, spheres as paper
from ihc_jax.functions import spheres as spheres_module

RNG = np.random.default_rng(0)
X, QUERIES = RNG.normal(size=(90, 2)), RNG.normal(size=(200, 2))
Y = (X[:, 0] + 0.7 * RNG.normal(size=90) > 0) + 1 * (X[:, 1] > 1)

CHANGES = {
    "radius": lambda gap: 1.5 * gap,
    "pull": lambda gravity, accuracy, radius: gravity * gravity * accuracy * radius * 3,
    "score": lambda distance, pull: distance / (1 + 8 * pull),
}


@pytest.fixture(scope="module", params=CHANGES)
def changed(request):
    """Replace one function, and give a plain reference by the rule as it then is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paper, request.param, CHANGES[request.param])
        jax.clear_caches()  # An edit of the source would be met by a new process.
        yield
    jax.clear_caches()


def radii(rows, labels, radius=None):
    gaps = np.where(labels[:, None] != labels, cdist(rows, rows), np.inf).min(axis=1)
    return (radius or paper.radius)(gaps)


def classify(rows, labels, queries):
    pulls = paper.pull(1, 1, radii(rows, labels))
    return labels[paper.score(cdist(queries, rows), pulls).argmin(axis=1)]


def left_out():
    others = ~np.eye(len(X), dtype=bool)
    return np.array([classify(X[kept], Y[kept], X[~kept])[0] for kept in others])


def test_the_change_alters_some_answers(changed):
    papers = Y[(cdist(QUERIES, X) - radii(X, Y, lambda gap: gap / 2)).argmin(axis=1)]
    assert (classify(X, Y, QUERIES) != papers).sum() > 3


def in_chunks(size, **settings):
    model = ihc.IHCClassifier(**settings)
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size], Y[start : start + size])
    return model


MODELS = {
    "fit": lambda: ihc.IHCClassifier().fit(X, Y),
    "small chunks": lambda: in_chunks(3),
    "large chunks": lambda: in_chunks(30),
    "forget": lambda: ihc.IHCClassifier().fit(X, Y).forget(range(0, 90, 4)),
    "window": lambda: in_chunks(45, capacity=40, retention="window"),
}


@pytest.mark.parametrize("way", MODELS)
@pytest.mark.first_is_quick
def test_every_way_to_learn_follows(changed, way):
    model = MODELS[way]()
    rows, labels = X[model.indices_], Y[model.indices_]
    assert_allclose(model.radii_, radii(rows, labels))
    expected = classify(rows, labels, QUERIES)
    assert_array_equal(model.predict(QUERIES), expected)
    assert_array_equal(model.predict_proba(QUERIES).argmax(axis=1), expected)
    assert_array_equal(model.explain(QUERIES)["prediction"], expected)
    assert_array_equal([model.predict([query])[0] for query in QUERIES[:40]], expected[:40])


def test_a_streams_own_predictions_follow(changed):
    found = ihc.IHCClassifier(capacity=40, retention="window").test_then_train(X, Y)
    expected = [classify(X[i - 40 : i], Y[i - 40 : i], X[i : i + 1])[0] for i in range(40, 90)]
    assert_array_equal(found[40:], expected)


def test_the_compiled_engine_follows(changed):
    def classes(rows, queries):
        spheres = ihc.fit_spheres(rows, Y)
        return ihc.classify(spheres, queries), ihc.class_scores(spheres, queries).argmin(axis=1)

    with jax.enable_x64():
        assert_array_equal(jax.jit(classes)(X, QUERIES), [classify(X, Y, QUERIES)] * 2)


def test_leave_one_out_follows(changed):
    assert_array_equal(ihc.class_scores(ihc.fit_spheres(X, Y)).argmin(axis=1), left_out())
    search = ihc.IHCClassifierCV(["euclidean"], [1], scoring="accuracy").fit(X, Y)
    assert search.best_score_ == pytest.approx(np.mean(left_out() == Y))


def test_leave_one_out_follows_a_pull_that_is_linear_only_when_small(monkeypatch):
    def capped(gravity, accuracy, radius):
        return (gravity * accuracy * radius).clip(None, 0.3)

    monkeypatch.setattr(paper, "pull", capped)
    search = ihc.IHCClassifierCV(["euclidean"], [0, 1, 9]).fit(X, Y)
    assert search.cv_results_["mean_test_score"][1] == pytest.approx(np.mean(left_out() == Y))


@pytest.mark.parametrize(
    ("radius", "message"),
    [
        (lambda gap: gap / 2 - 0.5, "0 or more"),
        (lambda gap: gap / (1 + gap), "nan"),
        (lambda gap: 1.0, "for each gap"),
    ],
)
def test_a_radius_that_could_not_be_followed_is_refused(radius, message, monkeypatch):
    monkeypatch.setattr(paper, "radius", radius)
    with pytest.raises(ValueError, match=message):
        runpy.run_path(spheres_module.__file__, run_name="ihc_jax.functions.again")


def test_the_study_follows(changed):
    folds = ihc.study.folds(Y, repeats=1)
    options = {"metrics": ["euclidean"], "gravities": [1], "scale": None, "progress": False}
    expected = [np.mean(classify(X[fit], Y[fit], X[test]) == Y[test]) for fit, test in folds]
    assert_allclose(ihc.study.compare(X, Y, cv=folds, **options)["accuracy"], expected)


@pytest.fixture
def bent(monkeypatch):
    """Edit Euclid's formula, so that no product, tree or bound of the old one is right."""
    monkeypatch.setattr(formulas, "euclidean", lambda x, y: (abs(x - y) ** 0.5).sum(-1))
    jax.clear_caches()
    yield lambda a, b: (abs(a[:, None] - b) ** 0.5).sum(-1)
    jax.clear_caches()


def test_every_path_follows_an_edited_metric(bent, force, rng):
    rows, queries = rng.normal(size=(1500, 3)), rng.normal(size=(70, 3))
    labels = rng.integers(0, 2, len(rows))
    expected = np.sort(bent(queries, rows))[:, :4]
    for way in "bounded scan", "tree", "SciPy's tree":
        force(way)
        assert_allclose(ihc.NearestNeighbors(4).fit(rows).kneighbors(queries)[0], expected)
    assert_allclose(jax.jit(partial(ihc.nearest, k=4))(rows, queries)[0], expected, rtol=1e-3)
    stream = ihc.IHCClassifier(capacity=40, retention="window").fit(rows[:40], labels[:40])
    gaps = np.where(labels[:40, None] != labels[:40], bent(rows[:40], rows[:40]), np.inf)
    assert_allclose(stream.radii_, gaps.min(1) / 2)
    options = {"repeats": 1, "progress": False}
    own = {"own": lambda x, y: (abs(x - y) ** 0.5).sum()}
    scores = [ihc.study.compare(X, Y, metrics=m, **options)["f_score"] for m in ("euclidean", own)]
    assert_allclose(*scores)
