"""The features that each node of a classification tree may split on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from gpuboost.data.schema import Schema
    from gpuboost.params import Params

Mask = NDArray[np.bool_]


class FeatureChoice:
    """Column sampling and interaction constraints, a level at a time."""

    def __init__(self, params: Params, schema: Schema, weights: NDArray[Any] | None) -> None:
        self._params, self._n_features = params, schema.n_features
        self._weights = np.ones(schema.n_features) if weights is None else weights
        groups = params.interactions(schema.feature_names, schema.n_features)
        self._groups = np.zeros((len(groups), schema.n_features), bool)
        for row, group in zip(self._groups, groups, strict=True):
            row[group] = True

    def start_tree(self, key: int) -> None:
        self._random = np.random.RandomState([key & 0xFFFFFFFF, (key >> 32) & 0xFFFFFFFF])
        self._in_tree = self._sample(np.ones(self._n_features, bool), self._params.colsample_bytree)
        self._on_path = np.zeros((1, self._n_features), bool)

    def for_level(self, n_nodes: int) -> Mask:
        """(n_nodes, n_features)"""
        in_level = self._sample(self._in_tree, self._params.colsample_bylevel)
        fraction = self._params.colsample_bynode
        allowed = np.array([self._sample(in_level, fraction) for _ in range(n_nodes)])
        if len(self._groups) and self._on_path.any():
            holds_path = ~(self._on_path @ ~self._groups.T)
            allowed &= self._on_path | (holds_path @ self._groups)
        return allowed

    def descend(self, slots: NDArray[np.intp], features: NDArray[np.int32]) -> None:
        """Move to the children of those nodes of the level, which split on those features."""
        paths = self._on_path[slots]
        paths[np.arange(len(slots)), features] = True
        self._on_path = paths.repeat(2, axis=0)

    def _sample(self, among: Mask, fraction: float) -> Mask:
        if fraction == 1 or not among.any():
            return among
        chances = self._weights * among
        count = min(max(1, int(fraction * among.sum() + 1e-9)), int(np.count_nonzero(chances)))
        sample = np.zeros_like(among)
        sample[self._random.choice(len(among), count, False, chances / chances.sum())] = True
        return sample
