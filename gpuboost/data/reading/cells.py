"""Decides whether a column holds numbers, dates or categories, and fetches it as arrays.

Every cell of a column takes part in the decision, and a doubt is an error that names the cell.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.calendar import UTC, in_zone
from gpuboost.data.inputs.columns import Coded, Column
from gpuboost.data.reading import spellings
from gpuboost.data.reading.header import MISSING_TEXT, fold, meaning
from gpuboost.data.reading.marks import decimal_marks, doubtful
from gpuboost.data.reading.sheet import Sheet, literal
from gpuboost.data.reading.survey import Stray, Survey, unless
from gpuboost.data.reading.wording import listed, quoted
from gpuboost.data.schema import DATE, DURATION
from gpuboost.lazy import cached_property

_STRINGS = ("VARCHAR", "ENUM", "UUID")
_DATES = ("DATE", "TIMESTAMP")
_MOST_WORDS = 10  # That a message offers to --missing.
_COLUMNS_PER_QUERY = 32  # DuckDB's planning takes time that grows with the square of this.


class Reading(NamedTuple):
    """SQL for a column's numbers, or for its codes into `levels`."""

    sql: str
    levels: Sequence[Any] | None = None
    time: str | None = None  # DATE or DURATION, if the numbers are seconds.
    date_format: str | None = None  # Where the cells could have been read in another way.


NOTHING = Reading("'nan'::FLOAT")


