"""Questions about all the cells of a column: which are missing, what they look like, what fits."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from gpuboost.data.reading import spellings
from gpuboost.data.reading.header import BLANKS, MISSING_NUMBER
from gpuboost.data.reading.sheet import Sheet, literal

_LEAST_CODES = 0.005  # The share of cells below which codes among numbers are taken for slips.


class Stray(NamedTuple):
    row: int  # The first that holds it, counted from 1.
    cell: str
    word: str  # The cell as --missing takes it.


def unless(text: str, words: Collection[str]) -> str:
    return f" AND {text} NOT IN ({', '.join(map(literal, words))})" if words else ""


class Survey:
    """`cell` is SQL for the column as it is stored, and `text` for its cells without blanks."""

    def __init__(self, sheet: Sheet, column: int) -> None:
        self._sheet, self.cell = sheet, f"c{column}"
        self.title = f"column {sheet.names[column]!r} of {sheet.path}"
        self.text = f"{self.cell}::VARCHAR"
        if sheet.is_text:
            self.text = f"trim({self.text}, {literal(BLANKS)})"

    def fits(self, sql: str) -> bool:
        """Whether `sql` reads every cell that is not missing."""
        return not self._sheet.one(f"SELECT 1 {self._failing(sql)} LIMIT 1")

    def is_empty(self) -> bool:
        return self.fits("NULL")

    def strays(self, readings: Iterable[str]) -> list[Stray]:
        """The first distinct cells that the best of these readings cannot read."""
        select = f"SELECT min(rowid) + 1, min({self.text}), {spellings.as_word(self.text)}"
        found = [
            self._sheet.query(
                f"{select} {self._failing(sql)} GROUP BY 3 ORDER BY 1 LIMIT 1000"
            ).fetchall()
            for sql in readings
        ]
        return [Stray(*stray) for stray in min(found, key=len)]

    def example(self, condition: str) -> str | None:
        row = self._sheet.one(f"SELECT {self.text} FROM cells WHERE {condition} LIMIT 1")
        return row[0] if row else None

    def mostly(self, pattern: str) -> bool:
        """Whether half of the cells, or half of the distinct values, look like `pattern`."""
        alike = f"{spellings.matches('value', pattern)}::INTEGER"
        verdict = f"avg({alike}) >= 0.5 OR sum(n * {alike}) >= sum(n) / 2"
        return bool(self._sheet.one(f"SELECT {verdict} FROM {self._counts()}")[0])

    def code_among_numbers(self) -> str | None:
        """One of the column's codes, if they are too many to be slips of the hand.

        They must also outnumber the distinct words, amounts and fractions.
        """
        like_code, amount, date = (
            spellings.matches("value", pattern)
            for pattern in (spellings.LIKE_A_CODE, spellings.LIKE_AN_AMOUNT, spellings.LIKE_A_DATE)
        )
        code = f"({like_code} AND NOT {amount} AND NOT {date})"
        other = f"NOT {code} AND NOT {spellings.matches('value', '[0-9]+')}"
        return self._sheet.one(
            f"SELECT CASE WHEN sum(n) FILTER ({code}) >= greatest(2, sum(n) * {_LEAST_CODES}) "
            f"AND count_if({code}) > count_if({other}) THEN min(value) FILTER ({code}) END "
            f"FROM {self._counts()}"
        )[0]

    def _counts(self) -> str:
        """A table of each distinct `value`, and the number `n` of its cells."""
        columns = f"{self.text} AS value, count(*) AS n"
        return f"(SELECT {columns} FROM cells WHERE {self._present()} GROUP BY 1)"

    def _failing(self, sql: str) -> str:
        return f"FROM cells WHERE CASE WHEN ({sql}) IS NULL THEN {self._present()} END"

    def _present(self) -> str:
        usual = [word.lower() for word in MISSING_NUMBER]
        sql = f"{self.cell} IS NOT NULL" + unless(f"lower({self.text})", usual)
        texts = self.text, *map(literal, self._sheet.options.missing)
        cell, *words = (f"lower({spellings.as_word(text)})" for text in texts)
        return f"{sql} AND {cell} NOT IN ({', '.join(words)})" if words else sql
