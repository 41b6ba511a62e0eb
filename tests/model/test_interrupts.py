"""Ctrl-C stops a long prediction or explanation after a small share of its work."""

import threading
import time

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.cpu import shap, walks
from gpuboost.backends.cpu.runtime import launch, schedule, threads

X = np.random.default_rng(0).normal(size=(4000, 5))


@pytest.fixture(scope="module")
def model():
    return gb.train({"device": "cpu", "max_depth": 5}, gb.DMatrix(X, X[:, 0] * X[:, 1]), 40)


@pytest.mark.parametrize("nthread", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"iteration_range": (0, 2)},  # Few trees are walked by a launch, and many by a kernel.
        {"pred_leaf": True},
        {"pred_contribs": True},
        {"pred_interactions": True},
    ],
)
def test_long_work_returns_to_python_often_and_gives_the_same(model, options, nthread, monkeypatch):
    """Python raises KeyboardInterrupt only between compiled calls."""
    model.set_param({"nthread": nthread})
    calls, run, call = [], launch.Launch.run, launch.Kernel.__call__
    monkeypatch.setattr(launch.Launch, "run", lambda *a: calls.append(1) or run(*a))
    monkeypatch.setattr(launch.Kernel, "__call__", lambda *a: calls.append(1) or call(*a))
    expected, n_calls = model.predict(gb.DMatrix(X), **options), len(calls)

    # This makes the work as long, for its limit, as one of 5,000 times the rows.
    longest = threads.LONGEST_TASK // 5000
    for module in (threads, shap):
        monkeypatch.setattr(module, "LONGEST_TASK", longest)
    calls.clear()
    assert model.predict(gb.DMatrix(X), **options).tobytes() == expected.tobytes()
    assert len(calls) >= n_calls + 6


@pytest.mark.parametrize("nthread", [1, 3])
@pytest.mark.parametrize("options", [{}, {"iteration_range": (0, 2)}, {"pred_contribs": True}])
def test_after_ctrl_c_no_thread_starts_another_task(model, options, nthread, monkeypatch):
    model.set_param({"nthread": nthread})
    for module in (threads, shap):
        monkeypatch.setattr(module, "LONGEST_TASK", 100)
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 10)
    monkeypatch.setattr(schedule, "WORTH_A_THREAD", 10)
    monkeypatch.setattr(threads, "WORTH_A_TASK", 10)
    run, call, started = launch.Launch.run, launch.Kernel.__call__, []

    def start_task():
        """Each takes a moment, and the caller's first is interrupted."""
        started.append(1)
        time.sleep(0.02)
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    def run_task(self, *task):
        if self.entry in walks._add_blocks._entries.values():
            start_task()
        run(self, *task)

    monkeypatch.setattr(launch.Launch, "run", run_task)
    monkeypatch.setattr(launch.Kernel, "__call__", lambda *a: start_task() or call(*a))
    with pytest.raises(KeyboardInterrupt):
        model.predict(gb.DMatrix(X), **options)
    assert len(started) < 100  # Of over a thousand
