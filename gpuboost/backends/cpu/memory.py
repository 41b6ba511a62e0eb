"""How much host memory this process can still take."""

from __future__ import annotations

import os
from pathlib import Path

ASSUMED_BYTES = 2**32  # The memory of a machine that does not say.

# For cgroup versions 2 and 1: the folder, the limit's file, and the counts of bytes that cannot be
# reclaimed. A container's own total would include the file cache, which grows to fill the limit.
_CGROUPS = (
    ("sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    ("sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
)


def free_bytes(root: Path = Path("/")) -> int:
    """What Linux has available, within a container's limit. Elsewhere, half of all the memory."""
    try:
        free = 1024 * _counts(root / "proc/meminfo")["MemAvailable"]
    except (OSError, KeyError, ValueError):
        free = _installed_bytes() // 2
    for folder, limit_file, held in _CGROUPS:
        try:
            limit = int((root / folder / limit_file).read_text())
            counts = _counts(root / folder / "memory.stat")
        except (OSError, ValueError):  # No such file, or "max".
            continue
        free = min(free, limit - sum(counts.get(name, 0) for name in held))
    return max(free, 0)


def _counts(path: Path) -> dict[str, int]:
    """The numbers in a file of lines such as `anon 4096` or `MemAvailable: 4 kB`."""
    lines = map(str.split, path.read_text().splitlines())
    return {name.rstrip(":"): int(number) for name, number, *_ in lines}


def _installed_bytes() -> int:
    try:
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):  # Windows has no sysconf.
        return ASSUMED_BYTES
    return installed if installed > 0 else ASSUMED_BYTES
