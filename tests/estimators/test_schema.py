"""A query is read as the training table was, labels keep their types, and nothing is ignored."""

import datetime
import decimal
import enum

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

import ihc_jax as ihc

CLASSIFIERS = [
    ihc.IHCClassifier(),
    ihc.KNNClassifier(1),
    ihc.IHCClassifierCV(["euclidean"], [1]),
    ihc.MetricEnsembleClassifier(["euclidean"], [1], learned=[]),
]
each_classifier = pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda m: type(m).__name__)
FRAMES = {
    "pandas": lambda values: pd.DataFrame({"u": values}),
    "objects": lambda values: pd.DataFrame({"u": pd.Series(values, dtype=object)}),
    "categories": lambda values: pd.DataFrame({"u": pd.Categorical(values)}),
    "nullable": lambda values: pd.DataFrame({"u": values}).convert_dtypes(),
    "arrow-backed": lambda values: pa.table({"u": values}).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda values: pl.DataFrame({"u": values}),
    "arrow": lambda values: pa.table({"u": values}),
}
DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        (["1", "2"], [1, 2]),
        (["1", "2"], [1.0, 2.0, None]),
        (["01", "2.50"], [1.0, 2.5]),
        (["True", "FALSE"], [True, False]),
        ([True, False], ["true", "False"]),
        ([7, 8], ["7", "8"]),
        (["x", "y"], [b"x", b"y"]),
        ([b"1", b"2"], [1, 2]),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        (["2024-01-01", "2024-01-02"], DAYS),
        ([str(2**53), str(2**53 + 1)], [2**53, 2**53 + 1]),
    ],
)
def test_a_category_is_found_however_the_query_was_typed(frame, trained, asked):
    model = ihc.KNNClassifier(1, metric="gower").fit(FRAMES["categories"](trained), ["a", "b"])
    distances, found = model.kneighbors(frame(asked))
    assert (distances[:2].tolist(), found[:2].tolist()) == ([[0], [0]], [[0], [1]])


def test_a_saved_stream_goes_on_with_codes_of_another_type(tmp_path):
    ihc.IHCClassifier("heom").fit(pd.DataFrame({"u": ["1", "2"]}), [0, 1]).save(tmp_path / "m")
    model = ihc.load(tmp_path / "m").partial_fit(pd.DataFrame({"u": [2, 3]}), [1, 2])
    assert model.centers_.ravel().tolist() == [0, 1, 1, 2]
    assert model.predict(pd.DataFrame({"u": ["3", "1"]})).tolist() == [2, 0]


def test_texts_stay_apart_and_a_number_that_may_be_either_is_refused():
    model = ihc.KNNClassifier(1, metric="gower").fit(pd.DataFrame({"u": ["01", "1"]}), ["a", "b"])
    assert model.predict(pd.DataFrame({"u": ["1", "01"]})).tolist() == ["b", "a"]
    with pytest.raises(ValueError, match="1 in column 'u' may be '01' or '1'"):
        model.predict(pd.DataFrame({"u": [1]}))


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_numbers_are_numbers_however_the_query_was_typed(frame):
    model = ihc.KNNClassifier(1).fit(pd.DataFrame({"u": [0.5, 9]}), ["a", "b"])
    for asked in ["8", "1.5"], [8, 1], [decimal.Decimal("8.5"), decimal.Decimal("1.5")]:
        assert model.predict(frame(asked)).tolist() == ["b", "a"]


@pytest.mark.parametrize("name", ["pandas", "objects", "arrow-backed", "polars", "arrow"])
def test_dates_need_a_metric_for_mixed_columns(name):
    days = FRAMES[name](DAYS)
    assert ihc.IHCClassifier("gower").fit(days, [0, 1]).predict(days).tolist() == [0, 1]
    with pytest.raises(ValueError, match="dates or times in column 'u'"):
        ihc.IHCClassifier().fit(days, [0, 1])


def test_other_forms_are_refused_by_name():
    for X in [{"u": 1}, {"u": 2}], {"u": [1, 2]}:
        with pytest.raises(ValueError, match="dict"):
            ihc.IHCClassifier().fit(X, [0, 1])
    with pytest.raises(ValueError, match="objects in column 'u'"):
        ihc.IHCClassifier().fit(pd.DataFrame({"u": [[1], [2]]}), [0, 1])


def test_polars_gives_what_pandas_gives():
    columns = {"n": [1, None, 3, 4], "t": ["x", "y", None, "x"], "f": [True, None, False, True]}
    one, other = (
        ihc.IHCClassifier("gower").fit(kind(columns), list("abab"))
        for kind in (pd.DataFrame, pl.DataFrame)
    )
    assert_array_equal(one.centers_, other.centers_)
    assert_array_equal(one.radii_, other.radii_)


