"""A file's own words, as messages show them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def listed(items: Sequence[Any], most: int = 10) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return (
        ", ".join(repr(item[:40] if isinstance(item, str) else item) for item in items[:most])
        + more
    )


def quoted(word: str) -> str:
    """The word as it must be typed in a shell. Unlike shlex.quote, it always has quotes."""
    return "'" + word.replace("'", "'\"'\"'") + "'"
