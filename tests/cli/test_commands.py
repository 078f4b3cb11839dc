import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from prml_jax import Fits, load, save
from prml_jax.check import catalogue
from tests.saved import CURVES, GROUPS, READINGS, ROWS, SENSORS, TABLE, X, Y

FIT = "fit rvr table.csv --x X --y y --by site,day"


def write(frame, name="table.csv"):
    frame.to_csv(name, index=False)


def test_fit_then_predict_keeps_the_table_and_gives_the_librarys_numbers(cli):
    shuffled = ROWS.sample(frac=1, random_state=0)
    write(shuffled, "new.csv")
    fitted = cli(f"{FIT} --out model.npz")
    assert fitted.out == ""
    assert "fitted 5 of 6 groups" in fitted.err
    assert "could not fit south,3: too few rows" in fitted.err
    fits = load("model.npz")
    assert next(iter(fits)) == ("north", "1")

    result = cli("predict model.npz new.csv --coverage 0.8")
    kept = [line.rsplit(",", 4)[0] for line in result.out.splitlines()]
    assert kept == Path("new.csv").read_text().splitlines()
    query = shuffled[["x"]], shuffled[["site", "day"]].astype(str)
    expected = [fits.predict(*query), *fits.predict_interval(*query, coverage=0.8)]
    names = ["prediction", "prediction_lower", "prediction_upper"]
    np.testing.assert_array_equal(result.table[names].T, expected)
    lower, upper = fits.predict_interval(*query, coverage=0.682689)
    np.testing.assert_allclose(result.table["prediction_std"], (upper - lower) / 2, rtol=1e-5)
    assert result.table["prediction"].corr(result.table["y"]) > 0.9
    assert "skipped 1 row in 1 group that could not be fitted: south,3" in result.err


def test_a_process_is_fitted_applied_and_says_how_many_rows_it_discounted(cli):
    write(ROWS.assign(y=ROWS["y"] + 50 * (ROWS.index == 7))[:20], "spoiled.csv")
    cli("fit gpr spoiled.csv --x x --y y --out model.npz")
    assert load("model.npz").outliers_.tolist() == [7]
    assert cli("info model.npz --groups").table["outliers"].tolist() == [1]
    assert cli("predict model.npz spoiled.csv").table["prediction"].corr(ROWS["y"]) > 0.9


def test_impute_needs_no_model_and_draws_repeat_the_table(cli):
    rows = ROWS[["site", *"abcd"]][:20]
    write(rows, "gaps.csv")
    filled = cli("impute gaps.csv").table
    assert not filled.isna().any(axis=None)
    cli("fit imputer gaps.csv --out imputer.npz")
    assert cli("impute imputer.npz gaps.csv").table.equals(filled)

    draws = cli("impute gaps.csv --draws 3").table
    assert draws["draw"].tolist() == [1] * 20 + [2] * 20 + [3] * 20
    cells = draws[list("abcd")].to_numpy().reshape(3, 20, 4)
    np.testing.assert_array_equal(np.ptp(cells, axis=0) > 0, rows[list("abcd")].isna())

    write(rows.assign(c=rows["c"].where(rows.index != 4, 50)), "new.csv")
    assert "does not apply" in cli("transform imputer.npz gaps.csv", status=1).err
    scored = cli("score imputer.npz new.csv --rows").table
    assert (scored["p_value"].idxmin(), scored["worst_column"][4]) == (4, "c")
    cli("plot imputer.npz new.csv --out chart.svg")
    assert "rows under 0.01" in Path("chart.svg").read_text("utf-8")


def test_rows_with_gaps_are_skipped_and_counted(cli):
    rows = ROWS[:60].assign(site=np.repeat(["007", "7", "NA"], 20))
    rows.loc[3, "x"] = rows.loc[5, "y"] = np.nan
    rows.loc[20:39, "y"] = np.nan
    write(rows)
    err = cli("fit rvr table.csv --x x --y y --by site --out model.npz").err
    assert "skipped 22 rows with a gap in x or y" in err
    assert "could not fit 7: too few rows: every row has a missing value" in err
    assert load("model.npz").summary()["size"].to_dict() == {"007": 18, "7": 0, "NA": 20}
    predictions = cli("predict model.npz table.csv").table["prediction"]
    assert np.flatnonzero(predictions.isna()).tolist() == [3, *range(20, 40)]
    assert cli("info model.npz --groups").table["cause"].notna().tolist() == [False, True, False]


