import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import ColumnTransformer

from prml_jax import PPCA, RVR, ARDRegressor, fit_many
from prml_jax.data.arrays import numeric

NAMES = list("abcdef")


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X.astype(np.int16),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(np.float32) + np.float32(1e6),
        np.ndarray.tolist,
        read_only,
        jnp.asarray,
        pd.DataFrame,
    ],
)
def test_any_kind_of_array_fits_like_a_plain_one(table, convert):
    X = np.round(10 * table)
    np.testing.assert_allclose(PPCA().fit(convert(X)).loadings_, PPCA().fit(X).loadings_)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: pd.DataFrame(X, columns=NAMES).convert_dtypes(),
        lambda X: pd.DataFrame(X, columns=NAMES).convert_dtypes().astype(object),
        lambda X: pl.DataFrame(X, schema=NAMES).fill_nan(None).cast({"a": pl.Int64}),
        lambda X: np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999),
        lambda X: np.where(np.isnan(X), None, X),
    ],
)
def test_every_spelling_of_a_gap_is_a_gap(gappy, convert):
    X = np.round(10 * gappy)
    filled = PPCA().fit(convert(X)).impute(convert(X))
    np.testing.assert_allclose(filled, PPCA().fit(X).impute(X))


def test_column_names_are_kept_and_checked(table):
    frame = pl.DataFrame(table, schema=NAMES)
    model = PPCA().fit(frame)
    assert model.feature_names_in_.tolist() == NAMES
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame.select(NAMES[::-1]))
    assert not hasattr(model.fit(table), "feature_names_in_")


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_count_as_seconds(sinc, zone):
    seconds = np.round(1.7e9 + 3600 * sinc[0])
    times = pd.to_datetime(seconds[:, 0], unit="s", utc=True).tz_convert(zone)
    frame = pd.DataFrame({"time": times})
    model = RVR().fit(frame, sinc[1])
    np.testing.assert_array_equal(model.relevance_vectors_, seconds[model.relevance_])


def spoil(X, value):
    frame = pd.DataFrame(X, columns=NAMES).astype(type(value) if type(value) is float else object)
    frame.iloc[7, 2] = value
    return frame


