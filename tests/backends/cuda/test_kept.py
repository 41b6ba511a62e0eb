"""Bins, features and trees stay on the card between calls, are never stale, and give way."""

import copy
import gc
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cuda.process import on_card_of
from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.cuda.shap import CudaShap
from gpuboost.backends.queue import Replay
from gpuboost.data import transfer
from tests.problems import assert_same_on_cuda, fit, regression

X, Y = regression(200)
CUDA, SIZE = {"device": "cuda", "max_depth": 2, "max_bin": 16}, 1 << 18


class Owner:
    pass


@pytest.fixture
def gpu():
    gc.disable()  # Memory must come back without the collector.
    try:
        with emulated_cuda(devices=2) as machine:
            yield machine
    finally:
        gc.enable()


@pytest.fixture
def small_gpu():
    with emulated_cuda(memory_bytes=4 * SIZE) as machine:
        yield machine


def uploaded(gpu, work):
    before = gpu.bytes_to_device
    work()
    return gpu.bytes_to_device - before


def in_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def keep(runtime, owner, n_bytes=SIZE, key=None):
    return runtime.kept(owner, "", key, lambda: (runtime.upload(np.ones(n_bytes, np.uint8)),))[0]


@pytest.mark.parametrize(
    "params", [{}, {"tree_method": "exact"}, {"tree_method": "approx"}, {"booster": "gblinear"}]
)
def test_a_second_fit_uploads_no_features(gpu, params):
    params = params | ({"device": "cuda"} if "booster" in params else CUDA)
    dtrain, dvalid, models = gb.DMatrix(X, Y), gb.DMatrix(X[::-1], Y), []

    def train():
        models.append(gb.train(params, dtrain, 1, evals=[(dvalid, "")], verbose_eval=False))

    first, second = uploaded(gpu, train), uploaded(gpu, train)
    assert first - second >= 2 * X.nbytes and second < X.nbytes
    assert uploaded(gpu, lambda: in_a_thread(train)) == second
    assert len({bytes(model.save_raw()) for model in models}) == 1
    dtrain = dvalid = None
    assert gpu.live_bytes == 0


@pytest.mark.parametrize("how", [{}, {"pred_leaf": True}, {"pred_contribs": True}])
def test_a_second_prediction_uploads_no_trees(gpu, how):
    booster, rows = fit({"max_depth": 5}, (X, Y), 4), X[:20]
    expected = booster.predict(rows, **how)
    booster.set_param({"device": "cuda"})
    assert uploaded(gpu, lambda: booster.predict(rows, **how)) > rows.nbytes + 2000
    assert uploaded(gpu, lambda: booster.predict(rows, **how)) < rows.nbytes + 400
    assert (booster.predict(rows, **how) == expected).all()
    booster = None
    assert gpu.live_bytes == 0


def test_a_fit_follows_every_change_to_its_data(gpu):
    values = np.column_stack([X, np.digitize(Y, [-2, -1, 0, 1, 2]) * 7 % 6])
    dtrain, seen = gb.DMatrix(values, Y), set()

    def check(data=dtrain, params=CUDA, **arguments):
        assert_same_on_cuda(params, data, 1, evals=[(dtrain.slice([0, 1]), "")], **arguments)
        seen.add(bytes(fit(params | {"device": "cpu"}, data, 1, **arguments).save_raw()))

    check()
    check(params=CUDA | {"max_bin": 4})
    check(dtrain.slice(range(100)))
    other = copy.copy(dtrain)
    other.set_weight(np.arange(200.0))
    check(other)
    dtrain.set_weight(np.arange(200.0)[::-1])
    check()
    dtrain.feature_types = [*"qqqqqc"]
    check()
    fewer_levels = fit({}, dtrain.slice(np.flatnonzero(values[:, 5] > 2)), 1)
    check(xgb_model=fewer_levels)
    assert len(seen) == 7


def test_a_prediction_follows_every_change_to_its_model_and_rows(gpu):
    rows, dtrain, seen = X[:20].copy(), gb.DMatrix(X, Y), set()
    booster, data = fit({}, dtrain, 2), gb.DMatrix(rows, Y[:20])

    def check(model=booster, **arguments):
        found = []
        for device in ("cpu", "cuda"):
            model.set_param({"device": device})
            kinds = {}, {"pred_contribs": True}
            found.append([model.predict(data, **kind, **arguments).tobytes() for kind in kinds])
        assert found[0] == found[1]
        seen.add(found[0][0])
        model.set_param({"device": "cpu"})

    check()
    check(iteration_range=(0, 1))
    check(booster[1:])
    booster.update(dtrain, 2)
    check()
    check(fit({"process_type": "update", "updater": "refresh"}, (X, -Y), 3, xgb_model=booster))
    booster.load_model(fit({}, (X, Y**2), 2).save_raw())
    check()
    fit(CUDA, dtrain, 1, evals=[(data, "")])
    rows[:] = X[20:40]
    check()
    assert len(seen) == 7


def test_copies_and_other_cards_get_their_own(gpu):
    dtrain = gb.DMatrix(X, Y)
    booster = fit(CUDA | {"device": "cuda:0"}, dtrain, 1)
    expected, on_first = booster.predict(X), gpu.live_bytes
    for clone in (copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))):
        assert (clone(booster).predict(clone(dtrain)) == expected).all()
    other = fit(CUDA | {"device": "cuda:1"}, dtrain, 1)
    assert (other.predict(X) == expected).all()
    assert gpu.live_bytes == 2 * on_first and gpu.cards[1].live_bytes == on_first
    gb.release_gpu_memory()
    assert gpu.live_bytes == 0
    assert (fit(CUDA, dtrain, 1).predict(X) == booster.predict(X)).all()