def test_one_model_of_dates_from_a_pipe_with_two_targets(cli, monkeypatch):
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta((X["x"][:20] * 1000).round(), unit="min")
    write(pd.DataFrame({"when": when, "up": Y[:20], "down, really": -Y[:20]}))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("table.csv").read_bytes())))
    cli("""fit rvr - --x when --y up --y '"down, really"' --out model.npz""")
    assert load("model.npz").predict(when.to_frame("when")).shape == (20, 2)
    table = cli("predict model.npz table.csv").table
    np.testing.assert_allclose(table["prediction_up"], Y[:20], atol=0.1)
    np.testing.assert_allclose(table["prediction_down, really"], -Y[:20], atol=0.1)
    cli("plot model.npz table.csv --target 'DOWN, really' --out fit.svg")
    assert all(text in Path("fit.svg").read_text() for text in ("Jan", "down, really"))
    assert "was fitted on datetime" in cli(f"predict model.npz {TABLE} --x x", 1).err


def test_a_fit_without_out_only_summarises_and_warns_in_one_line(cli):
    before = set(Path().iterdir())
    with np.testing.assert_no_warnings():
        lines = cli(f"{FIT} --max-iter 1").err.splitlines()
    assert (
        lines[0] == "warning: 5 of 5 fits reached max_iter before converging; raise max_iter or tol"
    )
    assert lines[-1].startswith("not saved")
    assert set(Path().iterdir()) == before


def test_latent_commands(cli):
    write(ROWS[:20].drop(columns=["x", "y"]))
    assert "columns: a, b, c, d" in cli("fit ppca table.csv --by day --out model.npz").err
    model = load("model.npz")["1"]
    filled = cli("impute model.npz table.csv --errors")
    mean, std = model.impute(READINGS, return_std=True)
    np.testing.assert_array_equal(filled.table[list("abcd")], mean)
    np.testing.assert_array_equal(filled.table["b_std"], std[:, 1])
    np.testing.assert_array_equal(filled.table["b_upper"], model.impute_interval(READINGS)[1][:, 1])
    assert "filled 5 gaps" in filled.err
    cli("transform model.npz table.csv --out z.parquet")
    latents = pd.read_parquet("z.parquet")
    np.testing.assert_array_equal(latents.iloc[:, -2:], model.transform(READINGS))
    assert latents["day"][0] == "1"
    densities = cli("score model.npz table.csv --rows").table["log_density"]
    np.testing.assert_array_equal(densities, model.score_samples(READINGS))


def test_a_model_from_python_finds_its_columns_by_name(cli):
    scores = cli("score curves.npz table.csv --y y").table.set_index(["site", "day"])
    expected = load(CURVES).score(X, Y, GROUPS).dropna()
    assert scores["r2"].to_dict() == expected.to_dict()
    assert (scores["rows"] == 20).all()
    assert "loading_2" in cli("info sensors.npz").out


@pytest.mark.parametrize(
    ("labels", "texts"),
    [
        (pd.RangeIndex(6), ["2", "02", "2.0"]),
        (pd.date_range("2024-01-01", periods=6), ["2024-01-03", "2024-01-03T00:00"]),
        (
            pd.Index([f"2024-04-03T0{hour}:00:00.000000+0200" for hour in range(6)]),
            ["2024-04-03T02:00:00.000000+0200", "2024-04-03 02:00:00+02:00"],
        ),
        (pd.Index([("a", n % 2 == 0, n) for n in range(6)], tupleize_cols=False), ["a,TRUE,2"]),
    ],
)
def test_a_model_without_names_takes_them_by_flag(cli, labels, texts):
    curves = load(CURVES)
    expected = curves["north", 2].predict(pd.DataFrame({"x": [1.5]}))[0]
    curves.estimator._remember(curves.estimator._schema._replace(names=None))
    save(Fits(curves.estimator, curves._results, labels, curves._sizes, {}), "model.npz")
    by = "g,h,i"[: 2 * texts[0].count(",") + 1]
    Path("new.csv").write_text(f"t,{by}\n" + "".join(f"1.5,{text}\n" for text in texts))
    assert "needs 1 named in --x" in cli("predict model.npz new.csv", 1).err
    table = cli(f"predict model.npz new.csv --x t --by {by}").table
    np.testing.assert_allclose(table["prediction"], expected)


