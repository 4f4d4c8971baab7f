"""Results as files: CSV, LaTeX and HTML in which text stays text, written whole or not at all."""

import base64
import contextlib
import io
import os
import platform
import re
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from matplotlib.figure import Figure

from .. import __version__
from ..common import Content, write_files
from ..study.figures import render
from ._interrupts import last_step

#: What a spreadsheet would run. Signs alone, or a sign and a number, it shows as they are.
_FORMULA = re.compile(r"\s*(?![-+=@/]+\Z|[-+][\d., ]+([eE][-+]?\d+)?%?\Z)[-=+@]")


def as_csv(table: pd.DataFrame) -> bytes:
    """Write a table in which no text can pass for a formula in a spreadsheet."""

    def defuse(cell: object) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    safe = table.apply(lambda c: c if c.dtype.kind in "biuf" else c.astype(object).map(defuse))
    return safe.rename(columns=defuse).to_csv(index=False, lineterminator="\n").encode()


class Report:
    """One HTML page that needs no other file. Whatever is added to it is escaped."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.parts = list[Any]()
        self.files = dict[str, bytes]()

    def add(self, tag: str, *texts: str) -> None:
        self.parts += [(tag, text) for text in texts]

    def add_table(self, table: pd.DataFrame) -> None:
        self.parts.append(("table", table))

    def add_terms(self, definitions: Mapping[str, str]) -> None:
        self.parts.append(("terms", definitions))

    def add_figure(self, name: str, figure: Figure, caption: str, alt: str) -> None:
        """Show a figure, and keep it in ``files`` as PNG and as PDF."""
        for kind, undated in ("png", {}), ("pdf", {"CreationDate": None}):
            figure.savefig(picture := io.BytesIO(), format=kind, metadata=undated)
            self.files[f"{name}.{kind}"] = picture.getvalue()
        png = base64.b64encode(self.files[f"{name}.png"]).decode()
        self.parts.append(("figure", {"png": png, "alt": alt, "caption": caption}))

    def finish(self, settings: Mapping[str, Any]) -> dict[str, bytes]:
        """Close the page with the settings and versions, and return it with its figures."""
        packages = ("jax", "jaxlib", "numpy", "scipy", "pandas", "scikit-learn", "matplotlib")
        versions = {"ihc_jax": __version__, "Python": platform.python_version()}
        versions |= {name: metadata.version(name) for name in packages}
        versions["platform"] = f"{platform.system()} {platform.machine()}, {jax.default_backend()}"
        for heading, facts in ("Settings", settings), ("Versions", versions):
            self.add("h2", heading)
            rows = [(name, str(value)) for name, value in facts.items()]
            self.add_table(pd.DataFrame(rows, columns=["name", "value"]))
        page = render("report.html", title=self.title, parts=self.parts).encode(errors="replace")
        return self.files | {"report.html": page}


def check_folder(
    folder: Path, names: Iterable[str], overwrite: bool, option: str = "--out"
) -> None:
    """Refuse a folder that cannot be written, or that holds earlier results."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"{str(nearest)!r} is not a folder that can be written. Change {option}.")
    for path in (folder / name for name in names):
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "a device or a pipe"
            raise ValueError(f"{str(path)!r} is {kind}, where a file must go. Change {option}.")
        if os.path.lexists(path) and not overwrite:
            raise ValueError(
                f"{str(path)!r} exists. Change {option}, or add --overwrite to replace it."
            )


def check_file(path: Path, overwrite: bool, option: str, inputs: Iterable[str | Path]) -> None:
    """Refuse a path that cannot be written, or whose file must not be replaced."""
    if path.resolve() in [Path(other).expanduser().resolve() for other in inputs]:
        raise ValueError(f"{str(path)!r} is also another file of this command. Change {option}.")
    check_folder(path.parent, [path.name], overwrite, option)


def publish(files: Mapping[Path, Content], overwrite: bool) -> None:
    """Write all of a command's files. A failure or an interrupt leaves things as they were."""
    with last_step(), contextlib.ExitStack() as undoing:
        for path in files:
            check_folder(path.parent, [path.name], overwrite)
            for folder in reversed(path.absolute().parents):
                if not folder.exists():
                    folder.mkdir()
                    undoing.callback(folder.rmdir)
        write_files(files, through_links=False)
        undoing.pop_all()
