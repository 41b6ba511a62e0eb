"""An estimator's arguments in its model file: JSON text in one of the model's attributes.

    {"estimator": "GPUBoostRegressor", "arguments": {"max_depth": 3, "quantile_alpha": [0.1, 0.9]}}

JSON has no tuples and only strings as keys, so a tuple is {"tuple": [...]} and a dict is
{"dict": [[key, value], ...]}.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from gpuboost.notices import warn
from gpuboost.params import ESTIMATOR_ATTRIBUTE, IGNORED, canonical

# These say where and how loudly a fit runs, and the file's bytes must not depend on that.
_NOT_SAVED = (IGNORED - {"enable_categorical", "importance_type"}) | frozenset(
    """allow_group_split callbacks device gpu_id n_jobs nthread verbose
    verbosity""".split()  # noqa: SIM905
)
_MAY_NAME_A_DEVICE = ("tree_method", "updater")  # As "gpu_hist" does.


def write(estimator: str, arguments: Mapping[str, Any]) -> str:
    """The attribute's text. An argument that is not plain data, such as a function, is left out."""
    arguments = dict(arguments)
    arguments |= canonical({name: arguments.pop(name, None) for name in _MAY_NAME_A_DEVICE})
    saved = {}
    for name in sorted(arguments.keys() - _NOT_SAVED):
        with contextlib.suppress(TypeError):
            saved[name] = _encode(arguments[name])
    return json.dumps({"estimator": estimator, "arguments": saved})


def read(estimator: str, text: str | None) -> dict[str, Any]:
    """The arguments in the text. There are none for another estimator, to which they mean less."""
    if text is None:
        return {}
    try:
        document = json.loads(text)
        saved = document["arguments"] if document["estimator"] == estimator else {}
        return {name: _decode(value) for name, value in saved.items() if name not in _NOT_SAVED}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        warn(f"The model's attribute {ESTIMATOR_ATTRIBUTE!r} is damaged, so it is not used.")
        return {}


def are_same(first: Any, second: Any) -> bool:
    """Whether both would be saved alike. Unlike `==`, this copes with arrays and NaN."""
    try:
        return json.dumps(_encode(first)) == json.dumps(_encode(second))
    except TypeError:
        return first is second


def _encode(value: Any) -> Any:
    if hasattr(value, "tolist") or hasattr(value, "__array__"):
        value = (value if hasattr(value, "tolist") else np.asarray(value)).tolist()
    match value:
        case None | str() | int() | float():
            return value
        case list() | range():
            return [_encode(item) for item in value]
        case Set():  # A dict's keys too.
            return _encode(sorted(value, key=str))
        case tuple():
            return {"tuple": _encode(list(value))}
        case Mapping():
            return {"dict": _encode([list(pair) for pair in value.items()])}
    raise TypeError(f"{type(value).__name__} is not plain data")


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(_decode(value["tuple"])) if "tuple" in value else dict(_decode(value["dict"]))
    return [_decode(item) for item in value] if isinstance(value, list) else value
