"""Small seeded learning problems, and short ways to train on them."""

import numpy as np

import gpuboost as gb


def regression(n_rows=600, seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(n_rows, 5))
    first, second, third = features.T[:3]
    return features, 2 * first + np.sin(2 * second) + first * third + random.normal(0, 0.3, n_rows)


def classification(n_classes=2, n_rows=600, seed=0):
    features, target = regression(n_rows, seed)
    edges = np.linspace(-2, 2, n_classes + 1)[1:-1]
    return features, np.digitize(target, edges).astype(float)


def fit(params, data, n_rounds=5, **arguments):
    """Trains quietly, on the CPU unless `params` says otherwise. `data` may be (X, y)."""
    dtrain = gb.DMatrix(*data) if isinstance(data, tuple) else data
    arguments.setdefault("verbose_eval", False)
    return gb.train({"device": "cpu", "max_depth": 3} | params, dtrain, n_rounds, **arguments)


def assert_same_on_cuda(params, data, n_rounds=3, **arguments):
    """Needs the `cuda` fixture. Compares the models and, if there are `evals`, the scores."""
    logs = {"cpu": {}, "cuda": {}}
    cpu, cuda = (
        fit(params | {"device": device}, data, n_rounds, evals_result=log, **arguments)
        for device, log in logs.items()
    )
    assert cpu.num_boosted_rounds() > 0
    assert cuda.save_raw() == cpu.save_raw()
    assert logs["cuda"] == logs["cpu"]


def rmse(predictions, labels):
    return np.sqrt(np.mean((predictions - labels) ** 2))


def log_loss(probabilities, labels):
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    return -np.log(probabilities[np.arange(len(labels)), labels.astype(int)]).mean()
