"""Oversized input is refused at once under a cap on memory, and a fork gets an error."""

import subprocess
import sys

import pytest

from ihc_jax.common import threads as _runtime
from ihc_jax.common.memory import check_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It needs ulimit and fork.")

CAPPED = """
import gzip, pathlib, resource, sys
import jax, numpy as np, pandas as pd, ihc_jax as ihc

X, y, n = np.random.default_rng(0).normal(size=(45_000, 2)), np.arange(45_000) % 2, 40_000
model, wide = ihc.KNNClassifier().fit(X, y), pd.DataFrame({"id": np.arange(n).astype(str)})
many = ihc.IHCClassifier().fit(X[:20_000], np.arange(20_000))
model.predict(X), ihc.study, ihc.tables
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2 * 10**9,) * 2)

def read(content):
    (path := pathlib.Path(sys.argv[1])).write_bytes(content)
    ihc.read_table(path, -1)

header = "".join(f"@attribute a{i} numeric\\n" for i in range(10_000))
for call, words in [
    (lambda: ihc.pairwise(X), "Use ihc_jax.nearest"),
    (lambda: model.kneighbors(X, 40_000), "smaller batches"),
    (lambda: many.predict_proba(X), "smaller batches"),
    (lambda: ihc.KNNClassifier().fit(X[:n], np.arange(n)).predict_proba(X), "smaller batches"),
    (lambda: ihc.class_scores(many._learned, X), "smaller batches"),
    (lambda: ihc.KernelClassifier().fit(X, np.arange(45_000) % 10_000), "Merge the rare"),
    (lambda: ihc.study.compare(wide, y[:n]), "40,000 categories"),
    (lambda: ihc.study.Preparer().fit(wide), "40,000 categories"),
    (lambda: ihc.study.folds(y, repeats=10**9), "Ask for fewer"),
    (lambda: ihc.IHCClassifier(capacity=10**12).fit(X, y), "past the limit"),
    (lambda: ihc.IHCClassifier(capacity=10**8).fit(X, y), "capacity=100,000,000"),
    (lambda: ihc.fit_spheres(X[:2], [0, 2 * 10**9]), "Number the classes"),
    (lambda: ihc.classify(ihc.fit_spheres(X[:2], [0, 10**7]), X[:50]), "Number them"),
    (lambda: ihc.IHCClassifier("mahalanobis").fit(np.eye(2, n), [0, 1]), "covariance"),
    (lambda: ihc.stream.init(2, 2, 10**8), "Number the classes"),
    (lambda: ihc.datasets.drift(n_samples=10**10), "Ask for fewer"),
    (lambda: read(f"@relation r\\n{header}@data\\n".encode() + b"{0 1}\\n" * 20_000), "size limit"),
    (lambda: read(gzip.compress(b"1,2\\n" * 10**6) * 300), "size limit"),
    (lambda: read(b"1,2,3,4\\n" * 3 * 10**6), "size limit"),
]:
    try:
        call()
    except ValueError as error:
        assert words in str(error), error
    else:
        raise AssertionError(words)
"""

FORKED = """
import multiprocessing, ihc_jax as ihc

def fit(_):
    return ihc.IHCClassifier().fit([[0], [1]], [0, 1]).predict([[1]]).tolist()

def predict(_):
    return model.predict([[1]])

def pool():
    return multiprocessing.get_context("fork").Pool(1)

ihc.IHCClassifier
assert pool().map(fit, [0]) == [[1]]  # Before JAX has started, a fork is harmless.
model = ihc.IHCClassifier().fit([[0], [1]], [0, 1])
for job in fit, predict:
    try:
        pool().map(job, [0])
    except RuntimeError as error:
        assert "spawn" in str(error) and "joblib" in str(error)
    else:
        raise AssertionError(job)
"""


@pytest.mark.parametrize("code", [CAPPED, FORKED], ids=["capped", "forked"])
@pytest.mark.first_is_quick
def test_in_a_new_process(code, tmp_path):
    command = [sys.executable, "-c", code, tmp_path / "table"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
def test_a_containers_limits_count(name, tmp_path, monkeypatch):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("1000000000")
    monkeypatch.setattr("ihc_jax.common.memory._CGROUP", tmp_path)
    with pytest.raises(ValueError, match=r"take 1\.5 GB.*holds 1\.0 GB"):
        check_memory(15 * 10**8, "It", "Ask for less.")
    monkeypatch.setattr(_runtime, "_cores", _runtime._cores.__wrapped__)
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)  # It reads the container's quota.
    assert _runtime.n_workers() == 1
