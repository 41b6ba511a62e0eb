"""The races: training, prediction and SHAP on synthetic shapes."""

from __future__ import annotations

import dataclasses
import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

import gpuboost as gb
from bench import data as sets
from bench.data import Data, Shape
from bench.libraries import (
    Catboost,
    Gpuboost,
    Library,
    Lightgbm,
    LinearXgboost,
    QuantisedLightgbm,
    Recipe,
    Sklearn,
    Xgboost,
)
from bench.measure import Runs, take_turns
from bench.report import Report, duration, megabytes

HISTOGRAM_PEERS = (Xgboost, Lightgbm, QuantisedLightgbm)
SCORING_PEERS = (Xgboost, Lightgbm)
WARM_UP_ROWS = 5000
ROW_CALLS = 2000
SHAP_ROWS = 2000


@dataclass
class Session:
    """The options of one run, and the data and models that its cases share."""

    report: Report
    device: str = "cpu"
    threads: int = 1
    repeats: int = 3
    patience: float = 20.0
    scale: float = 1.0
    toy: bool = False
    folder: Path | None = None
    peers: bool = True
    chart: Path | None = None
    _data: dict[Shape, Data] = field(default_factory=dict)
    _models: dict[tuple[Shape, str, str], Any] = field(default_factory=dict)

    def sized(self, shape: Shape, recipe: Recipe) -> tuple[Shape, Recipe]:
        if self.toy:
            small = shape._replace(n_rows=200, n_features=min(shape.n_features, 40))
            depth = {"max_depth": 3} if recipe.params.get("max_depth", 0) > 3 else {}
            return small, dataclasses.replace(recipe, rounds=2, params=recipe.params | depth)
        return shape._replace(n_rows=max(200, round(shape.n_rows * self.scale))), recipe

    def data(self, shape: Shape) -> Data:
        """Only the latest shape is kept, so cases on one shape run next to each other."""
        if shape not in self._data:
            self._data.clear()
            self._data[shape] = sets.synthetic(shape)
        return self._data[shape]

    def libraries(self, peers: Sequence[type[Library]]) -> list[Library]:
        kinds = [Gpuboost, *peers] if self.peers else [Gpuboost]
        return [own for kind in kinds if not (own := kind(self.device, self.threads)).why_absent()]

    def race(self, rivals: dict[str, Callable[[], Any]]) -> dict[str, Runs]:
        return take_turns(rivals, self.repeats, self.patience, self.device)

    def fits(self, data: Data, entries: dict[str, tuple[Library, Recipe]]) -> dict[str, Runs]:
        """Race whole fits, after a small one each that loads and compiles code."""
        for library, recipe in entries.values():
            library.fit(data, data.train.head(WARM_UP_ROWS), dataclasses.replace(recipe, rounds=2))
        return self.race(
            {
                name: functools.partial(library.fit, data, data.train, recipe)
                for name, (library, recipe) in entries.items()
            }
        )

    def model(self, library: Library, shape: Shape, recipe: Recipe, fitted: Any = None) -> Any:
        """The model of an earlier race if there is one."""
        key = shape, repr(recipe), library.name
        if key not in self._models:
            data = self.data(shape)
            self._models[key] = library.fit(data, data.train, recipe) if fitted is None else fitted
        return self._models[key]

    def write(
        self, work: str, target: str, runs: dict[str, Runs], losses: dict[str, float] | None = None
    ) -> None:
        """A row for each rival. The first is measured against the fastest of the others."""
        ours, *others = runs.values()
        speed = min(other.median for other in others) / ours.median if others else None
        for name, own in runs.items():
            first = own is ours
            cells = {
                "Work": work if first else "",
                "Library": name,
                "Time": duration(own.median),
                "Runs": len(own.seconds),
                "Speed": f"**{speed:.2f}x**" if first and speed else "",
                "Target": target if first else "",
            }
            if losses:
                cells["Test loss"] = f"{losses[name]:.5g}"
                cells["Peak memory"] = megabytes(own.host_bytes)
            if self.device != "cpu":
                cells["Device memory"] = megabytes(own.device_bytes)
            self.report.row(
                cells,
                work=work,
                library=name,
                seconds=own.seconds,
                speed=speed if first else None,
                loss=losses and losses[name],
                host_bytes=own.host_bytes,
                device_bytes=own.device_bytes,
            )


def training(
    session: Session,
    shape: Shape,
    recipe: Recipe,
    target: str,
    peers: Sequence[type[Library]] = HISTOGRAM_PEERS,
    label: str = "",
) -> None:
    shape, recipe = session.sized(shape, recipe)
    data, libraries = session.data(shape), session.libraries(peers)
    runs = session.fits(data, {library.name: (library, recipe) for library in libraries})
    losses = {}
    for library in libraries:
        model = session.model(library, shape, recipe, runs[library.name].result)
        predictions = library.predict(model, data.test.features)
        if recipe.params.get("booster") == "adaboost":  # Its probabilities are a convention.
            losses[library.name] = float(np.mean((predictions > 0.5) != data.test.labels))
        else:
            losses[library.name] = sets.held_out_loss(data, predictions)
    session.write(f"{label}{shape}, {recipe}", target, runs, losses)


