"""Mends what Ctrl-C during an import leaves behind."""

import _imp
import contextlib


def free_import_lock() -> None:
    """Call this before waiting for a thread that may import.

    Python takes a global lock for a moment in each import, and Ctrl-C in that moment leaves it
    taken. The interrupted thread never notices, but no other can import again.
    """
    if _imp.lock_held():
        with contextlib.suppress(RuntimeError):  # It is free now, or is another thread's.
            while True:
                _imp.release_lock()
