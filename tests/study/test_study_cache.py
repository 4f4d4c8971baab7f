"""``study.cached_run`` never serves a stale or damaged result, and computes each only once."""

import functools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from ihc_jax import study
from ihc_jax.study import _run

RESULT = pd.DataFrame({"metric": ["a", "b"], "gravity": [0.0, 1.0], "fold": [0, 1], "f": 1 / 3})


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A stand-in for the installed package, whose user has an empty cache."""
    folder = tmp_path / "site" / "ihc_jax"
    (folder / "data").mkdir(parents=True)
    (folder / "code.py").write_text("x = 1")
    (folder / "data" / "rows.csv.gz").write_text("1")
    monkeypatch.setattr(_run, "_PACKAGE", folder)
    monkeypatch.setattr(_run, "_IMPORTED_AT", float("inf"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


@pytest.fixture
def folder(package, tmp_path):
    return tmp_path / "cache" / "ihc_jax"


@pytest.fixture
def during_run():
    """Things that happen while the stand-in for ``run`` is at work."""
    return []


@pytest.fixture
def calls(package, during_run, monkeypatch):
    """The arguments of each call of a stand-in for ``run``."""
    seen = []

    @functools.wraps(study.run)
    def run(**arguments):
        seen.append(arguments)
        for event in during_run:
            event()
        return RESULT.copy()

    monkeypatch.setattr(_run, "run", run)
    return seen


def test_a_real_run_comes_back_bit_for_bit(folder):
    options = {"datasets": ["iris"], "repeats": 1, "progress": False}
    for _ in range(2):
        expected = study.run(**options)
        pd.testing.assert_frame_equal(study.cached_run(**options), expected, check_exact=True)
        assert len(list(folder.glob("*.entry"))) == 1


def test_the_same_request_is_computed_once_however_it_is_spelt(calls, tmp_path, monkeypatch):
    study.cached_run(datasets=("iris",), dtype="float32")
    monkeypatch.chdir(tmp_path)
    study.cached_run(dtype=np.float32, datasets=iter(["iris"]), repeats=np.int64(30))
    study.cached_run(datasets=np.array(["iris"]), dtype=np.dtype("float32"), progress=False)
    assert [call["datasets"] for call in calls] == [["iris"]]


def test_each_argument_has_its_own_entry(calls):
    requests = [{}, {"repeats": 2}, {"ties": "vote"}, {"seed": 1}, {"scale": None}]
    requests += [{"dtype": "float32"}, {"datasets": ["iris"]}]
    for options in requests * 2:
        study.cached_run(**options)
    assert len(calls) == len(requests)


@pytest.mark.parametrize("name", ["code.py", "data/rows.csv.gz", "new.py"])
def test_a_changed_file_replaces_every_entry(name, calls, package, folder):
    study.cached_run(), study.cached_run(seed=1)
    (folder / "study-notes.entry").write_text("Not the cache's to delete.")
    before = set(folder.iterdir())
    (package / name).write_text("2")
    study.cached_run()
    assert len(calls) == 3
    assert before & set(folder.iterdir()) == {folder / "study-notes.entry"}


def test_bytecode_and_file_times_do_not_count(calls, package):
    study.cached_run()
    (package / "__pycache__").mkdir()
    (package / "__pycache__" / "code.pyc").write_text("")
    os.utime(package / "code.py", (0, 0))
    study.cached_run()
    assert len(calls) == 1


@pytest.mark.parametrize("library", ["jax", "jaxlib", "numpy", "pandas", "scikit-learn", "scipy"])
def test_another_library_version_is_computed_again(library, calls, monkeypatch):
    for version in "12":
        monkeypatch.setattr(_run.metadata, "version", {library: version}.get)
        study.cached_run()
    assert len(calls) == 2


@pytest.mark.parametrize("early", [True, False])
def test_code_edited_after_import_is_not_credited_with_the_result(
    early, calls, during_run, package, folder, monkeypatch
):
    for path in package.rglob("*"):
        os.utime(path, (0, 0))
    monkeypatch.setattr(_run, "_IMPORTED_AT", time.time() - 60)
    during_run.append(lambda: (package / "code.py").write_text("x = 2"))
    if early:
        during_run.pop()()
    assert study.cached_run().equals(RESULT)
    assert not list(folder.glob("*.entry"))


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-9], lambda b: b.replace(b"0.33", b"0.93")]
)
def test_a_damaged_entry_is_computed_again_and_mended(damage, calls, folder):
    study.cached_run()
    (entry,) = folder.glob("*.entry")
    entry.write_bytes(damage(entry.read_bytes()))
    assert study.cached_run().equals(RESULT)
    assert study.cached_run().equals(RESULT)
    assert len(calls) == 2


def test_an_interrupted_run_leaves_no_entry_and_no_lock_held(calls, during_run, folder):
    during_run.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        study.cached_run()
    assert not list(folder.glob("*.entry"))
    during_run.clear()
    assert study.cached_run().equals(RESULT)


def test_callers_at_once_share_one_computation(calls, during_run):
    together = threading.Barrier(3)
    during_run.append(lambda: time.sleep(0.5))

    def ask(_):
        together.wait()
        return study.cached_run()

    with ThreadPoolExecutor(3) as pool:
        assert all(result.equals(RESULT) for result in pool.map(ask, range(3)))
    assert len(calls) == 1


def test_another_process_is_waited_for_until_it_dies(calls, folder):
    study.cached_run()
    (entry := next(folder.glob("*.entry"))).unlink()
    hold = (
        "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); "
        "lock.acquire(); print(flush=True); input()"
    )
    command = [sys.executable, "-c", hold, entry.with_suffix(".lock")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor(1) as pool, subprocess.Popen(command, **pipes) as holder:
        holder.stdout.readline()
        waiting = pool.submit(study.cached_run)
        with pytest.raises(TimeoutError):
            waiting.result(0.5)
        holder.kill()
        assert waiting.result(60).equals(RESULT)
    assert len(calls) == 2


def test_a_checkout_keeps_its_own_cache(calls, package, folder):
    for name in ("pyproject.toml", "_toc.yml"):
        (package.parent / name).touch()
    study.cached_run()
    assert len(list((package.parent / ".cache" / "ihc_jax").glob("*.entry"))) == 1
    assert not folder.exists()


def test_an_unusable_folder_warns_and_still_gives_the_results(calls, package):
    with pytest.warns(RuntimeWarning, match="pass another folder") as caught:
        assert study.cached_run(folder=package / "code.py" / "cache").equals(RESULT)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("options", [{"repeat": 3}, {"seed": object()}])
def test_bad_arguments_are_refused_before_anything_is_written(options, calls, folder):
    with pytest.raises(ValueError, match=r"takes the arguments of study\.run"):
        study.cached_run(**options)
    assert not folder.exists()
