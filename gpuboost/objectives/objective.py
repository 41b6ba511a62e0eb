"""The table of objectives, and what a model needs to know of one."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuboost.layout import Array, Targets
from gpuboost.objectives import aft, cox, links, losses, ranking, robust, softmax, user
from gpuboost.objectives.problem import Problem
from gpuboost.objectives.tracing import Traced
from gpuboost.param_values import suggest
from gpuboost.params import Params, parse_params

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

USER = "user"
MAX_OUTPUTS = 65_536


class Kind(NamedTuple):
    problem: type[Problem]
    link: str
    metric: str
    settings: tuple[str, ...] = ()  # The parameters that a model file keeps.


_BALANCE = ("scale_pos_weight",)
_LAMBDARANK = (
    "lambdarank_pair_method",
    "lambdarank_num_pair_per_sample",
    "lambdarank_normalization",
    "lambdarank_score_normalization",
    "lambdarank_unbiased",
    "lambdarank_bias_norm",
    "ndcg_exp_gain",
)

_KINDS = {
    "reg:squarederror": Kind(losses.Squared, "identity", "rmse", _BALANCE),
    "reg:squaredlogerror": Kind(losses.SquaredLog, "identity", "rmsle"),
    "reg:pseudohubererror": Kind(robust.PseudoHuber, "identity", "mphe", ("huber_slope",)),
    "reg:huber": Kind(robust.Huber, "identity", "huber", ("huber_slope", "huber_alpha")),
    "reg:absoluteerror": Kind(robust.Absolute, "identity", "mae"),
    "reg:quantileerror": Kind(robust.Quantile, "sorted", "quantile", ("quantile_alpha",)),
    "reg:expectileerror": Kind(losses.Expectile, "sorted", "expectile", ("expectile_alpha",)),
    "reg:gamma": Kind(losses.Gamma, "log", "gamma-deviance", _BALANCE),
    "reg:tweedie": Kind(
        losses.Tweedie, "log", "tweedie-nloglik@{power:g}", ("tweedie_variance_power",)
    ),
    "count:poisson": Kind(losses.Poisson, "log", "poisson-nloglik", ("max_delta_step",)),
    "reg:logistic": Kind(losses.Logistic, "logit", "rmse", _BALANCE),
    "binary:logistic": Kind(losses.Logistic, "logit", "logloss", _BALANCE),
    "binary:logitraw": Kind(losses.Logistic, "identity", "logloss", _BALANCE),
    "binary:hinge": Kind(losses.Hinge, "step", "error", _BALANCE),
    "binary:exponential": Kind(losses.Exponential, "half_logit", "logloss", _BALANCE),
    "multi:softmax": Kind(softmax.Softmax, "argmax", "mlogloss"),
    "multi:softprob": Kind(softmax.Softmax, "softmax", "mlogloss"),
    "rank:ndcg": Kind(ranking.Ndcg, "identity", "ndcg{top}", _LAMBDARANK),
    "rank:map": Kind(ranking.AveragePrecision, "identity", "map{top}", _LAMBDARANK),
    "rank:pairwise": Kind(ranking.Pairwise, "identity", "ndcg{top}", _LAMBDARANK),
    "survival:cox": Kind(cox.Cox, "log", "cox-nloglik"),
    "survival:aft": Kind(
        aft.AcceleratedFailure,
        "log",
        "aft-nloglik",
        ("aft_loss_distribution", "aft_loss_distribution_scale"),
    ),
}
NAMES = tuple(_KINDS)

_LEVELS = {"reg:quantileerror": "quantile_alpha", "reg:expectileerror": "expectile_alpha"}

_LOG_LINKS = ("log", "logit", "half_logit", "softmax", "argmax")

# How some of XGBoost's models predict: quantiles that may cross, and expectiles as positive gaps.
_IMPORTED_LINKS = {"reg:quantileerror": "identity", "reg:expectileerror": "gaps"}


@dataclass(frozen=True)
class Objective:
    """A loss and its settings, apart from any data. Margins are float64 (n_outputs, n_rows)."""

    name: str  # One of NAMES, or "user" for a `gb.loss`.
    n_outputs: int
    kind: Kind
    params: Params
    traced: Traced | None = None  # A `gb.loss`, unless the model came from a file.

    @property
    def config(self) -> dict[str, Any]:
        """Plain JSON values: `name`, `n_outputs`, and settings under their parameters' names."""
        config: dict[str, Any] = {"name": self.name, "n_outputs": self.n_outputs}
        for setting in self.kind.settings:
            value = getattr(self.params, setting)
            config[setting] = list(value) if isinstance(value, tuple) else value
        is_usual = self.name != USER and self.kind.link == _KINDS[self.name].link
        return config if is_usual else config | {"link": self.kind.link}

    @property
    def default_metric(self) -> str:
        params = self.params
        if self.traced is not None:
            return str(params.objective._name)
        truncated = params.lambdarank_pair_method == "topk"
        top = f"@{params.lambdarank_num_pair_per_sample}" if truncated else ""
        return self.kind.metric.format(power=params.tweedie_variance_power, top=top)

    @property
    def levels(self) -> tuple[float, ...]:
        """The quantile or expectile levels, if the loss has any."""
        return getattr(self.params, _LEVELS[self.name]) if self.name in _LEVELS else ()

    @property
    def scales_positives(self) -> bool:
        """Whether `scale_pos_weight` applies."""
        return "scale_pos_weight" in self.kind.settings

    @property
    def refits_leaves(self) -> bool:
        """Whether the hessians say too little, so that every booster needs `leaf_steps`."""
        return self.kind.problem.refits_leaves if self.traced is None else self.traced.is_flat

    @property
    def has_log_margins(self) -> bool:
        """Whether margins are logarithms, of odds or of a mean, so that a step of 4 is long."""
        if self.kind.link in _LOG_LINKS or self.name.startswith(("rank:", "binary:logitraw")):
            return True
        return self.traced is not None and user.falls_for_ever(self.traced)

    @property
    def loss_value(self) -> Callable[[float, float], float] | None:
        """A `gb.loss` as a portable function of (label, margin)."""
        return None if self.traced is None else user.compiled(self.traced.value)

    def predictions(
        self,
        backend: Backend,
        margins: Array,
        out: Array | None = None,
        *,
        probabilities: bool = False,
    ) -> Array:
        """(n_outputs or 1, n_rows) on the response scale: `margins` itself if they are the same.

        With `probabilities`, multi:softmax gives each class's, as multi:softprob does.
        """
        link = "softmax" if probabilities and self.kind.link == "argmax" else self.kind.link
        return links.predict(backend, link, self.levels, margins, out)

    def predict_row(
        self, margins: NDArray[np.float64], *, probabilities: bool = False
    ) -> NDArray[np.float64]:
        """`predictions` for one row on the host, whose margins are (n_outputs,)."""
        link = "softmax" if probabilities and self.kind.link == "argmax" else self.kind.link
        return links.predict_row(link, self.levels, margins)

    def margin_of(self, base_score: ArrayLike) -> NDArray[np.float64]:
        """The (n_outputs,) margins of one `base_score`, or of one for each output."""
        scores = np.asarray(base_score, np.float64).reshape(-1)
        if len(scores) not in (1, self.n_outputs):
            raise ValueError(
                f"base_score has {len(scores)} values, but the model has {self.n_outputs} "
                "output(s). Give one value, or one for each output."
            )
        margins = [links.margin_of(self.kind.link, score, self.name) for score in scores.tolist()]
        return np.broadcast_to(margins, self.n_outputs).astype(np.float64)

    def score_of(self, margins: NDArray[np.float64]) -> NDArray[np.float64]:
        """The inverse of `margin_of`."""
        if self.kind.link in links.INVERTIBLE:
            return links.predict_row(self.kind.link, (), margins)
        return margins.copy()

    def check_labels(self, backend: Backend, targets: Targets) -> None:
        """Raise ValueError, naming the first bad row, unless the labels suit the loss."""
        self.kind.problem.check(self, backend, targets)

    def bind(self, backend: Backend, targets: Targets) -> Problem:
        """The loss on these rows, once their labels are checked."""
        if self.kind.link == "gaps" and self.n_outputs > 1:
            raise ValueError(
                "XGBoost's models of several expectiles can predict here, but not train further."
            )
        self.check_labels(backend, targets)
        return self.kind.problem(self, backend, targets)


