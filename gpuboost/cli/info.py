"""The info command: this machine's devices, or what a model file holds."""

from __future__ import annotations

import contextlib
import dataclasses
import platform
from argparse import Namespace
from typing import Any

import gpuboost as gb
from gpuboost.backends import select_backend
from gpuboost.backends.code_cache import users_cache
from gpuboost.backends.cpu.runtime import loading
from gpuboost.backends.cuda import devices
from gpuboost.cli.output import as_json
from gpuboost.cli.task import class_labels
from gpuboost.data.reading.wording import listed
from gpuboost.model.forest import Forest


def info(args: Namespace, stack: contextlib.ExitStack) -> None:
    facts = _model_facts(args.model) if args.model else _machine_facts()
    if args.json:
        print(as_json(facts))
        return
    cards = facts.pop("gpus", [])
    for name, value in facts.items():
        if value is not None:
            shown = listed(value, 30) if isinstance(value, list) else value
            print(f"{name.replace('_', ' ')}: {'none' if shown == '' else shown}")
    for card in cards:
        major, minor = card["compute_capability"]
        print(
            f"cuda:{card['index']}: {card['name']}, compute capability {major}.{minor}, "
            f"{card['free_bytes'] / 2**30:.1f} of {card['total_bytes'] / 2**30:.1f} GiB free"
        )
        if card["why_unusable"]:
            print(f"  not usable: {card['why_unusable']}")


def _machine_facts() -> dict[str, Any]:
    cards = devices.list_devices()
    cpu: Any = select_backend("cpu")
    (built, reason), cache = loading.chosen(), users_cache("cpu").folder
    return {
        "gpuboost": gb.__version__,
        "python": platform.python_version(),
        "cpu_threads": cpu.threads.count,
        "cpu_code": f"built in, for {built.level.name}" if built else "compiled just in time",
        "why_that_code": reason,
        "code_cache": str(cache.parent) if cache else "",
        "driver": devices.driver_version(),
        "default_device": f"cuda:{devices.choose_device()}" if cards else "cpu",
        "why_no_gpu": devices.why_unusable(),
        "gpus": [dataclasses.asdict(card) for card in cards],
    }


def _model_facts(path: str) -> dict[str, Any]:
    model = gb.Booster(model_file=path)._model
    n_vector_trees = model.learner.n_vector_trees if isinstance(model.learner, Forest) else 0
    return {
        "booster": model.booster,
        "objective": model.objective.name,
        "classes": class_labels(model),
        "rounds": model.n_rounds,
        "vector_trees": n_vector_trees or None,
        "best_round": None if model.best_iteration is None else model.best_iteration + 1,
        "best_score": model.best_score,
        "n_features": model.schema.n_columns,
        "features": model.schema.feature_names and list(model.schema.feature_names),
        "categorical": [model.schema.name(feature) for feature in model.schema.categorical],
    }
