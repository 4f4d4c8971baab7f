"""The study's preparation of a table, as a transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin

from ihc_jax.common import check_choice
from ihc_jax.estimators._base import Estimator
from ihc_jax.schema import UNSEEN, Schema, adopt, reads, updates
from ihc_jax.tuning import SCALINGS, Preparation, check_encodable


class Preparer(TransformerMixin, Estimator):
    """Make a table numeric, complete and scaled, exactly as the study does in each fold.

    A missing number becomes the training median, and a missing category the commonest. A column
    of one or two categories becomes one indicator, and any other an indicator for each, as in the
    paper. Categories go in sorted order, so the order of the rows decides nothing. One that the
    training rows lack is as far from each as from the others: it sets no indicator, or sets a lone
    one halfway.

    Parameters
    ----------
    scale : {"range", "unit", "standard", None}, default "range"
        As in :func:`ihc_jax.study.compare`.

    Examples
    --------
    >>> import ihc_jax as ihc, pandas as pd
    >>> X = pd.DataFrame({"size": [0, None, 4], "soil": ["clay", "sand", "peat"]})
    >>> ihc.study.Preparer().fit_transform(X)
    array([[-1.,  1., -1., -1.],
           [ 0., -1., -1.,  1.],
           [ 1., -1.,  1., -1.]])
    """

    def __init__(self, scale: str | None = "range") -> None:
        self.scale = scale

    @updates
    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Learn the fills, the categories and the scaling. ``y`` is not used."""
        check_choice(self.scale, "scale", SCALINGS)
        schema, rows = Schema.fit(type(self).__name__, X, sort=True)
        adopt(self, schema)
        self._preparation = Preparation.fit(rows, schema.levels, self.scale)
        return self

    @reads
    def transform(self, X: ArrayLike) -> NDArray[Any]:
        """Return the rows as scaled numbers. Nothing is clipped."""
        rows = self._schema.read(X)
        check_encodable(len(rows), self._schema.levels)
        two_levels = [len(known or ()) == 2 for known in self._schema.categories]
        return self._preparation(rows, halfway=(rows == UNSEEN) & np.array([two_levels]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
