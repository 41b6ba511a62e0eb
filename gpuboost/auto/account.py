"""What an automatic fit tells its user: its progress, and then what it chose and left out."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.boosting.features import is_nearly_distinct
from gpuboost.data.inputs.table import listed
from gpuboost.monitoring import PROGRESS_DELAY

if TYPE_CHECKING:
    from gpuboost.auto.search import Result, Search
    from gpuboost.model.model import Model
    from gpuboost.params import Params


class Progress:
    """A `Report` that draws a bar on standard error, in a terminal or a notebook."""

    def __init__(self, is_wanted: bool) -> None:
        from tqdm import tqdm

        is_watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self.bar = tqdm(
            total=1.0,
            leave=False,
            delay=PROGRESS_DELAY,
            miniters=0,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}{postfix}",
            disable=not (is_wanted and is_watched),
        )

    def __call__(self, stage: str, share: float) -> None:
        self.bar.set_postfix_str(stage, refresh=False)
        self.bar.update(share - self.bar.n)


def describe(
    search: Search, result: Result, ignored: Mapping[str, list[str]], is_interrupted: bool
) -> str:
    """`ignored` is from `ignored_columns`."""
    metric, schema = search.validation.metric, result.model.schema
    lines = [
        f"{metric} {result.metrics[metric]:.5g} {_method(search)}; "
        f"a constant scores {search.constant_metrics[metric]:.5g}."
    ]
    if is_interrupted:
        lines.append("The fit was interrupted, so this is the best model so far.")
    trust = sum(part.weight for part in result.parts)
    for part in sorted(result.parts, key=lambda part: -part.weight):
        rounds = part.forests[0].n_rounds
        lines.append(f"{part.weight:5.0%}  {rounds:,} rounds of {_kind(part.params)}")
    if trust < 0.995:
        reason = "the trees' gain may be chance" if trust else "no tree did clearly better"
        lines.append(f"{1 - trust:5.0%}  the constant, since {reason}")
    if left_out := len(search.candidates) - len(result.parts):
        lines.append(f"Tried and left out: {left_out} of {len(search.candidates)} kinds of tree.")
    if dates := [schema.name(date.column) for date in schema.calendar]:
        lines.append(f"Dates with calendar parts: {listed(dates)}.")
    for reason, names in ignored.items():
        lines.append(f"Ignored, {reason}: {listed(names)}.")
    return "\n".join(lines)


def ignored_columns(search: Search, model: Model, roles: Mapping[int, str]) -> dict[str, list[str]]:
    """The names of the columns that no tree reads, by the reason.

    `roles` says what those are that were kept from the trees on purpose.
    """
    schema, by_reason = model.schema, dict[str, list[str]]()
    levels = search.task.dataset.census().levels
    for column in np.setdiff1d(np.arange(schema.n_columns), model.used_features()).tolist():
        reason = "since no tree needs them"
        if column in roles:
            reason = f"except as the {roles[column]}"
        elif column in schema.empty:
            reason = "since they are empty"
        elif column in schema.rare and is_nearly_distinct(levels[column], None):
            reason = "since nearly every value is distinct"
        by_reason.setdefault(reason, []).append(schema.name(column))
    return by_reason


def _method(search: Search) -> str:
    folds, n_held = search.folds, len(search.validation.rows)
    groups = "" if folds.groups is None else ", with groups kept whole"
    if folds.by_time:
        return f"on the latest {n_held:,} rows, each predicted from earlier ones{groups}"
    if n_held < len(folds.held):
        return f"on {n_held:,} held-out rows{groups}"
    return f"by {len(folds.learns)}-fold cross-validation{groups}"


def _kind(params: Params) -> str:
    size = f"{params.max_leaves} leaves" if params.max_leaves else f"depth {params.max_depth}"
    traits = {
        "symmetric": params.grow_policy == "symmetric",
        "vector leaves": params.multi_strategy == "multi_output_tree",
        "random thresholds": params.random_thresholds > 0,
    }
    words = [size, *(word for word, has in traits.items() if has), f"eta {params.eta:.2g}"]
    return ", ".join(words)
