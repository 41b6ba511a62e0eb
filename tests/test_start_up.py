"""What a new process loads and says, and what Ctrl-C in its first moments leaves behind."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, signal, sys, threading
import numpy as np
import gpuboost as gb

X = np.random.default_rng(0).normal(size=(1000, 10))

def use(device="cpu"):
    data = gb.DMatrix(X, label=X[:, 0] > X[:, 1])
    model = gb.train({"objective": "binary:logistic", "device": device, "max_depth": 3}, data, 4)
    sums = [model.predict(X[:n], iteration_range=(0, k)).sum() for n in (2, 99) for k in (1, 4)]
    return [*sums, abs(model.predict(X[:9], pred_contribs=True)).sum()]
"""


def run(program, **variables):
    command, environment = [sys.executable, "-c", PRELUDE + program], os.environ | variables
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def results():
    return run("print(use())").stdout


def test_a_later_process_gives_the_same_in_silence_and_without_numba(results):
    later = run("print(use()); assert 'numba' not in sys.modules")
    assert (later.stdout, later.stderr) == (results, "")


def test_a_gpu_needs_no_cpu_code(results):
    program = """
from emulator import emulated_cuda
with emulated_cuda():
    print(use("cuda"))
assert not {"numba", "llvmlite.binding"} & set(sys.modules)
"""
    assert run(program).stdout == results


def test_ctrl_c_again_and_again_from_the_start_spoils_no_later_fit(results):
    program = """
n_caught = 0
signal.signal(signal.SIGALRM, signal.default_int_handler)
for milliseconds in range(1, 40):
    try:
        signal.setitimer(signal.ITIMER_REAL, milliseconds / 1000)
        use()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        n_caught += 1
    except RuntimeError as error:  # Python 3.11 wraps it, if it comes while a class is made.
        assert isinstance(error.__cause__, KeyboardInterrupt)
assert n_caught > 3
print(use())
"""
    assert run(program).stdout == results


def test_an_import_lock_left_taken_by_ctrl_c_holds_up_no_fit(results):
    program = """
import _imp
signal.alarm(60)
_imp.acquire_lock()
_imp.acquire_lock()
print(use())
"""
    assert run(program).stdout == results


def test_ctrl_c_while_numba_is_imported_spoils_no_later_compile(tmp_path):
    program = """
from gpuboost.backends.cpu.runtime.launch import kernel

class Interrupter:
    def find_spec(self, name, *_):
        if name == "numba.core.types":
            os.kill(os.getpid(), signal.SIGINT)

@kernel
def double(number):
    return 2 * number

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
try:
    double(1)
except KeyboardInterrupt:
    print(double(21))
"""
    assert run(program, GPUBOOST_CACHE_DIR=str(tmp_path)).stdout == "42\n"


def test_a_column_of_many_levels_needs_no_code_that_the_rehearsals_lack():
    program = """
from gpuboost.backends.cpu.runtime import loading
from gpuboost.precompile.rehearsals import rehearse

rehearse("trees")
loading.code_source = lambda request: sys.exit(request.name)
codes = np.arange(9000)[:, None] % 300
gb.train({"device": "cpu"}, gb.DMatrix(codes, codes % 7, feature_types=["c"]), 2)
"""
    run(program)
