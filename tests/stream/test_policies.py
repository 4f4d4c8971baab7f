"""The memory that merges, a policy of one's own, and classes that arrive in turn."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import ihc_jax as ihc
from ihc_jax import stream


def merged(X, y, capacity):
    """Join the cheapest pair of all, or else drop the lightest centre."""
    kept = []
    for x, label in zip(X.astype(float), y, strict=True):
        kept.append((label, 1, x))
        if len(kept) > capacity:
            pairs = [(a, b) for a, b in itertools.combinations(kept, 2) if a[0] == b[0]]
            a, b = min(
                pairs,
                key=lambda p: np.linalg.norm(p[0][2] - p[1][2]) ** 3 / (1 / p[0][1] + 1 / p[1][1]),
            )
            kept = [each for each in kept if each is not a and each is not b]
            kept.append((a[0], a[1] + b[1], (a[1] * a[2] + b[1] * b[2]) / (a[1] + b[1])))
    return np.array(sorted([*x, label] for label, _, x in kept))


def learn(state, X, y):
    return jax.lax.scan(lambda state, row: stream.update(state, *row), state, (X, y))[0]


@pytest.mark.first_is_quick
def test_merging_matches_the_reference_under_scan_and_vmap(rng, dtype):
    X, y = rng.normal(size=(2, 200, 3)).astype(dtype), rng.integers(3, size=(2, 200))
    y[1].sort()
    start = stream.init(12, 3, 3, retention="merge")
    both = jax.vmap(lambda X, y: stream.spheres(learn(start, X, y)))(X, y)
    for i in range(2):
        centers, labels, radii = (np.asarray(array[i]) for array in both[:3])
        assert_allclose(sorted(np.c_[centers, labels].tolist()), merged(X[i], y[i], 12), atol=1e-5)
        d = reference.distances(centers, centers, "euclidean")
        assert_allclose(radii, reference.radii(d, labels), rtol=1e-5)


def test_a_merging_memory_resumes_from_a_file_and_names_no_row(rng, tmp_path):
    X = pd.DataFrame(rng.normal(size=(400, 3)), index=[f"r{i}" for i in range(400)])
    y = np.repeat(list("dbca"), 100)
    whole = ihc.IHCClassifier(capacity=12, retention="merge").fit(X, y)
    ihc.IHCClassifier(capacity=12, retention="merge").fit(X[:150], y[:150]).save(tmp_path / "m")
    resumed = ihc.load(tmp_path / "m").partial_fit(X[150:], y[150:])
    assert_array_equal(resumed.centers_, whole.centers_)
    assert_array_equal(resumed.predict_proba(X), whole.predict_proba(X))
    assert_array_equal(resumed.novelty_pvalues(X), whole.novelty_pvalues(X))
    assert b"r399" not in pickle.dumps(whole)

    prepared = ihc.PreparedClassifier(whole).fit(X, y)
    for model in whole, prepared:
        found = model.explain(X, details=True)
        assert not {"index", "row_name", "other_index"} & {*found}
        assert_array_equal(whole.labels_[found["sphere"]], found["prediction"])
        assert_array_equal(whole.labels_[found["other_sphere"]], found["other_label"])
        with pytest.raises(ValueError, match="merge"):
            model.forget([0])
    assert not hasattr(whole, "indices_")
    with pytest.raises(ValueError, match="means, not rows"):
        ihc.IHCSampler(retention="merge").fit(X, y)


@pytest.mark.parametrize("metric", ["hamming", "jaccard", "haversine", "gower"])
def test_a_metric_with_no_mean_is_refused(metric):
    with pytest.raises(ValueError, match="have no mean"):
        ihc.IHCClassifier(metric, capacity=2, retention="merge").fit(np.eye(2), [0, 1])


def test_more_classes_than_slots_keep_the_heaviest():
    model = ihc.IHCClassifier(capacity=2, retention="merge")
    model.fit([[0], [2], [4], [10], [20]], list("aaabc"))
    assert model.labels_.tolist() == ["a", "c"]
    assert_allclose(model.centers_, [[2], [20]], rtol=1e-14)


class RoundRobin(stream.Policy):
    """Only the even classes enter, and take the slots in turn."""

    turn: jax.Array

    @classmethod
    def start(cls, capacity, max_classes, dtype, z):
        return cls(np.int32(0))

    def choose(self, spheres, x, y, key):
        enters = (y % 2 == 0) & (spheres.labels >= 0).all()
        slot = jnp.where(enters, self.turn % len(spheres.labels), -1)
        return RoundRobin(self.turn + enters.astype(jnp.int32)), slot


def test_a_policy_of_ones_own_keeps_its_records(tmp_path):
    X, y = np.arange(9.0)[:, None], np.arange(9) % 2
    model = ihc.IHCClassifier(capacity=3, retention=RoundRobin).fit(X[:5], y[:5])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[5:], y[5:])
    assert model.indices_.tolist() == [4, 6, 8]
    with pytest.raises(ValueError, match="holds no code"):
        model.save(tmp_path / "m")
    with pytest.raises(ValueError, match="must override choose"):
        ihc.IHCClassifier(capacity=3, retention=type("Idle", (stream.Policy,), {})).fit(X, y)


def test_classes_in_turn_are_learned_as_well_as_by_a_balanced_sample(rng):
    X, y = load_digits(return_X_y=True)
    scores = []
    for together in [1, 2, 3] * 3:
        train, test = np.split(rng.permutation(len(y)), [1200])
        sample = np.concatenate([train[y[train] == c][:10] for c in range(10)])
        train = train[(rng.permutation(10)[y[train]] // together).argsort(stable=True)]
        models = [ihc.IHCClassifier().fit(X[sample], y[sample])] + [
            ihc.IHCClassifier(capacity=100, retention=name).fit(X[train], y[train])
            for name in ("utility", "merge")
        ]
        scores.append([model.score(X[test], y[test]) for model in models])
    sampled, utility, merge = np.mean(scores, axis=0)
    assert utility > sampled - 0.01
    assert merge > sampled + 0.05
