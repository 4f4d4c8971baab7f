"""Fixed memories, when the classes arrive one, two or three at a time.

Usage: python -m benchmarks.memories

Each memory has the same number of slots, and classifies by IHC at gravity 1. The classes come in a
random order, and the rows of those that come together are shuffled. A third of the rows is held
out. The sentences are first lines of the docstrings of SciPy and scikit-learn, each labelled by its
subpackage, and embedded by all-MiniLM-L6-v2, which is downloaded.
"""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy
import sklearn
from numpy import ndarray
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import scale

import ihc_jax as ihc
from benchmarks import harness

SEEDS = 3
#: The slots for each bundled set.
SLOTS = {
    "letter": 300,
    "vehicle": 60,
    "yeast": 100,
    "pen_digits": 100,
    "satellite": 90,
    "segmentation": 70,
    "vowel": 110,
    "libras": 75,
    "splice": 60,
    "contraceptive": 60,
}


class Reservoir(ihc.stream.Policy):
    """A random sample, in which the classes have even shares."""

    def choose(self, spheres: Any, x: Any, y: Any, key: Any) -> Any:
        sizes = jnp.bincount(spheres.labels, length=len(spheres.class_counts))
        grows = sizes[y] + 1 < sizes.max()
        lots = jax.random.uniform(key, (len(spheres.labels) + 1,))
        givers = jnp.where(grows, sizes[spheres.labels] == sizes.max(), spheres.labels == y)
        enters = grows | (lots[-1] * spheres.class_counts[y] < sizes[y])
        return self, jnp.where(enters, jnp.where(givers, lots[:-1], -1).argmax(), -1)


def sentences() -> tuple[ndarray, ndarray]:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    found = {}
    for root in (Path(module.__file__).parent for module in (scipy, sklearn)):
        for path in sorted(root.glob("[a-z]*/**/*.py")):
            if "tests" not in path.parts:
                for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                    if isinstance(node, ast.FunctionDef | ast.ClassDef):
                        first = (ast.get_docstring(node) or "").partition("\n\n")[0]
                        found[first] = path.relative_to(root).parts[0]
    labels = pd.Series(found).loc[lambda s: s.index.str.len() > 25]
    labels = labels[labels.map(labels.value_counts()) >= 90].groupby(labels).head(400)

    name = "sentence-transformers/all-MiniLM-L6-v2"
    words = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
    model = onnxruntime.InferenceSession(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    )
    rows = []
    for text in labels.index:
        ids = np.trim_zeros(np.array(words.encode(text).ids), "b")[None]  # Without any padding
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        rows.append(model.run(None, given)[0][0].mean(axis=0))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), labels.to_numpy()


def tables() -> Iterator[tuple[str, ndarray, ndarray, int]]:
    X, y = sentences()
    yield "Sentence embeddings", X, y, 10 * len({*y})
    yield "Digits", *load_digits(return_X_y=True), 100
    for name, slots in SLOTS.items():
        X, y = ihc.datasets.load(name)
        yield ihc.datasets.info(name).title, scale(X), y, slots


def herded(rows: ndarray, count: int) -> ndarray:
    """Choose rows one by one so that their mean stays nearest to that of all, as iCaRL does."""
    chosen = list[int]()
    for size in range(1, min(count, len(rows)) + 1):
        gaps = np.square((rows + rows[chosen].sum(axis=0)) / size - rows.mean(axis=0)).sum(axis=1)
        gaps[chosen] = np.inf
        chosen.append(int(gaps.argmin()))
    return rows[chosen]


def exstream(rows: ndarray, count: int) -> ndarray:
    """Make room for each row by merging the two nearest centres, as ExStream does."""
    centres, sizes = rows[:count].copy(), np.ones(count)
    pairs = np.transpose(np.triu_indices(count, 1))
    for row in rows[count:]:
        two = pairs[pdist(centres).argmin()]
        centres[two] = np.average(centres[two], 0, sizes[two]), row
        sizes[two] = sizes[two].sum(), 1
    return centres


def models(X: ndarray, y: ndarray, slots: int) -> Iterator[tuple[str, Any]]:
    yield "All rows", ihc.IHCClassifier().fit(X, y)
    for name, policy in ("Merge", "merge"), ("Default", "utility"), ("Random", Reservoir):
        yield name, ihc.IHCClassifier(capacity=slots, retention=policy).fit(X, y)
    # These are told the number of classes in advance, and herding sees a class whole.
    classes = np.unique(y)
    for name, keep in ("Herding", herded), ("ExStream", exstream):
        kept = [keep(X[y == label], slots // len(classes)) for label in classes]
        yield name, ihc.IHCClassifier().fit(np.vstack(kept), classes.repeat([*map(len, kept)]))
    yield "Class means", NearestCentroid().fit(X, y)


def in_turn(y: ndarray, together: int, seed: int) -> tuple[ndarray, ndarray]:
    """Return the training rows in their order, and the rows that are held out."""
    rng = np.random.default_rng(seed)
    test, train = np.split(rng.permutation(len(y)), [len(y) // 3])
    turns = rng.permutation(y.max() + 1) // together
    return train[turns[y[train]].argsort(stable=True)], test


def main() -> None:
    records = []
    for name, X, labels, slots in tables():
        y = np.unique(labels, return_inverse=True)[1]
        for together in 1, 2, 3:
            for seed in range(SEEDS):
                train, test = in_turn(y, together, seed)
                about = {"dataset": name, "slots": slots, "together": together, "seed": seed}
                fitted = models(X[train], y[train], slots)
                records.append(about | {k: 100 * m.score(X[test], y[test]) for k, m in fitted})
        print(name, pd.DataFrame(records[-3 * SEEDS :]).iloc[:, 4:].mean().round(1).to_dict())
    harness.save("memories", scores=records)


if __name__ == "__main__":
    main()
