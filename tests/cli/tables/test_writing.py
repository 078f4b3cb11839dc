from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from prml_jax.cli.tables import (
    TableError,
    check_output,
    labels,
    numbers,
    numeric_columns,
    read_table,
    write_table,
    write_text,
)


def test_text_comes_back_as_it_was_written(read, capsysbinary, monkeypatch):
    monkeypatch.setattr(write_text, "CELLS_AT_ONCE", 1)
    rows = ["id; Note ;x", '007;"a;""b""\nc";1,50', "NA;é;NA", "8;;2e0"]
    write_table(read("\n".join(rows)), append={"p": np.array([0.25, np.nan, 3])})
    expected = [row + new for row, new in zip(rows, [";p", ";0,25", ";", ";3"], strict=True)]
    assert capsysbinary.readouterr().out.decode() == "\n".join(expected) + "\n"


def test_filling_changes_only_the_gaps(read, capsys):
    table = read("x;y\n1,50;NA\nn/a;2\n-999;3\nNA;4\n", missing=["-999"])
    write_table(table, "-", fill={"X": np.array([9, 0.5, 7, np.nan])})
    assert capsys.readouterr().out == "x;y\n1,50;NA\n0,5;2\n7;3\nNA;4\n"


def test_a_missing_date_is_not_filled_with_seconds(read):
    with pytest.raises(TableError, match="row 3, column 't'"):
        write_table(read("t,x\n2024-04-03,1\n,2\n"), fill={"t": np.ones(2)})


def test_a_new_column_never_takes_an_existing_name(read, capsys):
    assert write_table(read("P,p_2\n1,2\n"), append={"p": np.array([3.0])}) == ["p_3"]
    assert capsys.readouterr().out == "P,p_2,p_3\n1,2,3\n"


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
def test_round_trip(suffix, weather, truth, read, tmp_path):
    for row in weather[1:]:
        row[0], row[1] = "007", "1.0"
    new = np.random.default_rng(0).normal(size=len(truth))
    out = tmp_path / f"out.{suffix}"
    write_table(read(weather), out, append={"p": new}, fill={"pressure": new}, keep_text=["month"])
    truth[:, 7] = np.where(np.isnan(truth[:, 7]), new, truth[:, 7])
    table = read_table(out)
    assert table.names == [*weather[0], "p"]
    assert labels(table, ["origin", "month"]).keys == [("007", "1.0")]
    assert_array_equal(numbers(table, table.names[1:]).values, np.column_stack([truth, new]))


def test_only_plain_numbers_lose_their_text_type(read, tmp_path):
    write_table(read("a;b;c;d;e\n1;2,5;1,10;007;nan\n;3,0;1,1;8;1\n"), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "a": [1, None],
        "b": [2.5, 3.0],
        "c": ["1,10", "1,1"],
        "d": ["007", "8"],
        "e": ["nan", "1"],
    }


def test_xlsx_holds_no_formula_and_loses_no_digits(tmp_path):
    columns = {
        "=name": ["=1+1"],
        "error": ["#N/A"],
        "id": [2**60],
        "at": [datetime(2024, 4, 3, tzinfo=UTC)],
        "list": [[1, 2]],
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    write_table(read_table(tmp_path / "in.parquet"), tmp_path / "out.xlsx")
    header, row = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for cell in header + row} == {"s"}
    expected = ["=1+1", "#N/A", str(2**60), "2024-04-03 00:00:00+00:00", "[1, 2]"]
    assert [cell.value for cell in row] == expected


def test_typed_cells_become_plain_text(tmp_path, capsys):
    columns = {
        "half": np.array([1.5], np.float16),
        "at": [datetime(2024, 4, 3, 6)],
        "lasted": [timedelta(seconds=90)],
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    write_table(read_table(tmp_path / "in.parquet"))
    assert capsys.readouterr().out == "half,at,lasted\n1.5,2024-04-03 06:00:00,0:01:30\n"


def test_a_sheet_keeps_the_type_of_each_cell(tmp_path):
    rows = [("id", "at"), (7, datetime(2024, 4, 3)), ("007", datetime(2024, 4, 3, 6))]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path := tmp_path / "book.xlsx")
    write_table(read_table(path), path)
    assert list(openpyxl.load_workbook(path).active.values) == rows


def test_a_failure_leaves_the_old_file_and_nothing_else(read, tmp_path):
    (out := tmp_path / "out.xlsx").write_text("precious")
    with pytest.raises(TableError, match=r"row 2 .*column 'a'.*32,767"):
        write_table(read(f"a,b\n{'x' * 32_768},1\n"), out)
    assert out.read_text() == "precious"
    assert {path.name for path in tmp_path.iterdir()} == {"input", "out.xlsx"}


def test_an_impossible_output_is_refused_before_any_work(read, tmp_path):
    table = read("a,b\n1,2\n")
    assert check_output(replace(table, row_numbers=range(2**20 - 1)), "out.xlsx") == ".xlsx"
    with pytest.raises(TableError, match="xlsx holds 1,048,575 rows"):
        check_output(replace(table, row_numbers=range(2**20)), "out.xlsx")
    with pytest.raises(TableError, match="must end in"):
        check_output(table, "out.json")
    with pytest.raises(TableError, match="no folder"):
        check_output(table, tmp_path / "absent" / "out.csv")


def test_xlsx_keeps_every_character(tmp_path):
    texts = ["a_x0041_b", "_x0041_x0042_", "_x0041\x07", "a\uffffb", "a\r\nb", " ", " a "]
    pq.write_table(pa.table({texts[0]: texts, "n": range(7)}), tmp_path / "in.parquet")
    write_table(read_table(tmp_path / "in.parquet"), out := tmp_path / "out.xlsx")
    table = read_table(out)
    assert (table.header[0], table.columns[0].to_pylist()) == (texts[0], texts)
    assert openpyxl.load_workbook(out).active.max_row == 8  # its parser is strict about XML


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 14, 2, name="step"),
        pd.RangeIndex(2),
        pd.Index([5, 3]),
        pd.MultiIndex.from_product([["a"], pd.DatetimeIndex(["2024", "2026"], tz="CET")]),
    ],
    ids=["named range", "default", "unnamed", "two levels"],
)
def test_parquet_keeps_the_index_of_a_data_frame(index, read, tmp_path):
    table = read(pd.DataFrame({"v": pd.array([1, None], "Int64")}, index).to_parquet())
    assert numeric_columns(table) == ["v"]
    write_table(table, tmp_path / "out.parquet", fill={"v": np.array([0, 2.5])})
    expected = pd.DataFrame({"v": [1, 2.5]}, index)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)
