"""Dates and times: their spellings, their zones, and what the models learn from them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc

TIMES = pd.Series(
    pd.to_datetime(["2021-03-04 05:06", "2021-12-25 17:30", None, "1999-01-02 00:00"])
)


def seconds(training, queries=None):
    """Return a column's numbers as a model sees them, with a gap as the median."""
    preparer = ihc.study.Preparer(scale=None).fit(pd.DataFrame({"when": training}))
    return preparer.transform(pd.DataFrame({"when": training if queries is None else queries}))[
        :, 0
    ]


def test_a_date_is_its_seconds_since_1970():
    expected = [datetime.datetime(1999, 1, 2, tzinfo=datetime.UTC).timestamp()]
    assert seconds(TIMES)[3:].tolist() == expected and seconds(TIMES)[2] == seconds(TIMES)[0]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.000",
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y, %H:%M",
        "%d-%b-%Y %H:%M",
        "%d %B %Y %H:%M",
        "%b %d, %Y %H:%M",
    ],
)
def test_every_spelling_is_the_same_date(form):
    text = TIMES.dt.strftime(form)
    for column in text, text.astype("category"), text.fillna("NA"):
        assert_array_equal(seconds(column), seconds(TIMES))
    assert_array_equal(seconds(text, TIMES), seconds(TIMES))
    if form.startswith(("%d/", "%m/", "%d.")):
        with pytest.raises(ValueError, match="day first or month first"):
            seconds(TIMES, text)
    else:
        assert_array_equal(seconds(TIMES, text), seconds(TIMES))


def test_every_type_is_the_same_date():
    days = TIMES.dt.normalize()
    kinds = days.dt.date, days.dt.to_period("D"), days.dt.as_unit("s"), days.astype("category")
    for column in *kinds, days.astype("timestamp[us][pyarrow]"):
        assert_array_equal(seconds(column), seconds(days))
    preparer = ihc.study.Preparer(scale=None)
    for table in pl.from_pandas(days.to_frame("when")), days.to_numpy("M8[ns]")[:, None]:
        assert_array_equal(preparer.fit_transform(table)[:, 0], seconds(days))


def test_times_of_day_and_durations_count_from_zero():
    spans = pd.to_timedelta([1.5, 13], unit="h")
    for column in spans, ["1:30", "1:00 PM"], [datetime.time(1, 30), datetime.time(13)]:
        assert seconds(column).tolist() == [5400, 46800]


@pytest.mark.parametrize(
    "values",
    [
        ["1.2.10", "1.3.11"],
        ["10-24", "25-39"],
        ["May", "June"],
        ["2021", "x"],
        ["45:30"],
        ["4411-10", "5020-01"],
    ],
)
def test_other_text_stays_categories(values):
    assert set(seconds(values)) <= {0, 1}


def test_day_and_month_are_settled_by_the_column_then_by_the_model(tmp_path):
    april, march = seconds(["2021-04-03", "2021-03-04"])
    assert seconds(["25/12/2021", "03/04/2021"], ["03/04/2021"]) == april
    assert seconds(["12/25/2021", "03/04/2021"], ["03/04/2021"]) == march
    preparer = ihc.study.Preparer(scale=None).fit([["25/12/2021"]])
    preparer.save(tmp_path / "model.npz")
    assert ihc.load(tmp_path / "model.npz").transform([["03/04/2021"]]) == april


@pytest.mark.parametrize(
    ("training", "queries", "words"),
    [
        (["03/04/2021", "05/06/2021"], None, "day first or month first"),
        (["2021-01-01"], ["03/04/2021"], "day first or month first"),
        (["25/12/2021"], ["02/11/2021", "04/20/2021"], "'04/20/2021' in column 'when' is not a"),
        (["2021-02-28"], ["2021-02-30"], "'2021-02-30' in column 'when' is not a date"),
        (["25/12/1900", "25/12/2020"], ["25/12/10"], "one meaning"),
        (["17:30", "9:00"], ["47:10"], "one meaning"),
        (["2021-01-01"], ["today"], "not a date"),
        (["2021-01-01"], [2021], "not a date"),
        (["2021-01-01 10:00Z", "2021-01-01 10:00"], None, "Write all its values alike"),
        (["2021-01-01 10:00Z"], ["2021-01-01 10:00"], "dates with a time zone"),
        (["2021-01-01 10:00"], ["2021-01-01 10:00+01:00"], "dates with no time zone"),
        (["2021-01-01 10:00"], ["10:00"], "dates with no time zone"),
    ],
)
def test_what_cannot_be_settled_is_named(training, queries, words):
    with pytest.raises(ValueError, match=words):
        seconds(training, queries)