def linear(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    training(session, shape, recipe, target, [LinearXgboost])


def sparse(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    """Without LightGBM, whose set-up alone outlasts the others' whole fits at this width."""
    training(session, shape, recipe, target, [Xgboost])


def sampling(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    """Without quantised LightGBM, whose version 4.7 often fails a check of its own on samples."""
    training(session, shape, recipe, target, [Xgboost, Lightgbm])


def exact(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    training(session, shape, recipe, target, [Xgboost], "Exact greedy, ")


def against_sklearn(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    is_adaboost = recipe.params["booster"] == "adaboost"
    label = "AdaBoost (loss: error rate), " if is_adaboost else "First-order GBDT, "
    training(session, shape, recipe, target, [Sklearn], label)


def own_loss(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    """The logistic loss written with `gb.loss`, against the built-in one."""

    @gb.loss
    def logistic(y: float, margin: float) -> float:
        return gb.math.log(1.0 + gb.math.exp(margin)) - y * margin

    shape, recipe = session.sized(shape, recipe)
    data, [library] = session.data(shape), session.libraries([])
    written = dataclasses.replace(recipe, params=recipe.params | {"objective": logistic})
    runs = session.fits(data, {"gb.loss": (library, written), "built in": (library, recipe)})
    losses = {}
    for name, own in runs.items():
        margins = own.result.predict(data.test.features, output_margin=True)
        losses[name] = sets.held_out_loss(data, 1 / (1 + np.exp(-margins)))
    session.write(f"A user's loss, {shape}, {recipe}", target, runs, losses)


def _scoring(
    session: Session,
    shape: Shape,
    recipe: Recipe,
    method: str,
    n_rows: int,
    peers: Sequence[type[Library]] = SCORING_PEERS,
    order: Literal["C", "F"] = "C",
) -> dict[str, Runs]:
    """Race one method of each library, on its own model."""
    features, rivals = np.asarray(session.data(shape).train.features[:n_rows], order=order), {}
    for library in session.libraries(peers):
        score = functools.partial(getattr(library, method), session.model(library, shape, recipe))
        score(features[: max(2, n_rows // 100)])
        rivals[library.name] = functools.partial(score, features)
    return session.race(rivals)


def prediction(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    shape, recipe = session.sized(shape, recipe)
    runs = _scoring(session, shape, recipe, "predict", shape.n_rows)
    session.write(f"Predict {shape}, {recipe}", target, runs)


def symmetric_prediction(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    """Against CatBoost, whose speed depends on how the array is stored."""
    shape, recipe = session.sized(shape, recipe)
    for order, name in (("C", "row"), ("F", "column")):
        runs = _scoring(session, shape, recipe, "predict", shape.n_rows, [Catboost], order)
        session.write(f"Predict {shape} stored by {name}, {recipe}", target, runs)


def shap(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    shape, recipe = session.sized(shape, recipe)
    n_rows = min(SHAP_ROWS, shape.n_rows)
    runs = _scoring(session, shape, recipe, "shap", n_rows)
    session.write(f"SHAP, {n_rows:,} rows, {recipe}", target, runs)


def one_row(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    shape, recipe = session.sized(shape, recipe)
    rows = list(session.data(shape).test.features[:ROW_CALLS, np.newaxis])
    rivals = {}
    for library in session.libraries(SCORING_PEERS):
        predict = library.row_predictor(session.model(library, shape, recipe))
        predict(rows[0])
        rivals[library.name] = lambda predict=predict: [predict(row) for row in rows]
    runs = session.race(rivals)
    for own in runs.values():
        own.seconds = [seconds / len(rows) for seconds in own.seconds]
    session.write(f"Predict one NumPy row, {recipe}", target, runs)


def scaling(session: Session, shape: Shape, recipe: Recipe, target: str) -> None:
    """gpuboost alone, on a tenth of the rows and on all."""
    shape, recipe = session.sized(shape, recipe)
    data, [library] = session.data(shape), session.libraries([])
    library.fit(data, data.train.head(WARM_UP_ROWS), dataclasses.replace(recipe, rounds=2))
    sizes = shape.n_rows // 10, shape.n_rows
    small, large = session.race(
        {str(n): functools.partial(library.fit, data, data.train.head(n), recipe) for n in sizes}
    ).values()
    for n_rows, own in zip(sizes, (small, large), strict=True):
        peaks, least = own.host_bytes, max(1, statistics.median(small.host_bytes or [0]))
        cells = {
            "Work": f"{shape._replace(n_rows=n_rows)}, {recipe}",
            "Time": duration(own.median),
            "Runs": len(own.seconds),
            "Time ratio": f"{own.median / small.median:.1f}",
            "Peak memory": megabytes(peaks),
            "Memory ratio": f"{statistics.median(peaks) / least:.1f}" if peaks else "",
            "Target": target if own is large else "",
        }
        session.report.row(cells, rows=n_rows, seconds=own.seconds, host_bytes=peaks)


def thread_counts(
    session: Session, works: Sequence[tuple[Shape, Recipe]], counts: Sequence[int]
) -> None:
    """Race XGBoost on each number of threads. Raises unless all give gpuboost the same bytes."""
    for work in works:
        shape, recipe = session.sized(*work)
        data, results = session.data(shape), set()
        for count in counts:
            libraries = dataclasses.replace(session, threads=count).libraries([Xgboost])
            runs = session.fits(data, {own.name: (own, recipe) for own in libraries})
            session.write(f"{shape}, {recipe}, nthread={count}", "", runs)
            booster = runs[Gpuboost.name].result
            results.add((bytes(booster.save_raw()), booster.predict(data.test.features).tobytes()))
        if len(results) > 1:
            raise AssertionError(f"{shape}: the bytes depend on the number of threads")
    session.report.text(f"Models and predictions have the same bytes with nthread in {counts}.")
