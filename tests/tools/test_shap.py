"""The shap package: its plots draw `explain`'s result, and its TreeExplainer reads `to_xgboost`."""

import functools
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuboost as gb

pytest.importorskip("matplotlib").use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")
shap = pytest.importorskip("shap")
xgboost = pytest.importorskip("xgboost")

COST, N = "cost $_ in $", 120  # As a formula, the name would stop Matplotlib.
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "city": np.array(["Zone 10", "$a_$", "Oslo", None], object)[np.arange(N) % 4],
        "age": np.where(np.arange(N) % 7 == 1, np.nan, 30.5 + np.arange(N) % 23),
        "size": pd.Categorical.from_codes(np.arange(N) % 3, ["S", "M", "L"], ordered=True),
        "member": np.arange(N) % 5 < 2,
        "joined": pd.Series(pd.date_range("2020-01-10", periods=N, freq="9D")).mask(
            np.arange(N) % 11 == 1
        ),
        COST: RNG.integers(1, 100, N),
    }
)
SIGNAL = (
    (FRAME["city"] == "Oslo") * (2.0 + 2.0 * FRAME["member"])
    + FRAME["age"].fillna(60) / 10
    + FRAME["size"].cat.codes
    + FRAME["joined"].dt.month.fillna(0) / 4
    + FRAME[COST] / 50
).to_numpy()
FLAGS = np.greater(SIGNAL, np.median(SIGNAL))
NUMBERS = FRAME[["age", "member", COST]].to_numpy(np.float32)


@functools.cache
def classifier():
    params = {"objective": "binary:logistic", "max_depth": 3, "calendar_parts": True}
    return gb.train(params | {"device": "cpu"}, gb.DMatrix(FRAME, FLAGS), 10)


@pytest.fixture(autouse=True)
def no_figures_are_left():
    yield
    pyplot.close("all")


def drawn(plot, *arguments, **options):
    """The figure's axes, once all its text has been laid out."""
    pyplot.figure()
    plot(*arguments, show=False, **options)
    pyplot.gcf().draw_without_rendering()
    return pyplot.gcf().axes


def texts(labels):
    return [label.get_text().replace(r"\$", "$") for label in labels]


def assert_adds_up(explanation, expected):
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, expected, rtol=0, atol=1e-12)


def test_beeswarm_and_bar_name_every_column():
    explanation = classifier().explain(FRAME)
    assert isinstance(explanation, shap.Explanation)
    assert_adds_up(explanation, classifier().predict(FRAME, output_margin=True))
    for plot in (shap.plots.beeswarm, shap.plots.bar):
        assert set(texts(drawn(plot, explanation)[0].get_yticklabels())) == set(FRAME)


def test_plots_of_one_row_show_its_values():
    explanation = classifier().explain(FRAME, FRAME[:20], scale="probability")
    assert_adds_up(explanation, classifier().predict(FRAME))
    first, second, bars = (
        {" ".join(text.split()) for text in texts(drawn(plot, row)[0].get_yticklabels())}
        for plot, row in [
            (shap.plots.waterfall, explanation[0]),
            (shap.plots.waterfall, explanation[1]),
            (shap.plots.bar, explanation[0]),
        ]
    )
    assert {"Zone 10 = city", "30.5 = age", "True = member", "2020-01-10 = joined"} <= first
    assert {"$a_$ = city", "nan = age", "M = size", "missing = joined"} <= second
    assert "Zone 10 = city" in bars


@pytest.mark.parametrize("column", ["age", "city", "joined", COST])
def test_a_scatter_plot_chooses_its_colour(column):
    explanation = classifier().explain(FRAME)
    axes, colours = drawn(shap.plots.scatter, explanation[:, column], color=explanation)[:2]
    assert texts([axes.xaxis.label]) == [column]
    assert texts([colours.yaxis.label])[0] in set(FRAME) - {column}
    assert sum(len(points.get_offsets()) for points in axes.collections) == N


def test_scatter_plots_label_categories_and_count_dates_in_years():
    def by_place(axis):
        pairs = zip(axis.get_ticklocs(), texts(axis.get_ticklabels()), strict=True)
        return [text.strip() for _, text in sorted(pairs)]

    e = classifier().explain(FRAME)
    axes, colours = drawn(shap.plots.scatter, e[:, "size"], color=e[:, "city"])[:2]
    assert by_place(axes.xaxis) == ["S", "M", "L"]
    assert by_place(colours.yaxis) == ["$a_$", "Oslo", "Zone 10", "missing"]
    axes, colours = drawn(shap.plots.scatter, e[:, "joined"], color=e[:, "member"])[:2]
    assert 2019.5 < axes.get_xlim()[0] < 2020.1 and len(axes.get_xticks()) < 15
    assert by_place(colours.yaxis) == ["False", "True"]
    few = classifier().explain(FRAME[:3])
    axes = drawn(shap.plots.scatter, few[:, "joined"], color=few[:, "age"])[0]
    assert by_place(axes.xaxis) == ["2020-01-10", "2020-01-28", "missing"]


def test_every_form_of_the_rows_gives_the_same():
    polars = pytest.importorskip("polars")
    expected = classifier().explain(FRAME)
    shuffled = FRAME.iloc[:, ::-1].assign(extra="unused")
    records = FRAME.assign(joined=FRAME["joined"].dt.strftime("%Y-%m-%d")).to_dict("records")
    for rows in (shuffled, polars.from_pandas(shuffled), gb.DMatrix(FRAME), records):
        found = pickle.loads(pickle.dumps(classifier().explain(rows)))
        assert found.feature_names == list(FRAME)
        assert found.values.tobytes() == expected.values.tobytes()
        assert (found.display_data.astype(str) == expected.display_data.astype(str)).all()
    for row in (records[0], FRAME.iloc[0]):
        found = classifier().explain(row)
        assert found.values.tobytes() == expected.values[0].tobytes()
        assert list(map(str, found[0].display_data)) == list(map(str, expected[0].display_data))
    assert classifier().explain(records[0] | {"city": "Mars"}).display_data[0, 0] == "Mars"


