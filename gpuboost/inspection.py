"""The Booster's methods that show what is in its model, and explain its predictions."""

from __future__ import annotations

import functools
import importlib.util
import os
from typing import Any

import numpy as np

from gpuboost import inference, notices
from gpuboost.backends import select_backend
from gpuboost.data.dataset import Dataset
from gpuboost.files import write_atomically
from gpuboost.model.feature_map import FeatureMap, mapped
from gpuboost.model.model import Model, Rounds
from gpuboost.params import Params


class Inspection:
    """A base class of `Booster`, which provides the model and the parameters."""

    _model: Model
    _params: Params

    def explain(
        self,
        X: Any,
        background: Any = None,
        *,
        scale: str = "margin",
        iteration_range: Rounds | None = None,
    ) -> Any:
        """Each feature's share in each prediction, ready for the plots of the shap package.

        A row's values and its base value sum to its prediction on the chosen scale. This needs
        shap; `gpuboost.interpret.shap_values` gives the same numbers without it.

        Parameters
        ----------
        X : table, array, sparse matrix, DMatrix or record
            The rows to explain, in any form that `predict` takes.
        background : table, array, sparse matrix or DMatrix, optional
            Rows to compare with, such as 100 from training. The base value is then their mean
            prediction (interventional SHAP). All are used, with equal weight, and the time grows
            with their number. By default the trees' covers stand for the training data.
        scale : {"margin", "probability", "prediction"}, default "margin"
            What the values add up to: the margin (log-odds, for instance), a classifier's
            probabilities, or the prediction of any model with a smooth link, such as a Poisson
            mean. A scale that differs from the margin needs `background`.
        iteration_range : tuple of (int, int), optional
            The first round to explain and the one after the last. It ends with the best by default.

        Returns
        -------
        shap.Explanation
            Its shape is (rows, features), or (rows, features, outputs) with the class labels as
            `output_names`. Features are in the model's order. `display_data` shows categories and
            dates as text, and `data` has the numbers by which plots place and colour them.
        """
        from gpuboost.model.explanation import as_explanation, import_shap

        import_shap()  # Before the work, which may be long.
        rows = inference.as_rows(self._model, X)
        values = self._shap_values(rows, background, scale, iteration_range, strict_shape=True)
        if not isinstance(values, np.ndarray):  # Rows on a GPU
            values = select_backend("cpu").borrow(values)[0].reshape(values.shape)
        return as_explanation(self._model, rows, values)

    def _shap_values(
        self,
        rows: Dataset,
        background: Any,
        scale: str,
        iteration_range: Rounds | None,
        strict_shape: bool,
    ) -> Any:
        """As `predict` with `pred_contribs`, but against any background and on any scale."""
        from gpuboost.model import interventional, rescaling

        model, method = self._model, None
        link = rescaling.link_for(model.objective, scale)
        if background is not None:
            try:
                others = inference.as_rows(model, background)
                others = others.needing(model.used_features, model.schema)
                others.features(inference.backend_for(self._params, rows), model.schema)
            except ValueError as error:
                raise ValueError(f"The background cannot be used: {error}") from None
            method = functools.partial(interventional.contributions, background=others, link=link)
        elif link != "identity":
            raise ValueError(
                f"scale={scale!r} needs background data: rows to compare with, such as 100 of "
                "those in training."
            )
        rounds = model.resolve_rounds(iteration_range)
        return inference.predict_rows(
            model, self._params, rows, "contributions", rounds, strict_shape, explain=method
        )

    def get_score(self, fmap: FeatureMap = "", importance_type: str = "weight") -> dict[str, Any]:
        """The importance of each feature that some split reads, over all rounds.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map, whose names replace the model's. It has a line "number name type" for
            each feature, counted from 0, with the type q, float, int, i or c.
        importance_type : {"weight", "gain", "cover", "total_gain", "total_cover"}, default "weight"
            The number of splits on the feature, or the mean or the sum of their gains or covers.
            A linear model has only "weight", which gives its coefficients.

        Returns
        -------
        dict
            The scores by feature name. A linear model with several outputs has a list for each.
        """
        from gpuboost.model.importance import importance

        return importance(mapped(self._model, fmap)[0], importance_type)

    def get_fscore(self, fmap: FeatureMap = "") -> dict[str, Any]:
        """The number of splits on each feature that has any.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map, as in `get_score`.

        Returns
        -------
        dict
            What `get_score` gives for `importance_type="weight"`.
        """
        return self.get_score(fmap)

    def get_dump(
        self, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text"
    ) -> list[str]:
        """The trees as text for people to read, in XGBoost's layouts.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map, as in `get_score`. A feature of type int has its thresholds rounded up,
            and a split on one of type i (an indicator) is written as the name alone.
        with_stats : bool, default False
            Whether to add each split's gain and each node's cover.
        dump_format : {"text", "json", "dot"}, default "text"
            Indented lines, nested JSON objects, or source for Graphviz.

        Returns
        -------
        list of str
            A string for each tree, or one with the coefficients of a linear model.
        """
        from gpuboost.model.dump import dump

        model, types = mapped(self._model, fmap)
        return dump(model, with_stats, dump_format, types)

    def dump_model(
        self, fout: Any, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text"
    ) -> None:
        """Write what `get_dump` gives to one file. Unlike `save_model`'s, it cannot be loaded.

        Parameters
        ----------
        fout : str, path or open text file
            Where to write. A path is replaced atomically.
        fmap : str or path, optional
            A feature map, as in `get_dump`.
        with_stats : bool, default False
            Whether to add each split's gain and each node's cover.
        dump_format : {"text", "json", "dot"}, default "text"
            The layout of each tree. With "json" the file is one list.
        """
        from gpuboost.model.dump import joined

        text = joined(self.get_dump(fmap, with_stats, dump_format), dump_format)
        if isinstance(fout, str | os.PathLike):
            write_atomically(fout, text.encode())
        else:
            fout.write(text)

    def trees_to_dataframe(self, fmap: FeatureMap = "") -> Any:
        """The trees as a table, with a row for each node and for each output of a vector leaf.

        Parameters
        ----------
        fmap : str or path, optional
            A feature map, as in `get_score`. Only its names are used.

        Returns
        -------
        pandas.DataFrame
            The columns are Tree, Target, Node, ID, Feature, Split, Yes, No, Missing, Gain, Cover
            and Category. A leaf has the Feature "Leaf", and its value stands under Gain.
        """
        import pandas

        from gpuboost.model.dump import tree_table

        frame = pandas.DataFrame(tree_table(mapped(self._model, fmap)[0]))
        return frame.astype({"Target": "Int64"}) if frame["Target"].dtype.kind == "f" else frame

    def get_split_value_histogram(
        self, feature: str, fmap: FeatureMap = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """A histogram of the thresholds at which the trees split one numeric feature.

        Parameters
        ----------
        feature : str
            The feature's name, such as "f0" if it has no other. One with no splits gives no rows.
        fmap : str or path, optional
            A feature map, as in `get_dump`.
        bins : int, optional
            The most bins of equal width. By default, as many as there are distinct thresholds.
        as_pandas : bool, default True
            Whether to return a DataFrame, if pandas is installed.

        Returns
        -------
        pandas.DataFrame or numpy.ndarray
            A row for each bin that is not empty: its upper edge (SplitValue) and its Count.
        """
        from gpuboost.model.dump import split_values

        values = split_values(*mapped(self._model, fmap), feature)
        n_bins = len(set(values)) if bins is None else min(len(set(values)), bins)
        counts, edges = np.histogram(values, max(n_bins, 1))
        table = np.column_stack([edges[1:], counts])[counts > 0]
        if not as_pandas:
            return table
        if importlib.util.find_spec("pandas") is None:
            notices.warn("pandas is not installed, so the histogram is a NumPy array.")
            return table
        import pandas

        return pandas.DataFrame(table, columns=["SplitValue", "Count"])
