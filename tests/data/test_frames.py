"""pandas, polars and Arrow tables: their column types, and how they meet a model's schema."""

import datetime
import decimal
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost import DMatrix
from gpuboost.backends import select_backend
from gpuboost.data.census import Census
from gpuboost.data.schema import Schema
from tests.problems import fit
from tests.tables import cells

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

NAN = np.nan
MOMENT = datetime.datetime(2024, 1, 31, 12, 0, 0, 250_000)
SECOND = datetime.timedelta(seconds=1)
EPOCH_SECONDS = 1706702400.25

COLUMNS = {
    "text": (pa.array(["b", None, "a"]), [1, NAN, 0]),
    "level": (pa.array(["z", None, "y"]).dictionary_encode(), [1, NAN, 0]),
    "flag": (pa.array([True, True, False]), [1, 1, 0]),
    "maybe": (pa.array([True, None, False]), [1, NAN, 0]),
    "count": (pa.array([20240131, None, 20240130]), [20240131, NAN, 20240130]),
    "real": (pa.array([0.1, None, np.inf]), [0.1, NAN, np.inf]),
    "price": (pa.array([decimal.Decimal("1.25"), None, decimal.Decimal(2)]), [1.25, NAN, 2]),
    "when": (pa.array([MOMENT, None, MOMENT + SECOND]), [EPOCH_SECONDS, NAN, EPOCH_SECONDS + 1]),
    "zoned": (
        pa.array([MOMENT, None, MOMENT], pa.timestamp("ns", "Asia/Tokyo")),
        [EPOCH_SECONDS, NAN, EPOCH_SECONDS],
    ),
    "day": (
        pa.array([MOMENT.date(), None, datetime.date(1969, 12, 31)]),
        [1706659200, NAN, -86400],
    ),
    "clock": (pa.array([MOMENT.time(), None, datetime.time()]), [43200.25, NAN, 0]),
    "wait": (pa.array([SECOND / 2, None, -SECOND]), [0.5, NAN, -1]),
    "empty": (pa.array([None] * 3), [NAN] * 3),
}
TABLE = pa.table({name: column for name, (column, _) in COLUMNS.items()})
EXPECTED = np.array([numbers for _, numbers in COLUMNS.values()]).T

FORMS = {
    "arrow": lambda table: table,
    "arrow batch": lambda table: table.to_batches()[0],
    "arrow chunks": lambda table: pa.concat_tables([table[:1], table[1:]]),
    "polars": pl.from_arrow,
    "pandas": lambda table: table.to_pandas(),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": lambda table: table.to_pandas().astype(object),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def test_every_column_type_is_used_as_it_is(form):
    data = DMatrix(form(TABLE))
    assert data.feature_names == list(COLUMNS)
    assert data.schema.categorical == {0: ("a", "b"), 1: ("y", "z")}
    assert_array_equal(cells(data), EXPECTED)
    assert_array_equal(cells(data.slice([2, 1]), data.schema), EXPECTED[[2, 1]])


def test_a_row_of_nulls_is_missing(form):
    row = cells(DMatrix(form(TABLE[1:2])), DMatrix(TABLE).schema)
    assert_array_equal(row, EXPECTED[1:2])


@pytest.mark.parametrize("null", [None, NAN, pd.NA])
def test_one_row_whose_category_is_an_untyped_null(null):
    schema = DMatrix(TABLE.select(["text"])).schema
    assert np.isnan(cells(DMatrix(pd.DataFrame({"text": [null]})), schema)).all()


def test_columns_are_matched_by_name_and_extra_ones_ignored(form):
    shuffled = TABLE.select(list(COLUMNS)[::-1]).append_column("id", pa.array(list("xyz")))
    assert_array_equal(cells(DMatrix(form(shuffled)), DMatrix(TABLE).schema), EXPECTED)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"c": pd.Categorical(["b", "new", "a"], ["unused", "new", "b", "a"])}),
        pl.DataFrame({"c": pl.Series(["b", "new", "a"], dtype=pl.Enum(["new", "b", "x", "a"]))}),
        pl.DataFrame({"c": pl.Series(["b", "new", "a"], dtype=pl.Categorical)}),
        pa.table({"c": pa.DictionaryArray.from_arrays([3, 2, 0], ["a", None, "new", "b"])}),
        pa.table({"c": pa.array(["b", "new", "a"], pa.string_view())}),
        np.array([["b"], ["new"], ["a"]]),
        [["b"], ["new"], ["a"]],
    ],
    ids=lambda frame: type(frame).__name__,
)
def test_categories_are_matched_by_value(frame):
    schema = DMatrix(pd.DataFrame({"c": ["a", "b"]})).schema
    assert_array_equal(cells(DMatrix(frame), schema)[:, 0], [1, 2, 0])
    assert_array_equal(
        cells(DMatrix(frame, unseen_categories="missing"), schema)[:, 0], [1, NAN, 0]
    )
    with pytest.raises(ValueError, match="'c' has the category 'new' in row 1"):
        cells(DMatrix(frame, unseen_categories="error"), schema)


