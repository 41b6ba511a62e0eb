"""Vector leaves against XGBoost's, and beside a sketch and a tree for each class."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import gpuboost as gb
from bench import data as sets
from bench.data import Data, Shape
from bench.libraries import Recipe, Xgboost
from bench.races import Session
from bench.report import duration, megabytes

MANY_CLASSES = Shape(100_000, 50, n_classes=100)
VECTORS = {"multi_strategy": "multi_output_tree"}
FORMS: dict[str, dict[str, Any]] = {
    "vector leaves": VECTORS,
    "sketch of 7": VECTORS | {"sketch_size": 7},
    "a tree for each class": {},
}
MOST_ROUNDS, PATIENCE = 3000, 20


def _tables(session: Session) -> Iterator[tuple[str, Data, Recipe]]:
    """The real multiclass tables in --data, and a synthetic one of many classes."""
    names = sets.real_names(session.folder) if session.folder else {}
    for name in (name for name, task in names.items() if task == "multiclass"):
        assert session.folder is not None
        recipe = session.sized(MANY_CLASSES, Recipe(200, {"max_depth": 6}))[1]
        yield name, sets.real(session.folder, name, "multiclass"), recipe
    shape, recipe = session.sized(MANY_CLASSES, Recipe(10, {"max_depth": 6}))
    yield str(shape), session.data(shape), recipe


def race(session: Session) -> None:
    """Each form for the same number of rounds. Speed is XGBoost's time over the row's."""
    ours, *peers = session.libraries([Xgboost])
    for name, data, recipe in _tables(session):

        def shaped(form: dict[str, Any], recipe: Recipe = recipe) -> Recipe:
            return dataclasses.replace(recipe, params=recipe.params | form)

        entries = {f"{peer.name}, vector leaves": (peer, shaped(VECTORS)) for peer in peers}
        entries |= {f"{ours.name}, {label}": (ours, shaped(form)) for label, form in FORMS.items()}
        runs = session.fits(data, entries)
        first = next(iter(runs.values()))
        for label, own in runs.items():
            predictions = entries[label][0].predict(own.result, data.test.features)
            loss, speed = sets.held_out_loss(data, predictions), first.median / own.median
            cells = {
                "Work": f"{name}, {recipe}" if own is first else "",
                "Form": label,
                "Time": duration(own.median),
                "Runs": len(own.seconds),
                "Speed": f"**{speed:.2f}x**" if peers and own is not first else "",
                "Target": "2x" if label == f"{ours.name}, vector leaves" else "",
                "Test loss": f"{loss:.5g}",
                "Peak memory": megabytes(own.host_bytes),
            }
            session.report.row(cells, table=name, form=label, seconds=own.seconds, loss=loss)


def best_rounds(session: Session) -> None:
    """Each form at the default learning rate, until the test loss has stopped falling."""
    [ours] = session.libraries([])
    for name, data, recipe in _tables(session):
        for label, form in FORMS.items():
            params = ours.params(data, recipe) | {"eta": 0.3} | form
            gb.train(params, gb.DMatrix(*data.train.head(1000)[:2]), 2)  # Loads the code.
            start = time.perf_counter()
            booster = gb.train(
                params,
                gb.DMatrix(*data.train[:2]),
                recipe.rounds if session.toy else MOST_ROUNDS,
                evals=[(gb.DMatrix(*data.test[:2]), "test")],
                early_stopping_rounds=PATIENCE,
                verbose_eval=False,
            )
            seconds, best = time.perf_counter() - start, booster[: booster.best_iteration + 1]
            cells = {
                "Table": name if form is VECTORS else "",
                "Form": label,
                "Best round": best.num_boosted_rounds(),
                "Test loss": f"{booster.best_score:.5g}",
                "Time": duration(seconds),
                "Model file": megabytes([len(best.save_raw())]),
            }
            session.report.row(
                cells, table=name, form=label, seconds=seconds, loss=booster.best_score
            )
