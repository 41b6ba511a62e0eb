"""The commands that learn: train and cv."""

from __future__ import annotations

import contextlib
import json
import sys
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gpuboost as gb
from gpuboost.auto.fit import AutoFit, read_params
from gpuboost.backends import select_backend
from gpuboost.cli.examples import Examples
from gpuboost.cli.inputs import file_options, offset_flag, open_input
from gpuboost.cli.output import as_json, note, write_rows
from gpuboost.cli.task import Task, asked_task, choose_task, stored_task
from gpuboost.data.offsets import Offset
from gpuboost.metrics import check_name
from gpuboost.model.classes import ATTRIBUTE as CLASSES
from gpuboost.objectives import make_objective
from gpuboost.other_libraries import PARAMETERS
from gpuboost.params import canonical, parse_params

ROUNDS = 100
ROUNDS_WITH_EARLY_STOPPING = 1000
PATIENCE = 20
_OWN_FLAGS = {
    **dict.fromkeys(("n_estimators", "num_round", "num_boost_round"), "--rounds"),
    "early_stopping_rounds": "--early-stopping",
    "validation_fraction": "--validation-fraction",
    "categorical_features": "--categorical",
    "missing": "--missing",
    "xgb_model": "--resume",
    "effort": "--auto --effort",
}
_AUTO_COLUMNS = ("groups", "time", "offset", "exposure")
_NOT_WITH_AUTO = {
    "it chooses the rounds itself": ("rounds", "early_stopping", "log_every", "resume"),
    "it holds rows out itself; see --groups and --time": ("validation", "validation_fraction"),
    "it needs the rows in memory": ("paged",),
    "it does not rank; see --groups": ("qid",),
}


class _Job:
    """What train and cv share: checked parameters, the task and the labelled rows."""

    def __init__(self, args: Namespace, stack: contextlib.ExitStack, start: Any = None) -> None:
        self._args, self._stack = args, stack
        given = _given_params(args)
        model = None if start is None else start._model
        checked = parse_params(given)  # Mistakes show before a large file is read.
        for name in checked.eval_metric:
            check_name(name)
        self.seed, self.device = checked.seed, select_backend(checked.device, checked.nthread).name
        self.options = file_options(args, model.attributes if model else None)
        schema = model.schema if model else None
        offset = Offset.stored(model.attributes, model.schema) if model else None
        if offset is not None and offset_flag(args) not in (None, offset.kind):
            raise ValueError(f"{args.resume} was trained with --{offset.kind}; keep to that")
        source = open_input(args.file, args, self.options, schema, stack, offset=offset)
        self.source = source
        if model is None:
            asked = asked_task(args.task, given, source.has_queries)
            target = source.target(asked)
            self.task: Task = choose_task(target, asked, given)
            self.params = self.task.params(given)
            self._objective = make_objective(parse_params(self.params), 1)
        else:
            self.task = stored_task(model.objective.name, model.attributes)
            target = source.target("classification" if self.task.classes else "regression")
            self.params, self._objective = given, model.objective
        self.examples = Examples(source, target, self.task, self._objective)
        remembered = {CLASSES: self.task.classes} | source.remembered()
        self._attributes = {name: json.dumps(v) for name, v in remembered.items() if v}
        if source.offset is not None:
            self._attributes |= source.offset.attributes
        if offset is not None:  # The rows bring their offsets, and `save` names the column again.
            start.set_attr(**dict.fromkeys(offset.attributes))

    def validation_file(self, path: str) -> Any:
        options, schema = file_options(self._args, self._attributes), self.source.learned_schema()
        offset = self.source.offset
        source = open_input(path, self._args, options, schema, self._stack, schema.empty, offset)
        target = source.target("classification" if self.task.classes else "regression")
        examples = Examples(source, target, self.task, self._objective)
        return examples.dataset(examples.rows, self.options)

    def save(self, booster: Any, path: str | Path) -> None:
        """Save the model with what `predict` needs to read files and name classes."""
        booster.set_attr(**self._attributes)
        booster.save_model(path)

    @contextlib.contextmanager
    def saving_if_interrupted(self, message: str) -> Iterator[None]:
        """`message` has a place for the file's name."""
        try:
            yield
        except KeyboardInterrupt as interrupt:
            finished = getattr(interrupt, "booster", None)
            if finished is not None and finished.num_boosted_rounds():
                path = Path(self._args.output).with_suffix(".interrupted.json")
                self.save(finished, path)
                note(message.format(path))
            raise

    def facts(self, booster: Any, n_rows: int) -> dict[str, Any]:
        """What train says of any model that it has saved."""
        return {
            "model": self._args.output,
            "task": self.task.name,
            "classes": self.task.classes,
            "objective": booster._model.objective.name,
            "device": self.device,
            "rows": n_rows,
            "features": booster.num_features(),
            "rounds": booster.num_boosted_rounds(),
        }


