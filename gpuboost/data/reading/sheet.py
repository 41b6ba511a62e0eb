"""Loads a CSV, TSV or Parquet file into DuckDB. `cells.py` decides what the cells mean."""

from __future__ import annotations

import contextlib
import glob
import gzip
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import duckdb

from gpuboost.data.reading.header import (
    BLANKS,
    SEPARATORS,
    find_header,
    fold,
    is_spaced,
    names_columns,
    squeeze,
)
from gpuboost.data.reading.wording import listed
from gpuboost.notices import warn
from gpuboost.param_values import suggest

MAX_COLUMNS = 20_000
_MAX_LINE_BYTES = 16_000_000
_DIALECT = """quote='"', escape='"', comment='', header=false, hive_partitioning=false"""
SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".svm", ".libsvm"), "libsvm"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
}


@dataclass(frozen=True)
class FileOptions:
    """The command line's flags for reading a file, under the same names, and what training saw."""

    format: str | None = None
    encoding: str = "utf-8-sig"
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    no_header: bool | None = False  # None leaves it to the first rows.
    missing: Sequence[str] = ()
    cache_dir: Sequence[str] = ()
    paged: bool = False
    decimal_marks: Mapping[str, str] = field(default_factory=dict)  # By separator.
    date_formats: Mapping[str, str] = field(default_factory=dict)  # By feature.
    note: Callable[[str], None] = warn  # Takes each remark on how the file was understood.


def file_format(path: str, options: FileOptions) -> str:
    if options.format:
        return options.format
    if Path(path).is_dir():
        return "parquet"
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    if suffix in (".xls", ".xlsx", ".xlsm", ".ods"):
        raise ValueError(f"{path} is a workbook; save the sheet as CSV")
    return SUFFIXES.get(suffix, "csv")


@contextlib.contextmanager
def open_text(path: str, encoding: str) -> Iterator[TextIO]:
    """A file, a gzip file or standard input ("-") as text."""
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    try:
        with opener(
            os.dup(sys.stdin.fileno()) if path == "-" else path, "rt", encoding=encoding
        ) as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}); name its encoding, "
            "such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except (EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}") from None


