"""Threads and processes."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import models
import numpy as np
import pytest
from models import X, assert_dense

import tensor_tune

SQUARE = np.arange(384 * 384, dtype="float32").reshape(384, 384) % 7
PATIENCE = 120

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def run_rows(model, count):
    x = np.resize(X * count, (count, 8)) / 40
    assert_dense(model.run(None, {"x": x}), x)
    return count


def run_slow(model):
    np.testing.assert_allclose(model.run(None, {"x": SQUARE})[0], SQUARE, atol=1e-3)


def compile_and_run(count):
    return run_rows(tensor_tune.compile(models.dense(rows=count), trials=2), count)


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_share_a_model(rows, threads):
    model, counts = tensor_tune.load(rows.path, threads=threads), [*range(1, 41)] * 25
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda count: run_rows(model, count), counts)) == counts


def test_threads_share_one_state(summing_path):
    model = tensor_tune.load(summing_path, threads=1)
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(lambda _: model.run(None, {"x": [1]})[0][0], range(2000))
    assert sorted(totals) == list(range(1, 2001))


@contextmanager
def in_the_middle_of_a_run(model):
    """Python never takes the GIL from a thread here, so we go on only if the run gives it up."""
    interval, is_running, stop = sys.getswitchinterval(), [], []

    def keep_running():
        for _ in range(200):
            if not stop:
                is_running.append(True)
                model.run(None, {"x": SQUARE})
                is_running.clear()

    sys.setswitchinterval(1000)
    thread = threading.Thread(target=keep_running)
    thread.start()
    try:
        assert is_running
        yield
    finally:
        stop.append(True)
        sys.setswitchinterval(interval)
        thread.join()


def test_a_run_releases_the_gil_and_takes_turns(slow_path):
    model = tensor_tune.load(slow_path, threads=multiprocessing.cpu_count())
    with in_the_middle_of_a_run(model):
        run_slow(model)


def test_a_child_runs_a_model_that_was_busy_at_the_fork(slow_path):
    model = tensor_tune.load(slow_path, threads=multiprocessing.cpu_count())
    with in_the_middle_of_a_run(model):
        child = multiprocessing.get_context("fork").Process(
            target=run_slow, args=[model], daemon=True
        )
        child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_of_processes_takes_a_model(rows, method):
    run_rows(rows, 3)
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.starmap_async(run_rows, [(rows, 5), (rows, 9)]).get(PATIENCE) == [5, 9]
        with pytest.raises(tensor_tune.ArgumentError, match='input "x"'):
            pool.apply_async(run_rows, (rows, 41)).get(PATIENCE)


def test_threads_and_processes_compile_at_once():
    with multiprocessing.get_context("fork").Pool(1) as processes, ThreadPoolExecutor() as threads:
        elsewhere = processes.apply_async(compile_and_run, [2])
        assert [*threads.map(compile_and_run, [2, 3]), elsewhere.get(PATIENCE)] == [2, 3, 2]
