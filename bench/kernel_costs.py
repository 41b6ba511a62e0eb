"""What the CUDA kernels cost, from the emulator's counters and the disassembly. No GPU is needed.

These are counts, never timings. Run it from a checkout: it uses `emulator/`.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gpuboost as gb
from bench.data import ONE_HOT_LEVELS, Shape, synthetic
from bench.report import Report
from bench.routing_costs import ROUTING, loads_in_flight, outlier_atomics
from emulator import emulated_cuda
from emulator.toolchain import ARCHITECTURES, compile_cuda

SECTOR_BYTES = 32
ROWS = 100_000
ONE_HOT_ROWS = 50_000  # Half as many still repay histograms at depth 10.
HISTOGRAM = "histogram"
ATOMICS_PER_CELL = 2  # One for the gradient, one for the hessian.
COMPARE_AND_SWAP = r"ATOM\w*\..*CAS"


@dataclass(frozen=True)
class Round:
    """The second round of a fit, from its gradients to its update of the margins."""

    kernels: dict[str, Any]
    host_syncs: int
    bytes_moved: int  # Between host and device
    sources: frozenset[str]

    @property
    def launches(self) -> int:
        return sum(counts.launches for counts in self.kernels.values())

    def traffic(self, counter: str) -> int:
        return SECTOR_BYTES * sum(getattr(counts, counter) for counts in self.kernels.values())

    def compiled(self, architecture: str) -> dict[str, Any]:
        built = (compile_cuda(source, architecture) for source in sorted(self.sources))
        return {name: own for each in built for name, own in each.items() if name in self.kernels}


@functools.cache
def count_round(
    n_rows: int, n_features: int, depth: int, watched: bool = False, one_hot: tuple[int, ...] = ()
) -> Round:
    """`watched` adds an evaluation set and early stopping. `one_hot` has categories' sizes."""
    data, rounds = synthetic(Shape(n_rows, n_features, sparse=bool(one_hot), levels=one_hot)), []

    class Count(gb.callback.TrainingCallback):
        def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            if epoch == 2:
                moved, sources = gpu.bytes_to_device + gpu.bytes_to_host, frozenset(gpu.sources)
                rounds.append(Round(gpu.kernels, gpu.host_syncs, moved, sources))
            gpu.reset()
            return epoch == 2

    with emulated_cuda(count=True) as gpu:
        gb.train(
            {"device": "cuda", "objective": "binary:logistic", "max_depth": depth, "eta": 0.1},
            gb.DMatrix(*data.train[:2]),
            3,
            evals=[(gb.DMatrix(*data.test[:2]), "test")] if watched else [],
            early_stopping_rounds=5 if watched else None,
            verbose_eval=False,
            callbacks=[Count()],
        )
    return rounds[0]


