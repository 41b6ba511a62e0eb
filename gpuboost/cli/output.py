"""What the commands write: results to standard output or a file, the rest to standard error."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from gpuboost.data.reading.header import fold
from gpuboost.files import open_atomically

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?")


def note(message: str) -> None:
    """One line on standard error, with no control character from the user's data in it."""
    line = " ".join(message.split())
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), file=sys.stderr)


def warn_of_twins(name: str, values: Iterable[Any]) -> None:
    seen: dict[str, Any] = {}
    for value in values:
        if (twin := seen.setdefault(fold(str(value)), value)) != value:
            note(f"Warning: {name!r} holds both {twin!a} and {value!a}, which are kept apart.")
            return


def as_json(value: Any) -> str:
    """Strict JSON, in which NaN and the infinities are null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return list(map(finite, item))
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), ensure_ascii=False)


def write_rows(
    names: Sequence[str], rows: Iterable[Sequence[Any]], path: str | None, use_json: bool
) -> None:
    """A table as CSV, or as a JSON list with one object a row."""
    with open_output(path) as out:
        if use_json:
            out.write("[")
            for index, row in enumerate(rows):
                out.write(",\n" if index else "\n")
                out.write(as_json(dict(zip(names, row, strict=True))))
            out.write("\n]\n")
            return
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(map(_as_text, names))
        writer.writerows([_as_text(c) if type(c) is str else c for c in row] for row in rows)


def _as_text(cell: str) -> str:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    cell = "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    return cell.replace("\r", "\n")  # The csv module quotes only its own line ending.


@contextlib.contextmanager
def open_output(path: str | None) -> Iterator[TextIO]:
    """Standard output, or a file that appears once it is complete."""
    if path is None or path == "-":
        yield sys.stdout
        return
    with open_atomically(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        try:
            yield text
        finally:
            text.detach()
