"""The check's three files, written again whenever a stage ends."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuboost.files import write_atomically

SHOWN_LINES = 12  # Of the log of a stage with no figures
MOST_SHOWN_LINES = 120


@dataclass
class Result:
    status: str = "not run"  # or "passed", "failed", "out of time" or "skipped", and perhaps why
    seconds: int = 0
    log: str = ""
    records: list[Any] = field(default_factory=list)  # The stage's figures, as `Report` saves them

    @property
    def is_good(self) -> bool:
        return self.status == "passed" or self.status.startswith("skipped")


def save(results: dict[str, Result], out: Path, rehearse: bool) -> None:
    stages = {
        stage: {"status": own.status, "seconds": own.seconds, "records": own.records}
        for stage, own in results.items()
    }
    files = {
        "summary.json": json.dumps({"rehearsal": rehearse, "stages": stages}, indent=1),
        "report.md": report(results, rehearse),
        "logs.txt": "".join(f"==== {stage}\n{own.log}\n" for stage, own in results.items()),
    }
    for name, text in files.items():
        write_atomically(out / name, text.encode())


def report(results: dict[str, Result], rehearse: bool) -> str:
    """The end of each log, with the verdicts last."""
    parts = ["A rehearsal on the emulator, at toy sizes: no time means anything.", ""] * rehearse
    for stage, own in results.items():
        shown = own.log.splitlines()[-(MOST_SHOWN_LINES if own.records else SHOWN_LINES) :]
        parts += [f"## {stage}", "", *shown, ""] * bool(shown)
    parts += ["| Stage | Status | Seconds |", "| --- | --- | --- |"]
    parts += [f"| {stage} | {own.status} | {own.seconds} |" for stage, own in results.items()]
    not_run = [stage for stage, own in results.items() if own.status == Result.status]
    bad = [stage for stage, own in results.items() if not own.is_good and stage not in not_run]
    for title, left in (("To run the rest", not_run), ("To try again", bad)):
        if left:  # The next machine's caches may be empty.
            names = " ".join(dict.fromkeys(["compile", *left]))
            parts += ["", f"{title}: `python -m bench.gpu_check {names}`"]
    return "\n".join(parts) + "\n"
