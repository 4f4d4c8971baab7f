"""Files that version 0.2.0 saved still open, and their models answer and learn as they did."""

import json
from pathlib import Path

import numpy as np
import pytest
from format_3 import answers

import ihc_jax as ihc

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = json.loads((FIXTURES / "format-3-answers.json").read_text("utf-8"))


@pytest.mark.parametrize("name", RECORDED)
def test_a_file_gives_its_answers_and_can_be_saved_again(name, tmp_path):
    table, recorded = RECORDED[name].values()
    ihc.load(FIXTURES / f"format-3-{name}.npz").save(tmp_path / "again", row_names=True)
    close = {"rtol": 1e-4, "atol": 1e-5} if table == "float32" else {"rtol": 1e-7, "atol": 1e-9}
    for path in FIXTURES / f"format-3-{name}.npz", tmp_path / "again":
        found = answers(ihc.load(path), table)
        for key, value in recorded.items():
            if found[key].dtype.kind == "f":
                np.testing.assert_allclose(found[key], value, **close, err_msg=key)
            else:
                assert found[key].tolist() == value, key
