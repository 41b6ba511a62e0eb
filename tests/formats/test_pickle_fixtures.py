"""Pickles that earlier versions wrote still open, and are whole."""

import json
import pickle

import numpy as np
import pytest

import gpuboost as gb
from tests.problems import fit

pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from tests.fixtures import add_gpu_pickles as gpu_recipes
from tests.fixtures import add_pickles as recipes

PICKLES = sorted(recipes.FOLDER.glob("*/*.pkl"))


def each(*kinds, among=PICKLES):
    """Runs a test on every pickle whose name starts with one of `kinds`."""
    paths = [path for path in among if path.name.startswith(kinds)]
    assert paths, kinds
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def load(path):
    return pickle.loads(path.read_bytes())


def expected_of(path):
    return json.loads(path.with_suffix(".expected").read_text())


def assert_holds(found, expected, where=""):
    """Everything expected is there. A dictionary may have gained keys since."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{where}/{key}")
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape, where
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-14, err_msg=where)
    else:
        assert (found.dtype.kind, found.tolist()) == (expected.dtype.kind, expected.tolist()), where


@each("")
def test_it_says_what_it_said_when_written(path):
    expected = expected_of(path)["description"]
    assert_holds(recipes.describe(load(path)), expected)
    assert_holds(recipes.describe(pickle.loads(pickle.dumps(load(path)))), expected)


def test_the_first_estimators_predict_what_they_did_before_pickling():
    folder = recipes.FOLDER / "0.1.0"
    expected = json.loads((folder / "predictions.json").read_text())
    assert expected.pop("rows") == recipes.ROWS and len(expected) == 4
    for name, predictions in expected.items():
        assert_holds(recipes.describe(load(folder / f"{name}.pkl")), predictions, name)


@each("GPUBoost", "AdaBoost")
def test_an_estimator_trains_on_and_afresh_like_a_new_one(path):
    opened, (new, data) = load(path), recipes.estimators()[path.stem]
    earlier = opened.get_booster()
    for start, n_rounds in ((earlier, 6), (None, 3)):
        found, expected = (
            model.fit(**data, xgb_model=start, verbose=False).get_booster()
            for model in (opened, new)
        )
        assert found.num_boosted_rounds() == n_rounds
        assert found.save_raw() == expected.save_raw()
        assert opened.evals_result() == new.evals_result()


@each("Booster")
def test_a_booster_trains_on_with_its_own_parameters(path):
    booster, (rows, _, grades) = load(path), recipes.training_rows()
    data = gb.DMatrix(rows, grades, feature_names=booster.feature_names)
    expected = gb.train(recipes.BOOSTER_PARAMS, data, 1, xgb_model=booster)
    booster.update(data, 3)
    assert booster.num_boosted_rounds() == 4
    assert booster.get_dump(with_stats=True) == expected.get_dump(with_stats=True)


@each("DMatrix", "QuantileDMatrix")
def test_a_stored_model_predicts_a_matrix_as_it_did(path):
    expected = expected_of(path)
    booster = gb.Booster({"device": "cpu"}, model_file=bytearray(expected["model"], "utf-8"))
    assert len(set(expected["predict"])) > 3
    assert booster.predict(load(path)).tolist() == expected["predict"]


def relabelled(data):
    data.set_label(data.get_label()[::-1])
    return data


@pytest.mark.parametrize(
    "change",
    [lambda data: data, lambda data: data.slice([*range(18, 24), *range(12)]), relabelled],
    ids=["whole", "sliced", "relabelled"],
)
@each("DMatrix", "QuantileDMatrix")
def test_a_matrix_trains_like_a_new_one(path, change):
    opened, new = change(load(path)), change(recipes.matrices()[path.stem])
    np.testing.assert_equal(recipes.describe(opened), recipes.describe(new))
    assert (opened.is_sparse, opened.device) == (new.is_sparse, new.device)
    old_model, new_model = (json.loads(fit({}, data, 3).save_raw()) for data in (opened, new))
    if path.match("0.1.0/*frame*"):  # That release kept no record of which columns were dates.
        assert new_model.pop("columns")["dates"]
    assert old_model == new_model


@each("DMatrix-frame")
def test_a_matrix_still_refuses_unseen_categories(path):
    data = load(path)
    without_green = fit({}, data.slice(np.arange(data.num_row()) % 4 != 1), 1)
    with pytest.raises(ValueError, match="'green'"):
        without_green.predict(data)


@each("DMatrix", among=sorted(recipes.FOLDER.glob("*/*.gpu")))
def test_a_matrix_in_gpu_memory_trains_like_a_new_one(path, cuda):
    opened, new = gpu_recipes.load(path), gpu_recipes.matrices()[path.stem]
    assert opened.on_device
    found, expected = (fit({"device": "cuda"}, data.slice(range(20)), 2) for data in (opened, new))
    assert found.save_raw() == expected.save_raw()


@each("callbacks")
def test_callbacks_work_like_new_ones(path, tmp_path, monkeypatch, capsys):
    def outcome(callbacks, folder):
        folder.mkdir()
        monkeypatch.chdir(folder)
        booster = recipes.train_with(callbacks)
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
        assert files and booster.num_boosted_rounds() == 2
        return booster.save_raw(), files, capsys.readouterr().out

    assert outcome(load(path), tmp_path / "old") == outcome(recipes.callbacks(), tmp_path / "new")


@each("loss")
def test_a_loss_trains_like_its_function(path):
    rows, _, grades = recipes.training_rows()
    found, expected = (
        fit({"objective": loss}, (rows, grades), 2) for loss in (load(path), recipes.poisson)
    )
    assert found.get_dump(with_stats=True) == expected.get_dump(with_stats=True)
    assert found.predict(rows).tolist() == expected.predict(rows).tolist()


def test_the_script_adds_what_is_missing_and_replaces_nothing(tmp_path):
    kept = {"Booster.pkl": b"old", "Booster.expected": b"older"}
    for name, content in kept.items():
        (tmp_path / name).write_bytes(content)
    recipes.add_missing(tmp_path)
    assert {name: (tmp_path / name).read_bytes() for name in kept} == kept
    assert {path.name for path in tmp_path.glob("*.pkl")} == {path.name for path in PICKLES}
    assert load(tmp_path / "DMatrix-frame.pkl").num_row() == 24
