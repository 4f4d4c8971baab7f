"""``class_scores`` and ``knn_vote``: against plain NumPy, refitting, and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import reference_knn
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import ihc_jax as ihc
from ihc_jax.common.devices import on_cpu


def table(rng, dtype, n=30, m=9):
    """Return rows, labels and queries. Class 2 has one row, and class 3 none."""
    X, queries = (rng.normal(size=(size, 3)).astype(dtype) for size in (n, m))
    return X, np.r_[2, np.arange(n - 1) % 2].astype(np.int32), queries


def expected_scores(X, y, queries, gravity, temperature):
    radii = reference.radii(reference.distances(X, X, "euclidean"), y)
    scores = reference.distances(queries, X, "euclidean") - gravity * np.nan_to_num(radii, posinf=0)
    each = np.stack([np.where(y == code, scores, np.inf) for code in range(4)], axis=1)
    with np.errstate(all="ignore"):
        return -temperature * logsumexp(-each / temperature, axis=2) if temperature else each.min(2)


def close(found, expected):
    assert_allclose(found, expected, atol=500 * np.finfo(found.dtype).eps)


@pytest.mark.parametrize("temperature", [0, 1e-3, 0.7])
@pytest.mark.parametrize("traced", [False, True])
def test_class_scores_follow_the_formula_and_leaving_out_equals_refitting(
    rng, dtype, temperature, traced
):
    X, y, queries = table(rng, dtype)

    def scores(X, y, queries, temperature):
        spheres = ihc.fit_spheres(X, y, n_classes=4)
        return ihc.class_scores(spheres, queries, gravity=1.5, temperature=temperature)

    scores = jax.jit(scores) if traced else scores
    close(scores(X, y, queries, temperature), expected_scores(X, y, queries, 1.5, temperature))
    refitted = [
        expected_scores(np.delete(X, i, 0), np.delete(y, i), X[i : i + 1], 1.5, temperature)[0]
        for i in range(len(X))
    ]
    close(scores(X, y, None, temperature), refitted)


@pytest.mark.parametrize("gravity", [-1, 1, 3])
@pytest.mark.first_is_quick
def test_leaving_out_is_exact_on_the_fast_path(rng, gravity, paths):
    X, y = rng.normal(size=(1500, 3)).astype(np.float32), rng.integers(3, size=1500)
    d = reference.distances(X, X, "euclidean")
    enemies = np.where(y[:, None] != y, d, np.inf)
    halves = np.sort(enemies)[:, :2] / 2
    radii = np.where(enemies.argmin(1) == np.arange(1500)[:, None], halves[:, 1], halves[:, 0])
    scores = d - gravity * radii + np.diag(np.full(1500, np.inf))
    found = ihc.class_scores(ihc.fit_spheres(X, y), gravity=gravity)
    close(found, np.stack([scores[:, y == code].min(axis=1) for code in range(3)], axis=1))
    assert "all rows" not in paths


def test_only_some_of_the_spheres_may_be_traced(rng):
    X, y, queries = table(rng, np.float32)
    spheres = ihc.fit_spheres(X, y)
    for field in "centers", "radii", "labels":
        for call in ihc.classify, ihc.class_scores:
            traced = jax.jit(lambda a, f=field, c=call: c(spheres._replace(**{f: a}), queries))
            assert_allclose(traced(getattr(spheres, field)), call(spheres, queries), atol=1e-5)


def test_empty_slots_have_no_score():
    state, _ = ihc.stream.update(ihc.stream.init(4, 1, 2), [3.0], 1)
    for temperature in 0, 1:
        found = ihc.class_scores(ihc.stream.spheres(state), [[1.0]], temperature=temperature)
        assert found.tolist() == [[np.inf, 2]]
    with pytest.raises(ValueError, match="temperature must be 0 or more"):
        ihc.class_scores(ihc.stream.spheres(state), [[1.0]], temperature=-1)


@pytest.mark.parametrize("weights", ["uniform", "distance", "gaussian"])
def test_knn_vote_follows_the_reference(rng, dtype, weights):
    X, y, queries = table(rng, dtype)

    def expected(X, y, queries):
        d = reference.distances(queries, X, "euclidean")
        votes = reference_knn.votes(d, 4, np.finfo(dtype).eps, weights=weights)
        return votes @ np.eye(4)[y] / votes.sum(axis=1, keepdims=True)

    def vote(X, y, queries):
        return ihc.knn_vote(X, y, queries, k=4, n_classes=4, weights=weights)

    refitted = [expected(np.delete(X, i, 0), np.delete(y, i), X[i : i + 1])[0] for i in range(30)]
    for function in vote, jax.jit(vote):
        close(function(X, y, queries), expected(X, y, queries))
        close(function(X, y, None), refitted)


class Rooted(ihc.metrics.Metric):
    """Its slope between equal rows is NaN, as that of most metrics that people write."""

    scale: jax.Array

    def distance(self, x, y):
        return jnp.sqrt(jnp.sum(self.scale * (x - y) ** 2 * jnp.arange(1.0, 4.0)))


def soft(X, y, metric="euclidean", queries=None, p=2, **options):
    spheres = ihc.fit_spheres(X, y, metric=metric, p=p)
    return ihc.class_scores(spheres, queries, **{"temperature": 0.5} | options)


def shifted(X, t):
    return X + t * np.sin(np.arange(X.size)).reshape(X.shape)


FUNCTIONS = {
    "rows": lambda t, X, y: soft(shifted(X, t), y),
    "rows, at temperature 0": lambda t, X, y: soft(shifted(X, t), y, temperature=0),
    "queries": lambda t, X, y: soft(X, y, queries=shifted(X[:5], t)),
    "gravity": lambda t, X, y: soft(X, y, gravity=t),
    "temperature": lambda t, X, y: soft(X, y, temperature=t),
    "a field": lambda t, X, y: soft(X, y, Rooted(t)),
    "rows under a field": lambda t, X, y: soft(shifted(X, t), y, Rooted(2.0)),
    "a closure": lambda t, X, y: soft(X, y, lambda a, b: jnp.sqrt(jnp.sum((t * (a - b)) ** 2))),
    "p": lambda t, X, y: soft(X, y, "minkowski", p=t),
    "a metric's weights": lambda t, X, y: soft(
        X, y, ihc.metrics.Euclidean(weights=t ** jnp.arange(3.0))
    ),
    "a bandwidth": lambda t, X, y: ihc.knn_vote(X, y, k=None, weights="gaussian", bandwidth=t),
    "a weighting's closure": lambda t, X, y: ihc.knn_vote(X, y, weights=lambda d: jnp.exp(-t * d)),
    "a field, in a vote": lambda t, X, y: ihc.knn_vote(
        X, y, metric=Rooted(t), weights="exponential", bandwidth=1
    ),
    **{
        f"{weights} votes": lambda t, X, y, w=weights: ihc.knn_vote(shifted(X, t), y, weights=w)
        for weights in ("distance", "gaussian", "tricube")
    },
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.first_is_quick
def test_gradients_equal_finite_differences(rng, name):
    X, y, _ = table(rng, np.float64)

    def loss(t):
        found = FUNCTIONS[name](t, X, y)
        return jnp.sum(
            jnp.where(found < jnp.inf, found, 0)
            * np.cos(np.arange(found.size)).reshape(found.shape)
        )

    with jax.enable_x64():
        points = np.array([1.3, 1.3 + 1e-6, 1.3 - 1e-6])
        (_, above, below), slopes = jax.jit(jax.vmap(jax.value_and_grad(loss)))(points)
        assert abs(slopes[0]) > 1e-3
        assert_allclose(slopes[0], (above - below) / 2e-6, rtol=1e-5)
        if name in ("a field", "a closure", "p", "distance votes"):  # With no jit around it
            assert_allclose(jax.grad(loss)(1.3), slopes[0], rtol=1e-9)


def test_duplicates_give_no_nan(rng):
    X, y, _ = table(rng, np.float32)
    X[3] = X[4] = X[5]
    for function in soft, lambda X, y: ihc.knn_vote(X, y, weights="distance"):
        assert jnp.isfinite(jax.jit(jax.grad(lambda X, f=function: f(X, y)[:, 0].sum()))(X)).all()


@pytest.mark.first_is_quick
def test_a_traced_p_may_be_any(rng, dtype):
    X, orders = (
        1e6 * rng.normal(size=(6, 3)).astype(dtype),
        np.array([0.5, 1, 2, 60, np.inf], dtype),
    )
    weights = np.array([0, 1, 3], dtype)

    def measure(p):
        return ihc.pairwise(X, metric=ihc.metrics.Minkowski(p, weights=weights))

    assert_allclose(
        jax.vmap(measure)(orders), [*map(measure, orders)], rtol=50 * np.finfo(dtype).eps
    )
    slope = jax.grad(lambda metric: metric(X[0], X[1]))(ihc.metrics.Minkowski(3))
    assert slope.p < 0


@pytest.mark.parametrize(
    "function",
    [
        lambda X, y: ihc.class_scores(ihc.fit_spheres(X, y, n_classes=3), temperature=0.5),
        lambda X, y: ihc.knn_vote(X, y, n_classes=3, weights="distance"),
    ],
)
@pytest.mark.first_is_quick
def test_the_backward_pass_takes_linear_memory(function):
    """A matrix of these distances would take 1.6 GB."""
    shapes = (
        jax.ShapeDtypeStruct((20_000, 16), np.float32),
        jax.ShapeDtypeStruct((20_000,), np.int32),
    )
    with on_cpu():  # An accelerator's blocks are larger.
        slopes = jax.jit(jax.grad(lambda X, y: function(X, y)[:, 0].sum()))
        compiled = slopes.lower(*shapes).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4e8


def gaussian_logs(X, targets, weights, bandwidth):
    """Return the logarithms of the other rows' weighted mean of ``targets``, for each row."""
    logs = -((reference.distances(X, X, "euclidean") / bandwidth) ** 2) / 2 + np.log(weights)
    np.fill_diagonal(logs, -np.inf)
    with np.errstate(divide="ignore"):
        parts = logsumexp(logs[..., None] + np.log(targets), axis=1)
    return parts - logsumexp(logs, axis=1, keepdims=True)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("traced", [False, True])
