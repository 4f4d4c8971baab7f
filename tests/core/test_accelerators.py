"""What a GPU or TPU would be given, by the exported program and by running that program here."""

import re

import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import reference_knn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import ihc_jax as ihc
from ihc_jax.common.arrays import broadcasting
from ihc_jax.core.arrays import by_class, divide, platform as default_platform, unit_scale
from ihc_jax.cpu import index as _search
from ihc_jax.models import kernels as _kernels
from ihc_jax.stream import host as _host

PLATFORMS = pytest.mark.parametrize("platform", ["cuda", "tpu"])


def export(function, platform, *shapes, dtype=np.float32):
    arguments = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()


def labels(X, n_classes=2):
    return jnp.arange(len(X), dtype=jnp.int32) % n_classes


def core(X, queries):
    spheres = ihc.fit_spheres(X, labels(X), n_classes=2)
    return ihc.classify(spheres, queries), ihc.nearest(X, queries, k=3, metric="manhattan")


@PLATFORMS
def test_the_core_lowers_with_full_precision(platform, as_gpu):
    module = export(core, platform, (40_000, 20), (4096, 20))
    products = [line for line in module.splitlines() if "dot_general" in line and "= " in line]
    products = [line for line in products if not line.startswith("#loc")]
    assert products
    assert all("HIGHEST" in line for line in products)


@PLATFORMS
def test_each_of_the_papers_metrics_lowers(platform):
    def matrices(X):
        return [ihc.pairwise(X, metric=metric) for metric in ihc.study.METRICS]

    assert "tensor<9000x9000xf32>" in export(matrices, platform, (9000, 3))


@pytest.mark.parametrize("kernel", [_kernels.LAPLACE, _kernels.MATERN])
def test_the_kernel_models_equations_lower_for_a_gpu_with_no_option_of_a_cpu(as_gpu, kernel):
    def work(columns, targets, noise):
        matrix, distances = _kernels._tile(kernel, columns, columns)
        precision, root = _kernels._inverse(matrix, noise)
        slopes = _kernels._slopes(
            kernel, columns, distances, _kernels._evidence(precision, targets, noise)[2]
        )
        twice = jnp.vstack([targets] * 2), jnp.hstack([noise] * 2)
        cell = _kernels._eliminate([[matrix] * 2] * 2, [[matrix] * 2], root, *twice, True)
        return slopes, _kernels._substitute(cell, precision, cell.right, root)

    with jax.enable_x64(True):
        module = export(work, "cuda", (8, 256), (256, 8), (256,), dtype=np.float64)
    assert "lapack" not in module and not unpinned(module)


def test_a_tpu_is_not_asked_for_the_bits_of_a_float64():
    def work(X, queries):
        votes = ihc.knn_vote(X, labels(X), queries, k=60, n_classes=2, weights="distance")
        return core(X, queries), votes, ihc.pairwise(queries, metric="cosine")

    with jax.enable_x64(True):
        module = export(work, "tpu", (40_000, 3), (4096, 3), dtype=np.float64)
    assert "f64" in module and not re.search(r"bitcast_convert.*64>", module)


def test_a_unit_scale_is_a_power_of_two_that_brings_any_size_near_one(rng, dtype):
    info = np.finfo(dtype)
    sizes = np.exp2(rng.uniform(info.minexp, info.maxexp - 1, 999)).astype(dtype)
    for scales in unit_scale(sizes), np.asarray(jax.jit(unit_scale)(sizes)):
        assert_array_equal(np.frexp(scales)[0], 0.5)
        assert np.all((scales * sizes >= 0.5) & (scales * sizes <= 4))


def test_exponentials_and_logarithms_ask_for_full_accuracy():
    def work(X, p):
        spheres = ihc.fit_spheres(X, labels(X), n_classes=2, metric="minkowski", p=p[0])
        metric = ihc.metrics.Minkowski(p=2.5, weights=p)
        votes = ihc.knn_vote(X, labels(X), n_classes=2, metric=metric, weights="gaussian")
        return votes, ihc.class_scores(spheres, X, temperature=1.0)

    module = export(work, "tpu", (50, 3), (3,))
    calls = re.findall(r"= stablehlo\.(?:exponential|log|power)\b.*", module)
    assert len(calls) > 4 and all("HIGHEST" in call for call in calls)


