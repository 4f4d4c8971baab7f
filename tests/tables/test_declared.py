"""What a file declares reaches the model, and a target is read as any other column is."""

import decimal
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ihc_jax as ihc
from ihc_jax.cli import main


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(text, target="y", **options):
    Path("table").write_text(text.replace(" / ", "\n"), "utf-8")
    return ihc.read_table("table", target, **options)


@pytest.fixture
def predict(capsys):
    def predict(*options, status=0):
        assert main(["predict", "model", "table", *options]) == status, capsys.readouterr()
        out, predict.notes = capsys.readouterr()
        return status or pd.read_csv(io.StringIO(out), dtype=str)

    return predict


def visits(rng, n):
    start = pd.Timestamp("1990-01-13")
    born = start - pd.to_timedelta(rng.integers(40 * 365, size=n), unit="D")
    seen = start + pd.to_timedelta(rng.integers(10**8, size=n), unit="s")
    columns = {
        "born": born,
        "seen": seen.tz_localize("UTC").tz_convert("Europe/Berlin"),
        "took": pd.to_timedelta(rng.integers(200_000, size=n), unit="s"),
        "size": rng.normal(size=n).round(2) + 0.005,
    }
    table = pd.DataFrame(columns).mask(rng.random((n, 4)) < [0.1, 0.1, 0.1, 0])
    return table.assign(y=rng.integers(900, 5000, n))


def write_in_some_form(rng, table, order):
    """Write a table as some program might. Only Parquet can name a zone."""
    form = rng.choice(["parquet", "xlsx", "arff", "csv", "csv"])
    if form == "parquet":
        return table.to_parquet("table")
    table = table.assign(
        seen=table["seen"].dt.strftime(["%FT%T%z", "%d %b %Y %T %z"][rng.integers(2)])
    )
    if form == "xlsx":
        with pd.ExcelWriter("table.xlsx") as book:
            table.to_excel(book, index=False)
            for (cell,) in book.sheets["Sheet1"].iter_rows(2, min_col=3, max_col=3):
                cell.number_format = "[h]:mm:ss"
        return Path("table.xlsx").replace("table")
    if form == "arff":
        kinds = "date 'dd.MM.yy'", "string", "string", "numeric", "numeric"
        head = "".join(f"@attribute {n} {kind}\n" for n, kind in zip(table, kinds, strict=True))
        text = table.assign(born=table["born"].dt.strftime("%d.%m.%y")).astype(object)
        cells = text.map(lambda cell: "?" if pd.isna(cell) else f"'{cell}'")
        return Path("table").write_text(
            f"@relation r\n{head}@data\n" + "\n".join(map(",".join, cells.to_numpy()))
        )
    spelled = rng.choice([f"{order}/%Y", f"{order}/%y", "%F", "%d-%b-%y", "%B %d, %Y"])
    table = table.assign(born=table["born"].dt.strftime(str(spelled)))
    if rng.integers(2):
        return table.to_csv("table", index=False)
    grouped = table["y"].map("{:,}".format).str.replace(",", ".")
    return table.assign(y=grouped).to_csv("table", sep=";", decimal=",", index=False)


@pytest.mark.parametrize("seed", range(10))
def test_dates_durations_zones_and_amounts_in_many_forms(seed, predict):
    rng = np.random.default_rng(seed)
    order, old = rng.choice(["%d/%m", "%m/%d"]), visits(rng, rng.choice([40, 300]))
    write_in_some_form(rng, old, order)
    X, y = ihc.read_table("table", "y")
    assert y.tolist() == old["y"].tolist()
    model = ihc.PreparedRegressor(ihc.KNNRegressor(1), ihc.study.Preparer())
    if X["seen"].dtype == "category":
        old["seen"] = old["seen"].dt.tz_convert("UTC")
    reference = ihc.PreparedRegressor(**model.get_params(False)).fit(old.drop(columns="y"), y)
    model.fit(X, y).save("model")
    for _ in range(5):
        write_in_some_form(rng, new := visits(rng, 25), order)
        expected = reference.predict(new)
        assert_allclose(predict()["prediction"].astype(float), expected)
        assert_allclose(model.predict(ihc.read_table("table", "y")[0]), expected)


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_target_has_the_files_decimal_mark(decimal):
    y = read("x;y / 1,5;950 / 2,5;1.200 / 3,5;1.500", decimal=decimal)[1]
    assert y.tolist() == [950, 1200, 1500]
    with pytest.raises(ValueError, match="decimal mark or a thousands"):
        read("x;y / 1;950 / 2;1.200")


