"""The metrics beyond the paper's: against SciPy, plain NumPy, and values worked out by hand."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference_metrics as reference
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc
from ihc_jax import metrics
from ihc_jax.cpu.bounds import lower_bound
from ihc_jax.metrics.base import to_lanes

ANGLES = ["cosine", "correlation", "spearman"]
MIXED = ["gower", "heom", "hvdm"]
FITTED = ["seuclidean", "mahalanobis", *MIXED, "vdm"]
NAMES = [*ANGLES, "hamming", "hassanat", *FITTED]
ROWS, WIDTH = 32, 9

quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


_measured = quick_jit(lambda metric, queries, rows: to_lanes(metric, queries.T, rows).T)
_apply = quick_jit(lambda function, *arguments: function(*arguments))


def tiled(metric, queries, rows):
    """Measure as a large search does, and check that the lower bound never exceeds the distance."""
    ready = metric._ready(WIDTH, rows.dtype)
    distances = np.asarray(_measured(ready, queries, rows))
    assert distances.dtype == rows.dtype
    with np.errstate(all="ignore"):
        lower = lower_bound(ready, rows[:27])
        codes = jax.tree.map(np.transpose, lower.encode(queries)), lower.encode(rows)
        bounds = np.asarray(_apply(lower.bound, *codes)).astype(rows.dtype)
        assert np.all(bounds.T * lower.unit <= distances)
    return distances


def case(name, rng, dtype, weights=None):
    """Return a fitted metric, its rows, queries of which half are rows, and the true distances."""
    table, y = rng.normal(size=(ROWS * 3 // 2, WIDTH)), np.arange(ROWS) % 3
    table[:, :2] = rng.integers(0, 4, (len(table), 2))
    table[-1, 0] = 7  # An unseen category.
    table = (table.round() if name in ("vdm", "hamming") else table).astype(dtype)
    if name in MIXED:
        table[4:][rng.random(table[4:].shape) < 0.1] = np.nan
    coded = tuple(range(WIDTH)) if name == "vdm" else (0, 1)
    metric = metrics.resolve(name)
    if hasattr(metric, "categorical"):
        metric = type(metric)(categorical=coded)
    if weights is not None:
        metric = dataclasses.replace(metric, weights=weights)
    rows, queries = table[:ROWS], np.vstack([table[: ROWS // 2], table[ROWS:]])
    expected = reference.distances(name, queries, rows, y, coded, weights)
    return metric.fit(rows, y), rows, queries, expected


def weights_for(name, rng):
    return None if name == "mahalanobis" else np.r_[0, rng.uniform(0.2, 3, WIDTH - 1)]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.first_is_quick
def test_tiles_match_the_reference(name, rng, dtype):
    # Weights are tested in one precision, and their absence in the other.
    weights = weights_for(name, rng) if dtype == np.float64 else None
    metric, rows, queries, expected = case(name, rng, dtype, weights)
    eps, found = np.finfo(dtype).eps, tiled(metric, queries, rows)
    assert_allclose(found, expected, rtol=50 * eps, atol=8 * np.finfo(float).eps)
    complete = ~np.isnan(rows[: ROWS // 2]).any(axis=1)
    assert_array_equal(found.diagonal()[: ROWS // 2][complete], 0)


@pytest.mark.parametrize("name", NAMES)
def test_pairs_match_the_reference_and_have_finite_gradients(name, rng):
    metric, rows, queries, expected = case(name, rng, np.float32, weights_for(name, rng))
    queries[5], rows[5] = 0, 0
    distance = jax.value_and_grad(lambda x, y, m: m._measure(x, y), (0, 1))
    ready = metric._ready(WIDTH, np.float32)
    found, gradients = quick_jit(jax.vmap(distance, (0, 0, None)))(queries, rows, ready)
    assert_allclose(np.delete(found, 5), np.delete(expected.diagonal(), 5), rtol=1e-5, atol=1e-14)
    assert_array_equal(np.asarray(found)[:6][~np.isnan(rows[:6]).any(axis=1)], 0)
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("name", [*ANGLES, *FITTED])
@pytest.mark.parametrize("unit", [2.0**-100, 2.0**125])
def test_huge_and_tiny_values_change_nothing(name, unit, rng):
    metric, rows, queries, expected = case(name, rng, np.float32)
    rows, queries = rows * np.float32(unit), queries * np.float32(unit)
    found = tiled(metric.fit(rows, np.arange(ROWS) % 3), queries, rows)
    assert_allclose(found, expected, rtol=1e-5, atol=1e-14)


@pytest.mark.parametrize("name", ["cosine", "correlation", "seuclidean", "mahalanobis", *MIXED])
def test_close_rows_at_a_large_offset_do_not_cancel(name, rng):
    metric, rows, _, _ = case(name, rng, np.float32)
    rows = np.nan_to_num(rows * 300).round() + np.float32(65536 - 400)
    queries, y = rows + rng.integers(-2, 3, rows.shape).astype(np.float32), np.arange(ROWS) % 3
    queries[:, :2] = rows[:, :2]
    expected = reference.distances(name, queries, rows, y, (0, 1))
    assert_allclose(tiled(metric.fit(rows, y), queries, rows), expected, rtol=2e-5)


def test_hassanat_is_bounded_and_exact_at_the_extremes():
    rows = np.zeros((ROWS, WIDTH), np.float32)
    rows[:3, 0] = 3e38, -3e38, 1e-30
    found = tiled(metrics.Hassanat(), rows, rows)
    assert_allclose([found[0, 1], found[1, 0], found[2, 3], found[0, 0]], [1, 1, 1e-30, 0])


@pytest.mark.parametrize("name", ANGLES)
def test_rows_of_one_shape_are_at_distance_zero_and_flat_rows_at_one(name, rng):
    rows = np.outer(np.arange(ROWS), rng.integers(1, 9, WIDTH)).astype(np.float32)
    found = tiled(metrics.resolve(name), rows, rows)
    assert_array_equal(found[1:, 1:], 0)
    assert_array_equal([found[0], found[:, 0]], np.tile(np.arange(ROWS) > 0, (2, 1)))


@pytest.mark.parametrize("n", [1, 5, ROWS])
def test_mahalanobis_takes_a_singular_covariance(n, rng, dtype):
    rows = rng.normal(size=(ROWS, WIDTH)) * np.geomspace(1, 30, WIDTH)
    rows[:, 0], rows[:, 1] = 4, rows[:, 2] - 2 * rows[:, 3]
    queries = rng.normal(size=rows.shape)
    metric = metrics.Mahalanobis().fit(rows[:n].astype(dtype))
    expected = reference.distances("mahalanobis", queries, rows[:n]) if n > 1 else 0
    found = tiled(metric, queries.astype(dtype), rows.astype(dtype))[:, :n]
    assert_allclose(found, expected, rtol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["seuclidean", "mahalanobis"])
def test_columns_may_differ_vastly_in_unit(name, rng):
    metric, rows, queries, expected = case(name, rng, np.float32)
    units = np.exp2(np.linspace(-100, 100, WIDTH, dtype=np.float32))
    found = tiled(metric.fit(rows * units), queries * units, rows * units)
    assert_allclose(found, expected, rtol=1e-5)


def test_a_weighted_sum_fits_and_adds_its_members(rng):
    _, rows, queries, expected = case("seuclidean", rng, np.float32)
    total = metrics.WeightedSum(["seuclidean", metrics.Hassanat()], weights=[2, 0.5]).fit(rows)
    expected = 2 * expected + reference.distances("hassanat", queries, rows) / 2
    assert_allclose(tiled(total, queries, rows), expected, rtol=1e-5)


def test_values_worked_out_by_hand():
    # Category 0 has classes in shares (1/2, 1/2), and category 1 in (0, 1). The numbers have range
    # 4 and deviation 2. The queries have an unseen category, and a missing one.
    X, y, queries = [[0, 0], [0, 2], [1, 4]], "abb", [[9, 4], [np.nan, 0]]
    squares = {
        metrics.HEOM: [[2, 1.25, 1], [1, 1.25, 2]],
        metrics.HVDM: [[0.75, 0.5625, 1], [1, 1.0625, 1.25]],
    }
    for kind, expected in squares.items():
        metric = kind(categorical=[True, False]).fit(X, list(y))
        assert_allclose(ihc.pairwise(queries, X, metric=metric) ** 2, expected, rtol=1e-6)


def test_gower_leaves_out_what_is_missing():
    X = [[np.nan, 0], [1, 10], [5, 2]]
    found = ihc.pairwise([[1, np.nan], [99, 10]], X, metric=metrics.Gower().fit(X))
    assert_allclose(found, [[1, 0, 1], [1, 0.5, 0.9]], rtol=1e-6)


def test_vdm_cuts_a_continuous_column_into_intervals():
    X = np.arange(101.0)[:, None]
    metric = metrics.VDM().fit(X, X[:, 0] >= 50)
    found = ihc.pairwise([[-5]], [[39.5], [40], [61], [500]], metric=metric)
    assert_allclose(found, [[0, 0.5, 2, 2]])


def test_a_zero_vector_is_not_the_nearest_under_cosine():
    found = ihc.pairwise([[1, 1]], [[0, 0], [2, 1]], metric="cosine")
    assert_allclose(found, [[1, 1 - 3 / np.sqrt(10)]], rtol=1e-6)


@pytest.mark.parametrize("name", FITTED)
def test_shapes_do_not_depend_on_the_rows_and_zero_padding_is_harmless(name, rng):
    metric, rows, queries, _ = case(name, rng, np.float32)
    fewer = metric.fit(rows[:9], np.arange(9) % 3)
    assert jax.tree.structure(fewer) == jax.tree.structure(metric)
    assert [a.shape for a in jax.tree.leaves(fewer)] == [a.shape for a in jax.tree.leaves(metric)]
    y = np.arange(ROWS) % 2
    two = metric.fit(rows, y)
    padded = jax.tree.map(
        lambda a, b: np.pad(a, [(0, n) for n in np.subtract(b.shape, a.shape)]), two, metric
    )
    expected = reference.distances(name, queries, rows, y, getattr(metric, "categorical", ()))
    assert_allclose(tiled(padded, queries, rows), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("metric", [*FITTED, metrics.WeightedSum(["cosine", "gower"])])
def test_pure_functions_take_only_fitted_metrics(metric):
    with pytest.raises(ValueError, match=r"not fitted.*\.fit\(X, y\)"):
        ihc.pairwise([[0], [1]], metric=metric)
    fitted = metrics.resolve(metric).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="fitted to 1 features but the rows have 2"):
        ihc.nearest([[0, 0], [1, 1]], metric=fitted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.SEuclidean().fit([[0], [np.nan]]), "NaN at row 1, column 0"),
        (lambda: metrics.Gower().fit([[0], [np.inf]]), "infinity at row 1"),
        (lambda: metrics.Gower().fit([0, 1]), r"shape \(2,\)"),
        (lambda: metrics.Gower().fit(np.zeros((0, 2))), "at least one of each"),
        (lambda: metrics.Gower([2]).fit([[0, 1]]), "positions from 0 to 1"),
        (lambda: metrics.Gower([True]).fit([[0, 1]]), "a mask of that many"),
        (lambda: metrics.Gower(["colour"]).fit([[0, 1]]), "column names"),
        (lambda: metrics.VDM().fit([[0], [1]]), "needs a class for each of the 2 rows"),
        (lambda: metrics.VDM().fit([[0], [1]], [0.5, 1]), "must hold classes"),
        (lambda: jax.jit(metrics.Mahalanobis().fit)(np.eye(2)), "cannot be fitted under jit"),
        (lambda: metrics.WeightedSum([]), "empty"),
        (lambda: metrics.WeightedSum("cosine"), "list of metrics"),
        (lambda: metrics.WeightedSum(["cosine"], weights=[1, 2])([0], [1]), "1 metrics"),
        (lambda: metrics.WeightedSum(["cosine"], weights=[-1])([0], [1]), "not negative"),
        (lambda: metrics.Hamming()([np.nan], [1]), "NaN at row 0"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_vdm_stores_no_table_of_levels_by_classes(rng):
    X, y = rng.normal(size=(2000, 2)), np.arange(2000) // 2
    metric = metrics.VDM().fit(X, y)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(metric)) < 1e6  # Dense, it takes 16 MB.
    rows, y = X[:200].round(), y[:200] // 5  # Forty classes are looked up by a scatter.
    found = ihc.pairwise(rows[:9], rows, metric=metrics.VDM([0, 1]).fit(rows, y))
    assert_allclose(found, reference.distances("vdm", rows[:9], rows, y, (0, 1)), atol=1e-6)


def test_weighted_metrics_compare_hash_and_compile():
    first, same, other = (metrics.Euclidean(weights=np.array([1.0, w])) for w in (4, 4, 9))
    assert (first == same, first == other, first == metrics.Euclidean()) == (True, False, False)
    assert len({first, same, other}) == 2
    assert [jax.jit(m)(np.zeros(2), np.array([0, 1.0])) for m in (first, other)] == [2, 3]


def _own_cosine(x, y):
    return 1 - x @ y / jnp.sqrt((x @ x) * (y @ y))


@pytest.mark.parametrize("metric", ["cosine", "correlation", _own_cosine])
def test_a_smooth_metric_has_its_hessian_at_an_equal_row(metric):
    row = np.float32([1, 2, 3])
    centre = np.eye(3) - (metric == "correlation") / 3
    squares = (centre @ row) @ (centre @ row)
    expected = (centre - np.outer(centre @ row, centre @ row) / squares) / squares
    found = jax.jit(jax.hessian(metrics.resolve(metric)))(row, row)
    assert_allclose(found, expected, atol=1e-6)
