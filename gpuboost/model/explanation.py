"""SHAP values as a `shap.Explanation`, with the rows in forms that shap's plots can draw.

Those plots place and colour points by `data`, which must be numbers, and write `display_data`. A
column whose display is text gets a tick for each value, and its numbers must then be 0, 1, 2, ...
"""

from __future__ import annotations

import datetime
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import select_backend
from gpuboost.backends.host_arrays import as_matrix
from gpuboost.data import calendar, transfer
from gpuboost.data.dataset import Dataset
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.inputs.columns import Coded, Column, seconds_in, time_of
from gpuboost.data.inputs.table import Request, match_columns
from gpuboost.data.schema import DATE, Category, Schema, as_text
from gpuboost.layout import DenseValues
from gpuboost.model.classes import is_multiclass, stored_classes
from gpuboost.model.model import Model

MISSING = "missing"
MOST_DATE_TICKS = 31


class Label(str):
    """Text that is spelled for shap's plots, but equals the original, so look-ups still work."""

    original: str

    def __eq__(self, other: object) -> bool:
        return self.original.__eq__(getattr(other, "original", other))

    def __ne__(self, other: object) -> bool:
        return self.original.__ne__(getattr(other, "original", other))

    def __hash__(self) -> int:
        return hash(self.original)


class Time(float):
    """A number that prints as a date or a duration. As text, each would get a tick of its own."""

    text: str

    def __repr__(self) -> str:
        return self.text


class _Shown(NamedTuple):
    numbers: NDArray[Any]
    display: NDArray[np.object_] | None = None  # None if the numbers speak for themselves.


def import_shap() -> Any:
    """The shap package, or an error that says how to do with or without it."""
    try:
        import shap
    except ImportError as error:
        raise ImportError(
            "explain returns a shap.Explanation. Run: pip install shap. Without it, "
            "gpuboost.interpret.shap_values gives the same values as arrays."
        ) from error
    return shap


def as_explanation(model: Model, dataset: Dataset, contributions: NDArray[np.float64]) -> Any:
    """`contributions` is (rows, outputs, columns + 1). Rows that are paged are not shown."""
    values, bias = contributions[..., :-1].transpose(0, 2, 1), contributions[..., -1]
    is_single = model.n_outputs == 1
    data, display = _show_rows(model, dataset) if isinstance(dataset, DMatrix) else (None, None)
    # Matplotlib reads what stands between two "$" as a formula. Those in values are all escaped.
    names = [_label(name) if name.count("$") > 1 else name for name in model.feature_names]
    return import_shap().Explanation(
        values[..., 0] if is_single else values,
        base_values=bias[:, 0] if is_single else bias,
        data=data,
        display_data=display,
        feature_names=names,
        output_names=None if is_single else _output_names(model),
    )


def _output_names(model: Model) -> list[str]:
    """The labels of the classes, the levels of the quantiles, or else the outputs' numbers."""
    names: Sequence[Any] = model.objective.levels
    if is_multiclass(model):
        names = stored_classes(model).tolist()
    return list(map(str, names if len(names) == model.n_outputs else range(model.n_outputs)))


def _show_rows(model: Model, rows: DMatrix) -> tuple[NDArray[np.float64], NDArray[Any] | None]:
    """`data` and `display_data`."""
    columns = [
        _show(column, feature, model.schema, rows.missing)
        for feature, column in enumerate(_columns(model, rows))
    ]
    data = np.array([column.numbers for column in columns], np.float64).T
    if all(column.display is None for column in columns):
        return data, None
    display = data.astype(object)
    for feature, column in enumerate(columns):
        if column.display is not None:
            display[:, feature] = column.display
    return data, display


def _columns(model: Model, rows: DMatrix) -> Iterator[Column]:
    """The user's column for each of the model's. One that is absent or unreadable is missing."""
    schema, names = model.schema, rows.feature_names
    is_whole = rows.on_device or rows._table.is_sparse
    matrix = _host_matrix(rows, model.xgboost_rules) if is_whole else None
    known = set(names if names and schema.feature_names else model.feature_names)
    for feature, place in enumerate(match_columns(names, rows.num_col(), schema, schema.empty)):
        column = rows._table.column(place) if matrix is None else matrix[:, place]
        is_lost = schema.name(feature) not in known or isinstance(column, Exception)
        yield np.full(rows.num_row(), np.nan) if is_lost else column


def _host_matrix(rows: DMatrix, absent_is_missing: bool) -> NDArray[Any]:
    """Sparse or device data, as it was given."""
    width = rows.num_col()
    request = Request(Schema(width), range(width), rows.missing, rows.unseen_categories)
    values = rows._table.values(select_backend("cpu"), request)
    if not isinstance(values, DenseValues):
        values = transfer.filled_in(values, np.nan if absent_is_missing else 0.0)
    return as_matrix(values)


