"""Dates and times as numbers of seconds, from their own types or from text.

A date counts from 1970 on the clock of the training table's time zone, so that noon is noon in
summer and in winter. A time of day counts from midnight.

Text is a day, a clock, or both. A column's days have one format, which pandas finds and a model
records. What a value means depends on that record alone, and never on the other values.
"""

import bisect
import datetime
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy import ndarray

from .common import is_gap, option, quoted

TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
#: With nothing else to go by, a year of two digits lies within fifty of these.
USUAL_YEARS = (1989, 1990)

#: A duration's days, the clock and the offset. Files leave out the parts of a clock that are 0.
_CLOCK = re.compile(
    r"(?i)[, :t]*(?<!\d)((?:-?\d+ days?,? \+?|-)?\d+:\d\d[:.\d]*(?: ?[ap]m)?|^\d+ days?$)"
    r"(?: ?(z|utc|gmt|[-+]\d\d:?\d*))?"
)
#: pandas finds no format for a year of two digits. But 1.2.10 is more likely a version.
_SHORT_YEAR = re.compile(r"(?i)^(\d\d?(?:/\d\d?/|[-/ ]?[a-z]{3,}[-/ ]?)|\d\d[-.]\d\d[-.])(\d\d)$")
_LOOKS = re.compile(r"\d/\d\d?/\d\d|\b(19|20)\d\d[-/.]\d+[-/.]\d|(\d\W+\w+|\w\W+\d+)\W+(19|20)\d\d")
#: The values that formats are found from.
_SAMPLE = 12
_AS_TEXT = f"In training, {option('categorical')} keeps it as text."


class Dates(NamedTuple):
    """What a column of dates or times was like in training."""

    #: Whether 03/04/2021 is in April, if that is known.
    dayfirst: bool | None = None
    zone: str | None = None
    #: Whether they are durations or times of day, and not points in the calendar.
    spans: bool = False
    #: Of the days, as ``strptime`` has it, or "%M:%S" if a short clock has no hours.
    format: str | None = None
    #: The first and the last. Models of earlier releases have the century of POSIX.
    years: tuple[int, int] = (2018, 2019)

    def reordered(self, given: bool | None, shown: bool | None = None) -> Self:
        """Follow an order of day and month that is given, or else its own, or else a file's."""
        orders = given, self.dayfirst, shown
        return self._replace(dayfirst=next((one for one in orders if one is not None), None))

    def shown(self, seconds: ndarray) -> Any:
        """Return seconds in pandas' types."""
        import pandas as pd

        if self.spans:
            return pd.to_timedelta(seconds.astype(float), unit="s")
        micros = np.round(1e6 * seconds.astype(float))
        summer = np.ones(len(seconds), bool)  # An hour that the clocks repeat has one number.
        return pd.DatetimeIndex(micros.astype("M8[us]")).tz_localize(self.zone, summer)


def _parts(value: object) -> tuple[str, str, str]:
    """Return a value's day, its clock and its offset from UTC, each of which may be empty."""
    before, clock, offset, after, *_ = *_CLOCK.split(str(value).strip(), 1), "", "", ""
    return (before + after).replace("Sept ", "Sep "), clock, offset or ""


def _formats(day: str) -> Iterator[str]:
    """Yield those that pandas finds for a day, and that name a year and a month."""
    from pandas.tseries.api import guess_datetime_format

    day = day.replace("9999", "2024")  # It stands for never, and is too late for pandas 2.
    long = _SHORT_YEAR.sub(r"\g<1>2024", day)
    # It would put the day second after a year too, and finds no month without a day.
    for text, dayfirst in (long, False), (long, not day[:4].isdigit()), (f"1 {long}", True):
        with warnings.catch_warnings(action="ignore"):
            found = (guess_datetime_format(text, dayfirst) or "")[3 * (text != long) :]
        if re.fullmatch(r"(?=.*%Y)(?=.*%[mbB])(?!%Y%|%Y.%d)(%[YmbBdaA]|[-/., ])+", found):
            yield found if long == day else found.replace("%Y", "%y")


def parsed(text: str, form: str, years: Sequence[int]) -> datetime.datetime | None:
    """Read text that fits a format. A short year takes the century nearest to these ``years``."""
    try:
        found = datetime.datetime.strptime(text, form)
        if "%y" not in form:
            return found
        first = sum(years) // 2 - 49
        year = first + (found.year - first) % 100
        return None if year - 100 >= years[0] or year + 100 <= years[1] else found.replace(year)
    except ValueError:
        return None


def _order(form: str) -> bool | None:
    """Tell whether the day comes first, in a format that could have either order."""
    return {"%d%m": True, "%m%d": False}.get(form[:2] + form[3:5])


def _day(text: str, known: Dates) -> datetime.datetime | None:
    """Read a day by the known format, or else by any other that leaves it one meaning."""

    def meanings(forms: Any) -> set[Any]:
        allowed = (f for f in forms if {_order(f), known.dayfirst} != {True, False})
        return {parsed(text, form, known.years) for form in allowed} - {None}

    found = meanings([known.format or "%Y-%m-%d"]) or meanings(_formats(text))
    return found.pop() if len(found) == 1 else None


