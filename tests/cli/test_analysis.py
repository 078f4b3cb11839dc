"""Grids, cross-validation, weights, logarithms, categories, counts and pooling."""

import chex
import numpy as np
import pandas as pd
import pytest

from prml_jax import GPR, PPCA, ARDRegressor, cross_validate, fit_many, load

pytestmark = pytest.mark.usefixtures("hasty_programs")
close = chex.assert_trees_all_close


@pytest.fixture
def doses(cli, rng):
    table = pd.DataFrame(
        {"lab": np.repeat(["a", "b", "c"], 10), "dose": np.tile(2.0 ** np.arange(10), 3)}
    )
    table["soil"], table["n"] = (
        np.resize(["clay", "Sand", "loam", "sand "], 30),
        rng.integers(1, 4, 30),
    )
    table["day"] = pd.date_range("2024-01-01", periods=30)
    table["mass"] = table["dose"] ** 0.5 * np.exp(0.1 * rng.normal(size=30))
    table.to_csv("doses.csv", index=False)
    return table


def test_logarithms_and_weights_give_the_librarys_fit_in_the_datas_units(cli, doses):
    cli("fit gpr doses.csv --x dose --y mass --by lab --log Dose,mass --weights n --out m.npz")
    data = np.log(doses[["dose"]]), np.log(doses["mass"]), doses["lab"]
    fits = fit_many(GPR(), *data, sample_weight=doses["n"])
    answers = cli("predict m.npz doses.csv").table
    close(answers["prediction"].to_numpy(), np.exp(fits.predict(*data[::2])))
    close(answers["prediction_upper"].to_numpy(), np.exp(fits.predict_interval(*data[::2])[1]))

    expected = cross_validate(fits, *data, sample_weight=doses["n"], units=np.exp)
    close(
        cli("score m.npz doses.csv --cv").table[["rmse", "coverage"]].to_numpy(),
        expected.to_numpy(),
    )
    assert cli("score m.npz doses.csv").table["r2"].between(0.9, 1).all()

    grid = cli("predict m.npz --grid 1,512,10").table
    pd.testing.assert_frame_equal(grid, answers[grid.columns], check_dtype=False)
    doses[["dose"]][:10].to_csv("new.csv", index=False)
    result = cli("predict m.npz new.csv")
    pd.testing.assert_frame_equal(result.table, grid, check_dtype=False)
    assert "used for 3 groups" in result.err


def test_a_grid_of_dates_is_written_as_dates(cli, doses):
    cli("fit gpr doses.csv --x day --y mass --out m.npz")
    grid, answers = (
        cli("predict m.npz --grid 2024-01-01,2024-01-30,30"),
        cli("predict m.npz doses.csv"),
    )
    assert grid.out.splitlines()[2].startswith("2024-01-02")
    close(grid.table["prediction"].to_numpy(), answers.table["prediction"].to_numpy())


def test_named_text_is_a_category_whatever_its_case(cli, doses):
    doses = doses.assign(mass=doses["mass"] / 100 + 3 * (doses["soil"] == "loam"))
    doses.to_csv("doses.csv", index=False)
    assert "soil=loam" in cli("fit ard doses.csv --x soil,dose --y mass --out m.npz").err
    X = np.column_stack(
        [pd.get_dummies(doses["soil"].str.strip().str.lower()).iloc[:, [2, 0, 1]], doses["dose"]]
    )
    expected = ARDRegressor().fit(X.astype(float), doses["mass"]).predict(X.astype(float))
    close(cli("predict m.npz doses.csv").table["prediction"].to_numpy(), expected)
    doses.rename(columns={"soil": "earth"}).to_csv("new.csv", index=False)
    close(cli("predict m.npz new.csv --x earth,dose").table["prediction"].to_numpy(), expected)
    doses.replace("clay", "peat").to_csv("new.csv", index=False)
    assert "'peat' is not among the fitted categories" in cli("predict m.npz new.csv", 1).err


def test_a_density_of_logarithms_fills_and_scores_in_the_datas_units(cli, doses):
    doses.loc[3, "mass"] = np.nan
    doses.to_csv("doses.csv", index=False)
    cli("fit ppca doses.csv --columns dose,mass --log dose,mass --out m.npz")
    model = PPCA().fit(logs := np.log(doses[["dose", "mass"]]))
    close(cli("impute m.npz doses.csv").table["mass"].to_numpy(), np.exp(model.impute(logs)[:, 1]))
    densities = model.score_samples(logs) - logs.sum(axis=1).to_numpy()
    close(cli("score m.npz doses.csv --rows").table["log_density"].to_numpy(), densities)
    close(cli("score m.npz doses.csv").table["mean_log_density"][0], densities.mean())


@pytest.mark.slow
def test_a_pooled_model_answers_a_new_group_and_is_drawn(cli, doses):
    cli("fit gpr doses.csv --x dose --y mass --by lab --pool --out m.npz")
    doses.replace("c", "d").to_csv("new.csv", index=False)
    result, shared = cli("predict m.npz new.csv"), load("m.npz").population
    assert "used the population for 1 unseen group: d" in result.err
    close(result.table["prediction"][20:].to_numpy(), shared.predict(doses[["dose"]][20:]))
    assert "wrote m.png" in cli("plot m.npz doses.csv").err


@pytest.mark.slow
def test_counts_take_an_exposure(cli, doses, rng):
    doses.assign(cases=rng.poisson(2 * doses["dose"])).to_csv("doses.csv", index=False)
    cli("fit rvr doses.csv --x day --y cases --likelihood poisson --exposure DOSE --out m.npz")
    close(
        cli("predict m.npz doses.csv").table["prediction"].to_numpy(),
        2 * doses["dose"].to_numpy(),
        rtol=0.1,
    )


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("fit gpr table.csv --x x --y y --log y", 1, "has no logarithm"),
        ("fit gpr doses.csv --x dose --y mass --log n", 1, "'n' is not one"),
        ("fit gpr table.csv --x x --y day --weights y", 1, "a weight cannot be negative"),
        ("fit gpr doses.csv --x dose --y mass --pool", 1, "--pool needs the groups"),
        ("predict curves.npz doses.csv --x dose --by lb,dy", 1, "no column 'lb'"),
        ("predict curves.npz", 2, "give a table or --grid"),
        ("predict curves.npz --grid 0:5", 1, "FIRST,LAST,COUNT"),
        ("predict curves.npz --grid 0,5,9999999999", 1, "the most is 20,000,000"),
    ],
)
def test_mistakes_are_named(cli, doses, command, status, message):
    assert message in cli(command, status).err