def test_a_poor_division_is_mended(rng, as_gpu):
    @jax.tree_util.register_pytree_node_class
    class Poor:
        """A divisor that gives quotients 198 rounding steps too large."""

        def __init__(self, value):
            self.value = value

        def tree_flatten(self):
            return [self.value], None

        @classmethod
        def tree_unflatten(cls, _, leaves):
            return cls(*leaves)

        def __rtruediv__(self, top):
            return top / self.value * (1 + 198 * 2.0**-23)

        def __rmul__(self, other):
            return other * self.value

    top, bottom = np.float32(10 ** rng.uniform(-9, 9, (2, 999)))
    powers = np.float32(2.0 ** np.arange(-90, 90))
    assert_allclose(jax.jit(divide)(top, Poor(bottom)), top / bottom, rtol=2.0**-22)
    assert_array_equal(jax.jit(divide)(1.0, Poor(powers)), 1 / powers)
    assert_array_equal(jax.jit(divide)(top[:2], np.float32([0, np.inf])), [np.inf, 0])


def test_mahalanobis_reserves_no_more_than_a_few_matrices(rng):
    metric = ihc.metrics.Mahalanobis().fit(rng.normal(size=(300, 256)))
    shapes = [jax.ShapeDtypeStruct((n, 256), np.float32) for n in (8192, 1024)]

    def reserved(metric):
        program = jax.jit(lambda X, Y: ihc.pairwise(X, Y, metric=metric)).lower(*shapes).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert reserved(metric) < 2 * reserved("euclidean") + 2**24


def waits(jaxpr, looping=False):
    """Yield each step at which an accelerator waits for the host, if every short cut is safe."""
    for step in jaxpr.eqns:
        values = [v for p in step.params.values() for v in (p if isinstance(p, tuple) else [p])]
        if step.primitive.name in ("while", "cond"):
            yield step.primitive.name + " in a loop" * looping
            continue
        for part in (value for value in values if hasattr(value, "eqns")):
            yield from waits(part, looping or step.primitive.name == "scan")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_search_waits_for_the_host_at_most_once(metric, as_gpu):
    def work(X, queries):
        spheres = ihc.fit_spheres(X, labels(X), n_classes=2, metric=metric)
        votes = ihc.knn_vote(X, labels(X), queries, n_classes=2, metric=metric)
        return ihc.classify(spheres, queries), votes, ihc.class_scores(spheres, queries)

    shapes = [jax.ShapeDtypeStruct((n, 20), np.float32) for n in (100_000, 10_000)]
    assert list(waits(jax.make_jaxpr(work)(*shapes).jaxpr)) in (["cond"] * 3, ["cond"])


@pytest.mark.parametrize("n_classes", [3, 40, 500])
def test_votes_are_added_in_a_fixed_order(n_classes, rng, as_gpu):
    def work(X):
        return ihc.knn_vote(X, labels(X, n_classes), n_classes=n_classes, weights="distance")

    scatters = re.findall(
        r'"stablehlo.scatter".*?\}\) :', export(work, "cuda", (900, 3)), re.DOTALL
    )
    assert not [text for text in scatters if re.search(r"stablehlo.add.*f32", text)]
    values, codes = np.float32(rng.random(700)), np.int32(rng.integers(-1, n_classes, 700))
    totals = jax.jit(broadcasting(by_class), static_argnums=(0, 3))(
        "sum", values[:, None], codes[:, None], n_classes
    )
    assert_allclose(totals[:, 0], np.bincount(codes + 1, values, n_classes + 1)[1:], rtol=1e-5)


@pytest.mark.parametrize("copies", [0, 40, 900], ids=["no proof fails", "few fail", "most fail"])
def test_the_accelerators_program_is_exact(copies, as_gpu, rng, dtype):
    X = rng.normal(size=(1000, 4)).astype(dtype)
    X[:copies] = 9
    queries = X[np.r_[0, rng.integers(1000, size=199)]] * dtype.type(0.999)
    expected = reference.distances(queries, X, "euclidean")
    distances, rows = ihc.NearestNeighbors(3).fit(X).kneighbors(queries)
    assert_array_equal(rows, expected.argsort(axis=1, stable=True)[:, :3])
    assert_allclose(distances, np.sort(expected)[:, :3], rtol=8 * np.finfo(dtype).eps)


