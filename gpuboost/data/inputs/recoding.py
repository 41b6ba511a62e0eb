"""Matches the levels of a table's column to a model's categories, and reports what cannot be."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.census import mixes_numbers
from gpuboost.data.inputs.table import Request
from gpuboost.data.schema import DATE, Category, Schema, Unlisted, as_text
from gpuboost.data.times import seconds_of_level
from gpuboost.notices import warn

UNSEEN = -1.0
FEWEST_STRANGERS = 5  # Of distinct values, before it is odd that the model knows none of them.
STRANGE_CHANCE = 0.01  # And they must be this unlikely to be its unlisted rare levels.

T = TypeVar("T")


def model_numbers(
    schema: Schema, feature: int, levels: Sequence[Category], time: str | None
) -> NDArray[np.float64]:
    """Each level's code or UNSEEN, or for a numeric feature its value.

    `time` says that the levels are dates or durations.
    """
    if not levels:
        return np.empty(0)
    is_text, wants_text = isinstance(levels[0], str), schema.holds_text(feature)
    code_of = schema.codes.get(feature)
    if DATE in (time, schema.times.get(feature)):  # A date has many spellings.
        dates, known = [seconds_of_level(level) for level in levels], codes_by_date(schema, feature)
        if known is not None and not any(map(math.isnan, dates)):
            return np.array(dates if code_of is None else [known.get(d, UNSEEN) for d in dates])
        if code_of is None:
            levels = [level for level, date in zip(levels, dates, strict=True) if date != date]
    if wants_text and not is_text and takes_numbers(schema, feature):
        levels = [as_text(level) for level in levels]
    elif wants_text is not None and is_text != wants_text:
        wrong_kind(schema, feature, f"values such as {levels[0]!r}")
    if code_of is None:
        return np.array(levels, np.float64)
    if not code_of:
        return np.full(len(levels), UNSEEN)
    codes = np.array([code_of.get(level, UNSEEN) for level in levels], np.float64)
    if not wants_text and (by_float32 := codes_by_float32(schema, feature)):
        for index in np.flatnonzero(codes == UNSEEN).tolist():
            codes[index] = by_float32.get(_float32(levels[index]), UNSEEN)
    return codes


def _kept(work_out: Callable[[Schema, int], T]) -> Callable[[Schema, int], T]:
    """Work something out once for each feature of a model."""

    @functools.wraps(work_out)
    def look_up(schema: Schema, feature: int) -> T:
        key = work_out.__name__, feature
        if key not in schema.matchings:
            schema.matchings[key] = work_out(schema, feature)
        return schema.matchings[key]

    return look_up


@_kept
def codes_by_date(schema: Schema, feature: int) -> dict[float, int] | None:
    """The codes by seconds, or None if some category is not a date."""
    known = {seconds_of_level(level): code for level, code in schema.codes.get(feature, {}).items()}
    return None if any(map(math.isnan, known)) else known


@_kept
def codes_by_float32(schema: Schema, feature: int) -> dict[float, float]:
    """The codes of fractions such as 0.1, which are other numbers in the other precision."""
    codes: dict[float, float] = {}
    for level, code in schema.codes[feature].items():
        if isinstance(level, float):
            codes[_float32(level)] = UNSEEN if _float32(level) in codes else code
    return codes


def _float32(level: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(level))


def respell_date(schema: Schema, feature: int, level: Category) -> Category:
    """A new level that is a date, as text or as seconds like the feature's other categories."""
    if not schema.holds_text(feature):
        return seconds_of_level(level)
    if isinstance(level, str):
        return level
    return str(np.datetime64(round(level * 10**6), "us"))


@_kept
def takes_numbers(schema: Schema, feature: int) -> bool:
    """Whether a feature that held text mixed it with numbers, or has no level to be mistaken for.

    Numbers for any other text are more likely to be its codes.
    """
    rare = schema.rare.get(feature)
    if isinstance(rare, Unlisted):
        return rare.holds != "text" or not schema.categorical[feature]
    return mixes_numbers(schema.codes[feature])


