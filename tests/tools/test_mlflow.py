"""MLflow logs and loads estimators, in a file store in a temporary folder."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb

mlflow = pytest.importorskip("mlflow")
pd = pytest.importorskip("pandas")
pytest.importorskip("skops")

WHEEL = "gpuboost[sklearn] @ file:///wheels/gpuboost-0.1.0-py3-none-linux_x86_64.whl"
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": RANDOM.normal(size=200),
        "town": RANDOM.choice(["Bern", "Oslo", "Riga"], 200),
        "day": pd.date_range("2024-01-01", periods=200, unit="ns"),
    }
)
Y = X["size"] + (X["town"] == "Oslo") + np.arange(200) / 100
WORDS = np.where(Y.median() < Y, "yes", "no")
X.loc[::7, "size"] = np.nan
X.loc[::9, "town"] = None
NEW = X[:30].replace({"town": {"Bern": "Lima"}})


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.chdir(tmp_path)
    mlflow.set_tracking_uri((tmp_path / "mlruns").as_uri())
    yield
    mlflow.set_tracking_uri(None)


def log(model, **options):
    """The call in the manual."""
    with mlflow.start_run() as run:
        mlflow.log_params(model.get_params())
        info = mlflow.sklearn.log_model(
            model,
            name="model",
            skops_trusted_types=[f"{c.__module__}.{c.__name__}" for c in (type(model), gb.Booster)],
            pip_requirements=[WHEEL, "pandas", "skops"],
            **options,
        )
    return info.model_uri, mlflow.get_run(run.info.run_id)


@pytest.mark.parametrize(
    ("kind", "arguments", "y"),
    [
        ("XGBClassifier", {"n_estimators": 4, "class_weight": {"yes": 2}, "cat_smooth": 2}, WORDS),
        ("XGBRFRegressor", {"n_estimators": 4, "validation_fraction": 0.2}, Y),
        ("AutoRegressor", {"effort": "fast", "verbose": False}, Y),
    ],
)
def test_the_default_format_loads_as_an_estimator_and_as_a_function(kind, arguments, y, tmp_path):
    model = getattr(gb, kind)(**arguments, device="cpu").fit(X, y)
    uri, run = log(model)
    assert {
        name: str(value) for name, value in arguments.items()
    }.items() <= run.data.params.items()
    loaded = mlflow.sklearn.load_model(uri)
    assert type(loaded) is type(model) and repr(loaded) == repr(model)
    model.save_model(tmp_path / "before.json")
    loaded.save_model(tmp_path / "after.json")
    assert (tmp_path / "after.json").read_bytes() == (tmp_path / "before.json").read_bytes()
    assert_array_equal(mlflow.pyfunc.load_model(uri).predict(NEW), model.predict(NEW))


def test_a_function_with_a_signature_gives_probabilities():
    model = gb.XGBClassifier(n_estimators=4, device="cpu").fit(X, WORDS)
    signature = mlflow.models.infer_signature(X, model.predict_proba(X))
    served = mlflow.pyfunc.load_model(
        log(model, signature=signature, pyfunc_predict_fn="predict_proba")[0]
    )
    assert_array_equal(served.predict(NEW[["day", "town", "size"]]), model.predict_proba(NEW))
    with pytest.raises(mlflow.MlflowException, match="day"):
        served.predict(NEW.drop(columns="day"))


def test_cloudpickle_keeps_the_users_functions():
    model = gb.XGBRegressor(n_estimators=4, objective=lambda y, m: (m - y, np.ones_like(y)))
    uri, _ = log(model.fit(X, Y), serialization_format="cloudpickle")
    assert_array_equal(mlflow.sklearn.load_model(uri).fit(X, Y).predict(NEW), model.predict(NEW))
