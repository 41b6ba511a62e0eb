"""Data sets: what users pass in, and the targets, values and bins that training reads."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any


class _FormerModule(ModuleType):
    """A name under which released pickles ask for a module's classes."""

    def __init__(self, name: str, package: str) -> None:
        super().__init__(f"gpuboost.data.{name}")
        self._home = f"gpuboost.data.{package}.{name}"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self._home), name)


_MOVED = {
    "inputs": ("arrays", "columns", "device_arrays", "device_sparse", "sparse"),
    "paging": ("iterators", "paged"),
}
for _package, _names in _MOVED.items():
    for _name in _names:
        sys.modules[f"gpuboost.data.{_name}"] = _FormerModule(_name, _package)
