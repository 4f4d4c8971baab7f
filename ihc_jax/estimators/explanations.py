"""The tables that ``explain`` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from .row_names import RowNames

if TYPE_CHECKING:
    import pandas as pd


Columns = dict[str, Any]


def numbered(name: str, values: ndarray) -> Columns:
    """Return a column for each target. If there are several, their names are numbered."""
    each = values.reshape(len(values), -1).T
    return {f"{name}_{place}" if len(each) > 1 else name: one for place, one in enumerate(each)}


def other_class(labels: ndarray, indices: ndarray, exists: ArrayLike, **more: Any) -> Columns:
    """Return the columns on the best row of another class. If none ``exists``, index is -1."""
    return {
        "other_label": labels if np.all(exists) else np.where(exists, labels, np.array(None)),
        "other_index": np.where(exists, indices, -1),
        **{f"other_{name}": values for name, values in more.items()},
    }


def with_names(table: pd.DataFrame, names: RowNames) -> pd.DataFrame:
    """Add the names of the training rows whose positions the table has."""
    table = table.assign(row_name=names.of(table["index"].to_numpy()))
    if "other_index" not in table:
        return table
    table = table.assign(other_row_name=names.of(table["other_index"].to_numpy()))
    return table.assign(
        other_row_name=table["other_row_name"].where(table["other_index"].array >= 0)
    )


def explanation(
    X: ArrayLike, columns: Columns, names: RowNames | None, lines: int = 1
) -> pd.DataFrame:
    """Return the columns under the index of the queries ``X``, each of which has some ``lines``."""
    import pandas as pd

    count = len(next(iter(columns.values()))) // lines
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(count)
    table = pd.DataFrame(columns, index=index.repeat(lines) if lines > 1 else index)
    return table if names is None else with_names(table, names)
