"""The command that scores a saved model on labelled rows: evaluate."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost import inference
from gpuboost.cli.applying import open_model, unused_columns
from gpuboost.cli.examples import Examples
from gpuboost.cli.inputs import ROLES, LibsvmInput, TableInput, file_options
from gpuboost.cli.output import as_json, note, open_output, write_rows
from gpuboost.cli.task import Task, stored_dict, stored_task
from gpuboost.data.offsets import Offset
from gpuboost.data.reading.header import fold
from gpuboost.data.reading.sheet import FileOptions, Sheet, file_format
from gpuboost.data.reading.wording import listed
from gpuboost.metrics import check_name
from gpuboost.model.model import Model
from gpuboost.params import canonical, parse_params


def evaluate(args: Namespace, stack: contextlib.ExitStack) -> None:
    booster, classes = open_model(args)
    model = booster._model
    names = [name.strip() for names in args.metric for name in names.split(",")]
    for name in names:  # Mistakes show before a large file is read.
        check_name(name)
    task = _task(args, model, classes)
    options = file_options(args, model.attributes)
    source = _open(args, model, options, stack)
    target = source.target("classification" if task.classes else "regression")
    examples = Examples(source, target, task, model.objective)
    data = examples.dataset(examples.rows, options, model.missing).grouped_by_query()
    names = names or _default_metrics(model, task, data.get_label())
    params = parse_params(canonical(booster._params) | {"eval_metric": names})
    scores = inference.evaluate(model, params, data)

    weighted = f", weighted by {args.weight!r}" if args.weight else ""
    queries = f" in {len(data.get_group()):,} queries" if source.has_queries else ""
    note(f"Scored {data.num_row():,} rows{queries} against {target.name!r}{weighted}.")
    if args.json:
        with open_output(args.output) as out:
            print(as_json(scores), file=out)
    else:
        write_rows(["metric", "value"], scores.items(), args.output, use_json=False)


def _task(args: Namespace, model: Model, classes: list[Any] | None) -> Task:
    objective = model.objective
    has_several_targets = model.n_outputs > 1 and not classes and objective.kind.link != "sorted"
    if has_several_targets or objective.name == "survival:aft":
        needs = f"{model.n_outputs} targets" if has_several_targets else "two bounds"
        raise ValueError(
            f"{args.model} needs {needs} for each row, and evaluate reads one column; use "
            "Booster.eval in Python"
        )
    task = stored_task(objective.name, model.attributes)
    if task.classes is None and classes is not None:  # Its labels are numbers, from 0.
        return Task("multiclass", classes) if model.n_outputs > 1 else Task("binary")
    return task


def _open(
    args: Namespace, model: Model, options: FileOptions, stack: contextlib.ExitStack
) -> TableInput | LibsvmInput:
    """The file. Roles that no flag gives are put into `args` from what the model knows."""
    schema, offset = model.schema, Offset.stored(model.attributes, model.schema)
    if file_format(args.file, options) == "libsvm":
        return LibsvmInput(args.file, args, options, schema, offset)
    roles = stored_dict(model.attributes, ROLES)
    target, features = args.target or roles.get("target"), schema.feature_names or ()
    sheet = Sheet(args.file, options, [*filter(None, [target]), *features], stack)
    present = set(map(fold, sheet.names)).difference(map(fold, args.drop))
    for flag in ("weight", "qid"):
        if getattr(args, flag) or flag not in roles:
            continue
        if fold(roles[flag]) in present:
            setattr(args, flag, roles[flag])
        else:
            note(f"Training had --{flag} {roles[flag]!r}, which is not used here.")
    if target and not args.target:
        sheet.find(target, "the target in training; --target names another")
    args.target = target or _only_other_column(args, sheet, features)
    return TableInput(sheet, args, schema, unused_columns(model), offset)


def _only_other_column(args: Namespace, sheet: Sheet, features: Sequence[str]) -> str:
    """The target of a model that does not name one."""
    roles = args.weight, args.qid, args.offset, args.exposure
    taken = set(map(fold, [*features, *args.drop, *filter(None, roles)]))
    others = [name for name in sheet.names if name and fold(name) not in taken]
    if not others:
        raise ValueError(f"{sheet.path} has only the model's features, and no true values")
    if len(others) > 1 or not features:
        raise ValueError(
            f"{args.model} does not say what it predicts; name that column with --target. It may "
            f"be one of {listed(others)}"
        )
    note(f"The target is taken to be {others[0]!r}, the only column that is not a feature.")
    return others[0]


def _default_metrics(model: Model, task: Task, labels: Any) -> list[str]:
    """The objective's own metric first, and then those that people usually ask for."""
    objective = model.objective
    if task.name == "ranking":
        usual = ["ndcg@10"]
    elif task.classes and model.n_outputs > 1:
        usual = ["mlogloss", "merror"]
    elif task.name != "regression":
        has_both_classes = np.array_equal(np.unique(labels), [0, 1])
        is_own_log_odds = objective.name == "user" and objective.kind.link == "identity"
        usual = ["error@0" if is_own_log_odds else "error"]
        usual += ["auc"] if has_both_classes and objective.kind.link != "step" else []
    else:
        usual = [] if model.n_outputs > 1 or objective.name == "survival:cox" else ["rmse", "mae"]
    own = [] if objective.name == "user" else [objective.default_metric]  # A file keeps no loss.
    return list(dict.fromkeys([*own, *usual]))
