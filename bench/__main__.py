"""Race gpuboost against its peers, and print Markdown tables."""

from __future__ import annotations

import argparse
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import cases
from bench.libraries import Catboost, Gpuboost, Lightgbm, Sklearn, Xgboost
from bench.races import Session
from bench.report import Report
from gpuboost.backends import select_backend
from gpuboost.backends.cuda import devices

METHOD = (
    "Times are medians, end to end from host arrays with binning included, after a small warm-up "
    "fit. The libraries take turns. Speed is the fastest rival's time over gpuboost's. Peak memory "
    "is above what the process held before the fit, so it leaves out the input arrays. The races "
    "with scikit-learn, which uses one thread, have few rounds on both sides."
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(cases.CPU)}")
    add("--device", default="cpu", help=f"cuda or cuda:N has the cases {', '.join(cases.CUDA)}")
    add("--data", type=Path, metavar="DIR", help="datasets.json and a Parquet file for each set")
    add("--threads", type=int, default=0, metavar="N", help="default: every core")
    add("--repeats", type=int, default=3, metavar="N", help="default: 3")
    add("--patience", type=float, default=20, metavar="S", help="no more repeats after S seconds")
    add("--scale", type=float, default=1, help="multiplies the synthetic shapes' rows")
    add("--toy", action="store_true", help="tiny shapes and two rounds, to see that it runs")
    add("--no-peers", action="store_true", help="gpuboost alone")
    add("--json", type=Path, metavar="FILE", help="also save every run's figures")
    add("--chart", type=Path, metavar="FILE", help="where the case curves draws its SVG")
    args = parser.parse_args(argv)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", args.device):
        parser.error("--device must be cpu, cuda or cuda:N")
    if args.device != "cpu" and (reason := devices.why_unusable()):
        parser.error(f"--device {args.device}: {reason}")
    known = cases.CPU if args.device == "cpu" else cases.CUDA
    if unknown := [name for name in args.cases if name not in known]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(known)}")
    if args.repeats < 1 or not args.scale > 0:
        parser.error("--repeats and --scale must be positive")
    if args.data and not (args.data / "datasets.json").is_file():
        parser.error(f"--data {args.data} has no datasets.json")

    session = Session(
        Report(args.json),
        device="cuda:0" if args.device == "cuda" else args.device,
        threads=select_backend("cpu", args.threads).threads.count,
        repeats=args.repeats,
        patience=args.patience,
        scale=args.scale,
        toy=args.toy,
        folder=args.data,
        peers=not args.no_peers,
        chart=args.chart,
    )
    session.report.text(f"{describe(session)} {METHOD}")
    for name, case in known.items():
        if name in args.cases or not args.cases:
            case(session)
    return 0


def describe(session: Session) -> str:
    """The hardware, and each library's version or why it does not race."""
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    parts = [f"{names[0] if names else platform.machine()}, {session.threads} threads"]
    if session.device != "cpu":
        card = devices.list_devices()[int(session.device[5:])]
        parts.append(f"{card.name}, driver {devices.driver_version()}")
    parts.append(f"Python {platform.python_version()}")
    for kind in (Gpuboost, Xgboost, Lightgbm, Catboost, Sklearn):
        library = kind(session.device, session.threads)
        parts.append(f"{library.name} {library.why_absent() or library.module.__version__}")
    return "; ".join(parts) + "."


if __name__ == "__main__":
    sys.exit(main())
