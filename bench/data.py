"""The benchmarks' data: seeded synthetic shapes, and a folder of real tables."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CHUNK_CELLS = 2**22
SIGNAL_FEATURES = 24
SPARSE_ENTRIES = 50


class Rows(NamedTuple):
    features: Any
    labels: np.ndarray
    queries: np.ndarray | None = None

    def head(self, n_rows: int) -> Rows:
        return Rows(*(None if part is None else part[:n_rows] for part in self))


@dataclass(frozen=True)
class Data:
    task: str  # "binary", "multiclass", "regression", "count" or "ranking"
    train: Rows
    test: Rows
    n_classes: int = 0


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    n_classes: int = 2
    sparse: bool = False

    def __str__(self) -> str:
        classes = f", {self.n_classes} classes" if self.n_classes > 2 else ""
        return f"{self.n_rows:,} x {self.n_features:,}{' sparse' * self.sparse}{classes}"


def synthetic(shape: Shape) -> Data:
    """Classes from a noisy function with steps, waves and products. Test rows come on top."""
    n_rows = shape.n_rows + min(shape.n_rows, 100_000)
    features, labels = (_sparse if shape.sparse else _dense)(shape._replace(n_rows=n_rows))
    train, test = (
        Rows(features[rows], labels[rows])
        for rows in (slice(shape.n_rows), slice(shape.n_rows, None))
    )
    return Data("binary" if shape.n_classes == 2 else "multiclass", train, test, shape.n_classes)


def _dense(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    features = np.empty(shape[:2], np.float32)
    labels = np.empty(shape.n_rows, np.float32)
    used = np.linspace(0, shape.n_features - 1, SIGNAL_FEATURES).astype(int)
    weights = np.random.default_rng(0).normal(0, 0.5, (SIGNAL_FEATURES, shape.n_classes))
    step = max(1, CHUNK_CELLS // shape.n_features)

    def fill(start: int) -> None:
        random, chunk = np.random.default_rng([1, start]), features[start : start + step]
        random.standard_normal(dtype=np.float32, out=chunk)
        a, b, c, d = np.split(chunk[:, used], 4, axis=1)
        terms = np.hstack([a, np.sin(2 * b), c * a, np.abs(d) - 0.8 + np.sign(c) * (b > 0)])
        noise = random.gumbel(size=(len(chunk), shape.n_classes))
        labels[start : start + step] = (terms @ weights + noise).argmax(axis=1)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, shape.n_rows, step)))
    return features, labels


def _sparse(shape: Shape) -> tuple[Any, np.ndarray]:
    """Counts, as of words: a few columns are common and most are rare. Rows have equal entries.

    With continuous values the peers' histograms grow so large that they do not finish.
    """
    from scipy import sparse

    random, entries = np.random.default_rng(2), min(SPARSE_ENTRIES, shape.n_features // 2)
    spread = (shape.n_features - entries) * random.random((shape.n_rows, entries)) ** 3
    columns = np.sort(spread.astype(np.int32), axis=1) + np.arange(entries, dtype=np.int32)
    values = random.geometric(0.7, columns.size).astype(np.float32)
    starts = np.arange(0, columns.size + 1, entries)
    matrix = sparse.csr_matrix((values, columns.ravel(), starts), shape[:2])
    weights = random.normal(size=shape.n_features) / (1 + np.arange(shape.n_features) / 200)
    scores = matrix @ weights + random.logistic(size=shape.n_rows)
    return matrix, (scores > np.median(scores)).astype(np.float32)


def real_names(folder: Path) -> dict[str, str]:
    """Each set's task, from `datasets.json`: {"name": {"task": "binary"}, ...}."""
    listing = json.loads((folder / "datasets.json").read_text())
    return {name: facts["task"] for name, facts in listing.items()}


def real(folder: Path, name: str, task: str) -> Data:
    """NAME.parquet, with the columns `target`, `is_test`, perhaps `qid`, and the features."""
    import pandas

    frame = pandas.read_parquet(folder / f"{name}.parquet")

    def rows(part: Any) -> Rows:
        features = part.drop(columns=["target", "is_test", "qid"], errors="ignore")
        queries = part["qid"].to_numpy() if "qid" in part else None
        return Rows(features.reset_index(drop=True), part["target"].to_numpy(np.float64), queries)

    is_test = frame["is_test"].astype(bool)
    n_classes = int(frame["target"].max()) + 1 if task == "multiclass" else 0
    return Data(task, rows(frame[~is_test]), rows(frame[is_test]), n_classes)


def held_out_loss(data: Data, predictions: Any) -> float:
    """Log loss, RMSE, mean Poisson deviance or 1 - NDCG@10, by one formula for every library."""
    labels, predicted = data.test.labels.astype(np.float64), np.asarray(predictions, np.float64)
    if data.task == "regression":
        return float(np.sqrt(np.mean((labels - predicted) ** 2)))
    if data.task == "count":
        logs = labels * np.log(np.where(labels > 0, labels, 1) / predicted)
        return float(2 * np.mean(logs - labels + predicted))
    if data.task == "ranking":
        cuts = np.flatnonzero(np.diff(data.test.queries)) + 1
        queries = zip(np.split(labels, cuts), np.split(predicted, cuts), strict=True)
        return 1 - float(np.mean([_dcg(y, score) / _dcg(y, y) for y, score in queries if y.any()]))
    if predicted.ndim == 1:
        predicted = np.column_stack([1 - predicted, predicted])
    chosen = predicted[np.arange(len(labels)), labels.astype(int)]
    return float(-np.mean(np.log(np.maximum(chosen, 1e-15))))


def _dcg(labels: np.ndarray, scores: np.ndarray) -> float:
    top = labels[np.argsort(-scores, kind="stable")[:10]]
    return float(np.sum((2**top - 1) / np.log2(np.arange(len(top)) + 2)))