def train(args: Namespace, stack: contextlib.ExitStack) -> None:
    if args.auto:
        _train_automatically(args, stack)
        return
    for flag in ("effort", "groups", "time"):
        if getattr(args, flag):
            raise ValueError(f"--{flag} needs --auto")
    validates = bool(args.validation or args.validation_fraction)
    if args.early_stopping and not validates:
        raise ValueError("--early-stopping needs --validation-fraction or --validation")
    if args.validation and args.validation_fraction:
        raise ValueError("--validation and --validation-fraction exclude each other; keep one")
    patience = PATIENCE if validates and args.early_stopping is None else args.early_stopping
    start = gb.Booster(model_file=args.resume) if args.resume else None
    job = _Job(args, stack, start)
    rows, evals = job.examples.rows, []
    if args.validation_fraction:
        rows, held = job.examples.split(args.validation_fraction, job.seed)
        evals = [(job.examples.dataset(held, job.options), "validation")]
    elif args.validation:
        evals = [(job.validation_file(args.validation), "validation")]
    history: dict[str, Any] = {}
    with (
        job.saving_if_interrupted("The finished rounds are in {}; --resume continues from it."),
        contextlib.redirect_stdout(sys.stderr),
    ):
        booster = gb.train(
            job.params,
            job.examples.dataset(rows, job.options),
            args.rounds or (ROUNDS_WITH_EARLY_STOPPING if patience else ROUNDS),
            evals=evals,
            early_stopping_rounds=patience or None,
            evals_result=history,
            verbose_eval=args.log_every or False,
            xgb_model=start,
        )
    job.save(booster, args.output)

    trained, best = booster.num_boosted_rounds(), booster._model.best_iteration
    used = trained if best is None else best + 1
    scores = history.get("validation", {})
    result = job.facts(booster, len(rows)) | {
        "best_round": used,
        "validation_rows": evals[0][0].num_row() if evals else 0,
        "validation": {name: values[used - trained - 1] for name, values in scores.items()},
    }
    print(as_json(result) if args.json else _describe(result))


def _describe(result: dict[str, Any]) -> str:
    lines = ["Saved {model}: {rounds} rounds of {objective} on {rows:,} rows ({device})."]
    if scores := result["validation"]:
        lines.append("Held out {validation_rows:,} rows. At round {best_round}:")
    text = "\n".join(lines).format(**result)
    return text + "".join(f"\n  {name}: {value:.6g}" for name, value in scores.items())


def _train_automatically(args: Namespace, stack: contextlib.ExitStack) -> None:
    for reason, flags in _NOT_WITH_AUTO.items():
        for flag in flags:
            if getattr(args, flag):
                raise ValueError(f"--auto takes no --{flag.replace('_', '-')}, since {reason}")
    read_params(_given_params(args))  # Mistakes show before a large file is read.
    job = _Job(args, stack)
    columns: dict[str, Any] = {
        flag: job.source.feature_name(name, f"--{flag}")
        for flag in _AUTO_COLUMNS
        if (name := getattr(args, flag))
    }
    data = job.examples.dataset(job.examples.rows, job.options)
    is_regression = job.task.name == "regression"
    fit = AutoFit(
        job.params, data, args.effort or "default", is_regression=is_regression, **columns
    )
    with job.saving_if_interrupted("The best model so far is in {}."):
        outcome = fit.run()
    job.save(outcome.booster, args.output)

    result = job.facts(outcome.booster, data.num_row()) | {
        "validation": outcome.scores,
        "constant": outcome.constant_scores,
        "ignored": outcome.ignored,
        "summary": outcome.summary,
    }
    title = "Saved {model}: {objective} on {rows:,} rows ({device}).".format(**result)
    print(as_json(result) if args.json else f"{title}\n{textwrap.indent(outcome.summary, '  ')}")


def cross_validate(args: Namespace, stack: contextlib.ExitStack) -> None:
    job = _Job(args, stack)
    with contextlib.redirect_stdout(sys.stderr):
        history = gb.cv(
            job.params,
            job.examples.dataset(job.examples.rows, job.options),
            args.rounds or (ROUNDS_WITH_EARLY_STOPPING if args.early_stopping else ROUNDS),
            nfold=args.folds,
            stratified=job.task.classes is not None and not args.qid,
            early_stopping_rounds=args.early_stopping or None,
            as_pandas=False,
            verbose_eval=args.log_every or False,
            seed=job.seed,
        )
    rows = [(n, *map(float, row)) for n, row in enumerate(zip(*history.values(), strict=True), 1)]
    write_rows(["round", *history], rows, args.output, args.json)
    means = [name for name in history if name.startswith("test-") and name.endswith("-mean")]
    scores = [
        f"{name[5:-5]} {history[name][-1]:.6g} +- {history[name[:-4] + 'std'][-1]:.2g}"
        for name in means
    ]
    note(f"{args.folds} folds, round {len(rows)}: {', '.join(scores)}")


def _given_params(args: Namespace) -> dict[str, Any]:
    """The configuration's parameters, overridden by the flags."""
    flags = [(name, v) for name in ("device", "seed") if (v := getattr(args, name)) is not None]
    pairs = [(k, v.split(",") if k == "eval_metric" else v) for k, v in args.param] + flags
    for name, _ in [*args.config_params.items(), *pairs]:
        ours = PARAMETERS[name].name if name in PARAMETERS else name
        if ours in _OWN_FLAGS:
            raise ValueError(f"{name} is not a parameter here; use {_OWN_FLAGS[ours]}")
    return canonical(args.config_params) | canonical(pairs)
