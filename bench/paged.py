"""Training from pages on disk: its time beside training in memory and XGBoost, and its memory.

Run it as `python -m bench.paged`. The large run needs 5 GB in --folder, and a few minutes.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import gpuboost as gb
from bench.data import Rows, Shape, held_out_loss, synthetic
from bench.measure import take_turns
from bench.report import Report, duration, megabytes

BATCH_ROWS = 250_000
WARM_UP_ROWS = 20_000
IN_MEMORY = "gpuboost, in memory"


def batches_of(rows: Rows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, len(rows.labels), BATCH_ROWS):
        yield rows.features[start : start + BATCH_ROWS], rows.labels[start : start + BATCH_ROWS]


def in_memory(params: dict[str, Any], rounds: int, rows: Rows) -> tuple[Any, Any]:
    return gb.train(params, gb.DMatrix(rows.features, rows.labels), rounds), None


def paged(
    params: dict[str, Any], rounds: int, rows: Rows, folder: Path, read_ahead: bool
) -> tuple[Any, Any]:
    options = {"memory_budget": rows.features.size // 4, "read_ahead": read_ahead}
    with gb.PagedDMatrix(lambda: batches_of(rows), [folder], **options) as data:
        return gb.train(params, data, rounds), data.cache_info()


def external_xgboost(
    params: dict[str, Any], rounds: int, rows: Rows, folder: Path
) -> tuple[Any, Any]:
    import xgboost

    class Batches(xgboost.DataIter):
        def reset(self) -> None:
            self.rest = batches_of(rows)

        def next(self, input_data: Any) -> bool:
            batch = next(self.rest, None)
            if batch is not None:
                input_data(data=batch[0], label=batch[1])
            return batch is not None

    batches = Batches(cache_prefix=str(folder / "xgboost"))
    batches.reset()
    data = xgboost.ExtMemQuantileDMatrix(batches, nthread=params["nthread"] or None)
    return xgboost.train(params, data, rounds), None


def race(report: Report, options: argparse.Namespace, params: dict[str, Any], folder: Path) -> None:
    shape = Shape(options.rows, options.features)
    data = synthetic(shape)
    fits: dict[str, Any] = {
        IN_MEMORY: in_memory,
        "gpuboost, paged": functools.partial(paged, folder=folder, read_ahead=True),
        "gpuboost, paged, no read-ahead": functools.partial(paged, folder=folder, read_ahead=False),
    }
    if options.device == "cpu" and not options.no_xgboost and importlib.util.find_spec("xgboost"):
        fits["XGBoost, ExtMemQuantileDMatrix"] = functools.partial(external_xgboost, folder=folder)
    for fit in fits.values():
        fit(params, 2, data.train.head(WARM_UP_ROWS))  # Imports and compiles.
    rivals = {
        name: functools.partial(fit, params, options.rounds, data.train)
        for name, fit in fits.items()
    }
    runs = take_turns(rivals, options.repeats, float("inf"), options.device)
    report.heading(
        "Pages on disk",
        f"{shape}, depth {options.depth}, {options.rounds} rounds, from batches in memory to a "
        f"model. Medians of {options.repeats}. The page budget is a quarter of the bins. The "
        "system's file cache is not emptied, so reads may never reach the disk.",
    )
    for name, own in runs.items():
        booster, cache = own.result
        loss = held_out_loss(data, booster.inplace_predict(data.test.features))
        cells = {
            "Training": name,
            "Time": duration(own.median),
            "Against in memory": f"{own.median / runs[IN_MEMORY].median:.2f}x",
            "Added memory": megabytes(own.host_bytes),
            **_cache_cells(cache),
            "Test loss": f"{loss:.5f}",
        }
        report.row(cells, seconds=own.seconds, loss=loss, cache=cache and cache._asdict())
    models = {bytes(own.result[0].save_raw()) for name, own in runs.items() if "gpuboost" in name}
    if len(models) > 1:
        raise SystemExit("gpuboost's model changed with paging.")
    report.text("gpuboost's model is the same, byte for byte, in memory and paged.")


def compression(report: Report, options: argparse.Namespace, folder: Path) -> None:
    """Quantile bins of continuous features are noise to a codec. Other columns are not."""
    rows = synthetic(Shape(min(options.rows, BATCH_ROWS), options.features)).train
    kinds = {
        "Continuous": rows.features,
        "Three levels": np.sign(np.round(rows.features)),
        "95% zeros": np.where(rows.features > 1.645, rows.features, 0),
    }
    report.heading("Compression of pages", "Columns are independent, and rows in random order.")
    for kind, features in kinds.items():
        batches = functools.partial(batches_of, Rows(features, rows.labels))
        with gb.PagedDMatrix(batches, [folder]) as data:
            gb.train({"device": options.device}, data, 1)
            cache = data.cache_info()
        report.row(
            {"Features": kind, "Ratio": _cache_cells(cache)["Compression"]}, **cache._asdict()
        )


def write_batches(shape: Shape, folder: Path) -> None:
    """One seeded batch with its rows dealt out afresh and a little noise added, many times over."""
    rows = synthetic(shape._replace(n_rows=min(shape.n_rows, BATCH_ROWS))).train
    random = np.random.default_rng(2)
    for start in range(0, shape.n_rows, BATCH_ROWS):
        order = random.permutation(len(rows.labels))[: shape.n_rows - start]
        noise = random.random((len(order), shape.n_features), np.float32) / 100
        np.save(folder / f"{start:012}.X.npy", rows.features[order] + noise)
        np.save(folder / f"{start:012}.y.npy", rows.labels[order])


def train_from_files(params: dict[str, Any], rounds: int, folder: Path) -> tuple[float, int, Any]:
    """Seconds, the peak resident memory of this whole process, and the cache's figures."""
    files = list(zip(*(sorted(folder.glob(f"*.{kind}.npy")) for kind in "Xy"), strict=True))
    start = time.perf_counter()
    with gb.PagedDMatrix(lambda: ((np.load(X), np.load(y)) for X, y in files), [folder]) as data:
        gb.train(params, data, rounds)
        seconds, cache = time.perf_counter() - start, data.cache_info()
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return seconds, 1024 * int(peak), cache