def test_log_shares_do_not_underflow(rng, dtype, soft, traced):
    X, y, _ = table(rng, dtype)
    weights, hot = rng.uniform(0.1, 1, len(X)).astype(dtype), np.eye(4, dtype=dtype)[y]
    options = {"k": None, "weights": "gaussian", "bandwidth": 0.02, "log": True}

    def logs(X, y, weights):
        return ihc.knn_vote(X, y, n_classes=None if soft else 4, sample_weight=weights, **options)

    found = (jax.jit(logs) if traced else logs)(X, hot if soft else y, weights)
    expected = gaussian_logs(X, hot, weights, 0.02)
    assert expected[np.isfinite(expected)].min() < -1000
    assert_allclose(found, expected, atol=2e5 * np.finfo(dtype).eps)


@pytest.mark.parametrize("weights", ["uniform", "distance", "tricube", "exponential"])
def test_logarithms_values_and_weights_agree_with_the_estimators(rng, dtype, weights):
    X, y, queries = table(rng, dtype)
    own, values = rng.integers(0, 3, len(X)), rng.normal(size=(len(X), 2)).astype(dtype)
    options = {"k": 6, "weights": weights, "sample_weight": own}
    shares = ihc.KNNClassifier(6, weights=weights).fit(X, y, own).predict_proba(queries)
    close(ihc.knn_vote(X, y, queries, **options), shares)
    close(np.exp(ihc.knn_vote(X, y, queries, log=True, **options)), shares)
    means = ihc.KNNRegressor(6, weights=weights).fit(X, values, own).predict(queries)
    close(ihc.knn_vote(X, values, queries, **options), means)
    close(ihc.knn_vote(X, values[:, 0], queries, **options), means[:, 0])


