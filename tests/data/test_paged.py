import errno
import gc
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cpu import histogram as cpu_histogram
from gpuboost.data.paging import batches as batches_module
from gpuboost.data.paging import paged as paged_module
from gpuboost.data.paging.page_files import PageFiles
from gpuboost.tree.finders import histogram as finder_module
from tests.reference_cuts import assert_same_cuts, awkward_columns, bin_matrix

PARAMS = {"max_depth": 4, "subsample": 0.7, "seed": 3, "max_bin": 32}
STOPS = [0, 1, 500, 500, 900, 1400]


def table():
    """Missing values, weights of 0, a wide categorical, and a level only in the last rows."""
    rng, n = np.random.default_rng(0), STOPS[-1]
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    frame["colour"] = np.where(np.arange(n) > 1300, "amber", rng.choice(["red", "teal"], n))
    frame["shop"] = [f"s{number}" for number in rng.integers(0, 400, n)]
    y = frame.a * frame.b + 3 * (frame.colour == "amber") + rng.normal(size=n)
    frame.loc[rng.random(n) < 0.2, "a"] = np.nan
    return {"data": frame, "label": y.to_numpy(), "weight": rng.random(n) * (rng.random(n) < 0.9)}


def in_batches(arguments, stops=STOPS):
    runs = list(map(slice, stops, stops[1:]))
    return lambda: ({name: whole[run] for name, whole in arguments.items()} for run in runs)


def numbers(n_rows=2000):
    X = np.random.default_rng(1).integers(0, 50, (n_rows, 4)).astype(np.float32)
    X[:, 0] = np.arange(n_rows) > 100
    return X, X[:, 1] - X[:, 2]


def pairs(X, y):
    return lambda: zip(np.array_split(X, 4), np.array_split(y, 4), strict=True)


def fit(data, device="cpu", rounds=2, **params):
    return gb.train(PARAMS | {"device": device} | params, data, rounds)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(("n_pages", "read_ahead"), [(1, True), (7, True), (7, False)])
def test_pages_give_the_model_of_the_whole_table(device, tmp_path, n_pages, read_ahead):
    whole, page_rows = table(), STOPS[-1] // n_pages
    paged = gb.PagedDMatrix(
        in_batches(whole),
        [tmp_path / "one", tmp_path / "two"],
        page_rows=page_rows,
        memory_budget=6 * 8 * page_rows,
        read_ahead=read_ahead,
    )
    booster, expected = fit(paged, device, 3), fit(gb.DMatrix(**whole), "cpu", 3)
    assert booster.save_raw() == expected.save_raw()
    assert paged.cache_info().n_pages == n_pages
    assert len(files_in(tmp_path / "two")) == n_pages // 2
    np.testing.assert_array_equal(booster.predict(paged), expected.predict(whole["data"]))


@pytest.mark.parametrize("most_replays", [7, 1000])
@pytest.mark.parametrize(
    "params",
    [
        {"objective": "multi:softprob", "num_class": 3},
        {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 12},
        {"grow_policy": "symmetric", "colsample_bytree": 0.5},
    ],
)
def test_replayed_visits_find_each_page_in_any_buffer(tmp_path, monkeypatch, params, most_replays):
    """Some columns compress and some do not, and the last page is short."""
    monkeypatch.setattr(finder_module, "MOST_PAGE_REPLAYS", most_replays)
    X = np.random.default_rng(3).normal(size=(2000, 20))
    X[:, [2, 3, 9, 19]] = X[:, [2, 3, 9, 19]] > 1.5
    y = np.digitize(X[:, 0] * X[:, 18] + 2 * X[:, 9], [-0.3, 0.5])
    paged = gb.PagedDMatrix(pairs(X, y), tmp_path, page_rows=450, memory_budget=3 * 20 * 450)
    models = [fit(data, "cpu", 5, **params).save_raw() for data in (paged, gb.DMatrix(X, y))]
    assert models[0] == models[1]
    assert 0.8 < paged.cache_info().stored_bytes / paged.cache_info().page_bytes < 0.95