def _show(column: Column, feature: int, schema: Schema, missing: float) -> _Shown:
    time = schema.times.get(feature) or time_of(column)
    order = schema.codes[feature] if feature in schema.ordered else {}
    is_text = isinstance(column, Coded) and column.holds_text
    if isinstance(column, Coded) and (feature in schema.categorical or (is_text and not time)):
        codes = column.codes
        if missing in column.levels:
            codes = np.where(codes == column.levels.index(missing), -1, codes)
        own_order = dict(zip(column.levels, itertools.count())) if column.is_ordered else {}
        return _show_categories(codes, column.levels, order or own_order)
    numbers = seconds_in(column, missing)  # Plain numbers are left as they are.
    if time == DATE:
        zones = {date.column: date.zone for date in schema.calendar}
        zone = zones.get(feature) or calendar.zone_of(column) or calendar.UTC
        return _show_dates(numbers, zone)
    if time:
        return _Shown(numbers, _times(numbers, numbers, _duration))
    is_boolean = not isinstance(column, Coded) and column.dtype.kind == "b"
    is_boolean |= schema.feature_types is not None and schema.feature_types[feature] == "i"
    if is_boolean and np.isin(numbers[numbers == numbers], (0, 1)).all():
        codes = np.nan_to_num(numbers, nan=2).astype(np.int64)
        return _Shown(codes, np.array(["False", "True", MISSING], object)[codes])
    if feature not in schema.categorical:
        return _Shown(numbers)
    distinct, codes = np.unique(numbers, return_inverse=True)
    levels, known = distinct.tolist(), schema.categorical[feature]
    if schema.coding != "values":  # Plain numbers are codes.
        levels = [known[int(code)] if 0 <= code < len(known) else code for code in levels]
    return _show_categories(np.where(np.isnan(numbers), -1, codes), levels, order)


def _show_categories(
    codes: NDArray[Any], levels: Sequence[Category], order: Mapping[Category, int]
) -> _Shown:
    """The levels in these rows are numbered in that order, or else sorted. Missing is last."""

    def rank(code: int) -> tuple[Any, ...]:
        return order.get(levels[code], math.inf), isinstance(levels[code], str), levels[code]

    used = sorted(np.unique(codes[codes >= 0]).tolist(), key=rank)
    places = np.full(len(levels) + 1, len(used))
    places[used] = range(len(used))
    return _show_texts(places[codes], [as_text(levels[code]) for code in used])


def _show_texts(codes: NDArray[Any], texts: list[str]) -> _Shown:
    """The code after the last text's stands for a missing value."""
    labels = [*map(_label, texts), f"({MISSING})" if MISSING in texts else MISSING]
    return _Shown(codes, np.fromiter(labels, object, len(labels))[codes])


def _label(text: str) -> str:
    """shap's bar plot strips the last zeros of a value, even of text, unless a space follows."""
    label = Label(text.replace("$", r"\$") + " " * text.endswith("0"))
    label.original = text
    return text if len(label) == len(text) else label


def _show_dates(seconds: NDArray[np.float64], zone: str) -> _Shown:
    """Years with their fractions, on the zone's clock. A few dates within a year are categories."""
    starts, offsets = calendar.zone_offsets(zone if calendar.find_zone(zone) else calendar.UTC)
    seconds = np.where(np.abs(seconds) < calendar.FARTHEST, seconds, np.nan)
    local = np.floor(seconds + offsets[np.searchsorted(starts, seconds, "right") - 1])
    moments = np.nan_to_num(local).astype(np.int64).astype("M8[s]")
    year = moments.astype("M8[Y]")
    fractions = (moments - year) / ((year + 1).astype("M8[s]") - year)
    years = np.where(np.isnan(local), np.nan, 1970 + year.astype(np.int64) + fractions)
    distinct = np.unique(local[local == local])
    if 1 < len(distinct) <= MOST_DATE_TICKS and np.nanmax(years) - np.nanmin(years) < 1:
        return _show_texts(np.searchsorted(distinct, local), list(map(_date, distinct.tolist())))
    return _Shown(years, _times(years, local, _date))


def _times(
    numbers: NDArray[Any], seconds: NDArray[Any], spell: Callable[[float], str]
) -> NDArray[np.object_]:
    distinct, firsts, codes = np.unique(seconds, return_index=True, return_inverse=True)
    cells = np.fromiter(map(Time, numbers[firsts]), object, len(firsts))
    for cell, value in zip(cells, distinct.tolist(), strict=True):
        cell.text = spell(value) if abs(value) < calendar.FARTHEST else MISSING
    return cells[codes]


def _date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).removesuffix("T00:00:00").replace("T", " ")


def _duration(seconds: float) -> str:
    days, rest = divmod(abs(seconds), calendar.DAY)
    clock = datetime.timedelta(seconds=rest)
    return "-" * (seconds < 0) + (f"{days:.0f}d {clock}" if days else str(clock))
