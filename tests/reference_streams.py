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


def lot(position):
    return position * (5**0.5 - 1) / 2 % 1


class Attendance:
    """Which classes are away, from each arrival's label and the vote that it got."""

    def __init__(self, n_classes, capacity):
        self.absence, self.usual = np.zeros((2, n_classes))
        self.capacity, self.last, self.run, self.doubt = capacity, None, 0, 0

    def call(self, label, vote, counts):
        shares, others = counts / (counts.sum() + 1), np.arange(len(counts)) != label
        same, self.last = label == self.last, label
        self.run = self.run * same - np.log(shares[label])
        alone = 12 < counts[label] == counts.sum()
        long_run = alone or self.run > max(12, 0.03 * self.capacity)
        rates = np.minimum(shares / shares[~others | (self.absence <= 12)].sum(), 0.25)
        self.absence = np.clip(self.absence + np.where(others, rates, np.log(0.01)), 0, 16)
        new = counts[label] <= 30 and counts[label] < 0.5 * counts[counts > 0].mean()
        self.away = others & (counts > 0) & (long_run | (self.absence > (1.5 if new else 12)))
        floor = 4 if same and self.doubt >= 4 else 0
        self.doubt = max(self.doubt + self.usual[label] - vote - 0.25, floor)
        self.one_sided = (long_run or new or shares[self.away].sum() > 0.45) and self.doubt < 4
        if not self.one_sided:
            self.usual[label] += 0.02 * (vote - self.usual[label])


class Utility(Window):
    gap, net, gross, drift, lead = 0.1, 0, 0, 0, 0

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.roll = Attendance(len(self.counts), self.capacity)

    def review(self, i, winner):
        """Put row ``i`` to the soft vote, and return its surprise."""
        kept, radii, roll = self.indices(), self.radii(), self.roll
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
        roll.call(self.y[i], everyone, self.counts)
        away = roll.away[self.y[kept]]
        judged = ~(away & roll.one_sided)
        gains = judged * np.array([everyone - vote(np.arange(n) != k) for k in range(n)])
        tested = not roll.one_sided
        surprising = gains * [row.surprise for row in self.rows]
        self.net += 0.002 * (surprising.sum() - self.net)
        self.gross += 0.002 * (np.abs(surprising).sum() - self.gross)
        self.drift += 0.02 * (gains @ (0.5 - age) - self.drift)
        self.lead = max(self.lead + vote(age < 0.2) - everyone - 0.05, 0)
        self.lead *= i >= self.capacity and not roll.one_sided
        drift = 0 if roll.one_sided else self.drift
        fading = 1 + ~away * (0.02 + 300 * max(drift - 0.002, 0)) / n
        ageing = 1 + ~away * (n < self.capacity <= i) * max(drift - 0.02, 0)
        for k, row in enumerate(self.rows):
            row.utility, row.surprise = (
                row.utility / fading[k] + gains[k],
                row.surprise * (1 - 1 / n),
            )
            row.hits = row.hits / ageing[k] + tested * weights[k] * right[k]
            row.trials = row.trials / ageing[k] + tested * weights[k]
        return 1 - everyone

    def least_worth(self, label):
        labels, utilities = self.y[self.indices()], np.array([row.utility for row in self.rows])
        sizes = np.bincount([*labels, label], minlength=len(self.counts))
        quotas = np.maximum(self.capacity * np.sqrt(self.counts) / np.sqrt(self.counts).sum(), 1)
        worth = (
            utilities
            + 0.03 * self.capacity / np.count_nonzero(self.counts) / (sizes - 0.99)[labels]
        )
        excess = np.where(self.roll.away, sizes / quotas, 0)
        if excess.max() > 1 and sizes[label] <= quotas[label]:
            candidates = excess[labels] == excess.max()
        else:
            candidates = ~self.roll.away[labels] | (utilities < 0) & (not self.roll.one_sided)
        return np.where(candidates, worth, np.inf).argmin()

    def drop_outdated(self):
        kept = self.indices()
        n, labels = len(kept), self.y[kept]
        newest = np.arange(n)[::-1] < 0.15 * n
        gaps = (self.d[np.ix_(kept, kept)] + np.diag(np.full(n, np.inf)))[newest].min(axis=0)
        reach = 2 * np.quantile(gaps[newest], 0.9, method="lower")
        rare = np.bincount(labels)[labels] < n / len(set(labels)) / 4
        sampled = ~np.isin(labels, labels[newest]) & (lot(kept) < 0.25)
        stays = newest | rare | (gaps > reach) | sampled
        self.rows = [row for row, stay in zip(self.rows, stays, strict=True) if stay]

    def learn(self, i, winner):
        if self.rows:
            surprise = self.review(i, winner)
        else:
            surprise = 0
            self.roll.call(self.y[i], 0, self.counts)
        full = len(self.rows) == self.capacity
        usual = (self.accuracy().sum() + self.capacity - len(self.rows)) / self.capacity
        if full:
            del self.rows[self.least_worth(self.y[i])]
        welcome = 0.15 + surprise * (0.1 + 0.8 * self.net / (self.gross + 1e-4))
        self.rows.append(Stored(i, 1 - 0.8 * surprise, 1, welcome, surprise))
        if self.roll.one_sided:
            self.rows[-1].utility, self.rows[-1].surprise = 0.1 * lot(i), 0
            self.rows[-1].hits = min(usual, 1 - 0.8 * surprise * self.roll.usual[self.y[i]])
        n = len(self.rows)
        if self.lead > 3:
            self.lead = 0
            self.drop_outdated()
        return True, full, n - len(self.rows)


POLICIES = {"window": Window, "radius": Radius, "utility": Utility}