@pytest.mark.parametrize(("max_depth", "n_shards"), [(3, 4), (10, 2), (11, 1)])
def test_a_deep_trees_ranges_do_not_outgrow_a_pages_rows(
    tmp_path, monkeypatch, max_depth, n_shards
):
    made, make = [], cpu_histogram.Lists
    monkeypatch.setattr(cpu_histogram, "WORTH_A_THREAD", 1)
    monkeypatch.setattr(cpu_histogram, "Lists", lambda *parts: made.append(parts) or make(*parts))
    X, y = numbers(12_000)
    paged = gb.PagedDMatrix(pairs(X, y), tmp_path, page_rows=9000)
    model = fit(paged, "cpu", 1, max_depth=max_depth, nthread=4).save_raw()
    assert [make(*parts).n_shards for parts in made] == [n_shards] * 2
    assert model == fit(gb.DMatrix(X, y), "cpu", 1, max_depth=max_depth).save_raw()


def test_early_stopping_and_resuming_match_the_whole_table(tmp_path):
    whole = table()
    held_out = {name: part[::3] for name, part in whole.items()}
    held_out["label"] = held_out["label"][::-1]
    models = []
    for make in (
        lambda arguments: gb.DMatrix(**arguments),
        lambda arguments: gb.PagedDMatrix(in_batches(arguments), tmp_path, page_rows=200),
    ):
        params, data, evals = PARAMS | {"device": "cpu"}, make(whole), [(make(held_out), "test")]
        stopped = gb.train(
            params, data, 30, evals=evals, early_stopping_rounds=2, verbose_eval=False
        )
        resumed = gb.train(params, data, 2, xgb_model=fit(data))
        assert stopped.num_boosted_rounds() < 30
        models.append((stopped.save_raw(), resumed.save_raw()))
    assert models[0] == models[1]