def test_times_are_shown_on_their_own_clock_and_numbered_categories_as_text():
    frame = pd.DataFrame(
        {
            "at": pd.date_range("2024-07-01 23:30", periods=N, freq="30D", tz="Asia/Tokyo"),
            "wait": pd.to_timedelta(np.arange(N) * 7 + 25, "h"),
            "zip": np.where(FLAGS, 9, 100),
        }
    )
    booster = gb.train({}, gb.DMatrix(frame, SIGNAL, categorical_features=["zip"]), 2)
    explanation = booster.explain(frame)
    assert list(map(str, explanation[0].display_data[:2])) == ["2024-07-01 23:30:00", "1d 1:00:00"]
    assert explanation.display_data[:, 2].tolist() == np.where(FLAGS, "9", "100").tolist()
    assert explanation.data[:, 2].tolist() == np.where(FLAGS, 0, 1).tolist()


@pytest.mark.parametrize("kind", ["gbtree", "gblinear"])
def test_arrays_and_sparse_matrices(kind):
    values = np.nan_to_num(NUMBERS, nan=-1.0)
    booster = gb.train({"booster": kind}, gb.DMatrix(values, SIGNAL, missing=-1), 3)
    for rows in (values, sparse.csr_array(values)):
        explanation = booster.explain(rows, rows[:10])
        assert explanation.feature_names == ["f0", "f1", "f2"]
        np.testing.assert_array_equal(explanation.data, NUMBERS)
        assert_adds_up(explanation, booster.predict(values))
    drawn(shap.plots.scatter, explanation[:, "f0"], color=explanation)


def test_rows_on_a_gpu_are_brought_to_the_host(cuda):
    booster = gb.train({"device": "cpu"}, gb.DMatrix(NUMBERS, SIGNAL), 2)
    expected, on_gpu = booster.explain(NUMBERS, NUMBERS[:5]), cuda.export(cuda.upload(NUMBERS))
    for rows, background in (
        (on_gpu, NUMBERS[:5]),
        (NUMBERS, cuda.export(cuda.upload(NUMBERS[:5]))),
    ):
        found = booster.explain(rows, background)
        assert found.values.tobytes() == expected.values.tobytes()
        np.testing.assert_array_equal(found.data, NUMBERS)


def test_classes_are_chosen_by_their_labels():
    labels = np.array(["low", "middle", "high"])[np.digitize(SIGNAL, [7, 9])]
    model = gb.GPUBoostClassifier(n_estimators=3).fit(FRAME, labels)
    explanation = model.explain(FRAME, FRAME[:20], scale="probability")
    assert explanation.shape == (N, 6, 3) and explanation.output_names == ["high", "low", "middle"]
    assert_adds_up(explanation[:, :, "low"], model.predict_proba(FRAME)[:, 1])
    drawn(shap.plots.beeswarm, explanation[:, :, "low"])
    drawn(shap.plots.waterfall, explanation[0, :, "low"])


def test_an_automatic_model_with_an_exposure():
    frame = FRAME.assign(years=1.0 + np.arange(N) % 3)
    model = gb.AutoRegressor(objective="count:poisson", exposure="years", verbose=0)
    model.fit(frame, np.rint(SIGNAL * frame["years"]))
    explanation = model.explain(frame, FRAME[:20], scale="prediction")
    assert_adds_up(explanation, model.predict(frame))
    assert explanation[:, "years"].data.tolist() == frame["years"].tolist()


def test_without_shap_the_error_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(ImportError, match=r"pip install shap.*interpret\.shap_values"):
        classifier().explain(FRAME)
    assert gb.interpret.shap_values(classifier(), FRAME, X_background=FRAME)[0].shape == (N, 6)


@pytest.mark.parametrize(
    ("background", "scale"),
    [(None, "margin"), (NUMBERS[:30], "margin"), (NUMBERS[:30], "probability")],
)
def test_tree_explainer_agrees(background, scale):
    booster = gb.train({"objective": "binary:logistic"}, gb.DMatrix(NUMBERS, FLAGS), 10)
    output = "raw" if scale == "margin" else scale
    expected = shap.TreeExplainer(booster.to_xgboost(), background, model_output=output)(NUMBERS)
    found = booster.explain(NUMBERS, background, scale=scale)
    np.testing.assert_allclose(found.values, expected.values, rtol=0, atol=1e-5)
    np.testing.assert_allclose(found.base_values, expected.base_values, rtol=0, atol=1e-5)


def test_tree_explainer_reads_a_model_of_categories_and_classes():
    frame = FRAME[["city", "age", "member"]]
    params = {"objective": "multi:softprob", "num_class": 3}
    booster = gb.train(params, gb.DMatrix(frame, np.digitize(SIGNAL, [7, 9])), 4)
    assert "city" in booster.get_score()
    rows = xgboost.DMatrix(frame.astype({"city": "category"}), enable_categorical=True)
    expected = shap.TreeExplainer(booster.to_xgboost()).shap_values(rows)
    np.testing.assert_allclose(booster.explain(frame).values, expected, rtol=0, atol=1e-5)
