"""What Lopes and Ribeiro (2015) report. Nothing here is a result of ours."""

from typing import NamedTuple

import pandas as pd

_EUC, _MAN, _CAN, _CHE, _MIN = "euclidean", "manhattan", "canberra", "chebyshev", "minkowski_d"

# Samples, inputs and classes, then the best metric at gravity 0 (1-NN), 1 and 2.
_TABLE_2 = {
    "balance": (500, 4, 3, _CHE, _CHE, _CAN),
    "breast_cancer": (569, 30, 2, _MAN, _MAN, _EUC),
    "ecoli": (336, 7, 8, _EUC, _MIN, _MIN),
    "german": (1000, 59, 2, _EUC, _CAN, _MAN),
    "glass": (214, 9, 6, _MAN, _MAN, _MAN),
    "haberman": (306, 3, 2, _MIN, _EUC, _EUC),
    "heart_statlog": (270, 20, 2, _CAN, _CAN, _CAN),
    "ionosphere": (351, 34, 2, _MAN, _CHE, _CHE),
    "iris": (150, 4, 3, _CHE, _MIN, _CHE),
    "pima": (768, 8, 2, _EUC, _MIN, _EUC),
    "sonar": (208, 60, 2, _MAN, _MAN, _EUC),
    "tic_tac_toe": (958, 9, 2, _CAN, _EUC, _MIN),
    "vehicle": (946, 18, 4, _EUC, _EUC, _EUC),
    "wine": (178, 13, 3, _MAN, _MAN, _MAN),
    "yeast": (1484, 8, 10, _MAN, _EUC, _EUC),
}
BEST = {dataset: row[3:] for dataset, row in _TABLE_2.items()}

#: Chebyshev's F-score on Tic-tac-toe, for every algorithm, to the four decimals given.
TIC_TAC_TOE_SCORE = 0.2574

#: Manhattan's mean F-score less Euclidean's, by gravity. At gravity 1 only the sign is given.
MANHATTAN_LEAD = {0: 0.0037, 1: None, 2: 0.0016}


class StatedTest(NamedTuple):
    """A one-sided Wilcoxon test from section 4. Each side is a metric and a gravity."""

    claim: int
    better: tuple[str, int]
    worse: tuple[str, int]
    level: float
    significant: bool = True


# The level at which IHC beats 1-NN. "The same holds" at gravity 2, "except for" Canberra.
_OVER_1NN = {_EUC: 0.005, _MAN: 0.005, _CAN: 0.005, _CHE: 0.01, _MIN: 0.005}

# The level at which one metric beats another, by gravity.
_BETWEEN_METRICS = {
    (_EUC, _CHE): {0: 0.025, 1: 0.05, 2: 0.05},
    (_MAN, _CHE): {0: 0.025},
    (_EUC, _CAN): {1: 0.025, 2: 0.025},
    (_MAN, _CAN): {0: 0.01, 1: 0.005, 2: 0.01},
    (_EUC, _MIN): {0: 0.025, 1: 0.025, 2: 0.05},
    (_MAN, _MIN): {0: 0.05},
}

TESTS = (
    *(
        StatedTest(3, (metric, gravity), (metric, 0), level, (metric, gravity) != (_CAN, 2))
        for gravity in (1, 2)
        for metric, level in _OVER_1NN.items()
    ),
    *(
        StatedTest(7, (better, gravity), (worse, gravity), level)
        for (better, worse), levels in _BETWEEN_METRICS.items()
        for gravity, level in levels.items()
    ),
)

CLAIMS = {
    1: "The best metric for each data set and algorithm is the one in its Table 2",
    2: "IHC gives the best result on every data set but Iris",
    3: "IHC significantly beats 1-NN, except with Canberra at g = 2",
    4: "Chebyshev is worst on average and fails on Tic-tac-toe, yet suits Ionosphere and Iris",
    5: "Canberra is next worst, yet best on Heart-statlog; Minkowski suits Ecoli, Manhattan Glass",
    6: "Manhattan narrowly leads Euclidean for 1-NN and at g = 2, and trails it at g = 1",
    7: "Euclidean and Manhattan significantly beat the other metrics, in the pairs listed",
}


def table() -> pd.DataFrame:
    """Return the paper's Table 2 as printed, in this package's names for data sets and metrics.

    Returns
    -------
    DataFrame
        Indexed by ``dataset``, with its ``samples``, ``inputs`` and ``classes``, and the best
        metric at each gravity: ``best_0`` (1-NN), ``best_1`` and ``best_2``.

    Examples
    --------
    >>> from ihc_jax import study
    >>> study.paper.table().loc["iris", "best_0"]
    'chebyshev'
    """
    columns = ["samples", "inputs", "classes", "best_0", "best_1", "best_2"]
    return pd.DataFrame.from_dict(_TABLE_2, "index", columns=columns).rename_axis("dataset")
