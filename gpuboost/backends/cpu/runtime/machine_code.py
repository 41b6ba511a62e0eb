"""LLVM's part: IR to an object file for some processor, and an object file into memory.

LLVM also does the loading, so neither building nor running needs a C compiler or a linker.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from llvmlite import binding as llvm

from gpuboost.backends.cpu.runtime.primitives import PERMUTES

ENTRY = "entry"  # The one public symbol of an object file.
_UNAVAILABLE = ("numba", "NRT", "Py", "_Py")  # How the names of Numba's and Python's helpers start.

_loaded: list[Any] = []  # Code lives as long as its engine.


class Target(NamedTuple):
    """A processor by LLVM's name for it, and instruction sets to add ("+avx2") or leave out."""

    processor: str
    features: str = ""


@functools.cache
def this_processor() -> Target:
    try:
        return Target(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # On some systems LLVM can tell only the name.
        return Target(llvm.get_host_cpu_name())


def can_permute(target: Target) -> bool:
    """Whether one instruction puts the lanes of a 32-byte vector in the order of another."""
    return "+avx2" in target.features or target.processor in ("x86-64-v3", "x86-64-v4", "znver3")


def platform() -> str:
    return llvm.get_process_triple()


def simplify(module: llvm.ModuleRef) -> None:
    """Tidy each function, for no processor in particular. Its callers then get less to copy."""
    for function in module.functions:
        if not function.is_declaration:
            passes = _passes(_shared_machine(Target("")), vectorise=False)
            passes.getFunctionPassManager().run(function, passes)


def compile_ir(module: llvm.ModuleRef, target: Target) -> bytes:
    """The object file. Arithmetic stays as written, so results are the same for every target."""
    module, machine = module.clone(), _shared_machine(target)
    if any(value.name == PERMUTES for value in module.global_variables):
        module.link_in(llvm.parse_assembly(f"@{PERMUTES} = constant i8 {can_permute(target):d}"))
        module.get_global_variable(PERMUTES).linkage = "internal"
    passes = _passes(machine, vectorise=True)
    passes.getModulePassManager().run(module, passes)
    for value in (*module.functions, *module.global_variables):
        if value.is_declaration and value.name.startswith(_UNAVAILABLE):
            raise TypeError(f"compiled code cannot use {value.name}, which needs Numba or Python")
    return machine.emit_object(module)


def load(code: bytes) -> int:
    """The address of an object file's entry."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(Target("")))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _loaded.append(engine)
    return engine.get_function_address(ENTRY)


def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    family = llvm.Target.from_triple(platform())
    # What LLVM's loader needs of code on each family of processors.
    relocation = {"x86": "static", "ppc": "pic"}.get(family.name[:3], "default")
    return family.create_target_machine(*target, opt=3, reloc=relocation, jit=True)


_shared_machine = functools.cache(_machine)  # An engine takes its machine for itself.


def _passes(machine: llvm.TargetMachine, vectorise: bool) -> Any:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = vectorise, False
    return llvm.create_pass_builder(machine, options)
