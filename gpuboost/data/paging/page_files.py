"""Pages on disk: a file for each, in private folders that go when the pages do.

A file is its page's columns, in blocks. A column is a block of its own, compressed with LZ4, if
that saves enough to repay unpacking it. Each run of other columns is one block, and is read
straight into place. Sizes and checksums stay in memory, so nothing in a file is trusted.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import lz4.block
import numpy as np
from xxhash import xxh3_64_intdigest

from gpuboost.data.binning.pages import Bytes, page_in, row_bytes
from gpuboost.layout import Cuts

WORTH_COMPRESSING = 0.75


class _Block(NamedTuple):
    start: int  # In the page
    stop: int
    size: int  # In the file
    checksum: int


class PageFiles:
    """A `Store` whose lanes are folders."""

    def __init__(self, folders: Sequence[Path], cuts: Cuts, pages: Iterable[Bytes]) -> None:
        self.n_lanes, self._cuts = len(folders), cuts
        self._folders: list[Path] = []
        self._blocks: list[list[_Block]] = []
        self._bytes_read = [0] * len(folders)
        self.page_bytes = self.stored_bytes = 0
        self.remove = weakref.finalize(self, _remove, self._folders, os.getpid())
        try:
            for folder in folders:
                self._make_folder(folder)
            for page in pages:
                self._append(page)
        except BaseException:
            self.remove()
            raise

    def __len__(self) -> int:
        return len(self._blocks)

    @property
    def bytes_read(self) -> int:
        return sum(self._bytes_read)

    def load(self, index: int, buffer: Bytes) -> None:
        path, blocks = self._path(index), self._blocks[index]
        try:
            with path.open("rb") as file:
                for start, stop, size, checksum in blocks:
                    place = buffer[start:stop]
                    block = place if size == len(place) else np.empty(size, np.uint8)
                    if file.readinto(block.data) != size or xxh3_64_intdigest(block) != checksum:  # type: ignore[arg-type]
                        raise OSError("its checksum does not match")
                    if block is not place:
                        place.data[:] = lz4.block.decompress(block, len(place))
        except OSError as error:
            raise OSError(
                f"the cached page {path} is damaged or gone: {error.strerror or error}. Check the "
                "disk and that nothing else writes there, then make the PagedDMatrix again"
            ) from error
        self._bytes_read[index % self.n_lanes] += sum(block.size for block in blocks)

    def _make_folder(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._folders.append(Path(tempfile.mkdtemp(prefix="gpuboost-", dir=folder)))
        except OSError as error:
            raise self._unwritable(folder, error) from error

    def _append(self, page: Bytes) -> None:
        path, blocks = self._path(len(self)), []
        try:
            with path.open("xb") as file:
                for start, stop, packed in self._runs(page):
                    block = packed or page[start:stop].data
                    file.write(block)
                    blocks.append(_Block(start, stop, len(block), xxh3_64_intdigest(block)))
        except OSError as error:
            raise self._unwritable(path.parent.parent, error) from error
        self._blocks.append(blocks)
        self.page_bytes += len(page)
        self.stored_bytes += sum(block.size for block in blocks)

    def _unwritable(self, folder: Path, error: OSError) -> OSError:
        return OSError(
            error.errno,
            f"cannot write pages in {folder}: {error.strerror}. They take up to "
            f"{row_bytes(self._cuts):,} bytes a row; free some space or change cache_dirs",
        )

    def _path(self, index: int) -> Path:
        return self._folders[index % self.n_lanes] / f"{index}.page"

    def _runs(self, buffer: Bytes) -> Iterator[tuple[int, int, bytes | None]]:
        """Where each block starts and stops in the page, and its bytes if it is compressed."""
        page = page_in(buffer, self._cuts, 0, len(buffer) // row_bytes(self._cuts))
        start = stop = 0
        for column in (*page.wide.view(np.uint8), *page.narrow):
            packed = lz4.block.compress(column, store_size=False)
            if len(packed) < WORTH_COMPRESSING * len(column):
                if start < stop:
                    yield start, stop, None
                start = stop + len(column)
                yield stop, start, packed
            stop += len(column)
        if start < stop:
            yield start, stop, None


def _remove(folders: list[Path], owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves the files to its parent.
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
