"""Training in threads, in forked children and many times over."""

import gc
import multiprocessing
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuboost as gb
from emulator import emulated_cuda
from tests.problems import fit, regression

LARGE = regression(30_000)  # Enough rows to wake the worker threads.


def train_and_predict(seed, dtrain=LARGE):
    booster = fit({"nthread": 2, "subsample": 0.8, "seed": seed}, dtrain, 3)
    return booster.save_raw(), booster.predict(LARGE[0]).tobytes()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_trains_and_predicts():
    expected = train_and_predict(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(train_and_predict, [0]).get(timeout=120) == expected


def test_threads_share_a_dmatrix_and_a_booster():
    expected, dtrain = list(map(train_and_predict, range(4))), gb.DMatrix(*LARGE)
    booster = gb.Booster({"device": "cpu"}, model_file=expected[0][0])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train_and_predict, range(4), [dtrain] * 4)) == expected
        assert {x.tobytes() for x in pool.map(booster.predict, [LARGE[0]] * 8)} == {expected[0][1]}


def test_a_gpu_model_opens_where_there_is_no_gpu():
    features, labels = regression(100)
    with emulated_cuda():
        booster = fit({"device": "cuda"}, (features, labels), 2)
        cupy = sys.modules["cupy"]
        from_host, from_device = booster.predict(features), booster.predict(cupy.asarray(features))
        assert isinstance(from_host, np.ndarray)
        assert (from_device.get() == from_host).all()
        pickled, saved = pickle.dumps(booster), booster.save_raw()
    for opened in (pickle.loads(pickled), gb.Booster(model_file=saved)):
        assert (opened.predict(features) == from_host).all()


@pytest.fixture
def no_cycle_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_each_fit_returns_its_device_memory(no_cycle_collector):
    dtrain, kept, live = gb.DMatrix(*regression(300)), [], []
    arguments = {"evals": [(gb.DMatrix(*regression(100)), "valid")], "early_stopping_rounds": 5}
    with emulated_cuda() as gpu:
        for _ in range(3):
            kept.append(fit({"device": "cuda"}, dtrain, 1, **arguments))
            live.append(gpu.live_bytes)
        assert live == [live[0]] * 3 and gpu.peak_bytes > live[0]
        del dtrain, arguments
        assert gpu.live_bytes == 0


def test_a_booster_does_not_keep_its_training_data(no_cycle_collector):
    dtrain = gb.DMatrix(*regression(100))
    booster, reference = fit({}, dtrain), weakref.ref(dtrain)
    del dtrain
    assert reference() is None
    assert booster.num_boosted_rounds() == 5


def test_data_too_large_for_the_card_is_explained():
    dtrain = gb.DMatrix(*regression(100_000))
    with (
        emulated_cuda(memory_bytes=2**20),
        pytest.raises(MemoryError, match=r"bytes needed.*bytes free.*cpu"),
    ):
        fit({"device": "cuda"}, dtrain)
