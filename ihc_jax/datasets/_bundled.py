"""Read, verify and encode the bundled data files."""

import contextlib
import difflib
import hashlib
import io
import tomllib
from importlib import resources
from typing import Literal, NamedTuple, overload

import numpy as np
import pandas as pd
from numpy import ndarray


class DatasetInfo(NamedTuple):
    """Facts about one bundled data set, as :func:`info` returns them.

    Attributes
    ----------
    name : str
        The name that :func:`load` takes.
    title : str
        The name for display. For the sets in ``STUDY`` it is the one in the paper's Table 2.
    description : str
        The classification task, in one line.
    credit : str
        The creators and donors of the data.
    license : str
        The licence as other projects quote it from UCI, or ``"not verified"``.
    doi : str or None
        The DOI of the set at UCI, where one is known.
    nominal : tuple of str
        The raw columns that hold categories.
    notes : str
        Differences from the paper or from UCI's file, and pitfalls. May be empty.

    Examples
    --------
    >>> from ihc_jax import datasets
    >>> datasets.info("heart_statlog").nominal
    ('chest_pain', 'resting_ecg', 'thal')
    """

    name: str
    title: str
    description: str
    credit: str
    license: str
    doi: str | None
    nominal: tuple[str, ...] = ()
    notes: str = ""


_GROUPS = tomllib.loads((resources.files("ihc_jax.datasets") / "catalogue.toml").read_text("utf-8"))
CATALOGUE = {
    name: DatasetInfo(name, **{"doi": None} | facts)._replace(
        nominal=tuple(facts.get("nominal", ()))
    )
    for group in _GROUPS.values()
    for name, facts in group.items()
}
#: The fifteen sets of Lopes and Ribeiro (2015), in the order of its Table 2.
STUDY = tuple(_GROUPS["study"])
#: Those, and then the two large ones. None has missing values.
NAMES = (*STUDY, *_GROUPS["large"])
#: Further sets, which are kept for testing conclusions.
CONFIRMATION = tuple(_GROUPS["confirmation"])


