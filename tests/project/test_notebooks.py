"""The chapters' conventions, checked without running them."""

import ast
import builtins
import json
import re
import symtable
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CHAPTERS = sorted(ROOT.glob("notebooks/*.ipynb"))
SOURCES = re.findall(r"^## (.*)", (ROOT / "book" / "bibliography.md").read_text("utf-8"), re.M)
KEYS = [re.sub(r"[^\w ]", "", source).lower().replace(" ", "-") for source in SOURCES]
GLOSSARY = (ROOT / "book" / "glossary.md").read_text("utf-8").lower().replace("-", " ")


@pytest.fixture(params=CHAPTERS, ids=lambda path: path.stem)
def cells(request):
    notebook = json.loads(request.param.read_text("utf-8"))
    return [cell | {"source": "".join(cell["source"])} for cell in notebook["cells"]]


def of_type(cells, kind):
    return [cell for cell in cells if cell["cell_type"] == kind]


def calls(cell):
    """Name the functions that a cell calls."""
    found = (node for node in ast.walk(ast.parse(cell["source"])) if isinstance(node, ast.Call))
    return {ast.unparse(call.func).rpartition(".")[2] for call in found}


def test_every_page_is_in_the_contents_once_and_chapters_are_in_order():
    listed = re.findall(r"(?:file|root): ([\w/-]+)", (ROOT / "_toc.yml").read_text("utf-8"))
    pages = [*CHAPTERS, *ROOT.glob("book/**/*.md"), *ROOT.glob("book/**/*.rst")]
    pages = [path for path in pages if path.parent.name != ".ipynb_checkpoints"]  # JupyterLab's
    names = [path.relative_to(ROOT).with_suffix("").as_posix() for path in pages]
    assert sorted(listed) == sorted(names)
    assert [name for name in listed if name.startswith("notebooks")] == names[: len(CHAPTERS)]
    assert CHAPTERS


def test_each_source_in_the_bibliography_is_there_once_and_is_cited():
    text = "".join(path.read_text("utf-8") for path in [*CHAPTERS, ROOT / "book/related.md"])
    assert sorted(KEYS) == sorted(set(re.findall(r"bibliography\.md#([\w-]+)", text)))


def test_stored_without_outputs(cells):
    for cell in of_type(cells, "code"):
        assert (cell["outputs"], cell["execution_count"]) == ([], None)


def test_opens_with_a_question_and_its_answer(cells):
    text = "\n".join(cell["source"] for cell in of_type(cells, "markdown"))
    headings = re.findall(r"^(##?) (.*)", re.sub(r"(?s)```.*?```", "", text), re.MULTILINE)
    assert [level for level, _ in headings] == ["#"] + ["##"] * (len(headings) - 1)
    assert "?**" in cells[1]["source"]
    assert "> **Answer.**" in "".join(cell["source"] for cell in cells[1:6])


def test_no_file_is_written_beside_the_readers_own(cells):
    for cell in of_type(cells, "code"):
        assert not re.search(r"(save|to_csv|Path)\(\"[\w-]+\.\w+\"", cell["source"])


def test_every_figure_has_a_caption_and_alt_text_and_folded_code(cells):
    for cell in of_type(cells, "code"):
        assert "pyplot" not in cell["source"]
        if "captioned" in calls(cell):
            assert re.search(r"\balt=", cell["source"])
            assert {"hide-input", "remove-input"} & set(cell["metadata"].get("tags", []))
        elif "subplots" in calls(cell):
            assert re.search(r"^def ", cell["source"], re.MULTILINE), cell["source"]


def test_code_that_is_shown_fits_the_page(cells):
    for cell in of_type(cells, "code"):
        if not cell["metadata"].get("tags"):
            assert [line for line in cell["source"].splitlines() if len(line) > 84] == []


def test_the_first_cell_holds_settings_that_are_used_and_checks_do_not_stop_a_reader(cells):
    first, *others = of_type(cells, "code")
    assert not first["metadata"].get("tags")
    for line in first["source"].splitlines():
        name = re.match(r"([A-Z]+) = ", line)[1]
        assert any(re.search(rf"\b{name}\b", cell["source"]) for cell in others), name
    for cell in (cell for cell in others if cell["metadata"].get("tags")):
        assert not re.search(r"(?m)^ *assert ", cell["source"])


@pytest.mark.parametrize("kinds", [[None], [None, ["hide-input"]]], ids=["shown", "folded"])
def test_code_that_can_be_copied_needs_only_the_library_and_the_code_before_it(cells, kinds):
    """The browser tests also run what is shown, and compare its output with the page's."""
    known = set(dir(builtins))
    for cell in (cell for cell in of_type(cells, "code") if cell["metadata"].get("tags") in kinds):
        assert not re.search(r"IPython|read_text", cell["source"])
        scopes = [symtable.symtable(cell["source"], "cell", "exec")]
        known |= {
            s.get_name() for s in scopes[0].get_symbols() if s.is_assigned() or s.is_imported()
        }
        for scope in scopes:
            scopes += scope.get_children()
            assert {s.get_name() for s in scope.get_symbols() if s.is_global()} - known == set()


def test_reads_well_in_jupyterlab(cells):
    assert "Run All Cells" in cells[0]["source"] and "pip install" in cells[0]["source"]
    assert cells[0]["metadata"]["tags"] == ["remove-cell"]
    for cell in cells:
        if {"hide-input", "remove-input"} & set(cell["metadata"].get("tags", [])):
            assert cell["metadata"]["jupyter"]["source_hidden"]
    for cell in of_type(cells, "markdown"):
        assert not re.search(r"\{[a-z:-]+\}`|(```|:::)\{", cell["source"]), "Raw MyST markup."


def test_links_and_citations_lead_somewhere(cells):
    text = "\n".join(cell["source"] for cell in cells)
    for page, key in re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))(?:#([\w-]+))?\)", text):
        assert (ROOT / "notebooks" / page).exists()
        if page.endswith("bibliography.md") and key:
            assert key in KEYS
        if page.endswith("glossary.md") and key:
            assert f"\n## {key}\n".replace("-", " ") in GLOSSARY
