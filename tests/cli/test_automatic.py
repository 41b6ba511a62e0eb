"""gpuboost train --auto."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.auto import bag
from tests.auto.shops import shops, with_noise
from tests.cli.test_commands import run, table  # noqa: F401

# ruff: noqa: F811

X, MEAN = shops(400)
X = X.drop(columns="id").round(3)
SHOPS = X.assign(sold=with_noise(MEAN).round(3))
AUTO = ("train", "shops.csv", "--target=sold", "--auto", "--effort=fast", "--device=cpu")


@pytest.fixture(autouse=True)
def file(run):
    SHOPS.to_csv("shops.csv", index=False)


def test_the_model_is_the_one_that_python_trains(run):
    pytest.importorskip("sklearn")
    result = json.loads(run(*AUTO, "--json", "--seed=3", "--time=DAY").out)
    model = gb.AutoRegressor("fast", device="cpu", random_state=3, verbose=False)
    model.fit(X, SHOPS.sold, time="day")
    assert_array_equal(
        table(run("predict", "model.json", "shops.csv")).prediction, model.predict(X)
    )
    assert result["validation"] == {"rmse": model.cv_score_}
    assert result["constant"] == {"rmse": model.constant_score_}
    assert (result["ignored"], result["summary"]) == (["blank"], model.summary_)


def test_groups_are_not_needed_later(run):
    assert "except as the groups: 'town'" in run(*AUTO, "--groups=town").out
    X.drop(columns="town").to_csv("new.csv", index=False)
    assert len(table(run("predict", "model.json", "new.csv"))) == 400


def test_an_exposure_is_read_from_later_files(run):
    frame = SHOPS.assign(years=1 + np.arange(400) % 3)
    frame.assign(sold=np.exp(frame.sold / 2) * frame.years).to_csv("shops.csv", index=False)
    run(*AUTO, "--exposure=years", "-p", "objective=count:poisson")
    frame.assign(years=2 * frame.years).to_csv("twice.csv", index=False)
    once, twice = (table(run("predict", "model.json", f"{n}.csv")) for n in ("shops", "twice"))
    assert_allclose(twice, 2 * once, rtol=1e-6)
    X.to_csv("bare.csv", index=False)
    error = run("predict", "model.json", "bare.csv", status=1).err
    assert "no column 'years' (the model's exposure)" in error


def test_ctrl_c_saves_the_best_so_far(run, monkeypatch):
    add_rounds, interrupts = bag.Bag.add_rounds, [KeyboardInterrupt()]

    def add_until_interrupted(self, n_rounds):
        if interrupts and self.n_rounds >= 10:
            raise interrupts.pop()
        add_rounds(self, n_rounds)

    monkeypatch.setattr(bag.Bag, "add_rounds", add_until_interrupted)
    assert "model.interrupted.json" in run(*AUTO, status=130).err
    predicted = table(run("predict", "model.interrupted.json", "shops.csv")).prediction
    assert np.corrcoef(predicted, MEAN)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((*AUTO, "--rounds=5"), "--auto takes no --rounds"),
        ((*AUTO, "--validation-fraction=0.2"), "--auto takes no --validation-fraction"),
        ((*AUTO, "--paged"), "--auto takes no --paged"),
        ((*AUTO, "-p", "max_depth=3"), "chooses max_depth itself"),
        ((*AUTO, "--task=ranking"), "--qid"),
        ((*AUTO, "--groups=twon"), "no column 'twon' (--groups)"),
        ((*AUTO, "--time=day", "--drop=day"), "'day' (--time) cannot also be dropped"),
        ((*AUTO[:3], "--effort=best"), "--effort needs --auto"),
        ((*AUTO[:3], "--groups=town"), "--groups needs --auto"),
    ],
)
def test_mistakes_are_named(run, words, message):
    assert message in run(*words, status=1).err
