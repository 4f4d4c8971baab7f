"""From ``compare --save`` to the predictions for a new file."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference_tables import mixed_table
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import ihc_jax as ihc
from ihc_jax.cli import _predict, main
from ihc_jax.cli._scores import class_scores
from ihc_jax.study import Preparer

X, Y = mixed_table()
X, Y = X.assign(grade=np.resize([1, 2, 3, np.nan], 60)), Y.replace("elm", "=elm")
TABLE = X.assign(id=[f"{i:03}" for i in range(60)], kind=Y)
NEW = TABLE.iloc[20:50].assign(age=lambda table: table["age"] + 3)
QUICK = "--target kind --repeats 1 --metrics manhattan --gravities 1 --categorical grade"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    TABLE.to_csv(folder / "old.csv", index=False)
    arguments = [*QUICK.split(), "--missing", "-999", "--save", str(folder / "model")]
    assert main(["compare", str(folder / "old.csv"), *arguments]) == 0
    return folder / "model"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predict(saved, capsys):
    """Return a function that predicts the file "new", and gives the table and the notes."""

    def predict(*options, model=saved, status=0):
        capsys.readouterr()
        assert main(["predict", str(model), "new", *options]) == status, capsys.readouterr()
        out, notes = capsys.readouterr()
        text = {"prediction": str, "id": str}
        return status or pd.read_csv(io.StringIO(out), dtype=text), " ".join(notes.split())

    return predict


def assert_answers(found, rows):
    model = make_pipeline(Preparer(), ihc.IHCClassifier("manhattan"))
    coded = {"grade": "category"}
    expected = model.fit(X.astype(coded), Y).predict_proba(rows[X.columns].astype(coded))
    np.testing.assert_allclose(found.filter(like="probability_"), expected, atol=1e-9)
    assert (
        found["prediction"].tolist()
        == np.array(["'=elm", "oak", "yew"])[expected.argmax(1)].tolist()
    )


def as_workbook(table):
    table.to_excel(content := io.BytesIO(), startrow=2)
    return content.getvalue()


FORMS = {
    "the same": lambda t: t.to_csv("new", index=False),
    "no labels": lambda t: t.drop(columns=["kind", "id"]).to_csv("new", index=False),
    "reordered": lambda t: t.iloc[:, ::-1].assign(note="1,234", more=np.inf).to_csv("new"),
    "german": lambda t: t.to_csv("new", sep=";", decimal=",", encoding="utf-16", index=False),
    "upper case": lambda t: t.rename(columns=str.upper).to_csv("new", sep="\t", index=False),
    "whole numbers": lambda t: t.astype({"grade": "Int64"}).to_csv("new", index=False),
    "the training mark": lambda t: t.to_csv("new", na_rep="-999", index=False),
    "gzip": lambda t: t.to_csv("new", compression="gzip"),
    "parquet": lambda t: t.astype({"age": str}).to_parquet("new"),
    "workbook": lambda t: Path("new").write_bytes(as_workbook(t.drop(columns="kind"))),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_a_file_gives_the_same_lines(form, predict):
    FORMS[form](NEW)
    found, notes = predict()
    assert_answers(found, NEW)
    accuracy = (found["prediction"].str.lstrip("'") == NEW["kind"].to_numpy()).mean()
    assert (f"accuracy {accuracy:.1%}" in notes) == (form not in ("no labels", "workbook"))
    assert "unseen" not in notes and "far outside" not in notes


@pytest.mark.filterwarnings("ignore:No value in column")
@pytest.mark.parametrize("row", [3, 8, 20])
def test_one_row_is_enough(row, predict):
    TABLE.iloc[[row]].to_csv("new", index=False, na_rep="NA" if row == 3 else "")
    assert_answers(predict("--missing", "NA")[0], TABLE.iloc[[row]])


def test_every_row_gets_a_line_and_odd_values_get_a_note(predict):
    rows = NEW.astype({"soil": object}).reset_index(drop=True)
    rows.loc[[1, 2], "soil"], rows.loc[4, "age"], rows.loc[6] = "lava", 5000, np.nan
    rows.loc[[9, 10], "kind"] = None, "ash"
    Path("new").write_text(rows.to_csv(index=False) + "\n,,,,,,\n")
    found, notes = predict("--carry", "id", "--explain")
    assert_answers(found, rows)
    assert found["id"].fillna("").tolist() == rows["id"].fillna("").tolist()
    for words in (
        "'soil' has 2 rows with a category that is unseen in training: 'lava'",
        "'age' has 1 value far outside",
        "5000 on row 6",
        "1 row had no values at all, from row 8",
        "Left out 2 empty rows",
        "'kind' has 1 row with a category that is unseen in training: 'ash'",
        "Score on the 28 rows",
    ):
        assert words in notes
    behind, other = (Y[found[name] - 2].tolist() for name in ("training_row", "other_training_row"))
    assert behind == found["prediction"].str.lstrip("'").tolist()
    assert (
        other == found["other_class"].str.lstrip("'").tolist() and not np.equal(behind, other).any()
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop(columns=["age", "soil"]), "", "lacks 2 columns .*'age', 'soil'"),
        (lambda t: t.assign(age="old"), "", "'age' must hold numbers, but row 2 has 'old'"),
        (lambda t: t.assign(age=np.inf), "", "infinite"),
        (lambda t: pd.concat([t, t["age"] + 1], axis=1), "", "which column is 'age'"),
        (lambda t: t[:0], "", "no rows"),
        (lambda t: t, "--no-header --skip-rows 1", "no row of names"),
        (lambda t: t, "--carry nmae", "no column 'nmae'"),
        (lambda t: t, "--out new --overwrite", "another file"),
        (lambda t: t, "--out .", "folder"),
    ],
)
def test_bad_input_gets_one_line(change, options, message, predict):
    change(NEW).to_csv("new", index=False)
    with pytest.raises(ValueError, match=f"^ihc-jax: error: .*{message}"):
        raise ValueError(predict(*options.split(), status=2)[1])


def test_nothing_is_overwritten_unasked(saved, capsys, compilations):
    TABLE.to_csv("new", index=False)
    Path("mine").write_text("mine")
    for command in f"compare new {QUICK} --save mine", f"predict {saved} new --out mine":
        assert main(command.split()) == 2 and "--overwrite" in capsys.readouterr().err
    assert main(f"compare new {QUICK} --save new --overwrite".split()) == 2
    assert (Path("mine").read_text(), compilations) == ("mine", [])
    assert main(f"predict {saved} new --out mine --overwrite".split()) == 0
    assert_answers(pd.read_csv("mine"), TABLE)


def test_a_long_file_comes_in_parts_with_a_progress_bar(predict, monkeypatch):
    NEW.to_csv("new")
    monkeypatch.setattr(_predict, "_CHUNK", 7)
    found, notes = predict()
    assert_answers(found, NEW)
    assert "30/30" in notes and "30/30" not in predict("--no-progress")[1]


def test_without_names_columns_go_by_position(predict):
    rows = TABLE[["kind", "id", "age", "soil"]]
    rows.to_csv("old", index=False, header=False)
    assert (
        main(
            [
                "compare",
                "old",
                "--target",
                "1",
                "--repeats",
                "1",
                "--metrics",
                "gower",
                "--save",
                "m",
            ]
        )
        == 0
    )
    expected = ihc.load("m").predict(ihc.read_table("old", None)[0])
    for part in rows, rows.iloc[:, 1:]:
        part.to_csv("new", index=False, header=False)
        found, notes = predict(model="m")
        assert found["prediction"].str.lstrip("'").tolist() == expected.tolist()
        assert ("Score" in notes) == (part is rows)
    rows.iloc[:, 2:].to_csv("new", index=False, header=False)
    assert "exactly its 3 columns" in predict(model="m", status=2)[1]


def test_any_saved_classifier_serves(predict):
    Path("new").write_text("u\n1,5\n\n9\n")
    ihc.KernelClassifier().fit(pd.DataFrame({"u": [1, 2, 2, 8, 9]}), [7, 7, 7, -1, -1]).save("m")
    assert predict("--explain", model="m")[0]["prediction"].tolist() == ["7", "7", "-1"]
    ihc.KNNClassifier(1).fit([[0, 0], [9, 9]], [True, False]).save("m")
    Path("new").write_text("a,b,y\n1,1,TRUE\n8,8,TRUE\n")
    assert "exactly its 2 columns" in predict(model="m", status=2)[1]
    assert "accuracy 50.0%" in predict("--target", "y", model="m")[1]
    Path("new").write_text("a,b\n1,\n8,8\n")
    assert "'b' has no value on row 2" in predict(model="m", status=2)[1]
    ihc.NearestNeighbors(1).fit([[0, 0]]).save("m")
    assert "does not predict" in predict(model="m", status=2)[1]
    assert "not a model" in predict(model="new", status=2)[1]


def test_the_saved_model_forgets_a_row_and_the_others_keep_their_lines(saved, predict):
    ihc.load(saved).forget([0]).save("fewer", row_names=True)
    TABLE.to_csv("new", index=False)
    before, after = (predict("--explain", model=m)[0]["training_row"] for m in (saved, "fewer"))
    assert before[0] == 2 and 2 not in after.tolist()
    assert (before[1:] == after[1:]).mean() > 0.9


def test_a_table_needs_no_target():
    TABLE.drop(columns="kind").to_csv("new", index=False)
    TABLE.to_csv("old", index=False)
    found, labels = ihc.read_table("new", target=None)
    pd.testing.assert_frame_equal(found, ihc.read_table("old", "kind")[0])
    assert labels is None
    Path("new").write_text("u\n1.5\n2\n")
    assert ihc.read_table("new", None)[0].to_dict("list") == {"u": [1.5, 2]}


def test_baselines_share_the_folds_and_may_be_saved(capsys):
    TABLE.to_csv("old", index=False)
    for more in "--out plain", "--out all --baselines --save m":
        assert main(f"compare old {QUICK} --score accuracy {more}".split()) == 0
        printed = capsys.readouterr().out
        assert ("--baselines" in printed) == (more == "--out plain")
    plain, folds = pd.read_csv("plain/folds.csv"), pd.read_csv("all/folds.csv")
    pd.testing.assert_frame_equal(folds[: len(plain)], plain)
    exec(printed.split("To fit the winner:")[1], scope := {})
    rows, scores = scope["X"], folds.groupby("metric")["accuracy"]
    splits = ihc.study.folds(Y, repeats=1)
    for name, model in {
        "KernelClassifier": ihc.KernelClassifier(),
        "random forest": make_pipeline(Preparer(), RandomForestClassifier(random_state=0)),
    }.items():
        np.testing.assert_allclose(
            scores.get_group(name), cross_val_score(model, rows, Y, cv=splits)
        )
    kinds = {"manhattan": "IHC", "tuned k-NN": "KNN", "KernelClassifier": "Kernel"}
    model = ihc.load("m")
    assert (
        type(model.classifier_).__name__ == kinds[scores.mean()[[*kinds]].idxmax()] + "Classifier"
    )
    np.testing.assert_array_equal(model.predict_proba(rows), scope["model"].predict_proba(rows))
    assert model.dropped_columns_ == ["id"] and "nan" not in Path("all/table.tex").read_text()


@pytest.mark.parametrize(
    ("metric", "said", "unsaid"),
    [("gower", "left to the metric", "median"), ("manhattan", "become the median", "left to")],
)
def test_the_report_has_only_the_winners_steps(metric, said, unsaid):
    TABLE.to_csv("old", index=False)
    assert main(f"compare old --target kind --repeats 1 --metrics {metric} --out o".split()) == 0
    page = Path("o/report.html").read_text("utf-8")
    assert said in page and unsaid not in page and ("scaled" in page) == (metric != "gower")
    assert "<dt>nested estimate</dt>" in page and "<dt>f_score</dt>" in page


def test_the_printed_python_uses_only_the_scored_columns():
    found = ihc.tables.account(TABLE.drop(columns="kind"), Y)
    answer = ihc.study.recommend(found.X, Y, metrics=["gower"], repeats=1, progress=False)
    exec(answer.code, scope := {"ihc": ihc, "X": TABLE, "y": Y})
    assert scope["model"].feature_names_in_.tolist() == list(X)
    assert repr(scope["model"]) == repr(answer.model.set_params(columns=list(X)))


def test_a_class_that_is_predicted_and_never_true_counts_in_the_macro_scores():
    truth, predicted = ["fast", "fast", "medium"], ["fast", "slow", "medium"]
    expected = f1_score(truth, predicted, average="macro")
    assert f"macro F1 {expected:.1%}" in class_scores(truth, predicted)
