"""Opening a file: its compression, its encoding, and which reader its format needs."""

import difflib
import gzip
import re
import zlib
from pathlib import Path

from bs4.dammit import UnicodeDammit

from ihc_jax.tables._delimited import from_text
from ihc_jax.tables._rows import MAX_BYTES, Source, check_size, tidy
from ihc_jax.tables._typed import from_arff, from_parquet, from_workbook
from ihc_jax.tables._words import option, quoted


def read_source(
    path: Path, sep: str | None, encoding: str | None, sheet: str | None, notes: list[str]
) -> Source:
    """Read a file. Its format is told from its content, since extensions are often wrong."""
    raw = _read_bytes(path)
    if raw.startswith(b"PAR1"):
        return from_parquet(raw)
    if raw.startswith(b"PK\x03\x04"):
        return from_workbook(raw, sheet, notes)
    text = _decode(raw, encoding, notes)
    if re.match(r"(\s*%.*\n)*\s*@relation\b", text, re.IGNORECASE):
        return from_arff(text)
    return from_text(text, sep)


def _read_bytes(path: Path) -> bytes:
    if path.is_dir():
        raise ValueError(f"{str(path)!r} is a folder. Give the path of one file in it.")
    if not path.exists():
        near = difflib.get_close_matches(path.name, [p.name for p in path.parent.glob("*")], n=1)
        hint = f"Did you mean {str(path.with_name(near[0]))!r}?" if near else "Check the path."
        raise MissingFile(f"There is no file {str(path)!r}. {hint}")
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            raw = stream.read(MAX_BYTES + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"The gzip file is damaged ({error}). Copy it again.") from error
    check_size(len(raw), MAX_BYTES, "bytes")
    return raw


class MissingFile(FileNotFoundError, ValueError):
    """A path that leads nowhere: bad input like any other, and also what ``open`` would raise."""


def _decode(raw: bytes, encoding: str | None, notes: list[str]) -> str:
    foreign = ValueError(
        "The file is not text, gzip, xlsx or Parquet. Save it as one of those or, if it is text, "
        f"name its encoding with {option('encoding')}, such as utf-16-le."
    )
    if raw.startswith((b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"%PDF", b"\x89PNG", b"BZh91AY")):
        raise foreign
    if encoding is None and len(raw) > 3:
        found = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252", "latin-1"])
        text, used = found.unicode_markup or "", found.original_encoding or ""
    else:
        try:
            text, used = raw.decode(encoding or "utf-8"), "utf"
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"{option('encoding')} does not fit the file: {error}.") from error
    if len(re.findall("[\0-\x08\x0e-\x1a]", text[:4096])) > max(4, len(text[:4096]) // 20):
        raise foreign
    if not used.startswith("utf") and (sample := re.search(r"\w{0,20}[^\0-\x7f]\w*", text)):
        notes.append(
            f"The file is not UTF-8, and was read as {used}. "
            f"If {quoted(sample[0])} looks wrong, set {option('encoding')}."
        )
    return tidy(text).replace("\r\n", "\n").replace("\r", "\n")
