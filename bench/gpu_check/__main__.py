"""Check and time gpuboost on a real card, with no network.

Each stage is a process with a time limit, and its result is saved as it ends. One that fails,
crashes or hangs does not stop the rest.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.gpu_check import stages
from bench.gpu_check.job import Skipped
from bench.gpu_check.results import Result, report, save
from gpuboost.backends.cuda import devices

ROOT = Path(__file__).resolve().parents[2]
INSTALL = "pip install --no-index --no-deps --no-build-isolation -e ."
MINUTES = 9
POLL_SECONDS = 0.05
LAST_WORDS_SECONDS = 3


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    results = {stage: Result() for stage in stages.STAGES if stage in (args.stages or [stage])}
    deadline = time.monotonic() + 60 * args.minutes
    args.out.mkdir(parents=True, exist_ok=True)
    save(results, args.out, args.rehearse)
    with tempfile.TemporaryDirectory() as scratch:
        phases = [phase for phase in stages.PHASES if phase.stages.keys() & results]
        for phase in phases:
            if (left := deadline - time.monotonic()) <= 0:
                break
            chosen = [stage for stage in phase.stages if stage in results]
            # A phase's limit keeps time for the later ones. The emulator is slower than a card.
            limit = left if phase is phases[-1] or args.rehearse else min(phase.seconds, left)
            with contextlib.closing(_run_together(chosen, limit, Path(scratch), args)) as ends:
                for stage, result in ends:
                    results[stage] = result
                    save(results, args.out, args.rehearse)
                    print(f"{stage}: {result.status}", file=sys.stderr, flush=True)
    print(report(results, args.rehearse))
    return 0 if all(result.is_good for result in results.values()) else 1


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    add, known = parser.add_argument, ", ".join(stages.STAGES)
    add("stages", nargs="*", metavar="STAGE", help=f"default: all of {known}")
    add("--out", type=Path, default=Path("bench-results/gpu"), metavar="DIR")
    add("--data", type=Path, metavar="DIR", help="datasets.json and a Parquet file for each set")
    add("--minutes", type=float, metavar="M", help=f"for the whole check; default: {MINUTES}")
    add("--rehearse", action="store_true", help="on the emulator, at toy sizes")
    args = parser.parse_args(argv)
    if unknown := [stage for stage in args.stages if stage not in stages.STAGES]:
        parser.error(f"there is no stage {unknown[0]!r}; choose from {known}")
    if args.data and not (args.data / "datasets.json").is_file():
        parser.error(f"--data {args.data} has no datasets.json")
    if args.minutes is None:
        args.minutes = math.inf if args.rehearse else MINUTES
    if not args.minutes > 0:
        parser.error("--minutes must be positive")
    if importlib.util.find_spec("gpuboost.kernels") is None:
        parser.error(f"gpuboost is not installed; with no network, run: {INSTALL}")
    if not args.rehearse and (reason := devices.why_unusable()):
        parser.error(f"{reason}. --rehearse needs no card")
    args.data = args.data and args.data.resolve()
    return args


class _Running:
    """A stage's process, which leads a group of its own so that its children end with it."""

    def __init__(self, stage: str, scratch: Path, args: argparse.Namespace) -> None:
        self._log, self._records = scratch / f"{stage}.log", scratch / f"{stage}.json"
        command = stages.command(stage, self._records, args.data, args.rehearse)
        self._start = time.monotonic()
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=ROOT,
                env=stages.environment(),
                start_new_session=True,
            )

    def stop(self) -> Result:
        """End it if it still runs, and keep all that it has written."""
        code = self.process.poll()
        for number in (signal.SIGINT, signal.SIGABRT):  # Each makes Python say where it is stuck.
            self.process.send_signal(number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(LAST_WORDS_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        log = self._log.read_text(errors="replace")
        records = json.loads(self._records.read_text()) if self._records.exists() else []
        if code == stages.SKIPPED:
            status = f"skipped: {log.splitlines()[-1]}"
        elif code is not None and code < 0:
            status = f"failed: {signal.strsignal(-code)}"
        else:
            status = {None: "out of time", 0: "passed"}.get(code, "failed")
        return Result(status, round(time.monotonic() - self._start), log, records)


def _run_together(
    names: list[str], seconds: float, scratch: Path, args: argparse.Namespace
) -> Iterator[tuple[str, Result]]:
    """Each stage's result, as it ends."""
    deadline, running = time.monotonic() + seconds, {}
    try:
        for stage in names:
            try:
                running[stage] = _Running(stage, scratch, args)
            except Skipped as reason:
                yield stage, Result(f"skipped: {reason}")
        while running:
            time.sleep(POLL_SECONDS)
            for stage, own in list(running.items()):
                if own.process.poll() is not None or time.monotonic() > deadline:
                    yield stage, running.pop(stage).stop()
    finally:
        for own in running.values():
            own.stop()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no stage outlives it.
    sys.exit(main())
