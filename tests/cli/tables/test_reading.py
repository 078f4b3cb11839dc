import csv
import io
import random
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from prml_jax.cli.tables import ReadOptions, TableError, labels, numbers, numeric_columns
from prml_jax.cli.tables import read_table as read_path


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("seed", range(60))
def test_a_random_dialect_gives_the_same_numbers(seed, weather, truth, read):
    pick = random.Random(seed).choice
    rng = np.random.default_rng(seed)
    truth[:, 5] = rng.normal(size=len(truth)) * 10.0 ** rng.integers(-30, 30, len(truth))
    separator, decimal, pad = pick(",;\t|"), pick(".,"), pick(["", " "])
    stream = io.StringIO()
    stream.write(pick(["", "\ufeff"]))
    writer = csv.writer(
        stream,
        delimiter=separator,
        lineterminator=pick(["\n", "\r\n", "\r"]),
        quoting=pick([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writerows(pick([[], [["Weather, NYC; 2013"], []], [["Station", "EWR"] + [""] * 8]]))
    writer.writerow(pad + pick([name, name.upper()]) for name in weather[0])
    for row in truth.tolist():
        gap = pick(["", "NA", "n/a", "NaN", "NULL", "-", "#N/A"])
        cells = [gap if np.isnan(value) else repr(value).replace(".", decimal) for value in row]
        writer.writerow(["EWR", *(pad + cell for cell in cells)])
        writer.writerows(pick([[]] * 9 + [[[]], [[""] * 10], [["  "]]]))
    table = read(stream.getvalue())
    assert numeric_columns(table) == table.resolve(weather[0][1:])
    assert_array_equal(numbers(table, weather[0][1:]).values, truth)


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet"])
def test_every_format_comes_through_a_pipe(form, weather, truth, monkeypatch):
    names = weather[0][1:]
    rows = [["NA" if np.isnan(value) else value for value in row] for row in truth.tolist()]
    data = {
        "csv": "\n".join(map(",".join, weather)).encode(),
        "xlsx": workbook(data=[["Weather"], [], names, *rows[:5], [], *rows[5:]], spare=[]),
        "parquet": parquet(**dict(zip(names, truth.T, strict=True))),
    }[form]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    table = read_path("-")
    assert_array_equal(numbers(table, numeric_columns(table)).values, truth)


def test_labels_agree_across_formats(read):
    day, later = datetime(2013, 1, 2), datetime(2013, 1, 2, 6)
    columns = {
        "id": [7.0, 120000000000.0, 7.0],
        "site": ["007", "NA", " 007 "],
        "day": [day, later, day],
    }
    text = "id,site,day\n7,007,2013-01-02\n120000000000,NA,2013-01-02 06:00:00\n7,007,2013-01-02"
    sheet = workbook(data=[list(columns), *zip(*columns.values(), strict=True)])
    for content in (text, parquet(**columns), sheet):
        found = labels(read(content), ["ID", "site", "day"])
        assert found.codes.tolist() == [0, 1, 0]
        assert found.keys == [
            ("7", "007", "2013-01-02"),
            ("120000000000", "NA", "2013-01-02 06:00:00"),
        ]


@pytest.mark.parametrize(
    ("zone", "clock"),
    [("Europe/Zurich", "02:00:00+02:00"), ("UTC", "02:00:00.25+00:00"), (None, "02:00:00")],
)
def test_a_timestamp_is_one_label_from_any_program(zone, clock, read):
    label = f"2024-04-03 {clock}"
    frame = pd.DataFrame({"t": pd.DatetimeIndex([label], tz=zone), "v": 1})
    for content in (frame.to_parquet(), frame.to_csv(), pl.from_pandas(frame).write_csv()):
        assert labels(read(content), ["t"]).keys == [(label,)]


def test_truth_values_and_decimals_label_alike(read):
    for content in ("a,b\nTRUE,7\n", parquet(a=[True], b=[Decimal("7.00")])):
        assert labels(read(content), ["a", "b"]).keys == [("true", "7")]


def test_a_failed_formula_is_not_taken_for_a_gap(read):
    table = read(workbook(data=[["a"], [1.5], ["#N/A"], ["#DIV/0!"]]))
    with pytest.raises(TableError, match="row 4, column 'a': '#DIV/0!'"):
        numbers(table, ["a"])


def test_a_blank_label_names_its_row(weather, read):
    weather[9][0] = " "
    with pytest.raises(TableError, match="row 10, column 'origin': the label is blank"):
        labels(read(weather), ["origin"])
    assert labels(read(weather), ["origin"], allow_blank=True).keys == [("EWR",), ("",)]


def test_row_numbers_count_titles_and_empty_rows(read):
    for content in (
        "Title\n\na,b\n1,2\n\n  \n,\n3,4\n5,oops\n",
        workbook(data=[["Title"], [], ["a", "b"], [1, 2], [], [" "], [], [3, 4], [5, "oops"]]),
    ):
        with pytest.raises(TableError, match="row 9, column 'b': 'oops'"):
            numbers(read(content), ["b"])


@pytest.mark.parametrize(
    ("content", "message", "option"),
    [
        ("a,b\nx,1\né,2\n".encode("cp1252"), "row 3.*--encoding", {"encoding": "cp1252"}),
        ("a,b\nx,1\ny,2\n".encode("utf-16-le"), "row 1.*--encoding", {"encoding": "utf-16-le"}),
        ("site,2019\nx,1\ny,2\n", "row 1 .*--header-row", {"header_row": 1}),
        ("x,1\ny,2\n", "row 1 looks like data.*--header-row", {"header_row": 0}),
        (
            workbook(notes=[["hello"]], Data=[["a", "b"], ["x", 1], ["y", 2]]),
            "--sheet from 'notes', 'Data'",
            {"sheet": "data"},
        ),
    ],
    ids=["cp1252", "utf-16", "numeric names", "no header", "two sheets"],
)
def test_the_option_in_the_message_settles_the_file(content, message, option, read):
    with pytest.raises(TableError, match=message):
        read(content)
    table = read(content, **option)
    assert numbers(table, table.names[1:]).values.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\na,b\n1,2\n\n \n3\n4,5\n", "row 6 has 1 cells where the header has 2.*--separator"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells"),
        ("a,b,c\n1,2\n3,4\n5,6\n", "--header-row"),
        ("a\n1,5\n2,5\n3,5\n", "--separator"),
        ('a,b\n1,x\n2,"y\n3,z\n', "row 3, column 'b': a quote is not closed"),
        ("\n\n", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n,\n", "no rows"),
        (workbook(data=[["a", "b"]]), "no rows"),
        (workbook(data=[["a"], [1]])[:300], "not a readable xlsx"),
        (parquet(a=[1])[:-9], "not readable Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "binary",
)
def test_a_broken_file_is_refused(content, message, read):
    with pytest.raises(TableError, match=message):
        read(content)


def test_commas_in_names_and_semicolons_in_cells_do_not_mislead(read):
    assert read("temp, C;wind, kt\n1,5;2,5\n3,5;4,5\n").names == ["temp, C", "wind, kt"]
    assert read("tags,x\na;b,1\nc;d,2\n").names == ["tags", "x"]


def test_names_ignore_case_unless_it_tells_columns_apart(read):
    table = read(" Temp ,t,T,x,x\n1,2,3,4,5\n")
    assert numbers(table, ["temp ", "T", "t", "X#5"]).values.tolist() == [[1, 3, 2, 5]]
    with pytest.raises(TableError, match=r"row 1: 'x' matches several.*'x#4', 'x#5'"):
        table.resolve(["x"])
    with pytest.raises(TableError, match="no column 'tmp'; the columns are 'Temp', 't'"):
        table.resolve(["tmp"])
    with pytest.raises(TableError, match="'Temp' is named more than once"):
        table.resolve(["temp", "TEMP"])


@pytest.mark.parametrize(
    "option",
    [
        {"separator": ";;"},
        {"date_format": "mixed"},
        {"decimal": "x"},
        {"decimal": ",", "thousands": ","},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(TableError, match=f"--{next(iter(option)).replace('_', '-')}"):
        ReadOptions(**option)


def test_importing_loads_nothing_heavy():
    code = "import sys, prml_jax.cli.tables; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "sklearn", "openpyxl"} & set(loaded)


@pytest.mark.parametrize(
    "content", ["x,y\n1,2,\n3,4,\n5,6,\n", "# site 4\n# north, upper\nx,y\n1,2\n3,4\n5,6\n"]
)
def test_closing_separators_and_opening_comments_read_like_a_clean_file(content, read):
    assert numbers(read(content), ["x", "y"]).values.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_ditto_marks_are_refused_and_a_note_of_two_lines_is_not(read):
    with pytest.raises(TableError, match="row 3, column 'site': a stray quote"):
        read('x,site,y\n1,a,2\n2,",3\n3,",4\n4,b,5\n')
    assert len(read('x,site,y\n1,a,2\n2,"one, two\nthree",3\n')) == 2


def test_a_header_may_leave_a_column_unnamed(read):
    assert read("a,,c\n1,2,3\n4,5,6\n").names == ["a", "#2", "c"]


def test_periods_in_parquet_are_their_starts(read):
    content = pd.DataFrame({"t": pd.PeriodIndex(["1970-01-02", None], freq="D")}).to_parquet()
    np.testing.assert_array_equal(numbers(read(content), ["t"]).values[:, 0], [86400, np.nan])


def written_by_xlsxwriter(write):
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([["x", "y"], [1, 2], [2, 4], [0, 0]]):
            sheet.write_row(at, 0, row)
        write(sheet)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        written_by_xlsxwriter(lambda sheet: sheet.write_formula("B3", "=A3*2")),
        written_by_xlsxwriter(lambda sheet: sheet.write_array_formula("B3:B4", "{=A3:A4*2}")),
        workbook(data=[["x", "y"], [1, 2], [2, "=A3*2"], [0, 0]]),
    ],
    ids=["zero", "array", "no result"],
)
def test_an_uncalculated_formula_is_refused_only_where_it_is_used(content, read):
    table = read(content)
    assert numbers(table, ["x"]).values[:, 0].tolist() == [1, 2, 0]
    for use in (numbers, labels, lambda table, _: numeric_columns(table)):
        with pytest.raises(TableError, match=r"row 3, column 'y': .*open the file.*save it"):
            use(table, ["y"])


def test_calculated_formulas_are_read(read):
    def give_results(sheet):
        sheet.write_formula("B3", "=A3*2", None, 4)
        sheet.write_formula("B4", "=A4*2", None, 0)

    def as_excel_saves(sheet):
        sheet.write_formula("B4", "=A4*2")

    with ZipFile(saved := io.BytesIO(), "w") as new:
        old = ZipFile(io.BytesIO(written_by_xlsxwriter(as_excel_saves)))
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' fullCalcOnLoad="1"', b""))
    pl.DataFrame({"y": [2, 4, 0]}).write_excel(plain := io.BytesIO())
    for content in (written_by_xlsxwriter(give_results), saved.getvalue(), plain.getvalue()):
        assert numbers(read(content), ["y"]).values[:, 0].tolist() == [2, 4, 0]


def test_merged_cells_all_hold_the_value(read):
    index = pd.MultiIndex.from_product([["a", "b"], [7.5], [1, 2]], names=["site", "depth", "n"])
    pd.DataFrame({"v": [1, None, 3, 4]}, index).to_excel(stream := io.BytesIO())
    table = read(stream.getvalue())
    assert labels(table, ["site"]).codes.tolist() == [0, 0, 1, 1]
    assert_array_equal(numbers(table, ["depth", "v"]).values.T, [[7.5] * 4, [1, np.nan, 3, 4]])


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()])
def test_text_in_parquet_is_as_ambiguous_as_any(kind, read):
    doubtful = pa.array(["957", "1.007"], kind)
    with pytest.raises(TableError, match=r"row 2, column 'a': '1\.007' is ambiguous"):
        numbers(read(parquet(a=doubtful)), ["a"])
    settled = read(parquet(a=doubtful, b=pa.array(["2.5", "1"], kind)))
    assert numbers(settled, ["a"]).values[1, 0] == 1.007