@pytest.mark.parametrize("k", [None, 4, 25])
@pytest.mark.first_is_quick
def test_padding_changes_neither_the_loss_nor_its_gradient(rng, k):
    X, y, _ = table(rng, np.float32, n=12)

    def loss(X, y, where, k):
        logs = ihc.knn_vote(X, y, k=k, n_classes=4, weights="gaussian", where=where, log=True)
        return ihc.leave_one_out_loss(jnp.maximum(logs, -9), y, where=where)

    padded = np.vstack([X, np.full((18, 3), np.nan, np.float32)]), np.r_[y, [-1] * 18].astype("i")
    slope = jax.jit(jax.value_and_grad(loss), static_argnums=3)
    value, gradient = slope(*padded, np.arange(30) < 12, k)
    expected = slope(X, y, None, k and min(k, 11))
    close(value, expected[0])
    close(gradient, np.pad(expected[1], ((0, 18), (0, 0))))
    close(loss(*padded, np.arange(30) < 12, k), expected[0])


def test_a_row_that_is_alone_in_its_class_is_left_out_of_the_loss(rng):
    X, y, _ = table(rng, np.float32)

    def loss(X, temperature):
        scores = ihc.class_scores(ihc.fit_spheres(X, y, n_classes=4), temperature=0.5)
        return ihc.leave_one_out_loss(-scores, y, temperature=temperature), scores

    (value, scores), slopes = jax.jit(jax.value_and_grad(loss, (0, 1), has_aux=True))(X, 0.7)
    logits = -np.float64(scores) / 0.7
    each = logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]
    assert each[0] == np.inf and all(np.isfinite(slope).all() and slope.any() for slope in slopes)
    close(value, each[1:].mean())
    assert (
        ihc.leave_one_out_loss(-ihc.class_scores(ihc.fit_spheres(X[:3], [0, 1, 2])), [0, 1, 2]) == 0
    )


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    ("metric", "size"),
    [("cosine", 1), ("correlation", 1), ("euclidean", 1e25), ("euclidean", 1e-25)],
)
def test_a_soft_sum_has_the_formulas_slopes_where_a_product_has_none(metric, size, rng):
    """A row of zeros has no direction, and the squares of the other sizes do not fit a float32."""
    X, queries = (np.float32(size * rng.normal(size=(n, 5))) for n in (90, 20))
    X[3] = queries[4] = 0
    y, bandwidth = np.arange(90, dtype=np.int32) % 3, np.float32(size / 2)
    options = {"k": None, "weights": "exponential", "bandwidth": bandwidth, "metric": metric}

    def by_formula(X, queries):
        weights = jax.nn.softmax(-ihc.pairwise(queries, X, metric=metric) / size * 2)
        return weights[:, ::3].sum()

    found = jax.grad(lambda X, Q: ihc.knn_vote(X, y, Q, **options)[:, 0].sum(), (0, 1))(X, queries)
    for ours, wanted in zip(found, jax.grad(by_formula, (0, 1))(X, queries), strict=True):
        assert_allclose(np.asarray(ours) * size, np.asarray(wanted) * size, atol=1e-5)
