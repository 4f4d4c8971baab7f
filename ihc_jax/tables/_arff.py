"""ARFF, by Weka's specification: a header of attributes, and then dense or sparse rows."""

import contextlib
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from ihc_jax.common._words import quoted
from ihc_jax.tables._source import MAX_CELLS, Source, check_size, tidy

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
#: Quoted text, a comment or an open quotation to the line's end, a word, or a sign. No match is
#: ever tried twice.
_TOKEN = _QUOTED + r"""|[%'"].*|[^\s,{}%]++|\S"""
#: A file may declare values such as 5% with no quotation marks. There a word's % is no comment.
_BARE_PERCENT = re.compile(r"""(?im)^\s*@attribute[^{%\n]*\{[^}'"%\n]*%[^}\n]*\}""")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[0-7]{1,3}|[nrt]|(.))")

#: "number", "text", or a nominal attribute's values in their order.
Type = str | dict[str, None]


def _text(token: str) -> str:
    if token[0] not in "{},'\"":
        return token
    if not re.fullmatch(_QUOTED, token):
        raise ValueError(f"it has a stray {token[0]}")
    text = _ESCAPE.sub(lambda m: m[1] or m[0].encode().decode("unicode_escape"), token[1:-1])
    return tidy(text.encode("utf-16", "surrogatepass").decode("utf-16")).strip()  # As in Java


def _attribute(tokens: list[str]) -> tuple[str, Type]:
    """Return an attribute's name, and its type."""
    if len(tokens) > 2 and tokens[1] == "{" and tokens[-1] == "}":
        return _text(tokens[0]), dict.fromkeys(_text(t) for t in tokens[2:-1] if t != ",")
    kind = re.split(r"[\[%]", tokens[1].lower())[0] if len(tokens) > 1 else ""
    if kind not in ("numeric", "real", "integer", "string", "date"):
        raise ValueError("its type is not numeric, string, date or a list of values in braces")
    return _text(tokens[0]), "text" if kind in ("string", "date") else "number"


def _row(tokens: list[str], width: int) -> Iterable[tuple[int, str]]:
    """Return the values that a dense or a sparse row gives, each after its column."""
    values = [token for token in tokens if token != ","]
    if values[:1] == ["{"] and values[-1] == "}":
        places = [int(place) if place.isdecimal() else width for place in values[1:-1:2]]
        if len(values) != 2 * len(set(places)) + 2 or max(places, default=0) >= width:
            raise ValueError(f"a sparse row holds pairs of a new index below {width} and a value")
        return zip(places, values[2::2], strict=True)
    if len(values) < width:  # Some programs leave a missing value out from between its commas.
        around = zip([",", *tokens], [*tokens, ","], strict=True)
        values = [b if b != "," else "?" for a, b in around if b != "," or a == ","]
    if len(values) != width:
        raise ValueError(f"it has {len(values)} values, and there are {width} attributes")
    return enumerate(values)


def _value(token: str, name: str, kind: Type) -> float | str:
    if kind == "number":
        return np.nan if token == "?" else float(_text(token))
    value = "" if token == "?" else _text(token)
    if value and kind != "text" and value not in kind:
        raise ValueError(f"{quoted(value)} is not among the values of {quoted(name)}")
    return value


def from_arff(text: str, notes: list[str]) -> Source:
    """Read ARFF. A nominal attribute is a column of categories, whatever it holds."""
    token = re.compile(_TOKEN.replace("{}%]", "{}]") if _BARE_PERCENT.search(text) else _TOKEN)

    @contextlib.contextmanager
    def split(number: int, line: str) -> Iterator[list[str]]:
        """Yield a line's tokens. An error in the block gets the line's number."""
        try:
            yield [found for found in token.findall(line) if found[0] != "%"]
        except ValueError as error:
            raise ValueError(
                f"Line {number} of the ARFF file, {quoted(line)}, is not valid: {str(error)[:200]}."
            ) from error

    stripped = enumerate(map(str.strip, text.split("\n")), 1)
    lines = (pair for pair in stripped if pair[1][:1] not in "%")
    next(lines)  # It names the relation.
    attributes: list[tuple[str, Type]] = []
    for number, line in lines:
        with split(number, line) as (keyword, *rest):
            if keyword.lower() == "@data" and attributes and not rest:
                break
            if keyword.lower() == "@attribute":
                attributes.append(_attribute(rest))
            elif not keyword.lower().startswith(("@input", "@output")):  # Those are KEEL's.
                raise ValueError("here belong @attribute lines, and then @data alone")
    data, weighted = dict(lines), False
    check_size(len(data) * len(attributes), MAX_CELLS, "cells")
    # What a sparse row leaves out is 0, or an attribute's first value.
    zeros = [
        0.0 if t == "number" else "0" if t == "text" else next(iter(t), "") for _, t in attributes
    ]
    columns = [np.full(len(data), zero, float if zero == 0 else object) for zero in zeros]
    for place, pair in enumerate(data.items()):
        with split(*pair) as tokens:
            if tokens[3:] and tokens[-3::2] == ["{", "}"]:
                weighted, tokens = True, tokens[:-3]
            for i, cell in _row(tokens, len(attributes)):
                columns[i][place] = _value(cell, *attributes[i])
    if weighted:
        notes.append("The file gives its rows weights, which were not used.")
    typed = (pd.Categorical(c) if c.dtype == object else c for c in columns)
    frame = pd.DataFrame(dict(enumerate(typed)), list(data))
    # Only a bare ? is missing, and it has become "".
    return Source({}, frame.set_axis([name for name, _ in attributes], axis=1), blanks=[""])