def test_parquet_keeps_its_types_and_an_index_of_dates(rng):
    table = visits(rng, 9).assign(brief=pd.to_timedelta(range(0, 900, 100)))
    table.set_axis(pd.date_range("2020", periods=9)).to_parquet("table")
    X = ihc.read_table("table", "y")[0]
    assert X.pop("column_1").tolist() == [*pd.date_range("2020", periods=9)]
    for name in X:
        assert X[name].equals(table[name].astype(X[name].dtype)) and X[name].dtype.kind in "mMf"
    assert str(X["seen"].dt.tz) == "Europe/Berlin"
    assert ihc.read_table("table", "brief")[1][1] == pytest.approx(1e-7)


def test_an_unnamed_column_of_dates_in_text_is_an_input():
    X = read(",u,y / 2021-01-01,1,a / 2021-01-02,5,b / 2021-01-03,2,a")[0]
    assert list(X) == ["column_1", "u"]


def test_long_ids_are_carried_whole(predict):
    ids = [decimal.Decimal(10**n + i) for i, n in enumerate([18, 18, 30])]
    table = pd.DataFrame({"id": ids, "u": [1.5, 2, 3], "y": [*"aba"]})
    ihc.KNNClassifier(1).fit(table[["u"]], table["y"]).save("model")
    table.to_parquet("table")
    assert predict("--carry", "id")["id"].tolist() == list(map(str, ids))


@pytest.mark.parametrize(
    ("form", "cell"),
    [
        ('"yy-MM-dd"', "21-04-03"),
        ("yyyyMMdd", "20210403"),
        ("", "2021-04-03T00:00:00"),
        ("\"d MMM yyyy 'at' HH:mm\"", "'3 Apr 2021 at 00:00'"),
    ],
)
def test_arff_declares_its_dates(form, cell):
    head = f"@relation r / @attribute d date {form} / @attribute y {{a,b}} / @data"
    found = read(f"{head} / {cell},a / ?,b")[0]["d"]
    assert found[0] == pd.Timestamp("2021-04-03") and pd.isna(found[1])
    with pytest.raises(ValueError, match="Line 5"):
        read(f"{head} / soon,a")


def test_another_unit_is_refused_in_python_too():
    model = ihc.PreparedClassifier().fit(*read("u,y / 50.5 kg,a / 90 kg,b"))
    assert model.predict(read("u / 88", None)[0]).tolist() == ["b"]
    with pytest.raises(ValueError, match="has lb, and had kg"):
        model.predict(read("u,y / 120.5 lb,a")[0])


def test_multiples_are_read_in_one_scale(predict):
    X, y = read("u,y / 950.25K,a / 1.20M,b / 700,c")
    assert X["u"].tolist() == [950_250, 1_200_000, 700]
    ihc.KNNClassifier(1).fit(X, y).save("model")
    for text in "u / 1190.5K / 900K", "u / 1.3M / 0.9M", "u / 1200000 / 950000":
        Path("table").write_text(text.replace(" / ", "\n"))
        assert predict()["prediction"].tolist() == ["b", "a"]


def test_an_order_that_is_given_overrules_the_model_and_a_files_own_does_not(predict):
    model = ihc.IHCClassifier("gower").fit(*read("d,y / 25/02/2021,feb / 25/11/2021,nov"))
    model.save("model")
    assert model.predict(read("d,y / 02/11/2021,nov", "y")[0]).tolist() == ["nov"]
    assert model.predict(read("d,y / 02/11/2021,nov", "y", dayfirst=False)[0]).tolist() == ["feb"]
    with pytest.raises(ValueError, match="04/20/2021"):
        model.predict(read("d,y / 02/11/2021,nov / 04/20/2021,feb")[0])
    assert predict(status=2) and "04/20/2021" in predict.notes
    assert predict("--no-dayfirst")["prediction"].tolist() == ["feb", "feb"]


