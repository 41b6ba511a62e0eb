"""The global configuration behaves as XGBoost's, takes effect, and stays out of the model."""

import importlib.util
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuboost as gb
from gpuboost.backends import substitute_cpu
from gpuboost.backends.cpu.backend import CpuBackend
from tests.problems import fit, regression

X, Y = regression(100)


@pytest.fixture(params=["gpuboost", "xgboost"])
def library(request):
    library = pytest.importorskip(request.param)
    with library.config_context():
        yield library


def test_the_defaults_are_xgboosts():
    xgb = pytest.importorskip("xgboost")
    with ThreadPoolExecutor(1) as pool:  # A fit with `verbosity` changes XGBoost's on this thread.
        assert pool.submit(gb.get_config).result() == pool.submit(xgb.get_config).result()


def test_settings_are_kept_and_blocks_restore_them(library):
    first = library.get_config()
    with library.config_context(verbosity=3, use_rmm=True):
        library.set_config(verbosity="2", use_rmm=None)
        changed = first | {"verbosity": 2, "use_rmm": True}
        with pytest.raises(ZeroDivisionError), library.config_context(verbosity=0):
            1 / library.get_config()["verbosity"]
        library.get_config().clear()
        assert library.get_config() == changed
    assert library.get_config() == first


def test_each_thread_has_its_own(library):
    library.set_config(verbosity=0)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(library.get_config).result()["verbosity"] == 1
        pool.submit(library.set_config, verbosity=3).result()
    assert library.get_config()["verbosity"] == 0


@pytest.mark.parametrize("bad", [{"verbose": 0}, {"verbosity": 7}])
def test_bad_settings_are_errors(library, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        library.set_config(**bad)


def test_an_error_changes_nothing():
    with pytest.raises(ValueError, match="Did you mean 'nthread'"):
        gb.set_config(verbosity=0, nthreads=1)
    assert gb.get_config()["verbosity"] == 1


def test_nthread_is_the_default_for_fits_and_predictions():
    counts = []

    def noted(nthread, comm):
        counts.append(nthread)
        return CpuBackend(nthread, comm)

    def threads_of(work):
        counts.clear()
        with gb.config_context(nthread=3), substitute_cpu(noted):
            work()
        return set(counts)

    booster = fit({}, (X, Y))
    assert threads_of(lambda: fit({}, (X, Y))) == {3}
    assert threads_of(lambda: fit({"nthread": 2}, (X, Y))) == {2}
    assert threads_of(lambda: booster.predict(gb.DMatrix(X))) == {3}
    assert threads_of(lambda: gb.cv({"device": "cpu"}, gb.DMatrix(X, Y), 1)) == {3}
    assert threads_of(lambda: gb.GPUBoostRegressor(n_estimators=1, device="cpu").fit(X, Y)) == {3}


def test_verbosity_is_the_default_for_fits():
    stuck = {"min_child_weight": 1000}
    with gb.config_context(verbosity=0):
        with warnings.catch_warnings(action="error"):
            fit(stuck, (X, Y))
        with pytest.warns(UserWarning, match="No tree could split"):
            fit(stuck | {"verbosity": 1}, (X, Y))
    with pytest.warns(UserWarning, match="No tree could split"):
        fit(stuck, (X, Y))


def test_nothing_of_it_is_saved():
    def saved():
        booster = fit({}, (X, Y))
        estimator = gb.GPUBoostRegressor(n_estimators=2, device="cpu").fit(X, Y)
        raw = booster.save_raw(), estimator.get_booster().save_raw()
        return raw, pickle.dumps(booster), pickle.dumps(estimator)

    plain = saved()
    with gb.config_context(verbosity=0, nthread=3):
        assert saved() == plain


def test_build_info_has_the_flags_that_scripts_read():
    info, peer = gb.build_info(), pytest.importorskip("xgboost").build_info()
    assert {key for key in peer if key.startswith("USE_")} <= set(info)
    assert info["USE_CUDA"] is (importlib.util.find_spec("cupy") is not None)