def test_an_unseen_group_is_refused_unless_allowed(cli):
    write(ROWS[:30].assign(site=["north"] * 20 + ["east"] * 10))
    assert "row 22: group 'east,1' was not seen" in cli("predict curves.npz table.csv", 1).err
    result = cli("predict curves.npz table.csv --allow-unseen")
    assert result.table["prediction"].isna().tolist() == [False] * 20 + [True] * 10
    assert "10 rows in 1 unseen group: east,1" in result.err


def test_reading_options_reach_the_reader_and_the_dialect_is_kept(cli):
    Path("new.csv").write_text("site;day;x\nnorth;1;1,234\nnorth;1;oops\n")
    out = cli("predict curves.npz new.csv --decimal , --missing oops").out
    assert out.splitlines()[1].startswith("north;1;1,234;0,9")
    assert out.splitlines()[2] == "north;1;oops;;;;"


def test_plots_never_replace_a_file_unasked(cli):
    Path("curves.png").write_text("mine")
    assert "wrote curves-2.png" in cli("plot curves.npz table.csv --y y").err
    assert Path("curves.png").read_text() == "mine"
    assert Path("curves-2.png").read_bytes().startswith(b"\x89PNG")
    write(ROWS[:30])
    cli("plot sensors.npz table.csv --color site --out latent.svg")
    assert "south" in Path("latent.svg").read_text()


def test_check_fails_when_a_formula_does(cli, monkeypatch):
    for ok, status in ((True, 0), (False, 1)):
        report = catalogue.CatalogueReport((catalogue.Row("m_step", "12.56", "", ok, 0, ()),))
        monkeypatch.setattr(catalogue, "run_catalogue", lambda report=report: report)
        assert "12.56" in cli("check", status).out


@pytest.mark.slow
def test_check_passes_a_model_on_its_own_table_only(cli):
    write(ROWS[:20])
    assert cli("check sensors.npz table.csv").out.startswith("ok")
    write(ROWS[20:40])
    assert cli("check sensors.npz table.csv", 1).out.startswith("FAILED")


@pytest.mark.slow
def test_classes_and_their_probabilities(cli):
    rows = ROWS[:20].assign(sign=np.where(Y[:20] > 0, "up", "down"))
    rows.loc[4, "sign"] = None
    write(rows)
    assert "skipped 1 row" in cli("fit rvc table.csv --x x --y sign --by site --out model.npz").err
    table = cli("predict model.npz table.csv").table
    assert ((table["prediction"] == "up") == (Y[:20] > 0)).mean() >= 0.9
    assert ((table["probability_up"] > 0.5) == (table["prediction"] == "up")).all()
    np.testing.assert_allclose(table["probability_up"] + table["probability_down"], 1)
    right = (table["prediction"] == table["sign"]).sum()
    assert cli("score model.npz table.csv").table["accuracy"][0] == pytest.approx(right / 19)
    cli("plot model.npz table.csv --out fit.svg")
    assert "probability of sign" in Path("fit.svg").read_text()


@pytest.mark.slow
def test_clusters(cli):
    write(READINGS + 30 * (np.arange(20) % 2)[:, None])
    cli("fit mixture table.csv --clusters 2 --components 1 --out model.npz")
    clusters = cli("predict model.npz table.csv").table["cluster"]
    assert clusters.tolist() in ([0, 1] * 10, [1, 0] * 10)
    assert cli("impute model.npz table.csv --errors").table["b"].notna().all()
    cli("plot model.npz table.csv --out latent.svg")
    assert "cluster" in Path("latent.svg").read_text()


@pytest.mark.slow
def test_an_automatic_rank_gives_only_the_components_it_chose(cli):
    write(READINGS)
    cli("fit ppca table.csv --components auto --out model.npz")
    assert cli("transform model.npz table.csv").table.columns[-1] == "component_2"


