"""Tables as people and spreadsheets save them give the same columns, or name what is wrong."""

import contextlib
import csv
import datetime
import gzip
import io
import shlex

import numpy as np
import pytest

pytest.importorskip("duckdb")

import duckdb

from gpuboost.cli import main
from gpuboost.cli.arguments import parse
from gpuboost.cli.inputs import file_options, open_input
from gpuboost.cli.task import choose_task
from gpuboost.data.inputs.columns import Coded, time_of
from gpuboost.data.reading.sheet import FileOptions, Sheet
from gpuboost.data.times import seconds

HEADER = ["town", "price", "day", "y"]
ROWS = [
    ["Malmö", "1234.5", "2024-01-31", "no"],
    ["Oslo, N", "", "2024-02-01", "yes"],
    ["", "-0.25", "2024-03-02", "no"],
]
DAYS = [datetime.datetime.fromisoformat(f"{row[2]}T00:00Z").timestamp() for row in ROWS]
EXPECTED = {"town": ["Malmö", "Oslo, N", None], "price": [1234.5, None, -0.25], "day": DAYS}


def saved(header=HEADER, rows=ROWS, change=(), **dialect):
    swaps, text = dict(change), io.StringIO()
    lines = [header, *([swaps.get(cell, cell) for cell in row] for row in rows)]
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(lines)
    return text.getvalue()


