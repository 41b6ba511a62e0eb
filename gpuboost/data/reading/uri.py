"""A file name with XGBoost's options, such as `train.csv?format=csv&label_column=0`."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data import binary_file
from gpuboost.data.binary_file import Stored
from gpuboost.data.inputs.arrays import ArrayTable
from gpuboost.data.inputs.columns import ColumnTable
from gpuboost.data.reading.cells import Cells, with_times
from gpuboost.data.reading.libsvm import read_libsvm
from gpuboost.data.reading.sheet import SUFFIXES, FileOptions, Sheet
from gpuboost.data.reading.survey import Survey
from gpuboost.data.reading.wording import listed, quoted
from gpuboost.files import MissingFileError
from gpuboost.notices import warn
from gpuboost.param_values import suggest

_ROLES = {"label_column": "label", "weight_column": "weight", "qid_column": "qid"}
_FOR_TABLES = (*_ROLES, "drop", "categorical", "missing", "date_format")
_OPTIONS = {
    "libsvm": ("indexing_mode", "label_column", "encoding"),
    "csv": (*_FOR_TABLES, "delimiter", "header", "decimal", "encoding"),
    "parquet": _FOR_TABLES,
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_ALLOWED = {
    "delimiter": (r'[^"\r\n]', "one character, tab or space"),
    "decimal": ("[.,]", ". or ,"),
    "header": ("[01]", "0 or 1"),
    "indexing_mode": (r"-?\d+", "0, 1, or -1 for 1 if no index is 0"),
}
# The readers' messages name the command line's flags.
_FLAG = re.compile(
    r"--(encoding|separator|decimal|date-format|missing|categorical|drop|format|no-header)"
    r"(?:(?: |=)('(?:[^']|'\"'\"')*'|[.,](?!\S)|%\S+|cp1252|utf-16))?"
)


class _Options(dict[str, list[str]]):
    """Each option's values. `drop`, `categorical` and `missing` may have several."""

    def last(self, name: str) -> str | None:
        return self[name][-1] if name in self else None


def read_uri(uri: str | os.PathLike[str]) -> Stored:
    """The contents of a local file: text, Parquet, or what `DMatrix.save_binary` wrote."""
    path, options = _split(os.path.expanduser(os.fsdecode(uri)))
    if not os.path.exists(path):
        raise MissingFileError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    if binary_file.is_binary(path):
        if options:
            raise ValueError(f"{path} was written by save_binary, so it takes no options")
        return binary_file.read(path)
    kind = _check_options(path, options)
    path = os.path.join(".", path) if path == "-" else path  # Not standard input.
    try:
        if kind == "libsvm":
            return _read_entries(path, options)
        with contextlib.ExitStack() as stack:
            return _read_table(path, kind, options, stack)
    except ValueError as error:
        raise ValueError(_FLAG.sub(_as_option, str(error))) from None


def _split(uri: str) -> tuple[str, _Options]:
    options = _Options()
    if os.path.exists(uri):
        return uri, options
    if re.match(r"[A-Za-z][\w+.-]+://", uri):
        raise ValueError(f"{uri} is a URL, and only local files are read; download it first")
    path, _, query = uri.partition("?")
    if cache := re.search(r"(?<!=)#[^&=]*$", query):
        query = query[: cache.start()]
        warn(f"{cache[0]!r} is ignored: the file is read into memory. PagedDMatrix uses the disk.")
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"the option {pair!r} of {path} has no value; write {pair}=VALUE")
        value = _SEPARATOR_NAMES.get(value, value) if name == "delimiter" else value
        options.setdefault(name, []).append(value)
    return path, options


def _check_options(path: str, options: _Options) -> str:
    """The file's format, if it takes these options."""
    suffix = ".parquet" if os.path.isdir(path) else Path(path.lower().removesuffix(".gz")).suffix
    kind = options.last("format") or SUFFIXES.get(suffix)
    if kind not in _OPTIONS:
        raise ValueError(
            f"the format of {path} must be libsvm, csv or parquet; name it, as in "
            f"{path + '?format=libsvm'!r}"
        )
    known = ("format", *_OPTIONS[kind])
    for name, values in options.items():
        if name not in known:
            raise ValueError(
                f"format={kind} has no option {name!r}. It takes {', '.join(known[1:])}."
                f"{suggest(name, known)}"
            )
        pattern, wanted = _ALLOWED.get(name, (".*", "one line"))
        if not re.fullmatch(pattern, values[-1]):
            raise ValueError(f"the option {name} must be {wanted}, not {values[-1]!r}")
    try:
        "a".encode(_encoding(options))
    except LookupError:
        raise ValueError(f"the encoding {_encoding(options)!r} is unknown") from None
    return kind


def _encoding(options: _Options) -> str:
    return options.last("encoding") or FileOptions.encoding


