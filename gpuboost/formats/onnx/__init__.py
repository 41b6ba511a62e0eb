"""Writes a model as an ONNX graph that takes raw columns. docs/onnx.md describes the graph.

`inputs` turns columns into features, with `categories`, `dates` and `calendar`. `margins` adds up
the trees or the linear terms, and `outputs` applies the link. Only `graph` imports onnx.
"""

from __future__ import annotations

from gpuboost.formats.onnx import margins, outputs
from gpuboost.formats.onnx.graph import Graph, cannot_hold
from gpuboost.formats.onnx.inputs import Inputs
from gpuboost.model.model import Model


def dumps(model: Model, is_classifier: bool, unseen_categories: str = "other") -> bytes:
    """The contents of an ONNX file. Equal models give equal bytes.

    Parameters
    ----------
    model : Model
        The rounds that prediction uses are written.
    is_classifier : bool
        Whether to give labels and probabilities, in place of the prediction.
    unseen_categories : "other" or "missing"
        What a category that training never saw is, as in `DMatrix`.
    """
    if unseen_categories == "error" and model.schema.categorical:
        raise cannot_hold(
            'unseen_categories="error", since the graph scores every category',
            'Set it to "other" or "missing" before saving.',
        )
    graph = Graph(model.schema.feature_names or ())
    inputs = Inputs(graph, model, unseen_categories)
    margin = margins.add_up(graph, model, inputs)
    if is_classifier:
        outputs.give_classes(graph, model, margin)
    else:
        outputs.give_predictions(graph, model, margin)
    return graph.dumps(f"A {model.booster} model with the objective {model.objective.name}.")
