"""A file name as data, beside XGBoost."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore:.*Text file input has been deprecated")

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
ENTRIES = "1 1:2 3:4.5\n0 2:-1 1:1 # A comment\n1 3:5\n"
CELLS = "1,2,3.5\n0,,5\n2,0.25,nan\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, options="", name="data"):
    Path(name).write_text(text, encoding="utf-8")
    return name + options


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ENTRIES, "?format=libsvm"),
        (ENTRIES, "?format=libsvm&indexing_mode=1"),
        (ENTRIES, "?format=libsvm&indexing_mode=-1"),
        (ENTRIES + "0 0:7\n", "?format=libsvm&indexing_mode=-1"),
        ("2 qid:1 0:1\n0 qid:1 1:2\n1 qid:7 0:3\n", "?format=libsvm"),
        (CELLS, "?format=csv"),
        (CELLS, "?format=csv&label_column=0"),
        (CELLS, "?format=csv&label_column=-1"),
        ("1,2,3\n4,5,6\n", "?format=csv&label_column=2&weight_column=0"),
        ("1,2,3\n", "?format=csv&label_column=1"),
        (CELLS.replace(",", ";"), "?format=csv&delimiter=;&label_column=0"),
        ("1\t2\n3\t4\n", "?format=csv&delimiter=\t"),
    ],
)
def test_a_file_is_read_as_xgboost_reads_it(text, options):
    def contents(data):
        cells = data.get_data().toarray(), data.num_nonmissing(), data.feature_names
        return *cells, data.feature_types, data.get_label(), data.get_weight(), data.get_group()

    uri = saved(text, options)
    for ours, theirs in zip(
        contents(gb.DMatrix(Path(uri))), contents(xgboost.DMatrix(uri)), strict=True
    ):
        assert_array_equal(ours, theirs)


def test_a_libsvm_file_trains_xgboosts_model_with_missing_0():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (300, 6)) * rng.integers(1, 4, (300, 6))
    y = X[:, 0] - 2 * (X[:, 1] > 0) + rng.normal(size=300)
    rows = (" ".join(f"{i}:{x}" for i, x in enumerate(row) if x) for row in X)
    uri = saved(
        "".join(f"{label} {row}\n" for label, row in zip(y, rows, strict=True)), "?format=libsvm"
    )
    params, theirs = {"max_depth": 2, "device": "cpu"}, xgboost.DMatrix(uri)
    ours = gb.DMatrix(uri, missing=0)
    expected = xgboost.train(params, theirs, 3).predict(theirs)
    assert_allclose(gb.train(params, ours, 3).predict(ours), expected, atol=1e-5)
    from_file, from_array = (gb.train(params, d, 3) for d in (gb.DMatrix(uri), gb.DMatrix(X, y)))
    assert from_file.save_raw() == from_array.save_raw()


def test_a_first_word_with_a_colon_is_a_weighted_label_unless_told_otherwise():
    uri = saved("1:0.5 2:2\n0:2 1:1\n", "?format=libsvm")
    with pytest.warns(UserWarning, match="label:weight"):
        data = gb.DMatrix(uri)
    assert_array_equal(data.get_weight(), xgboost.DMatrix(uri).get_weight())
    assert gb.DMatrix(uri + "&label_column=0").get_label().tolist() == [1, 0]
    unlabelled = gb.DMatrix(uri + "&label_column=-1")
    assert unlabelled.get_data().toarray().tolist() == [[0, 0.5, 2], [2, 1, 0]]


def test_a_libsvm_file_takes_the_models_width():
    params = {"min_child_weight": 0, "device": "cpu"}
    train = gb.DMatrix(saved(ENTRIES, "?format=libsvm"))
    narrow = gb.DMatrix(saved("0 1:1 2:-1\n", name="narrow.svm"))
    history = {}
    booster = gb.train(params, train, 2, [(narrow, "n")], evals_result=history, verbose_eval=False)
    [expected] = booster.predict(np.array([[0, 1, -1, 0]]))
    assert booster.predict(narrow) == expected == pytest.approx(history["n"]["rmse"][-1])
    assert booster.predict(narrow, pred_contribs=True).shape == (1, 5)
    assert gb.train(params, narrow, 1, xgb_model=booster).num_features() == 4
    assert gb.DMatrix("narrow.svm", feature_names=[*"abcd"]).num_col() == 4
    with pytest.warns(UserWarning, match="indices up to 9, but the model's end at 3"):
        assert booster.predict(gb.DMatrix(saved("0 1:1 2:-1 9:1\n", name="w.svm"))) == expected


@pytest.mark.parametrize("options", ["?label_column=year", "?format=csv&label_column=7"])
def test_a_table_with_a_header_keeps_its_names_and_categories(options):
    frame, data = pd.read_csv(PENGUINS), gb.DMatrix(f"{PENGUINS}{options}")
    year = frame.pop("year")
    assert data.feature_names == list(frame)
    assert data.get_categories().to_dict()["sex"] == ["female", "male"]
    first, second = (gb.train({"device": "cpu"}, d, 2) for d in (data, gb.DMatrix(frame, year)))
    assert_array_equal(first.predict(frame), second.predict(frame))


def test_the_command_lines_ways_of_reading_are_options():
    text = "q;zip;Größe;day;note;y\na;01;1,5;02/01/2024;x;1\na;02;?!;03/01/2024;y;0\n"
    Path("t.csv.gz").write_bytes(gzip.compress(text.encode("cp1252")))
    data = gb.DMatrix(
        "t.csv.gz?encoding=cp1252&label_column=y&qid_column=q&categorical=zip&drop=note"
        "&missing=?!&date_format=%d/%m/%Y&decimal=,"
    )
    assert data.feature_names == ["zip", "Größe", "day"] and data.get_group().tolist() == [2]
    assert data.get_categories().to_dict() == {"zip": ["01", "02"]}
    assert data.get_data().toarray()[0].tolist() == [0, 1.5, pd.Timestamp("2024-01-02").timestamp()]
    assert data.num_nonmissing() == 5


def test_text_in_the_first_row_may_be_data():
    assert gb.DMatrix(saved("1,A5\n0,17599\n1,B7\n", "?format=csv")).num_row() == 3
    assert gb.DMatrix(saved("a b\nc d\n", "?format=csv&delimiter=,&header=0")).num_col() == 1


def test_parquet_is_read_too():
    pd.DataFrame({"y": [1, 2], "town": ["a", "b"]}).to_parquet("t.parquet")
    data = gb.DMatrix("t.parquet?label_column=y")
    assert (data.feature_types, data.get_label().tolist()) == (["c"], [1, 2])


def test_odd_names_are_files():
    assert gb.DMatrix(saved(CELLS, name="why?#1.csv")).num_col() == 3
    assert gb.DMatrix(saved(CELLS, "?format=csv", name="-")).num_col() == 3
    with pytest.warns(UserWarning, match="'#train.cache' is ignored"):
        assert gb.DMatrix(saved(ENTRIES, "?format=libsvm#train.cache")).num_row() == 3


def test_save_binary_keeps_what_xgboosts_keeps():
    frame = pd.DataFrame({"a": [0, 1, 5], "b": pd.Categorical(["x", "y", "x"])})
    found = []
    for library in (gb, xgboost):
        made = library.DMatrix(
            frame, [1, 2, 3], group=[2, 1], weight=[4, 5], enable_categorical=True
        )
        made.save_binary(library.__name__)
        data = library.DMatrix(library.__name__)
        arrays = data.get_data().toarray(), data.get_label(), data.get_weight(), data.get_group()
        found.append([data.feature_names, data.feature_types, *(a.tolist() for a in arrays)])
    assert found[0] == found[1]
    with pytest.raises(ValueError, match="XGBoost's binary buffer"):
        gb.DMatrix("xgboost")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ENTRIES, "", r"name it, as in 'data\?format=libsvm'"),
        (ENTRIES, "?format=arff", "must be libsvm, csv or parquet"),
        (ENTRIES, "?format", "has no value"),
        (ENTRIES, "?format=libsvm&index_mode=1", "no option 'index_mode'.*indexing_mode"),
        (ENTRIES, "?format=libsvm&encoding=x", "encoding 'x' is unknown"),
        ("1 0:1\n", "?format=libsvm&indexing_mode=1", "has the index 0"),
        ("1:2 0:1\n1 0:1\n", "?format=libsvm", "label:weight on some lines only"),
        (CELLS, "?format=libsvm", "line 1, is not LibSVM"),
        (CELLS, "?format=csv&label_column=3", "columns of data are 0 to 2"),
        (CELLS, "?format=csv&label_column=1", "label is nan in row 1"),
        (CELLS, "?format=csv&delimiter=ab", "one character"),
        ("1\n2\n", "?format=csv&label_column=0", "no column left"),
        ("a,b\nc,d\n", "?format=csv", "add &header=1 or &header=0"),
        ("y,2023,2024\n1,2,3\n,4,5\n", "?format=csv", "add &header=1 or &header=0"),
        ("1e-01 2e-01\n3e-01 4e-01\n", "?format=csv", "add &delimiter=space"),
        ("y,x\nno,1\n", "?format=csv&label_column=0", "must be numbers, but they hold 'no'"),
        (
            "1,2\n3,4\n5,x y\n",
            "?format=csv",
            "pass &missing=x y if.*pass &categorical=1$",
        ),
        ("é,1\n", "?format=csv&encoding=ascii", "such as &encoding=cp1252 or &encoding=utf-16"),
    ],
)
def test_mistakes_are_named(text, options, message):
    with pytest.raises(ValueError, match=message):
        gb.DMatrix(saved(text, options))


def test_only_local_files_are_read_and_only_by_dmatrix():
    with pytest.raises(ValueError, match="only local files"):
        gb.DMatrix("s3://bucket/train.csv?format=csv")
    for kind in (FileNotFoundError, gb.core.XGBoostError):
        with pytest.raises(kind, match=r"absent\.csv"):
            gb.DMatrix("absent.csv?format=csv")
    uri = saved(CELLS, "?format=csv&label_column=0")
    with pytest.raises(TypeError, match="not a file name"):
        gb.train({}, gb.DMatrix(uri), 1).predict(uri)
