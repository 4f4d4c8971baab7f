"""Copy the study's chapters into ``build``, with settings that a reader might choose."""

import re
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]
SETTINGS = {"SEED": 1, "REPEATS": 2, "TIES": "vote"}

(ROOT / "build").mkdir(exist_ok=True)
for path in ROOT.glob("notebooks/0[346]-*.ipynb"):
    notebook = nbformat.read(path, 4)
    first = next(cell for cell in notebook.cells if cell.cell_type == "code")
    for name, value in SETTINGS.items():
        first.source = re.sub(rf"(?m)^{name} = .*", f"{name} = {value!r}", first.source)
    nbformat.write(notebook, ROOT / "build" / path.name)