def test_an_instant_is_read_on_the_clock_of_the_training_zone():
    berlin = TIMES.dt.tz_localize("Europe/Berlin")
    tokyo = berlin.dt.tz_convert("Asia/Tokyo")
    for queries in berlin, tokyo, tokyo.astype(str), berlin.astype(str):
        assert_array_equal(seconds(berlin, queries), seconds(TIMES))
    assert seconds(berlin, [np.nan]) == seconds(TIMES)[2]


def hours(rng, n):
    start = pd.Timestamp("2020-01-01", tz="Europe/Berlin")
    return pd.Series(start + pd.to_timedelta(rng.uniform(0, 3 * 365, n), unit="D"), name="when")


@pytest.mark.parametrize(
    "signal",
    [
        lambda t: np.sin(2 * np.pi * (t.hour + t.minute / 60) / 24),
        lambda t: 2.0 * (t.day_of_week >= 5),
        lambda t: np.cos(2 * np.pi * t.day_of_year / 365),
    ],
    ids=["day", "week", "year"],
)
def test_a_cycle_is_learned_and_goes_on_after_the_training_dates(rng, signal):
    times = hours(rng, 1300).sort_values()
    truth = signal(times.dt).to_numpy()
    X = times.to_frame().assign(other=rng.normal(size=1300))
    X.iloc[:900:30, 0] = None
    model = ihc.KernelRegressor().fit(X[:1000], truth[:1000] + rng.normal(size=1000) / 10)
    assert model.score(X[1000:], truth[1000:]) > 0.8 and model.feature_weights_[0] > 0.9


def test_classifiers_take_dates_and_spheres_show_them(rng, dtype):
    X = hours(rng, 700).to_frame().assign(other=rng.normal(size=700).astype(dtype))
    y = X["when"].dt.hour.between(8, 17)
    for model in ihc.KernelClassifier(), ihc.PrototypeClassifier(4):
        assert model.fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.9
    shown = model.centers_["when"]
    assert shown.dtype.tz == X["when"].dtype.tz
    assert_allclose([abs(X["when"] - one).min().total_seconds() for one in shown], 0, atol=1e-3)


def test_mixed_metrics_measure_the_time_elapsed(rng):
    X = hours(rng, 200).dt.strftime("%d.%m.%Y").to_frame()
    y = X["when"].str[-4:]
    gower = ihc.IHCClassifier("gower")
    for model in (
        gower,
        ihc.PreparedClassifier(gower),
        ihc.PreparedClassifier(None, ihc.study.Preparer()),
    ):
        assert model.fit(X[:150], y[:150]).forget([0]).score(X[150:], y[150:]) > 0.9
    stream = ihc.IHCClassifier("gower").fit(pd.DataFrame({"when": [None], "x": 1}), ["2020"])
    stream.partial_fit(X.assign(x=1), y)
    assert stream.predict(pd.DataFrame({"when": ["2021-07-01"], "x": 1})) == "2021"


def days(*texts):
    return [datetime.datetime.fromisoformat(f"{text}T00:00Z").timestamp() for text in texts]


@pytest.mark.parametrize(
    "form",
    [
        "%A, %B %d, %Y",
        "%d/%b/%Y",
        "%d%b%Y",
        "%d%b%y",
        "%d-%b-%y",
        "%a %b %d %H:%M:%S %Y",
        "%b. %d, %Y",
    ],
)
def test_other_formats_that_pandas_finds(form):
    times = pd.Series(pd.to_datetime(["2021-05-01", "2021-03-01", "1999-09-25"]))
    assert_array_equal(seconds(times.dt.strftime(form)), seconds(times))


