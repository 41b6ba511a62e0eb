"""The Booster's parameters, and what it stores beside the trees."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from gpuboost.data.categories import Categories
from gpuboost.formats.config import read_config, write_config
from gpuboost.model.model import Model
from gpuboost.params import Params, ParamsLike, canonical, parse_params

BEST: dict[str, Any] = {"best_iteration": int, "best_score": float}


class Attributes:
    """A base class of `Booster`, which provides the model and the parameters."""

    _trained: Model | None
    _model: Model  # `_trained`, or an error if there is none yet.
    _params: Params

    def set_param(self, params: ParamsLike | str, value: Any = None) -> None:
        """Change parameters, for later rounds and predictions.

        Parameters
        ----------
        params : str, dict or list of pairs
            One parameter's name, or several with their values.
        value : optional
            The value that goes with a single name.
        """
        changes = {params: value} if isinstance(params, str) else params
        self._params = parse_params(canonical(self._params) | canonical(changes))

    def save_config(self) -> str:
        """JSON: every parameter's value, the names of those that were set, and the model's own."""
        return write_config(self._params, self._trained)

    def load_config(self, config: str) -> None:
        """Restore parameters.

        Parameters
        ----------
        config : str
            What `save_config` gave.
        """
        self._params = read_config(config)

    def attributes(self) -> dict[str, str]:
        """The strings that are saved with the model."""
        best = {key: getattr(self._model, key) for key in BEST}
        return self._model.attributes | {k: str(v) for k, v in best.items() if v is not None}

    def attr(self, key: str) -> str | None:
        """One of `attributes()`, or None if there is no such.

        Parameters
        ----------
        key : str
            Its name.
        """
        return self.attributes().get(key)

    def set_attr(self, **attributes: Any) -> None:
        """Keep values with the model, in every file that it is saved to.

        Parameters
        ----------
        **attributes
            Each is stored as a string. None deletes one.
        """
        model = self._model
        for key, value in attributes.items():
            if key in BEST:
                number = None if value is None else BEST[key](value)
                if isinstance(number, int) and not 0 <= number < model.n_rounds:
                    raise ValueError(
                        f"best_iteration must be None or from 0 to {model.n_rounds - 1}, "
                        f"not {value!r}."
                    )
                setattr(model, key, number)
            if value is None or key in BEST:
                model.attributes.pop(key, None)
            else:
                model.attributes[key] = str(value)

    def _best(self, key: str) -> Any:
        text = None if self._trained is None else self.attr(key)
        if text is None:
            raise AttributeError(f"{key} is only defined after early stopping.")
        return BEST[key](text)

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

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """The levels that the model learned for each categorical feature.

        Parameters
        ----------
        export_to_arrow : bool
            As in `DMatrix.get_categories`.
        """
        return Categories(self._model.schema, export_to_arrow)

    def num_boosted_rounds(self) -> int:
        """The number of rounds, those after the best one included."""
        return 0 if self._trained is None else self._trained.n_rounds

    def num_features(self) -> int:
        """The number of features that the model reads."""
        return self._model.schema.n_columns