def test_rising_columns(rng):
    def dropped(column, y, numeric=False):
        X = pd.DataFrame({"u": column, "noise": rng.normal(size=len(y))})
        return "u" not in ihc.tables.account(X, y, numeric=numeric).X

    steps = np.arange(71)
    trend = steps + 9 * rng.normal(size=71)
    assert not dropped(1950 + steps, trend, True) and not dropped(18 + steps, trend, True)
    assert dropped(1001 + steps, rng.normal(size=71), True)
    gapped = rng.integers(1, 9, 71).cumsum()
    assert dropped(gapped, steps // 30) and dropped(gapped, np.sort(trend).round(-1), True)
    assert not dropped(gapped, rng.integers(0, 2, 71))


def test_noise_with_a_numeric_target_gets_no_warning(rng, caplog):
    read(pd.DataFrame(rng.normal(size=(40, 4)), columns=[*"abcy"]).to_csv(index=False))
    assert not caplog.text


def test_most_rows_may_omit_an_empty_last_cell():
    X, y = read("u,y,remark / 1,a / 2,b,odd / 3,a / 4,b")
    assert X["remark"].isna().tolist() == [True, False, True, True] and len(y) == 4


@pytest.mark.parametrize("n", [4, 400])
@pytest.mark.parametrize("closing", [["sum", "mean"], ["mean", "sum"], ["sum", "min", "max"]])
def test_closing_rows_beside_the_sums_are_no_data(n, closing, rng):
    table = pd.DataFrame(rng.integers(10, 99, (n, 2)), columns=[*"uy"]).assign(kind="a")
    ends = table[[*"uy"]].agg(closing).assign(kind=closing)
    with pytest.raises(ValueError, match=f"the rows from {n + 2} on"):
        read(pd.concat([table, ends]).to_csv(index=False))


ODDITIES = {
    "nothing": lambda rows: rows,
    "a comment": lambda rows: [*rows[:300], "# a,b,c,d", *rows[300:]],
    "the header": lambda rows: [*rows[:300], rows[0], *rows[300:]],
    "an empty row": lambda rows: [*rows[:300], ",,,", *rows[300:]],
    "a blank line": lambda rows: [*rows[:300], "", *rows[300:]],
    "units": lambda rows: [rows[0], "m,kg,,", *rows[1:]],
    "a footer": lambda rows: [*rows, "Source: a survey,,,"],
    "quotes": lambda rows: [row.replace("oak", '"oak"') for row in rows],
    "spaces": lambda rows: [row.replace(",", ", ") for row in rows],
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_a_long_file_is_read_alike_whatever_lies_in_its_middle(oddity, rng):
    table = pd.DataFrame({"u": rng.normal(size=600).round(3), "v": rng.integers(99, size=600)})
    table = table.assign(code=pd.Categorical(np.where(table.index == 290, "01", "1")))
    y = rng.choice(["oak", "elm"], 600)
    rows = ODDITIES[oddity](table.assign(y=y).to_csv(index=False).splitlines())
    X, found = read("\n".join(rows))
    pd.testing.assert_frame_equal(X, table)
    assert found.tolist() == y.tolist()


def test_a_long_file_loses_its_sums_and_names_a_faulty_row(rng):
    rows = ["u,v,y", *(f"{i % 7}.5,{i % 5},a" for i in range(700))]
    assert len(read("\n".join([*rows, "2450,1400,all"]))[0]) == 700
    with pytest.raises(ValueError, match="row 401 has 'x'"):
        read("\n".join([*rows[:400], "x,1,a", *rows[400:]]))
    with pytest.raises(ValueError, match="line 402 has 4 cells"):
        read("\n".join([*rows[:400], "1,a", "1,2,a,3", *rows[400:]]))


def test_an_explanation_names_a_line_only_if_the_model_has_the_lines(predict, capsys):
    read("u,y / " + " / ".join(f"{i % 13}.{i},{'ab'[i % 2]}" for i in range(30)))
    assert main(["fit", "table", "--target", "y", "--save", "model"]) == 0
    model = ihc.load("model")
    capsys.readouterr()
    assert "training_row" in predict("--explain")
    model.save("model")
    assert {"training_index", "other_training_index"} <= {*predict("--explain")}
