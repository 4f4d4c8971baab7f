"""Files as Weka, MOA, R, Orange and spreadsheets write them, and types that files declare."""

import decimal
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import ihc_jax as ihc

ARFF = "@relation r\n@attribute u numeric\n@attribute kind {p,q}\n@data\n1,p\n2,q\n"


@pytest.fixture
def read(tmp_path):
    """Return a function that reads a file's content, and gives its columns as lists."""

    def read(content=None, target=-1, **options):
        if content is not None:
            (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        X, y = ihc.read_table(tmp_path / "t", target, **options)
        table = X.assign(**{y.name: y}).astype(object)
        return table.where(table.notna(), None).to_dict("list")

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("numeric", "numeric % a note"),
        ("numeric", "NUMERIC% a note"),
        ("numeric", "integer [0, 9]"),
        ("numeric", "integer[0,9]"),
        ("@data", "@inputs u\n@outputs kind\n@data"),
        ("{p,q}", "{ 'p', \"q\" } % it's the class"),
        ("{p,q}", "{p,q," + ",".join(f"level{i}" for i in range(26)) + "} % the class"),
        ("1,p", "1,p % a note"),
        ("1,p", "1,p%note"),
        ("1,p", "1,p,"),
        ("1,p", "1,p,{3}"),
        ("1,p", "{0 1} {3}"),
        ("2,q", "{1 q, 0 2}"),
        ("1,p", "1\tp"),
        (" ", "\t"),
    ],
)
def test_arff_as_weka_and_moa_write_it(read, caplog, old, new):
    assert read(ARFF.replace(old, new)) == {"u": [1, 2], "kind": ["p", "q"]}
    assert ("weights" in caplog.text) == ("{3}" in new)


def test_only_a_bare_question_mark_is_missing_in_arff(read):
    text = ARFF.replace("{p,q}", "{'?',q}").replace("1,p", "1,'?'\n3,?")
    assert read(text) == {"u": [1, 2], "kind": ["?", "q"]}


