"""Class labels: from the user's values to the codes 0..K-1 and back, where the arrays live."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.callback import TrainingCallback
from gpuboost.data.inputs.cells import is_null
from gpuboost.data.rows import host_numbers, read_numbers
from gpuboost.model.classes import has_several_labels as has_several_labels
from gpuboost.model.classes import store_classes as store_classes
from gpuboost.model.classes import stored_classes as stored_classes
from gpuboost.model.model import Model


def read_labels(y: Any) -> Any:
    """A checked vector of labels, or a matrix of 0 and 1 with a column for each label."""
    if is_device_array(y):
        return y
    given, y = y, np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if isinstance(given, list | tuple) and y.dtype.kind == "U":
        y = np.array(given, object)  # Beside a string, NumPy has turned NaN into "nan".
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected; it is read as one."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        y = y[:, 0]
    if y.dtype.kind == "O" and y.ndim == 1:
        items = y.tolist()
        kinds = set(map(type, items))
        if kinds != {str}:
            absent = next((row for row, item in enumerate(items) if is_null(item)), None)
            if absent is not None:
                raise ValueError(f"y is missing in row {absent}; label that row or drop it")
            if str in kinds:
                raise ValueError("y mixes strings with other values; convert it to one type")
            y = np.array(items)
    if y.dtype.kind == "f":
        read_numbers("label", y)
    if y.ndim not in (1, 2):
        raise ValueError(f"y must be a vector of class labels, but its shape is {y.shape}")
    return y


def is_multilabel(y: Any) -> bool:
    return len(y.shape) == 2 and y.shape[1] > 1


def find_classes(y: Any, sample_weight: Any) -> NDArray[Any]:
    """The distinct labels, sorted, of the rows of positive weight."""
    if is_multilabel(y):
        return np.arange(2)
    weights = None if sample_weight is None else read_numbers("weight", sample_weight)
    if weights is not None and weights.shape != (1, y.shape[0]):
        weights = None  # The DMatrix says what is wrong with them.
    if is_device_array(y):
        from gpuboost.sklearn import device_labels

        classes = device_labels.find_classes(y, weights)
    else:
        y = y if weights is None else y[host_numbers(weights)[0] > 0]
        classes = np.array(sorted(set(y)), object) if y.dtype.kind == "O" else np.unique(y)
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            f"Unknown label type: continuous. y holds {classes[classes % 1 != 0][0]}, but classes "
            "are whole numbers, booleans or strings; for a quantity use GPUBoostRegressor or "
            "AutoRegressor"
        )
    return classes


def encode(y: Any, classes: NDArray[Any], sample_weight: Any, name: str) -> Any:
    """Each row's position in `classes`. A row of weight 0 may have any label."""
    if is_multilabel(y):
        return y
    weights = None if sample_weight is None else read_numbers("weight", sample_weight)
    if weights is not None and (weights.shape != (1, y.shape[0]) or not len(classes)):
        return np.zeros(y.shape[0])  # The DMatrix says what is wrong with the weights.
    if is_device_array(y):
        from gpuboost.sklearn import device_labels

        codes, unknown = device_labels.encode(y, classes, weights)
    else:
        codes, unknown = _encode_on_host(y, classes, weights)
    if unknown is not None:
        raise ValueError(
            f"{name} has the label {unknown[1]!r} in row {unknown[0]}, which is not one of the "
            f"classes in training, {classes[:20].tolist()}"
        )
    return codes


def _encode_on_host(
    y: NDArray[Any], classes: NDArray[Any], weights: Any
) -> tuple[NDArray[Any], tuple[int, Any] | None]:
    code_of = {label: code for code, label in enumerate(classes.tolist())}
    if y.dtype.kind == "O":
        codes = np.array([code_of.get(label, -1) for label in y.tolist()], np.int32)
    else:
        distinct = np.unique(y)
        lookup = np.array([code_of.get(label, -1) for label in distinct.tolist()], np.int32)
        codes = lookup[np.searchsorted(distinct, y)]
    unknown = codes < 0 if weights is None else (codes < 0) & (host_numbers(weights)[0] > 0)
    if unknown.any():
        return codes, (int(unknown.argmax()), y[unknown][:1].tolist()[0])
    return np.maximum(codes, 0), None


def class_probabilities(scores: Any, n_classes: int) -> Any:
    """(rows, classes) from the second class's probability in each row."""
    if is_device_array(scores):
        from gpuboost.sklearn import device_labels

        return device_labels.class_probabilities(scores, n_classes)
    if n_classes != 2:
        return np.ones((len(scores), 1))
    probabilities = np.empty((len(scores), 2))
    probabilities[:, 0], probabilities[:, 1] = 1.0 - scores, scores
    return probabilities


def decode(probabilities: Any, classes: NDArray[Any]) -> Any:
    """Each row's likeliest class. Ties go to the first."""
    if is_device_array(probabilities):
        from gpuboost.sklearn import device_labels

        return device_labels.decode(probabilities, classes)
    return classes[probabilities.argmax(axis=1)]


class KeepClasses(TrainingCallback):
    """Stores the labels before the first round, so that checkpoints have them too."""

    def __init__(self, classes: NDArray[Any]) -> None:
        self._classes = classes

    def before_training(self, model: Any) -> Any:
        store_classes(model._model, self._classes)
        return model


def shown_classes(classes: NDArray[Any], model: Model) -> NDArray[Any]:
    """`classes_`. Without a row for each label of several, scikit-learn sees a binary task."""
    return np.tile(classes, (model.n_outputs, 1)) if has_several_labels(model) else classes
