"""The pure stream functions, step by step against the NumPy reference."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import reference_streams

import ihc_jax as ihc
from ihc_jax import stream

CAPACITY = 24


@jax.jit
def trace(state, X, y):
    """Run a stream, and record the answer of ``classify`` and the memory at every step."""

    def step(state, row):
        before = ihc.classify(stream.spheres(state), row[0][None], ties=state.ties)[0]
        state, info = stream.update(state, *row)
        return state, (info, before, stream.indices(state), stream.spheres(state))

    return jax.lax.scan(step, state, (X, y))


def noisy_rows(dtype, *, grid=False):
    X, y = ihc.datasets.drift("abrupt", 400, n_classes=3, period=130, noise=0.15, seed=1)
    y[:40] %= 2  # The third class arrives late.
    return (np.round(2 * X) if grid else X).astype(dtype), y


def compare(X, y, retention, d, metric="manhattan", ties="vote"):
    state = stream.init(CAPACITY, 2, 5, metric=metric, retention=retention, ties=ties)
    info, classified, indices, spheres = jax.device_get(trace(state, X, y)[1])
    plain = reference_streams.POLICIES[retention](d, y, CAPACITY, np.finfo(X.dtype).eps, ties=ties)
    np.testing.assert_array_equal(info.prediction, classified)
    for i in range(len(X)):
        events = info.prediction[i], info.admitted[i], info.evicted[i], info.dropped[i].sum()
        assert events == plain.step(i), i
        slots = np.argsort(spheres.order[i])[CAPACITY - len(plain.rows) :]
        assert indices[i, slots].tolist() == plain.indices().tolist(), i
        assert (spheres.labels[i] >= 0).sum() == len(slots)
        np.testing.assert_array_equal(spheres.centers[i, slots], X[plain.indices()])
        np.testing.assert_allclose(spheres.radii[i, slots], plain.radii(), rtol=1e-5)
        np.testing.assert_allclose(spheres.accuracy[i, slots], plain.accuracy(), atol=1e-3)
    return info


@pytest.mark.parametrize("retention", ["window", "radius", "utility"])
@pytest.mark.first_is_quick
def test_each_step_matches_the_reference(retention, dtype):
    X, y = noisy_rows(dtype)
    info = compare(X, y, retention, reference.distances(X, X, "manhattan"))
    assert info.dropped.any() == (retention != "window")
    assert info.admitted.all() == (retention != "radius")
    if retention != "utility":  # Equal distances and conflicting duplicates at nearly every step.
        X, y = noisy_rows(dtype, grid=True)
        compare(X, y, retention, reference.distances(X, X, "manhattan"))


def test_so_it_does_through_runs_of_one_label_and_a_takeover(dtype):
    X, y = ihc.datasets.drift("none", 400, n_classes=3, noise=0.05, seed=2)
    order = np.r_[np.argsort(y[:130], stable=True), 130:400]
    X, y = X[order].astype(dtype), y[order]
    X[330:], y[330:] = X[y == 0][:70] + dtype.type(0.01), 1
    compare(X, y, "utility", reference.distances(X, X, "manhattan"))


def test_a_one_sided_function_and_another_tie_rule():
    X, y = noisy_rows(np.float32, grid=True)
    gaps = X[:, None] - X[None]
    d = np.maximum(gaps, -2 * gaps).sum(axis=2)
    compare(X, y, "radius", d, lambda a, b: jnp.maximum(a - b, 2 * (b - a)).sum(), "last")


def test_counters_neither_overflow_nor_stall():
    state = stream.init(CAPACITY, 2, 5, metric="manhattan", retention="utility")
    X, y = ihc.datasets.drift("none", 400)
    state = trace(state, X.astype(np.float32), y)[0]
    worn = state.memory._replace(
        hits=state.memory.hits * 0 + 2**24, trials=state.memory.hits * 0 + 2**24
    )
    state = dataclasses.replace(
        state,
        memory=worn,
        seen=np.array([2**32 - 100, 0], np.uint32),
        class_counts=np.array([2**30 - 50, 2**29, 1, 0, 0], np.int32),
    )
    state, (_, _, _, history) = trace(state, X.astype(np.float32), y)
    assert stream.indices(state).max() == 2**32 + 299
    np.testing.assert_allclose(state.class_counts, [2**29, 2**28, 1, 0, 0], rtol=1e-5)
    assert state.memory.trials.max() <= 2**16 + 1
    assert history.accuracy.min() >= 0 and history.accuracy.max() <= 1


def test_duplicates_and_overflowing_distances_leave_the_state_sound():
    X, y = noisy_rows(np.float32, grid=True)
    X[:60], X[200:260] = 0, np.sign(X[200:260]) * 3e38
    state = stream.init(CAPACITY, 2, 5, metric="manhattan")
    state, (info, classified, _, _) = trace(state, X, y)
    np.testing.assert_array_equal(info.prediction, classified)
    assert info.admitted.all()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.policy))


def test_gravities_run_side_by_side_under_vmap():
    def last_answer(gravity):
        state = stream.init(4, 1, 3, metric="manhattan", gravity=gravity, retention="window")
        rows = np.float32([[0], [10], [11], [6]]), np.int32([0, 1, 2, 0])
        return jax.lax.scan(lambda s, row: stream.update(s, *row), state, rows)[1].prediction[-1]

    assert jax.vmap(last_answer)(np.float32([0, 1])).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"capacity": 0}, "capacity must be an integer"),
        ({"max_classes": 1.5}, "max_classes must be an integer"),
        ({"retention": "oldest"}, "retention must be one of"),
        ({"ties": "random"}, "ties must be one of"),
        ({"gravity": np.nan}, "gravity must be one finite"),
        ({"retention": "radius", "z": -1}, "z must not be negative"),
        ({"dtype": int}, "dtype must be float32 or float64"),
        ({"metric": "mahalanobis"}, "only fitted metrics"),
    ],
)
def test_init_refuses(settings, message):
    with pytest.raises(ValueError, match=message):
        stream.init(**{"capacity": 4, "n_features": 2, "max_classes": 2, **settings})


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[0, 1]], 0, "one row of 2 features"),
        ([0, np.nan], 0, "NaN at row 0, column 1"),
        ([0, 1], 2, "codes from 0 to 1"),
        ([0, 1], 0.5, "integer class codes"),
    ],
)
def test_update_refuses(x, y, message):
    with pytest.raises(ValueError, match=message):
        stream.update(stream.init(4, 2, 2), x, y)


@pytest.mark.parametrize(
    ("kind", "changed"),
    [
        ("none", [0, 0, 0]),
        ("abrupt", [0, 0.5, 1]),
        ("recurring", [0, 0.5, 0]),
        ("gradual", [0.25, 0.75, 0.75]),
    ],
)
def test_generated_concepts_turn_as_documented(kind, changed):
    X, still = ihc.datasets.drift("none", 6000, noise=0)
    same_X, y = ihc.datasets.drift(kind, 6000, period=2000, noise=0)
    np.testing.assert_array_equal(X, same_X)
    np.testing.assert_array_equal(still, X[:, 1] < 0)
    np.testing.assert_allclose((y != still).reshape(3, -1).mean(axis=1), changed, atol=0.04)
    noisy = ihc.datasets.drift(kind, 6000, period=2000, noise=0.2)[1]
    assert (noisy != y).mean() == pytest.approx(0.2, abs=0.02)
