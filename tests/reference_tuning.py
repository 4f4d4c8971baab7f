"""Leave-one-out, soft votes and the weighter's loss, by plain refitting in NumPy."""

import numpy as np
import reference


def left_out(X, y, metric, gravity, ties):
    """Predict each row from a model that is built again without it and its copies."""
    between, eps, answers = reference.distances(X, X, metric), np.finfo(X.dtype).eps, []
    for row in range(len(X)):
        rest = np.flatnonzero((X[row] != X).any(axis=1))
        radii = reference.radii(between[np.ix_(rest, rest)], y[rest])
        d = between[[row]][:, rest]
        answers.append(reference.classify(d, y[rest], radii, gravity, ties, eps)[0])
    return np.array(answers)


def shares(queries, X, y, metric, gravity, temperature):
    """Return each class's share of the vote of all spheres."""
    radii = reference.radii(reference.distances(X, X, metric), y)
    scores = reference.distances(queries, X, metric) - gravity * radii
    odds = np.exp((scores.min(axis=1, keepdims=True) - scores) / temperature)
    votes = odds @ np.eye(y.max() + 1)[y]
    return votes / votes.sum(axis=1, keepdims=True)


def loss(X, y, axes, penalty):
    """Return the loss in ``FeatureWeighter``'s docstring, for weights or for a matrix."""
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    Z = Z * axes if axes.ndim == 1 else Z @ axes
    odds = np.exp(-np.sqrt(np.square(Z[:, None] - Z[None]).sum(axis=-1) + 0.1**2))
    np.fill_diagonal(odds, 0)
    right = (odds * (y[:, None] == y[None])).sum(axis=1) / odds.sum(axis=1)
    return penalty * np.square(axes).sum() / 2 - np.log(0.3 + right).sum()


def slope(function, at, step=1e-5):
    """Differentiate by central differences."""
    steps = step * np.eye(at.size).reshape(-1, *at.shape)
    return np.array([function(at + h) - function(at - h) for h in steps]) / (2 * step)
