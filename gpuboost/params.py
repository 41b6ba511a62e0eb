"""Training parameters: XGBoost's names, aliases and defaults, validated once and then frozen."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost import param_values as read
from gpuboost.config import get_config
from gpuboost.other_libraries import PARAMETERS, parameter_advice

ParamsLike: TypeAlias = "Params | Mapping[str, Any] | Iterable[tuple[str, Any]] | None"

BOOSTERS = ("gbtree", "dart", "gblinear", "gbdt", "adaboost")
ESTIMATOR_ATTRIBUTE = "gpuboost_estimator"  # In which a file keeps an estimator's arguments.
MOST_SYMMETRIC_DEPTH = 11  # The last level's 1,024 leaves are the most that one step can split.

_FRACTION = read.number(0, 1, low_excluded=True)
_PROBABILITY = read.number(0, 1)
_NON_NEGATIVE = read.number(0)
_POSITIVE = read.number(0, low_excluded=True)


def _field(default: Any, reader: read.Reader) -> Any:
    return dataclasses.field(default=default, metadata={"reader": reader})


@dataclass(frozen=True)
class Params:
    """Every setting of a fit. Build it with `parse_params`; docs/parameters.md explains each."""

    booster: str = _field("gbtree", read.choice(*BOOSTERS))
    device: str = _field("auto", read.device)
    nthread: int = _field(0, read.thread_count)  # 0: every core this process may use
    seed: int = _field(0, read.seed)
    verbosity: int = _field(1, read.integer(0, 3))

    # Trees
    eta: float = _field(0.3, _NON_NEGATIVE)
    gamma: float = _field(0.0, _NON_NEGATIVE)
    max_depth: int = _field(6, read.integer(0))  # 0: no limit
    max_leaves: int = _field(0, read.integer(0))  # 0: no limit
    min_child_weight: float = _field(1.0, _NON_NEGATIVE)
    max_delta_step: float = _field(0.0, _NON_NEGATIVE)
    reg_lambda: float = _field(1.0, _NON_NEGATIVE)
    reg_alpha: float = _field(0.0, _NON_NEGATIVE)
    subsample: float = _field(1.0, _FRACTION)
    sampling_method: str = _field("uniform", read.choice("uniform", "gradient_based"))
    colsample_bytree: float = _field(1.0, _FRACTION)
    colsample_bylevel: float = _field(1.0, _FRACTION)
    colsample_bynode: float = _field(1.0, _FRACTION)
    random_thresholds: int = _field(0, read.integer(0))  # 0: every threshold is tried
    tree_method: str = _field("hist", read.choice("hist", "approx", "exact"))
    grow_policy: str = _field("depthwise", read.choice("depthwise", "lossguide", "symmetric"))
    max_bin: int = _field(256, read.integer(2))
    num_parallel_tree: int = _field(1, read.integer(1))
    multi_strategy: str = _field(
        "one_output_per_tree", read.choice("one_output_per_tree", "multi_output_tree")
    )
    sketch_size: int = _field(0, read.integer(0))  # 0: no sketch
    # Signs by position, or (feature, sign) pairs. `monotone` resolves them.
    monotone_constraints: tuple[Any, ...] = _field((), read.monotone_constraints)
    interaction_constraints: tuple[tuple[int | str, ...], ...] = _field((), read.feature_groups)
    max_cat_to_onehot: int = _field(4, read.integer(1))
    max_cat_threshold: int = _field(64, read.integer(1))
    cat_smooth: float = _field(10.0, _NON_NEGATIVE)
    cat_penalty: float = _field(1.0, _NON_NEGATIVE)
    min_cat_rows: int | None = _field(None, read.integer(1))  # None: see data/census.py
    use_category_order: bool = _field(False, read.flag)
    calendar_parts: bool = _field(False, read.flag)

    # Dropout
    rate_drop: float = _field(0.0, _PROBABILITY)
    skip_drop: float = _field(0.0, _PROBABILITY)
    one_drop: bool = _field(False, read.flag)
    sample_type: str = _field("uniform", read.choice("uniform", "weighted"))
    normalize_type: str = _field("tree", read.choice("tree", "forest"))

    # Revising an earlier model's trees
    process_type: str = _field("default", read.choice("default", "update"))
    refresh_leaf: bool = _field(True, read.flag)

    # Linear learners. With process_type="update", `updater` says how trees are revised.
    updater: str = _field("shotgun", read.updater)
    feature_selector: str = _field(
        "cyclic", read.choice("cyclic", "shuffle", "random", "greedy", "thrifty")
    )
    top_k: int = _field(0, read.integer(0))
    tolerance: float = _field(0.0, _NON_NEGATIVE)

    # The learning task. The objective is a name, or a `gb.loss`.
    objective: Any = _field("reg:squarederror", read.objective)  # noqa: RUF009
    num_class: int = _field(0, read.integer(0))
    base_score: float | tuple[float, ...] | None = _field(None, read.one_or_more_numbers)
    boost_from_average: bool = _field(True, read.flag)
    eval_metric: tuple[str, ...] = _field((), read.names)
    disable_default_eval_metric: bool = _field(False, read.flag)
    scale_pos_weight: float = _field(1.0, _NON_NEGATIVE)
    huber_slope: float = _field(1.0, _POSITIVE)
    huber_alpha: float | None = _field(None, _FRACTION)
    tweedie_variance_power: float = _field(1.5, read.number(1, 2, high_excluded=True))
    quantile_alpha: tuple[float, ...] = _field((), read.levels)
    expectile_alpha: tuple[float, ...] = _field((), read.levels)
    aft_loss_distribution: str = _field("normal", read.choice("normal", "logistic", "extreme"))
    aft_loss_distribution_scale: float = _field(1.0, _POSITIVE)

    # Ranking
    lambdarank_pair_method: str = _field("topk", read.choice("topk", "mean"))
    lambdarank_num_pair_per_sample: int = _field(32, read.integer(1))
    lambdarank_normalization: bool = _field(True, read.flag)
    lambdarank_score_normalization: bool = _field(True, read.flag)
    lambdarank_unbiased: bool = _field(False, read.flag)
    lambdarank_bias_norm: float = _field(1.0, _NON_NEGATIVE)
    ndcg_exp_gain: bool = _field(True, read.flag)

    given: frozenset[str] = frozenset()  # The fields that the user set.

    @property
    def drops_trees(self) -> bool:
        """Whether rounds use dropout."""
        return (self.rate_drop > 0 or self.one_drop) and self.skip_drop < 1

    @property
    def revisions(self) -> list[str]:
        """The updaters that revise trees, in their order."""
        return [name for name in self.updater.split(",") if name in read.REVISING_UPDATERS]

    @property
    def refreshes_leaves(self) -> bool:
        """Whether revising gives every leaf a new value."""
        return "refresh" in self.revisions and self.refresh_leaf

    def monotone(self, names: Sequence[str] | None, n_features: int) -> NDArray[np.int32]:
        """Each feature's constraint: -1, 0 or 1."""
        signs = np.zeros(n_features, np.int32)
        positions = _positions(names)
        for index, item in enumerate(self.monotone_constraints):
            feature, sign = item if isinstance(item, tuple) else (index, item)
            signs[_locate("monotone_constraints", feature, positions, n_features)] = sign
        return signs

    def interactions(self, names: Sequence[str] | None, n_features: int) -> list[list[int]]:
        """The groups of features that may share a path, each ascending."""
        positions = _positions(names)
        return [
            sorted({_locate("interaction_constraints", f, positions, n_features) for f in group})
            for group in self.interaction_constraints
        ]


