"""Markdown tables, printed a row at a time, and the same figures as JSON."""

from __future__ import annotations

import json
import statistics
from pathlib import Path
from typing import Any

from gpuboost.files import write_atomically


class Report:
    """The JSON file is written again after every row, so an interrupted run keeps its results."""

    def __init__(self, path: Path | None = None) -> None:
        self.records: list[dict[str, Any]] = []
        self._path = path
        self._columns: list[str] = []

    def heading(self, title: str, text: str = "") -> None:
        print(f"\n### {title}" + (f"\n\n{text}" if text else ""), flush=True)
        self._columns = []

    def text(self, text: str, **figures: Any) -> None:
        print(f"\n{text}", flush=True)
        self._columns = []
        self._record({"text": text, **figures})

    def row(self, cells: dict[str, Any], **figures: Any) -> None:
        """`cells` are printed, under a new header if their names change. `figures` are saved."""
        if list(cells) != self._columns:
            self._columns = list(cells)
            print(f"\n| {' | '.join(cells)} |\n|{' --- |' * len(cells)}")
        print(f"| {' | '.join(map(str, cells.values()))} |", flush=True)
        self._record({"row": cells, **figures})

    def _record(self, record: dict[str, Any]) -> None:
        self.records.append(record)
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, json.dumps(self.records, indent=1).encode())


def duration(seconds: float) -> str:
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= pair[1])
    return f"{float(f'{seconds / (size or 1e-6):.3g}'):g} {unit}"


def megabytes(peaks: list[int]) -> str:
    return f"{statistics.median(peaks) / 1e6:,.0f} MB" if peaks else ""
