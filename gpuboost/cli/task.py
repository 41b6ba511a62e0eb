"""What is to be learned from a target column, and the class labels as the file had them."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.cli.output import note, warn_of_twins
from gpuboost.data.inputs.columns import Coded, Column
from gpuboost.data.reading.header import meaning
from gpuboost.data.reading.wording import listed
from gpuboost.model.classes import ATTRIBUTE as CLASSES
from gpuboost.model.model import Model

MAX_INFERRED_CLASSES = 20
MAX_CLASSES = 1000


class Target(NamedTuple):
    name: str
    column: Column
    spellings: Callable[[], Mapping[float, str]] = dict  # How the file writes each number.

    @property
    def present(self) -> NDArray[np.bool_]:
        return self.column.codes >= 0 if isinstance(self.column, Coded) else ~np.isnan(self.column)


@dataclass(frozen=True)
class Task:
    name: str  # "regression", "binary", "multiclass" or "ranking"
    classes: list[Any] | None = None

    def params(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given parameters, with this task's objective and metrics where they name none."""
        is_multiclass = self.name == "multiclass" or str(given.get("objective"))[:6] == "multi:"
        defaults: dict[str, Any] = {}
        if self.classes and is_multiclass:
            if str(given.get("num_class", len(self.classes))) != str(len(self.classes)):
                raise ValueError(
                    f"num_class is {given['num_class']}, but the target has {len(self.classes)} "
                    "classes; leave it out"
                )
            defaults = {"objective": "multi:softprob", "num_class": len(self.classes)}
            defaults["eval_metric"] = ["merror", "mlogloss"]
        elif self.classes:
            defaults = {"objective": "binary:logistic", "eval_metric": ["error", "logloss"]}
        elif self.name == "ranking":
            defaults = {"objective": "rank:ndcg"}
        if "objective" in given or given.get("booster") == "adaboost":
            defaults = {key: value for key, value in defaults.items() if key == "num_class"}
        return defaults | dict(given)

    def labels(self, target: Target) -> NDArray[np.float64]:
        """The target as the library's labels. A missing one is NaN."""
        if self.classes is None:
            return np.asarray(target.column, np.float64)
        coded = _coded(target)
        codes, levels = coded.codes, coded.levels
        by_text = {str(label): code for code, label in enumerate(self.classes)}
        by_meaning = {meaning(label): code for code, label in enumerate(self.classes)}
        found = [by_text.get(str(level), by_meaning.get(meaning(level))) for level in levels]
        if None in found:
            raise ValueError(
                f"{target.name!r} holds the class {levels[found.index(None)]!r}, which training "
                f"does not have. The classes are {listed(self.classes)}"
            )
        return np.array([*found, np.nan], np.float64)[codes]


def asked_task(flag: str | None, params: Mapping[str, Any], has_queries: bool) -> str | None:
    """ "classification", "regression" or "ranking", if the user's options settle it."""
    implied = None
    if objective := params.get("objective"):
        families = {"binary": "classification", "multi": "classification", "rank": "ranking"}
        implied = families.get(str(objective).partition(":")[0], "regression")
    elif params.get("booster") == "adaboost":
        implied = "classification"
    if flag and implied and flag != implied:
        raise ValueError(f"--task is {flag}, but the parameters ask for {implied}; keep one")
    return flag or implied or ("ranking" if has_queries else None)


def choose_task(target: Target, asked: str | None, params: Mapping[str, Any]) -> Task:
    """The task, which is also stated on standard error."""
    if asked in ("regression", "ranking"):
        note(f"Task: {asked} on {target.name!r}.")
        return Task(asked)
    hint = ""
    if asked is None and not isinstance(target.column, Coded):
        numbers = target.column[target.present]
        distinct = np.unique(numbers)
        few = len(distinct) <= min(MAX_INFERRED_CLASSES, len(numbers) // 2)
        if len(distinct) != 2 and not (few and len(distinct) > 2 and (distinct % 1 == 0).all()):
            note(
                f"Task: regression, since {target.name!r} holds {len(distinct):,} distinct "
                "numbers. --task classification changes that."
            )
            return Task("regression")
        hint = " --task regression changes that." if len(distinct) > 2 else ""
    classes = list(_coded(target).levels)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(
            f"{target.name!r} has {len(classes):,} distinct value(s) ({listed(classes, 3)}), but "
            f"classification takes 2 to {MAX_CLASSES:,}; check --target and --task"
        )
    if len(classes) > 2 and str(params.get("objective")).startswith("binary:"):
        raise ValueError(
            f"{params['objective']} needs 2 classes, but {target.name!r} has {len(classes)}: "
            f"{listed(classes)}; use multi:softprob"
        )
    task = Task("binary" if len(classes) == 2 else "multiclass", classes)
    note(f"Task: {task.name} classification of {target.name!r} into {listed(classes)}.{hint}")
    warn_of_twins(target.name, classes)
    return task


def stored_task(objective: str, attributes: Mapping[str, str]) -> Task:
    """The task of a saved model."""
    if CLASSES not in attributes:
        return Task("ranking" if objective.startswith("rank:") else "regression")
    classes = stored_list(attributes, CLASSES)
    return Task("binary" if len(classes) == 2 else "multiclass", classes)


def class_labels(model: Model) -> list[Any] | None:
    """A classifier's labels: those that it stores, or else their numbers from 0."""
    name = model.objective.name
    classes = stored_task(name, model.attributes).classes
    is_binary = name.startswith("binary:") and model.n_outputs == 1
    if classes is None and (is_binary or name.startswith("multi:")):
        return list(range(max(2, model.n_outputs)))
    return classes


def stored_list(attributes: Mapping[str, str], name: str) -> list[Any]:
    with contextlib.suppress(ValueError, RecursionError):
        items = json.loads(attributes.get(name, "[]"))
        if isinstance(items, list) and all(isinstance(item, str | int | float) for item in items):
            return items
    raise ValueError(f"the model's attribute {name!r} is not a JSON list of strings or numbers")


def stored_dict(attributes: Mapping[str, str], name: str) -> dict[str, str]:
    with contextlib.suppress(ValueError, RecursionError):
        items = json.loads(attributes.get(name, "{}"))
        if isinstance(items, dict) and all(isinstance(item, str) for item in items.values()):
            return items
    raise ValueError(f"the model's attribute {name!r} is not a JSON object of strings")


def _coded(target: Target) -> Coded:
    if isinstance(target.column, Coded):
        return target.column
    distinct, codes = np.unique(target.column, return_inverse=True)
    spellings = target.spellings()
    levels = [_label(n, spellings.get(n)) for n in distinct[~np.isnan(distinct)].tolist()]
    return Coded(np.where(target.present, codes, -1), levels)


def _label(number: float, spelling: str | None) -> str | int | float:
    """A number if that prints as the file has it, and otherwise the text: "007" or "TRUE"."""
    plain = int(number) if number.is_integer() else number
    if spelling in (None, str(plain)):
        return plain
    return number if spelling == str(number) else str(spelling)
