"""The text of `Booster.save_config`."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from gpuboost.model.model import Model
from gpuboost.params import Params, parse_params


def write_config(params: Params, model: Model | None) -> str:
    values = {f.name: getattr(params, f.name) for f in dataclasses.fields(Params)}
    given = set(values.pop("given"))
    if not isinstance(params.objective, str):
        values["objective"] = None
    if any(isinstance(item, tuple) for item in params.monotone_constraints):
        values["monotone_constraints"] = dict(params.monotone_constraints)
    config: dict[str, Any] = {"params": values, "given": sorted(given)}
    if model is not None:
        config["model"] = {
            "booster": model.booster,
            "objective": model.objective.config,
            "base_margin": model.base_margin.tolist(),
        }
    return json.dumps(config)


def read_config(config: str) -> Params:
    try:
        document = json.loads(config)
        params = {name: document["params"][name] for name in document["given"]}
    except (KeyError, TypeError, ValueError, RecursionError):
        raise ValueError("config must be text from gpuboost's save_config().") from None
    return parse_params(params)
