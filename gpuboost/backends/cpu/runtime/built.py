"""The machine code that a wheel carries, and whether it can be used here.

`gpuboost/built/` has a folder of object files for each level of instruction set, and a manifest.
The manifest has the platform, a hash of the source and the levels. That hash is also part of each
file's name, so code that was built from other source is never found.
"""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gpuboost import installed
from gpuboost.backends.code_cache import CodeCache, key_of
from gpuboost.backends.cpu.runtime import machine_code
from gpuboost.backends.cpu.runtime.machine_code import Target
from gpuboost.backends.cpu.runtime.words import DATA_OFFSET

VARIABLE = "GPUBOOST_CPU_CODE"
JUST_IN_TIME = "just-in-time"
PACKAGE = Path(__file__).parents[3]
FOLDER = PACKAGE / "built"

_V2 = "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_AVX512 = "avx512f avx512bw avx512cd avx512dq avx512vl"
_V4 = f"{_V3} {_AVX512}"
_ADD_AVX512 = ",".join(f"+{name}" for name in _AVX512.split())


class Level(NamedTuple):
    """Code for `target` runs on every processor that has the instruction sets in `needs`."""

    name: str
    target: Target
    needs: str = ""
    is_common: bool = True


# For each family of processors, the best first.
_LEVELS = {
    "x86_64": [
        # Full-width vectors and more unrolling. LLVM 15 knows no later Zen, and only AMD has SSE4a.
        Level("avx512-amd", Target("znver3", _ADD_AVX512), f"{_V4} adx vpclmulqdq sse4a", False),
        Level("avx512", Target("x86-64-v4"), _V4),
        Level("avx2", Target("x86-64-v3"), _V3),
        Level("sse4", Target("x86-64-v2"), _V2, False),
    ],
    "aarch64": [Level("neon", Target("generic"))],
    "arm64": [Level("neon", Target("generic"))],
}


def levels() -> list[Level]:
    """Those of this family of processors."""
    return _LEVELS.get(_family(), [])


def runs_here(level: Level) -> bool:
    features = machine_code.this_processor().features.split(",")
    return all(f"+{needed}" in features for needed in level.needs.split())


def levels_to_build() -> list[Level]:
    """The common ones, and this processor's best. Each makes the build a sixth longer."""
    best = next(filter(runs_here, levels()), None)
    return [level for level in levels() if level.is_common or level == best]


def hash_of_source(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in sorted(files))).hexdigest()


def current_source() -> str:
    return hash_of_source(PACKAGE.rglob("*.py"))


class Built:
    """The code of one level, built from source with the hash `source`."""

    def __init__(self, level: Level, source: str) -> None:
        self.level, self._source, self._files = level, source, CodeCache(FOLDER / level.name)

    def read(self, name: str) -> bytes | None:
        return self._files.read(key_of(self._source, name))

    def write(self, name: str, code: bytes) -> None:
        _write(self._files, key_of(self._source, name), code)


def write_manifest(source: str) -> None:
    lines = _platform(), source, *(level.name for level in levels_to_build())
    _write(CodeCache(FOLDER), "manifest", "\n".join(lines).encode())


def choose() -> tuple[Built | None, str]:
    """The best built code that can be used, if any, and the reason for that choice."""
    wanted, allowed = os.environ.get(VARIABLE), [*(level.name for level in levels()), JUST_IN_TIME]
    if wanted and wanted not in allowed:
        raise ValueError(f"{VARIABLE} must be one of {', '.join(allowed)}, got {wanted!r}")
    if wanted == JUST_IN_TIME:
        return None, f"{VARIABLE} asks for it"
    if not os.path.exists(FOLDER):
        return None, "this install is editable, or was made without built code"
    if (manifest := CodeCache(FOLDER).read("manifest")) is None:
        return None, f"the built code in {FOLDER} cannot be read"
    platform, source, *present = manifest.decode().splitlines()
    if platform != _platform():
        return None, f"the built code is for {platform}, and this is {_platform()}"
    if installed.is_replaced():
        return None, "gpuboost was installed again after this process imported it"
    if source != current_source():
        return None, "the source has changed since the code was built"
    usable = {level.name: level for level in levels() if level.name in present and runs_here(level)}
    if wanted in usable:
        return Built(usable[wanted], source), f"{VARIABLE} asks for it"
    if not usable:
        return None, "this processor lacks instructions that the built code needs"
    best = next(iter(usable.values()))
    return Built(best, source), "it is the best built code that this processor can run"


def _family() -> str:
    return machine_code.platform().partition("-")[0]


def _platform() -> str:
    """All that built code depends on. The versions of Python, NumPy and Numba are not part."""
    return f"{sys.platform} on {_family()} with object headers of {DATA_OFFSET} bytes"


def _write(files: CodeCache, key: str, contents: bytes) -> None:
    if failure := files.write(key, contents):
        raise OSError(failure)