@pytest.mark.parametrize("empty", [None, np.nan])
@pytest.mark.parametrize("metric", ["gower", "heom", "hvdm"])
def test_a_column_that_starts_empty_takes_its_kind_later(metric, empty, tmp_path):
    first, later = (pd.DataFrame({"u": [0, 4], "t": t}) for t in ([empty] * 2, ["x", "y"]))
    model = ihc.IHCClassifier(metric).fit(first, [0, 1])
    assert model.predict(later).tolist() == [0, 1]
    model.save(tmp_path / "m")
    for stream in (
        model,
        ihc.load(tmp_path / "m"),
        ihc.IHCClassifier(model.metric_).partial_fit(first, [0, 1]),
    ):
        assert stream.partial_fit(later, [0, 1]).centers_[2:, 1].tolist() == [0, 1]
    numeric = clone(model).fit(first, [0, 1]).partial_fit(later.assign(t=[1, 2]), [0, 1])
    with pytest.raises(ValueError, match="text or categories in column 't'"):
        numeric.partial_fit(later, [0, 1])


def test_codes_are_refused_by_a_metric_that_measured_the_column_otherwise():
    metric = ihc.metrics.VDM([0]).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="fitted elsewhere"):
        ihc.IHCClassifier(metric).partial_fit([["y"], ["x"]], [0, 1])


@pytest.mark.parametrize("call", [ihc.pairwise, ihc.nearest, ihc.metrics.Gower().fit])
def test_pure_functions_name_the_call_that_takes_text_and_refuse_dates(call):
    with pytest.raises(ValueError, match="dates or times in column 't'"):
        call(pl.DataFrame({"t": DAYS, "v": [1, 2]}))
    with pytest.raises(ValueError, match=r"KNNClassifier\(metric='gower'\).*Preparer"):
        call(pd.DataFrame({"u": ["x", "y"], "v": [1, 2]}))


@pytest.mark.parametrize(
    "model", [*CLASSIFIERS[:2], ihc.KNNRegressor(), ihc.study.Preparer()], ids=repr
)
def test_column_names_are_checked_in_scikit_learns_words(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


@each_classifier
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["elm", np.nan, "oak"], "no label at row 1"),
        (np.ma.masked_equal([0, 9, 1], 9), "no label at row 1"),
        (pd.array([1, 2, None], "Int64"), "no label at row 2"),
        ([1, "1", "a"], "mix text and numbers"),
        ([2**53, 2**53 + 1, 1.0], "keeps apart"),
    ],
)
def test_labels_are_never_merged(model, labels, message):
    with pytest.raises(ValueError, match=message):
        clone(model).fit([[0], [1], [2]], labels)


@each_classifier
@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (pd.Series([False, True], dtype="boolean"), bool),
        (pd.Series([2**53, 2**53 + 1], dtype="Int64"), int),
        (pd.Series([3, 4], dtype="category"), int),
        (pl.Series([False, True]), bool),
        (np.array([0, 1], object), int),
    ],
)
def test_labels_keep_their_types(model, labels, kind):
    y = labels.iloc[[0, 0, 1, 1]] if hasattr(labels, "iloc") else labels[[0, 0, 1, 1]]
    model = clone(model).fit([[0], [1], [8], [9]], y)
    found = model.predict([[0], [9]]).tolist()
    assert found == list(labels) and set(map(type, found)) == {kind}
    assert (model.score([[0], [9]], labels), model.score([[9], [0]], labels)) == (1, 0)


def test_members_of_an_enumeration_are_labels():
    labels = list(enum.Enum("Tree", {"ELM": "a", "OAK": "b"}, type=str))
    assert ihc.IHCClassifier().fit([[0], [1]], labels).predict([[0], [1]]).tolist() == labels


def test_a_stream_keeps_its_labels_type_and_takes_a_set_of_classes():
    model = ihc.IHCClassifier().partial_fit([[0], [1]], [2**53, 2**53 + 1], classes={5, 2**53})
    model.partial_fit([[2]], np.array([7], np.uint64)).partial_fit([[3]], [5.0])
    assert model.labels_.tolist() == [2**53, 2**53 + 1, 7, 5] and model.classes_.dtype == int


def test_class_weights_go_by_the_labels_as_they_are():
    X, y = [[0], [2]], ["1", "2"]
    for weights in {"1": 1, "2": 5}, {2: 5}, {"2": 5, "1": 1, "3": 9}:
        model = ihc.KNNClassifier(2, class_weight=weights).fit(X, y)
        assert_allclose(model.predict_proba([[1]]), [[1 / 6, 5 / 6]])
    with pytest.raises(ValueError, match="'two', which is not a class"):
        ihc.KNNClassifier(2, class_weight={"1": 1, "two": 5}).fit(X, y)


def test_half_precision_rows_and_no_weights():
    X = jnp.array([[0], [8]], jnp.bfloat16)
    found = ihc.KNNClassifier(1, weights=None).fit(X, [0, 1]).predict_proba(X)
    assert found.dtype == np.float32 and found.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("k", [1, 2, None])
def test_targets_keep_their_precision(k):
    X, y = np.float32([[0], [10]]), [1_700_000_001, 1_700_000_050]
    assert ihc.KNNRegressor(k, weights="distance").fit(X, y).predict(X).tolist() == y
    assert ihc.KNNRegressor(k).fit(X, np.float32(y)).predict(X).dtype == np.float32


