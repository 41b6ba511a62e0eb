"""What is compiled, when, and how the code is kept. NVRTC is the emulator's, unless it is named."""

import collections
import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuboost as gb
from bench.compile_wait import TASKS, measure_wait
from bench.workloads import WORKLOADS
from emulator import emulated_cuda
from emulator.toolchain import real_nvrtc
from gpuboost.backends import code_cache
from gpuboost.backends.cuda import launches
from gpuboost.backends.cuda.compiler import Compiler
from gpuboost.backends.cuda.nvrtc import Nvrtc
from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.backends.cuda.signature import KERNEL
from gpuboost.precompile.cuda import compile_cuda
from gpuboost.precompile.rehearsals import rehearse

SOURCE = 'extern "C" __global__ void seven(int* out) { *out = 7; }'
X = np.random.default_rng(0).normal(size=(200, 3))

Compiled = collections.namedtuple("Compiled", "target kernels")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache of CUDA code."""
    cache, users_cache = code_cache.CodeCache(tmp_path / "cuda"), code_cache.users_cache
    monkeypatch.setattr(
        code_cache, "users_cache", lambda kind: cache if kind == "cuda" else users_cache(kind)
    )
    return cache.folder


@contextlib.contextmanager
def new_process(before=lambda kernels: None, **card):
    """Yields the emulated machine, whose `compiled` lists the calls of NVRTC."""
    with emulated_cuda(**card) as gpu:
        api, gpu.compiled = sys.modules["cupy.cuda.nvrtc"], []
        compile_program = api.compileProgram

        def watched(program, options):
            kernels = [name for name, _ in KERNEL.findall(program["source"])]
            before(kernels)
            compile_program(program, options)
            gpu.compiled.append(Compiled(program["target"], kernels))

        api.compileProgram = watched
        yield gpu


def targets_compiled(compute_capability=(9, 0)):
    """For one launch in a new process."""
    with new_process(compute_capability=compute_capability) as gpu:
        runtime = Runtime(0)
        out = runtime.zeros(1, np.int32)
        runtime.kernel(SOURCE, "seven")(1, 1, out)
        assert runtime.download(out)[0] == 7
    return [each.target for each in gpu.compiled]


def fit(task="regression", device="cuda"):
    train, test = (gb.DMatrix(X, label=np.arange(len(X)) % 2) for _ in range(2))
    params = TASKS[task] | {"device": device}
    return gb.train(params, train, 2, [(test, "test")], verbose_eval=False).save_raw()


def test_code_is_kept_for_the_next_process():
    assert [targets_compiled(), targets_compiled()] == [["sm_90"], []]


@pytest.mark.parametrize("n_bytes", [0, 50])
def test_a_cut_entry_is_compiled_again(folder, n_bytes):
    targets_compiled()
    os.truncate(*folder.iterdir(), n_bytes)
    assert [targets_compiled(), targets_compiled()] == [["sm_90"], []]


def test_a_cache_that_cannot_be_written_is_only_a_miss(folder):
    folder.touch()
    assert [targets_compiled(), targets_compiled()] == [["sm_90"], ["sm_90"]]


@pytest.mark.parametrize(
    ("kept", "card", "targets"),
    [
        ((8, 0), (8, 9), []),
        ((8, 6), (8, 0), ["sm_80"]),
        ((8, 0), (8, 7), ["sm_87"]),
        ((8, 0), (9, 0), ["sm_90"]),
        ((12, 0), (13, 0), ["compute_120"]),
    ],
)
def test_a_card_takes_other_code_only_if_it_can_run_it(kept, card, targets):
    targets_compiled(kept)
    assert targets_compiled(card) == targets


def test_the_real_nvrtc_gives_a_cubin_or_else_ptx():
    nvrtc = Nvrtc(real_nvrtc())
    assert Compiler(nvrtc, 90).code(SOURCE).startswith(b"\x7fELF")
    assert b".entry seven" in Compiler(nvrtc, 990).code(SOURCE)


@pytest.mark.parametrize("task", TASKS)
def test_a_default_fit_compiles_once_each_kernel_that_it_launches_and_no_other(task, folder):
    with new_process() as gpu:
        fit(task)
        assert {name for each in gpu.compiled for name in each.kernels} == set(gpu.kernels)
    assert len(gpu.compiled) == len(gpu.sources) <= 22


def test_the_wait_is_measured_on_the_modules_of_a_real_fit():
    with new_process() as gpu:
        fit()
    assert measure_wait("regression", "float64", has_evals=True).n_modules == len(gpu.compiled)


def test_histograms_compile_while_the_fit_sets_up():
    started = threading.Event()

    def before(kernels):
        if "histogram" in kernels:
            started.set()
        assert started.wait(60)

    with new_process(before):
        fit()


def test_a_whole_round_is_compiled_together(monkeypatch):
    pieces, load = [], launches.load

    def watched(work):
        pieces.append({each.kernel.name for each in work if isinstance(each, launches.Launch)})
        load(work)

    monkeypatch.setattr(launches, "load", watched)
    with new_process():
        gb.train({"device": "cuda"}, gb.DMatrix(X, label=X[:, 0]), 1)
    assert any({"count_exponents", "histogram", "reach_leaves"} <= each for each in pieces)


@pytest.mark.parametrize("kernel", ["assign_bins", "histogram", "reach_leaves"])
def test_a_fit_works_after_ctrl_c_in_a_compile(kernel):
    interrupts = [KeyboardInterrupt]

    def before(kernels):
        if kernel in kernels and interrupts:
            raise interrupts.pop()

    with new_process(before):
        with pytest.raises(KeyboardInterrupt):
            fit()
        assert fit() == fit(device="cpu")


def test_a_fit_works_where_no_thread_can_start(monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("cannot schedule new futures after interpreter shutdown")

    expected = fit(device="cpu")
    monkeypatch.setattr(ThreadPoolExecutor, "submit", refuse)
    with new_process():
        assert fit() == expected


FORK = """
import os, signal, threading
from emulator.standins import nvrtc as api
from gpuboost.backends.cuda.nvrtc import Nvrtc

