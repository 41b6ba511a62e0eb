"""One raw record at a time, as a service scores them, beside each rival's quickest call."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import gpuboost as gb
from bench import data as sets
from bench.data import Data
from bench.libraries import Gpuboost, Lightgbm, Recipe, Xgboost
from bench.races import Session
from bench.report import duration

TABLE = "adult"
N_RECORDS = 1000
TURN_SECONDS = 0.01  # So short that some turns are not interrupted, even on a busy machine.
TURNS_PER_REPEAT = 50
BASELINE = "CatBoost", "list"


class Entry(NamedTuple):
    predict: Callable[[Any], Any]
    inputs: Sequence[Any]
    target: str = ""


Entries = dict[tuple[str, str], Entry]  # By who is called, and with what.


def race(session: Session) -> None:
    """Every model has 100 trees of depth 6 and one thread, and gives a probability."""
    if session.folder is None:
        session.report.text("The case on single records was left out: it needs --data DIR.")
        return
    tasks = sets.real_names(session.folder)
    name = next(iter(tasks)) if session.toy else TABLE
    data = sets.real(session.folder, name, tasks[name])
    recipe = Recipe(2 if session.toy else 100, {"max_depth": 6}, own_defaults=True)
    table = data.test.features[: 4 if session.toy else N_RECORDS]
    entries = _ours(data, recipe, table)
    if session.peers:
        entries |= _catboost(data, recipe, table) | _on_codes(session, data, recipe, table)
    seconds = _take_turns(entries, 1 if session.toy else TURNS_PER_REPEAT * session.repeats)
    for (caller, form), own in seconds.items():
        speed = min(seconds[BASELINE]) / min(own) if BASELINE in seconds else None
        cells = {
            f"One record of {name}, {recipe}": caller,
            "Input": form,
            "Best": duration(min(own)),
            "Median": duration(float(np.median(own))),
            "Speed against CatBoost": f"{speed:.2f}x" if speed else "",
            "Target": entries[caller, form].target,
        }
        session.report.row(cells, caller=caller, input=form, seconds=own, record_speed=speed)


def _ours(data: Data, recipe: Recipe, table: Any) -> Entries:
    booster = Gpuboost("cpu", 1).fit(data, data.train, recipe)
    records, goal = table.to_dict("records"), "under 50 µs, 3x"
    entries = {("gpuboost", "dict"): Entry(booster.predict, records, goal)}
    if data.task == "binary":
        classifier = gb.GPUBoostClassifier(device="cpu", n_jobs=1)
        classifier.load_model(booster.save_raw())
        entries["gpuboost, `predict_proba`", "dict"] = Entry(
            classifier.predict_proba, records, goal
        )
    series = [table.iloc[row] for row in range(len(table))]
    entries["gpuboost", "pandas Series"] = Entry(booster.predict, series)
    frames = {"pandas row, categorical": table}
    frames["pandas row, text"] = table.astype(dict.fromkeys(_categorical(table), "string"))
    if importlib.util.find_spec("polars"):
        frames["polars row"] = importlib.import_module("polars").from_pandas(table)
    for form, frame in frames.items():
        entries["gpuboost", form] = Entry(booster.predict, _rows(frame), "under 500 µs")
    return entries


def _catboost(data: Data, recipe: Recipe, table: Any) -> Entries:
    if not importlib.util.find_spec("catboost"):
        return {}
    import catboost

    def with_text(frame: Any) -> Any:
        """CatBoost has no missing category."""
        names = _categorical(frame)
        return frame.astype(dict.fromkeys(names, object)).fillna(dict.fromkeys(names, "none"))

    params: dict[str, Any] = {
        "iterations": recipe.rounds,
        "depth": 6,
        "learning_rate": 0.1,
        "thread_count": 1,
    }
    params |= {"loss_function": "Logloss" if data.task == "binary" else "RMSE"}
    model = catboost.CatBoost(params | {"verbose": False, "allow_writing_files": False})
    model.fit(with_text(data.train.features), data.train.labels, _categorical(table))
    kind = "Probability" if data.task == "binary" else "RawFormulaVal"
    lists = with_text(table).to_numpy(object).tolist()
    return {BASELINE: Entry(lambda row: model.predict(row, kind, thread_count=1), lists)}


def _on_codes(session: Session, data: Data, recipe: Recipe, table: Any) -> Entries:
    """XGBoost and LightGBM take no dict. They are quickest on codes, whose look-up is not timed."""
    codes = {name: table[name].cat.codes.replace(-1, np.nan) for name in _categorical(table)}
    rows = _rows(table.assign(**codes).to_numpy(np.float64))
    entries = {}
    for library in session.libraries([Xgboost, Lightgbm])[1:]:
        predict = library.row_predictor(library.fit(data, data.train, recipe))
        entries[library.name, "NumPy row of codes"] = Entry(predict, rows)
        entries[library.name, "pandas row, categorical"] = Entry(predict, _rows(table))
    return entries


def _categorical(table: Any) -> list[str]:
    return list(table.select_dtypes("category"))


def _rows(table: Any) -> list[Any]:
    return [table[row : row + 1] for row in range(len(table))]


def _take_turns(entries: Entries, n_turns: int) -> dict[tuple[str, str], list[float]]:
    """The seconds for a call in each turn. A turn goes on with the record after the last one's."""
    seconds: dict[tuple[str, str], list[float]] = {key: [] for key in entries}
    n_calls = dict.fromkeys(entries, 0)
    for predict, inputs, _ in entries.values():
        predict(inputs[0])
    for _ in range(n_turns):
        for key, (predict, inputs, _) in entries.items():
            first, start = n_calls[key], time.perf_counter()
            while (elapsed := time.perf_counter() - start) < TURN_SECONDS or n_calls[key] == first:
                predict(inputs[n_calls[key] % len(inputs)])
                n_calls[key] += 1
            seconds[key].append(elapsed / (n_calls[key] - first))
    return seconds