def test_integers_are_never_rounded_in_silence():
    X = np.array([[1_700_000_000], [1_700_000_010]])
    with pytest.warns(UserWarning, match="float32 rounds.*enable_x64") as caught:
        jax.eval_shape(lambda: ihc.pairwise(X))
    assert {warning.filename for warning in caught} == {__file__}
    with pytest.warns(UserWarning, match="such as 1700000010"):
        ihc.KNNClassifier(1, dtype="float32").fit(np.c_[X, [0.5, 0.1]], [0, 1])
    assert ihc.KNNClassifier(1).fit(X, [0, 1]).predict(X[:1] + 9) == [1]
    for table in X + 2**60, pd.DataFrame({"t": X[:, 0] + 2**60, "u": 0.5}):
        with pytest.raises(ValueError, match=r"float64 rounds.*Subtract"):
            ihc.IHCClassifier().fit(table, [0, 1])


@pytest.mark.parametrize("n", [40, 3000])
@pytest.mark.parametrize("k", [5, None])
def test_a_row_of_weight_zero_is_absent(rng, n, k):
    X, y, queries = rng.normal(size=(n, 3)), rng.integers(3, size=n), rng.normal(size=(50, 3))
    weights = rng.integers(1, 3, n) * (rng.random(n) < 0.4)
    kept, options = np.flatnonzero(weights), {"metric": "seuclidean", "weights": "gaussian"}
    for model, call in [
        (ihc.KNNClassifier(k, class_weight="balanced", **options), "predict_proba"),
        (ihc.KNNRegressor(k, **options), "predict"),
    ]:
        whole, part = clone(model).fit(X, y, weights), model.fit(X[kept], y[kept], weights[kept])
        assert_allclose(getattr(whole, call)(queries), getattr(part, call)(queries))
        assert_allclose(getattr(whole, call)(None)[kept], getattr(part, call)(None))
    assert_array_equal(whole.kneighbors(queries, 3)[1], kept[part.kneighbors(queries, 3)[1]])


def test_fewer_rows_with_a_weight_than_neighbours_all_vote():
    model = ihc.KNNClassifier(3).fit([[0], [1], [2], [3]], list("abab"), [1, 0, 0, 3])
    assert model.predict_proba([[0]]).tolist() == [[0.25, 0.75]]


def test_no_queries_means_leave_one_out(rng):
    X, y = rng.normal(size=(80, 2)), rng.integers(2, size=80)
    for ours, theirs, call in [
        (ihc.KNNClassifier, KNeighborsClassifier, "predict"),
        (ihc.KNNClassifier, KNeighborsClassifier, "predict_proba"),
        (ihc.KNNRegressor, KNeighborsRegressor, "predict"),
    ]:
        assert_allclose(*(getattr(kind().fit(X, y), call)(None) for kind in (ours, theirs)))
    with pytest.raises(ValueError, match="leaves itself out"):
        ihc.KNNClassifier(80).fit(X, y).predict(None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: ihc.KNNClassifier(1, metric="euclidean", p=1).fit(X, y), "p=1 .*overrides"),
        (lambda X, y: ihc.pairwise(X, metric="cosine", p=3), "p=3"),
        (lambda X, y: ihc.KNNRegressor(1, bandwidth=2).fit(X, y), "bandwidth=2"),
        (lambda X, y: ihc.IHCClassifier(retention="window").fit(X, y), "retention"),
        (lambda X, y: ihc.IHCClassifier(z=2).fit(X, y), "z=2"),
    ],
)
def test_an_argument_with_no_effect_gets_a_warning(call, message):
    with pytest.warns(UserWarning, match=message):
        call([[0], [1], [8], [9]], [0, 0, 1, 1])


@pytest.mark.filterwarnings("error")
def test_p_is_used_in_silence_if_any_metric_uses_it():
    search = ihc.IHCClassifierCV(["euclidean", "minkowski"], [1], p=3)
    assert search.fit([[0], [1], [8], [9]], [0, 0, 1, 1]).best_score_ == 1


def test_the_preparer_does_not_depend_on_the_order_of_the_rows():
    X = pd.DataFrame({"two": ["no", "yes", None, "yes", "no"], "three": list("cabca")})
    forwards, backwards = (ihc.study.Preparer().fit(rows).transform(X) for rows in (X, X[::-1]))
    assert_array_equal(forwards, backwards)


def test_the_study_runs_on_the_rows_that_it_is_given(tmp_path):
    X, y = ihc.datasets.load("iris", as_frame=True)
    options = {"repeats": 1, "progress": False}
    for labels in y, y.sample(frac=1, random_state=0):
        found = ihc.study.cached_run(folder=tmp_path, datasets={"iris": (X, labels)}, **options)
        expected = ihc.study.compare(X, labels, **options)
        pd.testing.assert_frame_equal(found.drop(columns="dataset"), expected)
    with pytest.raises(ValueError, match=r"pair \(X, y\)"):
        ihc.study.run(datasets={"iris": X})


def test_the_sampler_is_tagged_as_one():
    tags = get_tags(ihc.IHCSampler())
    assert (tags.estimator_type, tags.target_tags.required) == ("sampler", True)
