"""The paper's study, and its results on disk for exactly as long as they stay true."""

import contextlib
import hashlib
import inspect
import json
import os
import platform
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from filelock import FileLock
from numpy.typing import ArrayLike, DTypeLike

from .. import _IMPORTED_AT, datasets as bundled
from ..common import Progress, check_integer, in_threads, progress_bar, usable_threads, write_files
from .engine import (
    GRAVITIES,
    METRICS,
    Metrics,
    checked_data,
    contestants,
    distinct_gravities,
    folds,
    score_folds,
    usual_ties,
)


@contextlib.contextmanager
def _shared(bar: Progress) -> Iterator[Progress]:
    """Let several threads advance ``bar``, and stop each at its next step after the block."""
    lock = threading.Lock()
    left = threading.Event()

    def advance(steps: int) -> None:
        if left.is_set():
            raise CancelledError
        with lock:
            bar(steps)

    try:
        yield advance
    finally:
        left.set()


def tables(datasets: Any) -> dict[str, tuple[Any, Any]]:
    """Return each data set's ``X`` and ``y`` under its name."""
    if not isinstance(datasets, Mapping):
        return {
            # The paper's sets have its encoding. The others are encoded and filled in each fold.
            name: bundled.load(name, encode=name not in bundled.CONFIRMATION)
            for name in ([datasets] if isinstance(datasets, str) else datasets)
        }
    for name, pair in datasets.items():
        if not (isinstance(name, str) and isinstance(pair, tuple | list) and len(pair) == 2):
            raise ValueError(
                f"datasets must map each name to a pair (X, y), but {name!r} does not."
            )
    return dict(datasets)


def run(
    *,
    repeats: int = 30,
    ties: str | None = None,
    seed: int = 0,
    datasets: Iterable[str] | Mapping[str, tuple[Any, Any]] = bundled.STUDY,
    scale: str | None = "range",
    dtype: DTypeLike | None = None,
    progress: bool = True,
    metrics: Metrics = METRICS,
    gravities: ArrayLike = GRAVITIES,
    baselines: Mapping[str, Any] | None = None,
    estimator: Any = None,
) -> pd.DataFrame:
    """Rerun the study of Lopes and Ribeiro: 15 data sets, 5 metrics, 3 gravities and 150 folds.

    The defaults are our reading of the paper's protocol.

    Parameters
    ----------
    repeats : int, default 30
        How often five-fold cross-validation is run, each time on another shuffle.
    datasets : list of str, or dict, default the paper's fifteen
        The bundled sets to use, or a dict from names of your own to ``(X, y)``.
    metrics, gravities : lists, default the paper's five and three
    ties : {"vote", "first", "last"}, optional
        By default ``"last"``, which reproduces the paper. With other models, or other data
        than the paper's, it is ``"vote"`` as in the estimators, so that all sides share one rule.
    seed, scale, dtype, progress, baselines, estimator
        As in :func:`compare`.

    Returns
    -------
    DataFrame
        The columns of :func:`compare`, after a ``dataset`` column.

    Examples
    --------
    >>> import ihc_jax as ihc
    >>> ihc.study.run(repeats=1, datasets=["iris"], progress=False).columns.tolist()
    ['dataset', 'metric', 'gravity', 'fold', 'f_score', 'macro_f1', 'accuracy']
    """
    values = distinct_gravities(gravities)
    named, others = contestants(metrics, values, ties or "vote", baselines, estimator)
    data = {name: checked_data(X, y, named, dtype) for name, (X, y) in tables(datasets).items()}
    if not data:
        raise ValueError("datasets is empty. Name at least one of ihc_jax.datasets.NAMES.")
    if ties is None:
        ties = "vote" if others or isinstance(datasets, Mapping) else usual_ties(data)
    total = len(data) * (len(named) + len(others)) * 5 * check_integer(repeats, "repeats")
    with progress_bar(progress, total, "study", "fold") as bar, _shared(bar) as advance:

        def one(name: str) -> pd.DataFrame:
            splits = folds(data[name].codes, repeats=repeats, seed=seed)
            return score_folds(data[name], splits, values, scale, ties, advance, others)

        # Some data sets are prepared and compiled, each on one core, while another is computed.
        results = list(in_threads(one, list(data), min(4, 2 * usable_threads() - 1)))
    return (
        pd.concat(results, keys=list(data), names=["dataset"])
        .reset_index("dataset")
        .reset_index(drop=True)
    )


_PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARIES = ("jax", "jaxlib", "numpy", "pandas", "scikit-learn", "scipy")
#: Entries and their locks. The group is the build that made them.
_OURS = re.compile(r"study-([0-9a-f]{16})-[0-9a-f]{16}\.(?:entry|lock)")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _default_folder() -> Path:
    """Return ``.cache`` in a checkout of the project, and the user's own cache otherwise."""
    if all((_PACKAGE.parent / name).is_file() for name in ("pyproject.toml", "_toc.yml")):
        return _PACKAGE.parent / ".cache" / "ihc_jax"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ihc_jax"


def _files() -> list[Path]:
    paths = (path for path in sorted(_PACKAGE.rglob("*")) if path.is_file())
    return [path for path in paths if path.parent.name != "__pycache__"]


