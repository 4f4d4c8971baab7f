"""Putting a table's rows in the order of a column of times."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ihc_jax.common._words import quoted


def as_times(column: pd.Series) -> pd.Series:
    """Return numbers or dates that put the rows in order. Day and month are never guessed."""
    if column.dtype.kind in "iuf":
        return column
    text = column.astype(str)
    with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits.
        forms = [guess_datetime_format(text.iloc[0], dayfirst=first) for first in (False, True)]
    if re.match(r"\d{4}\D", text.iloc[0]):
        forms = ["ISO8601", forms[0]]
    readings = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in forms if f]
    readings = [times for times in readings if times.notna().all()]
    if not readings or not readings[0].rank().equals(readings[-1].rank()):
        fault = "may be day first or month first" if readings else "are not all dates of one form"
        raise ValueError(
            f"The values of {quoted(column.name)}, such as {quoted(text.iloc[0])}, {fault}. "
            "Write them as 2024-01-31, or sort the file and use --file-order."
        )
    return readings[0]
