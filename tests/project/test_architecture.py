"""Imports run one way, and the core needs no scikit-learn."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest
from public import ours, public_names, signatures

import ihc_jax

PACKAGE = Path(ihc_jax.__file__).parent
CORE = ["core", "common", "metrics", "cpu", "functions", "stream", "models"]
CORE_NEEDS = ["jax", "joblib", "numpy", "optax", "scipy", "threadpoolctl", "tqdm"]
LAYERS = [
    *CORE,
    "dates",
    "estimators",
    "datasets",
    "tables",
    "plots",
    "study",
    "cli",
    "__main__",
]
MODULES = sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"})


def short(path):
    return str(path.relative_to(PACKAGE))


def imports(path):
    """Yield each module that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=short)
def test_a_module_imports_only_what_lies_beneath_it(path):
    layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for top, *rest in (name.split(".") for name in imports(path)):
        if top == "ihc_jax" and rest and rest[0] in LAYERS:
            assert LAYERS.index(rest[0]) <= LAYERS.index(layer), rest[0]
        elif layer == "core":
            assert top in {"jax", "numpy", *sys.stdlib_module_names}, top
        elif layer in CORE:
            assert top in {*CORE_NEEDS, *sys.stdlib_module_names}, top
    assert layer in LAYERS


def test_using_the_core_loads_nothing_heavy_and_changes_no_setting():
    code = """
import sys, jax, numpy as np
before = dict(jax.config.values), np.geterr()
import ihc_jax as ihc
ihc.stream, ihc.nearest([[0], [1]])
assert not {"pandas", "sklearn", "scipy", "matplotlib"} & set(sys.modules)
ihc.IHCClassifier().fit([[0], [1]], [0, 1])
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert np.geterr() == before[1] and "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_private_module_is_imported_from_outside_its_package():
    for path in MODULES:
        for top, package, module, *_ in (f"{name}..".split(".") for name in imports(path)):
            if top == "ihc_jax" and module.startswith("_"):
                assert package == path.parent.name, (short(path), module)


def test_no_modules_import_each_other():
    files = {".".join(("ihc_jax", *Path(short(p)).with_suffix("").parts)): p for p in MODULES}
    graph = {
        module: {other for name in imports(path) for other in (name, name.rpartition(".")[0])}
        for module, path in files.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) > set(files)


def test_the_public_names_and_their_arguments_are_those_on_record():
    """A line may be added to the record, or gain an optional argument. None may leave it."""
    recorded = (Path(__file__).parents[1] / "fixtures" / "public-names.txt").read_text("utf-8")
    assert list(signatures()) == recorded.splitlines()


def test_every_public_function_and_class_shows_a_formula_or_an_example():
    docs = {name: value.__doc__ or "" for name, value in public_names() if ours(value)}
    docs = {name: doc for name, doc in docs.items() if ".core." not in name}  # They share one.
    marks = (">>>", "math:")
    assert len(docs) > 40
    assert [name for name, doc in docs.items() if not any(mark in doc for mark in marks)] == []
    for name, doc in docs.items():  # An example runs, and can be copied as it stands.
        assert "+SKIP" not in doc, name
        assert ">>>" not in doc or re.search(">>> .*import.* ihc_jax|>>> from ihc_jax", doc), name