@pytest.mark.parametrize("model", [PPCA(), RVR(), ARDRegressor()], ids=repr)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: spoil(X, np.inf), "infinity at row 7, column 'c'"),
        (lambda X: spoil(X, "n/a?"), r"column 'c' of X holds 'n/a\?' at row 7"),
        (lambda X: spoil(X, "x").to_numpy(), "holds 'x' at row 7, column 2"),
        (lambda X: X[:0], "no rows"),
        (lambda X: X[:, 0], r"shape \(rows, columns\)"),
        (lambda X: [[1.0, 2.0], [3.0]], "unequal lengths"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(table, model, change, message):
    with pytest.raises(ValueError, match=message):
        model.fit(change(table), table[:, 0])


def test_regressors_name_the_row_of_a_nan(table):
    y = table[:, 0].copy()
    with pytest.raises(ValueError, match="X holds NaN at row 7, column 'c'"):
        RVR().fit(spoil(table, np.nan), y)
    with pytest.raises(ValueError, match=r"unequal lengths.*\(30,\), got \(29,\)"):
        RVR().fit(table, y[1:])
    y[4] = np.nan
    with pytest.raises(ValueError, match="y holds NaN at row 4"):
        RVR().fit(table, y)


def test_an_empty_column_is_named_and_the_earlier_fit_survives(table):
    model = PPCA().fit(table)
    with pytest.raises(ValueError, match="column 'c' has no observed value"):
        model.fit(pd.DataFrame(table, columns=NAMES).assign(c=np.nan))
    np.testing.assert_array_equal(model.transform(table), PPCA().fit(table).transform(table))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.full(30, 1 / 30), "sums to 1, but weights count rows"),
        (np.arange(30) - 1.0, "not negative, but is -1.0 at row 0"),
        (np.zeros(30), "zero"),
        (np.ones(29), "unequal lengths"),
    ],
)
def test_bad_weights_are_refused(table, weights, message):
    for model in (PPCA(), RVR()):
        with pytest.raises(ValueError, match=message):
            model.fit(table, table[:, 0], sample_weight=weights)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (PPCA(-1), "n_components must be an integer from 1"),
        (PPCA(1.5), "n_components must be an integer from 1"),
        (PPCA(solver="svd"), "solver must be 'auto', 'em', 'eigh'; got 'svd'"),
        (PPCA(dtype="int8"), "dtype must be"),
        (PPCA(device="abacus"), "device must be .*cpu:0"),
        (RVR("gauss"), "kernel must be 'rbf', "),
        (RVR(gamma=-1), "gamma must be 'evidence', 'scale', 'ard' or a positive number"),
        (RVR(gamma=[1, 2]), "gamma has 2 entries for 6 columns"),
        (RVR(noise_variance=0), "noise_variance must be a positive number or None"),
        (RVR("precomputed"), r"must be square, but X has shape \(30, 6\)"),
        (ARDRegressor(max_iter=0), "max_iter must be an integer from 1"),
    ],
    ids=repr,
)
def test_a_bad_parameter_is_named_with_what_is_allowed(table, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(table, table[:, 0])


def test_column_labels_that_are_not_text_are_checked_too(table):
    frame = pd.DataFrame(table, columns=range(2001, 2007))
    with pytest.raises(ValueError, match="same order"):
        PPCA().fit(frame).transform(frame.iloc[:, ::-1])


def test_dates_of_any_type_are_times_and_a_zone_cannot_come_or_go(sinc):
    days = pd.date_range("2024-01-01", periods=100)
    model = RVR().fit(pd.DataFrame({"day": days}), sinc[1][sinc[0].argsort(0)[:, 0]])
    expected = model.predict(pd.DataFrame({"day": days}))
    for same in (days.date, days.to_period("D"), days.astype(object)):
        np.testing.assert_array_equal(model.predict(pd.DataFrame({"day": same})), expected)
    zoned = pd.DataFrame({"day": days.tz_localize("Asia/Tokyo")})
    for kind in (object, "timestamp[us, tz=Asia/Tokyo][pyarrow]", zoned["day"].dtype):
        with pytest.raises(ValueError, match="'day' has a time zone, but had none"):
            model.predict(zoned.astype(kind))
    with pytest.raises(ValueError, match="'day' has a time zone, but had none"):
        model.predict(pl.from_pandas(zoned))


def test_group_columns_are_matched_by_name(rng):
    X = rng.normal(size=(120, 6))
    keys = pd.DataFrame({"a": np.arange(120) % 2, "b": np.arange(120) // 60})
    fits = fit_many(PPCA(), X, groups=keys)
    np.testing.assert_array_equal(fits.transform(X, keys[["b", "a"]]), fits.transform(X, keys))


def test_a_name_in_place_of_values_and_a_groupby_are_explained(table):
    frame = pd.DataFrame(table, columns=NAMES)
    with pytest.raises(ValueError, match="not a column's name"):
        RVR().fit(frame, "a")
    with pytest.raises(ValueError, match="X is a groupby"):
        fit_many(PPCA(), frame.groupby("a"))


def test_a_constant_column_leaves_a_standardised_model_free_of_units(table):
    table[:, 5] = 3
    small, large = (PPCA(standardize=True).fit(unit * table) for unit in (1e-9, 1))
    np.testing.assert_allclose(small.scale_, 1e-9 * large.scale_)


def test_a_list_of_masked_rows_keeps_its_masks(gappy):
    rows = list(np.ma.masked_equal(np.nan_to_num(gappy, nan=-9999), -9999))
    assert PPCA().fit(rows).noise_variance_ == pytest.approx(PPCA().fit(gappy).noise_variance_)
    with pytest.raises(ValueError, match="label is missing at row 3"):
        fit_many(PPCA(), gappy, groups=np.ma.masked_equal(np.arange(30), 3) // 15)


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "s", "ns"])
def test_numpy_dates_of_any_unit_are_seconds_since_1970(unit):
    dates = np.array(["1999-03-04", "2024-02-29", "NaT"], "M8[D]").astype(f"M8[{unit}]")
    expected = [pd.Timestamp(date).timestamp() for date in dates[:2]] + [np.nan]
    objects = np.fromiter(dates, object)
    for values in (dates, objects, pd.DataFrame({"t": pd.Series(objects, dtype=object)})):
        np.testing.assert_array_equal(numeric(values, "X").ravel(), expected)
    np.testing.assert_array_equal(numeric([[date, 1.5] for date in dates], "X")[:, 0], expected)
    with pytest.raises(ValueError, match="row 1: not a number"):
        numeric([1.5, dates[0]], "X")


def test_an_arrow_table_is_a_frame(gappy):
    frame = pd.DataFrame(gappy, columns=NAMES)
    table, sites = pa.Table.from_pandas(frame), pa.table({"site": ["a", "b"] * 15})
    fits = fit_many(PPCA(), table, groups=sites)
    assert fits["b"].feature_names_in_.tolist() == NAMES
    assert fits["b"].log_likelihood_ == pytest.approx(PPCA().fit(frame[1::2]).log_likelihood_)


def test_integer_column_labels_serve_in_a_column_transformer(table):
    frame = pd.DataFrame(np.column_stack([table[:, 0], table]))
    parts = ColumnTransformer([("few", PPCA(), slice(1, 7))]).set_output(transform="pandas")
    latents = parts.fit_transform(frame)
    assert list(latents) == list(parts.get_feature_names_out()) == ["few__ppca0", "few__ppca1"]
    np.testing.assert_allclose(latents, PPCA().fit_transform(table))


@pytest.mark.parametrize("limit", [2**31, 2**32 + 1, np.uint64(2**63), 10**30])
def test_a_huge_iteration_limit_is_no_limit(gappy, limit):
    model = PPCA(max_iter=limit).fit(gappy)
    assert (model.converged_, model.n_iter_) == (True, PPCA().fit(gappy).n_iter_)
