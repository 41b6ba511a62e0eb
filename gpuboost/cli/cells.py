"""Decides whether a column holds numbers or categories, and fetches it as arrays.

Every cell of a column takes part in the decision, and a doubt is an error that names the cell.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gpuboost.cli import spellings
from gpuboost.cli.header import BLANKS, fold, meaning
from gpuboost.cli.marks import decimal_marks, doubtful
from gpuboost.cli.output import listed, note, quoted
from gpuboost.cli.sheet import Sheet, literal
from gpuboost.data.columns import Coded, Column
from gpuboost.lazy import cached_property

MISSING_TEXT = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
MISSING_NUMBER = (*MISSING_TEXT, "none", "?", "-", ".", "nat")  # In any letter case.
_STRINGS = ("VARCHAR", "ENUM", "UUID")
_MOST_WORDS = 10  # That a message offers to --missing.
_LEAST_CODES = 0.005  # The share of cells below which codes among numbers are taken for slips.
_COLUMNS_PER_QUERY = 32  # DuckDB's planning takes time that grows with the square of this.


class Reading(NamedTuple):
    """SQL for a column's numbers, or for its codes into `levels`."""

    sql: str
    levels: Sequence[str] | None = None


class Cells:
    def __init__(self, sheet: Sheet, numeric: Iterable[int]) -> None:
        """`numeric` holds the columns that may be read as numbers."""
        self.sheet = sheet
        self._strings = [column for column in numeric if sheet.types[column] == "VARCHAR"]
        self._missing = [word.strip() for word in sheet.options.missing]
        self._enums = 0

    def infer(self, column: int, advice: str) -> Reading:
        """Numbers, or else categories. `advice` says how to ask for categories."""
        is_string = self.sheet.types[column].startswith(_STRINGS)
        if not is_string:
            return self.numbers(column)
        if not self.sheet.is_text:  # Parquet states its types.
            if self._mostly(column, spellings.LIKE_A_NUMBER):
                note(f"Column {self._name(column)} is stored as text, so it is read as categories.")
            return self.categories(column)
        if reading := self._convert(column):
            return reading
        if self._mostly(column, f"{spellings.LIKE_A_NUMBER}|{spellings.LIKE_A_DATE}"):
            if not (code := self._code_among_numbers(column)):
                raise self._not_a_number(column, advice)
            note(
                f"Column {self._name(column)} holds codes such as {listed([code])} among its "
                "numbers, so it is read as categories."
            )
            return self.categories(column)
        reading = self.categories(column)
        if len(reading.levels or ()) > _MOST_WORDS and self._mostly(
            column, spellings.LIKE_A_MEASURE
        ):
            note(
                f"Warning: column {self._name(column)} is read as categories. If it holds amounts, "
                "remove their units."
            )
        return reading

    def numbers(self, column: int) -> Reading:
        """A column that must hold numbers, booleans or dates."""
        cell, kind = f"c{column}", self.sheet.types[column]
        if kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION", "BLOB", "GEOM")):
            raise ValueError(
                f"column {self._name(column)} of {self.sheet.path} has the type {kind[:40]}, which "
                "is neither numbers nor categories; leave it out with --drop"
            )
        if kind == "VARCHAR":
            if reading := self._convert(column):
                return reading
            raise self._not_a_number(column, "")
        if kind.startswith(("DATE", "TIME", "INTERVAL")):
            return self._finish(f"epoch({cell})")
        return self._finish(cell, "FLOAT" if kind == "FLOAT" else "DOUBLE")

    def categories(self, column: int, known: Sequence[str] | None = None) -> Reading:
        """Levels take the spelling in `known` if they differ from it only in case or spaces."""
        text = self.text(column)
        absent = set(self._missing)
        if self.sheet.is_text:
            absent |= set(MISSING_TEXT) - set(known or ())
        self._enums += 1
        enum = f"levels{self._enums}"
        source = f"FROM cells WHERE {text} IS NOT NULL" + self._unless(text, absent)
        rows = self.sheet.query(f"SELECT DISTINCT {text} AS level {source} ORDER BY 1").fetchall()
        if not rows:
            return Reading("-1", [])
        self.sheet.query(f"CREATE TYPE {enum} AS ENUM (SELECT DISTINCT {text} {source} ORDER BY 1)")
        codes = f"coalesce(enum_code(try_cast({text} AS {enum}))::INTEGER, -1)"
        levels = [row[0] for row in rows]
        if known is None:
            return Reading(codes, levels)
        is_numeric = not self.sheet.types[column].startswith(_STRINGS)  # 2134.0 was once 02134.
        return Reading(codes, _respell(levels, known, meaning if is_numeric else fold))

    def text(self, column: int) -> str:
        cell = f"c{column}::VARCHAR"
        return f"trim({cell}, {literal(BLANKS)})" if self.sheet.is_text else cell

    def fetch(self, readings: Sequence[Reading], start: int, stop: int) -> list[Column]:
        """Those rows of each column. A missing number is NaN."""
        columns = ", ".join(f"{reading.sql} AS r{i}" for i, reading in enumerate(readings))
        arrays = self._select(columns, start, stop).fetchnumpy().values()
        return [
            array if reading.levels is None else Coded(array, reading.levels)
            for reading, array in zip(readings, arrays, strict=True)
        ]

    def fetch_as_written(self, column: int, start: int, stop: int) -> list[str | None]:
        return [row[0] for row in self._select(f"c{column}::VARCHAR", start, stop).fetchall()]

    def spellings_of(self, column: int, reading: Reading) -> dict[float, str]:
        """How the file writes each distinct number of a column."""
        sql = f"SELECT {reading.sql}, min({self.text(column)}) FROM cells GROUP BY 1"
        return dict(self.sheet.query(sql).fetchall())

    def _select(self, columns: str, start: int, stop: int) -> Any:
        rows = f"rowid >= {start} AND rowid < {stop}"
        return self.sheet.query(f"SELECT {columns} FROM cells WHERE {rows}")

    def _name(self, column: int) -> str:
        return repr(self.sheet.names[column])

    @staticmethod
    def _unless(text: str, words: Any) -> str:
        return f" AND {text} NOT IN ({', '.join(map(literal, words))})" if words else ""

    def _present(self, column: int) -> str:
        text = self.text(column)
        sql = f"c{column} IS NOT NULL" + self._unless(
            f"lower({text})", [*map(str.lower, MISSING_NUMBER)]
        )
        if not self._missing:
            return sql
        cell, *words = (
            f"lower({spellings.as_word(t)})" for t in (text, *map(literal, self._missing))
        )
        return f"{sql} AND {cell} NOT IN ({', '.join(words)})"

    def _finish(self, sql: str, kind: str = "DOUBLE") -> Reading:
        sql = f"({sql})::{kind}"
        sentinels = []
        for word in self._missing:
            with contextlib.suppress(ValueError):
                if math.isfinite(sentinel := float(word.replace(",", "."))):
                    sentinels.append(f"try_cast({sentinel!r} AS {kind})")
        if sentinels:
            sql = f"CASE WHEN {sql} NOT IN ({', '.join(sentinels)}) THEN {sql} END"
        return Reading(f"coalesce({sql}, 'nan'::{kind})")

    def _number(self, column: int) -> str:
        return spellings.number(f"c{column}", self.text(column), self._decimal_mark)

    def _failing(self, column: int, sql: str) -> str:
        """The rows whose cell is neither missing nor read by `sql`."""
        return f"FROM cells WHERE CASE WHEN ({sql}) IS NULL THEN {self._present(column)} END"

    def _fits(self, column: int, sql: str) -> bool:
        return not self.sheet.one(f"SELECT 1 {self._failing(column, sql)} LIMIT 1")

    def _convert(self, column: int) -> Reading | None:
        """The one reading, as numbers, booleans or dates, that fits every cell."""
        if column in self._plain_columns:
            return self._finish(f"c{column}")
        text, date_format = self.text(column), self.sheet.options.date_format
        if self._fits(column, self._number(column)):
            self._check_marks(column)
            return self._finish(self._number(column))
        if self._fits(column, spellings.boolean(text)):
            return self._finish(spellings.boolean(text))
        if not date_format and not self._mostly(column, spellings.LIKE_A_DATE):
            return None
        readings = spellings.dates(text, date_format)
        fitting = [sql for sql in readings if self._fits(column, sql)]
        if len(fitting) > 1 and (
            doubt := self.sheet.one(f"SELECT {text} FROM cells WHERE {' <> '.join(fitting)}")
        ):
            raise ValueError(
                f"column {self._name(column)} of {self.sheet.path} holds dates such as "
                f"{doubt[0]!r}, where the day or the month could be first; pass --date-format, "
                "such as %d/%m/%Y or %m/%d/%Y"
            )
        return self._finish(fitting[0]) if fitting else None

    @cached_property
    def _plain_columns(self) -> set[int]:
        """Those that hold nothing but plain numbers. Most do, and need no other check."""
        if self._decimal_mark == "," or self._point_is_doubtful:
            return set()
        tests = [f"count(c{i}) = count({spellings.plain_number(f'c{i}')})" for i in self._strings]
        found: list[bool] = []
        for start in range(0, len(tests), _COLUMNS_PER_QUERY):
            some = ", ".join(tests[start : start + _COLUMNS_PER_QUERY])
            found += self.sheet.one(f"SELECT {some} FROM cells")
        return set(itertools.compress(self._strings, found))

    @property
    def _point_is_doubtful(self) -> bool:
        return self.sheet.separator == ";" and not self._marks_seen

    @cached_property
    def _marks_seen(self) -> list[str]:
        return decimal_marks(self.sheet, self._strings)

    def marks_to_remember(self) -> dict[str, str]:
        """The decimal mark by the separator, unless the file is as a clean one would be."""
        separator, marks = self.sheet.separator, self._marks_seen
        is_odd = self.sheet.options.decimal or separator == ";" or marks == [","]
        return {separator: marks[0]} if separator and is_odd and len(marks) == 1 else {}

    @property
    def _decimal_mark(self) -> str:
        return [*self._marks_seen, "."][0]

    def _check_marks(self, column: int) -> None:
        """1,234 is a thousand or about one. So is 1.234, where semicolons separate the cells."""
        if len(self._marks_seen) == 1:
            return
        marks = ".," if self._point_is_doubtful else ","
        text = self.text(column)
        has_mark = " OR ".join(f"contains(c{column}, '{mark}')" for mark in marks)
        rows = f"FROM cells WHERE CASE WHEN {has_mark} THEN {doubtful(text, marks)} END"
        if doubt := self.sheet.one(f"SELECT {text} {rows} LIMIT 1"):
            raise ValueError(
                f"column {self._name(column)} of {self.sheet.path} holds {doubt[0]!r}, where the "
                "mark could be for decimals or for thousands; pass --decimal , or --decimal ."
            )

    def _mostly(self, column: int, pattern: str) -> bool:
        """Whether half of the cells, or half of the distinct values, look like `pattern`."""
        alike = f"{spellings.matches('value', pattern)}::INTEGER"
        return bool(
            self.sheet.one(
                f"SELECT avg({alike}) >= 0.5 OR sum(n * {alike}) >= sum(n) / 2 "
                f"FROM {self._counts(column)}"
            )[0]
        )

    def _code_among_numbers(self, column: int) -> str | None:
        """One of the column's codes, if they are too many to be slips of the hand.

        They must also outnumber the distinct words, amounts and fractions.
        """
        like_code, amount, date = (
            spellings.matches("value", pattern)
            for pattern in (spellings.LIKE_A_CODE, spellings.LIKE_AN_AMOUNT, spellings.LIKE_A_DATE)
        )
        code = f"({like_code} AND NOT {amount} AND NOT {date})"
        other = f"NOT {code} AND NOT {spellings.matches('value', '[0-9]+')}"
        return self.sheet.one(
            f"SELECT CASE WHEN sum(n) FILTER ({code}) >= greatest(2, sum(n) * {_LEAST_CODES}) "
            f"AND count_if({code}) > count_if({other}) THEN min(value) FILTER ({code}) END "
            f"FROM {self._counts(column)}"
        )[0]

    def _counts(self, column: int) -> str:
        """A table of each distinct `value`, and the number `n` of its cells."""
        return (
            f"(SELECT {self.text(column)} AS value, count(*) AS n FROM cells "
            f"WHERE {self._present(column)} GROUP BY 1)"
        )

    def _not_a_number(self, column: int, advice: str) -> ValueError:
        readings, kind, flag = [self._number(column)], "a number", ""
        if self._mostly(column, spellings.LIKE_A_DATE):
            readings = spellings.dates(self.text(column), self.sheet.options.date_format)
            kind, flag = "a date like the others", ", or pass --date-format"
        strays = min((self._strays(column, sql) for sql in readings), key=len)
        row, cell = strays[0]
        other = "," if self._decimal_mark == "." else "."
        if self.sheet.one(f"SELECT {spellings.is_number(literal(cell), other)}")[0]:
            kind = f"a number with the decimal mark {self._decimal_mark!r}"
            remedy = f"Correct it, or pass --decimal {other} if that is the file's mark"
        elif len(strays) > _MOST_WORDS:
            remedy = f"Correct it and the others, such as {listed([strays[1][1]])}{flag}"
        else:
            words = " ".join(f"--missing {quoted(word)}" for _, word in strays)
            remedy = f"Correct it{flag}, or pass {words} if that means no value"
        return ValueError(
            f"column {self._name(column)} of {self.sheet.path} holds {listed([cell])} in data row "
            f"{row}, which is not {kind}. {remedy}{advice}"
        )

    def _strays(self, column: int, sql: str) -> list[tuple[int, str]]:
        """The first distinct cells that `sql` cannot read, each after its row."""
        word = spellings.as_word(self.text(column))
        query = f"SELECT min(rowid) + 1, {word} {self._failing(column, sql)} GROUP BY 2 ORDER BY 1"
        return self.sheet.query(f"{query} LIMIT 1000").fetchall()


def _respell(levels: Sequence[str], known: Sequence[str], key: Callable[[str], Any]) -> list[str]:
    exact, counts = set(known), Counter(map(key, known))
    by_key = {key(level): level for level in known if counts[key(level)] == 1}
    return [level if level in exact else by_key.get(key(level), level) for level in levels]
