"""Assembles the stand-ins into modules under the real packages' names."""

import importlib.machinery
import types

import numpy as np

from emulator.machine import active
from emulator.standins import (
    arrays,
    cuda,
    kernels,
    nvml,
    nvrtc,
    pathfinder,
    runtime,
    sparse,
    thrust,
)

# NumPy's own objects serve: its ufuncs hand stand-in arrays to their __array_ufunc__.
_FROM_NUMPY = (
    *("abs", "exp", "expm1", "log", "log1p", "sqrt", "tanh", "sign", "square", "maximum"),
    *("minimum", "isnan", "isfinite", "nan", "inf", "bool_", "float16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)


def build_modules():
    """Fresh modules by name, so that nothing cached against one emulator outlives it."""
    contents = {
        "cupy": {
            **_exported(arrays),
            **{name: getattr(np, name) for name in _FROM_NUMPY},
            "get_default_memory_pool": lambda: cuda.MemoryPool(),
            "__version__": "14.1.0+emulated",
        },
        "cupy.cuda": {**_exported(cuda), "Module": kernels.Module, "Function": kernels.Function},
        "cupy.cuda.runtime": _exported(runtime),
        "cupy.cuda.driver": {
            "ctxGetCurrent": lambda: int(active().thread.has_context),
            "funcSetAttribute": kernels.funcSetAttribute,
            "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": kernels.MAX_DYNAMIC_SHARED,
        },
        "cupy.cuda.nvrtc": _exported(nvrtc),
        "cupy.cuda.thrust": _exported(thrust),
        "cuda.pathfinder": _exported(pathfinder),
        "cupyx": {},
        "cupyx.scipy": {},
        "cupyx.scipy.sparse": _exported(sparse),
        "pynvml": _exported(nvml),
    }
    modules = {}
    for name, members in contents.items():
        modules[name] = module = types.ModuleType(name)
        vars(module).update(
            members, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None)
        )
        parent, _, child = name.rpartition(".")
        if parent in modules:
            setattr(modules[parent], child, module)
    return modules


def _exported(module):
    return {name: getattr(module, name) for name in module.__all__}


# Code that recognises a library's objects by their module must see the real names.
arrays.ndarray.__module__ = "cupy"
for _matrix in (sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix):
    _matrix.__module__ = f"cupyx.scipy.sparse._{_matrix.format}"
