"""Test loss against fit time on the joined flights, as a table and a chart."""

from __future__ import annotations

import functools
import io
from pathlib import Path
from typing import NamedTuple

from bench import untuned
from bench.data import Data, held_out_loss
from bench.libraries import Catboost, Gpuboost, Library, Recipe
from bench.races import HISTOGRAM_PEERS, WARM_UP_ROWS, Session
from bench.real_races import joined_flights
from bench.report import duration
from gpuboost.files import write_atomically

DEPTH = 8
ROUNDS = (25, 50, 100, 200, 400, 800)
EFFORTS = ("fast", "default")
AUTOMATIC = "gpuboost, automatic"


class Point(NamedTuple):
    setting: str
    seconds: float
    loss: float


def loss_against_time(session: Session) -> None:
    """Each point is a fit of its own. A library stops at the first that outlasts the patience."""
    if not (data := joined_flights(session)):
        return
    libraries = session.libraries([*HISTOGRAM_PEERS, Catboost])
    curves: dict[str, list[Point]] = {library.name: [] for library in libraries}
    for rounds in (1, 2) if session.toy else ROUNDS:
        for name, point in _by_hand(session, data, libraries, rounds).items():
            curves[name].append(point)
        libraries = [own for own in libraries if curves[own.name][-1].seconds < session.patience]
    curves[AUTOMATIC] = [_automatic(session, data, effort) for effort in EFFORTS]
    for name, points in curves.items():
        for point in points:
            cells = {"Library": name, "Setting": point.setting, "Time": duration(point.seconds)}
            session.report.row(cells | {"Test loss": f"{point.loss:.5g}"}, curve=name, point=point)
    if session.chart:
        draw(curves, session.chart)


def _by_hand(
    session: Session, data: Data, libraries: list[Library], rounds: int
) -> dict[str, Point]:
    recipe = Recipe(rounds, {"max_depth": DEPTH}, own_defaults=True)
    runs = session.fits(data, {library.name: (library, recipe) for library in libraries})
    points = {}
    for library in libraries:
        own = runs[library.name]
        loss = held_out_loss(data, library.predict(own.result, data.test.features))
        points[library.name] = Point(f"{rounds} rounds", own.median, loss)
    return points


def _automatic(session: Session, data: Data, effort: str) -> Point:
    entrant = untuned.ENTRANTS[effort]
    entrant.fit(Data(data.task, data.train.head(WARM_UP_ROWS), data.test), session.threads)
    [runs] = session.race({effort: functools.partial(entrant.fit, data, session.threads)}).values()
    return Point(effort, runs.median, held_out_loss(data, entrant.predict(runs.result, data)))


def draw(curves: dict[str, list[Point]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for (name, points), marker in zip(curves.items(), "osD^vP", strict=False):
        _, seconds, losses = zip(*points, strict=True)
        if name == AUTOMATIC:
            axes.plot(seconds, losses, "*", color="C0", markersize=13, label=name)
            for point in points:
                axes.annotate(point.setting, point[1:], (9, -3), textcoords="offset points")
        else:
            width = 2.5 if name == Gpuboost.name else 1.2
            axes.plot(seconds, losses, marker=marker, markersize=4, linewidth=width, label=name)
    axes.set(xscale="log", xlabel="Fit time (s)", ylabel="Test log loss")
    axes.set_title(f"Late arrivals in nycflights13: depth {DEPTH}, doubling the rounds")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.1)
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "curves"}):
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    write_atomically(path, svg.getvalue())
