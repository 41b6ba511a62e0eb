"""Discrete AdaBoost, and SAMME for more than two classes.

A row's weight is exp(-votes for its class), normalised. It is worked out from the margins each
round and never carried over, so a saved model holds all the state and small weights can recover.
"""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np

from gpuboost.backends.stages.reduce import round_sum
from gpuboost.boosting.step import State, Step
from gpuboost.layout import Array, Tree, VectorTree
from gpuboost.model.predict import add_trees
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE, exp, log
from gpuboost.portable.intrinsics import atomic_min
from gpuboost.portable.keys import key_value, ordered_key
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.criteria.gini import Gini
from gpuboost.tree.criteria.newton import Newton
from gpuboost.tree.grower import Grower
from gpuboost.tree.leaves import of_rows

# What a vote of 1 adds to the margin of the class voted for. One margin serves two classes.
VOTE_SCALES = {
    "binary:exponential": 0.5,
    "binary:logistic": 1.0,
    "binary:logitraw": 1.0,
    "multi:softmax": 1.0,
    "multi:softprob": 1.0,
}
CHANCE_TOLERANCE = 1e-12  # A learner that only repeats the last has the error of chance, rounded.
SMALLEST_ERROR = 1e-300
RUN = 64  # Rows for each atomic operation


class Ballot(NamedTuple):
    """The training rows. `priors` are their own weights."""

    n_rows: int
    n_outputs: int
    classes: Array
    priors: Array
    margins: Array
    scale: float


@portable
def read_row(
    row: int, labels: Array, weighted: bool, weights: Array, positive: float, ballot: Ballot
) -> float:
    """Fill in the row's class and prior. Returns 1 if its label is not a class."""
    prior = weights[row] if weighted else 1.0
    label = labels[row] if prior > 0.0 else 0.0
    ballot.classes[row] = int(label)
    ballot.priors[row] = prior * positive if label == 1.0 else prior
    return 0.0 if label == float(int(label)) else 1.0


@portable
def support(row: int, ballot: Ballot) -> float:
    """The sum of the votes for the row's class, give or take a constant."""
    if ballot.n_outputs > 1:
        return ballot.margins[ballot.classes[row] * ballot.n_rows + row]
    half = 0.5 * ballot.margins[row] / ballot.scale
    return half if ballot.classes[row] == 1 else -half


@portable
def find_least_support(run: int, ballot: Ballot, least: Array) -> None:
    lowest = INFINITE
    for row in range(run * RUN, min(run * RUN + RUN, ballot.n_rows)):
        if ballot.priors[row] > 0.0:
            lowest = min(lowest, support(row, ballot))
    atomic_min(least, 0, ordered_key(lowest))


@portable
def weigh(row: int, ballot: Ballot, least: Array, weights: Array) -> float:
    weight = ballot.priors[row] * exp(min(key_value(least[0]) - support(row, ballot), 0.0))
    weights[row] = weight
    return weight


@portable
def normalise(row: int, classes: Array, total: Array, weights: Array, gradients: Array) -> None:
    """The weights become the exponential loss's hessians, with its gradients beside them."""
    weight = weights[row] / total[0]
    weights[row] = weight
    gradients[row] = -weight if classes[row] == 1 else weight


@portable
def class_of(value: float, is_binary: bool) -> int:
    """The class that a leaf picks: by its sign for two classes, and otherwise by number."""
    return int(value > 0.0) if is_binary else int(value)


@portable
def judge(
    row: int, ballot: Ballot, nodes: Array, leaves: Array, weights: Array
) -> tuple[float, float]:
    """The row's weight, and a count of 1, if the tree gets it wrong."""
    picked = class_of(nodes[leaves[row]].value, ballot.n_outputs <= 2)
    if picked == ballot.classes[row] or ballot.priors[row] == 0.0:
        return 0.0, 0.0
    return weights[row], 1.0


@portable
def cast_vote(row: int, ballot: Ballot, nodes: Array, leaves: Array, amount: float) -> None:
    picked = class_of(nodes[leaves[row]].value, ballot.n_outputs <= 2)
    if ballot.n_outputs > 1:
        ballot.margins[picked * ballot.n_rows + row] += amount
    else:
        ballot.margins[row] += amount if picked == 1 else -amount


def vote_for(error: float, n_classes: int) -> float:
    """The step that minimises the exponential loss along a learner with this weighted error."""
    error = max(error, SMALLEST_ERROR)
    return log((1.0 - error) / error) + log(n_classes - 1.0)


