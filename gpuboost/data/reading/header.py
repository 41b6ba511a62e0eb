"""Finds a text table's separator and header from its first rows.

DuckDB's own detection is not used: it takes the comma for the separator in `1,5;2,5`, and a title
padded with separators for the header.
"""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

MAX_TITLE_ROWS = 50
SEPARATORS = "\t;|,"  # In a tie the comma loses, since it may be a decimal mark.
BLANKS = " \t\n\u00a0"
MISSING_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
MISSING_NUMBER = (*MISSING_TEXT, "none", "?", "-", ".", "nat")  # In any letter case.
_NUMBER_OR_DATE = re.compile(r"[+-]?([.,]?\d[\d.,:/ TZeE+-]*|inf(inity)?)", re.IGNORECASE)
_QUOTED_OR_GAP = re.compile(r'((?<![^ \t])(?:"[^"]*")+)|[ \t]+')


class Header(NamedTuple):
    separator: str
    row: int  # Counted from 0.
    cells: list[str]
    has_title: bool
    below: list[list[str]]  # The next few rows.


def fold(text: str) -> str:
    """The same for texts that differ only in how they were typed: case, spaces, a full stop."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("_", " ")
    return " ".join(plain.split()).removesuffix(".")


def meaning(label: Any) -> float | str:
    """Like `fold`, and the same for all spellings of a number."""
    try:
        return float(label)
    except (ValueError, OverflowError):
        return fold(str(label))


def squeeze(line: str) -> str:
    """A line of aligned columns, with one space between its cells."""
    return _QUOTED_OR_GAP.sub(lambda found: found[1] or " ", line.strip(BLANKS)) + "\n"


def is_spaced(path: Path, expected: Iterable[str]) -> bool:
    """Whether spaces, and no other separator, set `expected` names apart in the first rows."""
    wanted = set(map(fold, expected))

    def names(separator: str) -> list[list[str]]:
        return [row for row in _first_rows(path, separator) if wanted & set(map(fold, row))]

    plain = any(set(SEPARATORS).isdisjoint("".join(row)) for row in names(" "))
    return plain and not any(map(names, SEPARATORS))


def find_header(path: Path, separators: str, expected: Iterable[str]) -> Header | None:
    """The first row with most of the `expected` names, or else the first that is well filled."""
    wanted = set(map(fold, expected))

    def named(row: list[str]) -> int:
        return len(wanted.intersection(map(fold, row)))

    def plausibility(separator: str) -> tuple[int, int, bool]:
        widths = Counter(len(row) for row in readings[separator] if len(row) > 1)
        agreeing = max(widths.values(), default=0)
        names = max(map(named, readings[separator]), default=0)
        return names, agreeing, not agreeing and separator == ","

    readings = {separator: _first_rows(path, separator) for separator in separators}
    separator = max(separators, key=plausibility)
    rows = readings[separator]
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        return None
    best = max(range(len(rows)), key=lambda i: (named(rows[i]), 2 * filled[i] > max(filled)))
    return Header(separator, best, rows[best], any(filled[:best]), rows[best + 1 :])


def names_columns(header: Header, missing: Iterable[str]) -> bool | None:
    """Whether that row is a header at all: words alone, one of them above a number.

    None if nothing tells, as in a table of text, or if the signs disagree: `price,2023,2024`.
    """
    absent = {word.lower() for word in (*MISSING_NUMBER, *missing)}
    words = [place for place, cell in enumerate(header.cells) if cell.lower() not in absent]
    numbers = {place for place in words if _NUMBER_OR_DATE.fullmatch(header.cells[place])}

    def are_numbers_below(place: int) -> list[bool]:
        cells = (row[place] for row in header.below if place < len(row))
        return [bool(_NUMBER_OR_DATE.fullmatch(c)) for c in cells if c.lower() not in absent]

    columns = [are_numbers_below(place) for place in words if place not in numbers]
    if numbers or not words:
        return None if any(column and all(column) for column in columns) else False
    return any(map(any, columns)) or None


def _first_rows(path: Path, separator: str) -> list[list[str]]:
    rows = []
    # The csv module gives up on a very long cell, which is what a wrong separator makes of a line.
    with path.open(encoding="utf-8", newline="") as file, contextlib.suppress(csv.Error):
        for row in itertools.islice(csv.reader(file, delimiter=separator), MAX_TITLE_ROWS):
            rows.append([cell.strip(BLANKS) for cell in row])
    return rows