def test_arff_is_read_as_it_is_declared(read):
    head = "@attribute cereal {oat,rye}\n@attribute is_real {0,1}\n@attribute code string\n"
    text = f"@relation r\n{head}@attribute cut {{5%,10%}}\n@data\noat,0,01,5%\nrye,1,1,10%\n"
    expected = {"cereal": ["oat", "rye"], "is_real": ["0", "1"], "code": ["01", "1"]}
    assert read(text) == expected | {"cut": ["5%", "10%"]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1,p", "1,z", "Line 5 .*'z' is not among the values of 'kind'"),
        ("1,p", "1,p,p", "3 values"),
        ("1,p", "x,p", "Line 5 .*'x'"),
        ("1,p", "1,'p", "Line 5 "),
        ("1,p", "1,'\\ud800'", "Line 5 "),
        pytest.param("1,p", "1," + "'\\" * 10**5, "stray '", id="many open quotations"),
        ("1,p", "{2 1}", "index below 2"),
        ("1,p", "{0 1, 0 2}", "new index"),
        ("numeric", "relational", "Line 2 .*its type"),
        ("@data\n", "", "@data"),
    ],
)
def test_faulty_arff_names_its_line(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(ARFF.replace(old, new))


@pytest.mark.parametrize("seed", range(30))
def test_arff_survives_a_round_trip(read, seed):
    rng = np.random.default_rng(seed)

    def word(place):
        return (
            f"w{place}" + "".join(rng.choice(list("ab1 ,%'\"\\{}?é\t\n@"), rng.integers(5))) + "z"
        )

    def written(value):
        if not isinstance(value, str):
            return "?" if value is None else repr(value)
        mark = rng.choice(["'", '"', ""][: 2 + value.isalnum()])
        escapes = {"\\": "\\\\", "\n": "\\n", "\t": "\\t", "'": "\\'", '"': '\\"', "%": "\\%"}
        return mark + value.translate(str.maketrans(escapes)) + mark

    table, lines, zeros = {}, ["% A comment", "@relation 'a table'"], []
    for place, kind in enumerate([*rng.choice(["real", "string", "nominal"], 4), "nominal"]):
        values = [0.0, *rng.normal(size=2).tolist()] if kind == "real" else [*map(word, range(3))]
        name, gap = " ".join(word(place).split()), [None] * (place < 4)
        table[name] = [[*values, *gap][i] for i in rng.integers(3 + len(gap), size=12)]
        zeros.append("never" if kind == "string" else values[0])
        declared = "{" + ", ".join(map(written, values)) + "}" if kind == "nominal" else kind
        lines.append(f"@attribute {written(name)} {declared}")
    lines.append("@data")
    for row in zip(*table.values(), strict=True):
        sparse = [f"{i} {written(value)}" for i, value in enumerate(row) if value != zeros[i]]
        dense = rng.choice([",", ", ", "\t"]).join(map(written, row))
        lines.append(rng.choice([dense, "{" + ",".join(sparse) + "}"]) + rng.choice(["", " % x"]))
    assert read("\n".join(lines)) == table


def test_parquet_keeps_its_types(read, tmp_path):
    columns = {"a": ["01", "1", "1"], "b": ["10", "20", "30A"], "c": [2**53 + 1, 0, 1]}
    columns |= {"d": [True, None, False], "e": [None] * 3, "kind": [True, False, True]}
    prices = [decimal.Decimal("1.25")] * 3
    pd.DataFrame({"price": prices} | columns).to_parquet(tmp_path / "t")
    assert read() == {"price": [1.25] * 3} | columns
    assert ihc.read_table(tmp_path / "t", "kind")[1].dtype == bool
    pd.DataFrame({"u": [1, 2], "kind": ["1", "2"]}).to_parquet(tmp_path / "t")
    assert read()["kind"] == ["1", "2"]


@pytest.fixture
def workbook(tmp_path):
    def write(rows, merged=(), edit=lambda part: part):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for area in merged:
            book.active.merge_cells(area)
        book.save(tmp_path / "whole.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "whole.xlsx") as old,
            zipfile.ZipFile(tmp_path / "t", "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, edit(old.read(name)))

    return write


def test_a_workbook_keeps_its_types_and_fills_merged_cells(read, workbook):
    rows = [["n", "01", "1.5", 1.234, True], [None, "1", "2", 2.5, False], ["s", "1", "3", 1, True]]
    workbook([["Trees"], ["site", "code", "size", "u", "kind"], *rows], ["A1:E1", "A3:A4"])
    expected = {"site": list("nns"), "code": ["01", "1", "1"], "size": [1.5, 2, 3]}
    assert read() == expected | {"u": [1.234, 2.5, 1], "kind": [True, False, True]}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"<fill><patternFill", b"<fill/><fill><patternFill", "styles"),
        (
            b"schemas.openxmlformats.org/spreadsheetml/2006",
            b"purl.oclc.org/ooxml/spreadsheetml",
            "Strict",
        ),
    ],
)
def test_an_odd_workbook_names_the_cause(read, workbook, old, new, message):
    workbook([["u", "kind"], [1, "p"], [2, "q"]], edit=lambda part: part.replace(old, new))
    with pytest.raises(ValueError, match=message):
        read()


def test_a_banner_across_a_workbook_is_no_row(read, workbook):
    workbook([["u", "kind"], [1, "p"], [2020], [3, "q"]], ["A3:B3"])
    assert read() == {"u": [1, 3], "kind": ["p", "q"]}


def test_typed_labels_are_never_merged(read, workbook, tmp_path):
    workbook([["u", "kind"], [1, 1], [2, True], [3, 0]])
    assert read()["kind"] == ["1", "True", "0"]
    for labels in pd.array([2**53, 2**53 + 1, None]), pd.array([2**63, 2**63 + 1, None], "UInt64"):
        pd.DataFrame({"u": [1, 2, 3], "kind": labels}).to_parquet(tmp_path / "t")
        assert read()["kind"] == labels[:2].tolist()


@pytest.mark.parametrize(
    "content", [b"1,p\n2,q\n\x1a", b"1,p\n2,q\n\0\0", b"\x1b[31m1\x1b[0m,p\n2,q\n"]
)
def test_control_characters_are_passed_over(read, content):
    assert read(b"u,kind\n" + content) == {"u": [1, 2], "kind": ["p", "q"]}


