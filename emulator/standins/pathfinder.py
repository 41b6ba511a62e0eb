"""Stands in for cuda.pathfinder, which finds NVIDIA's headers and libraries."""

import types

from emulator.standins import nccl

__all__ = ["find_nvidia_header_directory", "load_nvidia_dynamic_lib"]


def find_nvidia_header_directory(libname):
    return "/emulated/include"


def load_nvidia_dynamic_lib(libname):
    assert libname == "nccl"
    return types.SimpleNamespace(abs_path=nccl.library_path())
