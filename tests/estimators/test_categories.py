"""Tables with text, category and boolean columns, given straight to the estimators."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ihc_jax as ihc
from ihc_jax.estimators.schema import schema_for

GOWER = [ihc.metrics.Gower()]


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "colour": ["red", "blue", None, "red"],
            "size": pd.Categorical([10, 30, 30, 20]),
            "ripe": pd.array([True, None, False, True]),
            "count": pd.array([1, 2, None, 4]),
            "band": pd.cut([1, 2, 8, 9], 2),
        }
    )


def encoded(X, metrics=GOWER):
    return schema_for("The model", X, None, metrics)


def test_every_kind_of_column_is_encoded_as_plain_data(table):
    schema, rows = encoded(table)
    nan = np.nan
    expected = [[0, 0, 0, 1, 0], [1, 1, nan, 2, 0], [nan, 1, 1, nan, 1], [0, 2, 0, 4, 1]]
    assert_array_equal(rows, expected)
    assert json.loads(json.dumps(schema.categories)) == list(schema.categories)
    assert schema.categories[:4] == (["red", "blue"], [10, 30, 20], [True, False], None)
    for queries in (table, table.astype(object), table.astype("category").astype({"count": float})):
        assert_array_equal(schema.read(queries[::-1]), rows[::-1])


def test_queries_leave_the_categories_alone_and_later_training_extends_them():
    schema, _ = encoded([["red", 1], ["blue", 2]])
    later = [["green", 3], ["red", 4]]
    assert_array_equal(schema.read(later), [[-1, 3], [0, 4]])
    grown, rows = schema.extend(later, may_widen=False)
    assert_array_equal(rows, [[2, 3], [0, 4]])
    assert schema.categories[0] == ["red", "blue"]
    assert grown.categories[0] == ["red", "blue", "green"]


@pytest.mark.parametrize(("numbers", "dtype"), [("f4", "f4"), ("f8", "f8"), ("i2", "f8")])
def test_precision_follows_the_numeric_columns(numbers, dtype):
    assert encoded(pd.DataFrame({"u": ["a"], "v": np.ones(1, numbers)}))[1].dtype == dtype


def test_an_unseen_category_differs_from_all():
    X = pd.DataFrame({"colour": ["red", "blue"], "size": [0, 10]})
    query = pd.DataFrame({"colour": ["green"], "size": [8]})
    model = ihc.KNNClassifier(1, metric="gower").fit(X, ["a", "b"])
    with pytest.warns(UserWarning, match="No value in column 'colour'.*'red', 'blue'"):
        assert_allclose(model.kneighbors(query, 2), [[[0.6, 0.9]], [[1, 0]]])
        assert model.predict(query) == ["b"]


def test_a_query_or_a_label_is_known_in_another_letter_case():
    X, y = pd.DataFrame({"colour": ["red", "blue", "Tan", "TAN"]}), ["low", "high", "low", "low"]
    model = ihc.KNNClassifier(1, metric="gower").fit(X, y)
    asked = pd.DataFrame({"colour": ["Blue", " RED", "tan", "TAN"]})
    assert_array_equal(model.kneighbors(asked)[0].ravel(), [0, 0, 1, 0])
    assert model.score(asked, ["High", "LOW", "low", "other"]) == 0.75
    # Training rows are taken at their word, however they arrive.
    assert encoded(X)[0].extend(asked[:1], False)[0].categories[0][-1] == "Blue"


@pytest.mark.parametrize("scale", ["range", "standard", None])
def test_an_unseen_value_lies_between_a_columns_two(scale):
    preparer = ihc.study.Preparer(scale).fit(pd.DataFrame({"colour": ["red", "blue", "red"]}))
    red, blue, green = preparer.transform(pd.DataFrame({"colour": ["red", "blue", "green"]}))
    assert red != blue and green - red == pytest.approx(blue - green)


def test_named_columns_join_the_detected_ones(table):
    metric = ihc.metrics.WeightedSum([ihc.metrics.HEOM(["count"]), "hvdm"])
    members = ihc.KNNClassifier(1, metric=metric).fit(table, list("aabb")).metric_.metrics
    assert [member.categorical for member in members] == [(0, 1, 2, 3, 4), (0, 1, 2, 4)]


def test_the_regressor_gives_a_value_difference_metric_its_quintiles():
    X = pd.DataFrame({"kind": list("aabbccddee")})
    metric = ihc.KNNRegressor(metric="vdm").fit(X, np.arange(10) / 7).metric_
    assert_array_equal(metric._profiles.dense()[0, :5], np.eye(5))


# Angles between rows of one column, and the count of columns that differ, cannot tell 1 from 9.
@pytest.mark.parametrize(
    "metric", ["seuclidean", "mahalanobis", "hassanat", "gower", "heom", "hvdm", "vdm"]
)
def test_text_labels_with_one_numeric_column(metric):
    model = ihc.IHCClassifier(metric).fit([[1], [9]], ["elm", "oak"])
    assert set(model.predict(np.full((16, 1), 8))) == {"oak"}


@pytest.mark.parametrize("kind", [ihc.IHCClassifier, ihc.KNNClassifier, ihc.KNNRegressor])
def test_other_metrics_refuse_categories_and_name_those_that_take_them(kind, table):
    with pytest.raises(
        ValueError, match=r"\['colour', 'size', 'band'\].*'gower', 'heom' or 'hvdm'"
    ):
        kind().fit(table, [0, 0, 1, 1])


def test_other_metrics_read_booleans_as_numbers():
    X = pd.DataFrame({"u": [True, False], "v": [2.5, 1]})
    schema, rows = encoded(X, [ihc.metrics.Euclidean()])
    assert_array_equal(rows, [[1, 2.5], [0, 1]])
    assert schema.coded == []


def test_bad_tables_are_refused(table):
    y = list("aabb")
    model = ihc.KNNClassifier(1, metric="gower").fit(table, y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table.iloc[:, ::-1])
    with pytest.raises(ValueError, match="text or categories in column 'count'"):
        model.predict(table.assign(count="many"))
    with pytest.raises(ValueError, match="dates or times in column 'count'"):
        model.predict(table.assign(count=pd.Timestamp(0)))
    with pytest.raises(ValueError, match="no label at row 1"):
        model.fit(table, pd.array(["a", None, "b", "b"], "string"))
    with pytest.raises(ValueError, match=r"NaN at row 1, column 2 \('ripe'\)"):
        model.set_params(metric="hamming").fit(table, y)
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        model.fit(np.ma.masked_equal([[0, 9], [1, 1]], 9), y[1:3])


def test_numeric_arrays_need_no_pandas():
    code = (
        "import sys; sys.modules['pandas'] = None; import ihc_jax as ihc;"
        "assert ihc.KNNClassifier(1, metric='gower').fit([[0], [1]], [0, 1]).n_samples_fit_ == 2"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
