import re
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from prml_jax.cli.tables import TableError, numbers, numeric_columns, read_table

APRIL_3 = datetime(2024, 4, 3, tzinfo=UTC).timestamp()
DAY, HOUR = 86400, 3600


@pytest.fixture
def column(read):
    def column(cells, between=",", **options):
        text = f"site{between}v\n" + "".join(f'a{between}"{cell}"\n' for cell in cells)
        found = numbers(read(text, **options), ["v"])
        return found.values[:, 0], found.kinds[0]

    return column


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "5"], {"thousands": ","}, [1234, 5]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
        (["1.234", "5"], {}, [1.234, 5]),
        (["1.234", "5"], {"between": ";", "thousands": "."}, [1234, 5]),
        (["957", "1.007"], {"between": "\t", "thousands": "."}, [957, 1007]),
        (["0.957", "1.007"], {"between": "\t"}, [0.957, 1.007]),
        (["1,234", "0,125"], {"between": ";"}, [1.234, 0.125]),
        (["1,234", "2,345.5"], {}, [1234, 2345.5]),
        (["1.234", "2.345,5"], {"between": ";"}, [1234, 2345.5]),
        (["1\u00a0234,5", "−2", "+3"], {}, [1234.5, -2, 3]),
        (
            ["-999.0", "Offline", "inf", "1"],
            {"missing": ["-999", "offline", "inf"]},
            [nan] * 3 + [1],
        ),
        (["9007199254740993.0000001", "4.9e-324"], {}, [2.0**53 + 2, 5e-324]),
        (["1012.3", "2013"], {"date_format": "ISO8601"}, [1012.3, 2013]),
        (["", "NA"], {}, [nan, nan]),
    ],
)
def test_numbers(cells, options, expected, column):
    values, kind = column(cells, **options)
    assert_array_equal(values, expected)
    assert kind == "number"


@pytest.mark.parametrize(
    ("cells", "options", "expected", "kind"),
    [
        (["2024-04-03", "", "2024-04-03T01:00:00.5"], {}, [0, nan, HOUR + 0.5], "datetime"),
        (["2024/4/3 1:00", "NA", "2024/4/4"], {}, [HOUR, nan, DAY], "datetime"),
        (["2024-04-03T02:00+02:00", "2024-04-03T01:00Z"], {}, [0, HOUR], "zoned datetime"),
        (["2024-04-03 02:00:00 +0200", "2024-04-03 01:00 UTC"], {}, [0, HOUR], "zoned datetime"),
        (["03.04.2024", "13.04.2024"], {}, [0, 10 * DAY], "datetime"),
        (["4/3/2024 12:00 AM", "4/13/2024 1:00 PM"], {}, [0, 10 * DAY + 13 * HOUR], "datetime"),
        (["03/04/2024"], {"day_first": True}, [0], "datetime"),
        (["04/03/2024"], {"day_first": False}, [0], "datetime"),
        (["3 Apr 24", ""], {"date_format": "%d %b %y"}, [0, nan], "datetime"),
        (["20240403"], {"date_format": "%Y%m%d"}, [0], "datetime"),
        (["2024-W14-3"], {"date_format": "%G-W%V-%u"}, [0], "datetime"),
        (["20240403", "2024-04-03T01"], {"date_format": "ISO8601"}, [0, HOUR], "datetime"),
        (["20240403T0200+0200"], {"date_format": "ISO8601"}, [0], "zoned datetime"),
        (["1:30", "23:00:05", "12:00 pm"], {}, [5400, 23 * HOUR + 5, 12 * HOUR], "time"),
        (["01h30"], {"date_format": "%Hh%M"}, [5400], "time"),
    ],
)
def test_times_become_seconds(cells, options, expected, kind, column):
    values, found = column(cells, **options)
    assert_array_equal(values - (0 if kind == "time" else APRIL_3), expected)
    assert found == kind


