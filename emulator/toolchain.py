"""Compiles CUDA source with NVIDIA's compiler and reads the result. No GPU is needed.

`compile_cuda(source, "sm_90")["histogram"]` gives a kernel's resources and machine code.
"""

import dataclasses
import functools
import importlib.metadata
import json
import re
import shutil
import subprocess

from emulator.build_cache import cached_file
from gpuboost.backends.cuda.nvrtc import Nvrtc

ARCHITECTURES = ("sm_75", "sm_80", "sm_90", "sm_120")

_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]+)\*/\s+(@!?\w+\s+)?([\w.]+)\s*(.*?)\s*;")
_LABEL = re.compile(r"(\.L_\w+):")


class MissingTool(RuntimeError):
    """One of NVIDIA's tools is not installed."""


@dataclasses.dataclass(frozen=True)
class Instruction:
    address: int
    predicate: str  # "@!P0", or empty
    opcode: str  # with its modifiers: "ATOMS.ADD"
    operands: str
    target: int | None  # where a branch goes

    def __str__(self):
        return f"{self.address:04x} {self.predicate:5} {self.opcode} {self.operands}"


class Code(tuple):
    """A run of instructions."""

    def matching(self, pattern):
        """The instructions whose opcode starts with a regular expression."""
        return Code(item for item in self if re.match(pattern, item.opcode))

    def loops(self):
        """Each loop, from a backward branch's target to the last branch there, shortest first."""
        ends = {
            item.target: item.address
            for item in self
            if item.target is not None and self[0].address <= item.target < item.address
        }
        loops = [
            Code(item for item in self if start <= item.address <= end)
            for start, end in ends.items()
        ]
        return sorted(loops, key=len)

    def __str__(self):
        return "\n".join(map(str, self))


@dataclasses.dataclass(frozen=True)
class CompiledKernel:
    name: str
    registers: int
    shared_bytes: int  # static only
    stack_bytes: int
    spill_bytes: int  # stores plus loads
    cubin: bytes = dataclasses.field(repr=False)

    @property
    def sass(self):
        return _disassemble(self.cubin)[self.name]

    def loops(self, containing=""):
        """The loops that hold an opcode matching `containing`, shortest first."""
        return [loop for loop in self.sass.loops() if loop.matching(containing)]


@functools.cache
def compile_cuda(source, architecture):
    """The kernels of a source by name, compiled as the product compiles them."""
    nvrtc = Nvrtc(real_nvrtc())
    options = [*nvrtc.options(int(architecture.removeprefix("sm_"))), "--ptxas-options=-v"]

    def build(path):
        cubin, log = nvrtc.compile(source, options)
        path.write_text(json.dumps([log, cubin.hex()]))

    compiled = cached_file((nvrtc.version, options, source), ".json", build)
    log, cubin = json.loads(compiled.read_text())
    reports = re.split(r"Compiling entry function '(\w+)'", log)[1:]
    return {
        name: _read_report(name, report, bytes.fromhex(cubin))
        for name, report in zip(reports[::2], reports[1::2], strict=True)
    }


def _read_report(name, report, cubin):
    def total(label):
        return sum(map(int, re.findall(rf"(\d+) bytes {label}", report)))

    registers = int(re.search(r"Used (\d+) registers", report)[1])
    return CompiledKernel(
        name, registers, total("smem"), total("stack frame"), total("spill"), cubin
    )


def real_nvrtc():
    """CuPy's binding, by a name that no stand-in takes."""
    try:
        from cupy_backends.cuda.libs import nvrtc

        nvrtc.getVersion()
    except (ImportError, RuntimeError) as error:
        raise MissingTool(f"compiling kernels needs CuPy and nvidia-cuda-nvrtc ({error})") from None
    return nvrtc


def _nvdisasm():
    try:
        files = importlib.metadata.files("nvidia-cuda-nvdisasm")
    except importlib.metadata.PackageNotFoundError:
        if (found := shutil.which("nvdisasm")) is None:
            raise MissingTool("reading SASS needs nvidia-cuda-nvdisasm") from None
        return found
    return next(str(file.locate()) for file in files if file.stem == "nvdisasm")


@functools.cache
def _disassemble(cubin):
    def build(path):
        binary = path.with_suffix(".cubin")
        binary.write_bytes(cubin)
        path.write_bytes(subprocess.check_output([_nvdisasm(), "--print-code", str(binary)]))

    listing = cached_file(cubin, ".sass", build).read_text()
    sections = re.split(r"\.section\s+\.text\.(\w+)", listing)[1:]
    return {
        name: _read_code(text) for name, text in zip(sections[::2], sections[1::2], strict=True)
    }


def _read_code(text):
    rows, labels = [], {}
    for line in text.splitlines():
        if label := _LABEL.match(line):
            labels[label[1]] = len(rows)
        elif row := _INSTRUCTION.match(line):
            rows.append((int(row[1], 16), (row[2] or "").strip(), row[3], row[4]))
    instructions = []
    for address, predicate, opcode, operands in rows:
        label = re.search(r"\.L_\w+", operands) if opcode.startswith("BRA") else None
        target = rows[labels[label[0]]][0] if label else None
        instructions.append(Instruction(address, predicate, opcode, operands, target))
    return Code(instructions)