def _positions(names: Sequence[str] | None) -> dict[str, int]:
    return {} if names is None else {name: index for index, name in enumerate(names)}


def _locate(parameter: str, feature: int | str, positions: dict[str, int], n_features: int) -> int:
    if isinstance(feature, str):
        if feature in positions:
            return positions[feature]
        hint = read.suggest(feature, positions) if positions else " The data has no feature names."
        raise ValueError(f"{parameter} names the feature {feature!r}, which the data lacks.{hint}")
    if feature >= n_features:
        raise ValueError(
            f"{parameter} refers to feature {feature}, but the data has {n_features} features, "
            "counted from 0."
        )
    return feature


_READERS: dict[str, read.Reader] = {
    field.name: field.metadata["reader"] for field in dataclasses.fields(Params) if field.metadata
}

ALIASES = {
    "alpha": "reg_alpha",
    "lambda": "reg_lambda",
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "n_jobs": "nthread",
    "random_state": "seed",
}

# XGBoost's options that change nothing here.
IGNORED = frozenset(
    """cache_opt debug_synchronize deterministic_histogram enable_categorical extmem_single_page
    fail_on_invalid_gpu_id importance_type max_cached_hist_node n_gpus num_feature num_pbuffer
    num_target opt_dense_col predictor seed_per_iteration silent
    single_precision_histogram sketch_eps sketch_ratio sparse_threshold use_cuda_async_pool
    use_label_encoder use_rmm validate_parameters""".split()  # noqa: SIM905
)