def literal(text: str) -> str:
    """Text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


class Sheet:
    """A file's rows as the table `cells`, with columns c0, c1, ... and `rowid` from 0.

    `expected` holds names that the header should have, which tell it from a title above it.
    If `wanted` is given, a Parquet file's other columns are left empty.
    The table lives in a scratch folder, so it may be larger than memory.
    """

    def __init__(
        self,
        path: str,
        options: FileOptions,
        expected: Sequence[str],
        stack: contextlib.ExitStack,
        wanted: Sequence[str] | None = None,
    ) -> None:
        self.path, self.options = "standard input" if path == "-" else path, options
        parent = options.cache_dir[0] if options.cache_dir else None
        if parent:
            Path(parent).mkdir(parents=True, exist_ok=True)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuboost-", dir=parent))
        self._scratch = Path(scratch).resolve()
        self.is_text = file_format(path, options) != "parquet"
        self.separator: str | None = None
        self.has_header = True
        files = [] if self.is_text else _parquet_files(Path(path))
        self._database = stack.enter_context(_connect(self._scratch, files, options.paged))
        self.names = self._load_text(path, expected) if self.is_text else self._load(files, wanted)
        self._name_counts = Counter(self.names)
        self.types = [row[1] for row in self.query("DESCRIBE cells").fetchall()]
        self.n_rows: int = self.one("SELECT count(*) FROM cells")[0]
        if not self.n_rows:
            raise ValueError(f"{self.path} has no rows of data")

    def query(self, sql: str) -> Any:
        try:
            return self._database.execute(sql)
        except duckdb.Error as error:
            reason = str(error).splitlines()[0].split("Error: ", 1)[-1]
            raise ValueError(f"{self.path} cannot be read: {reason}") from None

    def one(self, sql: str) -> tuple[Any, ...]:
        return self.query(sql).fetchone()

    def find(self, name: str, purpose: str) -> int:
        """The column of that name. Letter case and spaces count only to tell two apart."""
        if name and name in self.names:
            self.check_distinct([name])
            return self.names.index(name)
        alike = [index for index, own in enumerate(self.names) if own and fold(own) == fold(name)]
        if len(alike) == 1:
            return alike[0]
        hint = suggest(name, self.names)
        if self.is_text and not hint:
            hint = " If those look wrong, see --separator and --no-header."
        raise ValueError(
            f"{self.path} has no column {name!r} ({purpose}). "
            f"Its columns are {listed([own for own in self.names if own])}.{hint}"
        )

    def check_distinct(self, names: Iterable[str]) -> None:
        for name in names:
            if self._name_counts[name] > 1:
                raise ValueError(f"{self.path} has two columns named {name!r}; rename one")

    def _load(self, files: Sequence[Path], wanted: Sequence[str] | None) -> list[str]:
        patterns = ", ".join(literal(glob.escape(str(file))) for file in files)
        source = f"read_parquet([{patterns}], hive_partitioning=false)"
        names = [row[0] for row in self.query(f"DESCRIBE FROM {source}").fetchall()]
        self._make_room(len(names))
        # DuckDB renames x to x_1 if X comes first, and a model from an earlier release may say x_1.
        pairs = zip(names, self._parquet_names(files[0]), strict=True)
        names = [
            renamed if renamed != own and renamed in (wanted or ()) else own
            for renamed, own in pairs
        ]
        folded = set(map(fold, names if wanted is None else wanted))
        columns = ", ".join(
            f"#{index + 1} AS c{index}" if fold(name) in folded else f"NULL AS c{index}"
            for index, name in enumerate(names)
        )
        self.query(f"CREATE TABLE cells AS SELECT {columns} FROM {source}")
        # pandas stores an unnamed index under this name.
        return ["" if name.startswith("__index_level_") else name for name in names]

    def _parquet_names(self, file: Path) -> list[str]:
        """The columns' names, from a schema that lists each nested field after its parent."""
        schema = f"parquet_schema({literal(glob.escape(str(file)))})"
        names, nested = [], 0
        for name, n_children in self.query(f"SELECT name, num_children FROM {schema}").fetchall()[
            1:
        ]:
            if not nested:
                names.append(name)
            nested = max(nested - 1, 0) + (n_children or 0)
        return names

    def _load_text(self, path: str, expected: Sequence[str]) -> list[str]:
        copy, squeezed = self._scratch / "text.csv", self._scratch / "squeezed.csv"
        with open_text(path, self.options.encoding) as text, copy.open("w", encoding="utf-8") as to:
            shutil.copyfileobj(text, to, 2**20)
        expected = () if self.options.no_header else expected
        separators = self.options.separator or (" " if is_spaced(copy, expected) else SEPARATORS)
        if separators != " ":
            return self._load_cells(copy, separators, expected)
        with copy.open(encoding="utf-8") as text, squeezed.open("w", encoding="utf-8") as to:
            to.writelines(map(squeeze, text))
        try:
            return self._load_cells(squeezed, " ", expected)
        except ValueError as error:  # The columns are not aligned, if two spaces are an empty cell.
            self.query("DROP TABLE IF EXISTS cells; DROP TABLE IF EXISTS reject_errors")
            self.query("DROP TABLE IF EXISTS reject_scans")
            with contextlib.suppress(ValueError):
                return self._load_cells(copy, " ", expected)
            raise error

    def _load_cells(self, copy: Path, separators: str, expected: Sequence[str]) -> list[str]:
        source = literal(glob.escape(str(copy)))
        separator, skipped, names = self._read_header(copy, separators, expected)
        self.separator = separator
        self._make_room(len(names))
        columns = [f"c{index}" for index in range(len(names))]
        filled = [f"nullif(trim({column}, {literal(BLANKS)}), '')" for column in columns]
        self.query("SET force_compression = 'uncompressed'")  # Digits pack slowly and poorly.
        self.query(
            f"CREATE TABLE cells AS FROM read_csv({source}, {_DIALECT}, auto_detect=false, "
            f"delim={literal(separator)}, skip={skipped}, store_rejects=true, "
            f"max_line_size={_MAX_LINE_BYTES}, buffer_size={2 * _MAX_LINE_BYTES}, "
            f"columns={dict.fromkeys(columns, 'VARCHAR')}) "
            f"WHERE coalesce({', '.join(filled)}) IS NOT NULL"
        )
        rejected = self.one(
            "SELECT line, csv_line, error_type FROM reject_errors "
            f"WHERE trim(csv_line, {literal(BLANKS + separator)}) <> '' ORDER BY line LIMIT 1"
        )
        if rejected:
            line, content, fault = rejected
            cause = {
                "MISSING COLUMNS": f"has fewer cells than the header's {len(names)}",
                "TOO MANY COLUMNS": f"has more cells than the header's {len(names)}",
                "UNQUOTED VALUE": "has a quote that is not closed",
            }.get(fault, f"cannot be read ({fault.lower()})")
            raise ValueError(
                f"{self.path}, line {line}, {cause}: {content.strip()[:60]!r}. Correct or remove "
                f"it, or pass --separator if {separator!r} is not what separates the cells"
            )
        copy.unlink()
        return names

    def _read_header(
        self, copy: Path, separators: str, expected: Sequence[str]
    ) -> tuple[str, int, list[str]]:
        """The separator, the number of rows before the data, and the names ("" for none)."""
        header = find_header(copy, separators, expected)
        if header is None:
            raise ValueError(f"{self.path} is empty, or starts with no row of a table")
        if len(header.cells) == 1 and len(separators) > 1:  # One column: 1,5 is not two cells.
            usual = (own for own in self.options.decimal_marks if own in tuple(separators))
            header = header._replace(separator=next(usual, header.separator))
        if any("\0" in cell for cell in header.cells):
            raise ValueError(f"{self.path} is not text; see --format and --encoding")
        no_header = self.options.no_header
        found = names_columns(header, self.options.missing) if no_header is None else not no_header
        if found is None:
            raise ValueError(
                f"nothing shows whether {self.path} starts with a header or with data "
                f"({listed(header.cells, 3)}); add &header=1 or &header=0"
            )
        self.has_header = found
        if not found:
            return header.separator, 0, [f"f{index}" for index in range(len(header.cells))]
        if header.has_title:
            self.options.note(
                f"{self.path}: the header is row {header.row + 1}; the rows above are left out."
            )
        return header.separator, header.row + 1, header.cells

    def _make_room(self, n_columns: int) -> None:
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"{self.path} has {n_columns:,} columns and the limit is {MAX_COLUMNS:,}; "
                "use LibSVM or the Python API for wider data"
            )
        if self.options.paged:  # DuckDB holds 122,880 rows of every column while it writes.
            self.query("SET threads = 2")
            self.query(f"SET memory_limit = '{max(400, 8 * n_columns)}MB'")


def _parquet_files(path: Path) -> list[Path]:
    path.stat()
    files = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path} is a folder with no .parquet file in it")
    return [file.resolve() for file in files]


def _connect(scratch: Path, files: Sequence[Path], on_disk: bool) -> Any:
    """A database that can reach these files alone: no URL, no extension, nothing else."""
    database = duckdb.connect(
        str(scratch / "table.duckdb") if on_disk else ":memory:",
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(scratch / "spill"),
        },
    )
    names = [text for file in files for text in (str(file), glob.escape(str(file)))]
    folders = [str(scratch), glob.escape(str(scratch))]
    database.execute("SET allowed_paths = ?", [names])
    database.execute("SET allowed_directories = ?", [folders])
    database.execute("SET enable_external_access = false")
    database.execute("SET enable_progress_bar = false")
    # It would compute the careful reading of every cell, not just where the quick one fails.
    database.execute("SET disabled_optimizers = 'common_subexpressions'")
    database.execute("SET TimeZone = 'UTC'")
    return database
