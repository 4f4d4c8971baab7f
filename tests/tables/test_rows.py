"""A row is skipped for its structure, and never for a word in it."""

import numpy as np
import pytest

import ihc_jax as ihc


@pytest.fixture
def read(tmp_path):
    """Return a function that reads lines, with " / " between them, and gives the first column."""

    def read(lines, target=None, **options):
        (tmp_path / "t").write_text(lines.replace(" / ", "\n") + "\n")
        X, _ = ihc.read_table(tmp_path / "t", target, **options)
        return X.iloc[:, 0].tolist()

    return read


@pytest.mark.parametrize(
    "lines",
    [
        "level,z / Poor,1 / Good,2 / Average,3",
        "level,z / Poor,1 / Good,2 / Fair,4 / Total,9",
        "level,z,w / Poor,1,5 / Good,2,6 / Fair,4,7 / Sum,7,7",
        "level,z / Good,1 / Poor,2 / Fair,4 / Good,7",
        "town,z / New Town,1 / Old Town,",
        "name,dose,w / Bo Li,3.5,70 / Cy Wu,,",
        "name,dose,w / Bo Li,, / Cy Wu,3.5,70",
        "name,dose,w / Bo Li,3.5,70 / Al Ng,, / Cy Wu,3.5,70",
        "doors,z / 5more, / 2,1 / 3,2",
        "doors,persons,z / 5more,more, / 2,2,1 / 3,4,2",
        "doors,z / 2,1 / 5 or more, / 3,2 / 4,1",
        "colour,z / #ff0000, / #00ff00,1 / #0000ff,",
        "tag,z / # one,1 / # two,2",
        "flag,z / a,0 / b,0 / c,0 / d,0",
        "flag,z / a,0 / b,1 / c,0 / d,1",
    ],
)
def test_every_row_of_data_is_kept(read, lines):
    assert read(lines) == [line.split(",")[0] for line in lines.split(" / ")[1:]]


ROWS = "a,1.5,2 / b,2.25,3 / c,4,7"


@pytest.mark.parametrize(
    ("lines", "skipped"),
    [
        (f"k,w,h / {ROWS} / Anything,7.75,12", [5]),
        (f"k,w,h / {ROWS} / ,7.75,", [5]),
        (f"k,w,h / {ROWS} / 合计,7.75,12 / Source: us,,", [5, 6]),
        (f"k,w,h / {ROWS} /  / Source: us,, / Made in May,,", [6, 7]),
        (f"k,w,h / {ROWS} / End of report", [5]),
        ("k,w,h / a,1.5,2 / # sensor swapped / b,2.25,3 / c,4,7", [3]),
        ("k,w,h / a,1.5,2 / # swapped, again,  / b,2.25,3 / c,4,7", [3]),
        ("k w h / a 1.5 2 / # swapped at 12 / b 2.25 3 / c 4 7".replace(" at", " on day"), [3]),
        ("May / k,w,h / a,1.5,2 /  / June / k,w,h / b,2.25,3 / c,4,7", [1, 5, 6]),
        ("k,w,h / a,1.5,2 / Day 2 / k,w,h / b,2.25,3 / #swapped, ok / c,4,7", [3, 4, 6]),
        ("k,w,h / a,1.5,2 / June,, / k,w,h / b,2.25,3 / c,4,7", [3, 4]),
        ("k w h / a 1.5 2 / Site two / k w h / b 2.25 3 / c 4 7", [3, 4]),
        (f"k,w,h / ,kg,cm / {ROWS}", [2]),
        ("k;w;h / a;1.000,5;2 / b;2,25;3 / c;4;7 / Summe;1.006,75;12", [5]),
        ("k\t\tw\th / a\t1.5\t2 / b\t\t2.25\t3 / c\t4\t\t7", []),
    ],
)
def test_other_rows_are_skipped_and_reported(read, caplog, lines, skipped):
    assert read(lines) == ["a", "b", "c"]
    assert [int(m.split()[1]) for m in caplog.messages if "is not data" in m] == skipped


def test_runs_of_tabs_leave_spaces_alone(read):
    assert read("my town\tw / New Town\t1 / Rye\t\t2 / Ely\t\t7") == ["New Town", "Rye", "Ely"]


def test_a_doubtful_row_is_named_with_the_option_that_settles_it(read, caplog):
    lines = "k,z / a,1 / b,2 / Total,3"
    assert len(read(lines)) == 3 and "Row 4" in caplog.text and "--skip-lines" in caplog.text
    assert read(lines, skip_lines=[4]) == read(lines, skip_lines=4) == ["a", "b"]
    lines = "k,z / a,1 / b,2 / c,4 / d,7"
    assert len(read(lines)) == 3 and len(read(lines, skip_lines=[])) == 4


@pytest.mark.parametrize("row", ["a", "7", "d;1;2", "d,1"])
def test_a_row_that_was_cut_short_is_no_title(read, row):
    with pytest.raises(ValueError, match=r"ragged: line 4 .*--skip-lines"):
        read(f"k,w,h / a,1,2 / a,3,4 / {row} / b,5,6 / c,7,8")


def test_the_first_row_is_never_lost_in_silence(read):
    assert read("sunny,hot,no / rain,mild,yes / sunny,mild,no", 2) == ["sunny", "rain", "sunny"]
    with pytest.raises(ValueError, match="--no-header"):
        read("cloudy,hot,no / rain,mild,yes / sunny,mild,yes", 2)


@pytest.mark.parametrize("mark", ["NA", "n/a", "#N/A", "NULL", "nan"])
@pytest.mark.parametrize("labels", [("0", "1"), ("True", "False")])
def test_a_word_among_numbers_or_flags_is_no_label(read, caplog, mark, labels):
    assert read(f"u,k / 1,{labels[0]} / 2,{mark} / 5,{labels[1]}", "k") == [1, 5]
    assert "Left out 1 row with no label" in caplog.text


def test_empty_rows_are_reported(read, caplog):
    assert read("u,k / 1,a /  / , / 2,b") == [1, 2]
    assert caplog.messages == ["Left out 2 empty rows, from row 3."]


@pytest.mark.parametrize("seed", range(40))
def test_a_clean_table_keeps_its_rows_whatever_its_words(read, seed):
    rng = np.random.default_rng(seed)
    words = ["Total", "Average", "Sum", "Source: x", "kg", "New Town", "c", "class", "5more"]
    rows = [
        [rng.choice(words), *(rng.choice([f"{rng.normal(9):.2f}", ""]) for _ in range(2))]
        for _ in range(rng.integers(1, 12))
    ]
    rows.insert(rng.integers(len(rows) + 1), ["Ely", "1.25", "2.5"])
    lines = " / ".join(map(",".join, [["name", "u", "v"], *rows]))
    assert read(lines) == [row[0] for row in rows]
