"""Notices when gpuboost is installed again under a running process, as from a notebook."""

import os

_MANIFEST = os.path.join(os.path.dirname(__file__), "built", "manifest")


def _stamp() -> int | None:
    try:
        return os.stat(_MANIFEST).st_mtime_ns
    except OSError:
        return None


_AT_IMPORT = _stamp()


def is_replaced() -> bool:
    """If so, the built code and the source on disk may not be those of the modules in memory."""
    return _stamp() != _AT_IMPORT
