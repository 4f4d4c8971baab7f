"""Dates and times as numbers of seconds, from their own types or from text.

A date counts from 1970 on the clock of the training table's time zone, so that noon is noon in
summer and in winter. A time of day counts from midnight.
"""

import datetime
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from .common import option, quoted

TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"[12]\d{3}"
_NAMED = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[ap]m)?"
_OFFSET = r"(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?)"
#: Its day may come first or second. With a short year, 1.2.10 is more likely a version.
_EITHER = re.compile(rf"(?=.*/|\d\d.\d\d|.*\d{{4}})({_DAY})[-/.]({_DAY})[-/.]({_YEAR}|\d\d)\b")
_WRITTEN = re.compile(
    rf"(?:{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}|{_EITHER.pattern}|{_DAY}[- ]{_NAMED}[- ](?:\d\d){{1,2}}|"
    rf"{_NAMED} (?:{_DAY},? )?{_YEAR})(?:,?[t ]{_CLOCK} ?{_OFFSET}?)?|"
    rf"{_YEAR}-(?:0\d|1[0-2])|{_CLOCK}",
    re.IGNORECASE | re.ASCII,
)
_GAP = re.compile(r"\??|#?n/?a|na[nt]|null|none|-+", re.IGNORECASE)
#: A column holds dates if this share of its different values are. The rest are then faults.
_NEARLY_ALL = 0.9
_AS_TEXT = f"In training, {option('categorical')} keeps it as text."


class Dates(NamedTuple):
    """What a column of dates or times was like in training."""

    #: Whether 03/04/2021 is in April, if that is known.
    dayfirst: bool | None = None
    zone: str | None = None
    #: Whether they are durations or times of day, and not points in the calendar.
    spans: bool = False

    def shown(self, seconds: ndarray) -> Any:
        """Return seconds in pandas' types."""
        import pandas as pd

        micros = np.round(1e6 * seconds.astype(float))
        if self.spans:
            return pd.TimedeltaIndex(micros.astype("m8[us]"))
        summer = np.ones(len(seconds), bool)  # An hour that the clocks repeat has one number.
        return pd.DatetimeIndex(micros.astype("M8[us]")).tz_localize(self.zone, summer)


def _is_date(value: object) -> bool:
    return isinstance(value, TYPES) or bool(_WRITTEN.fullmatch(str(value).strip()))


def _is_gap(value: object) -> bool:
    return isinstance(value, str) and bool(_GAP.fullmatch(value.strip()))


def are_dates(values: Sequence[Any]) -> bool:
    """Tell whether the different values of a column are dates or times."""
    some = [value for value in values[:: len(values) // 200 + 1] if not _is_gap(value)]
    return sum(map(_is_date, some)) >= _NEARLY_ALL * len(some) > 0


def proven_order(values: Sequence[Any], otherwise: bool | None) -> bool | None:
    """Tell whether the day comes first, if a number over 12 shows it."""
    for parts in filter(None, (_EITHER.match(str(value).strip()) for value in values)):
        if max(int(parts[1]), int(parts[2])) > 12:
            return int(parts[1]) > 12
    return otherwise


def _year_first(text: str, dayfirst: bool | None, where: str) -> str:
    if not (parts := _EITHER.match(text)):
        return text
    first, second, year = map(int, parts.groups())
    if dayfirst is None and first != second:
        raise ValueError(
            f"{quoted(text)} in {where} may be day first or month first. Write the dates as "
            f"2021-12-31, convert them with pandas.to_datetime, or set {option('dayfirst')}."
        )
    year += 0 if year > 99 else 2000 if year < 69 else 1900  # As POSIX has it
    month, day = (second, first) if dayfirst else (first, second)
    return f"{year}-{month:02}-{day:02}{text[parts.end() :]}"


def _parsed(values: Sequence[Any], dayfirst: bool | None, where: str) -> Any:
    """Return text as a pandas index. With offsets from UTC, which name no zone, it is in UTC."""
    import pandas as pd

    texts = [str(value).strip() for value in values]
    clocks = np.array([bool(re.match(_CLOCK, text)) for text in texts])
    offsets = np.array([bool(re.search(rf"(?i){_CLOCK} ?{_OFFSET}$", text)) for text in texts])
    for marks, what in (clocks, "times of day and dates"), (offsets, "times with and without zone"):
        if marks.any() and not marks.all():
            raise ValueError(
                f"There are {what} in {where}: {quoted(texts[marks.argmax()])} and "
                f"{quoted(texts[marks.argmin()])}. Write them all alike."
            )
    spelled = [f"1970-01-01 {t}" if clocks[0] else _year_first(t, dayfirst, where) for t in texts]
    times = pd.to_datetime(spelled, format="mixed", errors="coerce", utc=bool(offsets[0]))
    # pandas would read 2021-13-01 as the 13th of January, and "today" as today.
    if (faulty := times.isna() | ~np.array([*map(_is_date, spelled)])).any():
        raise ValueError(
            f"{quoted(texts[faulty.argmax()])} in {where} is not a date, or has its day and month "
            f"in another order than the rest. Correct it, or make it a gap. {_AS_TEXT}"
        )
    return times - times.normalize() if clocks[0] else times


def as_seconds(
    values: Sequence[Any], name: object, known: Dates, *, learn: bool
) -> tuple[ndarray, Dates]:
    """Return the different values of a column as seconds, and a description of them.

    The order of day and month is settled by the values, or else by what is ``known``. Unless it is
    to ``learn`` their time zone, they are moved to the known one.
    """
    import pandas as pd

    where = f"column {quoted(name)}"
    present = np.array([not _is_gap(value) for value in values], bool)
    given = list(itertools.compress(values, present))
    seconds = np.full(len(values), np.nan)
    if not given:
        return seconds, known
    times = pd.Index(given)
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    dayfirst = known.dayfirst
    if times.dtype.kind not in "mM":
        dayfirst = proven_order(given, dayfirst)
        times = _parsed(given, dayfirst, where)
    zone = getattr(times, "tz", None)
    own = Dates(dayfirst, zone and getattr(zone, "key", getattr(zone, "zone", "UTC")))
    own = own._replace(spans=times.dtype.kind == "m")
    known = own if learn else known
    if own.spans != known.spans or bool(own.zone) != bool(known.zone):
        wanted = "durations or times of day"
        if not known.spans:
            wanted = f"dates {'with a' if known.zone else 'with no'} time zone"
        raise ValueError(
            f"In training, {where} held {wanted}, but it has {quoted(given[0])}. Write it as it "
            "was then. In pandas, tz_localize gives dates a zone or takes it away."
        )
    if known.zone:
        times = times.tz_convert(known.zone).tz_localize(None)
    seconds[present] = times.as_unit("us").asi8 / 1e6
    return seconds, known