def info(name: str) -> DatasetInfo:
    """Describe a bundled data set without reading it.

    Parameters
    ----------
    name : str
        One of ``NAMES`` or ``CONFIRMATION``.

    Returns
    -------
    DatasetInfo
        The set's title, description, credit, licence, DOI, nominal columns and notes.

    Raises
    ------
    ValueError
        If no bundled set has that name.

    Examples
    --------
    >>> from ihc_jax import datasets
    >>> iris = datasets.info("iris")
    >>> iris.credit, iris.license
    ('R. A. Fisher', 'CC BY 4.0')
    """
    if not isinstance(name, str):
        raise ValueError(f"name must be a string such as 'iris', but is a {type(name).__name__}.")
    if name not in CATALOGUE:
        # A prefix wins, since by spelling alone "heart" is nearest to "yeast".
        near = [known for known in CATALOGUE if name and known.startswith(name.lower())]
        near += difflib.get_close_matches(name.lower(), CATALOGUE, n=1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise ValueError(f"Unknown data set {name!r}.{hint} Known names: {', '.join(CATALOGUE)}.")
    return CATALOGUE[name]


# Sets whose nominal columns become one number each: the level's position in this tuple.
_ORDINAL_LEVELS = {"tic_tac_toe": ("x", "o", "b")}

_REPAIR = "Reinstall ihc_jax to restore it."


@overload
def load(
    name: str, *, as_frame: Literal[False] = ..., encode: Literal[True] = ...
) -> tuple[ndarray, ndarray]: ...
@overload
def load(
    name: str, *, as_frame: Literal[True], encode: bool = ...
) -> tuple[pd.DataFrame, pd.Series]: ...
@overload
def load(
    name: str, *, as_frame: bool = ..., encode: Literal[False]
) -> tuple[pd.DataFrame, pd.Series]: ...
@overload
def load(
    name: str, *, as_frame: bool = ..., encode: bool = ...
) -> tuple[ndarray, ndarray] | tuple[pd.DataFrame, pd.Series]: ...
def load(
    name: str, *, as_frame: bool = False, encode: bool = True
) -> tuple[ndarray, ndarray] | tuple[pd.DataFrame, pd.Series]:
    """Load a bundled data set, unscaled. Each call returns fresh, writable copies.

    Parameters
    ----------
    name : str
        One of ``NAMES`` or ``CONFIRMATION``.
    as_frame : bool, default False
        Return a DataFrame and a Series instead of NumPy arrays.
    encode : bool, default True
        Turn nominal columns into numbers (see Notes). If False, return the raw DataFrame, with
        nominal columns of dtype ``category``, and a Series, whatever `as_frame` says.

    Returns
    -------
    X : ndarray or DataFrame of shape (n_samples, n_features)
        The inputs. Encoded inputs are float64, and the array is C-contiguous.
    y : ndarray or Series of shape (n_samples,)
        The labels as UCI spells them: strings or integers.

    Raises
    ------
    ValueError
        If no bundled set has that name.
    OSError
        If the installed file is missing or fails its checksum.

    Notes
    -----
    A nominal column with three or more levels is replaced, where it stands, by one indicator per
    level that occurs, named ``column=level``. A column with two levels keeps only the indicator of
    the second. Tic-tac-toe is the exception, with one input per square: x = 0, o = 1, b = 2.

    A missing value is NaN, and so is each indicator of a missing level. Only sets in
    ``CONFIRMATION`` have any. :class:`ihc_jax.study.Preparer` fills them.

    Examples
    --------
    >>> from ihc_jax import datasets
    >>> X, y = datasets.load("iris")
    >>> X.shape, str(y[0])
    ((150, 4), 'Iris-setosa')
    >>> X, y = datasets.load("heart_statlog", as_frame=True)
    >>> list(X.columns[:4])
    ['age', 'sex', 'chest_pain=1', 'chest_pain=2']
    >>> datasets.load("german")[0].shape, datasets.load("german", encode=False)[0].shape
    ((1000, 59), (1000, 20))
    """
    record = info(name)
    table = _read_table(record)
    labels = table.pop(table.columns[-1])
    if not encode:
        return table, labels
    inputs = _encode(table, record)
    if as_frame:
        return inputs, labels
    label_type = np.int64 if pd.api.types.is_integer_dtype(labels) else np.str_
    return np.array(inputs, dtype=np.float64, order="C"), np.array(labels.tolist(), label_type)


def _read_resource(filename: str) -> bytes:
    """Return the bytes of one file in the package's data folder."""
    try:
        return (resources.files("ihc_jax.datasets") / "data" / filename).read_bytes()
    except FileNotFoundError as error:
        raise FileNotFoundError(f"The bundled file {filename} is missing. {_REPAIR}") from error


def _read_verified(filename: str) -> bytes:
    """Return the bytes of a data file after checking them against SHA256SUMS."""
    content = _read_resource(filename)
    entry = f"{hashlib.sha256(content).hexdigest()}  {filename}".encode()
    if entry not in _read_resource("SHA256SUMS").splitlines():
        raise OSError(
            f"The bundled file {filename} is damaged: its checksum does not match SHA256SUMS. "
            f"{_REPAIR}"
        )
    return content


def _parse(cells: pd.Series) -> pd.Series:
    """Convert text to integers, failing that to floats, failing that to strings."""
    # Python's float() round-trips exactly. read_csv needs float_precision for that in older
    # versions of pandas, and newer ones deprecate the option.
    for dtype in (np.int64, np.float64):
        with contextlib.suppress(ValueError):
            return cells.replace("", "nan").astype(dtype)
    return cells.astype(str)


def _read_table(record: DatasetInfo) -> pd.DataFrame:
    """Parse a set's file, with the label last and the nominal columns as categories."""
    content = io.BytesIO(_read_verified(f"{record.name}.csv.gz"))
    text = pd.read_csv(content, compression="gzip", dtype=object, na_filter=False)
    table = pd.DataFrame(
        {
            column: text[column] if column in record.nominal else _parse(text[column])
            for column in text.columns
        }
    )
    for column in record.nominal:
        # Sorting by length first puts German's A410 after A49.
        found = sorted({*table[column]} - {""}, key=lambda level: (len(level), level))
        levels = list(_ORDINAL_LEVELS.get(record.name, found))
        table[column] = pd.Categorical(table[column].replace("", None), categories=levels)
    return table


def _encode(table: pd.DataFrame, record: DatasetInfo) -> pd.DataFrame:
    """Return the inputs as float64 columns, by the rule in the notes of :func:`load`."""
    encoded: dict[str, pd.Series] = {}
    for column in table.columns:
        values = table[column]
        if column not in record.nominal:
            encoded[column] = values
        elif record.name in _ORDINAL_LEVELS:
            encoded[column] = values.cat.codes
        else:
            levels = values.cat.categories
            for level in levels[1:] if len(levels) == 2 else levels:
                encoded[f"{column}={level}"] = (values == level).astype(float).where(values.notna())
    return pd.DataFrame(encoded).astype(np.float64)