def test_unused_levels_and_those_of_weight_zero_are_not_learned():
    frame = pd.DataFrame({"c": pd.Categorical([30, 10, 20], [40, 30, 20, 10])})
    assert DMatrix(frame, weight=[1, 1, 0]).schema.categorical == {0: (10, 30)}


def test_a_bare_array_is_matched_by_value_or_refused():
    numbers = DMatrix(pa.table({"c": pa.array([30, 10]).dictionary_encode()})).schema
    assert_array_equal(cells(DMatrix([[10.0], [30.0], [1.0]]), numbers)[:, 0], [0, 1, 2])
    with pytest.raises(ValueError, match=r"'text' held categories such as 'a'.*not their codes"):
        cells(DMatrix([[0], [1]]), DMatrix(TABLE.select(["text"])).schema)
    with pytest.raises(ValueError, match="'real' held numbers in training"):
        cells(DMatrix([["1,5"]]), DMatrix(TABLE.select(["real"])).schema)


def test_an_imported_model_reads_a_frames_own_codes():
    schema = Schema.of(1, ["c"], ["c"], {0: range(3)}, "codes")
    frame = pd.DataFrame({"c": pd.Categorical(["a", "c"], ["c", "b", "a"])})
    assert_array_equal(cells(DMatrix(frame), schema)[:, 0], [2, 0])
    assert_array_equal(
        cells(DMatrix([[2], [0]]), replace(schema, feature_names=None))[:, 0], [2, 0]
    )
    with pytest.raises(ValueError, match="'c' by its codes alone"):
        cells(DMatrix(frame.astype(str)), schema)


def test_a_missing_column_or_a_wrong_width_is_named():
    schema = DMatrix(TABLE).schema
    with pytest.raises(ValueError, match="lacks columns that the model was trained on: 'price'"):
        cells(DMatrix(TABLE.drop_columns("price")), schema)
    with pytest.raises(ValueError, match="has 2 columns, but the model was trained on 13: 'text'"):
        cells(DMatrix(np.ones((1, 2))), schema)


def test_pandas_types_of_its_own():
    frame = pd.DataFrame(
        {
            0: pd.cut([1, 9], [0, 5, 10]),
            1: pd.period_range("1970-01-01", periods=2, freq="D"),
            2: pd.arrays.SparseArray([0.0, 2.0], fill_value=0.0),
            3: pd.Categorical([True, False]),
        }
    )
    data = DMatrix(frame)
    assert data.feature_names == ["0", "1", "2", "3"]
    assert_array_equal(cells(data), [[0, 0, 0, 1], [1, 86400, 2, 0]])


def test_a_frame_of_one_float_type_is_not_copied():
    array = np.ones((100, 3), np.float32)
    data = DMatrix(pd.DataFrame(array, copy=False))
    assert np.shares_memory(data.features(select_backend("cpu"), data.schema).data, array)


@pytest.mark.parametrize(
    "series", [pd.Series, pl.Series, pa.array, lambda x: pa.chunked_array([x])]
)
def test_labels_weights_and_queries_may_be_columns(series):
    data = DMatrix(np.ones((3, 1)), series([0, 1, 2]), qid=series(["q", "q", "r"]))
    assert_array_equal(data.get_label(), [0, 1, 2])
    assert_array_equal(data.get_group(), [2, 1])
    with pytest.raises(ValueError, match="weight is nan in row 1"):
        data.set_weight(series([1, None, 1]))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pa.table({"tags": [[1], [2]]}), "'tags' has the type"),
        (pl.DataFrame({"tags": [[1], [2]]}), "'tags' has the type"),
        (pd.DataFrame({"tags": [[1], [2]]}), "'tags' cannot be read"),
        (pd.DataFrame({"z": [1j]}), "'z' has the type complex"),
        (pd.DataFrame({"age": [3, "?"]}), "'age' mixes text"),
        ([[1.5], ["n/a"]], "'f0' mixes text, such as 'n/a', with 1.5 in row 0"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "'a' is repeated"),
        (pl.LazyFrame({"a": [1]}), "collect it"),
    ],
)
def test_unreadable_frames(frame, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit({}, (frame, np.zeros(len(frame) if hasattr(frame, "__len__") else 1)))


def test_merged_censuses_give_the_schema_of_all_the_rows(form):
    parts = [TABLE[:1], TABLE[1:2], TABLE[2:]]  # The second has only nulls.
    merged = Census.merge([DMatrix(form(part)).census() for part in parts]).schema()
    assert replace(merged, feature_types=None) == replace(DMatrix(TABLE).schema, feature_types=None)