def large(
    report: Report, options: argparse.Namespace, params: dict[str, Any], folder: Path
) -> None:
    shape = Shape(options.large_rows, options.features)
    write_batches(shape, folder)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        work = fresh.submit(train_from_files, params, options.large_rounds, folder)
        seconds, peak, cache = work.result()
    report.heading(
        "Larger than the memory used",
        f"{shape} from .npy files, depth {options.depth}, {options.large_rounds} rounds, default "
        "page budget. Memory is the peak of a fresh process, Python and its imports included.",
    )
    cells = {
        "As float32": megabytes([4 * shape.n_rows * shape.n_features]),
        "Peak memory": megabytes([peak]),
        "Time": duration(seconds),
        **_cache_cells(cache),
    }
    report.row(cells, seconds=seconds, peak_bytes=peak, cache=cache._asdict())


def _cache_cells(cache: Any) -> dict[str, Any]:
    return {
        "Pages": cache.n_pages if cache else "",
        "Compression": f"{cache.page_bytes / cache.stored_bytes:.2f}x" if cache else "",
        "Read": megabytes([cache.bytes_read] if cache else []),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.paged", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="for the race; 0 skips it")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--large-rows", type=int, default=20_000_000, help="0 skips the large run")
    parser.add_argument("--large-rounds", type=int, default=10)
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--folder", type=Path, help="for pages and batches; it should be on a disk")
    parser.add_argument("--no-xgboost", action="store_true", help="time gpuboost alone")
    parser.add_argument("--json", type=Path, help="also save the figures in this file")
    options = parser.parse_args(arguments)
    if options.folder and not options.folder.is_dir():
        parser.error(f"--folder {options.folder} is not a folder")

    params = {"objective": "binary:logistic", "eta": 0.1, "max_depth": options.depth}
    params |= {"device": options.device, "nthread": options.threads, "verbosity": 0}
    report = Report(options.json)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        if options.rows:
            race(report, options, params, Path(folder))
            compression(report, options, Path(folder))
        if options.large_rows:
            large(report, options, params, Path(folder))


if __name__ == "__main__":
    main()