# XGBoost's options of which only the default exists here, and what to do about the other values.
_FIXED = {
    "default_direction": ("learn", "Leave it out: each split learns where missing values go."),
}

# Names that belong to another call.
_ELSEWHERE = {
    "n_estimators": "Pass num_boost_round= to train() or cv().",
    "num_round": "Pass num_boost_round= to train() or cv().",
    "num_boost_round": "Pass it to train() or cv() as an argument.",
    "early_stopping_rounds": "Pass it to train() or cv() as an argument.",
    "callbacks": "Pass it to train() or cv() as an argument.",
    "missing": "Pass it to DMatrix().",
    "feature_types": "Pass it to DMatrix().",
    "feature_weights": "Pass it to DMatrix().",
    "categorical_features": "Pass it to DMatrix().",
    "validation_fraction": "Only the estimators take it. Pass evals= to train().",
    "class_weight": "Only the classifiers take it. Use scale_pos_weight, or weights by row.",
}

_TREE_UPDATERS = {
    "grow_colmaker": "exact",
    "grow_histmaker": "approx",
    "grow_quantile_histmaker": "hist",
    "grow_gpu_hist": "gpu_hist",
    "grow_gpu_approx": "approx",
}

_BOOSTER_DEFAULTS: dict[str, dict[str, Any]] = {
    "gblinear": {"eta": 0.5, "reg_lambda": 0.0},
    "gbdt": {"reg_lambda": 0.0},
    "adaboost": {"eta": 1.0, "max_depth": 1, "reg_lambda": 0.0, "min_child_weight": 0.0},
}


def parse_params(params: ParamsLike = None) -> Params:
    """Check a dict, or a list of pairs, of parameters. A value of None means the default."""
    if isinstance(params, Params):
        return params
    given = {name: _READERS[name](name, value) for name, value in canonical(params).items()}
    parsed = Params(**(_defaults(given) | given), given=frozenset(given))
    _check_together(parsed)
    return parsed


def canonical(params: ParamsLike) -> dict[str, Any]:
    """The parameters as a new dict under the names of `Params`' fields, so that dicts can merge.

    Names are checked and values are not. Options that change nothing are dropped.
    """
    if isinstance(params, Params):
        return {name: getattr(params, name) for name in sorted(params.given)}
    values: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for spelling, value in _pairs(params):
        name = ALIASES.get(spelling, spelling)
        if value is None and (name in _READERS or name in _ELSEWHERE or name in PARAMETERS):
            continue
        if name in IGNORED:
            continue
        if name in _FIXED:
            only, advice = _FIXED[name]
            if value is not None and value != only:
                raise ValueError(f"{name}={value!r} is not supported. {advice}")
            continue
        if name not in _READERS and name != "gpu_id":
            raise ValueError(f"Unknown parameter {spelling!r}. {_advice(spelling, value)}")
        if name == "eval_metric" and name in values:  # A list of pairs may repeat it.
            value = read.names(name, values[name]) + read.names(name, value)
        elif spellings.get(name, spelling) != spelling and values[name] != value:
            raise ValueError(
                f"{spellings[name]}={values[name]!r} and {spelling}={value!r} set the same "
                "parameter. Keep one."
            )
        values[name], spellings[name] = value, spelling
    _translate_old_spellings(values)
    return values


def lasting_params(params: Params) -> dict[str, Any]:
    """`canonical`, less what asks for trees to be revised, which holds for one fit alone."""
    passing = {"process_type", "refresh_leaf", *(["updater"] if params.revisions else [])}
    return {name: value for name, value in canonical(params).items() if name not in passing}


def _pairs(params: Any) -> list[tuple[str, Any]]:
    if params is None:
        return []
    try:
        pairs = [(k, v) for k, v in (params.items() if isinstance(params, Mapping) else params)]
    except (TypeError, ValueError):
        raise TypeError(
            f"params must be a dict or a list of (name, value) pairs, not {type(params).__name__}."
        ) from None
    return [(str(name), value) for name, value in pairs]


def _advice(name: str, value: Any) -> str:
    """Another library's name, or a slip of one, comes before a guess by spelling at one of ours."""
    word, ours = name.lower()[:100], [*_READERS, *ALIASES]
    nearest = difflib.get_close_matches(word, [*ours, *_ELSEWHERE, *PARAMETERS], n=1, cutoff=0.85)
    if not nearest or nearest[0] in ours:
        return read.suggest(word, ours, 0.7).strip() or "docs/parameters.md lists them all."
    [meant] = nearest
    advice = _ELSEWHERE.get(meant) or str(parameter_advice(meant, value))
    return advice if meant == name else f"It is close to {meant!r}. {advice}"


