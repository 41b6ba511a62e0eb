"""The class labels that a classifier keeps among its model's attributes."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.model.model import Model
from gpuboost.objectives import Objective

ATTRIBUTE = "classes"


def store_classes(model: Model, classes: NDArray[Any]) -> None:
    """Put the labels in the model, unless they are the codes themselves."""
    labels = classes.tolist()
    if classes.dtype.kind not in "iu" or labels != list(range(_width(model))):
        model.attributes[ATTRIBUTE] = json.dumps(labels, default=str)


def stored_classes(model: Model) -> NDArray[Any]:
    """The labels that `store_classes` kept."""
    if ATTRIBUTE not in model.attributes:
        return np.arange(_width(model))
    try:
        labels = json.loads(model.attributes[ATTRIBUTE])
    except (ValueError, RecursionError):
        labels = None
    if not (
        isinstance(labels, list)
        and labels
        and len(labels) in (_width(model), 1 if _width(model) == 2 else 0)
        and all(isinstance(label, str | int | float) for label in labels)
    ):
        raise ValueError(f"the model's {ATTRIBUTE!r} attribute does not list its classes")
    return np.array(labels, object if isinstance(labels[0], str) else None)


def classifies(model: Model) -> bool:
    """Whether the model has labels, or an objective that only classifiers use."""
    return ATTRIBUTE in model.attributes or model.objective.name.startswith(("binary:", "multi:"))


def is_multiclass(model: Model) -> bool:
    """Whether the outputs are classes, rather than one yes-or-no label each."""
    return model.objective.name.startswith("multi:")


def has_several_labels(model: Model) -> bool:
    return model.n_outputs > 1 and not is_multiclass(model)


def predicts_log_odds(objective: Objective) -> bool:
    """Whether a classifier's objective predicts its margin, and not a probability."""
    return objective.kind.link == "identity" and not objective.name.startswith("reg:")


def _width(model: Model) -> int:
    return model.n_outputs if is_multiclass(model) else 2
