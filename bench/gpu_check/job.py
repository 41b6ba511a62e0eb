"""What a stage is given: its options, a place for figures, and a way to go on after a failure."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.report import Report


class Skipped(Exception):
    """The stage needs something optional that this machine lacks."""


@dataclass
class Job:
    report: Report
    data: Path | None = None
    rehearse: bool = False
    failed: list[str] = field(default_factory=list)

    def card(self) -> contextlib.AbstractContextManager[Any]:
        """Inside it, `device="cuda"` works: in a rehearsal, on the emulator."""
        if not self.rehearse:
            return contextlib.nullcontext()
        from emulator import emulated_cuda

        return emulated_cuda()

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """A part of the stage. If it raises, the stage fails, but its other parts still run."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.failed.append(name)

    def optional(self, package: str) -> Any:
        """A package that puts arrays on a card, if it is there and the card is real."""
        if importlib.util.find_spec(package) is None:
            raise Skipped(f"{package} is not installed")
        if self.rehearse:
            raise Skipped(f"{package} cannot use the emulator")
        return importlib.import_module(package)
