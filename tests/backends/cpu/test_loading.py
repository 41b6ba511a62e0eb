"""Compiling just in time survives a damaged or unwritable cache, Ctrl-C and a fork."""

import errno
import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest

from gpuboost.backends import code_cache
from gpuboost.backends.cpu.runtime import loading, machine_code
from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import specialise, with_globals

PATIENCE = 60  # Seconds, after which a hang becomes a failure.
FACTOR = 1


def _total(values):
    total = 0
    for value in values:
        total += FACTOR * value
    return total


def total_anew(values=(1, 2, 3)):
    """As in a new process: a new kernel remembers no code."""
    return kernel(_total)(np.asarray(values))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv(code_cache.VARIABLE, str(tmp_path))
    loading._say_once.cache_clear()
    return tmp_path / "cpu"


@pytest.fixture
def compiles(monkeypatch):
    """A list with an item for each compile."""
    done, compile_ir = [], machine_code.compile_ir
    monkeypatch.setattr(machine_code, "compile_ir", lambda *a: done.append(1) or compile_ir(*a))
    return done


def refuse_writes(monkeypatch, number):
    """Permissions would not stop root."""

    def refuse(descriptor):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", refuse)


def test_code_is_compiled_once_and_that_is_announced(compiles, caplog):
    assert [total_anew(), total_anew()] == [6, 6]
    assert len(compiles) == 1
    assert ["compiling CPU code" in message for message in caplog.messages] == [True]


def test_a_changed_constant_is_compiled_again():
    assert total_anew() == 6
    assert kernel(with_globals(_total, {"FACTOR": 2}))(np.arange(4)) == 12


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[: len(stored) // 2],
        lambda stored: stored[:200] + bytes([stored[200] ^ 1]) + stored[201:],
    ],
    ids=["empty", "truncated", "flipped"],
)
def test_a_damaged_file_is_a_miss_and_is_replaced(cache, compiles, damage):
    total_anew()
    (file,) = cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [total_anew(), total_anew()] == [6, 6]
    assert len(compiles) == 2


def test_a_full_disk_is_named_and_leaves_no_file(cache, monkeypatch, caplog):
    refuse_writes(monkeypatch, errno.ENOSPC)
    assert [total_anew(), total_anew()] == [6, 6]
    assert not list(cache.iterdir())
    assert caplog.text.count(f"cannot be kept for next time: {cache} cannot be written (No sp") == 1


def test_a_warm_cache_is_read_where_it_cannot_be_written(compiles, monkeypatch, caplog):
    total_anew()
    refuse_writes(monkeypatch, errno.EROFS)
    assert total_anew() == 6
    assert len(compiles) == 1
    assert "cannot be kept" not in caplog.text


def test_a_file_in_place_of_the_folder_is_a_miss(cache, caplog):
    cache.write_text("")
    assert total_anew() == 6
    assert "cannot be kept" in caplog.text


@pytest.mark.parametrize("given", ["", "~/code"])
def test_with_no_home_folder_nothing_is_written(given, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv(code_cache.VARIABLE, given)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # As for a user with no entry.
    monkeypatch.chdir(tmp_path)
    assert total_anew() == 6
    assert not list(tmp_path.iterdir())
    assert "no home folder" in caplog.text


def test_a_read_only_array_compiles_nothing_more(compiles):
    values = np.arange(5)
    assert total_anew(values) == 10
    values.flags.writeable = False
    assert total_anew(values) == 10
    assert len(compiles) == 1


def test_ctrl_c_ends_the_wait_and_the_compile_is_not_lost(compiles, monkeypatch):
    compile_ir, caught = machine_code.compile_ir, threading.Event()

    def interrupted(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert caught.wait(PATIENCE)
        return compile_ir(*arguments)

    monkeypatch.setattr(machine_code, "compile_ir", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # It may be ignored.
    with pytest.raises(KeyboardInterrupt):
        total_anew()
    signal.signal(signal.SIGINT, previous)
    monkeypatch.setattr(machine_code, "compile_ir", compile_ir)
    assert not compiles
    caught.set()
    assert total_anew() == 6
    assert len(compiles) == 1


def _compile_in_child():
    os._exit(0 if specialise(kernel(_total), FACTOR=5)(np.arange(3)) == 15 else 1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_during_a_compile_leaves_a_child_that_can_compile(monkeypatch):
    simplify, inside, forked = machine_code.simplify, threading.Event(), threading.Event()

    def slow(module):  # Numba's lock is held here.
        if not inside.is_set():
            inside.set()
            forked.wait(0.5)
        simplify(module)

    monkeypatch.setattr(machine_code, "simplify", slow)
    compiling = threading.Thread(target=total_anew)
    compiling.start()
    assert inside.wait(PATIENCE)
    child = multiprocessing.get_context("fork").Process(target=_compile_in_child)
    child.start()
    forked.set()
    child.join(PATIENCE)
    child.kill()
    compiling.join()
    assert child.exitcode == 0


def _next_float(values):
    values[0] = np.nextafter(values[0], np.inf)


def test_code_that_would_need_numba_to_run_is_refused():
    with pytest.raises(TypeError, match="cannot use numba_nextafter"):
        kernel(_next_float)(np.zeros(1))
    assert total_anew() == 6
