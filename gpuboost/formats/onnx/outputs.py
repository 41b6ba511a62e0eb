"""From margins to the graph's outputs, which have the shapes that `predict` gives."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.formats.onnx.graph import Graph, cannot_hold, check_text
from gpuboost.model import classes
from gpuboost.model.model import Model


def give_predictions(graph: Graph, model: Model, margins: str) -> None:
    """One output, `prediction`."""
    link = model.objective.kind.link
    values = _linked(graph, link, model.objective.levels, margins)
    if model.n_outputs == 1 or link == "argmax":
        graph.output("prediction", graph.apply("Squeeze", values, [1]), np.float64, [])
    else:
        graph.output("prediction", values, np.float64, [model.n_outputs])


def give_classes(graph: Graph, model: Model, margins: str) -> None:
    """`label` and `probabilities`, as a classifier's `predict` and `predict_proba` give them."""
    apply, objective = graph.apply, model.objective
    link = "logit" if classes.predicts_log_odds(objective) else objective.kind.link
    scores = _linked(graph, "softmax" if link == "argmax" else link, objective.levels, margins)
    if classes.has_several_labels(model):
        chosen = graph.cast(apply("Greater", scores, 0.5), np.int64)
        graph.output("label", chosen, np.int64, [model.n_outputs])
        graph.output("probabilities", scores, np.float64, [model.n_outputs])
        return
    labels = _labels(model)
    graph.note("classes", labels.tolist())
    if len(labels) == 1:
        scores = apply("Expand", 1.0, apply("Shape", apply("Gather", scores, [0], axis=1)))
    elif model.n_outputs == 1:
        scores = graph.side_by_side([apply("Sub", 1.0, scores), scores])
    likeliest = apply("ArgMax", scores, axis=1, keepdims=0)
    graph.output("label", apply("Gather", labels, likeliest), labels.dtype, [])
    graph.output("probabilities", scores, np.float64, [len(labels)])


def _labels(model: Model) -> NDArray[Any]:
    labels = classes.stored_classes(model)
    if labels.dtype == object:
        if not all(isinstance(label, str) for label in labels):
            raise cannot_hold(
                f"the class labels {reprlib.repr(labels.tolist())}, which fit no one type",
                "Convert them to text and train again.",
            )
        check_text(labels, "a class label")
    return labels.astype(object) if labels.dtype.kind == "U" else labels


def _linked(graph: Graph, link: str, levels: tuple[float, ...], margins: str) -> str:
    """What `objectives.links.predict` computes."""
    apply = graph.apply
    match link:
        case "identity":
            return margins
        case "log":
            return apply("Exp", margins)
        case "logit":
            return _sigmoid(graph, margins)
        case "half_logit":
            return _sigmoid(graph, apply("Mul", margins, 2.0))
        case "step":
            return graph.cast(apply("Greater", margins, 0.0), np.float64)
        case "softmax":
            return apply("Softmax", margins, axis=1)
        case "argmax":
            return graph.cast(apply("ArgMax", margins, axis=1), np.float64)
        case "sorted" | "gaps" if len(levels) == 1:
            return margins
        case "sorted":
            rising = apply("TopK", margins, [len(levels)], axis=1, largest=0)
            return apply("Gather", rising, np.argsort(levels, stable=True).argsort(), axis=1)
        case "gaps":
            is_first = np.arange(len(levels)) == 0
            gaps = apply("Add", _softplus(graph, margins), 1e-6)
            return apply("CumSum", apply("Where", is_first, margins, gaps), 1)
    raise cannot_hold(f"the link {link!r}", "Keep gpuboost's format.")


def _sigmoid(graph: Graph, values: str) -> str:
    """ONNX Runtime's own Sigmoid loses the digits of a small probability."""
    apply = graph.apply
    return apply("Reciprocal", apply("Add", apply("Exp", apply("Neg", values)), 1.0))


def _softplus(graph: Graph, values: str) -> str:
    """ONNX Runtime has Softplus only for float32."""
    apply = graph.apply
    tail = apply("Log", apply("Add", apply("Exp", apply("Neg", apply("Abs", values))), 1.0))
    return apply("Add", apply("Max", values, 0.0), tail)
