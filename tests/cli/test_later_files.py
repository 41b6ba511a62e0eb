"""Files that meet a trained model are read as its training file was."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("duckdb")

import duckdb

import gpuboost as gb
from gpuboost.cli import inputs
from tests.cli import test_commands

run = test_commands.run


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


def test_an_extra_column_may_differ_from_a_feature_only_in_case(run, expected):
    pd.DataFrame({"X": [9, 0], "list": [[1], []], "x": [1.25, 2.25]}).to_parquet("new.parquet")
    assert predict(run, "new.parquet") == expected


def test_a_feature_that_is_there_twice_is_refused(run, expected):
    result = run("predict", "model.json", save("new.csv", "x,x", "1,2"), status=1)
    assert "two columns named 'x'" in result.err


DAYS = pd.to_datetime([f"2024-{month}-{day}" for month in range(1, 13) for day in (2, 11)])


def dated(name, form, days=DAYS):
    return save(name, "day,y", *(f"{day.strftime(form)},{day.day_of_year}" for day in days))


@pytest.mark.parametrize("paged", [[], ["--paged"]])
@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d/%m/%y", "%Y%m%d", "%d %m %Y"])
def test_the_date_format_is_remembered(run, form, paged):
    train(run, dated("iso.csv", "%F"))
    expected = predict(run, "iso.csv")
    train(run, dated("t.csv", form), "--date-format", form, *paged)
    pd.DataFrame({"day": DAYS.as_unit("ms")}).to_parquet("t.parquet")
    for name in ("t.csv", "iso.csv", "t.parquet", dated("named.csv", "%d %b %Y")):
        assert predict(run, name, *paged) == expected
    assert predict(run, dated("other.csv", "%d-%m-%Y"), "--date-format=%d-%m-%Y") == expected
    run("explain", "model.json", "t.csv")
    train(run, "t.csv", "--resume=model.json", "--validation=t.csv", "--early-stopping=0")
    assert predict(run, "t.csv") == predict(run, "iso.csv") != expected


@pytest.mark.parametrize("order", ["%d/%m", "%m/%d"])
def test_the_order_of_day_and_month_that_training_found_is_remembered(run, order):
    days = [*DAYS, pd.Timestamp("2024-01-31")]
    train(run, dated("t.csv", f"{order}/%Y", days), "--validation", dated("v.csv", f"{order}/%Y"))
    expected = predict(run, dated("iso.csv", "%F"))
    assert predict(run, "v.csv") == expected
    assert predict(run, dated("short.csv", f"{order}/%y")) == expected
    other = "%d/%m/%Y" if order == "%m/%d" else "%m/%d/%Y"
    assert predict(run, dated("other.csv", other, days))[:-1] == expected
    assert predict(run, dated("other.csv", other), "--date-format", other) == expected


@pytest.mark.parametrize("number", [45319, 45319.5, 1706659200, 20240131])
def test_numbers_in_a_column_of_dates_are_refused(run, number):
    train(run, dated("t.csv", "%F"))
    pd.DataFrame({"day": [number], "y": 1}).to_parquet("new.parquet")
    mixed = save("mixed.csv", "day,y", "2024-01-01,1", f"{number},1")
    for name in (save("new.csv", "day,y", f"{number},1"), "new.parquet", mixed):
        for result in (
            run("predict", "model.json", name, status=1),
            train(run, name, "--resume=model.json", status=1),
            train(run, "t.csv", "--validation", name, status=1),
        ):
            assert f"'day' of {name} held dates in training, but has the number" in result.err
    expected = predict(run, save("iso.csv", "day", "2024-01-31", "NA"))
    compact = save("compact.csv", "day", "20240131", "NA")
    assert predict(run, compact, "--date-format=%Y%m%d") == expected


def test_dates_in_a_column_of_numbers_get_one_warning(run, monkeypatch):
    train(run, dated("t.csv", "%j"))
    monkeypatch.setattr(inputs, "BATCH_CELLS", 30)
    pd.DataFrame({"day": DAYS}).to_parquet("new.parquet")
    for name in (dated("new.csv", "%F"), "new.parquet"):
        [line] = run("predict", "model.json", name).err.splitlines()
        assert line.startswith("Warning: ") and "'day'" in line


def test_a_model_from_python_knows_its_dates_and_durations(run):
    frame = pd.DataFrame({"day": DAYS + pd.Timedelta("1.25s"), "wait": DAYS - DAYS[5]})
    frame.loc[3] = pd.NaT
    booster = gb.train({}, gb.DMatrix(frame, np.arange(len(frame))), 9)
    booster.save_model("model.json")
    frame.assign(wait=None).to_csv("t.csv")
    assert predict(run, "t.csv") == booster.predict(frame.assign(wait=np.nan)).tolist()
    frame.to_csv("a.csv", columns=["day"])
    duckdb.execute("COPY (SELECT *, INTERVAL 1 HOUR AS wait FROM 'a.csv') TO 't.parquet'")
    assert (
        predict(run, "t.parquet") == booster.predict(frame.assign(wait=pd.Timedelta("1h"))).tolist()
    )


def test_a_column_that_was_empty_in_training_is_not_read(run):
    train(run, save("t.csv", "x,note,y", *["1,,1", "2,NA,2"] * 9))
    expected = predict(run, "t.csv")[:2]
    pd.DataFrame({"x": [1, 2], "note": [[1], [2]]}).to_parquet("new.parquet")
    text = save("new.csv", "x,note,y", "1,late,1", "2,1/2/2024,2")
    for name in (text, "new.parquet", save("absent.csv", "x", "1", "2")):
        assert predict(run, name) == expected
    run("explain", "model.json", text)
    train(run, "t.csv", "--validation", text)
    train(run, "t.csv", "--resume=model.json", "--validation", text)


def test_a_resumed_fit_learns_what_is_new_and_names_new_columns(run):
    train(run, save("t.csv", "shop,note,y", *["a,,1", "b,,2"] * 9))
    rows = ["a,early,0,1", "b,early,0,2", "c,early,0,9", "a,late,0,5"] * 9
    more = save("more.csv", "shop,note,extra,y", *rows)
    err = train(run, more, "--resume=model.json", "--validation", more, "--rounds=30").err
    assert err.count("model lacks: 'extra'") == 1 and "lacked" not in err
    np.testing.assert_allclose(predict(run, more)[:4], [1, 2, 9, 5], atol=0.1)


def test_a_feature_that_no_tree_uses_is_not_read(run):
    train(run, save("t.csv", "x,same,y", *["1,0,1", "2,0,2"] * 9))
    assert (
        predict(run, save("new.csv", "x,same", "1,what", "2,1/2/24")) == predict(run, "t.csv")[:2]
    )


def test_a_column_of_ids_gets_one_warning_and_stays_text(run):
    rows = (f"{'PC ' * (n % 4 == 0)}{17000 + n},{n},{n}" for n in range(40))
    assert train(run, save("t.csv", "ticket,x,y", *rows)).err.count("Warning: Nearly all") == 1
    assert (
        predict(run, save("new.csv", "ticket,x", "17001,1", "0099,1"))
        == predict(run, "t.csv")[1:2] * 2
    )


def test_long_ids_do_not_pass_through_floats(run):
    frame = pd.DataFrame({"id": pd.Categorical(2**60 + np.arange(60) % 3)})
    booster = gb.train({}, gb.DMatrix(frame, np.arange(60) % 3), 5)
    booster.save_model("model.json")
    frame.to_csv("t.csv", index=False)
    assert predict(run, "t.csv") == booster.predict(frame).tolist()


def test_a_model_with_an_offset_gets_advice_for_the_command_line(run):
    data = gb.DMatrix(pd.DataFrame({"x": [1, 2]}), [1, 2], base_margin=[0, 1])
    gb.train({}, data, 1).save_model("model.json")
    [line] = run("predict", "model.json", save("t.csv", "x", "1")).err.splitlines()
    assert line.startswith("Warning: ") and "with --offset" in line