def unseen_code(request: Request, feature: int) -> float:
    """What a level that the model does not know becomes."""
    if request.unseen_categories == "missing" and not request.schema.is_open(feature):
        return math.nan
    return request.schema.unseen_code(feature)


def wrong_kind(schema: Schema, feature: int, given: str) -> NoReturn:
    known = next(iter(schema.codes.get(feature, ())), None)
    trained = "text" if schema.holds_text(feature) else "numbers"
    trained = f"{schema.times[feature]}s" if feature in schema.times else trained
    trained = trained if known is None else f"categories such as {known!r}"
    raise ValueError(
        f"feature {schema.name(feature)!r} held {trained} in training, but here it holds "
        f"{given}; pass a data frame whose column has the same kind of values"
        + (", not their codes" if feature in schema.categorical else "")
    )


def refuse_unseen(schema: Schema, feature: int, row: int, value: object) -> NoReturn:
    cause = "training never saw"
    if schema.is_open(feature):
        cause += (
            ", or saw too rarely for the model to list it (min_cat_rows=1, or "
            'unseen_categories="error" in training, lists them all)'
        )
    raise ValueError(
        f"feature {schema.name(feature)!r} has the category {value!r} in row {row}, which {cause}; "
        'pass unseen_categories="other" to predict it like an ordinary row'
    )


def check_unseen(
    schema: Schema, feature: int, levels: Sequence[Any], n_unseen: int, is_plain: bool
) -> None:
    """Warn if unseen levels look like a mistake. `is_plain` says that they were bare numbers."""
    learned, rare, name = (
        schema.categorical[feature],
        schema.rare.get(feature),
        schema.name(feature),
    )
    if not learned:
        return
    codes = range(-1, len(schema.codes[feature]))
    if (
        is_plain
        and not isinstance(rare, Unlisted)
        and all(level % 1 == 0 and int(level) in codes for level in levels)
    ):
        warn(
            f"Feature {name!r} seems to hold the codes of its categories, counted from 0, but the "
            f"model matches their values, such as {learned[-1]!r}. Pass the values, or a data "
            "frame with a categorical column."
        )
    elif n_unseen == len(levels) >= FEWEST_STRANGERS:
        chance = rare.share**n_unseen if isinstance(rare, Unlisted) else 0.0
        if chance < STRANGE_CHANCE:
            warn(
                f"No value of feature {name!r} is among its categories in training, such as "
                f"{learned[0]!r}, so it cannot affect these predictions. Check their spelling."
            )


def check_time(schema: Schema, feature: int, time: str | None) -> None:
    """Warn if a column of numbers or times is not what the feature held in training."""
    trained, name = schema.times.get(feature), schema.name(feature)
    if trained is not None and time != trained:
        unit = "seconds since 1970" if trained == DATE else "seconds"
        warn(
            f"Feature {name!r} held {trained}s in training, but here it holds {time or 'number'}s, "
            f"which are read as {unit}. Convert the column to {trained}s."
        )
    elif not trained and time and schema.knows_columns and not schema.holds_text(feature):
        warn(
            f"Feature {name!r} held numbers in training, but here it holds {time}s, which are "
            "read as seconds. Convert the column to the numbers that training had."
        )


def check_exact_ids(name: str, levels: Sequence[Any], dtype: np.dtype[Any]) -> None:
    """Warn if whole-number categories came as floats too narrow to tell them apart."""
    if dtype.kind != "f" or not levels or isinstance(levels[0], str):
        return
    if 2 ** (np.finfo(dtype).nmant + 1) < max(map(abs, levels)) <= 2**64:
        warn(
            f"The categories of feature {name!r} are {dtype} numbers so large that neighbouring "
            "ids have merged. Read the column as integers (pandas' Int64 allows gaps) or as text."
        )