@pytest.mark.slow
def test_factors(cli):
    write(READINGS)
    cli("fit fa table.csv --components 1 --rotation varimax --out model.npz")
    assert load("model.npz").rotation == "varimax"
    assert cli("transform model.npz table.csv").table.columns[-1] == "component_1"


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("fit rvr table.csv", 2, "Missing option '--y'"),
        ("fit svm table.csv", 2, "No such command 'svm'"),
        (f"{FIT} --kernel cubic", 2, "'rbf'"),
        (f"{FIT} --gamma wide", 1, "gamma must be 'evidence'"),
        (f"{FIT} --out table.csv", 1, "must end in .npz"),
        (f"{FIT} --out nowhere/model.npz", 1, "no folder nowhere"),
        (f"{FIT} --device abacus", 1, "device must be"),
        ("fit rvr table.csv --x x --y X", 1, "'x' is named more than once"),
        ("fit rvr table.csv --x x --y temp", 1, "no column 'temp'"),
        ("fit rvr table.csv --x x --y site", 1, "row 2, column 'site'"),
        ("fit rvr table.csv --x x --y y --by a,c", 1, "no group could be fitted"),
        ("fit ppca table.csv --columns a,b --components 2", 1, "largest usable n_components is 1"),
        ("fit ppca absent.csv", 1, "cannot read absent.csv"),
        ("predict absent.npz table.csv", 1, "absent.npz: No such file"),
        ("predict table.csv curves.npz", 1, "table.csv is not a model"),
        ("predict sensors.npz table.csv", 1, "predict does not apply"),
        ("predict curves.npz table.csv --coverage 95", 1, "--coverage must be"),
        ("predict curves.npz table.csv --out ./table.csv", 1, "would replace the input"),
        ("impute curves.npz table.csv", 1, "impute does not apply"),
        ("score curves.npz table.csv", 1, "needs 1 named in --y"),
        ("plot curves.npz table.csv --kind loadings", 1, "does not apply"),
        ("plot curves.npz table.csv --group north", 1, "groups: north,1; south,1"),
        ("plot curves.npz table.csv --group south,3", 1, "could not be fitted"),
        ("plot sensors.npz", 1, "needs a FILE"),
        ("check curves.npz", 1, "also needs the FILE"),
    ],
)
def test_an_error_is_one_line(cli, command, status, cause):
    out, err = cli(command, status)
    assert out == ""
    assert err.startswith("error: ")
    assert cause in err
    assert err.count("\n") == 1
    assert Path("table.csv").read_bytes() == TABLE.read_bytes()
    assert Path("sensors.npz").read_bytes() == SENSORS.read_bytes()


def test_a_workbooks_other_sheets_are_safe(cli):
    with pd.ExcelWriter("book.xlsx") as book:
        for name in ("one", "two"):
            ROWS[:2].to_excel(book, sheet_name=name)
    assert "sheets" in cli("predict curves.npz table.csv --out book.xlsx", 1).err
    for _ in range(2):  # its own output, of one sheet, can be replaced
        cli("predict curves.npz table.csv --out new.xlsx")


def test_a_label_cannot_send_commands_to_the_terminal(cli):
    write(ROWS[:21].assign(site=["[bold]\x1b[2J"] + ["north"] * 20))
    assert r"could not fit [bold]\x1b[2J:" in cli("fit rvr table.csv --x x --y y --by site").err


def test_a_model_remembers_its_words_for_a_gap(cli):
    write(READINGS.fillna(-999))
    assert "--missing '-999.0'" in cli("fit ppca table.csv", 1).err
    cli("fit ppca table.csv --missing -999 --out model.npz")
    filled = cli("impute model.npz table.csv")
    assert "filled 5 gaps" in filled.err
    np.testing.assert_array_equal(filled.table, load("model.npz").impute(READINGS))
    assert "filled 0 gaps" in cli("impute model.npz table.csv --not-missing -999").err


def test_a_model_saved_with_only_its_columns_opens(cli):
    columns = {"x": list("abcd"), "y": [], "by": [], "x_kinds": ["number"] * 4}
    save(load(SENSORS), "model.npz", metadata={"command_line": columns})
    assert cli("impute model.npz table.csv") == cli("impute sensors.npz table.csv")


def test_columns_left_out_by_default_are_named(cli):
    write(READINGS.assign(site="north", open=True))
    assert "left out 'site', 'open'" in cli("fit ppca table.csv").err
    assert "left out" not in cli("fit ppca table.csv --columns a,b,c,d").err


def test_a_name_outside_the_terminals_encoding_is_escaped(cli, monkeypatch):
    write(READINGS.rename(columns={"a": "Δt"}))
    cli("fit ppca table.csv --out model.npz")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "cp1252"))
    cli("info model.npz")
    assert rb"columns: \u0394t, b" in shown.getvalue()


def test_commands_without_standard_streams(cli, monkeypatch):
    expected = cli("impute sensors.npz table.csv").out
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        assert cli("impute sensors.npz table.csv").out == expected
    monkeypatch.setattr(sys, "stdin", None)
    assert "no standard input" in cli("impute sensors.npz -", 1).err
    monkeypatch.setattr(sys, "stdout", None)
    assert "pass --out" in cli("impute sensors.npz table.csv", 1).err
    cli("impute sensors.npz table.csv --out filled.csv")
    assert Path("filled.csv").read_text() == expected
