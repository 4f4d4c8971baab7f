"""Files that version 0.2.0 saved still open, and their models answer and learn as they did."""

import json
from pathlib import Path

import numpy as np
import pytest
from format_3 import answers

import ihc_jax as ihc
from ihc_jax.estimators.prepared import expectations

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = json.loads((FIXTURES / "format-3-answers.json").read_text("utf-8"))
# To forget, this model is fitted afresh, and a fit now leaves a row out with its copies.
del RECORDED["prepared"]["answers"]["after forget: predict_proba"]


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


def test_marks_of_a_missing_value_that_were_a_parameter_are_kept(tmp_path):
    header = json.loads(np.load(FIXTURES / "format-3-prepared-missing.npz")["header"].item())
    given = header["parameters"]["missing"]
    model = ihc.load(FIXTURES / "format-3-prepared-missing.npz")
    model.forget([0]).save(tmp_path / "again")
    for one in model, ihc.load(tmp_path / "again"):
        assert json.loads(expectations(one).reading)["missing"] == given["list"] != []
