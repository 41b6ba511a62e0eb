"""What the real tables lose to an id column, and to categories that training never saw."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench import data as sets
from bench.data import Data, Rows
from bench.libraries import Gpuboost, Lightgbm, Recipe
from bench.races import Session
from bench.report import duration

N_SHARES = 10


def id_column(session: Session) -> None:
    """Each set as it is, and with a column of distinct strings."""
    library, recipe = Gpuboost(session.device, session.threads), _recipe(session)
    for name, plain in _tables(session):
        train = _with_ids(plain.train, 0)
        test = _with_ids(plain.test, len(plain.train.labels))
        forms = {"plain": plain, "ids": dataclasses.replace(plain, train=train, test=test)}
        with warnings.catch_warnings(action="ignore"):  # That the column is all distinct.
            library.fit(forms["ids"], train, dataclasses.replace(recipe, rounds=2))
            runs = session.race(
                {
                    form: lambda data=data: library.fit(data, data.train, recipe)  # type: ignore[misc]
                    for form, data in forms.items()
                }
            )
        without, with_ids = (
            sets.held_out_loss(data, library.predict(runs[form].result, data.test.features))
            for form, data in forms.items()
        )
        growth = len(runs["ids"].result.save_raw()) - len(runs["plain"].result.save_raw())
        cells = {
            f"Set ({recipe})": name,
            "Loss with an id column (target 1%)": f"{with_ids / without - 1:+.2%}",
            "Time without": duration(runs["plain"].median),
            "Time with (target +30%)": f"{runs['ids'].median / runs['plain'].median - 1:+.0%}",
            "Model file": f"{growth:+,} bytes",
        }
        session.report.row(cells, id_loss_ratio=with_ids / without)


def unseen_levels(session: Session) -> None:
    """Each tenth of a column's levels is held out of training in turn, and its rows are scored."""
    libraries, recipe = session.libraries([Lightgbm]), _recipe(session)
    for name, data in _tables(session):
        for column, values in data.train.features.select_dtypes("category").items():
            levels = np.random.default_rng(0).permutation(values.dropna().unique().tolist())
            if len(levels) < N_SHARES:
                continue
            losses: dict[str, list[float]] = {library.name: [] for library in libraries}
            sizes = []
            for share in range(N_SHARES):
                is_held = values.isin(levels[share::N_SHARES]).to_numpy()
                train, test = (_rows(data.train, column, rows) for rows in (~is_held, is_held))
                split = dataclasses.replace(data, train=train, test=test)
                sizes.append(len(test.labels))
                for library in libraries:
                    model = library.fit(split, train, recipe)
                    with warnings.catch_warnings(action="ignore"):  # That no level is known.
                        predictions = library.predict(model, test.features)
                    losses[library.name].append(sets.held_out_loss(split, predictions))
            means = {rival: np.average(own, weights=sizes) for rival, own in losses.items()}
            cells: dict[str, Any] = {f"Set ({recipe})": name, "Column": column}
            cells["Levels"] = f"{len(levels):,}"
            cells |= {f"{rival} loss": f"{mean:.5g}" for rival, mean in means.items()}
            if "LightGBM" in losses:
                ratios = np.divide(losses["gpuboost"], losses["LightGBM"])
                cells["Against LightGBM"] = f"{means['gpuboost'] / means['LightGBM'] - 1:+.1%}"
                cells["Tenths no worse"] = f"{(ratios <= 1).sum()} of {N_SHARES}"
                cells["Worst tenth"] = f"{ratios.max() - 1:+.1%}"
            session.report.row(cells, column=column, losses=losses)


def _recipe(session: Session) -> Recipe:
    return Recipe(2 if session.toy else 200, {"max_depth": 6}, own_defaults=True)


def _tables(session: Session) -> Iterator[tuple[str, Data]]:
    if session.folder is None:
        session.report.text("A case on the real tables was left out: it needs --data DIR.")
        return
    for name, task in sets.real_names(session.folder).items():
        yield name, sets.real(session.folder, name, task)


def _with_ids(rows: Rows, first: int) -> Rows:
    ids = [f"row-{number:09}" for number in range(first, first + len(rows.labels))]
    return rows._replace(features=rows.features.assign(row_id=ids))


def _rows(rows: Rows, column: str, chosen: np.ndarray) -> Rows:
    """The chosen rows, with no trace of the column's other levels."""
    part = Rows(*(None if field is None else field[chosen] for field in rows))
    trimmed = part.features[column].cat.remove_unused_categories()
    return part._replace(features=part.features.assign(**{column: trimmed}))