@pytest.mark.parametrize(
    ("texts", "meant"),
    [
        (["Apr 2021", "May 2021"], ["2021-04-01", "2021-05-01"]),
        (["2021-04", "2021-12"], ["2021-04-01", "2021-12-01"]),
        (["3 Sept 2021", "1 May 2021"], ["2021-09-03", "2021-05-01"]),
        (["4/25/2021", "4/3/2021 0:00"], ["2021-04-25", "2021-04-03"]),
        (["2021-04-03", datetime.date(2021, 5, 6)], ["2021-04-03", "2021-05-06"]),
        (["9999-12-31", "1500-01-01"], ["9999-12-31", "1500-01-01"]),
        ([datetime.date.max, datetime.date(2021, 5, 6)], ["9999-12-31", "2021-05-06"]),
        (["25/12/95", "29/02/00", "25/12/05"], ["1995-12-25", "2000-02-29", "2005-12-25"]),
    ],
)
def test_some_columns_and_what_they_mean(texts, meant):
    assert seconds(texts).tolist() == days(*meant)


@pytest.mark.parametrize(
    "years", [range(1940, 2000), range(1925, 2006), range(2021, 2046)], ids=str
)
def test_short_years_are_one_unbroken_run(years):
    found = seconds([f"25/12/{year % 100:02}" for year in years])
    assert found.tolist() == days(*(f"{year}-12-25" for year in years))


def test_a_querys_century_is_that_nearest_to_the_training_years():
    for training in ["12/25/1940", "12/25/1999"], ["12/25/40", "12/25/70", "12/25/99"]:
        found = seconds(training, ["06/15/50", "15-Jun-72", "06/15/03"])
        assert found.tolist() == days("1950-06-15", "1972-06-15", "2003-06-15")


def test_a_query_means_the_same_beside_any_other():
    queries = ["02/11/2021", "02-11-21", "2021-02-11", "11 Feb 2021", "25.12.2021 17:30", "NA"]
    training = ["25/12/2020", "01/02/2021"]
    alone = [seconds(training, [query])[0] for query in queries]
    assert seconds(training, queries).tolist() == alone
    assert alone[:3] == days("2021-11-02", "2021-11-02", "2021-02-11")


def test_seasons_and_grades_are_categories():
    seasons = [f"{year}-{year % 100 + 1:02}" for year in range(2000, 2013)]
    for values in seasons, ["10-10-10", "20-20-20", "10-20-10"]:
        assert set(seconds(values)) == {0, 1}


@pytest.mark.parametrize(
    "values",
    [
        ["25/12/2021", "01/01/2021", "12/25/2021"],
        ["2021-02-28", "2021-02-30"],
        ["2021-02-28", "3 Apr 2021"],
        ["3 Mär 2021"],
        ["2021-03-03 14:00:00 CET"],
    ],
)
def test_text_that_only_looks_like_dates_gets_a_note(values):
    with pytest.warns(UserWarning, match=f"'{values[-1]}' fits no format.*pandas.to_datetime"):
        assert set(seconds(values)) <= {0, 1}


@pytest.mark.parametrize(
    ("column", "meant"),
    [
        (["47:10", "1:02:30", "12:05"], [2830, 3750, 725]),
        (["25:55:00", "3:00:00.5"], [93300, 10800.5]),
        (["1 days 06:00:00", "-1 days +23:00:00", "2 days"], [108000, -3600, 172800]),
        (["1 day, 6:00:00", "0:00:10"], [108000, 10]),
        (pd.to_timedelta([0, 100, 700, 900]), [0, 1e-7, 7e-7, 9e-7]),
    ],
)
def test_durations(column, meant):
    assert_allclose(seconds(column), meant, rtol=1e-12)
    assert_allclose(seconds(column, column[-1:]), meant[-1:], rtol=1e-12)


def test_other_libraries_keep_short_durations_and_batches():
    table = pd.DataFrame({"when": TIMES, "long": pd.to_timedelta([0, 100, 700, 900])})
    expected = ihc.study.Preparer().fit_transform(table)
    for other in pl.from_pandas(table), pa.table(table), pa.RecordBatch.from_pandas(table):
        assert_array_equal(ihc.study.Preparer().fit_transform(other), expected)
    assert len({*expected[:, 1]}) == 4
