"""Arrays and sparse matrices in GPU memory give what their host copies give, and stay there."""

import importlib

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from emulator import emulated_cuda
from gpuboost import DMatrix
from gpuboost.backends import select_backend
from tests.tables import cells

X = np.array([[1, 0, 3], [0, 0, 6], [7, 8, 0], [0, 0, 0], [2, 5, 9]], np.float32)


@pytest.fixture
def cupy(cuda):
    return importlib.import_module("cupy")


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **arguments):
        return self._array.__dlpack__(**arguments)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def sparse(kind, host):
    module = importlib.import_module("cupyx.scipy.sparse")
    return getattr(module, f"{kind}_matrix")(getattr(scipy.sparse, f"{kind}_matrix")(host))


FORMS = {
    "rows": lambda cupy: cupy.asarray(X),
    "columns": lambda cupy: cupy.asfortranarray(cupy.asarray(X)),
    "strided": lambda cupy: cupy.asarray(np.repeat(X, 2, axis=1))[:, ::2],
    "integers": lambda cupy: cupy.asarray(X.astype(np.int16)),
    "dlpack": lambda cupy: OnlyDLPack(cupy.asarray(X)),
    "csr": lambda cupy: sparse("csr", X),
    "csc": lambda cupy: sparse("csc", X),
    "coo": lambda cupy: sparse("coo", X),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cells(cupy, cuda, form):
    data = DMatrix(FORMS[form](cupy))
    assert data.device == cuda.name
    assert_array_equal(cells(data, backend=cuda), X)
    assert_array_equal(cells(data.slice([4, 3, 0, 4]), backend=cuda), X[[4, 3, 0, 4]])


@pytest.mark.parametrize("form", ["rows", "csr"])
def test_the_cpu_reads_device_input(cupy, form):
    assert_array_equal(cells(DMatrix(FORMS[form](cupy))), X)


def test_a_float_matrix_is_not_copied(cupy, cuda):
    array = cupy.asarray(X)
    data = DMatrix(array)
    assert data.features(cuda, data.schema).data.ptr == array.data.ptr


@pytest.mark.parametrize("form", ["rows", "csr"])
def test_categories_and_names_match_the_hosts(cupy, cuda, form):
    arguments = {"feature_types": list("cqc"), "weight": [1, 1, 1, 1, 0], "missing": 3}
    host, device = DMatrix(X, **arguments), DMatrix(FORMS[form](cupy), **arguments)
    assert device.schema == host.schema
    assert host.schema.categorical == {0: (0, 1, 7), 2: (0, 6)}
    assert_array_equal(cells(device, backend=cuda), cells(host))
    with pytest.raises(ValueError, match=r"'f0' has the category 2\.0 in row 4"):
        cells(DMatrix(FORMS[form](cupy), unseen_categories="error"), host.schema, cuda)
    named = DMatrix(FORMS[form](cupy), feature_names=list("abc"))
    schema = DMatrix(X[:, :2], feature_names=list("ca")).schema
    assert_array_equal(cells(named, schema, cuda), X[:, [2, 0]])


def test_row_information_matches_the_hosts(cupy, cuda):
    fields = {
        "label": X[:, :2],
        "weight": np.array([2, 2, 0, 1, 1]),
        "base_margin": np.arange(10.0),
        "qid": np.array([2**60, 2**60, 2**60 + 1, 5, 5]),
    }
    host = DMatrix(X, **fields)
    device = DMatrix(X, **{name: cupy.asarray(array) for name, array in fields.items()})
    for ours, theirs in [(device, host), (device.slice([3, 4, 0]), host.slice([3, 4, 0]))]:
        assert_array_equal(ours.get_label(), theirs.get_label())
        found, wanted = ours.targets(cuda), theirs.targets(select_backend("cpu"))
        for name in ("labels", "weights", "base_margin", "query_starts"):
            assert_array_equal(cuda.download(getattr(found, name)), getattr(wanted, name))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": [0, 0, np.nan, np.inf, 0]}, "label is nan in row 2"),
        ({"weight": [1, 1, 1, -2.0, 1]}, "weight is -2.0 in row 3"),
        ({"weight": [0.0] * 5}, "zero in every row"),
        ({"qid": [1, 2, 2, 1, 1], "weight": [1, 2, 2, 2.0, 1]}, "changes within a query at row 3"),
        ({"qid": [1, 1, 2, 2, 2], "weight": [1, 1, 1, 2.0, 2]}, "changes within a query at row 3"),
    ],
)
def test_bad_rows_are_named(cupy, fields, message):
    with pytest.raises(ValueError, match=message):
        DMatrix(X, **{name: cupy.asarray(np.array(values)) for name, values in fields.items()})


def test_no_rows_cross_to_the_host():
    rows = np.random.default_rng(0).integers(1, 5, (2000, 3)).astype(np.float32)
    with emulated_cuda() as gpu:
        cupy, cuda = importlib.import_module("cupy"), select_backend("cuda")
        dense, qid = cupy.asarray(rows), cupy.asarray(np.arange(2000) // 1000)
        for features in (dense, sparse("csr", rows)):
            gpu.reset()
            data = DMatrix(features, dense[:, 0], qid=qid, feature_types=list("cqq"))
            data.targets(cuda), data.features(cuda, data.schema)
            assert gpu.bytes_to_host + gpu.bytes_to_device < 1000
