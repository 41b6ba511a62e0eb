"""What a best-first tree of 255 leaves costs a GPU, from the emulator's counters.

Its steps depend on its depth, which grows as the boosting goes on. So the trees counted are those
of an early and a late round, on synthetic data and on any real tables. These are not timings.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gpuboost as gb
from bench.cases import BEST_FIRST
from bench.data import Rows, Shape, real, synthetic
from bench.report import Report
from emulator import emulated_cuda

PARAMS = BEST_FIRST | {"objective": "binary:logistic", "eta": 0.1}
MOST_KERNELS, MOST_ROUTING_BYTES = 200, 400
ROUTING = ("route_rows", "reach_leaves", "each_lift")  # From the root to the final leaves
SECTOR_BYTES = 32


class Counted(NamedTuple):
    depth: int
    steps: int  # Idle ones too
    kernels: int
    host_syncs: int
    routing_bytes: float  # For each row, as is the next.
    all_bytes: float

    @property
    def meets_targets(self) -> bool:
        return self.kernels <= MOST_KERNELS and self.routing_bytes <= MOST_ROUTING_BYTES


def count_round(rows: Rows, round: int) -> Counted:
    """`round` is 1 or more. The CPU boosts until the one before it, which the emulator records."""
    matrix, counted = gb.DMatrix(rows.features, rows.labels), []
    if round > 1:
        earlier = gb.train(PARAMS | {"device": "cpu"}, matrix, round - 1)
        matrix.set_base_margin(earlier.predict(matrix, output_margin=True))

    class Count(gb.callback.TrainingCallback):
        def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            if epoch == 2:
                counted.append((gpu.kernels, gpu.host_syncs))
            gpu.reset()
            return epoch == 2

    with emulated_cuda(count=True) as gpu:
        booster = gb.train(PARAMS | {"device": "cuda"}, matrix, 3, callbacks=[Count()])
    [(kernels, host_syncs)] = counted

    def bytes_per_row(names: Any) -> float:
        return SECTOR_BYTES * sum(kernels[name].block_sectors for name in names) / len(rows.labels)

    return Counted(
        depth=max(line.count("\t") for line in booster.get_dump()[1].splitlines()),
        steps=kernels["choose_nodes"].launches,
        kernels=sum(counts.launches for counts in kernels.values()),
        host_syncs=host_syncs,
        routing_bytes=bytes_per_row(ROUTING),
        all_bytes=bytes_per_row(kernels),
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.best_first_costs", description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", help="binary ones in --data, such as flights_delay")
    add("--data", type=Path, default=Path(), metavar="DIR", help="the benchmarks' real tables")
    add("--rows", type=int, default=100_000, help="the most of each table; default: 100,000")
    add("--rounds", type=int, nargs="+", default=[1, 150], metavar="N", help="default: 1 150")
    add("--json", type=Path, metavar="FILE")
    args = parser.parse_args(argv)
    if min(args.rounds) < 1 or args.rows < 1:
        parser.error("--rows and --rounds must be positive")

    shape, report, all_met = Shape(args.rows, 28), Report(args.json), True
    tables = {str(shape): synthetic(shape).train}
    tables |= {name: real(args.data, name, "binary").train.head(args.rows) for name in args.tables}
    report.heading(
        "A best-first round of 255 leaves, counted on the emulator",
        f"The targets are {MOST_KERNELS} kernels, and {MOST_ROUTING_BYTES} bytes a row to route.",
    )
    for name, rows in tables.items():
        for round in args.rounds:
            counted = count_round(rows, round)
            all_met &= counted.meets_targets
            cells = {
                "Table": name,
                "Round": round,
                "Depth": counted.depth,
                "Steps": counted.steps,
                "Kernels": counted.kernels,
                "Host syncs": counted.host_syncs,
                "Routing bytes a row": f"{counted.routing_bytes:.0f}",
                "All bytes a row": f"{counted.all_bytes:,.0f}",
                "Met": "yes" if counted.meets_targets else "**no**",
            }
            report.row(cells)
    return 0 if all_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
