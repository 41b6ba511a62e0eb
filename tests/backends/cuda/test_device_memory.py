"""Device memory comes back: users' arrays when their work is done, and the pool when asked."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cuda.loans import MOST_WAITING
from gpuboost.backends.cuda.runtime import Runtime
from tests.problems import fit, regression

X, Y = regression(64)
HALF = 1 << 19


@pytest.fixture
def gpu():
    with emulated_cuda(memory_bytes=2 * HALF) as machine:
        yield machine


@pytest.fixture
def cupy(gpu):
    return sys.modules["cupy"]


def test_a_thousand_predictions_hold_memory_flat(gpu, cupy):
    booster, rows = fit({}, (X, Y), 1), X[:2]
    booster.predict(cupy.asarray(rows))
    trees = gpu.live_bytes
    for _ in range(1000):
        booster.predict(cupy.asarray(rows))
        assert gpu.live_bytes == trees
    del booster
    assert gpu.live_bytes == 0


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_an_estimators_input_is_freed_when_the_user_deletes_it(gpu, cupy, method):
    model = gb.GPUBoostClassifier(n_estimators=1, device="cpu").fit(X, Y > 0)
    live = []
    for _ in range(3 * MOST_WAITING):
        batch = cupy.asarray(X)
        reference = weakref.ref(batch)
        getattr(model, method)(batch)
        del batch
        assert reference() is None
        live.append(gpu.live_bytes)
    assert len(set(live)) == 1


@pytest.mark.parametrize(
    "train",
    [
        lambda X, y: fit({"device": "cuda"}, (X, y), 1),
        lambda X, y: gb.GPUBoostRegressor(n_estimators=1).fit(X, y),
        lambda X, y: gb.cv({}, gb.DMatrix(X, y), 1, nfold=2),
    ],
    ids=["train", "estimator", "cv"],
)
def test_training_data_is_freed_when_the_user_deletes_it(train):
    with emulated_cuda() as gpu:
        cupy = sys.modules["cupy"]
        result = train(cupy.asarray(X), cupy.asarray(Y))
        gc.collect()
        assert gpu.live_bytes == 0
        del result


def test_a_users_gradients_do_not_pile_up_in_a_long_fit():
    live = []

    def squared(margins, dtrain):
        live.append(gpu.live_bytes)
        return margins - labels, cupy.ones_like(margins)

    with emulated_cuda() as gpu:
        cupy = sys.modules["cupy"]
        features, labels = cupy.asarray(X), cupy.asarray(Y)
        fit({"device": "cuda", "max_depth": 1}, (features, labels), 40, obj=squared)
    assert max(live[20:]) == max(live[:20])


def lend_for_a_copy(runtime, theirs):
    """Queue work on a user's array and let go of it. Gives a weak reference and the copy."""
    flat = runtime.borrow(theirs)[0]
    ours = runtime.empty(flat.shape, flat.dtype)
    runtime.copy_into(ours, flat)
    return weakref.ref(theirs), ours


def test_a_borrowed_array_goes_when_its_event_is_done_and_not_before(gpu, cupy):
    runtime, other = Runtime(0), cupy.ones(1)
    reference, ours = lend_for_a_copy(runtime, cupy.asarray(Y))
    runtime.borrow(other)
    assert reference() is not None
    gpu.finish()  # The card catches up by itself.
    runtime.borrow(other)
    assert (reference(), gpu.host_syncs) == (None, 0)
    assert runtime.download(ours).tolist() == Y.tolist()


def test_a_runtime_that_ends_waits_for_its_work_on_a_borrowed_array(gpu, cupy):
    runtime = Runtime(0)
    reference, ours = lend_for_a_copy(runtime, cupy.asarray(Y))
    del runtime
    assert reference() is None
    assert Runtime(0).download(ours).tolist() == Y.tolist()


def test_a_sort_that_had_to_free_memory_still_keeps_its_borrowed_keys(gpu, cupy):
    runtime = Runtime(0)
    keys = runtime.borrow(cupy.asarray(np.arange(HALF // 32)[::-1]))[0]
    hoard = cupy.zeros(HALF + HALF // 2, np.uint8)
    runtime.clear(runtime.borrow(hoard)[0])
    del hoard
    ordered = runtime.sort(keys)
    assert gpu.host_syncs == 1
    del keys
    assert runtime.download(ordered).tolist() == list(range(HALF // 32))


def test_a_graph_counts_as_work_on_a_borrowed_array(gpu, cupy):
    runtime = Runtime(0)
    flat, ours = runtime.borrow(cupy.asarray(Y))[0], runtime.empty(len(Y), Y.dtype)
    graph = runtime.capture(lambda flat=flat: runtime.copy_into(ours, flat))
    runtime.synchronize()
    graph.launch()
    del flat, graph
    assert runtime.download(ours).tolist() == Y.tolist()


@pytest.mark.parametrize(
    "ask",
    [
        lambda backend: backend.empty(2 * HALF, np.uint8),
        lambda backend: backend.require_memory(2 * HALF, ""),
    ],
)
def test_all_is_given_back_before_memory_is_called_short(gpu, cupy, ask):
    backend = select_backend("cuda")
    reference = lend_for_a_copy(backend.runtime, cupy.zeros(HALF, np.uint8))[0]
    assert reference() is not None
    ask(backend)
    assert reference() is None


def test_a_job_that_does_not_fit_leaves_no_idle_memory_behind(gpu):
    backend = select_backend("cuda")
    backend.empty(HALF, np.uint8)
    with pytest.raises(MemoryError, match="does not fit"):
        backend.require_memory(3 * HALF, "")
    assert gpu.card().free_bytes == 2 * HALF


def test_the_pool_is_given_back_on_request():
    with emulated_cuda(devices=3) as gpu:
        boosters = [fit({"device": device}, (X, Y), 1) for device in ("cuda:1", "cuda:2")]
        assert gpu.live_bytes == 0 and all(card.pooled_bytes for card in gpu.cards[1:])
        gb.release_gpu_memory()
        assert [card.pooled_bytes for card in gpu.cards] == [0, 0, 0]
        assert gpu.open_cards == [1, 2]
        assert boosters[0].predict(X).tolist() == boosters[1].predict(X).tolist()


def test_releasing_with_no_gpu_in_use_imports_no_cupy():
    program = "import sys, gpuboost; gpuboost.release_gpu_memory(); sys.exit('cupy' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", program]) == 0