def bytes_per_row(n_rows: int, counter: str) -> float:
    """What one more row costs in a depth-8 tree of 28 features. Work per node cancels out."""
    few, many = (count_round(n, 28, 8).traffic(counter) for n in (n_rows // 2, n_rows))
    return (many - few) / (n_rows - n_rows // 2)


def one_hot_bytes(counter: str) -> float:
    """What one more entry of one-hot data costs on each level of a depth-10 tree."""
    few, many = (
        count_round(n, sum(ONE_HOT_LEVELS), 10, one_hot=ONE_HOT_LEVELS).traffic(counter)
        for n in (ONE_HOT_ROWS // 2, ONE_HOT_ROWS)
    )
    return (many - few) / (ONE_HOT_ROWS // 2 * len(ONE_HOT_LEVELS) * 10)


def inner_loop(kernel: Any) -> Any:
    """The loop of the histogram that most rows go through: its innermost with the most atomics."""
    loops = kernel.loops("ATOMS")
    innermost = [
        loop for loop in loops if not any(o != loop and set(o) <= set(loop) for o in loops)
    ]
    return max(innermost, key=lambda loop: len(loop.matching("ATOMS")))


def instructions_per_cell(kernel: Any) -> float:
    loop = inner_loop(kernel)
    return ATOMICS_PER_CELL * len(loop) / len(loop.matching("ATOMS"))


def useful_lanes(n_rows: int, n_features: int) -> float:
    """A stump's histogram has one cell for each row and feature. Other lanes did nothing of use."""
    requests = count_round(n_rows, n_features, depth=1).kernels[HISTOGRAM].shared_atomic_requests
    return ATOMICS_PER_CELL * n_rows * n_features / (32 * requests)


class Target(NamedTuple):
    what: str
    count: float
    limit: float
    is_floor: bool = False

    @property
    def met(self) -> bool:
        return self.count >= self.limit if self.is_floor else self.count <= self.limit


def targets(n_rows: int = ROWS) -> list[Target]:
    """For a depth-8 tree of 28 features, unless they say otherwise."""
    plain, watched = count_round(n_rows, 28, 8), count_round(n_rows // 10, 28, 8, watched=True)
    built = [plain.compiled(architecture) for architecture in ARCHITECTURES]
    kernels = [kernel for each in built for kernel in each.values()]
    return [
        Target("Bytes of global memory per row", bytes_per_row(n_rows, "block_sectors"), 360),
        Target("Kernels per round", plain.launches, 48),
        Target(
            "Routing: bin loads in flight in a thread, worst architecture",
            min(loads_in_flight(each[ROUTING].sass) for each in built),
            4,
            is_floor=True,
        ),
        Target("Routing: global atomics for the outliers of a block's tile", outlier_atomics(), 1),
        Target("One-hot, depth 10: bytes per entry and level", one_hot_bytes("block_sectors"), 10),
        Target("Host syncs per round", plain.host_syncs, 0),
        Target("Host syncs per round with early stopping", watched.host_syncs, 1),
        Target("Bytes between host and device per round with it", watched.bytes_moved, 4096),
        Target(
            "Histogram: instructions per row and feature, worst architecture",
            max(instructions_per_cell(each[HISTOGRAM]) for each in built),
            10,
        ),
        Target("Histogram: bank conflicts", plain.kernels[HISTOGRAM].bank_conflicts, 0),
        Target("Histogram: share of useful lanes, 8 features", useful_lanes(4000, 8), 0.75, True),
        Target("Bytes spilled", sum(kernel.spill_bytes for kernel in kernels), 0),
        Target(
            "Compare-and-swap instructions",
            sum(len(kernel.sass.matching(COMPARE_AND_SWAP)) for kernel in kernels),
            0,
        ),
    ]


def report_kernels(report: Report, n_rows: int, n_features: int, depth: int = 8) -> None:
    counted = count_round(n_rows, n_features, depth)
    built, total = counted.compiled("sm_90"), counted.traffic("block_sectors")
    report.heading(f"One round on {n_rows:,} x {n_features:,}, depth {depth}, sm_90")
    for name, counts in sorted(counted.kernels.items(), key=lambda pair: -pair[1].block_sectors):
        traffic = SECTOR_BYTES * counts.block_sectors
        cells = {
            "Kernel": name,
            "Launches": counts.launches,
            "Registers": built[name].registers,
            "Static shared bytes": f"{built[name].shared_bytes:,}",
            "Dynamic shared bytes": f"{counts.dynamic_shared_bytes:,}",
            "Bytes": f"{traffic:,}",
            "Share": f"{traffic / total:.1%}",
            "Bytes with no cache": f"{SECTOR_BYTES * counts.request_sectors:,}",
            "Busiest thread's share": f"{counts.busiest_thread_share:.2%}",
        }
        report.row(cells)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.kernel_costs", description=__doc__)
    parser.add_argument("--rows", type=int, default=ROWS, help="at 28 features")
    parser.add_argument("--wide-rows", type=int, default=4000, help="at 2,000 features; 0 skips")
    parser.add_argument(
        "--wide-depth", type=int, default=8, help="each level doubles the wait and the memory"
    )
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args(argv)
    report = Report(args.json)
    report.heading(
        "Counts from the emulator and the disassembler, not timings",
        "Bytes are the distinct 32-byte sectors that each block touches in each launch. With no "
        "cache, every warp's request counts. Bytes per row are the growth in a round's traffic "
        f"from {args.rows // 2:,} to {args.rows:,} rows of 28 features, at depth 8.",
    )
    found = targets(args.rows)
    for target in found:
        limit = f"{'at least' if target.is_floor else 'at most'} {target.limit:g}"
        verdict = "yes" if target.met else "**no**"
        report.row(
            {"What": target.what, "Count": f"{target.count:.4g}", "Target": limit, "Met": verdict}
        )
    report.text(
        f"With no cache, a row costs {bytes_per_row(args.rows, 'request_sectors'):.0f} bytes."
    )
    report_kernels(report, args.rows, 28)
    if args.wide_rows:
        report_kernels(report, args.wide_rows, 2000, args.wide_depth)
    return 0 if all(target.met for target in found) else 1


if __name__ == "__main__":
    raise SystemExit(main())
