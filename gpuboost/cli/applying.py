"""The commands that use a saved model: predict, explain and export."""

from __future__ import annotations

import contextlib
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuboost as gb
from gpuboost.cli.inputs import batch_bounds, file_options, offset_flag, open_input
from gpuboost.cli.output import as_json, note, write_rows
from gpuboost.cli.task import class_labels
from gpuboost.data.offsets import Offset
from gpuboost.files import write_atomically
from gpuboost.model.dump import joined, tree_table
from gpuboost.model.model import Model

_WITHOUT_PROBABILITIES = ("binary:logitraw", "binary:hinge", "multi:softmax")


def open_model(args: Namespace) -> tuple[gb.Booster, list[Any] | None]:
    """The model on its device, and its class labels if it has classes."""
    booster = gb.Booster(model_file=args.model)
    booster.set_param({"device": args.device or "auto"})
    classes = class_labels(booster._model)
    if classes is not None and len(classes) != max(2, booster._model.n_outputs):
        raise ValueError(f"{args.model} lists classes that do not match its outputs")
    return booster, classes


def unused_columns(model: Model) -> set[int]:
    """Those whose values cannot change a prediction, and so are not read."""
    return set(range(model.schema.n_columns)).difference(model.used_features()) | model.schema.empty


class _Scoring:
    """A model and a file, whose rows are scored a batch at a time."""

    def __init__(self, args: Namespace, stack: contextlib.ExitStack) -> None:
        self._args = args
        self.booster, self.classes = open_model(args)
        self.model = model = self.booster._model
        options, unused = file_options(args, model.attributes), unused_columns(model)
        offset = Offset.stored(model.attributes, model.schema)
        self.source = open_input(args.file, args, options, model.schema, stack, unused, offset)
        # A wrong name or offset shows before anything is written.
        self._base_margin = self.source.base_margin(model.objective, np.arange(self.source.n_rows))
        self.source.kept(args.keep, 0, 0)

    def batches(self, width: int, **how: Any) -> Iterator[tuple[list[list[Any]], NDArray[Any]]]:
        """The kept columns and the results of each batch. A row has `width` results."""
        source = self.source
        for start, stop in batch_bounds(source.n_rows, source.cells_per_row + 8 * width):
            data = gb.DMatrix(source.features(start, stop), missing=self.model.missing)
            if self._base_margin is not None:
                data.set_base_margin(self._base_margin[start:stop])
            yield source.kept(self._args.keep, start, stop), self.booster.predict(data, **how)

    def output_names(self) -> list[Any]:
        if self.classes and len(self.classes) == self.model.n_outputs:
            return self.classes
        return list(range(self.model.n_outputs))


def predict(args: Namespace, stack: contextlib.ExitStack) -> None:
    scoring = _Scoring(args, stack)
    objective, outputs = scoring.model.objective.name, scoring.output_names()
    classes = None if args.margin else scoring.classes
    if objective == "user" and scoring.model.objective.kind.link == "identity":
        objective = "binary:logitraw"  # A classifier's own loss predicts a log-odds.
    word = "margin" if args.margin else "prediction"
    if classes and objective not in _WITHOUT_PROBABILITIES:
        names = [word, *(f"probability_{label}" for label in classes)]
    elif len(outputs) == 1 or (objective == "multi:softmax" and not args.margin):
        names = [word]
    else:
        names = [f"{word}_{output}" for output in outputs]

    def rows() -> Iterator[tuple[Any, ...]]:
        for kept, values in scoring.batches(len(names), output_margin=args.margin):
            values = values.reshape(len(values), -1)
            columns = _with_labels(values, classes, objective) if classes else values.T.tolist()
            yield from zip(*kept, *columns, strict=True)

    write_rows([*args.keep, *names], rows(), args.output, args.json)


def _with_labels(values: NDArray[Any], classes: list[Any], objective: str) -> list[list[Any]]:
    labels = np.array(classes, object)
    if objective in _WITHOUT_PROBABILITIES:
        codes = values[:, 0] > 0 if objective == "binary:logitraw" else values[:, 0]
        return [labels[codes.astype(np.intp)].tolist()]
    if values.shape[1] == 1:
        values = np.hstack([1 - values, values])
    return [labels[values.argmax(axis=1)].tolist(), *values.T.tolist()]


def explain(args: Namespace, stack: contextlib.ExitStack) -> None:
    if args.file is None:
        if args.summary or args.keep:
            raise ValueError("--summary and --keep need a file of rows to explain")
        if kind := offset_flag(args):
            raise ValueError(f"--{kind} needs a file of rows to explain")
        _write_importance(args)
        return
    scoring = _Scoring(args, stack)
    features, outputs = scoring.model.feature_names, scoring.output_names()
    shape = (-1, len(outputs), len(features) + 1)
    batches = scoring.batches(shape[1] * shape[2], pred_contribs=True)
    if args.summary:
        totals: Any = sum(np.abs(values).reshape(shape).sum(axis=(0, 1)) for _, values in batches)
        means = zip(features, (totals[:-1] / scoring.source.n_rows).tolist(), strict=True)
        ranked = sorted(means, key=lambda pair: -pair[1])
        write_rows(["feature", "mean_absolute_shap"], ranked, args.output, args.json)
        return
    tags = [[output] for output in outputs] if len(outputs) > 1 else [[]]

    def rows() -> Iterator[list[Any]]:
        for kept, values in batches:
            for *cells, row in zip(*kept, values.reshape(shape).tolist(), strict=True):
                yield from ([*cells, *tag, *shap] for tag, shap in zip(tags, row, strict=True))

    kept_names = [f"({name})" if name in features else name for name in args.keep]
    names = [*kept_names, *["(output)"][: len(outputs) - 1], *features, "(bias)"]
    write_rows(names, rows(), args.output, args.json)


def _write_importance(args: Namespace) -> None:
    booster = gb.Booster(model_file=args.model)
    is_linear = booster._model.booster == "gblinear"
    kinds = ["weight"] if is_linear else ["total_gain", "gain", "weight", "cover"]
    scores = [booster.get_score(importance_type=kind) for kind in kinds]
    rows = [[name, *(score[name] for score in scores)] for name in scores[0]]
    rows.sort(key=lambda row: -np.abs(row[1]).sum())
    write_rows(["feature", *kinds], rows, args.output, args.json)


def export(args: Namespace, stack: contextlib.ExitStack) -> None:
    booster = gb.Booster(model_file=args.model)
    if args.format is None:
        args.format = "onnx" if str(args.output).lower().endswith(".onnx") else "xgboost"
    if args.format == "table":
        table = {name: np.asarray(v, object) for name, v in tree_table(booster._model).items()}
        rows = zip(*(column.tolist() for column in table.values()), strict=True)
        write_rows(list(table), rows, args.output, args.json)
        return
    if args.format == "text":
        trees = booster.get_dump(with_stats=True)
        text = joined(trees, "text")
        if args.output is None:
            print(as_json(trees) if args.json else text.rstrip("\n"))
            return
        write_atomically(args.output, text.encode())
    elif args.output is None:
        raise ValueError(f"--format {args.format} needs --output FILE")
    else:
        booster.save_model(args.output, format=args.format, category_names=args.category_names)
    if args.json:
        print(as_json({"model": args.output, "format": args.format}))
    note(f"Wrote {args.output} ({args.format}).")