def test_a_query_may_run_on_into_the_next_batch(tmp_path):
    X, y = numbers(STOPS[-1])
    whole = {"data": X, "label": y > 10, "qid": np.arange(len(X)) // 30}
    paged = gb.PagedDMatrix(in_batches(whole), tmp_path, page_rows=300)
    models = [fit(data, objective="rank:ndcg").save_raw() for data in (paged, gb.DMatrix(**whole))]
    assert models[0] == models[1]


def test_a_thinned_sample_changes_no_bin_and_the_batches_are_read_four_times(tmp_path, monkeypatch):
    monkeypatch.setattr(batches_module, "SAMPLE_CELLS", 0)
    X, cpu, calls = awkward_columns(50_000, np.float32), select_backend("cpu"), []

    def batches():
        calls.append(1)
        return ({"data": part} for part in np.array_split(X, 7))

    paged, whole = gb.PagedDMatrix(batches, tmp_path, missing=7), gb.DMatrix(X, missing=7)
    bins, expected = paged.bins(cpu, paged.schema, 64), whole.bins(cpu, whole.schema, 64)
    assert_same_cuts(bins.cuts, expected.cuts)
    np.testing.assert_array_equal(bin_matrix(cpu, bins), bin_matrix(cpu, expected))
    paged.bins(cpu, paged.schema, 64)
    assert len(calls) == 4


def test_each_folder_has_its_reader_and_buffers_stay_within_the_budget(tmp_path, monkeypatch):
    load, readers, buffers = PageFiles.load, {}, {}

    def watched(files, index, buffer):
        readers.setdefault(index % 2, set()).add(threading.current_thread())
        buffers[buffer.ctypes.data] = buffer.base.nbytes
        load(files, index, buffer)

    monkeypatch.setattr(PageFiles, "load", watched)
    folders = [tmp_path / "one", tmp_path / "two"]
    paged = gb.PagedDMatrix(pairs(*numbers()), folders, memory_budget=2000)
    fit(paged)
    assert sum(buffers.values()) <= 2000
    assert len(readers[0]) == len(readers[1]) == 1
    assert len(readers[0] | readers[1] | {threading.current_thread()}) == 3
    info = paged.cache_info()
    assert info.page_bytes == 8000
    assert info.stored_bytes == sum(path.stat().st_size for path in files_in(tmp_path)) < 7000
    assert info.bytes_read > 4 * info.stored_bytes


def test_ample_pages_are_cut_smaller_and_some_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(paged_module, "AMPLE_PAGE_ROWS", 64)
    paged = gb.PagedDMatrix(pairs(*numbers()), tmp_path, memory_budget=2400, read_ahead=False)
    fit(paged, rounds=1)
    info = paged.cache_info()
    assert info.n_pages == 20  # The budget holds six: two take turns, and four are read only once.
    assert info.bytes_read / info.stored_bytes == pytest.approx((16 * 5 + 4) / 20, rel=0.05)


def test_pages_that_fit_the_budget_are_read_once(tmp_path):
    paged = gb.PagedDMatrix(pairs(*numbers()), tmp_path, page_rows=300)
    fit(paged)
    assert paged.cache_info().bytes_read == paged.cache_info().stored_bytes


def test_data_too_large_for_the_card_trains_from_host_memory(caplog):
    X = np.random.default_rng(2).normal(size=(20_000, 96)).astype(np.float32)
    data = gb.DMatrix(X, X[:, 0] * X[:, 95])
    with emulated_cuda(memory_bytes=5 * 2**20):
        streamed = fit(data, "cuda", 1, max_bin=8, max_depth=2).save_raw()
    assert "stream from host memory" in caplog.text
    assert streamed == fit(data, "cpu", 1, max_bin=8, max_depth=2).save_raw()


@pytest.mark.parametrize("ending", ["with", "collected", "forked"])
def test_cache_files_are_removed_and_no_others(tmp_path, ending):
    others = [tmp_path / "0.page", tmp_path / "gpuboost-other" / "0.page"]
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    paged = gb.PagedDMatrix(pairs(*numbers()), [tmp_path])
    fit(paged)
    fit(paged, max_bin=16)
    if ending == "forked":
        with pytest.MonkeyPatch.context() as child:
            child.setattr(os, "getpid", lambda: -1)
            paged.close()
    assert len(files_in(tmp_path)) == 3
    if ending == "forked":
        return
    if ending == "with":
        with paged:
            pass
    else:
        del paged
        gc.collect()
    assert sorted(tmp_path.rglob("*")) == sorted([*others, others[1].parent])
    assert [path.read_text() for path in others] == ["mine", "mine"]


def test_a_full_disk_is_named_and_leaves_no_files(tmp_path, monkeypatch):
    open_path = Path.open

    def fill_up(path, *arguments, **keywords):
        if path.name == "3.page":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_path(path, *arguments, **keywords)

    paged = gb.PagedDMatrix(pairs(*numbers()), tmp_path, page_rows=300)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", fill_up)
        with pytest.raises(OSError, match=r"No space left.*4 bytes a row.*cache_dirs") as caught:
            fit(paged)
    assert caught.value.errno == errno.ENOSPC
    assert not list(tmp_path.iterdir())
    assert fit(paged).save_raw() == fit(gb.DMatrix(*numbers())).save_raw()


@pytest.mark.parametrize("budget", [2400, 10**6])
@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:]),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\xff"),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.with_name("1.page").read_bytes()),
        Path.unlink,
    ],
)
def test_a_damaged_page_is_named(tmp_path, damage, budget):
    paged = gb.PagedDMatrix(pairs(*numbers()), tmp_path, page_rows=300, memory_budget=budget)
    fit(paged)
    damage(next(tmp_path.glob("*/4.page")))
    with pytest.raises(OSError, match=r"4\.page is damaged or gone"):
        fit(paged)


