"""The eta and the penalties that each round of a model was grown with, which a refit needs again.

A model file does not list them, but its trees show them. A leaf holds v = -eta T(G) / (H + lambda)
and its cover is H, so two sibling leaves give their split's gain times eta squared, and the gain
itself is stored. With the right lambda and alpha, each split then gives the same eta as the next.
That both finds those two and checks the result.

The automatic fit and a refit leave trees that no longer show this, so they note each round's
`Origin` in the model's history.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices
from gpuboost.model.forest import Forest
from gpuboost.tree import revising
from gpuboost.tree.revising import Floats, Penalties

if TYPE_CHECKING:
    from gpuboost.model.model import Model
    from gpuboost.params import Params

ORDINARY = -1  # The member of a round that was fitted to the margins of all those before it.
AGREEMENT = 1e-3  # Two estimates that differ by a smaller share are the same.
SPLITS_PER_TREE, MOST_FITTED, FEWEST_FITTED = 16, 2000, 12
FITTING_STEPS = 20
FLOAT32_NOISE = 1e-6
LEAST_SHOWN = 0.8  # The share of the rounds that must show an eta, or of splits a given one.

UNKNOWN_ETA = (
    "A refit needs the learning rate that the model was trained with, and its trees do not show "
    "it. Give the Booster its training parameters first, as in set_param({'eta': 0.1}), with any "
    "reg_lambda, reg_alpha, max_delta_step and monotone_constraints. For a model from an earlier "
    "release's automatic fit, run that fit again."
)
UNNOTED_BLEND = (
    "This model's learning rate goes up and down from round to round, as in the blends of an "
    "earlier release's automatic fit, which a refit cannot take apart. Run that fit again. If it "
    "followed a schedule of your own, give the Booster its first eta with set_param()."
)


class Origin(NamedTuple):
    """How a round was grown. Each member of a blend is boosted alone, and counts by its `share`."""

    member: int
    share: float
    eta: float  # Before it is divided among parallel trees.
    reg_lambda: float
    reg_alpha: float
    max_delta_step: float

    @classmethod
    def of(cls, params: Params, member: int = ORDINARY, share: float = 1.0) -> Origin:
        return cls(member, share, params.eta, *(getattr(params, n) for n in Penalties._fields))

    @property
    def penalties(self) -> Penalties:
        return Penalties(self.reg_lambda, self.reg_alpha, self.max_delta_step)


START = Origin(-2, 1.0, 1.0, 0.0, 0.0, 0.0)  # A round that holds the constant all members start at.


def tree_etas(round: Forest, eta: float) -> list[float]:
    """A round's eta is divided among the parallel trees of each output."""
    n_parallel = Counter(round.outputs)
    return [eta / n_parallel[output] for output in round.outputs]


def note_origins(model: Model, origins: Sequence[Origin]) -> None:
    """Keep them for the model's first rounds. With none, forget those that it has."""
    for name in Origin._fields:
        model.history.pop(name, None)
        if origins:
            model.history[name] = [float(getattr(origin, name)) for origin in origins]


def noted_origins(model: Model) -> list[Origin]:
    rows = list(zip(*(model.history.get(name, ()) for name in Origin._fields), strict=False))
    if not all(math.isfinite(sum(row)) and row[1] > 0 and min(row[2:]) >= 0 for row in rows):
        raise ValueError("The model's history is damaged: it holds an impossible eta or share.")
    return [Origin(int(member), *others) for member, *others in rows[: model.n_rounds]]


def find_origins(model: Model, params: Params, has_leaf_steps: bool) -> list[Origin]:
    """Each round's. The penalties that `params` names replace the model's, and its eta fills in.

    `has_leaf_steps` says that the leaves are not Newton steps, so that only splits show eta.
    """
    origins = noted_origins(model)
    others = model.forest("A refit")[len(origins) :]
    if others.n_rounds:
        splits = _telling_splits(others, has_leaf_steps)
        shown = None if splits is None else _shown_origins(splits, others.n_rounds, params)
        if shown is None and "eta" not in params.given:
            raise ValueError(UNKNOWN_ETA)
        if shown is None and splits is not None and not has_leaf_steps:
            _warn_if_contradicted(splits, params)
        origins += shown or [Origin.of(params)] * others.n_rounds
    given = {name: getattr(params, name) for name in Penalties._fields if name in params.given}
    return [origin._replace(**given) for origin in origins]


