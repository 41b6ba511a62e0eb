"""Training on a real cluster of three worker processes on loopback gives one process's bytes."""

import contextlib
import gc
import itertools
import os
import signal
import tempfile
import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

pytest.importorskip("distributed")

import dask.array as da
import dask.dataframe as dd
import psutil
from distributed import Client, get_worker

import gpuboost as gb
from emulator import emulated_cuda
from emulator.standins.nccl import BROKEN
from gpuboost import dask as gbd
from gpuboost.backends.cpu import histogram
from gpuboost.backends.cpu.packing import add_packed, most_words, pack
from gpuboost.backends.cuda import nccl
from gpuboost.dask.cards import Offer, assign
from gpuboost.data.schema import Schema
from tests.sample_models import booster_of, vector_stump

N = 900
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, 4))
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + RANDOM.normal(size=N)
X[RANDOM.random(X.shape) < 0.1] = np.nan
Y = (SIGNAL > 0) * 1.0
WEIGHTS = RANDOM.integers(0, 4, N) / 2
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(
    town=np.where(np.arange(N) // 50 == 17, "only at the end", RANDOM.choice(list("uvwxyz"), N))
)
ENDS = [0, 310, 310, 330, 700, 850, N]  # Uneven, and one partition is empty.
PARAMS = {"objective": "binary:logistic", "max_depth": 3, "subsample": 0.7, "device": "cpu"}
VECTOR = {"multi_strategy": "multi_output_tree", "objective": "multi:softprob", "num_class": 3}
CLUSTER = {
    "n_workers": 3,
    "threads_per_worker": 1,
    "dashboard_address": "127.0.0.1:0",  # Dask serves HTTP even with None here.
    "worker_dashboard_address": "127.0.0.1:0",
    "silence_logs": 50,
}


def spread(client, data, n_workers=3, ends=ENDS, shift=0):
    """A Dask collection whose partitions are dealt round the workers."""
    workers = sorted(client.nthreads())
    pieces = [data[start:stop] for start, stop in itertools.pairwise(ends)]
    futures = [
        client.scatter([piece], workers=[workers[(index + shift) % n_workers]], hash=False)[0]
        for index, piece in enumerate(pieces)
    ]
    if hasattr(data, "iloc"):
        return dd.from_delayed(futures, meta=data[:0], verify_meta=False)
    return da.concatenate(
        [da.from_delayed(f, p.shape, p.dtype) for f, p in zip(futures, pieces, strict=True)]
    )


def matrices(client, n_workers=3, **fields):
    """The same rows as a DMatrix and as a DaskDMatrix."""
    collections = {name: spread(client, data, n_workers) for name, data in fields.items()}
    distributed = gbd.DaskDMatrix(client, **collections)
    assert len(distributed._locate(client)) == n_workers
    return gb.DMatrix(**fields), distributed


def assert_same_fit(client, params, training, held_out=None, rounds=4, **options):
    held_out, history = held_out or training, {}
    options["verbose_eval"] = False
    alone = gb.train(
        params | {"device": "cpu"},
        training[0],
        rounds,
        [(held_out[0], "valid")],
        evals_result=history,
        **options,
    )
    output = gbd.train(
        client, params, training[1], rounds, evals=[(held_out[1], "valid")], **options
    )
    assert output["history"] == history
    assert output["booster"].save_raw() == alone.save_raw()
    return output["booster"]


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_the_same_bytes_on_any_number_of_workers(client, n_workers):
    training = matrices(client, n_workers, data=FRAME, label=Y, weight=WEIGHTS)
    noisy = np.where(np.arange(N) % 4, Y, 1 - Y)
    held_out = matrices(client, 4 - n_workers, data=FRAME, label=noisy)  # Some lack one set.
    params = PARAMS | {"eval_metric": ["auc", "aucpr", "logloss"], "eta": 0.8}
    booster = assert_same_fit(client, params, training, held_out, 40, early_stopping_rounds=2)
    assert booster.num_boosted_rounds() < 40
    assert "only at the end" in booster._model.schema.categories[4]


def test_workers_agree_on_calendar_parts(client):
    times = pd.date_range("2024-01-01", periods=N)
    times = times.where(np.arange(N) < 850, times + pd.Timedelta(hours=9))  # On one worker alone.
    table = FRAME.assign(text=times.strftime("%Y-%m-%d"), local=times.tz_localize("Asia/Tokyo"))
    training = matrices(client, data=table, label=1.0 * (times.day_of_week > 4))
    booster = assert_same_fit(client, PARAMS | {"calendar_parts": True}, training)
    assert [len(date.parts) for date in booster._model.schema.calendar] == [4, 5]
    found = gbd.predict(client, booster, spread(client, table), pred_contribs=True).compute()
    np.testing.assert_array_equal(found, booster.predict(table, pred_contribs=True))


@pytest.mark.parametrize(
    "params",
    [
        {"grow_policy": "lossguide", "max_leaves": 6, "colsample_bynode": 0.5, "max_bin": 16},
        {"grow_policy": "lossguide", "max_leaves": 20, "max_depth": 0, "max_bin": 16},
        {"tree_method": "approx", "sampling_method": "gradient_based", "max_bin": 16},
        {"objective": "reg:absoluteerror", "rate_drop": 0.3},
        {"objective": "multi:softprob", "num_class": 3, "eval_metric": ["auc", "merror"]},
        {"booster": "gblinear"},
        {"booster": "adaboost", "objective": "multi:softprob", "num_class": 3, "subsample": 1},
        VECTOR,
        VECTOR | {"sketch_size": 2, "num_parallel_tree": 2, "sampling_method": "gradient_based"},
    ],
    ids=[
        *("lossguide", "guessed leaves", "approx", "refit", "classes"),
        *("linear", "adaboost", "vector", "sketch"),
    ],
)
def test_other_learners(client, params):
    labels = np.digitize(SIGNAL, [-1, 1]) if "num_class" in params else Y
    assert_same_fit(client, PARAMS | params, matrices(client, data=X, label=labels))


def test_workers_lay_out_features_alike_though_only_some_have_room_for_copies(client):
    def set_spare_bytes(n_bytes):
        histogram.MOST_SPARE_BYTES = n_bytes

    params = PARAMS | {"colsample_bytree": 0.75, "num_parallel_tree": 2, "nthread": 2}
    client.run(set_spare_bytes, N // 2)  # The copies take 2 bytes more for each of a worker's rows.
    try:
        assert_same_fit(client, params, matrices(client, data=X, label=Y))
    finally:
        client.run(set_spare_bytes, histogram.MOST_SPARE_BYTES)


def test_symmetric_trees(client):
    params = PARAMS | {"grow_policy": "symmetric", "max_depth": 5, "random_thresholds": 8}
    assert_same_fit(client, params, matrices(client, data=X, label=Y))


@pytest.mark.parametrize("pairs", ["topk", "mean"])
def test_a_query_that_straddles_partitions_stays_whole(client, pairs):
    training = matrices(client, data=X, label=Y, qid=np.arange(N) // 37)
    params = PARAMS | {"objective": "rank:ndcg", "lambdarank_pair_method": pairs}
    assert_same_fit(client, params, training)


def test_queries_may_be_scattered_within_a_partition(client):
    qid = 10 * np.searchsorted(ENDS, np.arange(N), "right") + np.arange(N) % 7
    training = matrices(client, data=X, label=Y, qid=qid, weight=qid % 3 / 2)
    booster = assert_same_fit(client, PARAMS | {"objective": "rank:ndcg"}, training)
    np.testing.assert_array_equal(gbd.predict(client, booster, training[1]), booster.predict(X))


def test_arrays_and_frames_mix_and_their_partitions_need_not_line_up(client):
    distributed = gbd.DaskDMatrix(
        client,
        spread(client, FRAME),
        spread(client, Y, ends=[0, 5, 500, N], shift=1),
        weight=dd.from_pandas(pd.Series(WEIGHTS), 4),
        base_margin=da.from_array(SIGNAL / 9, 100),
    )
    assert (distributed.num_row(), distributed.num_col()) == FRAME.shape
    local = gb.DMatrix(FRAME, Y, weight=WEIGHTS, base_margin=SIGNAL / 9)
    assert_same_fit(client, PARAMS, (local, distributed))


def test_predictions_are_those_of_one_process(client):
    booster = gb.train(PARAMS, gb.DMatrix(FRAME, Y), 3)
    frame = FRAME.set_axis(np.arange(N) + 7)
    lazy = gbd.predict(client, {"booster": booster}, spread(client, frame))
    gc.collect()  # The result alone must keep the partitions alive.
    series = lazy.compute()
    np.testing.assert_array_equal(series, booster.predict(FRAME))
    assert series.index.equals(frame.index)

    booster = gb.train(PARAMS, gb.DMatrix(X, Y), 3)
    local, distributed = matrices(client, data=X, base_margin=SIGNAL)
    np.testing.assert_array_equal(gbd.predict(None, booster, distributed), booster.predict(local))
    leaves = gbd.predict(client, booster, da.from_array(X, (400, 2)), pred_leaf=True)
    assert leaves.shape == (N, 3)
    np.testing.assert_array_equal(leaves, booster.predict(X, pred_leaf=True))
    margins = gbd.inplace_predict(
        client, booster, spread(client, X), predict_type="margin", base_margin=da.from_array(SIGNAL)
    )
    np.testing.assert_array_equal(margins, booster.predict(local, output_margin=True))


@pytest.mark.parametrize("kind", ["output_margin", "pred_leaf", "pred_contribs"])
def test_vector_trees_predict_as_in_one_process(client, kind):
    trees = [vector_stump([1, 2, index], [-1, index, 5], feature=index) for index in range(4)]
    booster = booster_of(trees, Schema(4), base=(0.5, 1.5, 2.5))
    found = gbd.predict(client, booster, spread(client, X), **{kind: True})
    np.testing.assert_array_equal(found, booster.predict(X, **{kind: True}), strict=True)


def test_a_quantile_matrix_sets_the_bins_and_train_takes_evals_by_position(client):
    data = gbd.DaskQuantileDMatrix(client, spread(client, X), spread(client, Y), max_bin=4)
    output = gbd.train(client, PARAMS, data, 2, [(data, "all")], None, 5, None, False)
    alone = gb.train(PARAMS | {"max_bin": 4}, gb.DMatrix(X, Y), 2)
    assert output["booster"].get_dump() == alone.get_dump()
    assert output["booster"].best_iteration == 1


def test_the_clients_configuration_reaches_the_workers(client):
    def verbosity(predictions, data):
        return "verbosity", gb.get_config()["verbosity"]

    data = matrices(client, data=X, label=Y)[1]
    with gb.config_context(verbosity=0):
        output = gbd.train(client, PARAMS, data, 1, [(data, "all")], custom_metric=verbosity)
    assert output["history"]["all"]["verbosity"] == [0]


def test_a_failed_checkpoint_brings_the_rounds_to_the_client(client, tmp_path):
    (tmp_path / "model_2.json").mkdir()
    saver = gb.callback.TrainingCheckPoint(tmp_path, interval=2)
    model = gbd.DaskGPUBoostRegressor(n_estimators=5, callbacks=[saver], device="cpu")
    with pytest.raises(OSError, match=r"model_2\.json") as caught:
        model.fit(spread(client, X), spread(client, Y))
    alone = gb.GPUBoostRegressor(n_estimators=3, device="cpu").fit(X, Y)
    assert caught.value.booster.save_raw() == alone.get_booster().save_raw()
    saver.directory = tmp_path / "file" / "folder"
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write checkpoints"):
        model.fit(spread(client, X), spread(client, Y))


def listening_ports():
    return {c.laddr.port for c in psutil.Process().net_connections() if c.status == "LISTEN"}


def test_no_port_is_opened_and_one_workers_callback_stops_all(client, capsys):
    before = client.run(listening_ports)
    first = min(before)

    class Inspect(gb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert listening_ports() == before[get_worker().address] != set()
            return epoch == 1 and get_worker().address == first

    training = matrices(client, data=X, label=Y)[1]
    output = gbd.train(client, PARAMS, training, 5, evals=[(training, "a")], callbacks=[Inspect()])
    assert output["booster"].num_boosted_rounds() == 2
    assert capsys.readouterr().out.count("a-logloss:") == 2


@pytest.mark.parametrize(
    ("params", "labels", "message"),
    [
        ({"tree_method": "exact"}, Y, "exact.*workers"),
        ({"objective": "survival:cox"}, Y, "cox.*workers"),
        ({"eval_metric": "ndcg"}, Y, "workers without qid"),
        ({}, np.where(np.arange(N) == 320, 2, Y), "label is 2.0"),
        ({}, np.where(np.arange(N) == 320, np.nan, Y), "label is nan"),  # Only one worker sees it.
    ],
    ids=["exact", "cox", "ndcg", "range", "nan"],
)
def test_a_workers_error_reaches_the_caller(client, params, labels, message):
    training = gbd.DaskDMatrix(client, spread(client, X), spread(client, labels))
    with pytest.raises(ValueError, match=message):
        gbd.train(client, PARAMS | params, training, evals=[(training, "train")])


def test_sparse_rows_train_unless_too_few_cells_are_stored(client):
    def above(threshold):
        dense = np.where(threshold < X, X, 0)
        rows = spread(client, dense).map_blocks(scipy.sparse.csr_matrix)
        local = gb.DMatrix(scipy.sparse.csr_matrix(dense), Y)
        return local, gbd.DaskDMatrix(client, rows, spread(client, Y))

    assert_same_fit(client, PARAMS, above(0))
    with pytest.raises(ValueError, match=r"sparse.*workers"):
        gbd.train(client, PARAMS, above(2)[1])


def test_mistakes_in_the_arguments(client):
    rows = spread(client, X)
    with pytest.raises(TypeError, match="label must be a Dask array"):
        gbd.DaskDMatrix(client, rows, Y)
    with pytest.raises(ValueError, match="label has 5 rows, but data has 900"):
        gbd.DaskDMatrix(client, rows, da.ones(5))
    with pytest.raises(ValueError, match=r"qid returns to query 0.*one worker.*shuffle"):
        gbd.DaskDMatrix(client, rows, qid=spread(client, np.arange(N) // 350 % 2))
    with pytest.raises(TypeError, match="dtrain must be a DaskDMatrix"):
        gbd.train(client, {}, gb.DMatrix(X, Y))
    with pytest.raises(ValueError, match="weight is zero in every row"):
        gbd.train(client, {}, gbd.DaskDMatrix(client, rows, da.ones(N), weight=da.zeros(N)))
    with pytest.raises(ValueError, match="validation_fraction"):
        gbd.DaskGPUBoostRegressor(validation_fraction=0.1).fit(rows, da.ones(N))


def install_cards(folder, dask_worker):
    tempfile.tempdir = folder  # Where the stand-in for NCCL meets.
    dask_worker.cards = contextlib.ExitStack()
    dask_worker.machine = dask_worker.cards.enter_context(emulated_cuda(devices=2))


@pytest.fixture
def two_cards(client, tmp_path):
    """Every worker sees the same two emulated GPUs."""
    with emulated_cuda():  # Skips the test where the emulator cannot run.
        pass
    client.run(install_cards, str(tmp_path))
    yield
    client.run(lambda dask_worker: getattr(dask_worker, "cards", contextlib.ExitStack()).close())


def test_gpu_workers_take_a_card_each(client, two_cards):
    params = PARAMS | {"device": "cuda", "eval_metric": ["auc", "logloss"]}
    assert_same_fit(client, params, matrices(client, 2, data=FRAME, label=Y, weight=WEIGHTS))
    opened = client.run(lambda dask_worker: dask_worker.machine.open_cards)
    assert sorted(opened.values()) == [[], [0], [1]]
    with pytest.raises(RuntimeError, match="without a GPU of its own"):
        gbd.train(client, params, matrices(client, 3, data=X, label=Y)[1])


def wait_until_idle(client):
    deadline = time.monotonic() + 30
    while any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values()):
        assert time.monotonic() < deadline, "a survivor hangs"
        time.sleep(0.05)


def test_a_worker_that_fails_before_joining_nccl_frees_the_other(client, two_cards):
    training = matrices(client, 2, data=X, label=Y)[1]

    def spoil(dask_worker):
        def refuse(*arguments):
            time.sleep(1)  # The other is by then waiting in NCCL.
            raise MemoryError("no room for NCCL")

        dask_worker.cards.enter_context(mock.patch.object(nccl.Clique, "join", refuse))

    client.run(spoil, workers=[max(training._locate(client))])
    with pytest.raises(MemoryError, match="no room for NCCL"):
        gbd.train(client, PARAMS | {"device": "cuda"}, training)
    wait_until_idle(client)


def test_a_failure_of_nccls_own_network_ends_the_fit(client, two_cards, tmp_path):
    class Cut(gb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            for folder in tmp_path.glob("nccl-*") if epoch == 2 else ():
                (folder / BROKEN).touch()

    training = matrices(client, 2, data=X, label=Y)[1]
    with pytest.raises(gbd.WorkerLostError, match=r"NCCL failed.*network error"):
        gbd.train(client, PARAMS | {"device": "cuda"}, training, callbacks=[Cut()])
    wait_until_idle(client)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_killed_worker_is_an_error_and_the_checkpoint_resumes(client, device, request, tmp_path):
    if device == "cuda":
        request.getfixturevalue("two_cards")
    params = PARAMS | {"device": device}
    local, training = matrices(client, 2, data=FRAME, label=Y, weight=WEIGHTS)
    victim = list(training._locate(client))[1]

    class Kill(gb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 3 and get_worker().address == victim:
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    checkpoint = gb.callback.TrainingCheckPoint(tmp_path, interval=1)
    with pytest.raises(gbd.WorkerLostError, match=f"{victim} died.*xgb_model"):
        gbd.train(client, params, training, 6, callbacks=[Kill(), checkpoint])
    assert time.time() - (tmp_path / "killed").stat().st_mtime < 30

    client.wait_for_workers(3)
    wait_until_idle(client)
    last = max(tmp_path.glob("model_*.json"))
    training = matrices(client, 3, data=FRAME, label=Y, weight=WEIGHTS)[1]
    rest = 6 - gb.Booster(model_file=last).num_boosted_rounds()
    resumed = gbd.train(client, PARAMS, training, rest, xgb_model=last)["booster"]
    assert rest >= 3
    assert resumed.save_raw() == gb.train(PARAMS, local, 6).save_raw()


def test_workers_that_are_threads_of_one_process():
    with Client(processes=False, **CLUSTER) as client:
        assert_same_fit(client, PARAMS, matrices(client, data=X, label=Y))


def test_packing_keeps_every_value_and_shrinks_small_ones():
    extremes = [-(2**63), 2**63 - 1, 2**31, -(2**31) - 1, 2**32, -1]
    wide = np.concatenate([extremes, RANDOM.integers(-(2**62), 2**62, 506)])
    values = np.concatenate([np.zeros(512, np.int64), wide, [2**31 - 1, -(2**31), 0]])
    words, total = np.empty(most_words(len(values)), np.int32), np.zeros_like(values)
    assert pack(values, words) == 3 + 2 * 512 + 3
    add_packed(words, total)
    np.testing.assert_array_equal(total, values)


def test_cards_follow_each_workers_own_numbering():
    rotated = [Offer("a", {0: "x", 1: "y"}), Offer("a", {0: "y", 1: "x"}), Offer("b", {0: "x"})]
    assert assign(rotated) == [0, 0, 0]
    with pytest.raises(LookupError, match="on b, NCCL is missing"):
        assign([rotated[0], Offer("b", {}, "NCCL is missing")])


def test_columns_are_judged_over_all_workers_and_warnings_reach_the_client(client):
    rows = np.arange(N)
    frame = FRAME.assign(
        customer=[f"c{row}" for row in rows],
        shop=pd.Categorical(rows % 350),  # Two or three rows each, and on different workers.
        grade=pd.Categorical.from_codes(np.digitize(SIGNAL, [-1, 1]), [*"cab"], ordered=True),
        late=pd.array(np.where(rows >= 850, "yes", None), "string"),
        day=pd.Timestamp("2025-01-01") + pd.to_timedelta(Y + rows % 3, "D"),
    )
    params = PARAMS | {"monotone_constraints": {"grade": 1}}
    local, distributed = matrices(client, data=frame, label=Y, base_margin=rows / N)
    with pytest.warns(UserWarning, match="Nearly all values of feature 'customer'") as caught:
        booster = gbd.train(client, params, distributed, 2)["booster"]
    assert sum("customer" in str(warning.message) for warning in caught) == 1
    with pytest.warns(UserWarning, match="'customer'"):
        assert booster.save_raw() == gb.train(params, local, 2).save_raw()
    with (
        pytest.warns(UserWarning, match="'day' held dates"),
        pytest.warns(UserWarning, match="trained with a base_margin"),
    ):
        gbd.predict(client, booster, spread(client, frame.assign(day=1)))


def test_a_continued_fit_learns_a_category_that_one_worker_holds(client):
    first = gb.train(PARAMS, gb.DMatrix(FRAME[:800], Y[:800]), 2)
    local, distributed = matrices(client, data=FRAME, label=Y)
    booster = gbd.train(client, PARAMS, distributed, 2, xgb_model=first)["booster"]
    assert booster._model.schema.categorical[4][-1] == "only at the end"
    assert booster.save_raw() == gb.train(PARAMS, local, 2, xgb_model=first).save_raw()
