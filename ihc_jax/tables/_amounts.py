"""Numbers as people write them: with grouped digits, either decimal mark, and a unit."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..common import is_gap

_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)
_PLAIN = {mark: re.compile(rf"-?\d+([{mark}]\d+)?", re.ASCII) for mark in ".,"}
#: Digits go in groups of three or, as in India, of two before the last three.
_DIGITS = {
    ".": r"([1-9]\d{,2}([, '’]\d{3})+|[1-9]\d?(,\d\d)+,\d{3}|\d+)(\.\d+|\.$)?|\.\d+",
    ",": r"([1-9]\d{,2}([. '’]\d{3})+|\d+)(,\d+)?|,\d+",
}
_CURRENCY = "".join(c for c in map(chr, range(2**13 + 256)) if unicodedata.category(c) == "Sc")
_LETTER = r"[^\W\d_]"
#: Before a number stands a currency's sign, or up to three letters.
_BEFORE = rf"[A-Z]{{,3}}[{_CURRENCY}]|{_LETTER}{{1,3}}[./]?(?=[ \d])"
#: After it stands a word or two, such as %, kg, °C, m/s2, g/100g or sq ft.
_AFTER = rf"(?:[%‰°{_CURRENCY}]|{_LETTER})(?:[°.]|/\d*|{_LETTER}){{,11}}[23]?(?: {_LETTER}{{1,3}})?"
#: Letters beside bare digits, or one letter that touches a short number, may be a code: E11.9.
_CODE = re.compile(rf"\D*\d+\)?( ?{_LETTER}.*)?|{_LETTER}\d+[.,]\d\d?")
_AMOUNT = {
    mark: re.compile(
        rf"(?P<open>[-+(]?) *(?P<before>{_BEFORE})? *(?P<sign>[-+(]?)"
        rf"(?P<digits>({digits})([eE][-+]?\d+)?|-)"
        rf"(?P<close>\)?) *(?P<after>{_AFTER})?(?P<end>[-)]?)"
    )
    for mark, digits in _DIGITS.items()
}
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}


class Percent(float):
    """A workbook's cell as its format shows it: 5 for the 0.05 that it stores."""


#: What a cell holds. Only those of a typed format are anything but text.
Cell = str | float | bool


class Amount(NamedTuple):
    value: float
    unit: str = ""
    #: Whether it is letters beside bare digits, such as "5more" or "3 kg", as a code is too.
    doubtful: bool = False


def amount(cell: Cell, mark: str) -> Amount | None:
    """Read a cell as spreadsheets and accountants write numbers, or return ``None``."""
    if not isinstance(cell, str):
        counts = isinstance(cell, int | float) and not isinstance(cell, bool)
        return Amount(float(cell), "%" * isinstance(cell, Percent)) if counts else None
    if _PLAIN[mark].fullmatch(cell):
        return Amount(float(cell.replace(",", ".")))
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-")
    if _INFINITY.fullmatch(text):
        return Amount(float(text.replace("∞", "inf")))
    if not (parts := _AMOUNT[mark].fullmatch(text)):
        return None
    sign = _SIGNS.get("".join(parts.group("open", "sign", "close", "end")))
    after = parts["after"] or ""
    # KG is kg, and a plural is no other unit.
    after = re.sub(
        r"(?<=ch)es$|(?<=\w\w)s$", "", after.lower() if re.fullmatch("[A-Z]{2,}", after) else after
    )
    unit = (parts["before"] or "") + after
    is_money = not set(unit).isdisjoint(_CURRENCY)
    if parts["digits"] == "-":  # The accounting format's zero
        return Amount(0.0, unit) if is_money else None
    value = float(re.sub(rf"[^-\deE{mark}]", "", parts["digits"]).replace(",", "."))
    doubtful = unit[:1].isalpha() and not is_money and bool(_CODE.fullmatch(text))
    return Amount(sign * value, unit, doubtful) if sign else None


def either(cell: Cell) -> Amount | None:
    """Read a cell with a decimal point, or else with a comma."""
    return amount(cell, ".") or amount(cell, ",")


def is_number(cell: Cell) -> bool:
    """Tell whether a cell is a number beyond doubt, under either decimal mark."""
    if _PLAIN["."].fullmatch(str(cell)):
        return True
    found = either(cell)
    return found is not None and not found.doubtful


def mostly_numbers(cells: Iterable[Cell]) -> bool:
    """Tell whether at least half the cells that are no gaps are numbers."""
    found = [is_number(cell) for cell in cells if not is_gap(cell)]
    return 2 * sum(found) >= len(found) > 0


def proven_mark(cells: Iterable[Cell]) -> tuple[str | None, str | None]:
    """Return any decimal mark that numbers' cells prove, and one that could be read both ways."""
    doubtful = None
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell):
            point = amount(cell, ".")
            comma = amount(cell, ",")
            if bool(point) != bool(comma):
                return "." if point else ",", None
            if point != comma:
                doubtful = doubtful or cell
    return None, doubtful


def as_text(cell: object) -> str:
    """Write a cell as a clean CSV file would."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0") + "%" * isinstance(cell, Percent)
    return str(cell).removesuffix(" 00:00:00" * isinstance(cell, datetime.date))


def has_fractions(numbers: ArrayLike) -> bool:
    return bool((np.floor(numbers) < numbers).any())


def is_measured(cells: Iterable[Cell]) -> bool:
    """Tell whether some cell is a number with a fraction."""
    return any(found and found.value % 1 for found in map(either, cells))
