"""The formulas for gains and leaves, slowly, in float64 and on the rows themselves."""

import math
from dataclasses import dataclass

import numpy as np

from gpuboost.layout import LEAF


@dataclass
class Reference:
    """One tree's problem. `features` holds NaN for missing values, and codes for categories.

    The code of "other" is the feature's entry in `n_categories`.
    """

    features: np.ndarray
    g: np.ndarray
    h: np.ndarray
    n_categories: list
    params: object  # gpuboost's Params
    signs: list
    pooled: tuple = ()  # The features whose "other" is learned like a level.

    def weight(self, rows, bounds):
        g, h = self.g[rows].sum(axis=0), self.h[rows].sum(axis=0)
        shrunk = np.sign(g) * np.maximum(abs(g) - self.params.reg_alpha, 0)
        return np.clip(-shrunk / (h + self.params.reg_lambda), *bounds)

    def score(self, rows, bounds):
        """Twice the fall in the penalised quadratic loss."""
        weight, params = self.weight(rows, bounds), self.params
        loss = np.sum(self.g[rows] * weight + self.h[rows] * weight**2 / 2)
        penalty = np.sum(params.reg_lambda * weight**2 / 2 + params.reg_alpha * abs(weight))
        return -2 * (loss + penalty)

    def gain(self, rows, goes_right, feature, bounds):
        """Minus infinity if the split is not allowed."""
        sides = rows[~goes_right], rows[goes_right]
        lighter = min(self.h[side].sum() for side in sides)
        if lighter <= 0 or lighter < self.params.min_child_weight:
            return -math.inf
        left, right = (self.weight(side, bounds) for side in sides)
        if self.signs[feature] * (right - left) < 0:
            return -math.inf
        return sum(self.score(side, bounds) for side in sides) - self.score(rows, bounds)

    def penalty(self, rows, feature, size):
        """The handicap of a set of `size` categories."""
        if self.n_categories[feature] < self.params.max_cat_to_onehot:
            return 0.0
        n = len(self.values(rows, feature))
        entropy = -sum(part * math.log(part / n) for part in (size, n - size) if part)
        return self.params.cat_penalty * np.sum(self.g**2) / np.sum(self.h) * entropy

    def values(self, rows, feature):
        """Those that a set may be chosen from."""
        column = self.features[rows, feature]
        values = np.unique(column[~np.isnan(column)])
        return values[values != self.follower(rows, feature)]

    def share(self, rows, feature, chosen):
        """Of the weight of the present values."""
        column, h = self.features[rows, feature], self.h[rows]
        return h[np.isin(column, chosen)].sum() / max(h[~np.isnan(column)].sum(), 1e-300)

    def follower(self, rows, feature):
        """The code of "other" if it must go with the bulk, and otherwise None."""
        other = self.n_categories[feature]
        is_level = feature in self.pooled and other in self.features[rows, feature]
        return other if other and not is_level else None

    def merit(self, rows, goes_right, feature, bounds, size):
        """The gain for the rows that do not merely follow the bulk, less the penalty."""
        own = self.features[rows, feature] != self.follower(rows, feature)
        sides = rows[own & ~goes_right], rows[own & goes_right]
        gain = sum(self.score(side, bounds) for side in sides) - self.score(rows[own], bounds)
        return gain - self.penalty(rows, feature, size)

    def sums_by_value(self, rows, feature):
        is_value = self.values(rows, feature)[:, None] == self.features[rows, feature]
        return is_value @ self.g[rows], is_value @ self.h[rows]

    def keys(self, rows, feature):
        """What the categories are sorted by."""
        g, h = self.sums_by_value(rows, feature)
        mean = self.g[rows].sum(axis=0) / self.h[rows].sum(axis=0)
        return (g - h * mean) / (h + self.params.cat_smooth)

    def sets(self, rows, feature):
        """The sets of values that may be sent right."""
        values = self.values(rows, feature)
        if self.n_categories[feature] == 0:
            return [values[start:] for start in range(len(values))]
        if self.n_categories[feature] < self.params.max_cat_to_onehot:
            return [[value] for value in values]
        keys = self.keys(rows, feature)
        return [
            values[np.argsort(sign * keys, kind="stable")[:size]]
            for sign in (1, -1)
            for size in range(1, min(len(values), self.params.max_cat_threshold) + 1)
        ]

    def best(self, rows, bounds):
        """The highest merit of any split, and that split's gain."""
        found = [(-math.inf, -math.inf)]
        for feature, column in enumerate(self.features[rows].T):
            for chosen in self.sets(rows, feature):
                inside = np.isin(column, chosen)
                if self.share(rows, feature, chosen) > 0.5:
                    inside |= column == self.follower(rows, feature)
                for goes_right in (inside, inside | np.isnan(column)):
                    gain = self.gain(rows, goes_right, feature, bounds)
                    if gain > -math.inf:
                        merit = self.merit(rows, goes_right, feature, bounds, len(chosen))
                        found.append((merit, gain))
        return max(found)

    def check(self, tree):
        """Each split is a best one, no leaf should have been split, and all figures agree."""
        reach = self.params.max_delta_step or math.inf
        self._check_node(tree, 0, np.arange(len(self.g)), (-reach, reach), 0)

    def check_value(self, tree, number, expected):
        assert_close(tree.nodes[number]["value"], expected)

    def _check_node(self, tree, number, rows, bounds, depth):
        node, params = tree.nodes[number], self.params
        self.check_value(tree, number, params.eta * self.weight(rows, bounds))
        assert_close(node["cover"], self.h[rows].sum())
        if depth == params.max_depth > 0:
            assert node["feature"] == LEAF
            return
        merit, gain = self.best(rows, bounds)
        if node["feature"] == LEAF:
            assert merit < 1e-9 or gain < params.gamma
            return
        feature = node["feature"]
        right = goes_right(tree, number, self.features[rows, feature])
        assert_close(node["gain"], self.gain(rows, right, feature, bounds))
        listed = list(tree.categories[node["category_start"] :][: node["category_count"]])
        size = len(listed) - (self.follower(rows, feature) in listed)
        assert_close(self.merit(rows, right, feature, bounds, size), merit)
        assert merit > 0
        assert node["gain"] >= params.gamma
        middle = (self.weight(rows[~right], bounds) + self.weight(rows[right], bounds)) / 2
        halves = [(bounds[0], middle), (middle, bounds[1])]
        limits = {0: [bounds, bounds], 1: halves, -1: halves[::-1]}[self.signs[feature]]
        for side, mine in enumerate((rows[~right], rows[right])):
            self._check_node(tree, node["left"] + side, mine, limits[side], depth + 1)


