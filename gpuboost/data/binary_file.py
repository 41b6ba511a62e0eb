"""The file that `DMatrix.save_binary` writes: an uncompressed NumPy archive with no pickle in it.

| Member | Holds |
| --- | --- |
| `gpuboost-dmatrix` | The bytes of a JSON header: the version, the form of the table, settings |
| `array` | The form "array": the matrix |
| `data`, `indices`, `indptr` | The form "sparse": CSR |
| `column0`, `column1`, ... | The form "columns": numbers, times, or codes of the header's levels |
| `label`, `weight`, `qid`, ... | Those arguments of `set_info` that the matrix has |
"""

from __future__ import annotations

import json
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.calendar import in_zone, zone_of
from gpuboost.data.inputs.arrays import ArrayTable
from gpuboost.data.inputs.columns import Coded, Column, ColumnTable, Readout
from gpuboost.data.inputs.sparse import SparseTable, check_compressed
from gpuboost.data.inputs.table import Table
from gpuboost.data.matrix import FLOAT_FIELDS
from gpuboost.data.schema import DATE, DURATION, FEATURE_TYPES, MAX_FEATURES, check_types
from gpuboost.files import open_atomically

VERSION = 1
_HEADER = "gpuboost-dmatrix"
_FIELDS = (*FLOAT_FIELDS, "qid", "feature_weights")
_ZIP, _NAME_IN_ZIP = b"PK\x03\x04", 30  # The header is the first member, so its name is there.
_XGBOOST_BUFFER = b"\x01\xab\xff\xff"


@dataclass(frozen=True)
class Stored:
    """What a file holds of a DMatrix. A text file leaves most of it at the defaults."""

    table: Table
    fields: Mapping[str, Any] = field(default_factory=dict)  # Arguments for `set_info`.
    types: Sequence[str] | None = None  # Those that were given, and override the table's.
    missing: float = math.nan
    unseen_categories: str = "other"
    max_bin: int | None = None
    knows_times: bool = True
    has_open_width: bool = False  # Whether the table may have more columns, all of zeros.


def is_binary(path: str) -> bool:
    """Whether `save_binary` wrote this file. If XGBoost's did, that is an error."""
    if not os.path.isfile(path):  # A pipe can be read only once.
        return False
    with open(path, "rb") as file:
        start = file.read(_NAME_IN_ZIP + len(_HEADER))
    if start.startswith(_XGBOOST_BUFFER):
        raise ValueError(
            f"{path} is XGBoost's binary buffer, which only XGBoost reads. Open it there as "
            "`old`, and make gpuboost.DMatrix(old.get_data(), old.get_label(), missing=0)"
        )
    return start.startswith(_ZIP) and start[_NAME_IN_ZIP:] == _HEADER.encode()


def write(path: str | os.PathLike[str], stored: Stored, names: Sequence[str] | None) -> None:
    """Equal contents give equal bytes."""
    table = stored.table.on_host()
    header: dict[str, Any] = {
        "version": VERSION,
        "shape": [table.n_rows, table.n_columns],
        "names": names,
        "own_types": table.types,
        "types": stored.types,
        "missing": repr(stored.missing),
        "unseen_categories": stored.unseen_categories,
        "max_bin": stored.max_bin,
        "knows_times": stored.knows_times,
        "has_open_width": stored.has_open_width,
    }
    arrays: dict[str, Any] = {}
    if isinstance(table, SparseTable):
        header["form"] = "sparse"
        arrays = {"data": table._data, "indices": table._indices, "indptr": table._indptr}
    elif isinstance(table, ArrayTable):
        header["form"], arrays["array"] = "array", table._array
    else:
        header["form"], header["columns"] = "columns", []
        for place in range(table.n_columns):
            arrays[f"column{place}"], details = _split_column(table.column(place))
            header["columns"].append(details)
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with open_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {_HEADER: text, **arrays, **stored.fields}.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: str) -> Stored:
    """Nothing in the file is trusted, since compiled loops will index by it."""
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            if any(member.compress_type for member in archive.zip.infolist()):
                raise ValueError("it has been compressed")
            header = json.loads(archive[_HEADER].tobytes())
            if header["version"] <= VERSION:
                return _read_contents(header, archive)
    except (
        ValueError,
        TypeError,
        LookupError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
    ) as error:
        raise ValueError(f"{path} is a damaged DMatrix file ({error}); save it again") from None
    raise ValueError(
        f"{path} is a DMatrix file of version {header['version']}, and this gpuboost reads up to "
        f"version {VERSION}; upgrade gpuboost"
    )


