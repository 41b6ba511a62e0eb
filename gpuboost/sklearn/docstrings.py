"""The arguments that several estimators or methods share, each described once."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

_ARGUMENTS = """
n_estimators : int, default 100
    The most boosting rounds to run.
learning_rate : float, default 0.3
    The factor on each round's step. A smaller one needs more rounds. 0.5 for "gblinear".
max_depth : int, default 6
    The most splits between a tree's root and a leaf. 0 is no limit.
max_leaves : int, default 0
    The most leaves in a tree. 0 is no limit.
max_bin : int, default 256
    The bins for each numeric feature, one of which holds missing values.
grow_policy : {"depthwise", "lossguide", "symmetric"}, default "depthwise"
    Whether to split level by level, the leaf of highest gain first, or a whole level in one way.
objective : str, loss or function, default "reg:squarederror"
    The name of a loss, a function marked `@gpuboost.loss`, or a function
    `(y_true, margins) -> (gradients, hessians)`.
booster : {"gbtree", "dart", "gbdt", "adaboost", "gblinear"}, default "gbtree"
    Trees by Newton steps (the first two), by first-order steps or by AdaBoost, or a linear model.
tree_method : {"hist", "approx", "exact"}, default "hist"
    Whether to bin the features once, bin them for each tree, or try every value.
gamma : float, default 0
    The least gain for which a node is split.
min_child_weight : float, default 1
    The least sum of hessians in a child. For squared error, that is its number of rows.
max_delta_step : float, default 0
    The largest leaf value before `learning_rate`. 0 is no limit. Poisson and gamma have their own.
subsample : float, default 1
    The chance that a tree sees a row.
sampling_method : {"uniform", "gradient_based"}, default "uniform"
    The second favours rows with large derivatives, and reweights them.
colsample_bytree : float, default 1
    The share of the features that each tree draws.
colsample_bylevel : float, default 1
    The share of the tree's features that each level draws.
colsample_bynode : float, default 1
    The share of the level's features that each node draws.
reg_alpha : float, default 0
    The L1 penalty on leaf values or coefficients.
reg_lambda : float, default 1
    The L2 penalty on leaf values or coefficients. 0 for "gblinear", "gbdt" and "adaboost".
scale_pos_weight : float, default 1
    A factor on the weight of rows whose label is 1, or the second of two classes.
base_score : float or list of float, optional
    The prediction before the first round, or one for each output. By default, the best constant.
num_parallel_tree : int, default 1
    The trees that a round grows for each output, and averages.
monotone_constraints : sequence or dict, optional
    For each feature, or by name: 1 if the prediction may only rise with it, -1 if only fall, or 0.
interaction_constraints : list of lists, optional
    The groups of features, by position or name, that may share a path in a tree.
max_cat_to_onehot : int, default 4
    With fewer categories than this, a split sets one against the rest.
max_cat_threshold : int, default 64
    The most categories in the set that a split picks out.
multi_strategy : {"one_output_per_tree", "multi_output_tree"}, default "one_output_per_tree"
    The second grows one tree for all classes or targets, with a vector in each leaf.
missing : float, default NaN
    A value that stands for a missing one, as NaN and nulls always do.
enable_categorical : bool, default True
    Changes nothing: strings and categoricals are always read as categories.
feature_types : list or dict, optional
    A type for each column, or for some by name: "c" for categories, "q" for numbers.
categorical_features : list, optional
    The columns of numbers that are categories, by name, position or a boolean for each.
feature_weights : array (features,), optional
    How likely each feature is to be drawn by `colsample_bytree` and its like.
unseen_categories : {"other", "missing", "error"}, default "other"
    Whether a category that training never saw goes with the bulk of the rows, counts as missing,
    or is refused.
importance_type : {"gain", "weight", "cover", "total_gain", "total_cover"}, default "gain"
    What `feature_importances_` measures. "gblinear" has only "weight".
eval_metric : str, function, scorer or a list of them, optional
    What to score on each evaluation set: names, functions `(y_true, y_pred) -> float` or
    scikit-learn's scorers. By default, the objective's own metric.
early_stopping_rounds : int, optional
    Stop after so many rounds in which the last metric did not improve on the last evaluation set.
    Predictions then end with the best round. It needs `eval_set` or `validation_fraction`.
