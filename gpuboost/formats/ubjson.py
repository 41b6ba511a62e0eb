"""Universal Binary JSON (draft 12), XGBoost's default encoding.

A typed array of numbers is read as a NumPy view of the input. Every count is held against the
bytes that remain before anything is allocated, so memory follows the size of the input.
"""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from gpuboost.formats.fields import MAX_NESTING, ModelFileError

_NUMBERS = {
    ord(marker): struct.Struct(f">{code}")
    for marker, code in zip("iUIlLdD", "bBhiqfd", strict=True)
}
_ARRAY_MARKERS = {np.dtype(number.format): bytes([marker]) for marker, number in _NUMBERS.items()}
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}


def loads(raw: bytes) -> Any:
    """The value that `raw` encodes."""
    reader = _Reader(raw)
    value = reader.value(reader.marker(), depth=0)
    if reader.position != len(raw):
        raise reader.error("goes on after the end of the model")
    return value


def dumps(value: Any) -> bytes:
    """Encode dicts, lists, strings, integers and flat NumPy arrays as XGBoost does."""
    if isinstance(value, dict):
        return b"{" + b"".join(_text(key) + dumps(item) for key, item in value.items()) + b"}"
    if isinstance(value, list):
        return b"[#" + dumps(len(value)) + b"".join(map(dumps, value))
    if isinstance(value, np.ndarray):
        big_endian = value.astype(value.dtype.newbyteorder(">"))
        marker = _ARRAY_MARKERS[big_endian.dtype]
        return b"[$" + marker + b"#" + dumps(len(value)) + big_endian.tobytes()
    if isinstance(value, str):
        return b"S" + _text(value)
    if isinstance(value, np.float32):
        return b"d" + struct.pack(">f", value)
    return b"L" + struct.pack(">q", value)


def _text(text: str) -> bytes:
    encoded = text.encode()
    return dumps(len(encoded)) + encoded


class _Reader:
    def __init__(self, raw: bytes) -> None:
        self.raw = raw
        self.position = 0

    def error(self, problem: str) -> ModelFileError:
        return ModelFileError(f"its UBJSON {problem} (at byte {self.position:,})")

    def skip(self, size: int) -> int:
        """Move past `size` bytes and return where they start."""
        start = self.position
        if size > len(self.raw) - start:
            raise self.error("is truncated")
        self.position += size
        return start

    def marker(self) -> int:
        return self.raw[self.skip(1)]

    def accept(self, marker: bytes) -> bool:
        found = self.raw.startswith(marker, self.position)
        self.position += found
        return found

    def number(self, marker: int) -> Any:
        if marker not in _NUMBERS:
            raise self.error(f"has the unexpected marker {bytes([marker])!r}")
        number = _NUMBERS[marker]
        return number.unpack_from(self.raw, self.skip(number.size))[0]

    def count(self) -> int:
        count = self.number(self.marker())
        if not isinstance(count, int) or count < 0:
            raise self.error(f"has a length of {count}")
        if count > len(self.raw) - self.position:
            raise self.error(f"is truncated: {count:,} more items are announced")
        return count

    def text(self) -> str:
        start = self.skip(self.count())
        try:
            return self.raw[start : self.position].decode()
        except UnicodeDecodeError:
            raise self.error("has a string that is not UTF-8") from None

    def value(self, marker: int, depth: int) -> Any:
        if marker in b"[{":
            if depth >= MAX_NESTING:
                raise self.error(f"is nested more than {MAX_NESTING} levels deep")
            return self.array(depth + 1) if marker == ord("[") else self.object(depth + 1)
        if marker == ord("S"):
            return self.text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self.number(marker)

    def array(self, depth: int) -> Any:
        if self.accept(b"$"):
            marker = self.marker()
            if marker not in _NUMBERS or not self.accept(b"#"):
                raise self.error("has a typed array that is not a counted run of numbers")
            count, number = self.count(), _NUMBERS[marker]
            return np.frombuffer(self.raw, number.format, count, self.skip(count * number.size))
        if self.accept(b"#"):
            return [self.value(self.marker(), depth) for _ in range(self.count())]
        items = []
        while not self.accept(b"]"):
            items.append(self.value(self.marker(), depth))
        return items

    def object(self, depth: int) -> dict[str, Any]:
        members = {}
        while not self.accept(b"}"):
            key = self.text()
            members[key] = self.value(self.marker(), depth)
        return members
