"""Many devices, many hosts, and the host's own resources."""

import numpy as np
import processes
import pytest

import ihc_jax as ihc
from ihc_jax.functions.dispatch import dispatch


def test_four_devices_give_the_answers_of_one():
    processes.finish(processes.start("four_devices", devices=4))


@pytest.mark.slow
def test_two_processes_give_the_answers_of_one():
    processes.on_two_hosts("one_of_two_hosts")


@pytest.mark.slow
def test_memory_is_linear():
    processes.finish(processes.start("memory"))


def _double(shared, items):
    return 2 * items


def test_progress_counts_every_item():
    done, items = [], np.arange(9001, dtype=np.int32)
    assert (dispatch(_double, items[:1], items, progress=done.append) == 2 * items).all()
    assert sum(done) == 9001
    assert len(done) > 1


def test_an_interrupted_fit_leaves_the_model_as_it_was(monkeypatch):
    def interrupt(bar, rows):
        raise KeyboardInterrupt

    model = ihc.IHCClassifier(progress=True).fit([[0], [1]], ["a", "b"])
    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit([[0], [1]], ["c", "d"])
    assert model.predict([[1]]).tolist() == ["b"]
