"""The command, from a file to its report."""

import argparse
import doctest
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference_tables import mixed_table

import ihc_jax as ihc
from ihc_jax.cli import _compare, _options, _output, _study, _table, main

X, Y = mixed_table()
TARGET, LABEL = r"<b>kind</b> & 5%_$\x", "=<script>1</script>"
MANUAL = (Path(__file__).parents[2] / "book" / "cli.md").read_text("utf-8")
DAYS = pd.date_range("2024-01-01", periods=60)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(id=range(60), **{TARGET: Y.replace("elm", LABEL)}).to_csv("odd.csv", sep=";")
    extra = {"plot": np.arange(60) // 4, "day": DAYS.strftime("%d/%m/%Y"), "one": 1}
    X.assign(kind=Y, **extra).to_csv("trees.csv", index=False)
    months = [f"{i % 12 + 1}/{i % 5 + 1}/2024" for i in range(60)]
    X.assign(kind=Y, month=months).to_csv("months.csv", index=False)


def test_compare_answers_and_writes_a_report(capsys):
    assert main(["compare", "odd.csv", "--target", "6", "--repeats", "1", "--out", "a/b"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"id .* looks like an ID +dropped", printed)
    assert printed.index("saved index") < printed.index("Best:") < printed.index("Nested estimate")
    scope = {}
    exec(printed.split("To fit the winner:")[1], scope)
    pd.testing.assert_frame_equal(scope["X"], X)
    assert set(scope["model"].predict(X)) == {LABEL, "oak", "yew"}

    assert sorted(path.name for path in Path("a").rglob("*")) == sorted(["b", *_compare.FILES])
    expected = ihc.study.compare(scope["X"], scope["y"], repeats=1, progress=False)
    pd.testing.assert_frame_equal(pd.read_csv("a/b/folds.csv"), expected)
    page, latex = (Path("a/b", name).read_text("utf-8") for name in ("report.html", "table.tex"))
    assert not re.search(r'<script|<b>|<link|(src|href)="(?!data:)', page)
    for words in ("&lt;script&gt;", "<td>seed</td>", f"<td>{np.__version__}</td>", "data:image"):
        assert words in page
    assert r"\& 5\%\_\$\textbackslash{}" in latex


@pytest.mark.parametrize(
    ("options", "folds", "inputs"),
    [
        ("--groups plot", "by group", "size age soil shade day"),
        ("--time day --drop plot,1", "in time order", "age soil shade"),
        ("--file-order --drop 3 4 --keep one", "in time order", "size age plot day one"),
        ("--categorical plot --drop Soil", "stratified", "size age shade plot day"),
    ],
)
def test_options_choose_the_columns_and_the_folds(monkeypatch, capsys, options, folds, inputs):
    def stop(plan, progress):
        raise KeyboardInterrupt

    arguments = f"compare trees.csv --target kind --out out {options}".split()
    found, _, times, code, *_ = _table.load_table(_options.parser().parse_args(arguments), False)
    assert list(found.X) == inputs.split()
    assert times is None or pd.Series(times).is_monotonic_increasing
    exec(code, scope := {})
    pd.testing.assert_frame_equal(scope["X"], found.X.reset_index(drop=True))
    monkeypatch.setattr(_compare, "carry_out", stop)
    assert main(arguments) == 130
    assert f"({folds})" in capsys.readouterr().out
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("compare trees.csv", "--target"),
        ("compare tree.csv --target kind", "Did you mean 'trees.csv'"),
        ("compare . --target kind", "folder"),
        ("compare trees.csv --target knid", "Did you mean 'kind'"),
        ("compare trees.csv --target 0", "from 1 to 8"),
        ("compare trees.csv --target one", "one class"),
        ("compare trees.csv --target age", "use ihc-jax fit"),
        ("compare trees.csv --target day", "like an ID"),
        ("compare trees.csv --target kind --drop kind", "cannot be dropped"),
        ("compare trees.csv --target kind --drop 1,2,3,4,6,7", "No input column"),
        ("compare trees.csv --target kind --repeats 0", "at least 1"),
        ("compare trees.csv --target kind --seed -1", "seed"),
        ("compare trees.csv --target kind --metrics manhatan", "manhattan"),
        ("compare trees.csv --target kind --gravities nan", "finite"),
        ("compare trees.csv --target kind --groups soil", "missing in"),
        ("compare months.csv --target kind --time month", "day first or month first"),
        ("compare months.csv --target kind", "--dayfirst"),
        ("fit months.csv --target kind", "--dayfirst"),
        ("fit trees.csv --target age --model prototype", "predicts classes"),
        ("fit trees.csv --target kind --numeric", "number"),
        ("fit trees.csv --target kind --model tree", "invalid choice"),
        ("fit trees.csv --target kind --save odd.csv", "--overwrite"),
        ("compare trees.csv --target kind --time shade", "not all dates"),
        ("compare trees.csv --target kind --out odd.csv/results", "not a folder"),
        ("study --datasets irs", "iris"),
        ("study --repeats 0", "at least 1"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(capsys, compilations, arguments, message):
    assert main(arguments.split()) == 2
    printed, error = capsys.readouterr()
    assert (printed, error.count("\n"), compilations) == ("", 1, [])
    assert message in error


@pytest.mark.parametrize("command", ["study", "compare trees.csv --target kind"])
def test_earlier_results_are_not_overwritten_unasked(capsys, command):
    Path("report.html").write_text("mine")
    assert main([*command.split(), "--out", "."]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert Path("report.html").read_text() == "mine"


@pytest.mark.parametrize(("owner", "step"), [(os, "fsync"), (Path, "replace")])
def test_a_failed_write_leaves_the_folder_as_it_was(monkeypatch, owner, step):
    def contents():
        return {path.name: path.read_bytes() for path in Path("out").iterdir()}

    real, calls = getattr(owner, step), itertools.count(1)

    def fail_on_last(*arguments):
        if next(calls) % 3 == 0:
            raise OSError("No space left on device")
        return real(*arguments)

    def publish(files, overwrite):
        _output.publish({Path("out", name): data for name, data in files.items()}, overwrite)

    publish({"a": b"old", "other": b"mine"}, False)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(owner, step, fail_on_last)
        publish(dict.fromkeys("abc", b"new"), True)
    assert contents() == {"a": b"old", "other": b"mine"}
    publish({"a": b"new"}, True)
    assert contents() == {"a": b"new", "other": b"mine"}


def test_text_is_not_a_formula_in_a_spreadsheet():
    table = pd.DataFrame({"@name": ["=1+1", "-x", "plain"], "value": [-1, 2, 3]})
    assert _output.as_csv(table) == b"'@name,value\n'=1+1,-1\n'-x,2\nplain,3\n"


@pytest.mark.parametrize(
    ("harmless", "risky"),
    [
        ("+", "+A1"),
        ("+4412345", "+1+1"),
        ("+44 20 7946", "-2+3+cmd|x"),
        ("-5%", " =1"),
        ("+/-", "@x"),
    ],
)
def test_harmless_text_is_written_as_it_is(harmless, risky):
    written = _output.as_csv(pd.DataFrame({"u": [harmless, risky]})).decode()
    assert written == f"u\n{harmless}\n'{risky}\n"


#: The interrupt comes where Python loses it, in a callback of the garbage collector, or as the
#: results are moved in.
INTERRUPTED = """
import gc, os, pathlib, signal, sys
from ihc_jax.cli import main
assert "jax" not in sys.modules
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
interrupt, replace = lambda: signal.raise_signal(number), pathlib.Path.replace
when = sys.argv.pop()
number = signal.SIGTERM if when == "killed" else signal.SIGINT
if when == "early":
    gc.callbacks.append(lambda *_: "jax" in sys.modules and interrupt())
else:
    def moving(draft, target):
        if target.name == "model":
            interrupt()
        return replace(draft, target)
    pathlib.Path.replace = moving
sys.exit(main())
"""


@pytest.mark.parametrize("when", ["killed", "early", "late"])
@pytest.mark.first_is_quick
def test_an_interrupt_is_never_lost(when):
    Path("out").mkdir()
    for path in Path("out/report.html"), Path("out/model"):
        path.write_text("mine")
    options = "--metrics gower --repeats 1 --out out --save out/model --overwrite --no-progress"
    arguments = f"compare trees.csv --target kind {options} {when}".split()
    done = subprocess.run(
        [sys.executable, "-c", INTERRUPTED, *arguments],
        env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"},  # Older XLA logs each use of its cache.
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (130, "ihc-jax: interrupted\n")
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"] * 2


def test_too_many_columns_are_refused_before_they_are_read(capsys, monkeypatch):
    monkeypatch.delattr(pd, "read_csv")
    Path("wide.csv").write_text((",".join(["1"] * 20_000) + "\n") * 9)
    assert main(["compare", "wide.csv", "--target", "1"]) == 2
    assert "limit of 10,000 columns" in capsys.readouterr().err


def test_study_reruns_the_paper(capsys):
    assert main(["study", "--datasets", "iris", "--repeats", "1", "--out", "out"]) == 0
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(_study.FILES)
    expected = ihc.study.run(repeats=1, datasets=["iris"], progress=False)
    pd.testing.assert_frame_equal(pd.read_csv("out/folds.csv"), expected)
    best = expected.query("gravity == 2").groupby("metric")["f_score"].mean().max()
    assert re.search(rf"iris .* {100 * best:.1f}\n", capsys.readouterr().out)


def test_the_manuals_samples_are_what_the_command_prints(capsys):
    rows, species = ihc.datasets.load("iris", encode=False)
    table = pd.DataFrame({"id": range(1, 151)}).join(rows).assign(species=species)
    table.to_csv("iris.csv", index=False)
    table.iloc[::70].to_csv("new.csv", index=False)
    samples = re.findall(r"```console\n\$ ihc-jax (.*?)\n(.*?)```", MANUAL, re.DOTALL)
    assert len(samples) == 4
    for command, shown in samples:
        assert main([*command.split(), "--no-progress"]) == 0
        printed = "".join(capsys.readouterr())
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def test_the_manual_lists_every_option():
    actions = _options.parser()._actions
    commands = next(a for a in actions if isinstance(a, argparse._SubParsersAction)).choices
    flags = {flag for c in commands.values() for a in c._actions for flag in a.option_strings}
    assert set(re.findall(r"`(--[a-z-]+)", MANUAL)) >= flags - {"-h"}