def make_objective(params: Params, n_targets: int = 1) -> Objective:
    """The objective that `params` asks for, on labels with `n_targets` columns."""
    name, kind = _look_up(params.objective)
    n_outputs = params.num_class if params.num_class > 1 else n_targets
    if name.startswith("multi:") and params.num_class < 1:
        raise ValueError(f"objective={name!r} needs num_class, the number of classes.")
    if name in _LEVELS:
        n_levels = len(getattr(params, _LEVELS[name]))
        if n_levels == 0:
            raise ValueError(
                f"objective={name!r} needs {_LEVELS[name]}: a level between 0 and 1, or a list."
            )
        n_outputs = n_levels if n_levels > 1 else n_outputs
    if n_outputs > MAX_OUTPUTS:
        raise ValueError(
            f"num_class or the label asks for {n_outputs:,} outputs; the limit is {MAX_OUTPUTS:,}."
        )
    traced = params.objective._trace() if name == USER else None
    return Objective(name, n_outputs, kind, params, traced)


def from_config(config: Mapping[str, Any]) -> Objective:
    """The objective whose `config` this is. Absent settings take their defaults.

    Anything wrong with it raises ValueError.
    """
    settings = dict(config)
    name, n_outputs = settings.pop("name", None), settings.pop("n_outputs", 1)
    if type(n_outputs) is not int or not 1 <= n_outputs <= MAX_OUTPUTS:
        raise ValueError(
            f"n_outputs must be from 1 to {MAX_OUTPUTS:,}, not {reprlib.repr(n_outputs)}."
        )
    link = settings.pop("link", None)
    kind = _user_kind(link) if name == USER else _look_up(name)[1]
    if link is not None and name != USER:
        if link != _IMPORTED_LINKS.get(name):
            raise ValueError(f"objective {name!r} cannot have the link {reprlib.repr(link)}.")
        kind = kind._replace(link=link)
    unknown = [setting for setting in settings if setting not in kind.settings]
    if unknown:
        raise ValueError(f"objective {name!r} has no setting {reprlib.repr(unknown[0])}.")
    if name == USER:
        return Objective(USER, n_outputs, kind, parse_params(settings))
    n_classes = n_outputs if name.startswith("multi:") else 0
    params = parse_params(settings | {"objective": name, "num_class": n_classes})
    objective = make_objective(params, n_outputs)
    if objective.n_outputs != n_outputs:
        raise ValueError(f"n_outputs is {n_outputs}, but there are {objective.n_outputs} levels.")
    return replace(objective, kind=kind)


def _look_up(objective: str | Callable[..., Any] | None) -> tuple[str, Kind]:
    if isinstance(objective, user.Loss):
        return USER, _user_kind(objective._link)
    if isinstance(objective, str) and objective in _KINDS:
        return objective, _KINDS[objective]
    if callable(objective):
        raise ValueError(
            "objective is a plain function. Mark a loss f(y, margin) with @gb.loss, or pass a "
            "function that returns gradients and hessians to train() as obj=."
        )
    if objective == USER:
        raise ValueError(user.NOT_SAVED)
    hint = suggest(str(objective), NAMES) or f" Choose from {', '.join(NAMES)}."
    raise ValueError(f"Unknown objective {reprlib.repr(objective)}.{hint}")


def _user_kind(link: Any) -> Kind:
    user.check_link(link)
    return Kind(user.UserProblem, link, "logloss" if link == "logit" else "rmse", _BALANCE)
