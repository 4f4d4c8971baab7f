"""The retention policies on plain lists, with every radius recomputed at every step."""

import dataclasses

import numpy as np
import reference


@dataclasses.dataclass
class Stored:
    index: int
    hits: float = 1
    trials: float = 1
    utility: float = 0
    surprise: float = 0


def wilson(share, n, z):
    centre = share + z**2 / (2 * n)
    return (centre + z * np.sqrt(share * (1 - share) / n + z**2 / (4 * n**2))) / (1 + z**2 / n)


class Window:
    """A stream over rows whose distances ``d`` are all known. ``rows`` runs from old to new."""

    def __init__(self, d, y, capacity, eps, gravity=1.0, ties="vote"):
        self.d, self.y, self.capacity = d, y, capacity
        self.rule = {"gravity": gravity, "eps": eps}
        self.ties, self.rows, self.counts = ties, [], np.zeros(y.max() + 1, int)

    def indices(self):
        return np.array([row.index for row in self.rows], int)

    def accuracy(self):
        return np.array([row.hits / row.trials for row in self.rows])

    def radii(self):
        kept = self.indices()
        return reference.radii(self.d[np.ix_(kept, kept)], self.y[kept])

    def winner(self, i):
        kept, spheres = self.indices(), {"radii": self.radii(), "accuracy": self.accuracy()}
        d, y = self.d[[i]][:, kept], self.y[kept]
        tied = reference.tied(d, **spheres, **self.rule)[0]
        label = reference.classify(d, y, ties=self.ties, counts=self.counts, **spheres, **self.rule)
        return np.flatnonzero(tied & (y == label[0]))[-1 if self.ties == "last" else 0]

    def step(self, i):
        """Return the prediction for row ``i``, and whether it was admitted, evicted, dropped."""
        winner = self.winner(i) if self.rows else None
        prediction = -1 if winner is None else self.y[self.rows[winner].index]
        self.counts[self.y[i]] += 1
        return prediction, *self.learn(i, winner)

    def learn(self, i, winner):
        full = len(self.rows) == self.capacity
        self.rows = [*self.rows[full:], Stored(i)]
        return True, full, 0


class Radius(Window):
    def learn(self, i, winner, z=0.7):
        self.rows.append(Stored(i))
        if len(self.rows) <= self.capacity:
            return True, False, 0
        labels, radii = self.y[self.indices()], self.radii()
        sizes = np.bincount(labels)[labels]
        givers = labels == self.y[i] if sizes[-1] == sizes.max() else sizes == sizes.max()
        forgotten = self.rows.pop(max(np.flatnonzero(givers), key=lambda k: (radii[k], k))).index
        judge = self.rows[self.winner(forgotten)]
        judge.trials += 1
        judge.hits += self.y[judge.index] == self.y[forgotten]
        seen = self.counts.sum()
        frequency = wilson(self.counts[self.y[judge.index]] / seen, seen, -z)
        noisy = wilson(judge.hits / judge.trials, judge.trials, z) < frequency
        if noisy:
            self.rows.remove(judge)
        return forgotten != i, forgotten != i, int(noisy)


class Utility(Window):
    gap, net, gross, drift, lead = 0.1, 0, 0, 0, 0

    def review(self, i, winner):
        """Put row ``i`` to the soft vote, and return its surprise."""
        kept, radii = self.indices(), self.radii()
        n, right = len(kept), self.y[kept] == self.y[i]
        pull = self.rule["gravity"] * self.accuracy() * np.where(np.isfinite(radii), radii, 0)
        behind = self.d[i, kept] - pull - (self.d[i, kept] - pull)[winner]
        weights = np.ones(n)
        if n > 1:
            second = np.delete(behind, winner).min()
            scale = self.d[i, kept[winner]] + second
            self.gap += 0.01 * (second / scale - self.gap)
            weights = (1 + np.minimum(behind / (2.4 * self.gap * scale), 1e3)) ** -8

        def vote(voters):
            return np.average(right[voters], weights=weights[voters]) if voters.any() else 0

        everyone, age = vote(np.ones(n, bool)), np.arange(n)[::-1] / n
        gains = np.array([everyone - vote(np.arange(n) != k) for k in range(n)])
        surprising = gains * [row.surprise for row in self.rows]
        self.net += 0.002 * (surprising.sum() - self.net)
        self.gross += 0.002 * (np.abs(surprising).sum() - self.gross)
        self.drift += 0.02 * (gains @ (0.5 - age) - self.drift)
        if i >= self.capacity:
            self.lead = max(self.lead + vote(age < 0.2) - everyone - 0.05, 0)
        fading = 1 + (0.02 + 300 * max(self.drift - 0.002, 0)) / n
        for row, gain, weight, hit in zip(self.rows, gains, weights, right, strict=True):
            row.utility, row.surprise = row.utility / fading + gain, row.surprise * (1 - 1 / n)
            row.hits, row.trials = row.hits + weight * hit, row.trials + weight
        return 1 - everyone

    def learn(self, i, winner):
        surprise = self.review(i, winner) if self.rows else 0
        full = len(self.rows) == self.capacity
        if full:
            labels = self.y[self.indices()]
            sizes = np.bincount([*labels, self.y[i]])[labels]
            bonus = 0.03 * self.capacity / np.count_nonzero(self.counts) / (sizes - 0.99)
            del self.rows[np.argmin(bonus + [row.utility for row in self.rows])]
        welcome = 0.15 + surprise * (0.1 + 0.8 * self.net / (self.gross + 1e-4))
        self.rows.append(Stored(i, 1 - 0.8 * surprise, 1, welcome, surprise))
        n = len(self.rows)
        if self.lead > 3:
            labels, self.lead = self.y[self.indices()], 0
            rare = np.bincount(labels)[labels] < n / len(set(labels)) / 4
            self.rows = [r for k, r in enumerate(self.rows) if rare[k] or n - 1 - k < n / 4]
        return True, full, n - len(self.rows)


POLICIES = {"window": Window, "radius": Radius, "utility": Utility}
