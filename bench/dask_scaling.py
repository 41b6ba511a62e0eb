"""How training time falls with the number of Dask workers, beside xgboost.dask.

Run it as `python -m bench.dask_scaling`. Every worker has one thread. The partitions are already on
the workers; building the matrix, the cuts and the bins is timed.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import importlib.util
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
from distributed import Client, LocalCluster

from bench.data import Shape, held_out_loss, synthetic
from bench.measure import take_turns
from bench.report import Report, duration

PARAMS = {"objective": "binary:logistic", "eta": 0.1, "max_depth": 8, "device": "cpu", "nthread": 1}
WARM_UP_ROWS = 100_000


def place(client: Client, rows: np.ndarray, workers: list[str]) -> Any:
    """A Dask array with one partition on each of these workers."""
    blocks = []
    for part, worker in zip(np.array_split(rows, len(workers)), workers, strict=True):
        [future] = client.scatter([part], workers=[worker], direct=True, hash=False)
        blocks.append(dask.array.from_delayed(future, part.shape, part.dtype))
    return dask.array.concatenate(blocks)


def fit(client: Client, library: str, features: Any, labels: Any, rounds: int) -> Any:
    module = importlib.import_module(f"{library}.dask")
    matrix = module.DaskQuantileDMatrix(client, features, labels)  # XGBoost's fastest input.
    return module.train(client, PARAMS | {"verbosity": 0}, matrix, rounds)["booster"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.dask_scaling", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--features", type=int, default=28)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-xgboost", action="store_true", help="time gpuboost alone")
    parser.add_argument("--json", type=Path, help="also save the figures in this file")
    options = parser.parse_args(arguments)

    shape = Shape(options.rows, options.features)
    data, counts = synthetic(shape), sorted(set(options.workers))
    has_peer = not options.no_xgboost and importlib.util.find_spec("xgboost")
    libraries = ["gpuboost", "xgboost"] if has_peer else ["gpuboost"]
    cluster = LocalCluster(
        n_workers=counts[-1],
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        memory_limit=0,
    )
    with cluster, Client(cluster) as client:
        addresses, rivals = sorted(client.nthreads()), {}
        for count in counts:
            whole = [place(client, part, addresses[:count]) for part in data.train[:2]]
            few = [place(client, part[:WARM_UP_ROWS], addresses[:count]) for part in data.train[:2]]
            for library in libraries:
                fit(client, library, *few, 2)  # Imports and compiles.
                run = functools.partial(fit, client, library, *whole, options.rounds)
                rivals[f"{library} {count}"] = run
        runs = take_turns(rivals, options.repeats, patience=float("inf"))

    report = Report(options.json)
    report.heading(
        "Dask workers",
        f"{shape}, depth 8, {options.rounds} rounds, one thread a worker, on loopback. "
        f"Medians of {options.repeats}.",
    )
    for library in libraries:
        for count in counts:
            own = runs[f"{library} {count}"]
            loss = held_out_loss(data, own.result.inplace_predict(data.test.features))
            speed_up = runs[f"{library} {counts[0]}"].median / own.median
            cells = {
                "Library": library,
                "Workers": count,
                "Time": duration(own.median),
                f"Speed against {counts[0]}": f"{speed_up:.2f}x",
                "Test loss": f"{loss:.5f}",
            }
            report.row(cells, seconds=own.seconds, loss=loss)
    models = {bytes(runs[f"gpuboost {count}"].result.save_raw()) for count in counts}
    if len(models) > 1:
        raise SystemExit("gpuboost's model changed with the number of workers.")
    report.text("gpuboost's model is the same, byte for byte, on each number of workers.")


if __name__ == "__main__":
    main()