def test_the_accelerators_pick_misses_no_tie(as_gpu, rng, dtype):
    X, y = rng.integers(0, 5, (200, 3)).astype(dtype) / 3, rng.integers(0, 3, 200)
    model = ihc.KNNClassifier(4).fit(X, y)
    d = reference.distances(X[:50] + dtype.type(1 / 6), X, "euclidean")
    votes = reference_knn.votes(d, 4, np.finfo(dtype).eps)
    expected = reference_knn.elect(d, votes, y, np.finfo(dtype).eps, "vote")[1]
    assert_allclose(model.predict_proba(X[:50] + dtype.type(1 / 6)), expected, atol=1e-5)


def test_fitted_rows_are_sent_once(as_gpu, monkeypatch, rng):
    sent, place = [], _search.place
    monkeypatch.setattr(_search, "place", lambda a, s: sent.append(a) or place(a, s))
    X, y = rng.normal(size=(3073, 2)), rng.integers(0, 2, 3073)
    model = ihc.IHCClassifier().fit(X[:200], y[:200])
    assert (model.predict(X) == model.predict(X))[:200].all()
    assert len(sent) == 1
    model.partial_fit(X[200:210], y[200:210]).predict(X)
    sent.clear()
    assert (model.predict(X)[:210] == y[:210]).all() and not sent


def test_a_stream_and_a_tpus_float64_run_on_the_cpu(monkeypatch, rng):
    X, y, seen, call = rng.normal(size=(30, 2)), rng.integers(0, 2, 30), [], _host.call_packed
    model = ihc.IHCClassifier().fit(X, y)
    expected = model.decision_function(X + 0.1)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(
        _host, "call_packed", lambda *a: seen.append(default_platform()) or call(*a)
    )
    monkeypatch.setattr("ihc_jax.functions.compiled.dispatch", None)
    assert_allclose(model.decision_function(X + 0.1), expected, atol=1e-14)
    ihc.IHCClassifier(capacity=8, dtype="float32").fit(X, y)
    assert seen == ["cpu"]

    def absent(backend):
        raise RuntimeError("Unknown backend")

    monkeypatch.setattr(jax, "local_devices", absent)
    with pytest.raises(ValueError, match=r"float64.*JAX_PLATFORMS"):
        model.predict(X)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "canberra", "cosine"])
def test_the_default_device_is_exact(metric, rng):
    """On an accelerator these rows are enough for its filter, and the arrays stay there."""
    n = 2_000 if jax.default_backend() == "cpu" else 70_000
    X, queries = (rng.normal(size=(rows, 24)).astype(np.float32) for rows in (n, 96))
    found, _ = ihc.nearest(jnp.asarray(X), jnp.asarray(queries), k=5, metric=metric)
    expected = np.sort(cdist(queries, X, "cityblock" if metric == "manhattan" else metric))[:, :5]
    assert_allclose(found, expected, rtol=1e-5)


def unpinned(module):
    """List a program's matrix products that a GPU would take in TF32."""
    products = re.findall(r"= stablehlo\.dot_general.*", module)
    assert products
    return [line for line in products if "HIGHEST" not in line]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_every_product_in_learning_has_full_precision(metric):
    def learn(X):
        key = jax.random.key(0)
        weights = X[:, 0] ** 2
        return ihc.learn_spheres(
            X, labels(X), 4, key=key, n_classes=2, metric=metric, sample_weight=weights
        )

    def loss(X):
        spheres = ihc.fit_spheres(X, labels(X), n_classes=2, metric=metric)
        means = ihc.knn_vote(X, X, k=None, weights="gaussian", bandwidth=1.0, metric=metric)
        return ihc.class_scores(spheres, temperature=1.0).sum() + means.sum()

    for function in learn, jax.grad(loss):
        assert not unpinned(export(function, "cuda", (300, 5)))
