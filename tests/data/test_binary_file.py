"""DMatrix.save_binary, and reading its files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost.data.matrix import FLOAT_FIELDS
from tests.sample_matrices import CELLS, LABEL, MATRICES

FIXTURES = Path(__file__).parents[1] / "fixtures" / "matrices"
HEADER = "gpuboost-dmatrix"


def assert_same(loaded, made, params):
    for field in (*FLOAT_FIELDS, "feature_weights"):
        assert_array_equal(loaded.get_float_info(field), made.get_float_info(field))
    assert_array_equal(loaded.get_group(), made.get_group())
    assert (loaded.feature_names, loaded.feature_types) == (made.feature_names, made.feature_types)
    assert loaded.get_categories().to_dict() == made.get_categories().to_dict()
    assert loaded.unseen_categories == made.unseen_categories
    assert_array_equal(loaded.get_data().toarray(), made.get_data().toarray())
    first, second = (gb.train(params | {"device": "cpu"}, data, 3) for data in (loaded, made))
    assert first.get_score() and first.save_raw() == second.save_raw()


@pytest.mark.parametrize("name", MATRICES)
def test_a_file_holds_everything(name, tmp_path):
    make, params = MATRICES[name]
    make().save_binary(tmp_path / "first")
    assert_same(gb.DMatrix(tmp_path / "first"), make(), params)
    gb.DMatrix(str(tmp_path / "first")).save_binary(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize("name", MATRICES)
def test_files_of_version_1_open(name):
    make, params = MATRICES[name]
    assert_same(gb.DMatrix(FIXTURES / f"{name}-1.dmatrix"), make(), params)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_device_data_is_saved_as_host_data(cuda, is_sparse, tmp_path):
    import cupy
    import cupyx.scipy.sparse
    import scipy.sparse

    X = scipy.sparse.csr_matrix(CELLS) if is_sparse else np.asfortranarray(CELLS)
    on_card = cupyx.scipy.sparse.csr_matrix(X) if is_sparse else cupy.asarray(X)
    gb.DMatrix(on_card, cupy.asarray(LABEL)).save_binary(tmp_path / "m")
    assert_same(gb.DMatrix(tmp_path / "m"), gb.DMatrix(X, LABEL), {})


def test_arguments_override_the_file():
    data = gb.DMatrix(
        FIXTURES / "sparse-1.dmatrix",
        -LABEL,
        group=[4, 8, 12],
        missing=np.nan,
        feature_names=[*"xyz"],
    )
    assert_array_equal(data.get_label(), -LABEL)
    assert data.get_group().tolist() == [4, 8, 12] and data.get_weight().tolist() == [1, 2, 3]
    assert np.isnan(data.missing) and data.feature_names == ["x", "y", "z"]


def test_a_column_that_cannot_be_read_leaves_the_old_file(tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(TypeError, match="'z' has the type complex"):
        gb.DMatrix(pd.DataFrame({"a": ["x"], "z": [1j]})).save_binary(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def rewritten(tmp_path, name, changes, save=np.savez):
    members = dict(np.load(FIXTURES / f"{name}-1.dmatrix"))
    header = json.loads(members[HEADER].tobytes())
    for key, change in changes.items():
        place = header if key in header else members
        place[key] = change(place[key])
    members[HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    save(tmp_path / "m.npz", **members)
    return tmp_path / "m.npz"


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("array", {"version": lambda _: 2}, "version 2.*upgrade"),
        ("array", {"array": lambda cells: cells.astype(object)}, "damaged.*allow_pickle"),
        ("array", {"array": lambda cells: cells[:5]}, "damaged.*shape"),
        ("array", {"label": lambda labels: labels[:5]}, "label has 5 rows"),
        ("array", {"names": lambda names: names[:2]}, "damaged.*names"),
        ("array", {"max_bin": lambda _: -1}, "damaged.*max_bin"),
        ("sparse", {"indices": lambda indices: indices + 1}, "damaged.*indices"),
        ("sparse", {"indices": lambda indices: 2 - indices}, "damaged.*indices"),
        ("sparse", {"indptr": lambda starts: 2 * starts}, "damaged.*indices"),
        ("frame", {"column0": lambda codes: codes + 1}, "damaged.*column0"),
        ("frame", {"column2": lambda cells: cells[1:]}, "damaged.*column2"),
        ("frame", {"columns": lambda _: [None] * 9}, "damaged"),
    ],
)
def test_contents_are_checked(tmp_path, name, changes, message):
    assert gb.DMatrix(rewritten(tmp_path, name, {})).num_row() == len(LABEL)
    with pytest.raises(ValueError, match=message):
        gb.DMatrix(rewritten(tmp_path, name, changes))


def test_a_compressed_copy_is_not_unpacked(tmp_path):
    with pytest.raises(ValueError, match="compressed"):
        gb.DMatrix(rewritten(tmp_path, "array", {}, np.savez_compressed))


def test_a_file_that_is_cut_short_or_changed_is_refused(tmp_path):
    source = FIXTURES / "array-1.dmatrix"
    whole = source.read_bytes()
    with zipfile.ZipFile(source) as archive:
        place = archive.getinfo("label.npy").header_offset - 9
    changed = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    for contents in (changed, *(whole[:size] for size in range(60, len(whole), 400))):
        (tmp_path / "m").write_bytes(contents)
        with pytest.raises(ValueError, match="damaged DMatrix file"):
            gb.DMatrix(tmp_path / "m")