def test_a_number_in_a_sheet_is_not_ambiguous_beside_text(read):
    table = read(workbook(data=[["a", "b"], [957, 957], [1.007, "1.007"], ["NA", 1]]))
    assert_array_equal(numbers(table, ["a"]).values[:, 0], [957, 1.007, np.nan])
    with pytest.raises(TableError, match="row 3, column 'b'"):
        numbers(table, ["b"])


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("   x      y\n 1.5    -20\n\n10.0    300  \n", {}),
        ("# run 4\n# x y\n1.5e+00 -2.0e+01\n1.0e+01 3.0e+02\n", {}),
        ('A title\nsite   x   y\n"New York" 1.5 -20\nOslo   10  300', {}),
        ("x   y\n1,5 \t -20\n10,0   300\n", {"separator": "spaces"}),
    ],
)
def test_columns_aligned_with_spaces(content, options, read):
    assert numbers(read(content, **options), ["x", "y"]).values.tolist() == [[1.5, -20], [10, 300]]


def test_a_gap_between_aligned_columns_is_refused(read):
    with pytest.raises(TableError, match="row 3 has 2 cells where the header has 3"):
        read("a  b  c\n1  2  3\n4     6\n7  8  9\n")


@pytest.mark.parametrize(
    ("name", "cell", "value"),
    [("load", "1 234", 1234), ("start time", "1970-01-01 1:00 AM", 3600), ("wind speed", "5", 5)],
)
def test_spaces_within_a_single_column_do_not_split_it(name, cell, value, read):
    assert numbers(read(f"{name}\n{cell}\n{cell}\n"), [name]).values.tolist() == [[value]] * 2