def test_files_that_only_resemble_other_formats(read):
    assert read("1 10:30\n2 11:45\n", 0, header=False)["column_2"] == ["10:30", "11:45"]
    assert len(read("a,b,y\nc,d,s\nc,,c\nd,c,s\nc,d,t\n", "y")["y"]) == 4


def test_labels_that_differ_as_text(read, caplog):
    assert read("u,kind\n1,2.1\n2,2.10\n3,2.2\n")["kind"] == ["2.1", "2.10", "2.2"]
    assert read("u,kind\n1,1\n2,1.0\n3,2\n")["kind"] == [1, 1, 2]
    assert "'1', '1.0'" in caplog.text


@pytest.mark.parametrize(
    "text", ["u,kind\n-999.0,1\n1.5,2\n2,-999.00\n", "u;kind\n-999,0;1\n1,5;2\n2;-999\n"]
)
def test_a_sentinel_matches_however_it_is_spelled(read, text):
    assert read(text, missing="-999") == {"u": [None, 1.5], "kind": [1, 2]}
    assert read(text, missing="-999", categorical="u")["u"][0] is None


def test_a_bare_na_is_missing_if_all_text_is_quoted(read, caplog):
    assert read('"a","c"\n1,"p"\nNA,"NA"\n2,NA\n') == {"a": [1, None], "c": ["p", "NA"]}
    caplog.clear()
    assert read("a,c\n1,p\nNA,q\n2,NA\n") == {"a": [1, None, 2], "c": ["p", "q", "NA"]}
    assert "'NA' was read as a category" in caplog.text and "--missing" in caplog.text
    assert "'NA' among numbers was read as missing" in caplog.text


@pytest.mark.parametrize("first", ["2", "Fiat 128"])
def test_a_header_one_cell_short_has_row_names(read, first):
    found = read(f'"a" "b" "c"\n"{first}" 1.5 3 "p"\n"5" 2.5 4 "q"\n')
    assert found == {"a": [1.5, 2.5], "b": [3, 4], "c": ["p", "q"]}


@pytest.mark.parametrize(
    "rows", ["c\tc\td\n\t\tclass", "continuous\tc\tp q\n\t\tclass", "c\tc\td\n\t\t"]
)
def test_oranges_rows_of_types_are_skipped(read, caplog, rows):
    assert read(f"a\tb\ty\n{rows}\n1\t2\tp\n3\t4\tq\n") == {
        "a": [1, 3],
        "b": [2, 4],
        "y": ["p", "q"],
    }
    assert "Row 2 is not data" in caplog.text


def test_libsvm_is_named(read):
    with pytest.raises(ValueError, match=r"LIBSVM.*load_svmlight_file"):
        read("# A comment\n +1 1:0.5 2:1\n-1 1:0.2 2:3", 0)


def test_a_header_may_start_as_parquet_does(read):
    assert read("PAR1,kind\n1,p\n2,q\n") == {"PAR1": [1, 2], "kind": ["p", "q"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_one_accent_far_down_decides_the_encoding(read, encoding):
    text = "u,kind\n" + "1.25,elm\n" * 40_000 + "2,é€\n"
    assert read(text.encode(encoding))["kind"][-1] == "é€"


def test_a_long_file_is_read_to_the_bit_and_checked_throughout(read, rng):
    table = pd.DataFrame(
        {"u": rng.normal(size=9000) * 10.0 ** rng.integers(-30, 30, 9000), "k": "p"}
    )
    head, *rows = table.to_csv(index=False).splitlines(keepends=True)

    def with_row(row):
        return read("".join([head, *rows[:4000], row, *rows[4000:]]))

    assert with_row(head) == with_row("\n") == table.to_dict("list")
    assert with_row("NA,p\n")["u"][4000] is None
    for row, message in ("1,p,2\n", "line 4002 has 3"), ("lost,p\n", "row 4002 has 'lost'"):
        with pytest.raises(ValueError, match=message):
            with_row(row)
