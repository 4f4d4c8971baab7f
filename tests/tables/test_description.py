"""``predict`` reads a new file as the training file was read, whatever form each is in."""

import io
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import ihc_jax as ihc
from ihc_jax.cli import main


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def train(content=None, classifier=None, **options):
    if content is not None:
        write("old", content)
    model = ihc.PreparedClassifier(classifier or ihc.KNNClassifier(1), ihc.study.Preparer())
    model.fit(*ihc.read_table("old", "kind", **options)).save("model")


@pytest.fixture
def predict(capsys):
    """Return a function that gives a file's predictions. It keeps the notes, or the error."""

    def predict(content=None, *options, model="model", status=0):
        if content is not None:
            write("new", content)
        assert main(["predict", str(model), "new", *options]) == status, capsys.readouterr()
        out, notes = capsys.readouterr()
        predict.notes = " ".join(notes.split())
        predict.table = status or pd.read_csv(io.StringIO(out), dtype=str)
        return status or predict.table["prediction"].tolist()

    return predict


def percent_workbook(name, table, percent="share"):
    table.to_excel(name := f"{name}.xlsx", index=False, engine="openpyxl")
    book = openpyxl.load_workbook(name)
    for row in list(book.active)[1:]:
        cell = row[list(table).index(percent)]
        cell.value, cell.number_format = cell.value and cell.value / 100, "0.0%"
    book.save(name)
    Path(name).replace(Path(name).stem)


def random_table(rng, n):
    table = pd.DataFrame(
        {
            "price": rng.normal(500, 2000, n).round(2),
            "share": rng.integers(10, 900, n) / 10,
            "weight": rng.normal(70, 9, n).round(1),
            "count": rng.integers(2000, size=n),
            "level": rng.choice(["Average", "Total", "Très bon", "New Town"], n),
            "code": rng.choice(["01", "1", "001"], n),
        }
    )
    table = table.mask((rng.random(table.shape) < 0.15) & (table.columns != "count"))
    return table.assign(kind=rng.choice(["élan", "Sum", "low"], n))


def write_in_some_form(rng, name, table, currency):
    """Write a table as some person's program might."""
    table = table.iloc[:, rng.permutation(table.shape[1])]
    if (form := rng.integers(7)) == 0:
        return percent_workbook(name, table)
    marks = rng.choice([",.", ".,", " ,", "’."])

    def spelled(value, pattern):
        text = pattern.format(abs(value)).translate(str.maketrans(",.", marks))
        return text if value >= 0 else rng.choice([f"-{text}", f"({text})"])

    patterns = {
        "price": rng.choice(["{:,.2f}", currency + " {:,.2f}"]),
        "share": "{:.1f}%",
        "weight": rng.choice(["{:.1f}", "{:.1f} kg"]),
        "count": rng.choice(["{}", "{:,}"]),
    }
    if name == "old":  # A unit that training had may be left out, but none may be added.
        patterns |= {"price": currency + " {:,.2f}", "weight": "{:.1f} kg"}
    text = table.astype(object)
    for column, pattern in patterns.items():
        text[column] = [v if pd.isna(v) else spelled(v, pattern) for v in table[column]]
    sep = rng.choice([",", ";", "\t", "|"])
    options = {"na_rep": rng.choice(["", "?"]), "quoting": int(rng.integers(2))}
    head, *rows = text.to_csv(sep=sep, index=form == 1, **options).splitlines()
    middle = rng.integers(len(rows))
    rows[middle:middle] = [[], [""], ["# checked"], ["Part two", head]][
        rng.integers(4) * (middle > 0)
    ]
    title = [[], ["A report", ""]][rng.integers(2)]
    lines = rng.choice(["\n", "\r\n"]).join([*title, head.upper() if form == 2 else head, *rows])
    if form == 2:
        lines = lines.replace(head, head.upper()).replace("KIND", "kind")
    encodings = ["utf-8", "utf-8-sig", "utf-16"] + ["cp1252"] * (currency != "₹")
    return write(name, lines.encode(rng.choice(encodings)))


@pytest.mark.parametrize("seed", range(12))
def test_one_table_in_many_forms_gives_the_same_predictions(seed, predict):
    rng = np.random.default_rng(seed)
    currency, old = rng.choice(["$", "R$", "NGN", "₹"]), random_table(rng, 40)
    reference = ihc.PreparedClassifier(ihc.KNNClassifier(1), ihc.study.Preparer())
    reference.fit(old.drop(columns="kind"), old["kind"])
    write_in_some_form(rng, "old", old, currency)
    train()
    for n in rng.integers(2, 25, 8):
        new = random_table(rng, n)
        write_in_some_form(rng, "new", new, currency)
        with warnings.catch_warnings(action="ignore"):
            assert predict() == reference.predict(new).tolist(), Path("new").read_bytes()
        assert "unseen" not in predict.notes


def test_the_decimal_mark_is_remembered_until_the_file_proves_another(predict):
    train("u\tv\tkind\n2.500,50\t1\tmid\n4.100,00\t1\thigh\n4,25\t1\tlow\n")
    assert predict("u\tv\n4.200\t1\n") == predict("v;u\n1;4.200\n") == ["high"]
    assert predict("u\tv\n4.200\t1.5\n") == predict("u,v\n4.2,1\n") == ["low"]
    assert predict("u\tv\n4.200\t1\n", "--decimal", ".") == ["low"]
    train("u;kind\n2,500.50;mid\n4,100.00;high\n4.25;low\n")
    assert predict("u;kind\n4,200;high\n4.200;low\n") == ["high", "low"]


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-16-le"])
def test_the_encoding_is_remembered_unless_the_file_is_unicode(predict, encoding):
    text = "цвет,kind\nсиний,да\nалый,нет\n"
    train(text.encode(encoding), encoding=encoding)
    for other in encoding, "utf-8", "utf-16":
        assert predict(text.encode(other)) == ["да", "нет"]