def _edited() -> bool:
    """Tell whether the files on disk may no longer be the code that is running."""
    return any(_IMPORTED_AT < path.stat().st_mtime <= time.time() for path in _files())


def _build_key() -> str:
    """Digest all that decides a result, arguments aside."""
    facts = [
        [(path.relative_to(_PACKAGE).as_posix(), _digest(path.read_bytes())) for path in _files()],
        [metadata.version(library) for library in _LIBRARIES],
        [platform.python_version(), platform.machine(), jax.devices()[0].device_kind],
    ]
    return _digest(json.dumps(facts).encode())


def _plain(value: object) -> Any:
    """Spell an argument for JSON, by its value and never by its identity."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"{value!r} is not a number, a name or a list of them")


def _content(X: ArrayLike, y: ArrayLike) -> str:
    """Digest a user's data set as the study will see it."""
    rows, codes, levels, *_ = checked_data(X, y, {}, None)
    return _digest(
        rows.tobytes() + codes.tobytes() + repr((rows.shape, rows.dtype, levels)).encode()
    )


def _arguments(options: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return every argument of ``run``, with the defaults filled in, and their spelling."""
    try:
        bound = inspect.signature(run).bind(**options)
        bound.apply_defaults()
        spelled = bound.arguments
        own = {}
        if isinstance(given := spelled["datasets"], Mapping):
            own = {"datasets": given}
            spelled["datasets"] = {name: _content(*pair) for name, pair in tables(given).items()}
        plain = json.loads(json.dumps(spelled, default=_plain))
    except TypeError as error:
        raise ValueError(f"cached_run takes the arguments of study.run: {error}.") from error
    return plain | own, json.dumps(plain | {"progress": None})


def _seal(entry: Path, body: bytes) -> bytes:
    return _digest(entry.name.encode() + body).encode()


def _read(entry: Path) -> pd.DataFrame | None:
    """Return an entry's table, or ``None`` if it is missing or damaged."""
    try:
        seal, _, body = entry.read_bytes().partition(b"\n")
    except OSError:
        return None
    return pd.DataFrame(json.loads(body)) if seal == _seal(entry, body) else None


def _write(entry: Path, results: pd.DataFrame, build: str) -> None:
    """Store an entry in one step, and clear out those of other builds."""
    body = json.dumps(results.to_dict("list")).encode()
    write_files({entry: _seal(entry, body) + b"\n" + body})
    for path in entry.parent.iterdir():
        if (match := _OURS.fullmatch(path.name)) and match[1] != build:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def _or_warn(folder: Path) -> Iterator[None]:
    """Let a failing cache cost time, but never the results."""
    try:
        yield
    except OSError as error:
        message = f"Cannot use the cache in {folder}: {error}. Delete it, or pass another folder."
        warnings.warn(message, RuntimeWarning, stacklevel=5)


def cached_run(*, folder: str | os.PathLike[str] | None = None, **options: Any) -> pd.DataFrame:
    """Return ``run(**options)``, computing it only if this very computation is not on disk.

    An entry is keyed by the content of every file in the package, data included, by the arguments,
    by the versions of Python and the numerical libraries, and by the kind of processor. Storing one
    deletes those of other builds. A damaged entry is computed again. Of several processes that ask
    at once, one computes and the rest wait. If the package is edited after it was imported, the
    cache is neither read nor written. Nor is it with other models, or with metrics that are not
    names: there is no telling whether their code has changed.

    Parameters
    ----------
    folder : path, optional
        By default ``.cache/ihc_jax`` in a checkout of the project. An installed package uses
        ``ihc_jax`` in ``$XDG_CACHE_HOME``, or else in ``~/.cache``.
    **options
        Passed to :func:`run`.

    Examples
    --------
    >>> import tempfile, ihc_jax as ihc
    >>> options = {"datasets": ["iris"], "repeats": 1, "progress": False}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     first = ihc.study.cached_run(folder=folder, **options)
    ...     first.equals(ihc.study.cached_run(folder=folder, **options))
    True
    """
    metrics = options.get("metrics", ())
    given = metrics.values() if isinstance(metrics, Mapping) else metrics
    named = isinstance(metrics, str | list | tuple | Mapping) and all(
        isinstance(m, str) for m in given
    )
    if options.get("baselines") or options.get("estimator") is not None or not named:
        return run(**options)
    arguments, request = _arguments(options)
    return cached(lambda: run(**arguments), request, folder)


def cached(
    compute: Callable[[], pd.DataFrame], request: str, folder: str | os.PathLike[str] | None
) -> pd.DataFrame:
    """Return the table that this build stored for ``request``, or compute it and store it."""
    build = _build_key()
    if _edited():
        return compute()
    place = _default_folder() if folder is None else Path(folder)
    entry = place / f"study-{build}-{_digest(request.encode())}.entry"
    if (results := _read(entry)) is not None:
        return results
    with contextlib.ExitStack() as held:
        locked = False
        with _or_warn(place):
            place.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(entry.with_suffix(".lock")))
            locked = True
        if (results := _read(entry)) is None:
            results = compute()
            if locked and not _edited():
                with _or_warn(place):
                    _write(entry, results, build)
    return results
