"""Booster: a trained model, behind XGBoost's methods."""

from __future__ import annotations

import copy
import dataclasses
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuboost import formats, inference
from gpuboost.data.dataset import Dataset
from gpuboost.data.dmatrix import DMatrix, as_dataset
from gpuboost.data.inputs.adapters import as_row
from gpuboost.files import write_atomically
from gpuboost.formats.config import read_config, write_config
from gpuboost.inspection import Inspection
from gpuboost.model.model import Model, Rounds
from gpuboost.params import ParamsLike, canonical, parse_params

_BEST: dict[str, Any] = {"best_iteration": int, "best_score": float}


class Booster(Inspection):
    """A trained model. `train` returns one, and `model_file` (a path or bytes) opens one.

    Of `params`, `device` and `nthread` steer prediction, `eval_metric` steers `eval`, and the rest
    steer `update`. With a `cache`, which is not kept, it predicts where `boost` will start from.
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
        *,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: Rounds | None = None,
        strict_shape: bool = False,
    ) -> Any:
        """Predictions for a DMatrix, or for anything that a DMatrix accepts, where the data lives.

        The result is (rows, outputs); (rows, trees) with `pred_leaf`; (rows, outputs, features + 1)
        with `pred_contribs`, the bias last; and has one more such axis with `pred_interactions`.
        A second axis of length 1 is dropped unless `strict_shape` is set.

        `iteration_range` is (start, stop) in rounds, and ends with the best round by default.
        `validate_features=False` takes columns by position instead of by name. Contributions are
        always exact and no tree is dropped, whatever `approx_contribs` and `training` say.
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
        """`predict` for raw data. `missing` defaults to the value that training used."""
        if predict_type not in ("value", "margin"):
            raise ValueError(f"predict_type must be 'value' or 'margin', not {predict_type!r}.")
        if missing is not None or base_margin is not None:
            if isinstance(data, Dataset):
                raise TypeError("Give missing and base_margin to the DMatrix, or pass raw data.")
            missing = self._model.missing if missing is None else missing
            if base_margin is not None or not isinstance(missing, float):
                data = as_row(data, self._model.schema)
                data = DMatrix(data, missing=missing, base_margin=base_margin)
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
            result = inference.predict_row(model, data, missing, kind, rounds, strict_shape)
            if result is not None:
                return result
        dataset = as_dataset(as_row(data, model.schema), missing)
        if not by_name and isinstance(dataset, DMatrix) and dataset.feature_names is not None:
            dataset = copy.copy(dataset)
            dataset.feature_names = None
        return inference.predict_rows(model, self._params, dataset, kind, rounds, strict_shape)

    def eval(self, data: Dataset, name: str = "eval", iteration: int = 0) -> str:
        """The metrics of one data set, as a line such as "[0]\\teval-rmse:0.25"."""
        return self.eval_set([(data, name)], iteration)

    def eval_set(
        self,
        evals: Sequence[tuple[Dataset, str]],
        iteration: int = 0,
        feval: Callable[[Any, Any], Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        """The metrics of each (data, name), and what `feval(predictions, data)` adds, as a line."""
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
        """Add one round. Each call starts from the raw data, so `train` is much faster."""
        from gpuboost.boosting.fit import Fit
        from gpuboost.boosting.loop import add_round

        backend = inference.backend_for(self._params, dtrain)
        fit = Fit(backend, self._params, dtrain, evals=[], model=self._trained, obj=fobj)
        add_round(fit)
        self._model = fit.finish()

    def boost(self, dtrain: Dataset, iteration: int, grad: Any, hess: Any) -> None:
        """Add one round that is fitted to these gradients and hessians."""
        if isinstance(dtrain, DMatrix):
            grad, hess = map(dtrain._rows.in_query_order, (grad, hess))
            dtrain = dtrain.grouped_by_query()
        self.update(dtrain, iteration, lambda margins, data: (grad, hess))

    # Files and copies

    def save_model(
        self,
        fname: str | os.PathLike[str],
        format: str = "gpuboost",
        *,
        category_names: bool = False,
    ) -> None:
        """Write the model atomically, as JSON.

        `format="xgboost"` writes XGBoost's format instead, as UBJSON if the name ends in ".ubj".
        With `category_names`, XGBoost matches categories by value, but Treelite refuses the file.
        """
        binary = os.fspath(fname).lower().endswith(".ubj")
        write_atomically(fname, formats.dumps(self._model, format, binary, category_names))

    def save_raw(
        self, raw_format: str = "json", *, format: str = "gpuboost", category_names: bool = False
    ) -> bytearray:
        """What `save_model` writes. `raw_format="ubj"` applies to XGBoost's format alone."""
        if raw_format not in ("json", "ubj"):
            raise ValueError(f"raw_format must be 'json' or 'ubj', not {raw_format!r}.")
        return bytearray(formats.dumps(self._model, format, raw_format == "ubj", category_names))

    def load_model(self, fname: formats.ModelSource) -> None:
        """Replace the model with gpuboost's or XGBoost's in a file or in bytes."""
        self._model = formats.load(fname)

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

    def __getitem__(self, rounds: int | slice) -> Booster:
        """A Booster of one round, or of a slice of the rounds."""
        if not isinstance(rounds, slice):
            index, n_rounds = operator.index(rounds), self.num_boosted_rounds()
            if not -n_rounds <= index < n_rounds:
                raise IndexError(f"Round {index} is out of range: the model has {n_rounds}.")
            rounds = slice(index, index + 1 or None)
        part = self._from_model(self._model[rounds], self._params)
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def __iter__(self) -> Iterator[Booster]:
        return (self[index] for index in range(self.num_boosted_rounds()))

    # Parameters and attributes

    def set_param(self, params: ParamsLike | str, value: Any = None) -> None:
        """Change parameters: a name and its value, a dict, or a list of pairs."""
        changes = {params: value} if isinstance(params, str) else params
        self._params = parse_params(canonical(self._params) | canonical(changes))

    def save_config(self) -> str:
        """JSON: every parameter's value, the names of those that were set, and the model's own."""
        return write_config(self._params, self._trained)

    def load_config(self, config: str) -> None:
        """Restore the parameters that `save_config` wrote."""
        self._params = read_config(config)

    def attributes(self) -> dict[str, str]:
        """The strings that are saved with the model."""
        best = {key: getattr(self._model, key) for key in _BEST}
        return self._model.attributes | {k: str(v) for k, v in best.items() if v is not None}

    def attr(self, key: str) -> str | None:
        """One attribute, or None."""
        return self.attributes().get(key)

    def set_attr(self, **attributes: Any) -> None:
        """Save each value with the model, as a string. None deletes an attribute."""
        model = self._model
        for key, value in attributes.items():
            if key in _BEST:
                number = None if value is None else _BEST[key](value)
                if isinstance(number, int) and not 0 <= number < model.n_rounds:
                    raise ValueError(
                        f"best_iteration must be None or from 0 to {model.n_rounds - 1}, "
                        f"not {value!r}."
                    )
                setattr(model, key, number)
            if value is None or key in _BEST:
                model.attributes.pop(key, None)
            else:
                model.attributes[key] = str(value)

    def _best(self, key: str) -> Any:
        text = None if self._trained is None else self.attr(key)
        if text is None:
            raise AttributeError(f"{key} is only defined after early stopping.")
        return _BEST[key](text)

    @property
    def best_iteration(self) -> int:
        """The round, from 0, that early stopping chose. Set it to None to use every round."""
        return self._best("best_iteration")

    @best_iteration.setter
    def best_iteration(self, iteration: int | None) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        """The watched metric at the best round."""
        return self._best("best_score")

    @best_score.setter
    def best_score(self, score: float | None) -> None:
        self.set_attr(best_score=score)

    @property
    def feature_names(self) -> list[str] | None:
        """The names by which a table's columns are matched, or None."""
        names = None if self._trained is None else self._model.schema.feature_names
        return None if names is None else list(names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._model.schema = dataclasses.replace(self._model.schema, feature_names=names)

    @property
    def feature_types(self) -> list[str] | None:
        """Each feature's type, "c" if it is categorical, or None."""
        types = None if self._trained is None else self._model.schema.feature_types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._model.schema = dataclasses.replace(self._model.schema, feature_types=types)

    def num_boosted_rounds(self) -> int:
        """The number of rounds, those after the best one included."""
        return 0 if self._trained is None else self._trained.n_rounds

    def num_features(self) -> int:
        """The number of features that the model reads."""
        return self._model.schema.n_columns