inner_lock, started, forking = threading.Lock(), threading.Event(), threading.Event()

def compile_program(program, options):
    with inner_lock:
        started.set()
        forking.wait()
        program["target"] = "sm_90"

api.compileProgram = compile_program
os.register_at_fork(before=forking.set)
threading.Thread(target=Nvrtc(api).compile, args=("", [])).start()
started.wait()
if os.fork() == 0:
    signal.alarm(20)
    Nvrtc(api).compile("", [])
    os._exit(0)
assert os.wait()[1] == 0
Nvrtc(api).compile("", [])
"""


def test_a_child_forked_during_a_compile_can_compile(pytestconfig):
    subprocess.run([sys.executable, "-c", FORK], check=True, timeout=60, cwd=pytestconfig.rootpath)


def test_no_workload_compiles_after_compile_cuda():
    built_in = [workload for name, workload in WORKLOADS.items() if name != "own-loss"]
    with new_process() as gpu:
        n_modules = compile_cuda(["sm_90"], rehearse)
        assert (len(gpu.compiled), gpu.cuda_process) == (n_modules, None)
    with new_process() as gpu:
        for workload in built_in:
            workload("cuda")
        assert gpu.compiled == []
        WORKLOADS["own-loss"]("cuda")
        assert gpu.compiled != []


def test_compile_cuda_needs_only_the_fit_itself_and_repeats_no_work():
    with new_process() as gpu:
        n_modules = compile_cuda(["sm_80", "sm_90"], lambda: fit(device="cpu"))
        compile_cuda(["sm_90"], lambda: fit(device="cpu"))
        fit()
    targets = collections.Counter(each.target for each in gpu.compiled)
    assert targets == {"sm_80": n_modules, "sm_90": n_modules}


@pytest.mark.parametrize("name", ["90", "sm_91", "sm_50", "compute_90", ""])
def test_compile_cuda_lists_the_architectures_for_a_bad_name(name):
    with new_process(), pytest.raises(ValueError, match="Choose from sm_75, sm_80"):
        compile_cuda([name], pytest.fail)


def test_compile_cuda_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match="cuda13 extra"):
        compile_cuda(["sm_90"], pytest.fail)


def test_compile_cuda_fails_if_the_code_cannot_be_kept(folder):
    folder.touch()
    with new_process(), pytest.raises(RuntimeError, match="cannot be written"):
        compile_cuda(["sm_90"], lambda: None)
