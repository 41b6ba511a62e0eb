"""Arrays, lists and sparse matrices on the host, and XGBoost's DMatrix methods."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuboost import DMatrix, QuantileDMatrix
from gpuboost.backends import select_backend
from gpuboost.data import transfer
from tests.tables import as_matrix, cells

X = np.array([[1, 0, 3], [0, 0, 6], [7, 8, 0], [0, 0, 0], [2, 5, 9]], np.float64)
CPU = select_backend("cpu")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_float_arrays_are_not_copied(dtype, order):
    array = np.asarray(np.random.default_rng(0).random((20_000, 10)), dtype, order)
    DMatrix(X)  # The first isinstance check of an array fills a cache in every loaded Mapping.
    tracemalloc.start()
    data = DMatrix(array)
    values = data.features(CPU, data.schema)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.shares_memory(values.data, array)
    assert peak < array.nbytes / 20
    assert_array_equal(cells(data), array)


@pytest.mark.parametrize(
    "form",
    [
        X.tolist(),
        tuple(map(tuple, X)),
        X.astype(np.uint8),
        X.astype(np.float16),
        X.astype(">f8"),
        X.astype(object),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        np.rec.fromarrays(X.T),
        scipy.sparse.csr_matrix(X).todense(),
        scipy.sparse.csr_matrix(X),
        scipy.sparse.csc_array(X.astype(np.int64)),
        scipy.sparse.coo_array(X.astype(np.float32)),
        scipy.sparse.lil_matrix(X),
    ],
    ids=lambda form: type(form).__name__,
)
def test_every_form_gives_the_same_cells(form):
    data = DMatrix(form)
    assert (data.num_row(), data.num_col()) == X.shape
    assert_array_equal(cells(data), X)
    assert_array_equal(cells(data.slice([4, 0, 3, 4])), X[[4, 0, 3, 4]])
    assert_array_equal(cells(pickle.loads(pickle.dumps(data))), X)


def test_small_integers_take_float32_and_large_ones_stay_distinct():
    small, large = DMatrix(X.astype(np.int64)), DMatrix(X.astype(np.int64) + 20240131)
    assert small.features(CPU, small.schema).data.dtype == np.float32
    assert_array_equal(cells(large), X + 20240131)


@pytest.mark.parametrize(
    "data",
    [
        DMatrix([[1, None], [2, 3]]),
        DMatrix(np.ma.masked_equal([[1, 9], [2, 3]], 9)),
        DMatrix([[1, -1], [2, 3]], missing=-1),
        DMatrix(np.array([[1, -999.9], [2, 3]], np.float32), missing=-999.9),
        DMatrix(scipy.sparse.csr_array([[1, 0], [2, 3]]), missing=0),
    ],
)
def test_missing_values(data):
    assert_array_equal(cells(data), [[1, np.nan], [2, 3]])
    assert data.num_nonmissing() == 3
    assert_array_equal(data.get_data().toarray(), [[1, 0], [2, 3]])


def test_sparse_entries_are_sorted_and_summed_in_a_copy():
    matrix = scipy.sparse.csr_matrix(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    data = DMatrix(matrix)
    assert_array_equal(data.features(CPU, data.schema).indices, [0, 2])
    assert_array_equal(cells(data), [[2, 0, 5]])
    assert_array_equal(matrix.indices, [2, 0, 2])


def test_sparse_columns_are_matched_by_name_and_may_be_categories():
    trained = DMatrix(X[:, [2, 0]], feature_names=["c", "a"])
    named = DMatrix(scipy.sparse.csr_array(X), feature_names=["a", "b", "c"])
    assert_array_equal(cells(named, trained.schema), X[:, [2, 0]])
    dense, sparse = (DMatrix(x, feature_types=list("qcq")) for x in (X, scipy.sparse.csr_array(X)))
    assert sparse.schema == dense.schema
    assert not sparse.is_sparse
    assert_array_equal(cells(sparse)[:, 1], [0, 0, 2, 0, 1])


@pytest.mark.parametrize(("part", "value"), [("indices", 3), ("indices", -1), ("indptr", 99)])
def test_damaged_sparse_matrix_is_refused(part, value):
    matrix = scipy.sparse.csr_matrix(X)
    getattr(matrix, part)[1] = value
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        DMatrix(matrix)


@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, scipy.sparse.csr_array])
def test_batches_cover_the_rows(form):
    data = DMatrix(form(np.tile(X, (5, 1))))
    batches = list(transfer.upload_in_batches(CPU, data.features(CPU, data.schema)))
    assert [first for first, _ in batches] == list(range(0, 25, 4))
    assert_array_equal(np.vstack([as_matrix(CPU, part) for _, part in batches]), np.tile(X, (5, 1)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X[0], "Reshape your data"),
        (X[:, :0], r"0 feature\(s\)"),
        (X + 1j, "Complex data"),
        ([[1, 2], [3]], "different lengths"),
        (b"train.libsvm", "not a file name"),
        ({"a": [1]}, "not dict"),
        (None, "not NoneType"),
    ],
)
def test_unreadable_data(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DMatrix(data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weight": [1, 1, -1, -1, 1]}, "weight is -1.0 in row 2"),
        ({"weight": [1, np.nan, 1, 1, 1]}, "weight is nan in row 1"),
        ({"weight": [0] * 5}, "zero in every row, from row 0"),
        ({"label": [0, 0, 0, np.inf, np.nan]}, "label is inf in row 3"),
        ({"label": [0, None, 0, 0, 0]}, "label is nan in row 1"),
        ({"label": list("abcde")}, "GPUBoostClassifier takes class names"),
        ({"label": [0, 1]}, "label has 2 rows, but data has 5"),
        ({"weight": [1] * 6}, "weight has 6 rows"),
        ({"qid": [1, 1, 2, 1, 1], "weight": [1, 1, 2, 2, 1]}, "changes within a query at row 3"),
        ({"qid": ["a", "b", "a", None, "b"]}, "qid is missing in row 3"),
        ({"qid": [1, 1, np.nan, 2, 2]}, "qid is missing in row 2"),
        ({"group": [2, 2]}, "adds up to 4 rows"),
        ({"group": [2, 3], "weight": [1, 1, 2, 2, 3]}, "changes within a query at row 4"),
        ({"feature_names": list("aab")}, "'a' is repeated"),
        ({"feature_types": ["text"] * 3}, "holds 'text'"),
        ({"feature_weights": [1, 1]}, "2 entries for 3 features"),
        ({"missing": "NA"}, "missing must be a number"),
    ],
)
def test_bad_row_information_names_the_first_bad_row(arguments, message):
    with pytest.raises(ValueError, match=message):
        DMatrix(X, **arguments)


def xgboost_script(library):
    data = library.DMatrix(X, label=np.arange(5), qid=[4, 4, 7, 7, 7], enable_categorical=True)
    data.set_weight([2, 3])
    data.set_base_margin(np.arange(10).reshape(5, 2))
    data.set_float_info("label_lower_bound", np.arange(5))
    data.set_info(label_upper_bound=[1, 2, 3, 4, np.inf], feature_weights=[1, 2, 3])
    data.feature_names, data.feature_types = ["a", "b", "c"], ["float", "int", "q"]
    plain = library.DMatrix(X, np.arange(5), weight=np.arange(5) + 1, missing=0)
    part = plain.slice([3, 1])
    return [
        (data.num_row(), data.num_col(), plain.num_nonmissing(), part.num_row()),
        data.get_label(),
        data.get_weight(),
        data.get_base_margin().ravel(),
        data.get_group(),
        data.get_uint_info("group_ptr"),
        data.get_float_info("label_upper_bound"),
        data.get_float_info("feature_weights"),
        data.feature_names + data.feature_types,
        part.get_label(),
        part.get_weight(),
        part.get_base_margin(),
        part.get_data().toarray(),
        library.QuantileDMatrix(X, np.arange(5), max_bin=16).get_label(),
    ]


def test_a_script_for_xgboost_gives_the_same_results():
    import gpuboost

    xgboost = pytest.importorskip("xgboost")
    for ours, theirs in zip(xgboost_script(gpuboost), xgboost_script(xgboost), strict=True):
        assert_array_equal(ours, theirs)


def test_a_slice_keeps_its_queries_and_their_weights():
    data = QuantileDMatrix(X, np.arange(5), group=[2, 1, 2], weight=[5, 6, 7])
    part = data.slice([3, 4, 0])
    assert_array_equal(part.get_group(), [2, 1])
    assert_array_equal(part.targets(CPU).weights, [7, 7, 5])


def test_a_failed_update_changes_nothing():
    data = DMatrix(X, np.arange(5))
    with pytest.raises(ValueError, match="feature_names"):
        data.set_info(label=np.ones(5), feature_names=["a"])
    assert_array_equal(data.get_label(), np.arange(5))


def test_arrays_and_lists_load_no_table_library():
    script = (
        "import sys, gpuboost; gpuboost.DMatrix([[1, 'a']], [0]).schema;"
        "print(*{'pandas', 'narwhals', 'scipy.sparse', 'sklearn', 'cupy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_an_array_with_categories_reads_the_same_in_either_order(dtype):
    values = np.random.default_rng(0).integers(0, 9, (600, 4)).astype(dtype) * 3
    values[:, 2] = 6  # All missing
    by_row, by_column = (
        cells(DMatrix(np.asarray(values, order=order), missing=6, feature_types=[*"qcqc"]))
        for order in "CF"
    )
    assert_array_equal(by_row, by_column, strict=True)
    assert_array_equal(by_row[:, 0], np.where(values[:, 0] == 6, np.nan, values[:, 0]))
    assert np.nanmax(by_row[:, 1]) == 7
