import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from prml_jax.cli.tables import TableError, numbers


def as_file(frame, form="csv"):
    write = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[form]
    write(stream := io.BytesIO(), index=False)
    return stream.getvalue()


@pytest.mark.parametrize(("form", "row"), [("csv", 42), ("xlsx", 42), ("parquet", 41)])
def test_a_row_of_totals_is_dropped_or_kept_only_when_told(form, row, weather, truth, read):
    names, rows = weather[0][1:], np.vstack([truth, np.nansum(truth, 0).round(1)])
    content = as_file(pd.DataFrame(rows, columns=names), form)
    for used in (names, ["temp"]):
        with pytest.raises(TableError, match=f"^row {row} .*--footer-rows 1.*--footer-rows 0"):
            numbers(read(content), used)
    assert_array_equal(numbers(read(content, footer_rows=1), names).values, truth)
    assert_array_equal(numbers(read(content, footer_rows=0), names).values, rows)


def test_totals_of_either_sign_count_if_every_column_has_them(read):
    table = read("a,b\n5,1\n-4,-7\n2,3\n3,-3\n")
    assert numbers(table, ["a"]).values[-1] == 3
    with pytest.raises(TableError, match="row 5 holds the sums"):
        numbers(table, ["a", "b"])


def test_a_footer_may_be_notes(read):
    text = "a,b\n1,2\n3,4\nTotal,6\n"
    with pytest.raises(TableError, match=r"row 4, column 'a'.*--footer-rows"):
        numbers(read(text), ["a"])
    table = read(text + "\nSource: a survey\n,\n", footer_rows=2)
    assert numbers(table, ["a", "b"]).values.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("values", "form"),
    [
        ([-3.5, -999, 20], "csv"),
        ([0, 999, 360], "xlsx"),
        ([1, 99, 5], "csv"),
        ([0, -99, 50_000], "csv"),
        (np.float32([1, -999.9, 2]), "parquet"),
    ],
)
def test_a_code_is_a_gap_or_a_number_only_when_told(values, form, read):
    content, code = as_file(pd.DataFrame({"v": values}), form), str(values[1])
    code += ".0" * (form == "csv" and isinstance(values[0], float))
    with pytest.raises(TableError, match=f"'v': .*--missing '{code}'.*--not-missing '{code}'"):
        numbers(read(content), ["v"])
    assert np.isnan(numbers(read(content, missing=[code]), ["v"]).values[1])
    assert_array_equal(numbers(read(content, not_missing=[code]), ["v"]).values[:, 0], values)


def test_keeping_one_code_does_not_hide_another(read):
    with pytest.raises(TableError, match="row 5, column 'v': -99 "):
        numbers(read("v\n1\n2\n-999\n-99\n", not_missing=["-999"]), ["v"])


@pytest.mark.parametrize("values", [[1010, 999, 1012], [7, 99, 60], [1, 10**6, 2], [1, 2, 3]])
def test_plausible_values_need_no_option(values, read):
    table = read(as_file(pd.DataFrame({"v": values})))
    assert_array_equal(numbers(table, ["v"]).values[:, 0], values)