validation_fraction : float, optional
    The share of the rows to hold out as an evaluation set, when `fit` gets no `eval_set`.
callbacks : list, optional
    Objects with the methods of `gpuboost.callback.TrainingCallback`, which run in each fit.
class_weight : "balanced" or dict, optional
    A factor on the weight of each class's training rows, by label. "balanced" evens them out.
random_state : int, RandomState or Generator, default 0
    The seed of all sampling.
device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"
    Where to train and predict. "auto" takes a GPU if there is one. The model is the same on all.
n_jobs : int, optional
    The number of CPU threads, by default one for each core. It does not change the model.
verbosity : int, default 1
    0 turns off the progress bar and the warnings that nothing was learned.
validate_parameters : bool, optional
    Changes nothing: an unknown parameter is always an error.
**kwargs
    Any other parameter of `gpuboost.train`, such as `quantile_alpha` or `cat_smooth`.
effort : {"fast", "default", "best"}, default "default"
    Trades time for loss. Each takes several times as long as the one before.
offset : str or int, optional
    A column of X that is added to the margin, in `fit` and in every prediction.
calendar_parts : bool, default True
    Whether trees may split on a date's weekday, month and so on, which XGBoost cannot read.
X : table or array (rows, features)
    Anything that a DMatrix takes, with strings, dates and missing values as they are.
y : array (rows,) or (rows, targets)
    The labels.
sample_weight : array (rows,), optional
    Each row's weight.
base_margin : array (rows,) or (rows, outputs), optional
    The margins that the rows start from, in place of `base_score`.
eval_set : list of (X, y), optional
    The data to score after each round. `evals_result` gives the scores.
verbose : bool or int
    Whether to print the scores of `eval_set`, or every how many rounds.
xgb_model : estimator, Booster or path, optional
    A model to add `n_estimators` more rounds to. It is not changed.
sample_weight_eval_set : list, optional
    The `sample_weight` of each evaluation set.
base_margin_eval_set : list, optional
    The `base_margin` of each evaluation set.
group : array (queries,), optional
    The number of rows in each query, for rows that lie in that order.
qid : array (rows,), optional
    Each row's query. A column of X named "qid" serves too, and is not a feature.
eval_group : list, optional
    The `group` of each evaluation set.
eval_qid : list, optional
    The `qid` of each evaluation set.
groups : array (rows,) or str, optional
    Each row's customer, patient or site, or a column of X. A group's rows stay in one fold.
time : array (rows,) or str, optional
    Each row's moment, or a column of X. Rows are then validated on models of earlier rows alone.
output_margin : bool, default False
    Whether to give the sum of the trees, before the objective's link function.
validate_features : bool, default True
    False takes a table's columns by position instead of by name.
iteration_range : (int, int), optional
    The first round to use, and the one after the last. By default, all up to the best round.
decay_rate : float, default 0
    The share of each leaf's old value that is kept, from 0 to 1.
"""

_ENTRY = re.compile(r"^\**(\w+).*(?:\n +\S.*)+", re.MULTILINE)
_HEADING = re.compile(r"\n\n(?=\w[\w ]*\n-+\n)")
_PARAMETERS = "Parameters\n----------\n"


def _entries(text: str) -> dict[str, str]:
    return {match[1]: match[0] for match in _ENTRY.finditer(text)}


_SHARED = _entries(_ARGUMENTS)


def with_parameters(target: Documented) -> Documented:
    """Complete the Parameters section of a class's or a method's docstring, from its signature.

    An entry in the docstring comes before one in a base class's, and that before the shared one.
    """
    if target.__doc__ is None:  # Python was started with -OO.
        return target
    entries = dict(_SHARED)
    owners = target.__mro__[::-1] if isinstance(target, type) else [target]
    for owner in owners:
        if owner.__module__.startswith("gpuboost."):
            for section in _sections(owner):
                entries |= _entries(section) if section.startswith(_PARAMETERS) else {}
    names = [name for name in inspect.signature(target).parameters if name != "self"]
    summary, *others = [part for part in _sections(target) if not part.startswith(_PARAMETERS)]
    parameters = _PARAMETERS + "\n".join(entries[name] for name in names)
    target.__doc__ = "\n\n".join([summary, parameters, *others])
    return target


def _sections(owner: Any) -> list[str]:
    return _HEADING.split(inspect.cleandoc(owner.__doc__ or ""))