class _Splits(NamedTuple):
    """Some splits whose children hold Newton steps, in the forest's order."""

    rounds: NDArray[np.int64]
    gains: Floats
    values: Floats  # (n_splits, 2, width): the children's, times the number of parallel trees
    covers: Floats  # (n_splits, 2, 1)

    def part(self, chosen: slice | NDArray[np.bool_]) -> _Splits:
        return _Splits._make(field[chosen] for field in self)

    def etas_squared(self, reg_lambda: float, eta_alpha: float) -> Floats:
        """What each split says, given lambda, and alpha times eta."""
        shrunk = self.values * (self.covers + reg_lambda)  # -eta T(G)
        parent = np.abs((shrunk + eta_alpha * np.sign(shrunk)).sum(axis=1)) - eta_alpha
        parent_score = np.maximum(parent, 0.0) ** 2 / (self.covers.sum(axis=1) + reg_lambda)
        gains = (shrunk * self.values).sum(axis=1) - parent_score
        return np.asarray(gains.cumsum(axis=1)[:, -1] / self.gains)  # One order on any machine.

    def disagreements(self, reg_lambda: float, eta_alpha: float) -> Floats:
        """By what share each split's eta differs from the next one's."""
        squares = self.etas_squared(reg_lambda, eta_alpha)
        return np.diff(squares) / (np.abs(squares[1:]) + np.abs(squares[:-1]) + 1e-300)


def _warn_if_contradicted(splits: _Splits, params: Params) -> None:
    """Scalar Newton steps that nothing bounds would agree with the parameters that gave them."""
    if params.max_delta_step or params.monotone_constraints or splits.values.shape[2] > 1:
        return
    squares = splits.etas_squared(params.reg_lambda, params.eta * params.reg_alpha)
    if np.isclose(squares, params.eta**2, rtol=10 * AGREEMENT, atol=0).mean() < LEAST_SHOWN:
        notices.warn(
            f"The trees do not agree with eta={params.eta:g}, reg_lambda={params.reg_lambda:g} and "
            f"reg_alpha={params.reg_alpha:g}, which the refit uses for every round. Those changed "
            "during training, or the covers were refreshed, or set_param() must first be given "
            "other values, or the model's max_delta_step or monotone_constraints."
        )


