"""Linear base learners: a round is one sweep of coordinate descent on the loss's quadratic model.

For feature j, G = sum(g x) and H = sum(h x²). Its coefficient w moves eta of the way to the minimum
of G d + H d² / 2 + W (lambda (w + d)² / 2 + alpha |w + d|), where W is the total row weight. Then g
gains h x d, so that the next feature sees the change.

Features that share a block move at once. A row with c entries in the block counts c times in their
H, which bounds the joint quadratic, so the sweep still cannot raise it.

Where margins are logarithms that model holds only nearby, so no step moves the margin of a row with
a typical x by more than `LONGEST_LOG_STEP`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.queue import Replay
from gpuboost.boosting.linear_columns import Block, make_blocks
from gpuboost.boosting.linear_scales import centre_and_measure
from gpuboost.boosting.step import State, Step
from gpuboost.layout import Array
from gpuboost.model import predict
from gpuboost.model.linear import Linear
from gpuboost.objectives.step_limits import LONGEST_LOG_STEP
from gpuboost.portable import portable
from gpuboost.portable.arrays import fill
from gpuboost.portable.elementary import INFINITE, NOT_A_NUMBER
from gpuboost.portable.exact import LIMBS, total
from gpuboost.portable.random import mix

_ORDER_STREAM = 0x6C696E65
MOST_REPLAYED_UPDATES = 10_000  # Each adds five nodes to a CUDA graph, which takes device memory.


class Rule(NamedTuple):
    eta: float
    l2: float
    l1: float
    longest_step: float  # In margins.


@portable
def _entry_terms(
    entry: int, block: Block, gradients: Array, hessians: Array
) -> tuple[int, float, float]:
    value = block.values[entry]
    if block.dense:
        return 0, gradients[entry] * value, hessians[entry] * value * value
    row = block.rows[entry]
    curvature = hessians[row] * value * value * float(block.overlaps[entry])
    return block.slots[entry], gradients[row] * value, curvature


@portable
def _propose(
    slot: int,
    sums: Array,
    rule: Rule,
    stride: int,
    sizes: Array,
    coefficients: Array,
    changes: Array,
) -> None:
    coefficient = coefficients[slot * stride]
    slope = total(sums, 2 * slot) + rule.l2 * coefficient
    curvature = total(sums, 2 * slot + 1) + rule.l2
    change = 0.0
    if curvature > 0.0:
        if coefficient * curvature >= slope:
            change = max(-(slope + rule.l1) / curvature, -coefficient)
        else:
            change = min(-(slope - rule.l1) / curvature, -coefficient)
        if abs(change) * sizes[slot * stride] > rule.longest_step:
            reach = rule.longest_step / sizes[slot * stride]
            change = reach if change > 0.0 else -reach
    changes[slot * stride] = (
        rule.eta * change if abs(slope) + curvature < INFINITE else NOT_A_NUMBER
    )


@portable
def _move_coefficient(
    slot: int, stride: int, changes: Array, coefficients: Array, centre: float, bias: Array
) -> None:
    """Only a block with one slot has a centre."""
    coefficients[slot * stride] += changes[slot * stride]
    if centre != 0.0:
        bias[0] -= centre * changes[0]


@portable
def _move_gradient(
    entry: int, block: Block, stride: int, changes: Array, hessians: Array, gradients: Array
) -> None:
    """A row's first entry in the block adds them all, in order."""
    if block.dense:
        gradients[entry] += hessians[entry] * (block.values[entry] * changes[0])
    elif entry == 0 or block.rows[entry - 1] != block.rows[entry]:
        shift = 0.0
        for other in range(entry, entry + block.overlaps[entry]):
            shift += block.values[other] * changes[block.slots[other] * stride]
        gradients[block.rows[entry]] += hessians[block.rows[entry]] * shift


@portable
def _weight(row: int, weights: Array) -> float:
    return weights[row]