@pytest.mark.parametrize("good_passes", [1, 2])
@pytest.mark.parametrize(
    "change",
    [
        lambda parts: parts[::-1],
        lambda parts: parts[:-1],
        lambda parts: [*parts, parts[0]],
        lambda parts: [(X, y + 1) for X, y in parts],
        lambda parts: [(np.nextafter(X, 99), y) for X, y in parts],
        lambda parts: [],
    ],
)
def test_batches_that_change_between_passes_are_refused(tmp_path, change, good_passes):
    parts, passes = list(pairs(*numbers())()), iter(range(9))
    paged = gb.PagedDMatrix(
        lambda: parts if next(passes) < good_passes else change(parts), tmp_path
    )
    with pytest.raises(ValueError, match="changed between passes"):
        fit(paged)
    assert not files_in(tmp_path)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"tree_method": "approx"}, "approx"),
        ({"tree_method": "exact", "subsample": 1}, "memory"),
        ({"booster": "gblinear"}, "memory"),
    ],
)
def test_methods_that_need_all_rows_in_memory_say_so(tmp_path, params, message):
    with pytest.raises(ValueError, match=message):
        gb.train(params, gb.PagedDMatrix(pairs(*numbers()), tmp_path), 1)


X, Y = numbers(8)


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([(X, Y)], {}, "must be a function"),
        (list, {}, "no rows"),
        (lambda: [X], {}, r"batch 0 must be a pair \(X, y\)"),
        (lambda: [(X, Y), (X, Y * np.nan)], {}, "in batch 1, label is nan in row 0"),
        (lambda: [(X, Y), (X[:, :2], Y)], {}, "4 features and another has 2"),
        (lambda: [(X, Y), {"data": X}], {}, "batch 1 has features alone, but the first has label"),
        (lambda: [{"data": X, "weight": 0 * Y}], {}, "weight is zero in every row"),
        (lambda: [(X, Y)], {"memory_budget": "1GB"}, "memory_budget must be a positive whole"),
        (lambda: [(X, Y)], {"memory_budget": 4}, "raise memory_budget"),
        (lambda: [(X, Y)], {"cache_dirs": []}, "one or more folders"),
        (lambda: [(X, Y)], {"cache_dirs": [__file__]}, "is a file"),
    ],
)
def test_bad_arguments_are_named(batches, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(gb.PagedDMatrix(batches, **options))


def test_many_columns_and_outlying_gradients_give_the_same_model(tmp_path):
    features = np.random.default_rng(4).normal(size=(3000, 19))
    labels = features[:, 5] * features[:, 18] + 1e7 * (np.arange(3000) % 1000 == 0)
    paged = gb.PagedDMatrix(pairs(features, labels), tmp_path, page_rows=700)
    assert fit(paged).save_raw() == fit(gb.DMatrix(features, labels)).save_raw()


class Quarters(gb.DataIter):
    """Written as for XGBoost."""

    def __init__(self, cache_prefix=None, result=True):
        self.parts, self.position, self.result = list(pairs(*numbers())()), 0, result
        super().__init__(cache_prefix=cache_prefix)

    def next(self, input_data):
        if self.position == len(self.parts):
            return False
        input_data(data=self.parts[self.position][0], label=self.parts[self.position][1])
        self.position += 1
        return self.result

    def reset(self):
        self.position = 0


@pytest.mark.parametrize("name", ["DMatrix", "QuantileDMatrix", "ExtMemQuantileDMatrix"])
def test_a_data_iterator_gives_the_model_of_all_its_rows(name, tmp_path):
    with getattr(gb, name)(Quarters(tmp_path / "cache"), enable_categorical=False) as paged:
        assert fit(paged).save_raw() == fit(gb.DMatrix(*numbers())).save_raw()
        assert any(tmp_path.iterdir())


def test_a_data_iterator_that_forgets_its_result_loses_no_rows():
    with pytest.raises(ValueError, match="must return True"):
        gb.DMatrix(Quarters(result=None))