class Cells:
    def __init__(self, sheet: Sheet, numeric: Iterable[int]) -> None:
        """`numeric` holds the columns that may be read as numbers."""
        self.sheet, self._note = sheet, sheet.options.note
        self._strings = [column for column in numeric if sheet.types[column] == "VARCHAR"]
        self._missing = [word.strip() for word in sheet.options.missing]
        self._enums = 0

    def infer(self, column: int, advice: str) -> Reading:
        """Numbers, dates, or else categories. `advice` says how to ask for categories."""
        survey, kind = Survey(self.sheet, column), self.sheet.types[column]
        date_format = self.sheet.options.date_format
        may_fit = date_format and not kind.startswith(_DATES) and not survey.is_empty()
        if may_fit and (reading := self._read_dates(survey, date_format)):
            return reading  # Also where the cells look like numbers: 20240131.
        if not kind.startswith(_STRINGS):
            return self.numbers(column)
        if not self.sheet.is_text:  # Parquet states its types.
            if survey.mostly(spellings.LIKE_A_NUMBER):
                self._note(f"The {survey.title} is stored as text, so it is read as categories.")
            return self.categories(column)
        if reading := self._convert(column):
            return reading
        if survey.fits(f"nullif({spellings.matches(survey.text, spellings.LIKE_A_BAND)}, false)"):
            return self.categories(column)
        if survey.mostly(f"{spellings.LIKE_A_NUMBER}|{spellings.LIKE_A_DATE}"):
            if not (code := survey.code_among_numbers()):
                raise self._not_a_number(survey, advice)
            self._note(
                f"The {survey.title} holds codes such as {listed([code])} among its numbers, so it "
                "is read as categories."
            )
            return self.categories(column)
        reading = self.categories(column)
        if len(reading.levels or ()) > _MOST_WORDS and survey.mostly(spellings.LIKE_A_MEASURE):
            self._note(
                f"Warning: {survey.title} is read as categories. If it holds amounts, remove "
                "their units."
            )
        return reading

    def numbers(self, column: int) -> Reading:
        """A column that must hold numbers, booleans or dates."""
        survey, kind = Survey(self.sheet, column), self.sheet.types[column]
        if kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION", "BLOB", "GEOM")):
            raise ValueError(
                f"{survey.title} has the type {kind[:40]}, which is neither numbers nor "
                "categories; leave it out with --drop"
            )
        if kind == "VARCHAR":
            if reading := self._convert(column):
                return reading
            raise self._not_a_number(survey, "")
        if kind.startswith(("DATE", "TIME", "INTERVAL")):
            time = DATE if kind.startswith(_DATES) else DURATION
            return self._finish(f"epoch({survey.cell})")._replace(time=time)
        return self._finish(survey.cell, "FLOAT" if kind == "FLOAT" else "DOUBLE")

    def dates(self, column: int, usual_format: str | None) -> Reading:
        """A column that held dates in training, where they were written in `usual_format`."""
        if self.sheet.types[column].startswith(_DATES):
            return self.numbers(column)
        survey, given = Survey(self.sheet, column), self.sheet.options.date_format
        formats = dict.fromkeys([given] if given else [usual_format, None])
        for date_format in formats:
            if reading := self._read_dates(survey, date_format, usual_format):
                return reading
        strays = survey.strays(
            sql for f in formats for sql in spellings.dates(survey.text, f).values()
        )
        row, _, word = strays[0]
        if re.fullmatch(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?", word):
            raise ValueError(
                f"{survey.title} held dates in training, but has the number {word} in data row "
                f"{row}. Save spreadsheet serials and epoch seconds as dates (2024-01-31); for "
                "dates such as 20240131 pass --date-format %Y%m%d"
            )
        raise _stray_error(
            survey, strays, "a date, as it was in training", ", or pass --date-format"
        )

    def categories(self, column: int, known: Collection[str] | None = None) -> Reading:
        """Levels take the spelling in `known` if they differ from it only in case or spaces."""
        text = Survey(self.sheet, column).text
        absent = set(self._missing)
        if self.sheet.is_text:
            absent |= set(MISSING_TEXT) - set(known or ())
        self._enums += 1
        enum = f"levels{self._enums}"
        source = f"FROM cells WHERE {text} IS NOT NULL" + unless(text, absent)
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

    def integers(self, column: int) -> Reading:
        """Whole numbers as categories, since floats would merge long ids."""
        reading = self.categories(column)
        ids = [int(s) if re.fullmatch(r"-?\d+", s) else math.nan for s in reading.levels or ()]
        return reading._replace(levels=ids)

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
        sql = f"SELECT {reading.sql}, min({Survey(self.sheet, column).text}) FROM cells GROUP BY 1"
        return dict(self.sheet.query(sql).fetchall())

    def _select(self, columns: str, start: int, stop: int) -> Any:
        rows = f"rowid >= {start} AND rowid < {stop}"
        return self.sheet.query(f"SELECT {columns} FROM cells WHERE {rows}")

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

    def _number(self, survey: Survey) -> str:
        return spellings.number(survey.cell, survey.text, self._decimal_mark)

    def _convert(self, column: int) -> Reading | None:
        """The one reading, as numbers, booleans or dates, that fits every cell."""
        if column in self._plain_columns:
            return self._finish(f"c{column}")
        survey, date_format = Survey(self.sheet, column), self.sheet.options.date_format
        if survey.fits(self._number(survey)):
            self._check_marks(survey)
            return self._finish(self._number(survey))
        if survey.fits(spellings.boolean(survey.text)):
            return self._finish(spellings.boolean(survey.text))
        if not date_format and not survey.mostly(spellings.LIKE_A_DATE):
            return None
        return self._read_dates(survey, date_format)

    def _read_dates(
        self, survey: Survey, date_format: str | None, usual_format: str | None = None
    ) -> Reading | None:
        """If the day or the month could be first, they take their order in `usual_format`."""
        readings = spellings.dates(survey.text, date_format)
        fitting = [name for name, sql in readings.items() if survey.fits(sql)]
        if not fitting:
            return None
        if len(fitting) > 1:
            if not (doubt := survey.example(" <> ".join(readings.values()))):
                return self._finish(readings[fitting[0]])._replace(time=DATE)
            fitting = [name for name in fitting if _order(name) == _order(usual_format or "")]
            if not fitting:
                raise ValueError(
                    f"{survey.title} holds dates such as {doubt!r}, where the day or the month "
                    "could be first; pass --date-format, such as %d/%m/%Y or %m/%d/%Y"
                )
        return self._finish(readings[fitting[0]])._replace(time=DATE, date_format=fitting[0])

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

    def _check_marks(self, survey: Survey) -> None:
        """1,234 is a thousand or about one. So is 1.234, where semicolons separate the cells."""
        if len(self._marks_seen) == 1:
            return
        marks = ".," if self._point_is_doubtful else ","
        has_mark = " OR ".join(f"contains({survey.cell}, '{mark}')" for mark in marks)
        if doubt := survey.example(f"CASE WHEN {has_mark} THEN {doubtful(survey.text, marks)} END"):
            raise ValueError(
                f"{survey.title} holds {doubt!r}, where the mark could be for decimals or for "
                "thousands; pass --decimal , or --decimal ."
            )

    def _not_a_number(self, survey: Survey, advice: str) -> ValueError:
        if survey.mostly(spellings.LIKE_A_DATE):
            strays = survey.strays(
                spellings.dates(survey.text, self.sheet.options.date_format).values()
            )
            flag = ", or pass --date-format"
            return _stray_error(survey, strays, "a date like the others", flag, advice)
        strays, mark = survey.strays([self._number(survey)]), self._decimal_mark
        other = "," if mark == "." else "."
        if self.sheet.one(f"SELECT {spellings.is_number(literal(strays[0].cell), other)}")[0]:
            return ValueError(
                f"{survey.title} holds {strays[0].cell!r} in data row {strays[0].row}, which is "
                f"not a number with the decimal mark {mark!r}. Correct it, or pass --decimal "
                f"{other} if that is the file's mark{advice}"
            )
        return _stray_error(survey, strays, "a number", advice=advice)


def with_times(columns: Sequence[Column], readings: Sequence[Reading]) -> list[Column]:
    """Fetched columns, with seconds in the types by which the library knows dates and durations."""

    def typed(column: Any, time: str | None) -> Column:
        if time is None:
            return column
        whole = np.floor(column)  # Far from 1970, a float64 cannot hold the microseconds.
        spans = whole.astype("m8[s]") + np.rint((column - whole) * 1e6).astype("m8[us]")
        return in_zone(np.datetime64(0, "us") + spans, UTC) if time == DATE else spans

    return [typed(column, read.time) for column, read in zip(columns, readings, strict=True)]


def _stray_error(
    survey: Survey, strays: Sequence[Stray], kind: str, flag: str = "", advice: str = ""
) -> ValueError:
    words = " ".join(f"--missing {quoted(stray.word)}" for stray in strays)
    remedy = f"Correct it{flag}, or pass {words} if that means no value"
    if len(strays) > _MOST_WORDS:
        remedy = f"Correct it and the others, such as {listed([strays[1].cell])}{flag}"
    elif any(s.word != s.cell and isinstance(meaning(s.word), float) for s in strays):
        remedy = "Correct it"  # With --missing, that number would be lost in every row.
    return ValueError(
        f"{survey.title} holds {listed([strays[0].cell])} in data row {strays[0].row}, which is "
        f"not {kind}. {remedy}{advice}"
    )


def _order(date_format: str) -> list[str]:
    """The first two of day, month and year."""
    return re.findall("%-?([dmyY])", date_format)[:2]


def _respell(levels: Sequence[str], known: Collection[str], key: Callable[[str], Any]) -> list[str]:
    exact, counts = set(known), Counter(map(key, known))
    by_key = {key(level): level for level in known if counts[key(level)] == 1}
    return [level if level in exact else by_key.get(key(level), level) for level in levels]