class LinearStep(Step):
    """An output's coefficients are one array: the features', and then the bias."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        backend, params, model, train = state.backend, state.params, state.model, state.train
        categorical = np.flatnonzero(model.schema.n_categories)
        if len(categorical):
            raise ValueError(
                f"booster='gblinear' takes numbers, but {model.feature_names[categorical[0]]!r} is "
                "categorical. Encode it as one-hot columns, or use trees."
            )
        assert isinstance(model.learner, Linear)
        self._linear = model.learner
        self._n_features = model.schema.n_features

        n_rows, weights = train.targets.n_rows, train.targets.weights
        values = train.dataset.features_for_fit(backend, model.schema)
        may_share = params.updater == "shotgun" and params.feature_selector in ("cyclic", "shuffle")
        self._blocks = make_blocks(backend, values, weights, model.feature_names, may_share)
        ones, unused = backend.empty(n_rows, np.float64), backend.zeros(1, np.int32)
        backend.for_each(fill, n_rows, ones, 1.0)
        self._bias_block = Block(n_rows, True, ones, unused, unused, unused)
        weights = ones if weights is None else weights
        self._total_weight = float(
            backend.reduce.totals(backend.reduce.sum(_weight, n_rows, weights))[0]
        )
        scales = centre_and_measure(
            backend, self._blocks, self._n_features, weights, self._total_weight
        )
        self._centres, self._sizes = np.append(scales.centres, 0.0), np.append(scales.sizes, 1.0)
        self._sizes_on_backend = backend.upload(self._sizes)
        self._longest_step = LONGEST_LOG_STEP if model.objective.has_log_margins else INFINITE
        self._changes = backend.zeros(self._n_features + 1, np.float64)
        self._coefficients = backend.empty(
            (len(self._linear.bias), self._n_features + 1), np.float64
        )
        most_slots = -(-self._n_features // len(self._blocks))
        self._sums = backend.empty((2 * most_slots, LIMBS), np.int64)
        self._replay, self._replayed_eta = Replay(backend.queue), params.eta

    def add_learner(self, round: int) -> bool:
        state, backend = self.state, self.state.backend
        before = np.vstack([self._linear.weights, self._linear.bias]).T
        backend.upload_into(self._coefficients, before.copy())
        is_repeat = (
            state.params.feature_selector == "cyclic" and state.params.eta == self._replayed_eta
        )
        if is_repeat and len(before) * len(self._blocks) <= MOST_REPLAYED_UPDATES:
            self._replay.run(lambda: self._sweep(round))
        else:
            self._sweep(round)
        after = backend.download(self._coefficients)
        if not np.isfinite(after).all():
            raise ValueError(
                f"booster='gblinear' overflowed in round {round}. Lower eta, raise lambda, or "
                "scale the features and labels down."
            )
        if self._has_converged(before, after):
            return False

        # Margins are computed afresh, as a loaded model would compute them.
        linear = Linear(after[:, :-1].T.copy(), after[:, -1].copy(), self._linear.n_rounds + 1)
        for rows in (state.train, *state.held_out):
            backend.copy_into(
                rows.margins, predict.base_margins(backend, state.model, rows.dataset)
            )
            predict.add_linear(backend, state.model, linear, rows.dataset, rows.margins)
        self._linear = linear
        return True

    def collect(self) -> None:
        self.state.model.learner = self._linear

    def _sweep(self, round: int) -> None:
        for output in range(len(self._linear.bias)):
            coefficients = self._coefficients[output]
            self._update(self._n_features, output, coefficients)
            for index in self._select(round, output, coefficients):
                self._update(index, output, coefficients)

    def _has_converged(self, before: NDArray[np.float64], after: NDArray[np.float64]) -> bool:
        """Whether a round is too small to keep. The model alone decides, so a resumed fit agrees.

        A small coefficient of a large column, a small label or a small eta must not pass for
        convergence, so the round's effect on margins is judged too, and against the model's own.
        """
        tolerance, changes = self.state.params.tolerance, np.abs(after - before)
        if not tolerance or self._linear.n_rounds == 0:
            return False
        moved, whole = (changes * self._sizes).max(), (np.abs(after) * self._sizes).max()
        return bool(changes.max() <= tolerance and moved <= tolerance * min(whole, 1.0))

    def _select(self, round: int, output: int, coefficients: Array) -> Iterable[int]:
        """The blocks to update, in order, as `feature_selector` chooses them."""
        params, n_blocks = self.state.params, len(self._blocks)
        selector, count = params.feature_selector, min(params.top_k or n_blocks, n_blocks)
        if selector == "cyclic":
            return range(n_blocks)
        if selector == "greedy":
            return self._greediest(count, output, coefficients)
        if selector == "thrifty":
            moves = self._next_moves(output, coefficients)
            return np.argsort(-moves, kind="stable")[:count].tolist()
        key = mix(mix(mix(params.seed, _ORDER_STREAM), round), output)
        draws = [mix(key, index) for index in range(n_blocks)]
        if selector == "shuffle":
            return sorted(range(n_blocks), key=draws.__getitem__)
        return [draw % n_blocks for draw in draws]

    def _greediest(self, count: int, output: int, coefficients: Array) -> Iterator[int]:
        for _ in range(count):
            yield int(self._next_moves(output, coefficients).argmax())

    def _next_moves(self, output: int, coefficients: Array) -> NDArray[np.float64]:
        """How far each feature's coefficient would move if it went next."""
        for index in range(len(self._blocks)):
            self._propose(index, output, coefficients)
        return np.abs(self.state.backend.download(self._changes)[:-1])

    def _propose(self, index: int, output: int, coefficients: Array) -> tuple[Block, int]:
        """Write the changes for a block, or for the bias. Returns it and its number of slots."""
        backend, params, stride = self.state.backend, self.state.params, len(self._blocks)
        if index == self._n_features:
            block, n_slots, penalty = self._bias_block, 1, 0.0
        else:
            block, penalty = self._blocks[index], self._total_weight
            n_slots = len(range(index, self._n_features, stride))
        rule = Rule(
            params.eta, penalty * params.reg_lambda, penalty * params.reg_alpha, self._longest_step
        )
        derivatives = self.gradients[output], self.hessians[output]
        sums = self._sums[: 2 * n_slots]
        backend.reduce.sum_groups(
            _entry_terms, block.n_entries, n_slots, block, *derivatives, width=2, out=sums
        )
        arrays = self._sizes_on_backend[index:], coefficients[index:], self._changes[index:]
        backend.for_each(_propose, n_slots, sums, rule, stride, *arrays, cost=400)
        return block, n_slots

    def _update(self, index: int, output: int, coefficients: Array) -> None:
        block, n_slots = self._propose(index, output, coefficients)
        for_each, stride = self.state.backend.for_each, len(self._blocks)
        changes, derivatives = (
            self._changes[index:],
            (self.hessians[output], self.gradients[output]),
        )
        centre, bias = float(self._centres[index]), coefficients[self._n_features :]
        for_each(_move_coefficient, n_slots, stride, changes, coefficients[index:], centre, bias)
        for_each(_move_gradient, block.n_entries, block, stride, changes, *derivatives)
