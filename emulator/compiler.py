"""Compiles CUDA source with g++, so that every memory access calls the emulator's hooks."""

import ctypes
import functools
import itertools
import platform
import re
import shutil
import subprocess

from emulator import native
from emulator.build_cache import cached_file
from emulator.errors import CompileException

FLAGS = (
    *(
        "-std=c++17",
        "-O1",
        "-gdwarf-4",
        "-g1",
        "-fPIC",
        "-fvisibility=hidden",
        "-fno-plt",
        "-nostdinc",
    ),
    *("-fno-exceptions", "-fno-rtti", "-fno-asynchronous-unwind-tables", "-fno-gnu-unique"),
    *("-fno-threadsafe-statics", "-fno-stack-protector", "-fcf-protection=none"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fsigned-char"),
    # Keep each access as it was written: not split, moved or duplicated.
    *("-fno-tree-sra", "-fno-tree-loop-im", "-fno-tree-sink", "-fno-tree-ch", "-fno-thread-jumps"),
    "-fsanitize=thread,float-cast-overflow,integer-divide-by-zero,shift-exponent,bounds,alignment",
    "-fno-sanitize-recover=all",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
    "-Werror=return-type",
    "-Werror=frame-larger-than=65536",  # a quarter of a fiber's stack
)

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_SHARED = re.compile(
    r"((?:\b(?:extern|static|volatile|alignas\(\w+\)|__align__\(\w+\))\s+)*)__shared__\s([^;]+);"
)
_ALIGNMENT = re.compile(r"\b(?:alignas|__align__)\s*\(((?:[^()]|\([^()]*\))*)\)")
_BOUNDS = r"(?:__launch_bounds__\s*\(((?:[^()]|\([^()]*\))*)\)\s*)?"
_KERNEL = re.compile(rf'extern\s+"C"\s+__global__\s+{_BOUNDS}void\s+{_BOUNDS}(\w+)\s*\(')
_FLOAT32_INSTRUCTION = re.compile(
    r"^\t(?:(?:add|sub|mul|div|min|max|sqrt|u?comi|cmp[a-z]*|cvtsd2)ss|cvtss2sd)\t.*$", re.MULTILINE
)


class Description(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("sizes", ctypes.POINTER(ctypes.c_uint64)),
        ("max_threads", ctypes.c_uint64),
        ("image_begin", ctypes.c_uint64),
        ("image_end", ctypes.c_uint64),
    )


class Module:
    """A compiled and loaded source."""

    def __init__(self, source):
        self.source = source
        text = translate(source)
        core = native.core_path()

        def build(path):
            assembly = native.gxx(
                *FLAGS, "-I", native.SOURCES, "-S", "-xc++", "-", "-o-", text=text
            )
            link = ("-shared", "-nodefaultlibs", "-Wl,-z,defs", core, "-lm", "-lc", "-lgcc")
            native.gxx(
                "-xassembler", "-", "-xnone", *link, "-o", path, text=flush_float32(assembly)
            )

        self.path = cached_file(
            (core.name, FLAGS, _FLOAT32_INSTRUCTION.pattern, text), ".so", build
        )
        native.core()
        self.library = ctypes.CDLL(str(self.path))

    def describe(self, name):
        """A kernel's description, and the size of each of its parameters."""
        description = Description.in_dll(self.library, f"emulator_kernel_{name}")
        return description, list(itertools.takewhile(bool, description.sizes))

    def locate(self, offset):
        """The source lines of the instruction before `offset`, innermost call first."""
        if shutil.which("addr2line") is None:
            return ""
        command = ["addr2line", "-i", "-e", str(self.path), hex(offset - 1)]
        found = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        lines = self.source.split("\n")
        numbers = [int(number) for number in re.findall(r"kernel\.cu:(\d+)", found)]
        return "".join(
            f"\n  line {n}: {lines[n - 1].strip()}" for n in numbers if 0 < n <= len(lines)
        )


@functools.cache
def load(source):
    return Module(source)


def translate(source):
    """The source as C++, line for line, with an entry point for each kernel after it."""
    code = _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), source)
    code = re.sub(r"(?m)^#line\b.*$", "", code)
    code = _SHARED.sub(_declare_shared, code)
    kernels = {name: before or after for before, after, name in _KERNEL.findall(code)}
    entries = "".join(f"EMULATOR_DESCRIBE({name}, {bound})\n" for name, bound in kernels.items())
    return f'#include "shim.h"\n#line 1 "kernel.cu"\n{code}\n#line 1 "entries"\n{entries}'


def _declare_shared(match):
    """Turn `__shared__ T a[n], b;` into references to memory that the core hands out."""
    declaration = " ".join((match[1] + match[2]).split())
    alignment = " | ".join(f"({text})" for text in _ALIGNMENT.findall(declaration)) or "1"
    dynamic = "extern" in match[1]
    declaration = re.sub(r"\b(extern|static)\b", "", _ALIGNMENT.sub("", declaration))
    # Mark each declared name: the identifier before its brackets, a comma or the end.
    skeleton = re.sub(r"\[[^]]*\]|<[^<>]*>", lambda part: " " * len(part[0]), declaration)
    names = list(re.finditer(r"(\w+)\s*(?:,|$)", skeleton))
    for name in reversed(names):
        declaration = f"{declaration[: name.end(1)]}_shared_type{declaration[name.end(1) :]}"
    text = f"typedef {declaration};"
    for name in (name[1] for name in names):
        kind = f"{name}_shared_type"
        address = "emulator_dynamic_shared()"
        if not dynamic:
            before = match.string[: match.start()]
            if before.count("{") == before.count("}"):
                raise CompileException(f"declare __shared__ {name} inside a function")
            text += f" static EmulatorSharedSlot {name}_shared_slot;"
            aligned = f"max(alignof({kind}), size_t({alignment}))"
            address = f"emulator_static_shared(&{name}_shared_slot, sizeof({kind}), {aligned})"
        text += f" {kind}& {name} = *({kind}*){address};"
    return text + "\n" * match[0].count("\n")


def flush_float32(assembly):
    """Give float32 instructions the flush-to-zero mode of -ftz=true, on x86-64.

    The processor has one switch for both widths, and CUDA never flushes float64, so the switch is
    turned on for one instruction at a time.
    """
    if platform.machine() != "x86_64":
        return assembly
    wrapped = _FLOAT32_INSTRUCTION.sub(
        r"\tldmxcsr .Lflush(%rip)\n\g<0>\n\tldmxcsr .Lkeep(%rip)", assembly
    )
    return wrapped + "\t.section .rodata\n.Lflush: .long 0x9fc0\n.Lkeep: .long 0x1f80\n"
