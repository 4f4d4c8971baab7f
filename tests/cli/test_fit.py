"""``ihc-jax fit``, and ``predict`` with the models that it saves."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ihc_jax as ihc
from ihc_jax.cli import main

_rng = np.random.default_rng(0)
DAYS = pd.Series(pd.Timestamp("2021-01-01") + pd.to_timedelta(_rng.integers(0, 700, 200), unit="D"))
AREA = _rng.uniform(40, 200, 200).round(1)
PRICE = (20 * AREA + 900 * (DAYS.dt.day_of_week >= 5) + _rng.normal(0, 50, 200)).round(2)
SALES = pd.DataFrame({"id": range(200), "day": DAYS, "area": AREA, "price": PRICE})


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Return a function that runs the command on a table, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, table, status=0, **writing):
        table.to_csv("t.csv", index=False, **writing)
        assert main(arguments.split()) == status, capsys.readouterr()
        out, notes = capsys.readouterr()
        if arguments.startswith("predict") and not status:
            return pd.read_csv(io.StringIO(out)), " ".join(notes.split())
        return " ".join((out + notes).split())

    return run


def errors(printed):
    return [float(size) for size in re.findall(r"squared error ([\d.]*\d)", printed)]


def test_a_price_is_fitted_scored_saved_and_predicted_with_intervals(run):
    def as_money(table):
        spelled = table["price"].map("{:,.2f} €".format).str.translate({44: ".", 46: ","})
        return table.assign(price=spelled)

    german = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
    printed = run("fit t.csv --target price --save m", as_money(SALES), **german)
    assert "looks like an ID dropped" in printed and "day date" in printed and "6/6" in printed
    ours, usual = errors(printed)
    assert ours < 100 and abs(usual / PRICE.std() - 1) < 0.02 and "intervals hold" in printed

    new = SALES[DAYS.dt.day <= 12]  # Only the model can tell day from month here.
    model = ihc.load("m")
    direct = ihc.KernelRegressor().fit(SALES[["day", "area"]], PRICE)
    assert_allclose(model.predict(new), direct.predict(new[["day", "area"]]))
    found, notes = run("predict m t.csv --coverage 0.8 --explain", as_money(new), **german)
    expected = [model.predict(new), *model.predict_interval(new, 0.8), new.index + 2]
    assert list(found) == ["prediction", "lower", "upper", "training_row"]
    assert_allclose(found.T[:3], expected[:3])
    assert (found["training_row"] == expected[3]).mean() > 0.5
    assert errors(notes)[0] < 100 and "The 80% intervals" in notes

    found, notes = run("predict m t.csv --no-dayfirst", new, date_format="%m/%d/%Y")
    assert_allclose(found["prediction"], expected[0])
    assert "another unit" in notes and "Score" not in notes
    assert "not a date" in run("predict m t.csv", new.assign(day="soon"), 2)
    assert "between 0 and 1" in run("predict m t.csv --coverage 90", new, 2)


def test_copies_and_groups_do_not_flatter_the_score(run, rng):
    noise = pd.DataFrame(rng.normal(size=(60, 4)), columns=list("abcy"))
    ours, usual = errors(run("fit t.csv --target y --model knn", pd.concat([noise] * 3)))
    assert ours > 0.95 * usual
    visits = pd.concat([noise + rng.normal(0, 0.01, noise.shape) for _ in range(6)])
    visits["who"] = visits.index
    ours, usual = errors(run("fit t.csv --target y --model knn --groups who", visits))
    assert ours > 0.95 * usual and not Path("m").exists()


@pytest.mark.parametrize(
    ("values", "options", "kind", "advice"),
    [
        (range(1, 6), "", "KNNClassifier", "add --numeric"),
        (range(1, 6), "--numeric", "KNNRegressor", "is a number from 1 to 5"),
        (range(14, 33), "", "KNNRegressor", "add --categorical 'y'"),
        (range(14, 33), "--categorical y", "KNNClassifier", "has 19 classes"),
        (range(1, 27), "", "KNNClassifier", "add --numeric"),
        ([0.5, 1, 1.5], "", "KNNRegressor", "is a number"),
    ],
)
def test_the_reading_of_whole_numbers_is_told_and_can_be_changed(
    run, values, options, kind, advice
):
    table = pd.DataFrame({"area": AREA, "y": np.resize(values, 200)})
    printed = run(f"fit t.csv --target y --model knn {options}", table)
    assert kind in printed and advice in printed


@pytest.mark.parametrize("name", ["kernel", "prototype", "ihc", "knn", "ensemble"])
def test_each_classifier_is_fitted_and_applied(run, name, monkeypatch):
    monkeypatch.setattr("ihc_jax.cli._fit._TESTED", 1)
    table = SALES.assign(price=np.where(AREA > 90, "high", "low"))
    printed = run(f"fit t.csv --target price --model {name} --save m", table)
    ours, usual = map(float, re.findall(r"accuracy ([\d.]+)", printed))
    assert ours > 90 and abs(usual - 100 * (AREA > 90).mean()) < 3
    assert (run("predict m t.csv", table)[0]["prediction"] == table["price"]).mean() > 0.95
    assert "no intervals" in run("predict m t.csv --coverage 0.5", table, 2)


def test_options_settle_dates_or_keep_them_as_text(run):
    early = SALES[DAYS.dt.day <= 12]
    arguments = "fit t.csv --target price --model knn --save m --overwrite"
    assert "day date" in run(f"{arguments} --dayfirst", early, date_format="%d/%m/%Y")
    found = run("predict m t.csv", early, date_format="%d/%m/%Y")[0]
    assert_allclose(found["prediction"], ihc.load("m").predict(early))
    assert "day categorical" in run(f"{arguments} --categorical day", early, date_format="%d/%m/%Y")


def test_a_copy_of_a_numeric_target_is_dropped_and_a_near_one_is_named(run):
    table = SALES.assign(twin=PRICE, logged=np.log(PRICE))
    printed = run("fit t.csv --target price --model knn", table)
    assert "copies the target dropped" in printed and "gives the target away kept" in printed


def test_any_saved_regressor_is_applied(run):
    model = ihc.KNNRegressor().fit(AREA[:, None], np.c_[PRICE, -PRICE])
    model.save("m")
    found = run("predict m t.csv", SALES[["area"]])[0]
    assert list(found) == ["prediction_0", "prediction_1"]
    assert_allclose(found, model.predict(AREA[:, None]))


def test_many_long_codes_stay_different_labels(tmp_path):
    codes = [str(10**18 + i) for i in range(40)]
    pd.DataFrame({"x": AREA[:40], "y": codes}).to_csv(tmp_path / "t.csv", index=False)
    assert ihc.read_table(tmp_path / "t.csv", "y")[1].nunique() == 40
