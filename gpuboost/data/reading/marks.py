"""Finds a text table's decimal mark, since 1,234 is a thousand or about one."""

from __future__ import annotations

from collections.abc import Sequence

from gpuboost.data.reading import spellings
from gpuboost.data.reading.sheet import Sheet

_SAMPLE = 200_000  # Cells


def decimal_marks(sheet: Sheet, used: Sequence[int]) -> list[str]:
    """The marks that the file shows. One is an answer; none or both leave a doubt.

    The flag comes first, then the `used` columns, then a training file with this separator. The
    other columns are asked last, and only about a cell that would otherwise be refused.
    """
    if sheet.options.decimal:
        return [sheet.options.decimal]
    marks, has_doubt = _evidence(sheet, used)
    usual = sheet.options.decimal_marks.get(sheet.separator or "")
    if not marks and usual in (".", ","):
        return [usual]
    return _evidence(sheet, range(len(sheet.names)))[0] if has_doubt and not marks else marks


def doubtful(text: str, marks: str) -> str:
    """SQL for whether the text is a number in which one of `marks` may have either meaning."""
    return spellings.matches(text, rf"[+-]?[1-9]\d{{0,2}}[{marks}]\d{{3}}")


def _evidence(sheet: Sheet, columns: Sequence[int]) -> tuple[list[str], bool]:
    """Marks for which the first rows hold a number that the other cannot read; and any doubt."""
    strings = [f"c{column}" for column in columns if sheet.types[column] == "VARCHAR"]
    if not strings:
        return [], False
    point, comma = (spellings.is_number("trim(cell)", mark) for mark in ".,")
    doubt = doubtful("trim(cell)", ".," if sheet.separator == ";" else ",")
    *seen, has_doubt = sheet.one(
        f"SELECT bool_or({point} AND NOT {comma}), bool_or({comma} AND NOT {point}), "
        f"bool_or({doubt}) FROM (SELECT unnest([{', '.join(strings)}]) AS cell FROM cells "
        f"WHERE rowid <= {_SAMPLE // len(strings)})"
    )
    return [mark for mark, is_seen in zip(".,", seen, strict=True) if is_seen], bool(has_doubt)
