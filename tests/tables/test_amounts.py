"""One rule for amounts, and the codes that only look like them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import ihc_jax as ihc


@pytest.fixture
def column(tmp_path):
    def column(cells, sep=",", **options):
        table = pd.DataFrame({"u": cells, "kind": np.resize(["a", "b"], len(cells))})
        table.to_csv(tmp_path / "t", sep=sep, index=False)
        return ihc.read_table(tmp_path / "t", "kind", **options)[0]["u"].tolist()

    return column


@pytest.mark.parametrize("sep", ",;\t")
@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["R$ 1.234,50", "R$ 7,00", "-R$ 2,25"], [1234.5, 7, -2.25]),
        (["₹1,25,000.50", "₹12,34,56,789", "₹5"], [125000.5, 123456789, 5]),
        (["NGN 1,234.50", "NGN 20", "NGN -3.10"], [1234.5, 20, -3.1]),
        (["Rs. 1,200.00", "Rs.45.50"], [1200, 45.5]),
        (["RM12.50", "RM3.00"], [12.5, 3]),
        (["CHF 1’234.50", "CHF 2.00"], [1234.5, 2]),
        (["1 234,50 zł", "12 zł"], [1234.5, 12]),
        (["₩1500", "₩20"], [1500, 20]),
        (["80.25 kg", "75 kg", "0"], [80.25, 75, 0]),
        (["80kg", "75kg"], [80, 75]),
        (["1 year", "2 years", "12 years"], [1, 2, 12]),
        (["-3.5 °C", "21 ℃"], [-3.5, 21]),
        (["52,5 m²", "80 m²"], [52.5, 80]),
        (["90 km/h", "120 km/h"], [90, 120]),
        (["5%", "12.5 %"], [5, 12.5]),
        ([" $(30.00)", " $-   ", " $1,200.00 ", "($4.00)"], [-30, 0, 1200, -4]),
        (["30,00 €", "-   €", "(2,50 €)"], [30, 0, -2.5]),
        ([f"USD {n}" for n in range(90, 110)], range(90, 110)),
        ([f"Rs {n}" for n in range(500, 900, 20)], range(500, 900, 20)),
        (["R1,200.50", "R950.00"], [1200.5, 950]),
        (["1250 sq ft", "900 sq ft"], [1250, 900]),
        (["5.5 g/100g", "7 g/100g"], [5.5, 7]),
        (["1 inch", "2 inches"], [1, 2]),
        (["5 kg", "6 KG"], [5, 6]),
        (["072", "120", "098"], [72, 120, 98]),
    ],
)
def test_amounts_are_numbers(column, cells, numbers, sep):
    assert column(cells, sep) == list(numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["A11", "A12", "A14"],
        [f"A{n}" for n in range(30)],
        [f"Zone {n}" for n in range(30)],
        ["Lot 1", "Lot 2", "Lot 3"],
        [f"Lot {n}" for n in range(30)],
        ["iOS 16.1", "iOS 16.10"],
        ["1. Low", "2. Medium", "3. High"],
        ["12 Oak St", "14 Oak St", "3 Elm Rd"],
        ["BUS 12", "BUS 7"],
        ["E11.9", "E10.65", "I10"],
        ["v1.2", "v1.10"],
        ["Version 1.2", "Version 2.0"],
        ["1st", "2nd", "3rd", "4th", "5th"],
        ["4A", "4B", "5A"],
        ["1 low", "2 high"],
        ["2 rooms", "3 rooms", "studio"],
        ["2", "4", "5more"],
        ["01", "1", "001"],
        ["7", "007", "12"],
        ["$", "$$", "$$$"],
        ["TRUE", "FALSE"],
    ],
)
def test_codes_are_categories(column, cells):
    assert column(cells) == cells


def test_a_code_far_down_counts(column):
    cells = ["1", "2"] * 2000 + ["01"] + ["1", "2"] * 2000
    assert column(cells) == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["80.5 kg", "176.2 lb"],
        ["80 kg", "75 kg", "176 lb"],
        ["$5", "€5"],
        ["USD 1.50", "EUR 2.50"],
        ["5%", "0.5"],
        ["1.5km", "2.5M"],
        ["$1.5K", "2.5M"],
    ],
)
def test_mixed_units_get_a_message(column, cells):
    with pytest.raises(ValueError, match=r"mixes the units.*--categorical"):
        column(cells)
    assert column(cells, categorical="u") == cells


def test_a_workbook_shows_what_its_csv_would(column, tmp_path):
    book = openpyxl.Workbook()
    for row in ["u", "v", "kind"], [0.07, 5, "a"], [0.125, 8, "b"], [1, 9, "a"]:
        book.active.append(row)
    for u, v, _ in book.active[2:4]:
        u.number_format, v.number_format = "0.0%", '0"%"'
    book.save(tmp_path / "t.xlsx")
    X, _ = ihc.read_table(tmp_path / "t.xlsx", "kind")
    assert X["u"].tolist() == column(["7%", "12.5%", "100%"]) == [7, 12.5, 100]
    assert X["v"].tolist() == [5, 8, 9]


def test_a_formula_with_no_stored_value_is_named(tmp_path):
    table = pd.DataFrame({"u": [1, 2], "kind": ["a", "b"], "twice": ["=A2*2", "=A3*2"]})
    table.to_excel(tmp_path / "t.xlsx", index=False, engine="openpyxl")
    with pytest.raises(ValueError, match="'twice' has formulas with no stored value"):
        ihc.read_table(tmp_path / "t.xlsx", "kind")
    pd.DataFrame({"u": [1, "=A2"], "v": [2, "=B2"]}).to_excel(tmp_path / "u.xlsx", index=False)
    with pytest.raises(ValueError, match="no stored value"):
        ihc.read_table(tmp_path / "u.xlsx", None)
    assert list(ihc.read_table(tmp_path / "t.xlsx", "kind", drop="twice")[0]) == ["u"]
