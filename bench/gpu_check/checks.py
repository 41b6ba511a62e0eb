"""The stages that check results. Each compares the card with the CPU, or with what must hold."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np

import gpuboost as gb
from bench import data as sets
from bench.gpu_check.job import Job, Skipped
from bench.libraries import Gpuboost, Recipe
from bench.report import Report
from bench.workloads import WORKLOADS
from gpuboost.backends.cpu.runtime.threads import usable_cores
from gpuboost.backends.cuda import devices, nccl
from gpuboost.backends.cuda.runtime import Runtime
from gpuboost.cli import main as command_line

PENGUINS = Path(__file__).resolve().parents[2] / "examples" / "penguins.csv"
REHEARSED_WORKLOADS = ("squared", "logistic")
MOST_COMPILERS = 8  # Processes, each with a context on the card


def _require(holds: Any, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


def _require_same(on_card: Any, on_cpu: Any) -> None:
    _require(on_card == on_cpu, "the card and the CPU give different bytes")


def _workloads(job: Job) -> list[str]:
    return list(REHEARSED_WORKLOADS if job.rehearse else WORKLOADS)


def list_devices(job: Job) -> None:
    _require(command_line(["info"]) == 0, "gpuboost info failed")
    _require(devices.list_devices(), "no card is usable")


def _run_workload(name: str, device: str, rehearse: bool) -> None:
    with Job(Report(), rehearse=rehearse).card():
        WORKLOADS[name](device)


def compile_workloads(job: Job) -> None:
    """Fill both back ends' caches on many cores, so that later stages spend no time on it."""
    names, context = _workloads(job), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(usable_cores(), MOST_COMPILERS), context) as pool:

        def start(names: list[str], device: str) -> dict[str, Any]:
            return {
                f"{name} on {device}": pool.submit(_run_workload, name, device, job.rehearse)
                for name in names
            }

        # Most CPU code is common to all the workloads, so one compiles it before the others start.
        first = start(names[:1], "cpu")
        runs = first | start(names, "cuda")
        wait(first.values())
        for name, run in (runs | start(names[1:], "cpu")).items():
            with job.attempt(name):
                run.result()
    print(f"Compiled {len(names)} workloads for both back ends.")


def same_bytes(job: Job) -> None:
    for name in _workloads(job):
        with job.attempt(name):
            _require_same(WORKLOADS[name]("cuda"), WORKLOADS[name]("cpu"))
            print(f"{name}: same bytes")


def unpooled_workloads(job: Job) -> None:
    """For a sanitizer, which sees an overrun or an unwritten byte only in memory of its own."""
    importlib.import_module("cupy").cuda.set_allocator(None)
    for name in _workloads(job):
        with job.attempt(name):
            WORKLOADS[name]("cuda")
            print(f"{name}: ran")


def _penguins() -> sets.Data:
    import pandas

    features = pandas.read_csv(PENGUINS)
    labels, classes = pandas.factorize(features.pop("species"))
    rows = sets.Rows(features, labels)
    return sets.Data("multiclass", rows, rows, len(classes))


def real_tables(job: Job) -> None:
    """The example table, and every set in --data, as frames with their categories."""
    recipe = Recipe(2, {"max_depth": 3}) if job.rehearse else Recipe(50, {"max_depth": 6})
    tasks = sets.real_names(job.data) if job.data else {}
    for name in [PENGUINS.name, *tasks]:
        with job.attempt(name):
            data = sets.real(job.data, name, tasks[name]) if name in tasks else _penguins()
            results = []
            for library in (Gpuboost("cuda", 0), Gpuboost("cpu", 0)):
                booster = library.fit(data, data.train, recipe)
                predictions = booster.predict(data.test.features)
                results.append((booster.save_raw(), predictions.tobytes()))
            _require_same(*results)
            loss = sets.held_out_loss(data, predictions)
            cells = {"Table": name, "Rows": f"{len(data.train.labels):,}", "Fit": str(recipe)}
            job.report.row(cells | {"Loss": f"{loss:.5g}", "Same bytes": "yes"})


def _problem(job: Job) -> tuple[np.ndarray, np.ndarray]:
    data = sets.synthetic(sets.Shape(200 if job.rehearse else 100_000, 28))
    data.train.features[::7, 3] = np.nan
    return data.train[:2]


def _fit(device: str, features: Any, labels: Any) -> Any:
    params = {"device": device, "objective": "binary:logistic", "max_depth": 3}
    return gb.train(params, gb.DMatrix(features, labels), 2)


def device_memory(job: Job) -> None:
    """Predictions on device arrays keep only the trees, and the pool can be given back."""
    cupy, (features, labels) = importlib.import_module("cupy"), _problem(job)
    booster, pool = _fit("cuda", features, labels), cupy.get_default_memory_pool()
    used = []
    for _ in range(10 if job.rehearse else 1000):
        booster.predict(cupy.asarray(features))
        used.append(pool.used_bytes())
    held = pool.total_bytes()
    gb.release_gpu_memory()
    job.report.text(
        f"{len(used):,} predictions on {features.nbytes:,} bytes each left at most {max(used):,} "
        f"bytes in use. Releasing took the pool from {held:,} to {pool.total_bytes():,} bytes."
    )
    _require(max(used) == used[0] < features.nbytes, "predictions keep device memory")
    _require(pool.total_bytes() == 0, "the pool was not given back")