@pytest.mark.parametrize(
    ("cells", "options", "advice"),
    [
        (["5", "1,234"], {}, "--decimal ',' or --thousands ','"),
        (["5.5", "1,234"], {}, "--thousands ','"),
        (["5", "1,234"], {"between": ";"}, "--decimal ','"),
        (["5", "1.234"], {"between": ";"}, "--thousands '.'"),
        (["957", "1.007"], {"between": "\t"}, "--decimal '.' or --thousands '.'"),
        (["957", "1.007"], {"between": "|"}, "--thousands '.'"),
        (["5,5", "1.234"], {"between": ";"}, "--thousands '.'"),
        (["1.5", "2,5", "3.5"], {}, "--decimal"),
        (["1", "12,34"], {"thousands": ","}, "--decimal"),
        (["1", "offline", "2"], {}, "--missing"),
        (["1", "no", "2"], {}, "--missing"),
        (["1", "-inf"], {}, "infinite.*--missing"),
        (["1", "1e999"], {}, "infinite"),
        (["01/01/2024", "03/04/2024"], {}, "--day-first or --month-first"),
        (["13/04/2024", "04/13/2024"], {}, "--date-format"),
        (["2024-02-28", "2024-02-30"], {}, "--date-format"),
        (["2024-02-28", "2024", "2024-02-29"], {}, "--date-format"),
        (["", "03/04/24"], {}, "--date-format"),
        (["2024-04-03 01:00", "2024-04-03 01:00Z"], {}, "time zone"),
        (["2024-04-03", "2024-04-03T01Z"], {"date_format": "ISO8601"}, "time zone"),
        (["3 Apr 24", "today", "4 Apr 24"], {"date_format": "%d %b %y"}, "--date-format"),
    ],
)
def test_a_doubtful_cell_is_named_with_its_remedy(cells, options, advice, column):
    with pytest.raises(TableError, match=f"^row 3, column 'v': '{cells[1]}' .*{advice}"):
        column(cells, **options)


@pytest.mark.parametrize("cells", [["TRUE", "", "False"], ["yes", "NA", "No"]])
def test_truth_values_are_one_and_zero(cells, column):
    values, kind = column(cells)
    assert_array_equal(values, [1, nan, 0])
    assert kind == "boolean"


def test_other_columns_show_the_decimal_mark(read):
    assert numbers(read("a;b\n1,234;2,5\n"), ["a"]).values == 1.234
    assert numbers(read("a;b\n1.234;2.5\n"), ["a"]).values == 1.234


def test_parquet_types(tmp_path):
    columns = {
        "date": [date(2024, 4, 3), None],
        "zoned": pa.array([int(APRIL_3) * 10**9, None], pa.timestamp("ns", "Asia/Tokyo")),
        "clock": [time(1, 30), None],
        "price": [Decimal("1.15"), None],
        "category": pa.array(["2.5", None]).dictionary_encode(),
        "broken": [1.0, float("inf")],
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    found = numbers(table, list(columns)[:-1])
    assert_array_equal(found.values, [[APRIL_3, APRIL_3, 5400, 1.15, 2.5], [nan] * 5])
    assert found.kinds == ["datetime", "zoned datetime", "time", "number", "number"]
    assert numeric_columns(table) == ["price", "category", "broken"]
    with pytest.raises(TableError, match="row 2, column 'broken': 'inf' is infinite"):
        numbers(table, ["broken"])


def test_another_kind_than_the_model_saw_is_refused(read):
    table = read("a,b\n45385,\n")
    assert numbers(table, ["a", "b"], expect=["number", "datetime"]).values[0, 0] == 45385
    with pytest.raises(TableError, match=r"'a' holds number values.*fitted on datetime"):
        numbers(table, ["a"], expect=["datetime"])


def test_default_columns_leave_out_groups_text_dates_and_empty_columns(read):
    table = read("id,site,day,x,spare,\n1,S1,03.04.2024,2,,\n2,S2,04.04.2024,3,,\n")
    assert numeric_columns(table, exclude=["ID"]) == ["x"]


@pytest.mark.parametrize(
    ("cell", "rows"),
    [("broken", 1), ("offline", 30), ("12%", 40), ("CHF 3.03", 40), ("R$ 3.03", 40)],
)
def test_a_damaged_numeric_column_is_not_passed_over(cell, rows, weather, read):
    for row in weather[1 : rows + 1]:
        row[4] = cell
    table = read(weather)
    with pytest.raises(TableError, match=re.escape(f"row 2, column 'temp': '{cell}' is not a")):
        numbers(table, numeric_columns(table))


@pytest.mark.parametrize("header", [",x", "x,x"])
def test_default_columns_need_names_of_their_own(header, read):
    with pytest.raises(TableError, match=r"row 1, column 'x?#1'.*--columns"):
        numeric_columns(read(f"{header}\n0,5\n1,6\n"))
