"""Everything that only a real card can tell, in under eight minutes and with no network.

Each stage is a process with a time limit, and writes its log into --out as it goes. The stages
that check results run together. Those that measure time then run alone.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpuboost.backends.cuda import devices
from gpuboost.files import write_atomically

ROOT = Path(__file__).resolve().parent.parent
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
PHASES = (  # Seconds, and the stages that share them.
    (15, ("devices",)),
    (220, ("same-bytes", "tests", *SANITIZERS)),
    (180, ("race",)),
    (50, ("kernel-times",)),
)
STAGES = [stage for _, stages in PHASES for stage in stages]
REHEARSED_WORKLOADS = ("squared", "logistic")
REHEARSED_TESTS = "tests/test_bench.py::test_a_workload_gives_the_same_bytes"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"default: all of {', '.join(STAGES)}")
    add("--out", type=Path, default=Path("bench-results/gpu"), metavar="DIR")
    add("--rehearse", action="store_true", help="on the emulator, at toy sizes")
    add("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    if unknown := [stage for stage in args.stages if stage not in STAGES]:
        parser.error(f"there is no stage {unknown[0]!r}; choose from {', '.join(STAGES)}")
    out = args.out.resolve()
    if args.inside:
        return _work(args.stages[0], out, args.rehearse)
    if not args.rehearse and (reason := devices.why_unusable()):
        parser.error(f"{reason}. --rehearse needs no card")

    out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    for limit, stages in PHASES:
        chosen = [stage for stage in stages if stage in args.stages or not args.stages]
        with ThreadPoolExecutor(len(stages)) as pool:
            running = [pool.submit(_stage, s, limit, out, args.rehearse) for s in chosen]
        results |= {stage: done.result() for stage, done in zip(chosen, running, strict=True)}
        summary = {"rehearsal": args.rehearse, "stages": results}
        write_atomically(out / "summary.json", json.dumps(summary, indent=1).encode())
        write_atomically(out / "report.md", _report(results, out).encode())
    print(_report(results, out))
    return 0 if all(result["status"] == "passed" for result in results.values()) else 1


def _report(results: dict[str, Any], out: Path) -> str:
    """The end of each log, with the verdicts last."""
    parts = []
    for stage in results:
        lines = (out / "logs" / f"{stage}.log").read_text(errors="replace").splitlines()
        shown = lines[-120:] if stage in ("race", "kernel-times") else lines[-12:]
        parts += [f"## {stage}", "", *shown, ""]
    parts += ["| Stage | Status | Seconds |", "| --- | --- | --- |"]
    parts += [f"| {s} | {r['status']} | {r['seconds']} |" for s, r in results.items()]
    return "\n".join(parts)


def _command(stage: str, out: Path, rehearse: bool) -> list[str] | None:
    if stage == "tests":
        parallel = ["-n", "auto", "--maxprocesses=8"] if importlib.util.find_spec("xdist") else []
        options = [REHEARSED_TESTS] if rehearse else parallel
        plugin = ["-p", "bench.gpu_check", "--continue-on-collection-errors"]
        return [sys.executable, "-m", "pytest", "-q", "-ra", "--tb=short", *plugin, *options]
    inside = [sys.executable, "-m", "bench.gpu_check", stage, "--inside", "--out", str(out)]
    inside += ["--rehearse"] * rehearse
    if stage not in SANITIZERS or rehearse:  # The emulator makes these checks itself.
        return inside
    places = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    tool = shutil.which("compute-sanitizer", path=places)
    return [tool, "--tool", stage, "--error-exitcode", "1", *inside] if tool else None


def _stage(stage: str, limit: float, out: Path, rehearse: bool) -> dict[str, Any]:
    (out / "logs").mkdir(exist_ok=True)
    command, start = _command(stage, out, rehearse), time.monotonic()
    with (out / "logs" / f"{stage}.log").open("w") as log:
        if command is None:
            return {"status": "not run: compute-sanitizer is not installed", "seconds": 0}
        process = subprocess.Popen(
            command,
            stdout=log,
            stderr=subprocess.STDOUT,
            cwd=ROOT,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        try:
            status = "failed" if process.wait(None if rehearse else limit) else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            status = "out of time"
    print(f"{stage}: {status}", file=sys.stderr, flush=True)
    return {"status": status, "seconds": round(time.monotonic() - start)}


def pytest_collection_modifyitems(items: list[Any]) -> None:
    """As a pytest plugin: keep the tests that run on a card where there is one."""

    def uses_card(item: Any) -> bool:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return "cuda" in item.fixturenames or params.get("device") == "cuda"

    items[:] = filter(uses_card, items)


def _work(stage: str, out: Path, rehearse: bool) -> int:
    """A stage's own process."""
    with contextlib.ExitStack() as stack:
        if rehearse:
            from tests.emulator import emulated_cuda

            stack.enter_context(emulated_cuda())
        if stage == "devices":
            from gpuboost.cli import main as command_line

            return command_line(["info"])
        if stage == "race":
            from bench.__main__ import main as race

            options = ["--toy", "--repeats=1", "--no-peers"] if rehearse else ["--patience=8"]
            cases = ["tall", "predict", "shap", "wide", "classes"]
            return race([*cases, "--device=cuda", f"--json={out / 'race.json'}", *options])
        if stage == "kernel-times":
            from bench.kernel_times import SHAPES, report_kernel_times
            from bench.races import Session
            from bench.report import Report

            session = Session(Report(out / "kernel-times.json"), "cuda:0", 0, toy=rehearse)
            for shape in SHAPES:
                report_kernel_times(session, shape)
            return 0
        return _run_workloads(compare=stage == "same-bytes", rehearse=rehearse)


def _run_workloads(compare: bool, rehearse: bool) -> int:
    from bench.workloads import WORKLOADS

    failed = []
    for name in REHEARSED_WORKLOADS if rehearse else WORKLOADS:
        try:
            result = WORKLOADS[name]("cuda")
            if compare and result != WORKLOADS[name]("cpu"):
                raise AssertionError("the card and the CPU give different bytes")
            print(f"{name}: {'same bytes' if compare else 'ran'}")
        except Exception:
            traceback.print_exc()
            failed.append(name)
    print(f"Failed: {', '.join(failed) or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