class VectorReference(Reference):
    """`g` and `h` are (n_rows, n_outputs). Sets of categories must have no penalty."""

    def gain(self, rows, goes_right, feature, bounds):
        sides = rows[~goes_right], rows[goes_right]
        lighter = min(self.h[side].sum(axis=0).mean() for side in sides)
        if lighter <= 0 or lighter < self.params.min_child_weight:
            return -math.inf
        return sum(self.score(side, bounds) for side in sides) - self.score(rows, bounds)

    def keys(self, rows, feature):
        """Those of the output in which the categories differ most."""
        keys = super().keys(rows, feature)
        excess = keys * (self.sums_by_value(rows, feature)[1] + self.params.cat_smooth)
        return keys[:, (keys * excess).sum(axis=0).argmax()] if len(keys) else keys

    def check_value(self, tree, number, expected):
        if tree.nodes[number]["feature"] == LEAF:
            np.testing.assert_allclose(tree.values[number], expected, rtol=1e-9, atol=1e-9)


def goes_right(tree, number, column):
    node = tree.nodes[number]
    listed = tree.categories[node["category_start"] :][: node["category_count"]]
    present = np.isin(column, listed) if listed.size else column >= node["threshold"]
    return np.where(np.isnan(column), not node["default_left"], present)


def assert_close(found, expected):
    assert math.isclose(found, expected, rel_tol=1e-9, abs_tol=1e-9), (found, expected)