class AdaBoostStep(Step):
    """Each round reads its error and its tree back, since the error says whether to go on."""

    def __init__(self, state: State) -> None:
        self.state = state
        backend, model, train = state.backend, state.model, state.train
        n_rows = train.targets.n_rows
        if model.objective.name not in VOTE_SCALES:
            raise ValueError(
                f"booster='adaboost' classifies, so it cannot use the objective "
                f"{model.objective.name!r}. Leave it out; num_class gives the number of classes."
            )
        self._forest = model.forest("AdaBoost")
        self._n_classes = max(model.n_outputs, 2)
        self._ballot = self._read_rows()
        self.gradients = backend.empty((1, n_rows), np.float64)
        self.hessians = self._weights = backend.empty((1, n_rows), np.float64)
        self._least = backend.empty(1, np.int64)
        self._total = backend.empty(1, np.float64)
        self._grower = self._make_grower()
        for series in ("error", "vote"):
            model.history.setdefault(series, [])

    def _make_grower(self) -> Grower:
        """For two classes, least squares on labels of -1 and 1 is Gini's criterion too.

        So the Newton criterion can supply what the Gini criterion lacks: its options, midpoints and
        sets of categories.
        """
        state, params, schema = self.state, self.state.params, self.state.model.schema
        spec, train = TreeSpec(params, eta=1.0), state.train
        batch = Batch(state.backend, params, train.dataset, schema, train.targets, [spec])
        options = {
            "lambda": params.reg_lambda,
            "alpha": params.reg_alpha,
            "max_delta_step": params.max_delta_step,
            "monotone_constraints": params.monotone(schema.feature_names, schema.n_columns).any(),
            "sampling_method='gradient_based'": params.sampling_method != "uniform",
            "grow_policy='symmetric'": spec.is_symmetric,
        }
        lacking = [name for name, is_set in options.items() if is_set]
        if self._n_classes == 2 and (
            lacking or spec.is_best_first or schema.categorical or params.tree_method == "exact"
        ):
            return Grower(batch, Newton(batch, self.gradients, self.hessians))
        if lacking:
            raise ValueError(
                f"booster='adaboost' cannot use {lacking[0]} with more than two classes. "
                "Leave it out."
            )
        return Grower(batch, Gini(batch, self._ballot.classes, self._weights, self._n_classes))

    def _read_rows(self) -> Ballot:
        backend, model, train = self.state.backend, self.state.model, self.state.train
        n_rows, labels, weights = train.targets.n_rows, train.targets.labels, train.targets.weights
        assert labels is not None
        classes, priors = backend.empty(n_rows, np.int32), backend.empty(n_rows, np.float64)
        scale = VOTE_SCALES[model.objective.name]
        ballot = Ballot(n_rows, model.n_outputs, classes, priors, train.margins, scale)
        positive = self.state.params.scale_pos_weight if model.n_outputs == 1 else 1.0
        given = labels, weights is not None, labels if weights is None else weights, positive
        faults = backend.reduce.totals(backend.reduce.sum(read_row, n_rows, *given, ballot))
        if len(labels) > 1 or faults[0]:
            raise ValueError(
                "booster='adaboost' needs one label for each row, a whole number that is its "
                "class. For probabilities or several labels, use booster='gbtree'."
            )
        return ballot

    def differentiate(self, round: int) -> None:
        backend, ballot, weights = self.state.backend, self._ballot, self._weights
        backend.upload_into(self._least, np.array([ordered_key(INFINITE)], np.int64))
        backend.for_each(
            find_least_support, -(-ballot.n_rows // RUN), ballot, self._least, cost=RUN
        )
        if backend.comm.size > 1:
            everyones = backend.comm.allgather(backend.download(self._least))
            backend.upload_into(self._least, np.min(everyones, axis=0))
        sums = backend.reduce.sum(weigh, ballot.n_rows, ballot, self._least, weights)
        backend.for_each(round_sum, 1, sums, self._total)
        arguments = ballot.classes, self._total, weights, self.gradients
        backend.for_each(normalise, ballot.n_rows, *arguments, cost=2)

    def add_learner(self, round: int) -> bool:
        state, ballot, grower = self.state, self._ballot, self._grower
        reduce, errors = state.backend.reduce, state.model.history["error"]
        grower.begin_round(round)
        [grown] = grower.grow(grower.groups[0])
        picks = ballot, grown.growth.nodes, of_rows(grown)
        sums = reduce.sum(judge, ballot.n_rows, *picks, self._weights, width=2)
        error, n_wrong = reduce.totals(sums).tolist()
        if n_wrong == 0:
            if errors and errors[-1] == 0:
                return False
            vote = 1.0  # Any finite vote is too small; this is scikit-learn's.
        elif error >= 1 - 1 / self._n_classes - CHANCE_TOLERANCE:
            if round == 0 and state.params.verbosity > 0:
                warnings.warn(
                    "AdaBoost's first tree is no better than chance, so the model is empty. "
                    "Raise max_depth.",
                    stacklevel=2,
                )
            return False
        else:
            error = max(error, SMALLEST_ERROR)
            vote = state.params.eta * vote_for(error, self._n_classes)

        amount = vote * ballot.scale
        state.backend.for_each(cast_vote, ballot.n_rows, *picks, amount, cost=2)
        grower.keep([grown])
        [tree] = grower.take()
        errors.append(error)
        state.model.history["vote"].append(vote)
        self._forest.add_round(self._votes(tree, amount), range(ballot.n_outputs))
        for rows in state.held_out:
            add_trees(state.backend, state.model, self._forest[-1:], rows.dataset, rows.margins)
        return True

    def collect(self) -> None:
        for series in ("error", "vote"):
            del self.state.model.history[series][self._forest.n_rounds :]

    def _votes(self, tree: Tree | VectorTree, amount: float) -> list[Tree]:
        """The classifier as a tree for each output, whose leaves hold its vote."""
        values = tree.nodes["value"]
        picked = values > 0 if self._n_classes == 2 else values
        trees = []
        for output in range(self._ballot.n_outputs):
            nodes = tree.nodes.copy()
            if self._ballot.n_outputs == 1:
                nodes["value"] = np.where(picked, amount, -amount)
            else:
                nodes["value"] = np.where(picked == output, amount, 0.0)
            trees.append(Tree(nodes, tree.categories))
        return trees
