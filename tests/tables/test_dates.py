"""Dates and times: their spellings, their zones, and what the models learn from them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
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
    "values", [["1.2.10", "1.3.11"], ["10-24", "25-39"], ["May", "June"], ["2021", "x"], ["45:30"]]
)
def test_other_text_stays_categories(values):
    assert set(seconds(values)) <= {0, 1}


def test_day_and_month_are_settled_by_the_column_then_by_the_model(tmp_path):
    april, march = seconds(["2021-04-03", "2021-03-04"])
    assert seconds(["25/12/2021", "03/04/2021"], ["03/04/2021"]) == april
    assert seconds(["12/25/2021", "03/04/2021"], ["03/04/2021"]) == march
    assert seconds(["25/12/2021"], ["03/04/2021", "03/14/2021"])[0] == march
    preparer = ihc.study.Preparer(scale=None).fit([["25/12/2021"]])
    preparer.save(tmp_path / "model.npz")
    assert ihc.load(tmp_path / "model.npz").transform([["03/04/2021"]]) == april


@pytest.mark.parametrize(
    ("training", "queries", "words"),
    [
        (["03/04/2021", "05/06/2021"], None, "day first or month first"),
        (["2021-01-01"], ["03/04/2021"], "day first or month first"),
        (["25/12/2021", "12/25/2021"], None, "'12/25/2021' in column 'when' is not a date"),
        (["2021-02-28", "2021-02-30"], None, "'2021-02-30' in column 'when' is not a date"),
        (["2021-01-01"], ["today"], "not a date"),
        (["2021-01-01"], [2021], "not a date"),
        (["2021-01-01 10:00Z", "2021-01-01 10:00"], None, "with and without zone"),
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
