"""Writing a file so that no reader sees a part of it, and the error for one that is absent."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


class MissingFileError(FileNotFoundError, ValueError):
    """No such model or data file. Scripts for XGBoost catch that as XGBoostError, a ValueError."""


@contextlib.contextmanager
def open_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` when the block ends, and vanishes if the block fails.

    A symbolic link is followed and an existing file keeps its permissions. A pipe or a device,
    which cannot be replaced, is written directly.
    """
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():
        with open(given, "wb") as file:
            yield file
        return
    target = given.resolve()
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(6)}.partial")
    try:
        with open(partial, "xb") as file:
            if target.exists():
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        if error.filename == str(partial):  # Name the file that the caller knows.
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_atomically(path: str | os.PathLike[str], contents: bytes | bytearray) -> None:
    """Replace the file at `path` with `contents`."""
    with open_atomically(path) as file:
        file.write(contents)
