"""The command's options."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__

#: The share of targets that a regressor's intervals are to hold, by default.
COVERAGE = 0.9
_FILE = "delimited text, ARFF, xlsx or Parquet, gzipped or not"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def _several(group: Any, name: str, metavar: str, text: str, **options: Any) -> None:
    group.add_argument(name, nargs="+", action="extend", metavar=metavar, help=text, **options)


def _add_common(command: argparse.ArgumentParser, repeats: str, ties: str) -> None:
    add = command.add_argument
    add("--repeats", type=int, metavar="N", help=f"repeats of five folds (default: {repeats})")
    add("--out", type=Path, metavar="DIR", help="write scores, a table, figures and a report here")
    add("--overwrite", action="store_true", help="replace earlier results")
    add("--seed", type=int, default=0, metavar="N", help="seed of the folds (default: 0)")
    rules = "vote", "first", "last"  # Spelled out, as the module that has them imports JAX.
    add("--ties", choices=rules, help=f"rule for equal scores (default: {ties})")
    add("--no-progress", dest="progress", action="store_false", help="show no progress bar")


def _add_columns(command: argparse.ArgumentParser) -> None:
    columns = command.add_argument_group("columns")
    _several(columns, "--drop", "COLUMN", "leave these out")
    _several(columns, "--keep", "COLUMN", "use these, although the account would drop them")
    _several(
        columns, "--categorical", "COLUMN", "use these as categories, even if numbers or dates"
    )


def _add_splitting(group: Any) -> None:
    add = group.add_mutually_exclusive_group().add_argument
    add("--groups", metavar="COLUMN", help="never split the rows that share a value here")
    add("--time", metavar="COLUMN", help="test only on rows later than those trained on")
    add("--file-order", action="store_true", help="the same, for a file that is in time order")


def _add_compare(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help=_FILE)
    add("--target", required=True, metavar="COLUMN", help="the column of classes")
    add("--baselines", action="store_true", help="try k-NN, KernelClassifier and a forest too")
    add("--save", type=Path, metavar="MODEL", help="refit the winner on all rows, and save it here")
    _add_common(command, "10, fewer for a large table", "vote")
    command.set_defaults(ties="vote")

    _add_columns(command)

    study = command.add_argument_group("the comparison")
    _several(study, "--metrics", "NAME", "default: the paper's five, and mixed ones if needed")
    _several(study, "--gravities", "G", "default: 0 1 2", type=float)
    add = study.add_argument
    scores = ("f_score", "macro_f1", "accuracy")
    scales = ("range", "unit", "standard", "none")
    add("--score", choices=scores, default="f_score", help="what to rank by (default: f_score)")
    add("--scale", choices=scales, default="range", help="default: range, which is [-1, 1]")
    _add_splitting(study)
    _add_reading(command)


def _add_fit(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help=_FILE)
    add("--target", required=True, metavar="COLUMN", help="the column to predict")
    add("--save", type=Path, metavar="MODEL", help="fit to all rows, and save the model here")
    models = "kernel", "prototype", "ihc", "knn", "ensemble"
    add("--model", type=str.lower, choices=models, default="kernel", help="default: kernel")
    add("--numeric", action="store_true", help="take a target of a few whole numbers as a number")
    add("--overwrite", action="store_true", help="replace an earlier model")
    add("--seed", type=int, default=0, metavar="N", help="seed of the held-out rows (default: 0)")
    add("--no-progress", dest="progress", action="store_false", help="show no progress bar")
    _add_columns(command)
    _add_splitting(command.add_argument_group("the held-out rows"))
    _add_reading(command)


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help="from fit, compare --save, or a model's save")
    add("file", metavar="FILE", help=_FILE)
    add("--out", type=Path, metavar="CSV", help="write here, and not to standard output")
    add("--overwrite", action="store_true", help="replace an earlier CSV")
    add("--explain", action="store_true", help="add the training row behind each prediction")
    add("--coverage", type=float, metavar="SHARE", help=f"of any intervals (default: {COVERAGE})")
    _several(command, "--carry", "COLUMN", "copy these from FILE, such as an ID")
    add("--target", metavar="COLUMN", help="labels to score by (default: as in training, if there)")
    add("--no-progress", dest="progress", action="store_false", help="show no progress bar")
    _add_reading(command)


def _add_reading(command: argparse.ArgumentParser) -> None:
    reading = command.add_argument_group("reading, where the file leaves a doubt")
    add = reading.add_argument
    add("--header", action=argparse.BooleanOptionalAction, help="whether there is a row of names")
    add("--sep", metavar="CHARACTER", help="the separator: a character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="such as cp1251 or shift_jis")
    add("--skip-rows", type=int, metavar="N", help="lines to pass over at the top")
    text = "lines that are not data; with none, a last row of sums is data"
    add("--skip-lines", type=int, nargs="*", metavar="N", help=text)
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="whether 03/04/2021 is in April")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    _several(reading, "--missing", "MARK", "marks of a missing value, besides ? and an empty cell")


def parser() -> argparse.ArgumentParser:
    """Return the parser. It raises ``ValueError`` where argparse would print its usage."""
    top = _Parser(prog="ihc-jax", description="Fit a model to a table, and apply it.")
    top.add_argument("--version", action="version", version=f"ihc-jax {__version__}")
    commands = top.add_subparsers(dest="command", required=True)
    for name, add_options, text in (
        ("fit", _add_fit, "Fit a model to your own table, score it on held-out rows, and save it."),
        ("compare", _add_compare, "Find the metric and gravity that suit your own classes."),
    ):
        command = commands.add_parser(
            name,
            help=text,
            description=f"{text} A COLUMN is a name, or a position counted from 1.",
            epilog="Size limits: 100 MB after decompression, 10 million cells, 100,000 rows, and "
            "10,000 inputs once categories are encoded.",
        )
        add_options(command)
    text = "Predict the rows of a new file with a saved model."
    limits = "Size limits: 100 MB after decompression, and 10 million cells."
    _add_predict(commands.add_parser("predict", help=text, description=text, epilog=limits))
    text = "Rerun the study of Lopes and Ribeiro (2015)."
    study = commands.add_parser("study", help=text, description=text)
    _add_common(study, "30", "last on the paper's sets, else vote")
    _several(study, "--datasets", "NAME", "only these bundled sets (default: the paper's fifteen)")
    return top


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    """Return the options of ``read_table`` that were given."""
    kinds = (
        "missing",
        "header",
        "sep",
        "decimal",
        "encoding",
        "skip_rows",
        "skip_lines",
        "sheet",
        "dayfirst",
    )
    return {name: value for name in kinds if (value := getattr(options, name)) is not None}


def names(values: list[str]) -> list[str]:
    """Return names that were typed with spaces or with commas between them."""
    return [name for value in values for name in value.split(",") if name]
