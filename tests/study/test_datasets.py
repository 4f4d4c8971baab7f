"""The bundled data sets: contents, encodings, row order, integrity and errors."""

import csv
import gzip
import hashlib
import itertools
import shutil
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ihc_jax.datasets import CONFIRMATION, NAMES, STUDY, DatasetInfo, info, load

DATA = Path(str(resources.files("ihc_jax.datasets") / "data"))

# fmt: off
LETTERS = dict(zip("ABCDEFGHIJKLMNOPQRSTUVWXYZ", [
    789, 766, 736, 805, 768, 775, 773, 734, 755, 747, 739, 761, 792,
    783, 753, 803, 783, 758, 748, 796, 813, 764, 752, 787, 786, 734,
], strict=True))

# Encoded inputs and class counts.
EXPECTED = {
    "balance": (4, {"B": 49, "L": 288, "R": 288}),
    "breast_cancer": (30, {"B": 357, "M": 212}),
    "ecoli": (7, {"cp": 143, "im": 77, "pp": 52, "imU": 35, "om": 20, "omL": 5, "imL": 2,
                  "imS": 2}),
    "german": (59, {1: 700, 2: 300}),
    "glass": (9, {1: 70, 2: 76, 3: 17, 5: 13, 6: 9, 7: 29}),
    "haberman": (3, {1: 225, 2: 81}),
    "heart_statlog": (20, {1: 150, 2: 120}),
    "ionosphere": (34, {"g": 225, "b": 126}),
    "iris": (4, {"Iris-setosa": 50, "Iris-versicolor": 50, "Iris-virginica": 50}),
    "pima": (8, {0: 500, 1: 268}),
    "sonar": (60, {"M": 111, "R": 97}),
    "tic_tac_toe": (9, {"positive": 626, "negative": 332}),
    "vehicle": (18, {"bus": 218, "opel": 212, "saab": 217, "van": 199}),
    "wine": (13, {1: 59, 2: 71, 3: 48}),
    "yeast": (8, {"CYT": 463, "NUC": 429, "MIT": 244, "ME3": 163, "ME2": 51, "ME1": 44,
                  "EXC": 35, "VAC": 30, "POX": 20, "ERL": 5}),
    "letter": (16, LETTERS),
    "shuttle": (9, {1: 45586, 2: 50, 3: 171, 4: 8903, 5: 3267, 6: 10, 7: 13}),
}

# Raw inputs, missing cells and class counts. Where the set is whole, these are as published.
FURTHER = {
    "automobile": (25, 0, [3, 20, 48, 46, 29, 13]),
    "bone_marrow": (28, 50, [102, 85]),
    "breast_ljubljana": (9, 0, [196, 81]),
    "breast_wisconsin": (9, 16, [458, 241]),
    "contraceptive": (9, 0, [629, 333, 511]),
    "cylinder_bands": (19, 0, [135, 230]),
    "dermatology": (34, 0, [111, 60, 71, 48, 48, 20]),
    "fertility": (9, 0, [88, 12]),
    "hepatitis": (19, 167, [32, 123]),
    "house_votes": (16, 392, [267, 168]),
    "libras": (90, 0, [24] * 15),
    "mammographic": (4, 0, [427, 403]),
    "maternal_health": (6, 0, [272, 406, 336]),
    "new_thyroid": (5, 0, [150, 35, 30]),
    "soybean": (35, 2337, [16, 91, 44, 20, 20, 92, 44, 20, 14, 15, 20, 20, 91, 8, 20, 88, 20, 20,
                           20]),
    "spectf": (44, 0, [55, 212]),
    "teaching": (5, 0, [49, 50, 52]),
    "vowel": (10, 0, [90] * 11),
    "zoo": (16, 0, [41, 20, 5, 13, 4, 8, 10]),
}
# fmt: on


def test_names_follow_the_papers_table():
    assert tuple(EXPECTED) == NAMES
    assert NAMES[:15] == STUDY


@pytest.mark.parametrize("name", NAMES)
def test_shapes_types_and_class_counts(name):
    X, y = load(name)
    n_inputs, counts = EXPECTED[name]
    assert X.shape == (sum(counts.values()), n_inputs)
    assert X.dtype == np.float64
    assert X.flags.c_contiguous
    assert np.isfinite(X).all()
    assert y.dtype.kind in "iU"
    assert dict(zip(*np.unique(y, return_counts=True), strict=True)) == counts


def test_the_confirmation_sets_are_many_small_and_new():
    assert len(CONFIRMATION) >= 25
    assert len({info(name).doi for name in NAMES + CONFIRMATION}) == len(NAMES + CONFIRMATION)
    assert sum((DATA / f"{name}.csv.gz").stat().st_size for name in CONFIRMATION) < 3e6


@pytest.mark.parametrize("name", CONFIRMATION)
def test_a_confirmation_set_is_whole_or_is_said_to_be_a_sample(name):
    X, y = load(name, encode=False)
    assert X.shape[1] == len(X.select_dtypes("number").columns) + len(info(name).nominal)
    if name in FURTHER:
        counts = y.value_counts().sort_index().tolist()
        assert (X.shape[1], X.isna().sum().sum(), counts) == FURTHER[name]
    else:
        assert len(y) == 1500 and "sample of 1,500" in info(name).notes


def test_a_missing_level_leaves_all_its_indicators_missing():
    raw, encoded = load("soybean", encode=False)[0], load("soybean", as_frame=True)[0]
    for column in encoded:
        assert_array_equal(encoded[column].isna(), raw[column.partition("=")[0]].isna())


