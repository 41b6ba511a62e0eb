"""Compiled code on disk, for both back ends. Any trouble with it is a miss, never an error.

An entry is one file, named for a hash of all that went into the code. It starts with a checksum of
that name and the code, so that one which is empty, cut short or damaged is never loaded.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from gpuboost.files import write_atomically

VARIABLE = "GPUBOOST_CACHE_DIR"
ADVICE = f"Set {VARIABLE} to a folder that can be written."
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def key_of(*ingredients: object) -> str:
    """The name of an entry. Each ingredient's `repr` must be the same in every process."""
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32]


class CodeCache:
    """The entries in one folder. With no folder, nothing is found and nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    def read(self, key: str) -> bytes | None:
        if self.folder is None:
            return None
        try:
            stored = (self.folder / key).read_bytes()
        except OSError:
            return None
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return code if checksum == _checksum(key, code) else None

    def write(self, key: str, code: bytes) -> str | None:
        """Gives the reason if the code could not be kept."""
        if self.folder is None:
            return "there is no home folder"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self.folder / key, _checksum(key, code) + code)
        except OSError as error:
            return f"{self.folder} cannot be written ({error.strerror})"
        return None


def users_cache(kind: str) -> CodeCache:
    """Where this user keeps "cpu" or "cuda" code."""
    if given := os.environ.get(VARIABLE):
        root = Path(given)
    else:
        root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "gpuboost")
    try:
        return CodeCache(root.expanduser() / kind)
    except RuntimeError:  # No home folder
        return CodeCache(None)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
