"""Compiled files, kept on disk under a hash of all that went into them."""

import hashlib
import os
import tempfile
from pathlib import Path


def cached_file(ingredients, suffix, build):
    """The file for these ingredients; `build(path)` makes it first if it is not there.

    It is built in a scratch folder and renamed into place, so processes may race freely.
    """
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuboost-tests"
    path = home / (hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32] + suffix)
    if not path.exists():
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home) as scratch:
            draft = Path(scratch) / path.name
            build(draft)
            draft.replace(path)
    return path