def _as_option(flag: re.Match[str]) -> str:
    if flag[1] == "no-header":
        return "&header=0"
    name = "delimiter" if flag[1] == "separator" else flag[1].replace("-", "_")
    value = flag[2] or "..."
    return f"&{name}=" + (value[1:-1].replace("'\"'\"'", "'") if value[0] == "'" else value)


def _read_entries(path: str, options: _Options) -> Stored:
    label_column = options.last("label_column")
    if label_column not in (None, "0", "-1"):
        raise ValueError("a LibSVM file's label_column must be 0, or -1 if it has no labels")
    mode = int(options.last("indexing_mode") or 0)
    file = read_libsvm(path, _encoding(options), None, label_column != "-1")
    if file.weights is not None and label_column is None:
        warn(
            f"Each line of {path} is taken to start with label:weight. Add &label_column=0 if "
            "that is right, or &label_column=-1 if the file has no labels."
        )
    table, has_index_0 = file.entries, not file.entries._indices.all()
    if mode > 0 and has_index_0:
        raise ValueError(f"{path} has the index 0, so it cannot be read with indexing_mode={mode}")
    if mode and not has_index_0 and table.n_columns > 1:
        table = table._select(range(1, table.n_columns))
    labels = None if label_column == "-1" else file.labels
    fields = {"label": labels, "weight": file.weights, "qid": file.queries}
    return Stored(table, fields, has_open_width=True)


def _read_table(path: str, kind: str, options: _Options, stack: contextlib.ExitStack) -> Stored:
    roles = {name: value for name in _ROLES if (value := options.last(name)) not in (None, "-1")}
    mentioned = [*roles.values(), *options.get("drop", ()), *options.get("categorical", ())]
    expected = [name for name in mentioned if not name.isdecimal()]
    header = options.last("header") or ("1" if expected else None)
    how = FileOptions(
        format=kind,
        encoding=_encoding(options),
        separator=options.last("delimiter"),
        decimal=options.last("decimal"),
        date_format=options.last("date_format"),
        no_header=None if header is None else header == "0",
        missing=options.get("missing", ()),
        note=lambda remark: warn(remark.removeprefix("Warning: ")),
    )
    sheet = Sheet(path, how, expected, stack)
    if sheet.is_text and len(sheet.names) == 1 and not how.separator:
        survey = Survey(sheet, 0)
        if line := survey.example(f"contains({survey.text}, ' ')"):
            raise ValueError(
                f"{path} has lines such as {listed([line])}; add &delimiter=space if spaces "
                "separate its cells, or &delimiter=, if it has one column"
            )

    def find(option: str, name: str) -> int:
        if not name.isdecimal():
            return sheet.find(name, option)
        if int(name) >= len(sheet.names):
            raise ValueError(
                f"{option} is {name}, but the columns of {path} are 0 to {len(sheet.names) - 1}"
            )
        return int(name)

    places = {_ROLES[option]: find(option, name) for option, name in roles.items()}
    forced = {find("categorical", name) for name in options.get("categorical", ())}
    taken = {*places.values(), *(find("drop", name) for name in options.get("drop", ()))}
    features = [place for place, name in enumerate(sheet.names) if name and place not in taken]
    if not features:
        raise ValueError(f"{path} has no column left for features")
    names = tuple(sheet.names[place] for place in features)
    sheet.check_distinct(names)
    cells = Cells(sheet, [*features, *places.values()])
    readings = [
        cells.categories(place)
        if place in forced
        else cells.infer(place, f"; or pass --categorical={quoted(_key(sheet, place))}")
        for place in features
    ]
    columns = with_times(cells.fetch(readings, 0, sheet.n_rows), readings)
    fields = {field: _read_field(cells, field, place) for field, place in places.items()}
    if sheet.has_header:
        return Stored(ColumnTable(columns, sheet.n_rows, names), fields)
    if any(reading.levels is not None or reading.time for reading in readings):
        return Stored(ColumnTable(columns, sheet.n_rows), fields)
    return Stored(ArrayTable(np.array(columns).T), fields)


def _key(sheet: Sheet, place: int) -> str:
    """How an option names a column."""
    return sheet.names[place] if sheet.has_header else str(place)


def _read_field(cells: Cells, field: str, place: int) -> Any:
    reading = cells.categories(place) if field == "qid" else cells.infer(place, "")
    column: Any = cells.fetch([reading], 0, cells.sheet.n_rows)[0]
    if field == "qid":
        return np.where(column.codes < 0, np.nan, column.codes)
    if reading.levels:
        raise ValueError(
            f"the {field}s of {cells.sheet.path} must be numbers, but they hold "
            f"{reading.levels[0]!r}. The estimators and `gpuboost train` take class names"
        )
    return column
