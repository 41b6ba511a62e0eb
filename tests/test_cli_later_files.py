"""Files that meet a trained model are read as its training file was."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests import test_cli

run = test_cli.run


def save(name, *lines):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def train(run, file, *flags, **how):
    return run("train", file, "-t", "y", "--task=regression", "--rounds=5", *flags, **how)


def predict(run, file, *flags):
    result = run("predict", "model.json", file, "--json", *flags)
    assert not result.err
    return [row["prediction"] for row in json.loads(result.out)]


@pytest.mark.parametrize(("last", "flags"), [("3,000", ["--decimal=,"]), ("3,5", [])])
def test_the_decimal_mark_is_remembered(run, last, flags):
    rows = "x;y", *["1,250;1", "2,250;2", f"{last};3"] * 9
    train(run, save("t.csv", *rows), *flags, "--validation", save("v.csv", "x;y", "1,250;1"))
    low, high = predict(run, save("clean.csv", "x", '"1.25"', "1250"))
    assert low < high
    assert predict(run, save("a.csv", "x;id", "1,250;a", "1.250;b")) == [low, high]
    assert predict(run, save("one_column.csv", "x", "1,250")) == [low]
    assert predict(run, "a.csv", "--decimal=.") == [high, low]
    assert predict(run, save("other_separator.csv", "x,id", "1.250,a")) == [low]
    assert predict(run, save("other_mark.csv", "x;id", "1.250;a", "0.5;b")) == [low, low]


@pytest.fixture
def expected(run):
    train(run, save("t.csv", "x,y", *["1.25,1", "2.25,2"] * 9))
    return predict(run, save("clean.csv", "x", "1.250", "2.250"))


@pytest.mark.parametrize(
    "lines",
    [
        ["note,x,note", "a,1.250,b", "c,2.250,d"],
        ["x,sizes", '1.250,"1,2"', '2.250,"3,4"'],
        ["x;version", "1,25;1.5", "2,25;1.6"],
        ["x;other", "1,250;0,5", "2,250;0,5"],
        ["x,essay", "1.250," + "word " * 600_000, "2.250,\0"],
    ],
)
def test_extra_columns_of_a_text_file_change_nothing(run, expected, lines):
    assert predict(run, save("new.csv", *lines)) == expected


def test_extra_columns_of_a_parquet_file_are_not_read(run, expected):
    import pyarrow as pa
    from pyarrow import parquet

    extras = {
        "broken": pa.array([b"\xff", b"\xfe"]).view(pa.string()),
        "nested": [{"a": [1]}, None],
        "nothing": [None, None],
    }
    Path("parts").mkdir()
    parquet.write_table(pa.table(extras | {"x": [1.25, 2.25]}), "parts/1.parquet")
    parquet.write_table(pa.table({"x": [1.25, 2.25], "nested": ["a", "b"]}), "parts/2.parquet")
    assert predict(run, "parts") == expected * 2


def test_a_feature_that_is_there_twice_is_refused(run, expected):
    result = run("predict", "model.json", save("new.csv", "x,x", "1,2"), status=1)
    assert "two columns named 'x'" in result.err