def _translate_old_spellings(values: dict[str, Any]) -> None:
    """Turn `updater`, `gpu_hist` and `gpu_id` into `tree_method` and `device`."""
    updater = str(values.get("updater", "")).removesuffix(",prune")
    if updater in _TREE_UPDATERS:
        values["tree_method"] = _TREE_UPDATERS[updater]
        del values["updater"]
    elif updater == "gpu_coord_descent":
        values["updater"] = "coord_descent"
        values.setdefault("device", "cuda")

    gpu_id = values.pop("gpu_id", None)
    if gpu_id is not None and (index := read.integer(-1)("gpu_id", gpu_id)) >= 0:
        if values.get("device", "cuda") not in ("auto", "cuda", "gpu", f"cuda:{index}"):
            raise ValueError(
                f"gpu_id={index} contradicts device={values['device']!r}. Keep only device."
            )
        values["device"] = f"cuda:{index}"
    if values.get("tree_method") == "gpu_hist":
        values.setdefault("device", "cuda")
    if values.get("tree_method") in ("gpu_hist", "auto"):
        values["tree_method"] = "hist"
    if values.get("objective") == "reg:linear":
        values["objective"] = "reg:squarederror"


def _defaults(given: dict[str, Any]) -> dict[str, Any]:
    """The defaults that depend on other parameters, or on `set_config`."""
    defaults = dict(_BOOSTER_DEFAULTS.get(given.get("booster", ""), {}))
    defaults["verbosity"] = get_config()["verbosity"]
    if given.get("booster") == "adaboost":
        multiclass = given.get("num_class", 0) > 1
        defaults["objective"] = "multi:softprob" if multiclass else "binary:exponential"
    elif given.get("num_class", 0) > 1:
        defaults["objective"] = "multi:softmax"
    if given.get("objective") == "count:poisson":
        defaults["max_delta_step"] = 0.7
    is_extreme = given.get("aft_loss_distribution") == "extreme"
    if given.get("objective") == "reg:gamma" or (
        given.get("objective") == "survival:aft" and is_extreme
    ):
        defaults["max_delta_step"] = 4.0  # Their curvature vanishes above a small label.
    if given.get("lambdarank_pair_method") == "mean":
        defaults["lambdarank_num_pair_per_sample"] = 1
    return defaults


def _check_together(params: Params) -> None:
    if params.drops_trees and params.booster not in ("gbtree", "dart"):
        raise ValueError(
            f"rate_drop and one_drop need booster='dart' or 'gbtree', not {params.booster!r}."
        )
    if params.booster == "gblinear" and (
        params.interaction_constraints
        or any(c[1] if isinstance(c, tuple) else c for c in params.monotone_constraints)
    ):
        raise ValueError(
            "booster='gblinear' cannot keep monotone_constraints or interaction_constraints. "
            "Remove them, or use trees."
        )
    is_vector = params.multi_strategy == "multi_output_tree"
    if is_vector and params.booster in ("gblinear", "adaboost"):
        raise ValueError(
            f"multi_strategy='multi_output_tree' does not apply to booster={params.booster!r}, "
            "which fits no vectors to leaves. Leave it out, or use booster='gbtree'."
        )
    if params.sketch_size and not is_vector:
        raise ValueError(
            "sketch_size needs multi_strategy='multi_output_tree'. Set that, or sketch_size=0."
        )
    if params.random_thresholds and params.tree_method == "exact":
        raise ValueError(
            "random_thresholds draws among the edges of bins, and tree_method='exact' has none. "
            "Leave one of them out."
        )
    if params.grow_policy == "symmetric":
        _check_symmetric(params)
    if params.booster == "adaboost" and params.num_parallel_tree > 1:
        raise ValueError("booster='adaboost' fits one tree a round. Leave num_parallel_tree out.")
    if params.booster == "adaboost" and params.eta == 0:
        raise ValueError("booster='adaboost' needs eta above 0, since eta scales each vote.")


def _check_symmetric(params: Params) -> None:
    if not 1 <= params.max_depth <= MOST_SYMMETRIC_DEPTH:
        raise ValueError(
            f"grow_policy='symmetric' needs max_depth from 1 to {MOST_SYMMETRIC_DEPTH}, not "
            f"{params.max_depth}."
        )
    conflicts = {
        "max_leaves": params.max_leaves > 0,
        "tree_method='exact'": params.tree_method == "exact",
        "multi_strategy='multi_output_tree'": params.multi_strategy == "multi_output_tree",
    }
    for name in (name for name, is_set in conflicts.items() if is_set):
        raise ValueError(f"grow_policy='symmetric' cannot be used with {name}. Leave one out.")