def test_the_separator_and_the_missing_marks_are_remembered(predict):
    train("u:v:kind\n1:a:low\n2:a:low\n-9:b:low\n9:b:high\n", sep=":", missing="-9")
    assert predict("u:v\n-9.0:b\n9:NA\n") == ["low", "low"] and "unseen" not in predict.notes


def test_any_classifier_keeps_the_description_also_when_it_forgets(predict):
    write("old", "u\tkind\n2.500,50\tmid\n4.100,00\thigh\n4,25\tlow\n5\tlow\n")
    for model in ihc.IHCClassifier(), ihc.PreparedClassifier():
        model.fit(*ihc.read_table("old", "kind")).forget([3]).save("model")
        assert predict("u\n4.200\n") == ["high"]


SHARES = pd.DataFrame({"share": [5, 45, 85], "kind": ["low", "mid", "high"]})
AS_TEXT = "share,kind\n5%,low\n45%,mid\n85%,high\n"


@pytest.mark.parametrize(
    "old", [AS_TEXT, None, SHARES.to_csv(), "share,kind\n.05,low\n.45,mid\n.85,high"]
)
def test_a_percentage_is_one_value_in_every_form(predict, old):
    percent_workbook("old", SHARES)
    train(old)
    percent_workbook("new", SHARES)
    assert predict() == predict(AS_TEXT) == ["low", "mid", "high"]


def test_a_bare_number_for_a_percentage_must_fit_one_way(predict):
    train(AS_TEXT)
    assert predict("share\n0.1\n0.8\n") == predict("share\n10\n80\n") == ["low", "high"]
    assert "10 was read as 10%" in predict.notes
    train(AS_TEXT + "0%,low\n")
    assert predict("share\n0.8\n", status=2) and "no unit, and had %" in predict.notes


def test_a_model_with_no_description_reads_percentages_as_version_0_1_did(predict):
    ihc.KNNClassifier(1).fit(SHARES[["share"]], SHARES["kind"]).save("model")
    assert predict(AS_TEXT) == ["low", "mid", "high"]
    ihc.KNNClassifier(1).fit(SHARES[["share"]] / 100, SHARES["kind"]).save("model")
    percent_workbook("new", SHARES)
    assert predict() == ["low", "mid", "high"]


def test_another_unit_is_refused(predict):
    train("u,kind\n50.5 kg,low\n90 kg,high\n")
    assert predict("u\n88 kg\n") == predict("u\n88\n") == ["high"]
    assert predict("u\n110 lb\n", status=2) and "has lb, and had kg" in predict.notes


def test_the_models_kinds_decide_which_rows_are_data(predict):
    train("doors,z,kind\n2,1,a\n3,2,b\n5more,3,c\nmore,1,d\nmore,9,d\nAverage,7,e\n")
    assert predict("doors,z\nmore,\n2,1\n3,2\n") == ["d", "a", "b"]
    assert predict("doors,z\n2,1\n3,2\n5more,4\nAverage,7\n") == list("abce")
    assert predict("doors,z\n2,1\n3,2\n5more,4\nAll,7\n") == list("abc")
    assert "Row 5 is not data" in predict.notes
    assert predict("doors,z\n2,\n3,\n") == ["a", "b"] and "are empty" in predict.notes
    assert "'z'" in predict.notes


def test_a_file_with_no_header_keeps_a_first_row_of_new_categories(predict):
    write("old", "x,o,win\no,o,loss\nx,x,win\no,x,loss\n" * 2)
    ihc.KNNClassifier(1, metric="gower").fit(*ihc.read_table("old", 2)).save("model")
    assert predict("x,b\no,o\no,o\no,x\n") == ["win", "loss", "loss", "loss"]


def test_letter_case_is_no_new_category_or_label(predict):
    train("colour,kind\nred,low\nblue,high\n")
    assert predict("colour,kind\nBlue,High\nRED,Low\n") == ["high", "low"]
    assert "accuracy 100.0%" in predict.notes and "unseen" not in predict.notes


@pytest.mark.parametrize("classifier", [ihc.KNNClassifier(7), ihc.KernelClassifier()])
def test_the_explanation_is_of_the_prediction_and_the_runner_up(predict, rng, classifier):
    table = pd.DataFrame({"u": rng.normal(size=60).round(3), "kind": rng.choice(list("abcd"), 60)})
    train(table.to_csv(index=False), classifier)
    predicted = predict(table.assign(u=table["u"] + 0.001).to_csv(index=False), "--explain")
    found = predict.table
    assert table["kind"][found["training_index"].astype(int)].tolist() == predicted
    assert (
        table["kind"][found["other_training_index"].astype(int)].tolist()
        == found["other_class"].tolist()
    )
    shares = found.filter(like="probability").astype(float).to_numpy()
    others = found["other_class"].map("abcd".index)
    np.testing.assert_allclose(shares[range(60), others], np.sort(shares)[:, -2])
    assert (found["other_class"] != predicted).all()
