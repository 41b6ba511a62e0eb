"""Defaults for every fit and prediction on one thread, under XGBoost's names."""

from __future__ import annotations

import contextlib
import importlib.util
import threading
from collections.abc import Iterator
from typing import Any

from gpuboost import param_values

__all__ = ["build_info", "config_context", "get_config", "set_config"]

_DEFAULTS = {"nthread": 0, "use_cuda_async_pool": False, "use_rmm": False, "verbosity": 1}
_READERS: dict[str, param_values.Reader] = {
    "nthread": param_values.thread_count,
    "use_cuda_async_pool": param_values.flag,
    "use_rmm": param_values.flag,
    "verbosity": param_values.integer(0, 3),
}


class _Current(threading.local):
    """Not a context variable, which a notebook may forget between one cell and the next."""

    settings: dict[str, Any] = _DEFAULTS  # Replaced, never changed.


_current = _Current()


def set_config(**new_config: Any) -> None:
    """Set defaults for all later work on this thread.

    A model's own `verbosity` or `nthread` (`n_jobs`) comes first. The settings change no result,
    and are not saved with a model. As in XGBoost, other threads and processes keep their own.

    Parameters
    ----------
    **new_config
        Any of the settings below. One that is None or left out keeps its value.

        - `verbosity`: from 0 to 3, and 1 at first. 0 turns off the progress bar, and the warnings
          that a fit learned nothing.
        - `nthread`: the number of CPU threads. 0, the value at first, or -1 is every core.
        - `use_rmm`, `use_cuda_async_pool`: XGBoost's choices of GPU memory pool. They are kept
          and change nothing, since CuPy's allocator is used.

    Raises
    ------
    ValueError
        If a name is unknown or a value is out of range. Nothing is changed then.
    """
    for name in new_config:
        if name not in _READERS:
            raise ValueError(
                f"Unknown global setting {name!r}.{param_values.suggest(name, _READERS)} "
                f"The settings are {', '.join(_READERS)}; the others belong in a model's params."
            )
    given = {name: value for name, value in new_config.items() if value is not None}
    checked = {name: _READERS[name](name, value) for name, value in given.items()}
    _current.settings = _current.settings | checked


def get_config() -> dict[str, Any]:
    """This thread's defaults.

    Returns
    -------
    dict
        A copy of every setting that `set_config` takes, with its value.
    """
    return dict(_current.settings)


@contextlib.contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """Set defaults for a `with` block.

    On leaving it, even by an exception, every setting goes back to what it was. Blocks may nest.

    Parameters
    ----------
    **new_config
        The settings, as for `set_config`.
    """
    previous = _current.settings
    set_config(**new_config)
    try:
        yield
    finally:
        _current.settings = previous


def build_info() -> dict[str, Any]:
    """What this installation can do, under the keys that XGBoost uses.

    Like XGBoost's, it describes the software and does not look for a card. The command
    `gpuboost info` lists the cards, and says why one cannot be used.

    Returns
    -------
    dict
        `USE_CUDA` is whether CuPy, which runs the kernels, is installed. `USE_NCCL` and
        `USE_DLOPEN_NCCL` say the same: NCCL is looked for only when Dask joins several cards.
        `USE_OPENMP` (the threads are gpuboost's own), `USE_RMM`, `USE_FEDERATED` and `DEBUG` are
        False.
    """
    has_cupy = importlib.util.find_spec("cupy") is not None
    on_gpus = dict.fromkeys(("USE_CUDA", "USE_NCCL", "USE_DLOPEN_NCCL"), has_cupy)
    return on_gpus | dict.fromkeys(("USE_OPENMP", "USE_RMM", "USE_FEDERATED", "DEBUG"), False)