def _check_input(
    job: Job,
    to_card: Callable[[np.ndarray], Any],
    written_late: Callable[[Any], contextlib.AbstractContextManager[Any]],
    read_back: Callable[[Any], np.ndarray],
) -> None:
    """Another library's arrays give the CPU's bytes, and it can read the predictions.

    `written_late(array)` gives a copy that the library has only queued, behind other work.
    """
    features, labels = _problem(job)
    forms: dict[str, Callable[[Callable[[np.ndarray], Any]], Any]] = {
        "rows": lambda move: move(features),
        "columns": lambda move: move(np.ascontiguousarray(features.T)).T,
        "every other column": lambda move: move(features)[:, ::2],
        "integers": lambda move: move(np.nan_to_num(9 * features).astype(np.int32)),
    }
    for name, form in forms.items():
        with job.attempt(name):
            on_cpu = _fit("cpu", form(np.asarray), labels)
            on_card = _fit("auto", form(to_card), to_card(labels))
            _require_same(on_card.save_raw(), on_cpu.save_raw())
            predictions = on_card.predict(form(to_card)).get()
            _require_same(predictions.tobytes(), on_cpu.predict(form(np.asarray)).tobytes())
            print(f"{name}: same bytes")
    with job.attempt("queued work"):
        booster = _fit("cpu", features, labels)
        for own in (features, -features):  # The first time, compiling may outlast the other work.
            with written_late(to_card(own)) as late:
                predictions = read_back(booster.predict(late).astype(np.float32))
            _require_same(predictions.tobytes(), booster.predict(own).astype(np.float32).tobytes())
        print("an array that is still being written: same bytes")
    with job.attempt("classifier"):
        model, classes = gb.GPUBoostClassifier(n_estimators=2, max_depth=3), labels.astype(np.int32)
        found = read_back(model.fit(to_card(features), to_card(classes)).predict(to_card(features)))
        expected = model.set_params(device="cpu").fit(features, classes).predict(features)
        _require_same(found.tolist(), expected.tolist())
        print("classifier: same labels")


def cupy_input(job: Job) -> None:
    cupy = importlib.import_module("cupy")

    @contextlib.contextmanager
    def written_late(array: Any) -> Iterator[Any]:
        cupy.cuda.get_current_stream().synchronize()
        with cupy.cuda.Stream(non_blocking=True):
            cupy.sort(cupy.zeros(8 if job.rehearse else 2**27, np.float32))
            yield array.copy()

    _check_input(job, cupy.asarray, written_late, cupy.asnumpy)


def pytorch_input(job: Job) -> None:
    torch = job.optional("torch")
    if not torch.cuda.is_available():
        raise Skipped("this build of PyTorch has no CUDA")

    @contextlib.contextmanager
    def written_late(tensor: Any) -> Iterator[Any]:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            square = torch.ones(8192, 8192, device=tensor.device)
            yield tensor + 0 * (square @ square)[0, 0]

    _check_input(
        job,
        lambda host: torch.tensor(host, device="cuda"),
        written_late,
        lambda array: torch.from_dlpack(array).cpu().numpy(),
    )


def jax_input(job: Job) -> None:
    jax = job.optional("jax")
    if jax.default_backend() == "cpu":
        raise Skipped("this build of JAX has no CUDA")

    def written_late(array: Any) -> contextlib.AbstractContextManager[Any]:
        square = jax.numpy.ones((8192, 8192))
        return contextlib.nullcontext(array + 0 * (square @ square)[0, 0])

    _check_input(
        job,
        jax.numpy.asarray,
        written_late,
        lambda array: np.asarray(jax.numpy.from_dlpack(array)),
    )


def nccl_calls(job: Job) -> None:
    """Every call that a Dask fit makes, with one rank, and giving up on a rank that never comes."""
    if reason := nccl.why_unusable():
        raise Skipped(reason)
    runtime = Runtime(devices.choose_device())
    with job.attempt("sum"), contextlib.closing(nccl.Clique(runtime)) as clique:
        clique.join(nccl.new_id(), 0, 1)
        values = np.arange(-(2**15), 2**15) * (2**47 + 1)
        array = runtime.upload(values)
        clique.allreduce(array)
        _require(np.array_equal(runtime.download(array), values), "one rank's sum is not its own")
        _require(clique.fault() is None, "NCCL reports a fault")
        print("One rank joined, and NCCL accepted its sum.")
    with job.attempt("abort"):
        clique = nccl.Clique(runtime)
        closer = threading.Timer(0.1 if job.rehearse else 5, clique.close)
        closer.start()
        try:
            clique.join(nccl.new_id(), 0, 2)
            outcome = "it joined"
        except ConnectionError as error:
            outcome = str(error)
        closer.join()
        _require("closed" in outcome, f"a lone rank of two did not wait to be closed: {outcome}")
        print("A rank whose peer never came was freed by an abort.")
