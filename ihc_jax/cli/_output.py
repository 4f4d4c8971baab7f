"""Results as files: CSV, LaTeX and HTML in which text stays text, written whole or not at all."""

import base64
import html
import io
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from matplotlib.figure import Figure

from ihc_jax import __version__

_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{sign: "{" + sign + "}" for sign in "[]*`"},
}
_STYLE = """
:root { color-scheme: light dark }
body { font: 1rem/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #8885 }
pre { padding: .8rem; background: #8882 }
pre, .table { overflow-x: auto }
figure { margin: 1.5rem 0 }
img { width: 42rem; max-width: 100% }
"""


def as_csv(table: pd.DataFrame) -> bytes:
    """Write a table in which no text can pass for a formula in a spreadsheet."""

    def defuse(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-=+@]", cell) else cell

    return (
        table.map(defuse).rename(columns=defuse).to_csv(index=False, lineterminator="\n").encode()
    )


def as_latex(table: pd.DataFrame, caption: str) -> bytes:
    """Write a table of text as a float that needs no LaTeX package."""

    def escape(text: Any) -> str:
        return " ".join(str(text).split()).translate(str.maketrans(_LATEX))

    head, *rows = (" & ".join(map(escape, row)) + r" \\" for row in [table.columns, *table.values])
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        rf"\begin{{tabular}}{{{'l' * table.shape[1]}}}",
        *[r"\hline", head, r"\hline", *rows, r"\hline"],
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""]).encode(errors="replace")


class Report:
    """One HTML page that needs no other file. Whatever is added to it is escaped."""

    def __init__(self, title: str) -> None:
        self.title, self.parts, self.files = title, list[str](), dict[str, bytes]()

    def add(self, tag: str, *texts: str) -> None:
        self.parts += [f"<{tag}>{html.escape(text)}</{tag}>" for text in texts]

    def add_table(self, table: pd.DataFrame) -> None:
        cells = table.to_html(index=False, border=0, escape=True)
        self.parts.append(f'<div class="table">{cells}</div>')

    def add_figure(self, name: str, figure: Figure, caption: str, alt: str) -> None:
        """Show a figure, and keep it in ``files`` as PNG and as PDF."""
        for kind, undated in ("png", {}), ("pdf", {"CreationDate": None}):
            figure.savefig(picture := io.BytesIO(), format=kind, metadata=undated)
            self.files[f"{name}.{kind}"] = picture.getvalue()
        source = "data:image/png;base64," + base64.b64encode(self.files[f"{name}.png"]).decode()
        self.parts.append(
            f'<figure><img src="{source}" alt="{html.escape(alt)}">'
            f"<figcaption>{html.escape(caption)}</figcaption></figure>"
        )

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
        title = html.escape(self.title)
        page = [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
            *self.parts,
            "</body>\n</html>\n",
        ]
        return self.files | {"report.html": "\n".join(page).encode(errors="replace")}


def check_folder(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Refuse a folder that cannot be written, or that holds earlier results."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"{str(nearest)!r} is not a folder that can be written. Change --out.")
    for path in (folder / name for name in names):
        if path.is_dir():
            raise ValueError(f"{str(path)!r} is a folder, where a file must go. Change --out.")
        if os.path.lexists(path) and not overwrite:
            raise ValueError(
                f"{str(path)!r} exists. Change --out, or add --overwrite to replace it."
            )


def publish(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Write all the files aside and then move them in. A failure puts back what was there."""
    check_folder(folder, files, overwrite)
    fresh = not folder.exists()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".ihc-jax-", dir=folder.parent if fresh else folder
    ) as t:
        new, old = Path(t, "new"), Path(t, "old")
        new.mkdir()
        for name, content in files.items():
            (new / name).write_bytes(content)
        if fresh:
            new.rename(folder)
            return
        old.mkdir()
        for name in files:
            if os.path.lexists(folder / name):
                shutil.copy2(folder / name, old / name, follow_symlinks=False)
        try:
            for name in files:
                (new / name).replace(folder / name)
        except BaseException:
            for name in files:
                if os.path.lexists(old / name):
                    (old / name).replace(folder / name)
                else:
                    (folder / name).unlink(missing_ok=True)
            raise
