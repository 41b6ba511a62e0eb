"""Booster: a trained model, behind XGBoost's methods."""

from __future__ import annotations

import importlib.util
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import Any

from gpuboost import formats, inference, notices
from gpuboost.attributes import Attributes
from gpuboost.data.dataset import Dataset
from gpuboost.data.dmatrix import DMatrix, as_dataset
from gpuboost.files import write_atomically
from gpuboost.inspection import Inspection
from gpuboost.model.model import Model, Rounds
from gpuboost.params import ParamsLike, canonical, parse_params

# Who would expect a file of that suffix to be in their own format, and that format's name.
_FOREIGN_SUFFIXES = {".ubj": ("XGBoost", "xgboost"), ".onnx": ("an ONNX runtime", "onnx")}


class Booster(Attributes, Inspection):
    """A trained model. `train` returns one, and `model_file` opens one.

    `booster[a:b]` is a Booster of those rounds alone.

    Parameters
    ----------
    params : dict or list of pairs, optional
        `device` and `nthread` steer prediction, `eval_metric` steers `eval`, and the rest steer
        `update`, `boost` and `refit`.
    cache : list of DMatrix, optional
        It is not kept. With one, an empty Booster predicts the margins that `boost` starts from.
    model_file : path, bytes or Booster, optional
        A model in gpuboost's format or XGBoost's.
    """

    _is_for_boosting = False

    def __init__(
        self,
        params: ParamsLike = None,
        cache: Sequence[Dataset] | None = None,
        model_file: Booster | formats.ModelSource | None = None,
    ) -> None:
        self._params = parse_params(params)
        self._trained: Model | None = None
        self._is_for_boosting = bool(cache)
        if model_file is not None:
            self.load_model(
                model_file.save_raw() if isinstance(model_file, Booster) else model_file
            )

    @classmethod
    def _from_model(cls, model: Model, params: ParamsLike = None) -> Booster:
        booster = cls(params)
        booster._model = model
        return booster

    @property
    def _model(self) -> Model:
        if self._trained is None:
            raise ValueError("This Booster holds no model yet. Use train(), or call load_model().")
        return self._trained

    @_model.setter
    def _model(self, model: Model) -> None:
        self._trained = model

    def __repr__(self) -> str:
        if self._trained is None:
            return "<Booster: no model>"
        model = self._model
        return (
            f"<Booster: {model.booster}, {model.objective.name}, {model.n_rounds} rounds, "
            f"{model.schema.n_columns} features>"
        )

    # Prediction

    def predict(
        self,
        data: Any,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: Rounds | None = None,
        strict_shape: bool = False,
    ) -> Any:
        """Predictions, margins, leaves or SHAP values for some rows.

        Parameters
        ----------
        data : DMatrix, table, array or records
            Whatever a DMatrix accepts, one record as a dict or a Series, or a list of dicts.
        output_margin : bool
            Give the sum of the trees, before the link function.
        pred_leaf : bool
            Give the leaf that each row reaches in each tree.
        pred_contribs : bool
            Give SHAP values, on the scale of the margin.
        approx_contribs : bool
            Has no effect: SHAP values are always exact.
        pred_interactions : bool
            Give SHAP interaction values.
        validate_features : bool
            False takes columns by position instead of by name.
        training : bool
            Has no effect: no tree is dropped.
        iteration_range : (int, int), optional
            The first round to use and the one after the last. By default they end with the best.
        strict_shape : bool
            Keep a second axis of length 1. Leaves are then (rows, rounds, outputs, parallel trees).

        Returns
        -------
        array
            CuPy's for data on a GPU, and otherwise NumPy's. It is (rows, outputs); (rows, trees)
            for leaves; (rows, outputs, features + 1) for SHAP values, the bias last; and has one
            more such axis for interactions. A second axis of length 1 is dropped.
        """
        kind: inference.Kind = "margin" if output_margin else "value"
        if pred_leaf or pred_contribs or pred_interactions:
            if pred_leaf and (pred_contribs or pred_interactions):
                raise ValueError("pred_leaf cannot be combined with contributions. Ask for one.")
            kind = "leaf" if pred_leaf else "interactions" if pred_interactions else "contributions"
        return self._predict(data, kind, iteration_range, validate_features, strict_shape)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: Rounds | None = None,
        predict_type: str = "value",
        missing: float | None = None,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Any:
        """`predict` for raw data, with the arguments that a DMatrix would have been given.

        Parameters
        ----------
        data : DMatrix, table, array or records
            Whatever a DMatrix accepts, one record as a dict or a Series, or a list of dicts.
        iteration_range : (int, int), optional
            The first round to use and the one after the last. By default they end with the best.
        predict_type : "value" or "margin"
            Whether to apply the link function.
        missing : float, optional
            The value that stands for a missing one. By default it is the one that training used.
        validate_features : bool
            False takes columns by position instead of by name.
        base_margin : array, optional
            Each row's starting margin, in place of `base_score`.
        strict_shape : bool
            Keep a second axis of length 1.
        """
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        if missing is not None or base_margin is not None:
            if isinstance(data, Dataset):
                raise TypeError("Give missing and base_margin to the DMatrix, or pass raw data.")
            missing = self._model.missing if missing is None else missing
            missing = float(missing) if type(missing) is int else missing
            if base_margin is not None or not isinstance(missing, float):
                data = inference.as_rows(
                    self._model, data, missing=missing, base_margin=base_margin
                )
        kind: inference.Kind = "value" if predict_type == "value" else "margin"
        return self._predict(data, kind, iteration_range, validate_features, strict_shape, missing)

    def _predict(
        self,
        data: Any,
        kind: inference.Kind,
        iteration_range: Rounds | None,
        by_name: bool,
        strict_shape: bool,
        missing: float | None = None,
    ) -> Any:
        is_blank = self._trained is None and self._is_for_boosting
        model = inference.blank_model(self._params, as_dataset(data)) if is_blank else self._model
        rounds = model.resolve_rounds(iteration_range)
        missing = model.missing if missing is None else missing
        if kind in ("value", "margin"):
            result = inference.predict_few(
                model, self._params, data, missing, kind, rounds, strict_shape, by_name
            )
            if result is not None:
                return result
        dataset = inference.as_rows(model, data, by_name, missing=missing)
        return inference.predict_rows(model, self._params, dataset, kind, rounds, strict_shape)

    def eval(self, data: Dataset, name: str = "eval", iteration: int = 0) -> str:
        """The metrics of one data set, as a line such as `[0]\\teval-rmse:0.25`.

        Parameters
        ----------
        data : DMatrix
            Rows with labels.
        name : str
            What the line calls them.
        iteration : int
            The number at the start of the line. It selects no rounds.
        """
        return self.eval_set([(data, name)], iteration)

    def eval_set(
        self,
        evals: Sequence[tuple[Dataset, str]],
        iteration: int = 0,
        feval: Callable[[Any, Any], Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        """The metrics of several data sets, as one line.

        Parameters
        ----------
        evals : list of (DMatrix, str)
            Rows with labels, and what the line calls them.
        iteration : int
            The number at the start of the line. It selects no rounds.
        feval : function, optional
            `feval(predictions, data)` gives a further (name, score), or a list of those.
        output_margin : bool
            Whether `feval` gets margins in place of predictions.
        """
        line = f"[{iteration}]"
        for data, name in evals:
            if not isinstance(data, Dataset):
                raise TypeError(f"{name!r} must be a DMatrix, not {type(data).__name__}.")
            data = data.grouped_by_query()
            scores = list(inference.evaluate(self._model, self._params, data).items())
            if feval is not None:
                custom = feval(self.predict(data, output_margin), data)
                scores += custom if isinstance(custom, list) else [custom]
            line += "".join(f"\t{name}-{metric}:{float(score)!r}" for metric, score in scores)
        return line

    # Training by hand

    def update(
        self, dtrain: Dataset, iteration: int = 0, fobj: Callable[..., Any] | None = None
    ) -> None:
        """Add one round. Each call starts from the raw data, so `train` is much faster.

        Parameters
        ----------
        dtrain : DMatrix
            The training rows.
        iteration : int
            What an `objective.Objective` is told, and the round that process_type="update" revises.
        fobj : function, optional
            `fobj(margins, dtrain)` gives gradients and hessians, in place of the objective's.
        """
        from gpuboost.boosting.loop import one_round

        backend = inference.backend_for(self._params, dtrain)
        self._model = one_round(backend, self._params, dtrain, self._trained, iteration, fobj)

    def boost(
        self,
        dtrain: Dataset,
        iteration: int,
        grad: Any = None,
        hess: Any = None,
        fobj: Callable[..., Any] | None = None,
    ) -> None:
        """Add one round that is fitted to your own gradients and hessians.

        Parameters
        ----------
        dtrain : DMatrix
            The training rows.
        iteration : int
            As in `update`.
        grad, hess : array, optional
            A value for each row, or for each row and output.
        fobj : function, optional
            In place of those, `fobj(margins, dtrain)` gives them.
        """
        if (grad is None) != (hess is None) or (grad is None) == (fobj is None):
            raise ValueError(
                "boost needs either grad and hess, or a function fobj that gives them."
            )
        if fobj is not None:
            return self.update(dtrain, iteration, fobj)
        if isinstance(dtrain, DMatrix):
            grad, hess = map(dtrain._rows.in_query_order, (grad, hess))
            dtrain = dtrain.grouped_by_query()
        self.update(dtrain, iteration, lambda margins, data: (grad, hess))

    @notices.once()
    def refit(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        decay_rate: float = 0.0,
        obj: Callable[..., Any] | None = None,
    ) -> Booster:
        """A new Booster with the same splits, whose leaves are fitted to these rows.

        Parameters
        ----------
        data : DMatrix, table or array
            The new rows.
        label, weight, base_margin : array, optional
            As in a DMatrix. Leave them out if `data` is one.
        decay_rate : float
            The share of each leaf's old value that is kept, from 0 to 1.
        obj : function, optional
            The custom objective that trained the model, which a model does not record.
        """
        from gpuboost.boosting.refit import refit_leaves

        model, fields = self._model, {"label": label, "weight": weight, "base_margin": base_margin}
        if not isinstance(data, Dataset):
            data = as_dataset(data, model.missing, **fields)
        elif given := [name for name, value in fields.items() if value is not None]:
            raise TypeError(f"Give {' and '.join(given)} to the DMatrix, or pass raw data.")
        data = inference.with_own_offset(model, data)
        backend = inference.backend_for(self._params, data)
        refitted = refit_leaves(backend, self._params, data, model, decay_rate, obj)
        return self._from_model(refitted, self._params)

    # Files and copies

    def save_model(
        self,
        fname: str | os.PathLike[str],
        format: str | None = None,
        *,
        category_names: bool = False,
    ) -> None:
        """Write the model to a file, atomically.

        Parameters
        ----------
        fname : path
            Where to write. The name does not choose the format.
        format : "gpuboost", "xgboost" or "onnx"
            By default gpuboost's JSON. XGBoost's is UBJSON if the name ends in .ubj, and else JSON.
        category_names : bool
            In XGBoost's format, store the categories' names. XGBoost then matches a frame's by
            value, but Treelite refuses the file.
        """
        name = os.fspath(fname).lower()
        written = "gpuboost" if format is None else format
        contents = formats.dumps(self._model, written, name.endswith(".ubj"), category_names)
        write_atomically(fname, contents)
        if format is None and (foreign := _FOREIGN_SUFFIXES.get(os.path.splitext(name)[1])):
            reader, needed = foreign
            notices.warn(
                "The file is in gpuboost's own format, whatever its name. "
                f'For {reader}, pass format="{needed}". format="gpuboost" silences this warning.'
            )

    def save_raw(
        self, raw_format: str = "json", *, format: str = "gpuboost", category_names: bool = False
    ) -> bytearray:
        """The bytes that `save_model` would write.

        Parameters
        ----------
        raw_format : "json" or "ubj"
            It applies to XGBoost's format alone.
        format : "gpuboost", "xgboost" or "onnx"
            The kind of file.
        category_names : bool
            In XGBoost's format, store the categories' names. XGBoost then matches a frame's by
            value, but Treelite refuses the file.
        """
        if raw_format not in ("json", "ubj"):
            raise ValueError(f"raw_format must be 'json' or 'ubj', not {raw_format!r}.")
        return bytearray(formats.dumps(self._model, format, raw_format == "ubj", category_names))

    def load_model(self, fname: formats.ModelSource) -> None:
        """Replace the model. The parameters stay as they are.

        Parameters
        ----------
        fname : path or bytes
            A model in gpuboost's format or XGBoost's.
        """
        self._model = formats.load(fname)

    def to_xgboost(self, *, category_names: bool = True) -> Any:
        """The model as an `xgboost.Booster`, for tools that take no other class.

        It has the limits, and gives the warnings, of `save_model(format="xgboost")`.

        Parameters
        ----------
        category_names : bool
            Whether XGBoost matches a frame's categories by value. Treelite needs False.
        """
        if importlib.util.find_spec("xgboost") is None:
            raise ImportError("to_xgboost needs XGBoost: pip install xgboost")
        import xgboost

        from gpuboost.formats.xgboost_categories import warn_about_non_ascii

        contents = self.save_raw("ubj", format="xgboost", category_names=category_names)
        if category_names and tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 4):
            warn_about_non_ascii(self._model.schema)
        return xgboost.Booster(model_file=contents)

    def __getstate__(self) -> dict[str, Any]:
        """Built-in types and no GPU, so that a pickle opens anywhere and in later versions."""
        params = canonical(self._params)
        if self._params.device != "cpu":
            params.pop("device", None)
        if not isinstance(self._params.objective, str):
            del params["objective"]
        model = None if self._trained is None else formats.dumps(self._trained)
        return {"model": model, "params": params}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._trained = None if state["model"] is None else formats.load(state["model"])
        self._params = parse_params(state["params"])

    def copy(self) -> Booster:
        """An independent Booster with the same model and parameters."""
        return type(self)(self._params, model_file=None if self._trained is None else self)

    def __copy__(self) -> Booster:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Booster:
        return self.copy()

    def reset(self) -> Booster:
        """Returns the Booster, which keeps no training data that could be released."""
        return self

    def __getitem__(self, rounds: int | slice | EllipsisType) -> Booster:
        """A Booster of one round, or of a slice of the rounds."""
        if isinstance(rounds, slice):  # XGBoost also writes an open end as `...`.
            start, stop = (None if end is ... else end for end in (rounds.start, rounds.stop))
            rounds = slice(start, stop, rounds.step)
        elif rounds is ...:
            rounds = slice(None)
        else:
            index, n_rounds = operator.index(rounds), self.num_boosted_rounds()
            if not -n_rounds <= index < n_rounds:
                raise IndexError(f"Round {index} is out of range: the model has {n_rounds}.")
            rounds = slice(index, index + 1 or None)
        part = self._from_model(self._model[rounds], self._params)
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def __iter__(self) -> Iterator[Booster]:
        return (self[index] for index in range(self.num_boosted_rounds()))
