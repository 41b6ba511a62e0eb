"""The categories of a data set or a model, as XGBoost's `get_categories` hands them out."""

from __future__ import annotations

from typing import Any

from gpuboost.data.schema import Category, Schema


class Categories:
    """Each feature's categories, in the order of their codes.

    `get_categories` makes one. As the `feature_types` of a DMatrix, it makes the same columns
    categorical there. Nothing else is needed, since categories are always matched by value.

    Parameters
    ----------
    schema : Schema
        The features of a data set or a model.
    export_to_arrow : bool
        Whether `to_arrow` may be called.
    """

    def __init__(self, schema: Schema, export_to_arrow: bool = False) -> None:
        self._schema, self._export_to_arrow = schema, export_to_arrow

    def __repr__(self) -> str:
        return f"<Categories: {len(self.to_dict())} of {self._schema.n_columns} features>"

    def empty(self) -> bool:
        """Whether no feature has categories."""
        return not self.to_dict()

    def to_dict(self) -> dict[str, list[Category]]:
        """The values of the categorical features alone.

        Returns
        -------
        dict
            A list for each feature's name, or its position as text if it has none. An imported
            model that knows its categories by their codes alone gives no lists.
        """
        if self._schema.coding == "codes":
            return {}
        return {self._name(f): list(values) for f, values in self._schema.categorical.items()}

    def to_arrow(self) -> list[tuple[str, Any]]:
        """The same as Arrow arrays, for which pyarrow must be installed.

        Returns
        -------
        list of (str, pyarrow.Array or None)
            A pair for every feature. A numeric one has None.
        """
        if not self._export_to_arrow:
            raise ValueError("call get_categories(export_to_arrow=True) first, or use to_dict()")
        import pyarrow

        arrays = {name: pyarrow.array(values) for name, values in self.to_dict().items()}
        return [(name, arrays.get(name)) for name in map(self._name, range(self._schema.n_columns))]

    def _name(self, feature: int) -> str:
        names = self._schema.feature_names
        return str(feature) if names is None else names[feature]