def _split_column(column: Readout) -> tuple[NDArray[Any], dict[str, Any]]:
    if isinstance(column, Exception):
        raise column
    if isinstance(column, Coded):
        details = column._asdict() | {"levels": list(column.levels)}
        del details["codes"]
        return column.codes, details
    return column.view(column.dtype.str), {"zone": zone_of(column)}


def _read_contents(header: dict[str, Any], archive: Any) -> Stored:
    table = _read_table(header, archive)
    _require([table.n_rows, table.n_columns] == header["shape"], "shape")
    _require(0 < table.n_columns <= MAX_FEATURES, "number of columns")
    max_bin = header["max_bin"]
    _require(max_bin is None or (type(max_bin) is int and 2 <= max_bin < 2**31), "max_bin")
    return Stored(
        table,
        {name: archive[name] for name in _FIELDS if name in archive},
        check_types(header["types"], table.n_columns),
        float(header["missing"]),
        header["unseen_categories"],
        max_bin,
        bool(header["knows_times"]),
        bool(header["has_open_width"]) and table.is_sparse,
    )


def _read_table(header: dict[str, Any], archive: Any) -> Table:
    n_rows, n_columns = header["shape"]
    _require(type(n_rows) is type(n_columns) is int, "shape")
    table: Table
    if header["form"] == "sparse":
        data = _array(archive, "data", 1, "biuf")
        indices, indptr = (_array(archive, name, 1, "i") for name in ("indices", "indptr"))
        check_compressed(data, indices, indptr, n_rows, n_columns)
        table = SparseTable(data, indices, indptr, n_columns)
        _require(table.has_ascending_rows(), "indices")
    elif header["form"] == "array":
        table = ArrayTable(_array(archive, "array", 2, "biuf"))
    else:
        described = enumerate(header["columns"])
        columns = [_read_column(archive, place, details, n_rows) for place, details in described]
        table = ColumnTable(columns, n_rows)
    if (names := header["names"]) is not None:  # They may repeat, as a frame's may.
        _require(len(names) == n_columns and set(map(type, names)) == {str}, "names")
        table.names = tuple(names)
    if header["own_types"] is not None:
        _require(not table.is_sparse, "types")
        table.types = check_types(header["own_types"], n_columns)
    return table


def _read_column(archive: Any, place: int, details: dict[str, Any], n_rows: int) -> Column:
    name, is_coded = f"column{place}", "levels" in details
    cells = _array(archive, name, 1, "iu" if is_coded else "biufmM")
    _require(len(cells) == n_rows, name)
    if not is_coded:
        return cells if details["zone"] is None else in_zone(cells, str(details["zone"]))
    column = Coded(cells, **details)
    kinds = set(map(type, column.levels))
    _require(kinds == {str} or kinds <= {int, float}, name)
    _require(not n_rows or -1 <= cells.min() <= cells.max() < len(column.levels), name)
    _require(column.feature_type in FEATURE_TYPES and column.time in (None, DATE, DURATION), name)
    return column


def _array(archive: Any, name: str, n_dimensions: int, kinds: str) -> NDArray[Any]:
    array = archive[name]
    _require(isinstance(array, np.ndarray), name)
    _require(array.ndim == n_dimensions and array.dtype.kind in kinds, name)
    return array


def _require(condition: Any, part: str) -> None:
    if not condition:
        raise ValueError(f"invalid {part}")
