"""Builds and loads the C++ core in native/, once per process."""

import ctypes
import functools
import os
import subprocess
import threading
from pathlib import Path

from emulator.build_cache import cached_file
from emulator.errors import CompileException

SOURCES = Path(__file__).parent / "native"

# The core runs one launch at a time, and all emulated cards share its memory.
LOCK = threading.RLock()


class Launch(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("arguments", ctypes.c_char_p),
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("dynamic_shared", ctypes.c_uint64),
        ("shared_limit", ctypes.c_uint64),
        ("seed", ctypes.c_uint64),
        ("counting", ctypes.c_uint64),
        ("image_begin", ctypes.c_uint64),
        ("image_end", ctypes.c_uint64),
        ("counts", ctypes.c_void_p),
    )


def gxx(*arguments, text=None):
    """Run g++, with `text` as its input, and return its output."""
    done = subprocess.run(
        ["g++", *map(str, arguments)], input=text, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise CompileException(done.stderr[:6000])
    return done.stdout


@functools.cache
def core_path():
    """The core's shared library. Its name hashes every file in native/, the shim included."""
    flags = ["-std=c++17", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-fwrapv"]
    flags += ["-fno-strict-aliasing", "-fcf-protection=none", "-fno-stack-protector"]
    if os.environ.get("EMULATOR_PORTABLE_FIBERS"):
        flags.append("-DPORTABLE_FIBERS")
    sources = [path.read_text() for path in sorted(SOURCES.iterdir())]

    def build(path):
        gxx(*flags, f"-Wl,-soname,{path.name}", SOURCES / "core.cpp", "-o", path)

    return cached_file((gxx("--version"), flags, sources), ".so", build)


@functools.cache
def core():
    library = ctypes.CDLL(str(core_path()))
    library.emulator_start.restype = ctypes.c_uint64
    library.emulator_launch.restype = ctypes.c_char_p
    library.emulator_launch.argtypes = (ctypes.c_void_p, ctypes.c_uint64, ctypes.c_void_p)
    return library