def _times(values: Sequence[Any], known: Dates) -> tuple[Any, ndarray]:
    """Return values as a pandas index, with NaT for those that do not fit, and each one's kind.

    Those with an offset, which names no zone, are moved to UTC.
    """
    import pandas as pd

    days, clocks, offsets = (
        pd.Index(part, object) for part in zip(*map(_parts, values), strict=True)
    )
    kinds = np.where(days == "", "span", np.where(offsets == "", "date", "instant"))
    if known.format == "%M:%S":
        clocks = clocks.str.replace(r"^(?=\d+:[\d.]+$)", "0:", regex=True)
    places, distinct = (clocks + " " + offsets).factorize()
    spans = pd.to_datetime("1970-01-01 " + distinct, "coerce", utc=True, format="mixed")
    spans = spans - pd.Timestamp(0, tz="UTC")
    if kinds[0] == "span":
        long = pd.to_timedelta(distinct.where(spans.isna()).str.strip(), errors="coerce")
        return long.where(spans.isna(), spans).take(places).where(clocks != ""), kinds
    spans = spans.take(places).as_unit("us")
    places, distinct = days.factorize()
    return pd.Index(
        np.array([_day(day, known) for day in distinct], "M8[us]")[places]
    ) + spans, kinds


def _descriptions(texts: Sequence[str]) -> Iterator[Dates]:
    """Yield each that fits all the texts."""
    days = [*dict.fromkeys(_parts(text)[0] for text in texts)]
    if days == [""]:
        for form in [None, "%M:%S"][: 1 + any(text.count(":") == 2 for text in texts)]:
            if not _times(texts, found := Dates(spans=True, format=form))[0].hasnans:
                yield found
    for form in dict.fromkeys(form for day in days[:_SAMPLE] for form in _formats(day)):
        read = list(itertools.takewhile(bool, (parsed(day, form, USUAL_YEARS) for day in days)))
        run = np.unique([day.year for day in read if day])
        # 4411-10 is more likely a code than a month.
        if len(read) == len(days) and ("%d" in form or 1000 < run[0] < 3000):
            if "%y" in form:  # The run starts after the widest gap on the circle of a century.
                run[: np.diff(run, prepend=run[-1] - 100).argmax()] += 100
                run -= 100 * (run.min() + run.max() > sum(USUAL_YEARS) + 100)
            yield Dates(_order(form), format=form, years=(int(run.min()), int(run.max())))


def describe(values: Any, dayfirst: bool | None = None) -> Dates | None:
    """Describe a column's different values, if they are dates or times of one format.

    If day and month could be swapped and ``dayfirst`` does not say, it has no format.
    """
    first = next((value for value in values if not is_gap(value)), "")
    day, clock, _ = _parts(first)
    if not (isinstance(first, TYPES) or (any(_formats(day)) if day else clock)):
        return None  # Most text is settled at once.
    texts = [str(value) for value in values if not (isinstance(value, TYPES) or is_gap(value))]
    fits = list(_descriptions(texts)) if texts else [Dates(years=USUAL_YEARS)]
    if len({one.dayfirst for one in fits}) > 1:
        unsettled = fits[0]._replace(dayfirst=None, format=None)
        return next((one for one in fits if one.dayfirst == dayfirst), unsettled)
    return next((one.reordered(None, dayfirst) for one in fits), None)


def as_text_notes(values: Any, name: object) -> list[str]:
    """Return a note if a column's different values, which fit no one format, look like dates."""
    some = [str(value) for value in values[:_SAMPLE]]
    if 2 * sum(bool(_LOOKS.search(text[:40])) for text in some) <= len(some):
        return []
    odd = bisect.bisect(range(len(values) - 1), False, key=lambda n: not describe(values[: n + 1]))
    return [
        f"Column {quoted(name)} looks like dates, but {quoted(values[odd])} fits no format that "
        "the others share, so they are categories. Correct it, write them all as 2021-12-31 17:30, "
        "or convert them with pandas.to_datetime."
    ]


def as_seconds(values: Any, name: object, known: Dates, *, learn: bool) -> tuple[ndarray, Dates]:
    """Return the different values of a column as seconds, and a description of them.

    Unless it is to ``learn`` their kind and time zone, they are moved to the known zone.
    """
    import pandas as pd

    where = f"column {quoted(name)}"
    times = pd.Index(values)
    present = times.notna() if times.dtype.kind in "mM" else ~times.map(is_gap).to_numpy(bool)
    seconds = np.full(len(times), np.nan)
    if not len(times := times[present].infer_objects()):
        return seconds, known
    given = times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    zone = getattr(times, "tz", None)
    kinds = np.array(["span" if times.dtype.kind == "m" else "instant" if zone else "date"])
    if times.dtype.kind not in "mM":
        times, kinds = _times(given, known)
        if times.hasnans:
            raise ValueError(
                f"{quoted(given[times.isna()][0])} in {where} is not a date that has one "
                f"meaning{f' under the format {known.format}' if known.format else ''}. Write it "
                "as 2021-12-31 17:30, or make it a gap. If it could be day first or month first, "
                f"set {option('dayfirst')}. {_AS_TEXT}"
            )
    if learn:
        named = getattr(zone, "key", getattr(zone, "zone", "UTC"))
        known = known._replace(
            zone=named if kinds[0] == "instant" else None, spans=kinds[0] == "span"
        )
    wanted = "span" if known.spans else "instant" if known.zone else "date"
    if (others := kinds != wanted).any():
        held = f"dates {'with a' if known.zone else 'with no'} time zone"
        raise ValueError(
            f"In training, {where} held {'durations or times of day' if known.spans else held}, "
            f"but it has {quoted(given[others.argmax()])}. Write all its values alike. In pandas, "
            "tz_localize gives dates a zone or takes it away."
        )
    if known.zone:
        times = (
            (times if zone else times.tz_localize("UTC")).tz_convert(known.zone).tz_localize(None)
        )
    seconds[present] = times.total_seconds() if known.spans else times.as_unit("us").asi8 / 1e6
    if learn and not known.spans:
        known = known._replace(years=(int(times.min().year), int(times.max().year)))
    return seconds, known