def _shown_origins(splits: _Splits, n_rounds: int, params: Params) -> list[Origin] | None:
    """None unless most splits agree. Clipped leaves do not, and nor do those of another loss."""
    n_fitted = max(MOST_FITTED // splits.values.shape[2], 4 * FEWEST_FITTED)
    some = splits.part(slice(n_fitted))
    reg_lambda, eta_alpha = _fit_penalties(some, params.reg_lambda, params.eta * params.reg_alpha)
    estimates = np.sqrt(np.maximum(splits.etas_squared(reg_lambda, eta_alpha), 0.0))
    agree = np.abs(splits.disagreements(reg_lambda, eta_alpha)) < AGREEMENT
    is_sure = (np.append(agree, False) | np.append(False, agree)) & (estimates > 0)
    shown, firsts = np.unique(splits.rounds[is_sure], return_index=True)
    if is_sure.mean() < 0.5 or len(shown) < LEAST_SHOWN * len(np.unique(splits.rounds)):
        return None
    medians = [_rounded(np.median(part)) for part in np.split(estimates[is_sure], firsts[1:])]
    if "eta" not in params.given and _zigzags(np.array(medians)):
        raise ValueError(UNNOTED_BLEND)
    latest = np.maximum(np.searchsorted(shown, np.arange(n_rounds), "right") - 1, 0)
    etas = np.array(medians)[latest]  # A round that shows none has that of the one before.

    sizes = np.abs(splits.values).max(axis=(1, 2)) / etas[splits.rounds]
    is_longest = sizes > (1 - AGREEMENT) * sizes.max()
    is_clipped = is_longest.sum() > 1 and is_sure[is_longest].mean() < 0.5
    reach = _rounded(sizes.max()) if is_clipped else params.max_delta_step
    if (1 - AGREEMENT) * sizes.max() > reach:  # The loss's default, which this model did not have.
        reach = 0.0
    penalties = _rounded(reg_lambda), _rounded(eta_alpha / medians[0]), reach
    return [Origin(ORDINARY, 1.0, eta, *penalties) for eta in etas.tolist()]


def _telling_splits(forest: Forest, has_leaf_steps: bool) -> _Splits | None:
    """An imported tree and a vector tree have no values but their leaves'."""
    width = max((revising.values_of(tree).shape[1] for tree in forest.trees), default=1)
    n_each, parts = max(SPLITS_PER_TREE // width, 4), []
    for round in range(forest.n_rounds):
        own = forest[round : round + 1]
        for tree, share in zip(own.trees, tree_etas(own, 1.0), strict=True):
            values, is_leaf = revising.values_of(tree), revising.is_leaf(tree)
            tells = values.any(axis=1) & np.isfinite(values).all(axis=1) & (tree.nodes["cover"] > 0)
            if has_leaf_steps and (tells & ~is_leaf).any():
                tells &= ~is_leaf
            splits = tree.nodes[~is_leaf & (tree.nodes["gain"] > 0)]
            splits = splits[tells[splits["left"]] & tells[splits["left"] + 1]][-n_each:]
            children = splits["left"][:, None] + np.arange(2)
            padded = np.zeros((len(splits), 2, width))
            padded[:, :, : values.shape[1]] = values[children] / share
            covers = revising.covers_of(tree)[children]
            parts.append((np.full(len(splits), round), splits["gain"], padded, covers))
    if not parts:
        return None
    found = _Splits(*map(np.concatenate, zip(*parts, strict=True)))
    # Parallel trees may be copies of each other, and those would agree whatever the penalties.
    is_new = np.abs(np.diff(found.gains, prepend=0.0)) > 1e-5 * found.gains
    return found.part(is_new) if is_new.sum() > 1 else None


def _fit_penalties(splits: _Splits, reg_lambda: float, eta_alpha: float) -> tuple[float, float]:
    """Gauss-Newton steps from these values, with weights that silence the splits that misfit.

    Alpha moves only if lambda alone will not do, since a tree of one split hardly shows it.
    """
    if len(splits.gains) < FEWEST_FITTED:  # So few could be made to agree by chance.
        return reg_lambda, eta_alpha
    lambda_nudge = 1e-6 * float(np.median(splits.covers))
    alpha_nudge = lambda_nudge * float(np.median(np.abs(splits.values).max(axis=2)))
    for step in range(2 * FITTING_STEPS):
        errors = splits.disagreements(reg_lambda, eta_alpha)
        typical = float(np.median(np.abs(errors)))
        if typical < 1e-10 or (step == FITTING_STEPS and typical < FLOAT32_NOISE):
            break
        a = splits.disagreements(reg_lambda + lambda_nudge, eta_alpha) - errors
        b = splits.disagreements(reg_lambda, eta_alpha + alpha_nudge) - errors
        weights = 1.0 / (errors * errors + typical * typical)
        pairs = (a, a), (a, b), (b, b), (a, errors), (b, errors)
        aa, ab, bb, ae, be = (math.fsum(weights * x * y) for x, y in pairs)
        determinant, alpha_step = aa * bb - ab * ab, 0.0
        if step >= FITTING_STEPS and determinant > 1e-12 * aa * bb:
            alpha_step = max((ab * ae - aa * be) / determinant, -eta_alpha / alpha_nudge)
        lambda_step = -(ae + ab * alpha_step) / aa if aa > 0 else 0.0
        reg_lambda = max(reg_lambda + lambda_step * lambda_nudge, 0.0)
        eta_alpha = max(eta_alpha + alpha_step * alpha_nudge, 0.0)
    return reg_lambda, eta_alpha


def _zigzags(etas: Floats) -> bool:
    """Whether they turn more often than any schedule's would."""
    changes = np.diff(etas)
    ways = np.sign(changes[np.abs(changes) > 10 * AGREEMENT * etas[1:]])
    return bool(np.count_nonzero(np.diff(ways)) > max(len(etas) / 4, 4))


def _rounded(value: float) -> float:
    """To the digits that a file of float32 values can show."""
    return float(f"{value:.6g}")