def written(tmp_path, contents, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return str(path)


def read(path, *flags):
    """Each feature's values, and the task."""
    args = parse(["train", path, "--target", "y", *flags])
    with contextlib.ExitStack() as stack:
        source = open_input(path, args, file_options(args, None), None, stack)
        task = choose_task(source.target(None), None, {})
        columns = source.features(0, source.n_rows)._columns
    columns = [seconds(column) if time_of(column) else column for column in columns]
    values = [
        [None if code < 0 else column.levels[code] for code in column.codes]
        if isinstance(column, Coded)
        else [None if np.isnan(number) else number for number in column.tolist()]
        for column in columns
    ]
    return dict(zip(map(str.lower, source.schema.feature_names), values, strict=True)), task


def days(*spellings):
    return list(zip((row[2] for row in ROWS), spellings, strict=True))


COMMAS = [("1234.5", "1234,5"), ("-0.25", "-0,25")]
SAVED = {
    "plain": saved(),
    "byte-order mark and CRLF": "\ufeff" + saved(lineterminator="\r\n"),
    "CR": saved(lineterminator="\r"),
    "mixed line ends": saved().replace("\n", "\r\n", 2),
    "tabs": saved(delimiter="\t"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "semicolons and decimal commas": saved(change=COMMAS, delimiter=";"),
    "quoted decimal commas": saved(change=COMMAS),
    "separator hint": "sep=;\n" + saved(delimiter=";"),
    "thousands": saved(change=[("1234.5", "1,234.5")]),
    "German thousands": saved(change=[*COMMAS, ("1234.5", "1.234,5")], delimiter=";"),
    "title": "Prices, 2024\n\n" + saved(),
    "padded title": "Prices,,,\n,,,\n" + saved(),
    "empty rows": saved().replace("no\n", "no\n\n,,,\n  \n"),
    "empty last column": saved().replace("\n", ",\n"),
    "index column": saved(["", *HEADER], [[i, *row] for i, row in enumerate(ROWS)]),
    "upper-case header": saved([f" {name.upper()}" for name in HEADER]),
    "spaces": saved(change=[("Malmö", " Malmö\u00a0"), ("1234.5", " 1234.5 "), ("", " ")]),
    "NA": saved(change=[("", "NA")]),
    "day first": saved(change=days("31/01/2024", "01/02/2024", "02/03/2024")),
    "month first": saved(change=days("1/31/24", "2/1/24", "3/2/24")),
    "dotted days": saved(change=days("31.01.2024", "01.02.2024", "02.03.2024")),
    "named months": saved(change=days("31-Jan-24", "1-Feb-24", "2-Mar-24")),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, way):
    columns, task = read(written(tmp_path, SAVED[way]))
    assert columns == EXPECTED
    assert task.classes == ["no", "yes"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_flag(tmp_path, encoding):
    path = written(tmp_path, saved().encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read(path)
    assert read(path, "--encoding", encoding)[0] == EXPECTED


def test_gzip_parquet_and_odd_file_names(tmp_path):
    assert read(written(tmp_path, gzip.compress(saved().encode()), "t.csv.gz"))[0] == EXPECTED
    plain, folder = written(tmp_path, saved()), tmp_path / "year=2024"
    folder.mkdir()
    duckdb.execute(f"COPY (FROM '{plain}') TO '{folder}/part.parquet'")
    assert read(str(folder))[0] == EXPECTED
    odd = (folder / "part.parquet").rename(folder / "it's [1]*.parquet")
    (folder / "it's 1.parquet").write_text("a pattern would match this")
    assert read(str(odd))[0] == EXPECTED


def test_every_column_with_decimal_commas(tmp_path):
    columns, task = read(written(tmp_path, "a;b;y\n1,5;2,5;0,5\n3,5;4,5;0,75\n5,5;6,5;1,5\n"))
    assert columns == {"a": [1.5, 3.5, 5.5], "b": [2.5, 4.5, 6.5]}
    assert task.name == "regression"


def column(cells, separator=","):
    rows = [[cell, "ab"[index % 2]] for index, cell in enumerate(cells)]
    return saved(["x", "y"], rows, delimiter=separator)


@pytest.mark.parametrize(
    ("text", "message", "flags", "values"),
    [
        (column(["1", "2", "oops"]), "'oops' in data row 3", ["--missing=oops"], [1, 2, None]),
        (column(["1", "2", "3+"]), "--categorical", ["--categorical=x"], ["1", "2", "3+"]),
        (column(["1", "2", *["lots"] * 9]), "'lots'", ["--missing=lots"], [1, 2, *[None] * 9]),
        (column(["1,234", "12"]), "--decimal", ["--decimal=,"], [1.234, 12]),
        (column(["1,234", "12"]), "--decimal", ["--decimal=."], [1234, 12]),
        (column(["1.234", "12"], ";"), "--decimal", ["--decimal=,"], [1234, 12]),
        (
            column(["1/2/1970", "1/3/1970"]),
            "--date-format",
            ["--date-format=%m/%d/%Y"],
            [86400, 172800],
        ),
    ],
)
def test_a_doubt_is_an_error_that_its_flag_settles(tmp_path, text, message, flags, values):
    path = written(tmp_path, text)
    with pytest.raises(ValueError, match=message):
        read(path)
    assert read(path, *flags)[0] == {"x": values}


def test_a_stray_word_is_found_far_down(tmp_path):
    with pytest.raises(ValueError, match="'twelve' in data row 150001"):
        read(written(tmp_path, column([*range(150_000), "twelve"])))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (column(["1.5", "2,5"]), "'2,5' in data row 2.*--decimal ,"),
        (column(["$5", "$7"]), r"'\$5' in data row 1"),
        (column(["2024-01-01", "soon", "2024-01-03"]), "'soon'.*not a date"),
        (saved() + "Bergen,1\n", "line 5, has fewer cells"),
        (saved() + "Bergen,1,5,2024-01-01,no\n", "line 5, has more cells"),
        (saved() + '"Bergen,1,2024-01-01,no\nx,1,2024-01-01,no\n', "line 5, has a quote"),
        ("x,x,y\n1,2,3\n", "two columns named 'x'"),
        ("x,why\n1,2\n", "no column 'y'"),
        ("x,y\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_a_broken_table_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(written(tmp_path, text))


def test_words_booleans_and_sentinels(tmp_path):
    text = "band,flag,x,y\n18_25,TRUE,-999.0,007\n26_40,false,?,010\n18_25,,inf,007\n"
    columns, task = read(written(tmp_path, text), "--missing=-999")
    assert columns == {
        "band": ["18_25", "26_40", "18_25"],
        "flag": [1, 0, None],
        "x": [None, None, np.inf],
    }
    assert task.classes == ["007", "010"]


def test_duckdb_can_reach_nothing_but_the_table(tmp_path):
    path, other = written(tmp_path, saved()), written(tmp_path, saved(), "other.csv")
    with contextlib.ExitStack() as stack:
        sheet = Sheet(path, FileOptions(), [], stack)
        for name in ("enable_external_access", "autoinstall_known_extensions"):
            assert sheet.one(f"SELECT current_setting('{name}')") == (False,)
        with pytest.raises(ValueError, match="disabled by configuration"):
            sheet.query(f"FROM read_csv('{other}')")


ALIGNED = """\
town         price         day    y
Malmö       1234.5  2024-01-31   no \t
"Oslo, N"       NA  2024-02-01  yes

   NA        -0.25 \t2024-03-02   no
"""


@pytest.mark.parametrize("flags", [[], ["--separator", " "], ["--separator=space"]])
@pytest.mark.parametrize("text", [ALIGNED, "Prices in 2024\n\n" + ALIGNED, saved(delimiter=" ")])
def test_columns_set_apart_by_spaces(tmp_path, text, flags):
    assert read(written(tmp_path, text), *flags)[0] == EXPECTED


def test_aligned_columns_with_no_header_or_a_gap(tmp_path):
    path = written(tmp_path, '  1  "a  b"  no\n 20     a5" yes\n')
    columns, _ = read(path, "--no-header", "--separator=space", "--target=f2")
    assert columns == {"f0": [1, 20], "f1": ["a  b", 'a5"']}
    with pytest.raises(ValueError, match="line 3, has fewer cells than the header's 4"):
        read(written(tmp_path, ALIGNED.replace("NA  2024", "    2024")))
    with pytest.raises(ValueError, match="Its columns are 'id', 'sale y'"):
        read(written(tmp_path, "id,sale y\n1,2\n"))


@pytest.mark.parametrize(
    "words",
    [
        ["#" * 300, "not measured, " * 20],
        ["don't know", 'a "gap"', "$HOME `x` \\ !"],
        ["two  spaces", "two\nlines", "no\u00a0break", "\u200b", "bell\a"],
        ["--", "-x", "---", "--drop"],
        ["İ", "ΚΕΝΟΣ"],
    ],
)
def test_the_advice_for_stray_words_works_when_pasted(tmp_path, capsys, words):
    path = written(tmp_path, column([*range(20), *words]))
    assert main(["cv", path, "--target=y"]) == 1
    advice = capsys.readouterr().err.partition(" or pass ")[2].partition(" if that")[0]
    assert read(path, *shlex.split(advice))[0] == {"x": [*range(20), *[None] * len(words)]}


def test_two_dashes_are_a_missing_word_in_any_form(tmp_path):
    path, config = written(tmp_path, column([1, "--"])), written(tmp_path, 'missing = "--"', "c")
    for flag in ("--missing=--", f"--config={config}"):
        assert read(path, flag)[0] == {"x": [1, None]}


@pytest.mark.parametrize(
    "cells", [[f"${n}" for n in range(30)], ["1.5", "2.5", "2,5"], ["6.2", "6.2\x1a"]]
)
def test_numbers_are_not_offered_as_missing_words(tmp_path, cells):
    with pytest.raises(ValueError, match="Correct it") as caught:
        read(written(tmp_path, column(cells)))
    assert "--missing" not in str(caught.value)


NUMBERS = [f"0{2100 + n}" for n in range(30)]


@pytest.mark.parametrize(
    "codes",
    [
        ["PC 17599", "A/5 21171", "STON/O2. 3101282", "LINE"],
        ["pc 17599", "pc 17599"],
        ["SW1A 1AA", "K1A 0B1"],
        ["02134-1001", "10001-0001"],
        ["85123A", "1012 AB"],
        ["4F-77", "12-3456-7"],
    ],
)
def test_codes_among_numbers_make_categories(tmp_path, capsys, codes):
    assert read(written(tmp_path, column(NUMBERS + codes)))[0] == {"x": NUMBERS + codes}
    assert "holds codes such as" in capsys.readouterr().err


@pytest.mark.parametrize(
    "cells",
    [
        ["O5"],
        ["#####", "n.a.", "Err:502", "Err:502"],
        ["12 kg", "13kg", "1200 mg"],
        ["1500W", "2048 MB"],
        ["USD 12", "Rs. 500"],
        ["about 12", "less than 5"],
        ["R$ 5", "US$7"],
        ["1,23,456", "12,34,567"],
        ["2024-01-31", "31/01/2024"],
        ["x1", "x2", "0.5", "1.5", "2.5"],
        ["x1", "x2", *range(1000)],
    ],
)
def test_slips_and_amounts_among_numbers_are_not_codes(tmp_path, cells):
    with pytest.raises(ValueError, match="data row 31, which is not a number"):
        read(written(tmp_path, column(NUMBERS + cells)))


@pytest.mark.parametrize("form", ["{} kg", "{}.5km/h", "EUR {}", "R$ {}"])
def test_a_column_of_amounts_with_units_gets_a_warning(tmp_path, capsys, form):
    read(written(tmp_path, column(map(form.format, range(30)))))
    assert "If it holds amounts, remove their units" in capsys.readouterr().err


@pytest.mark.parametrize("bands", [["<25", "25-29", "30+"], [">=7.25", "< 7.25"], ["[40, 50)"] * 2])
def test_a_column_of_bands_is_categorical(tmp_path, bands):
    assert read(written(tmp_path, column(bands)))[0] == {"x": bands}
