"""The reader gives the same table however it was saved, or says what it cannot tell."""

import gzip
import sys

import numpy as np
import pandas as pd
import pytest

import ihc_jax as ihc
from ihc_jax.tables import _delimited, _grid

CLEAN = """length,weight,soil,kind
1.5,1200.25,clay,Café
2.25,980,NA,None
,1500.75,dry sand,NA
4.125,-30.5,clay,Café
0.5,12,,None
3.75,7,NA,NA
"""
X = pd.DataFrame(
    {
        "length": [1.5, 2.25, np.nan, 4.125, 0.5, 3.75],
        "weight": [1200.25, 980, 1500.75, -30.5, 12, 7],
        "soil": pd.Categorical(["clay", "NA", "dry sand", "clay", None, "NA"]),
    }
)
Y = pd.Series(["Café", "None", "NA"] * 2, name="kind")
FRAME = X.assign(kind=Y)
HEAD, *BODY = CLEAN.splitlines(keepends=True)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
SPACED = FRAME.to_csv(sep=" ", index=False, na_rep="?")
ARFF = """% A comment
@RELATION 'some trees'
@attribute length integer
@attribute 'weight' REAL
@attribute soil{clay, NA, 'dry sand'}
@attribute kind string
@data
""" + "".join(BODY).replace("dry sand", "'dry sand'").replace("\n,", "\n?,").replace(",,", ",?,")

FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": SPACED,
    "aligned": "  " + SPACED.replace(" ", " \t ").replace("dry \t sand", "dry sand"),
    "decimal commas": GERMAN,
    "decimal commas and spaces": SPACED.replace(".", ","),
    "thousands points": GERMAN.replace("1200", "1.200").replace("1500", "1.500"),
    "thousands spaces": GERMAN.replace("1200", "1\xa0200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "brackets": CLEAN.replace("-30.5", "(30.5)"),
    "minus sign": CLEAN.replace("-", "−"),
    "exponent": CLEAN.replace("980", "9.8E+02"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "loose accent": CLEAN.replace("é", "e\u0301", 1),
    "old Mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Trees of the valley\n\n" + CLEAN,
    "padded title": "Trees,,,\nExported,2024-01-31,,\n,,,\n" + CLEAN,
    "comments": "# Made by: a b\n# Source: c d\n" + CLEAN.replace(",", "\t"),
    "separator line": "sep=;\n" + GERMAN,
    "group names": "Size,,Site,Site\n" + CLEAN,
    "units": HEAD + "m,kg,,\n" + "".join(BODY),
    "ruled line": HEAD + "-,-,-,-\n" + "".join(BODY),
    "empty rows": CLEAN.replace("None\n", "None\n\n  \n,,,\n"),
    "totals": CLEAN + "Total,3669.5,,\nSource: a survey\n",
    "joined files": HEAD + "".join(BODY[:3]) + HEAD + "".join(BODY[3:]),
    "index": FRAME.to_csv(),
    "index twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "row names of R": FRAME.to_csv(index_label=False),
    "trailing separators": HEAD + "".join(BODY).replace("\n", ",\n"),
    "stray spaces": CLEAN.replace(",", " , "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "question marks": FRAME.to_csv(index=False, na_rep="?"),
    "NA among numbers": CLEAN.replace("\n,", "\nNA,"),
    "unlabelled row": CLEAN + "1,2,clay,?\n",
    "ARFF": ARFF,
}


@pytest.fixture
def read(tmp_path):
    def read(content, target="kind", **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ihc.read_table(path, target, **options)

    return read


def assert_is_the_table(found):
    pd.testing.assert_frame_equal(found[0], X, check_exact=True)
    pd.testing.assert_series_equal(found[1], Y)


@pytest.mark.parametrize("target", ["kind", 3])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(read, form, target):
    assert_is_the_table(read(FORMS[form], target))


@pytest.mark.parametrize("sep", [",", ";", "\t"])
def test_a_file_with_no_header_keeps_its_first_row(read, sep):
    inputs, labels = read("A title\n" + "".join(BODY).replace(",", sep), -1)
    assert list(inputs) == ["column_1", "column_2", "column_3"]
    assert_is_the_table((inputs.set_axis(X.columns, axis=1), labels.rename("kind")))


def test_a_column_has_one_type_whatever_its_first_rows_hold(read):
    columns = {
        "late_fraction": [1] * 39 + [2.5],
        "late_gap": [3] * 30 + [""] * 10,
        "late_text": [""] * 10 + ["elm"] * 20 + ["oak"] * 10,
        "late_flags": [1, 2] * 15 + ["True"] * 10,
        "kind": ["a"] * 20 + ["b"] * 20,
    }
    X, y = read(pd.DataFrame(columns).to_csv(index=False), "kind")
    assert X["late_fraction"].tolist() == columns["late_fraction"]
    np.testing.assert_array_equal(X["late_gap"], [3] * 30 + [np.nan] * 10)
    assert X["late_text"].astype(object).fillna("").tolist() == columns["late_text"]
    assert X["late_flags"].tolist() == list(map(str, columns["late_flags"]))
    assert y.tolist() == columns["kind"]


def test_a_header_is_found_among_categories_and_among_numbers(read):
    board = "x,o,win\no,o,loss\nx,x,win\no,x,loss\n" * 2
    assert len(read(board, 2)[1]) == len(read("left,right,result\n" + board, 2)[1]) == 8
    assert len(read("x,x,win\no,o,loss\n" * 3, 2)[1]) == len(read("1,a\n2,b\n" * 3, 1)[1]) == 6
    assert read("0,1,2\n1.5,2.5,1\n3.5,4.5,0\n", 2)[1].tolist() == [1, 0]
    assert list(read("2019,2020,kind\n1,2,a\n3,4,b\n")[0]) == ["2019", "2020"]
    assert list(read("# u v kind\n1e0 2e0 1e0\n3e0 4e0 0e0\n")[0]) == ["u", "v"]


def test_workbooks_and_parquet(tmp_path):
    FRAME.to_excel(tmp_path / "a.xlsx", startrow=2, startcol=1)
    FRAME.set_axis(range(5, 11)).to_parquet(tmp_path / "a.parquet")
    assert_is_the_table(ihc.read_table(tmp_path / "a.xlsx", "kind"))
    assert_is_the_table(ihc.read_table(tmp_path / "a.parquet", "kind"))
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        FRAME[:3].to_excel(book, sheet_name="old", index=False)
        FRAME.to_excel(book, sheet_name="new", index=False)
    with pytest.raises(ValueError, match=r"'old', 'new'.*--sheet"):
        ihc.read_table(tmp_path / "b.xlsx", "kind")
    assert_is_the_table(ihc.read_table(tmp_path / "b.xlsx", "kind", sheet="new"))


@pytest.mark.parametrize(
    ("start", "module"), [(b"PK\x03\x04", "openpyxl"), (b"PAR1", "pyarrow.parquet")]
)
def test_a_missing_extra_is_named(read, monkeypatch, start, module):
    with pytest.raises(ValueError, match="damaged"):
        read(start + b"cut short")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {module.split('.')[0]}"):
        read(start)


@pytest.mark.parametrize(
    ("content", "message", "cure", "first"),
    [
        ("u;kind\n1.234;a\n2.500;b\n", "--decimal", {"decimal": ","}, 1234),
        ("u\tkind\n1,234\ta\n2,500\tb\n", "--decimal", {"decimal": "."}, 1234),
        ("u,kind\n1.5,a\n2.5,b\nlost,a\n", "row 4 has 'lost'", {"missing": "lost"}, 1.5),
        ("u,kind\n1.5,a\n2.5,b\n<1,a\n", "--categorical", {"categorical": "u"}, "1.5"),
        ("u,kind\n1,a\n-inf,b\n", "infinite.*row 3", {"missing": ["-inf"]}, 1),
        ("7,8,c\n" + "1,2,a\n3,4,b\n" * 2, "--no-header", {"header": False}, 7),
        ("7,8,c\n" + "1,2,a\n3,4,b\n" * 2, "--header", {"header": True}, 1),
        ("u:kind\n1:a\n2:b\n", "--sep", {"sep": ":"}, 1),
        ("one,two,three\n1,a\n2,b\n", "--skip-rows", {"skip_rows": 1}, 1),
        ("u,kind\n1,a\n2,b\n".encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}, 1),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(read, content, message, cure, first):
    with pytest.raises(ValueError, match=message):
        read(content, -1)
    assert read(content, -1, **cure)[0].iloc[0, 0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEAD, "no rows"),
        (CLEAN + "1,2,clay\n", "line 8 has 3 cells"),
        (CLEAN + "1\n", "line 8 has 1 cell"),
        (CLEAN.replace("980", "980,5"), "line 3 has 5 cells"),
        (HEAD + "1,2\n" + "".join(BODY), "line 2 has 2 cells"),
        (CLEAN.replace(",None", ',"None', 1), "line 3.*quotation"),
        (CLEAN.replace("980", "1e999"), "infinite"),
        (CLEAN.replace("980", "98%"), "mixes the units"),
        (CLEAN.replace("kind", "kinds"), "Did you mean 'kinds'"),
        (CLEAN.replace("soil", "kind"), "Several columns"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged"),
        (ARFF + "1,2,5%,NA\n", "ARFF"),
        (bytes(range(256)), "not text"),
    ],
)
def test_a_faulty_file_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(("module", "limit"), [(_grid, "MAX_BYTES"), (_delimited, "MAX_CELLS")])
def test_size_limits_apply_after_decompression(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1000)
    with pytest.raises(ValueError, match="size limit of 1,000"):
        read(gzip.compress(CLEAN.encode() * 100))


def test_labels_and_codes_keep_their_meaning(read):
    assert read("u,kind\n1,1.0\n2,2\n")[1].tolist() == [1, 2]
    assert read("u,kind\n1,01\n2,1\n")[1].tolist() == ["01", "1"]
    assert read("u,kind\n1,1\n2,NA\n", categorical="kind")[1].tolist() == ["1", "NA"]
    doors = read("doors,kind\n" + "2,a\n4,b\n5more,a\n" * 2)[0]["doors"]
    assert doors.tolist() == ["2", "4", "5more"] * 2
    assert read("side,kind\ninf,a\nsup,b\n")[0]["side"].tolist() == ["inf", "sup"]
    assert read(",u,kind\n0.5,1,a\n1.5,2,b\n")[0].shape == (2, 2)
    assert list(read(CLEAN, drop=["Soil", 0])[0]) == ["weight"]


def test_what_was_assumed_is_logged(read, caplog):
    read(("Trees\n" + GERMAN.replace("clay", "Clay", 1)).encode("cp1252"))
    for words in ("windows-1252", "skipped 'Trees'", "decimal marks", "'Clay' and 'clay'"):
        assert words in caplog.text


def test_the_account_drops_only_what_cannot_help(rng):
    y = pd.Series(np.repeat(["a", "b", "c"], [100, 98, 2]), name="kind")
    code = y.map({"a": 7, "b": 3, "c": 5})
    days = pd.date_range("2024-01-01", periods=200)
    useless = {
        "empty": [np.nan],
        "constant": ["north", 4.5],
        "copies the target": [
            code,
            y.str.upper(),
            code.mask(y.index % 30 == 0),
            code.mask(y == "a"),
        ],
        "looks like an ID": [
            np.arange(200),
            np.arange(700, 500, -1),
            np.delete(range(205), range(5, 200, 40)),
        ],
        "differs in nearly every row": [rng.permutation(200).astype(str)],
    }
    useful = {
        "": [
            np.where(rng.random(200) < 0.1, np.nan, rng.normal(size=200) + (y == "a")),
            rng.permutation(200) + 1,
            rng.integers(30, size=200),
            np.arange(200) % 24,
            rng.choice(["ticked", None], 200),
            rng.choice(days[:9], 200),
            rng.permutation(days),
            rng.permutation(days.astype(str)),
        ],
        "gives the class away": [code + rng.random(200), y + rng.choice(["1", "2"], 200)],
        "has many categories": [(rng.permutation(200) % 120).astype(str)],
    }
    findings, columns = zip(
        *((finding, c) for finding, some in (useless | useful).items() for c in some), strict=True
    )
    for name in "x", "id_", "date_":
        table = pd.DataFrame({f"{name}{i}": column for i, column in enumerate(columns)})
        found = ihc.tables.account(table, y)
        assert found.columns["finding"].tolist() == list(findings)
        assert list(found.X) == list(table)[-11:]
    assert "Rare classes, with under 5 rows: 'c'" in str(found)
    assert "Suspicious, but kept: 'date_19', 'date_20', 'date_21'" in str(found)
    assert "date_3" in ihc.tables.account(table, y, keep="date_3").X
    ihc.study.Preparer().fit(found.X)


def test_the_account_counts_duplicates_and_spares_classes_that_are_merely_far_apart(rng):
    notes = ihc.tables.account(pd.DataFrame({"u": [1, 1, 2, 2, 3]}), list("abaab")).notes
    assert notes[0].startswith("Conflicting duplicates: 2 rows")
    assert "recurs 1 time." in notes[1]
    y = np.repeat([0, 1], 30)
    assert ihc.tables.account(rng.normal(size=(60, 2)) + 50 * y[:, None], y).X.shape == (60, 2)


@pytest.mark.parametrize("name", ihc.datasets.STUDY)
def test_no_input_of_the_study_is_taken_for_an_id_or_a_leak(name):
    found = ihc.tables.account(*ihc.datasets.load(name))
    assert set(found.columns["finding"]) <= {"", "constant"}


def test_a_notebook_shows_the_account_as_a_table_in_which_names_stay_text():
    X = pd.DataFrame({"<b>size</b>": [1.5, 2.5, 1.0, 3.0], "site": "A"})
    page = ihc.tables.account(X, ["<i>", "oak", "oak", "<i>"])._repr_html_()
    assert "<table" in page and "<td>constant</td>" in page
    assert "&lt;b&gt;size" in page and "&lt;i&gt;" in page
    assert "<b>" not in page and "<i>" not in page