@pytest.mark.parametrize("name", NAMES + CONFIRMATION)
def test_frames_agree_with_arrays(name):
    X, y = load(name)
    frame, labels = load(name, as_frame=True)
    raw, raw_labels = load(name, encode=False)
    assert_array_equal(frame.to_numpy(), X, strict=True)
    assert labels.tolist() == raw_labels.tolist() == y.tolist()
    assert tuple(raw.select_dtypes("category")) == info(name).nominal


def test_each_call_returns_writable_copies():
    X, y = load("wine")
    X[:], y[:] = 0, 0
    X, y = load("wine")
    assert (X[0, 0], y[0]) == (14.23, 1)


@pytest.mark.parametrize("name", ["breast_cancer", "glass", "ionosphere", "sonar"])
def test_floats_are_parsed_exactly(name):
    with gzip.open(DATA / f"{name}.csv.gz", "rt") as stream:
        _, *rows = csv.reader(stream)
    assert load(name)[0].tolist() == [[float(cell) for cell in row[:-1]] for row in rows]


@pytest.mark.parametrize(("name", "n_raw"), [("german", 20), ("heart_statlog", 13)])
def test_indicators_mark_the_raw_levels(name, n_raw):
    raw, encoded = load(name, encode=False)[0], load(name, as_frame=True)[0]
    assert raw.shape[1] == n_raw
    for column in encoded:
        source, _, level = column.partition("=")
        assert_array_equal(encoded[column], raw[source] == level if level else raw[source])


def test_german_levels():
    X, _ = load("german", as_frame=True)
    assert list(X.columns[-2:]) == ["telephone=A192", "foreign_worker=A202"]
    purposes = [f"purpose=A4{code}" for code in (0, 1, 2, 3, 4, 5, 6, 8, 9, 10)]
    assert list(X.filter(like="purpose=")) == purposes


def test_heart_oldpeak_has_its_decimal_point():
    oldpeak = load("heart_statlog", as_frame=True)[0]["oldpeak"]
    assert (oldpeak[0], oldpeak[1], oldpeak.max()) == (2.4, 1.6, 6.2)


def test_tic_tac_toe_codes_and_order():
    X, y = load("tic_tac_toe")
    assert_array_equal(np.array(list("xob"))[X.astype(int)], load("tic_tac_toe", encode=False)[0])
    assert (y[:626] == "positive").all()
    for block in np.split(X, [626, 942]):
        assert block.tolist() == sorted(block.tolist())


def test_balance_is_the_ordered_grid_labelled_by_torque():
    X, y = load("balance")
    assert_array_equal(X, list(itertools.product(range(1, 6), repeat=4)))
    side = np.sign(X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3]).astype(int)
    assert_array_equal(y, np.array(["R", "B", "L"])[side + 1])


def test_haberman_is_sorted_by_age_with_deaths_first():
    X, y = load("haberman")
    assert pd.MultiIndex.from_arrays([X[:, 0], -y]).is_monotonic_increasing


def test_iris_has_fishers_rows():
    assert load("iris")[0][[34, 37]].tolist() == [[4.9, 3.1, 1.5, 0.2], [4.9, 3.6, 1.4, 0.1]]


def test_checksums_cover_exactly_the_bundled_files():
    files = sorted(DATA.glob("*.csv.gz"))
    assert [file.name for file in files] == sorted(
        f"{name}.csv.gz" for name in NAMES + CONFIRMATION
    )
    lines = [f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}" for file in files]
    assert (DATA / "SHA256SUMS").read_text().splitlines() == lines
    assert all(file.read_bytes()[4:8] == bytes(4) for file in files), "gzip time stamps must be 0"


@pytest.mark.parametrize("name", NAMES + CONFIRMATION)
def test_credits_page_matches_the_catalogue(name):
    record = info(name)
    assert isinstance(record, DatasetInfo)
    assert record.name == name
    assert record.license == ("not verified" if name == "pima" else "CC BY 4.0")
    section = (DATA / "README.md").read_text().split(f"## {record.title}\n")[1].split("## ")[0]
    for fact in (record.description, record.credit, record.license, record.doi or "", record.notes):
        assert fact in section


def test_vehicle_carries_its_required_acknowledgement():
    assert "Turing Institute, Glasgow" in info("vehicle").credit


@pytest.fixture
def data_copy(tmp_path, monkeypatch):
    """Point the loader at a copy of the data folder that a test may damage."""
    monkeypatch.setattr(resources, "files", lambda package: tmp_path)
    return shutil.copytree(DATA, tmp_path / "data")


def test_a_damaged_file_is_refused(data_copy):
    shutil.copy(data_copy / "wine.csv.gz", data_copy / "iris.csv.gz")
    with pytest.raises(OSError, match=r"iris\.csv\.gz is damaged.*Reinstall"):
        load("iris")


@pytest.mark.parametrize("filename", ["iris.csv.gz", "SHA256SUMS"])
def test_a_missing_file_is_named(data_copy, filename):
    (data_copy / filename).unlink()
    with pytest.raises(FileNotFoundError, match=f"{filename} is missing"):
        load("iris")


@pytest.mark.parametrize("function", [load, info])
@pytest.mark.parametrize(
    ("name", "near"), [("IRIS", "iris"), ("tic-tac-toe", "tic_tac_toe"), ("heart", "heart_statlog")]
)
def test_an_unknown_name_suggests_the_near_one(function, name, near):
    with pytest.raises(ValueError, match=f"Did you mean '{near}'.*balance, .*shuttle"):
        function(name)


def test_a_far_name_gets_only_the_list():
    with pytest.raises(ValueError, match=r"'zzz'\. Known names: balance"):
        load("zzz")


def test_a_name_must_be_a_string():
    with pytest.raises(ValueError, match="must be a string"):
        load(None)