def test_only_idle_arrays_count_as_free_and_are_given_up(small_gpu):
    runtime, owner = Runtime(0), Owner()
    view = keep(runtime, owner)[1:]
    runtime.release()
    assert runtime.free_bytes() == 3 * SIZE
    assert uploaded(small_gpu, lambda: keep(runtime, owner)) == 0
    del view
    assert runtime.free_bytes() == 4 * SIZE and small_gpu.live_bytes == SIZE
    runtime.empty(4 * SIZE, np.uint8)
    assert uploaded(small_gpu, lambda: keep(runtime, owner)) == SIZE


def test_cupys_own_operations_get_room_too(small_gpu):
    cupy, owner = sys.modules["cupy"], Owner()
    keep(Runtime(0), owner, 3 * SIZE)
    small = cupy.zeros(SIZE // 4, np.uint8)
    assert on_card_of(small, lambda: small.astype(np.float64)).nbytes == 2 * SIZE


def test_idle_arrays_do_not_fill_the_card_and_a_new_key_replaces_the_old(small_gpu):
    runtime, owners = Runtime(0), [Owner() for _ in range(16)]
    for key in range(3):
        keep(runtime, owners[0], SIZE // 2, key)
    assert small_gpu.peak_bytes == SIZE // 2
    for owner in owners:
        keep(runtime, owner, SIZE // 2)
    assert small_gpu.peak_bytes == 2 * SIZE + SIZE // 2


def test_kept_bins_are_left_for_streaming_on_a_card_that_has_filled_up(caplog):
    dtrain = gb.DMatrix(np.tile(X > 0, (20, 20)).astype(np.float32), np.tile(Y, 20))
    params = CUDA | {"max_depth": 1, "max_bin": 3}
    with emulated_cuda(memory_bytes=2**23):
        expected, backend = fit(params, dtrain, 1).save_raw(), select_backend("cuda")
        _taken = backend.empty(2**23 - 1_200_000, np.uint8)
        assert fit(params, dtrain, 1).save_raw() == expected
    assert "stream from host memory" in caplog.text


def test_another_stream_reads_only_what_is_written_and_keeps_it_for_its_work(gpu):
    first, second, owner = Runtime(0), Runtime(0), Owner()
    keep(second, owner, 8)
    assert uploaded(gpu, lambda: keep(first, owner, 8)) == 8
    first.synchronize()
    result = second.empty(8, np.uint8)
    assert uploaded(gpu, lambda: second.copy_into(result, keep(second, owner, 8))) == 0
    owner = None
    first.synchronize()
    assert second.download(result).tolist() == [1] * 8


def test_work_that_finds_kept_arrays_is_not_replayed(gpu):
    runtime, owner, calls = Runtime(0), Owner(), []
    keep(runtime, owner, 8)
    replay = Replay(runtime.queue)
    for _ in range(3):
        replay.run(lambda: calls.append(keep(runtime, owner, 8)))
    assert len(calls) == 3


def test_threads_explain_vector_leaves_at_once(gpu, monkeypatch):
    """Each gives the edges one output's values after another, so they cannot share those."""
    params = CUDA | {"multi_strategy": "multi_output_tree", "device": "cpu"}
    model = gb.train(params, gb.DMatrix(X, np.c_[Y, -Y]), 1)
    model.set_param({"device": "cuda"})

    def explain():
        return model.predict(gb.DMatrix(X[:3]), pred_contribs=True).tobytes()

    def add_after_another_thread(*arguments):
        monkeypatch.undo()
        select_backend("cuda").runtime.synchronize()
        assert in_a_thread(explain) == expected
        CudaShap.add_credits(*arguments)

    expected = explain()
    monkeypatch.setattr(CudaShap, "add_credits", add_after_another_thread)
    assert explain() == expected


@pytest.mark.parametrize(
    ("params", "layout"),
    [
        ({"max_depth": 2}, np.ascontiguousarray),
        ({"max_depth": 2, "tree_method": "exact"}, np.asfortranarray),
        ({"booster": "gblinear"}, sparse.csr_matrix),
    ],
)
def test_a_fit_sees_a_column_that_was_rewritten_in_place_as_the_cpu_does(
    gpu, monkeypatch, params, layout
):
    monkeypatch.setattr(transfer, "SAMPLED_CELLS", 100)
    found = []
    for device in ("cpu", "cuda"):
        values = layout(X.copy())
        dtrain, dvalid = gb.DMatrix(values, Y), gb.DMatrix(values, Y)
        for _ in range(2):
            scores, own = {}, params | {"device": device}
            booster = fit(own, dtrain, 1, evals=[(dvalid, "")], evals_result=scores)
            found.append((booster.predict(X).tobytes(), scores))
            if sparse.issparse(values):
                values.data[values.indices == 1] *= -2
            else:
                values[:, :2] *= -2
    assert found[0] != found[1] and found[:2] == found[2:]


def test_an_estimator_keeps_only_its_trees(gpu):
    model = gb.GPUBoostRegressor(n_estimators=2, early_stopping_rounds=1, **CUDA)
    model.fit(X, Y, eval_set=[(X[::-1], Y)], verbose=False)
    assert gpu.live_bytes == 0
    model.predict(X)
    trees = gpu.live_bytes
    model.predict(np.tile(X, (2, 1)))
    assert 0 < gpu.live_bytes == trees < X.nbytes
    model = None
    assert gpu.live_bytes == 0
