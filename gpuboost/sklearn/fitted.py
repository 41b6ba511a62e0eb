"""What every estimator does with its Booster: predicting, explaining, refitting and saving."""

from __future__ import annotations

import copy
import dataclasses
import os
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from gpuboost import inference
from gpuboost.backends import select_backend
from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.booster import Booster
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.inputs.adapters import as_row
from gpuboost.files import write_atomically
from gpuboost.model.importance import feature_importances
from gpuboost.model.linear import Linear
from gpuboost.model.model import Rounds
from gpuboost.objectives.user import Loss
from gpuboost.params import ESTIMATOR_ATTRIBUTE, canonical
from gpuboost.sklearn import saved_arguments
from gpuboost.sklearn.arguments import Arguments
from gpuboost.sklearn.calls import also_by_position
from gpuboost.sklearn.docstrings import with_parameters
from gpuboost.sklearn.functions import take_functions


class Fitted(Arguments):
    """A subclass has these arguments, and its `fit` calls `_keep_trained`."""

    missing: float | None
    unseen_categories: str
    importance_type: str | None

    def _matrix(self, X: Any, y: Any = None, **arguments: Any) -> DMatrix:
        if isinstance(X, str | os.PathLike):  # A DMatrix would read it as a file.
            raise TypeError(
                f"X must be a table or an array, not {type(X).__name__}. Read a file first, as "
                "pandas.read_csv does."
            )
        arguments.setdefault("missing", self.missing)
        return DMatrix(X, y, unseen_categories=self.unseen_categories, **arguments)

    def _require_target(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )

    def _check_width(self, X: Any) -> None:
        """Refuse an array of the wrong width in scikit-learn's words. Frames go by name."""
        schema = self.get_booster()._model.schema
        shape: Any = getattr(X, "shape", ())
        by_name = hasattr(X, "columns") and schema.feature_names is not None
        if len(shape) == 2 and shape[1] != schema.n_columns and not by_name:
            raise ValueError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{schema.n_columns} features as input."
            )

    def _fetched(self, rows: Any) -> Any:
        """The rows in this process, for work that a cluster does not do."""
        return rows

    def _missing_for(self, booster: Booster) -> Any:
        """The estimator's `missing` if it is set, and otherwise the one that training used."""
        if self.missing is None or self.missing != self.missing:
            return booster._model.missing
        return float(self.missing) if isinstance(self.missing, int | np.number) else self.missing

    def _reads_otherwise(self) -> bool:
        """Whether the arguments may make something else of raw rows than the Booster would."""
        has_missing = self.missing is not None and self.missing == self.missing
        return has_missing or self.unseen_categories != "other"

    def _rows(self, booster: Booster, X: Any, base_margin: Any = None) -> Any:
        """X for the Booster: as it is, or in a DMatrix that holds what the Booster cannot know."""
        if base_margin is None and not self._reads_otherwise():
            return X
        X = as_row(X, booster._model.schema)
        return Fitted._matrix(self, X, base_margin=base_margin, missing=self._missing_for(booster))

    def _predict(
        self,
        booster: Booster,
        X: Any,
        validate_features: bool,
        base_margin: Any,
        iteration_range: Rounds | None,
        **kind: bool,
    ) -> Any:
        self._check_width(X)
        if base_margin is None and "pred_leaf" not in kind and self._reads_otherwise():
            few = inference.predict_few(
                booster._model,
                booster._params,
                X,
                self._missing_for(booster),
                "margin" if kind.get("output_margin") else "value",
                booster._model.resolve_rounds(iteration_range),
                by_name=validate_features,
                unseen_categories=self.unseen_categories,
            )
            if few is not None:
                return few
        X = self._rows(booster, X, base_margin)
        return booster.predict(
            X, validate_features=validate_features, iteration_range=iteration_range, **kind
        )

    @with_parameters
    @also_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds | None = None,
    ) -> Any:
        """A prediction for each row.

        Parameters
        ----------
        X : table, array or records
            Rows as in `fit`, a dict by column name, a list of such dicts, or a pandas Series.

        Returns
        -------
        array (rows,) or (rows, outputs)
            A CuPy array for rows in GPU memory, and otherwise a NumPy one.
        """
        arguments = validate_features, base_margin, iteration_range
        return self._predict(self.get_booster(), X, *arguments, output_margin=output_margin)

    @with_parameters
    def apply(self, X: Any, iteration_range: Rounds | None = None) -> Any:
        """The number of the leaf that each row reaches in each tree, as (rows, trees)."""
        return self._predict(self.get_booster(), X, True, None, iteration_range, pred_leaf=True)

    @with_parameters
    def explain(
        self,
        X: Any,
        background: Any = None,
        *,
        scale: str = "margin",
        iteration_range: Rounds | None = None,
    ) -> Any:
        """Each feature's share in each prediction, ready for the plots of the shap package.

        Parameters
        ----------
        X : table, array or records
            The rows to explain, in any form that `predict` takes.
        background : table or array, optional
            Rows to compare with, such as 100 from training, whose mean prediction is then the base
            value. By default the trees' covers stand for the training data.
        scale : {"margin", "probability", "prediction"}, default "margin"
            What a row's values and its base value add up to. Any but the margin needs `background`.

        Returns
        -------
        shap.Explanation
            (rows, features), or (rows, features, outputs) with class labels as `output_names`.
        """
        booster = self._explained(scale)
        X, background = self._fetched(X), self._fetched(background)
        self._check_width(X)
        background = None if background is None else self._rows(booster, background)
        rows = self._rows(booster, X)
        return booster.explain(rows, background, scale=scale, iteration_range=iteration_range)

    def _explained(self, scale: str) -> Booster:
        return self.get_booster()

    @with_parameters
    def refit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        decay_rate: float = 0.0,
    ) -> Self:
        """A new estimator with the same splits, whose leaves are fitted to these rows.

        It lacks what described the old leaves: scores, out-of-fold predictions and intervals.
        """
        self._require_target(y)
        return self._refit(X, y, decay_rate, weight=sample_weight, base_margin=base_margin)

    def _refit(self, X: Any, y: Any, decay_rate: float, **fields: Any) -> Self:
        booster, X, y = self.get_booster(), self._fetched(X), self._fetched(y)
        fields = {name: self._fetched(rows) for name, rows in fields.items()}
        self._check_width(X)
        data = Fitted._matrix(self, X, y, missing=self._missing_for(booster), **fields)
        params, objective = canonical(booster._params), self._argument("objective")
        if isinstance(objective, Loss):  # A loaded Booster lacks it.
            params["objective"] = objective
        saved = saved_arguments.read(self._kind, self._trained_with)
        if self._is_loaded and saved and saved.get("process_type") != "update":
            params["eta"] = booster._params.eta  # It is known to be right, even if it is a default.
        booster = Booster._from_model(booster._model, params)
        obj, _ = take_functions({"objective": objective})
        refitted = copy.copy(self)
        refitted._adopt(booster.refit(data, decay_rate=decay_rate, obj=obj))
        return refitted

    def save_model(
        self, fname: str | os.PathLike[str], format: str | None = None, **options: Any
    ) -> None:
        """Write the model to a file, atomically.

        gpuboost's format also keeps the class labels and the arguments of the fit, except for
        functions, callbacks, `device`, `n_jobs` and `verbosity`.

        Parameters
        ----------
        fname : path
            Where to write. The name does not choose the format.
        format : {"gpuboost", "xgboost", "onnx"}, default "gpuboost"
            The kind of file.
        **options
            Those of `Booster.save_model`.
        """
        booster = self._exported(format)
        if format == "onnx":
            from gpuboost.formats import onnx

            model, unseen = booster._model, self.unseen_categories
            write_atomically(fname, onnx.dumps(model, is_classifier(self), unseen, **options))
        else:
            booster.save_model(fname, format, **options)

    def to_xgboost(self, **options: Any) -> Any:
        """The model as an `xgboost.Booster`, for tools that take no other class.

        Parameters
        ----------
        **options
            Those of `Booster.to_xgboost`.
        """
        return self._exported("xgboost").to_xgboost(**options)

    def _exported(self, format: str | None) -> Booster:
        """A view of the Booster with what only the estimator knows."""
        booster = self.get_booster()
        attributes = booster._model.attributes | self._saved_attributes(format)
        model = dataclasses.replace(booster._model, attributes=attributes)
        if format not in (None, "gpuboost"):
            model.missing = self._missing_for(booster)
        return Booster._from_model(model, booster._params)

    def _saved_attributes(self, format: str | None) -> dict[str, str]:
        if format not in (None, "gpuboost") or self._trained_with is None:
            return {}
        return {ESTIMATOR_ATTRIBUTE: self._trained_with}

    def load_model(self, fname: Any) -> None:
        """Become fitted, with a model of gpuboost's or XGBoost's.

        If an estimator of this class saved it, the arguments that are at their defaults here take
        the values that trained it.

        Parameters
        ----------
        fname : path or bytes
            The model file, or its contents.
        """
        self._keep_loaded(Booster(model_file=fname))

    @property
    def n_features_in_(self) -> int:
        """The number of columns that the model was trained on."""
        return self.get_booster()._model.schema.n_columns

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of those columns, if they had any."""
        names = self.get_booster()._model.schema.feature_names
        if names is None:
            raise AttributeError("feature_names_in_ exists only after a fit on named columns")
        return np.array(names, object)

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """Each feature's share of `importance_type`. The shares sum to 1.

        For "gblinear" they are the sizes of the coefficients, with a column for each of several
        classes.
        """
        model = self.get_booster()._model
        default = "weight" if isinstance(model.learner, Linear) else "gain"
        return feature_importances(model, self.importance_type or default)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags


def on_host(array: Any) -> Any:
    """A NumPy copy of an array in GPU memory. Anything else is returned as it is."""
    if not is_device_array(array):
        return array
    flat, shape, strides = select_backend("cpu").borrow(array)
    return np.lib.stride_tricks.as_strided(flat, shape, [step * flat.itemsize for step in strides])
