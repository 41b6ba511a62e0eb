"""Nine ordinary steps, as a program. Prints the seconds from its start to the end of each.

Usage: first_steps.py DEVICE THREADS STEPS. The first figure is for the import.
"""

import importlib
import json
import sys
import time


def steps(settings):
    gb = importlib.import_module("gpuboost")
    yield
    import numpy as np

    X = np.random.default_rng(0).normal(size=(1000, 10))
    y = X[:, 0] - X[:, 1]
    grades = np.digitize(y, [-1, 1])

    def fit(params, table, label, is_scored=False, **fields):
        data = gb.DMatrix(table, label, **fields)
        evals = [(gb.DMatrix(table, label, **fields), "held")] * is_scored
        model = gb.train(settings | params, data, 10, evals, verbose_eval=False)
        model.predict(data)
        return model

    binary = {"objective": "binary:logistic"}
    yield fit(binary, X, y > 0)
    yield fit({}, X.astype(np.float32), y)
    import pandas as pd

    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.array([*"abcdefgh"]).repeat(125))
    yield (model := fit({}, frame, y))
    yield fit(binary | {"eval_metric": "auc"}, X, y > 0, is_scored=True)
    yield fit({"objective": "multi:softprob", "num_class": 3}, X, grades)
    yield fit({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, X, y)
    from scipy.sparse import csr_matrix

    yield fit({}, csr_matrix(np.where(X > 1.5, X, 0)), y)
    yield fit({"objective": "rank:ndcg"}, X, grades, is_scored=True, qid=np.arange(1000) // 20)
    model.predict(frame[:1])
    yield model.predict(gb.DMatrix(frame), pred_contribs=True)


def main(device, threads, n_steps):
    start, work = time.perf_counter(), steps({"device": device, "nthread": int(threads)})
    seconds = [
        time.perf_counter() - start for _ in zip(range(int(n_steps) + 1), work, strict=False)
    ]
    print(json.dumps({"seconds": seconds, "compiled": "numba" in sys.modules}))


if __name__ == "__main__":
    main(*sys.argv[1:])
