"""check_maximum against optima that are known independently."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax.check import check_maxima, check_maximum


class Normal(NamedTuple):
    mean: float
    variance: float


def normal_log_likelihood(params, x):
    return -0.5 * jnp.sum(
        (x - params.mean) ** 2 / params.variance + jnp.log(2 * jnp.pi * params.variance)
    )


def squared_error(mean, x):
    return -jnp.sum((x - mean) ** 2)


def fitted(x):
    return Normal(x.mean(axis=1), x.var(axis=1))


SCALES = 10.0 ** np.arange(-7, 8)[:, None]
SAMPLES = np.random.default_rng(0).normal(size=(len(SCALES), 200))
CENTRED = SAMPLES - SAMPLES.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("x", [SAMPLES + 3, SAMPLES, CENTRED], ids=["offset", "raw", "centred"])
def test_a_right_formula_passes_at_every_scale(x):
    x = x * SCALES
    check_maxima(normal_log_likelihood, fitted(x), x).assert_ok()
    check_maxima(squared_error, x.mean(axis=1), x).assert_ok()


@pytest.mark.parametrize("leaf", Normal._fields)
@pytest.mark.parametrize("error", [1e-6, -1e-6, 1e-2, -0.9, 30.0])
def test_a_wrong_leaf_is_blamed_alone_at_every_scale(leaf, error):
    x = (SAMPLES + 0.5) * SCALES
    right = fitted(x)
    wrong = right._replace(**{leaf: getattr(right, leaf) * (1 + error)})
    for member, report in enumerate(check_maxima(normal_log_likelihood, wrong, x)):
        assert report.blamed == (leaf,), report
        assert report[leaf].distance == pytest.approx(abs(error) / max(1, 1 + error), rel=1e-2)
        truth = Normal(right.mean[member], right.variance[member])
        np.testing.assert_allclose(report.optimum, truth, rtol=1e-7)


def test_the_objectives_own_units_do_not_matter():
    x = (SAMPLES + 0.5) * SCALES
    assert not check_maxima(squared_error, x.mean(axis=1) * (1 + 1e-6), x).passed.any()


def test_a_zero_optimum_is_judged_on_the_curvature_or_on_the_callers_scale():
    x = CENTRED * SCALES
    shifted = fitted(x)._replace(mean=1e-6 * SCALES[:, 0])
    assert not check_maxima(normal_log_likelihood, shifted, x).passed.any()
    lenient = Normal(100 * SCALES[:, 0], None)
    check_maxima(normal_log_likelihood, shifted, x, scale=lenient).assert_ok()


def test_n_minus_one_is_caught_in_100000_rows_of_captured_numpy_data():
    x = np.random.default_rng(1).normal(size=100_000)

    def objective(params):
        return normal_log_likelihood(params, x)

    jax.jit(objective)(Normal(0.0, 1.0))  # leaves JAX with a float32 copy of x
    check_maximum(objective, Normal(x.mean(), x.var())).assert_ok()
    assert check_maximum(objective, Normal(x.mean(), x.var(ddof=1))).blamed == ("variance",)
    assert check_maximum(objective, Normal(x.sum() / (len(x) - 1), x.var())).blamed == ("mean",)
    assert not jax.config.jax_enable_x64


def test_a_mean_of_1e7_beside_a_variance_of_1e_minus_14():
    x = 1e7 + 1e-7 * SAMPLES
    right = fitted(x)
    check_maxima(normal_log_likelihood, right, x).assert_ok()
    wrong = right._replace(variance=right.variance * (1 + 1e-6))
    assert {report.blamed for report in check_maxima(normal_log_likelihood, wrong, x)} == {
        ("variance",)
    }


@pytest.mark.parametrize("offset", [None, 1e9], ids=["cancelled", "huge"])
def test_a_constant_in_the_objective_does_not_matter(offset):
    x = CENTRED * SCALES
    right = fitted(x)
    peak = -100 * (1 + np.log(2 * np.pi * right.variance))
    data = (x, -peak if offset is None else np.full_like(peak, offset))
    check_maxima(shifted_log_likelihood, right, data).assert_ok()
    wrong = right._replace(variance=right.variance * (1 + 1e-6))
    assert not check_maxima(shifted_log_likelihood, wrong, data).passed.any()


def shifted_log_likelihood(params, data):
    return normal_log_likelihood(params, data[0]) + data[1]


def regression(params, data):
    design, targets = data
    return -jnp.sum((targets - design @ params["slopes"] - params["intercept"]) ** 2)


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_coupled_and_ill_conditioned_regressions(noise):
    random = np.random.default_rng(2)
    design = random.uniform(1, 2, (20, 40, 1)) ** np.arange(1, 5)
    targets = design @ np.array([1.0, 0.0, -2.0, 0.5]) + 3 + noise * random.normal(size=(20, 40))
    weights = np.stack(
        [np.linalg.lstsq(np.c_[x, np.ones(40)], t)[0] for x, t in zip(design, targets, strict=True)]
    )
    right = {"slopes": weights[:, :4], "intercept": weights[:, 4]}
    check_maxima(regression, right, (design, targets)).assert_ok()
    wrong = right | {"intercept": right["intercept"] * (1 + 1e-5)}
    for report in check_maxima(regression, wrong, (design, targets)):
        assert report["slopes"].gradient > report["intercept"].gradient
        assert report.blamed == ("intercept",), report


def ppca_log_likelihood(params, covariance):
    model = params["W"] @ params["W"].T + params["noise"] * jnp.eye(5)
    return -50 * (jnp.linalg.slogdet(model)[1] + jnp.trace(jnp.linalg.solve(model, covariance)))


def ppca_stationary_points(kept):
    """PRML (12.45)-(12.46): a maximum for the top eigenvectors, and a saddle for any others."""
    random = np.random.default_rng(3)
    x = random.normal(size=(len(SCALES), 100, 5)) * [5, 4, 3, 0.5, 0.5] * SCALES[..., None]
    covariance = x.mT @ x / 100
    values, vectors = np.linalg.eigh(covariance)
    noise = np.delete(values, kept, axis=1).mean(axis=1)
    rotation = np.linalg.qr(random.normal(size=(len(SCALES), 2, 2)))[0]
    loadings = vectors[..., kept] * np.sqrt(np.abs(values[:, kept] - noise[:, None]))[:, None]
    return {"W": loadings @ rotation, "noise": noise}, covariance


def test_a_flat_rotation_passes_and_hides_no_error():
    right, covariance = ppca_stationary_points([3, 4])
    check_maxima(ppca_log_likelihood, right, covariance).assert_ok()
    for leaf in right:
        for error in (1e-6, 0.5):
            wrong = right | {leaf: right[leaf] * (1 + error)}
            reports = check_maxima(ppca_log_likelihood, wrong, covariance)
            assert {report.blamed for report in reports} == {(leaf,)}


def test_the_wrong_eigenvectors_are_a_saddle():
    saddle, covariance = ppca_stationary_points([2, 4])
    reports = check_maxima(ppca_log_likelihood, saddle, covariance, witness=False)
    assert {(report.failure, report.blamed[0]) for report in reports} == {("saddle", "W")}
    assert not check_maxima(ppca_log_likelihood, saddle, covariance, gap=1e-3).passed.any()


def test_an_iterative_fit_is_judged_by_what_is_left_to_gain(x64):
    right, covariance = ppca_stationary_points([3, 4])
    random = np.random.default_rng(4)
    rough = jax.tree.map(lambda x: x * (1 + 1e-3 * random.normal(size=x.shape)), right)
    values = jax.jit(
        lambda params: jax.lax.map(lambda both: ppca_log_likelihood(*both), (params, covariance))
    )
    left = np.asarray(values(right) - values(rough))
    assert not check_maxima(ppca_log_likelihood, rough, covariance).passed.any()
    check_maxima(ppca_log_likelihood, rough, covariance, gap=1.2 * left).assert_ok()
    assert not check_maxima(ppca_log_likelihood, rough, covariance, gap=0.8 * left).passed.any()


def polynomial(params, c):
    x, y = params["x"], params["y"]
    return c @ jnp.stack([x**0, x * x, y * y, x * y, y**3, y**4, y, jax.lax.stop_gradient(y)])


@pytest.mark.parametrize(
    ("coefficients", "failure"),
    [
        pytest.param([0, -1, -1, 0, 0, 0, 0, 0], None, id="bowl"),
        pytest.param([7, -1, 0, 0, 0, -1, 0, 0], None, id="quartic maximum"),
        pytest.param([7, -1, 0, 0, 0, 0, 0, 0], None, id="ignored parameter"),
        pytest.param([0, 1, 1, 0, 0, 0, 0, 0], "saddle", id="minimum"),
        pytest.param([7, -1e14, 1e-14, 0, 0, 0, 0, 0], "saddle", id="badly scaled saddle"),
        pytest.param([0, 0, 0, 1, 0, 0, 0, 0], "saddle", id="zero diagonal"),
        pytest.param([7, -1, 0, 0, 0, 0, 1e-3, 0], "not stationary", id="slope"),
        pytest.param([7, -1, 0, 0, 1, 0, 0, 0], "witness", id="inflection"),
        pytest.param([7, -1, 0, 0, -1, 0, 0, 0], "witness", id="mirrored inflection"),
        pytest.param([7, -1, 0, 0, 0, 1, 0, 0], "witness", id="quartic minimum"),
        pytest.param([7, -1, 0, 0, 0, 0, 0, 1], "witness", id="hidden from autodiff"),
    ],
)
def test_shapes_at_the_origin(coefficients, failure):
    origin = {"x": np.zeros(1), "y": np.zeros(1)}
    (report,) = check_maxima(polynomial, origin, np.array([coefficients], float))
    assert report.failure == failure, report
    assert report.ok or report.blamed
    assert np.isfinite(report.distance)


def test_the_witness_must_get_back_to_the_candidate():
    def spike(x):
        return jnp.where(x == 0, 5.0, 0.0) - (x - 1e-4) ** 2

    assert check_maximum(spike, 0.0, witness=False, gap=1e-6).ok
    report = check_maximum(spike, 0.0, gap=1e-6)
    assert report.failure == "witness"
    assert report.witness_value == pytest.approx(0, abs=1e-9)


def test_a_better_optimum_elsewhere_is_reported_and_passes():
    def shallow_peak(x):
        return -((x - 1) ** 2) + 50 * (x - 1) ** 4 - 50 * (x - 1) ** 6 - 10

    report = check_maximum(shallow_peak, 1.0)
    assert report.ok
    summit = np.sqrt(np.roots([-300, 200, -2]).max())
    assert abs(report.better_optimum.params - 1) == pytest.approx(summit, rel=1e-5)
    assert report.better_optimum.value == pytest.approx(shallow_peak(1 + summit))
    assert "better optimum" in str(report)


def test_nan_never_passes_and_spoils_only_its_own_member():
    x = SAMPLES.copy()
    params = fitted(x)
    params.mean[0], params.variance[1], params.variance[2], x[3, 0] = np.nan, np.inf, -1, np.nan
    reports = check_maxima(normal_log_likelihood, params, x, gap=1e300)
    chex.assert_trees_all_equal(reports.passed, np.arange(len(x)) > 3)
    assert set(reports.failures[:4]) == {"not finite"}
    assert (reports[0].blamed, reports[1].blamed) == (("mean",), ("variance",))


def test_a_finite_value_with_a_nan_gradient_fails():
    report = check_maximum(
        lambda p: -jnp.linalg.norm(p["a"]) - p["b"] ** 2, {"a": np.zeros(2), "b": 0.0}
    )
    assert (report.failure, report.blamed) == ("not finite", ("a",))


@pytest.mark.parametrize("x", [SAMPLES + 3, CENTRED], ids=["offset", "centred"])
def test_float32_says_what_it_resolves(x):
    x = (x * SCALES)[4:-4].astype(np.float32)
    right = fitted(x)
    reports = check_maxima(normal_log_likelihood, right, x)
    reports.assert_ok()
    assert "float32 resolves relative errors down to 1e-03" in str(reports[0])
    wrong = right._replace(variance=right.variance * np.float32(1 + 2 * reports[0].resolution))
    assert not check_maxima(normal_log_likelihood, wrong, x).passed.any()


def chain(params, data):
    """Coupled neighbours, in units that span fourteen orders of magnitude."""
    units, truth, signs = data
    error = params / units - truth
    return -jnp.sum(signs * jnp.sqrt(1 + error**2)) - jnp.sum(jnp.diff(error) ** 2) / 8


def chain_problem(size):
    random = np.random.default_rng(5)
    units, truth = 10 ** random.uniform(-7, 7, (1, size)), random.uniform(1, 2, (1, size))
    return truth * units, (units, truth, np.ones_like(units))


def test_100000_parameters():
    params, data = chain_problem(100_000)
    check_maxima(chain, params, data).assert_ok()
    params[0, 777] *= 1 + 1e-6
    assert not check_maxima(chain, params, data).ok


def test_without_a_hessian_matrix_one_bad_entry_is_still_found():
    params, (units, truth, signs) = chain_problem(2000)
    wrong = params.copy()
    wrong[0, 777] *= 1 + 1e-6
    (report,) = check_maxima(chain, wrong, (units, truth, signs))
    assert report.distance == pytest.approx(1e-6, rel=1e-2)
    np.testing.assert_allclose(report.optimum, params[0], rtol=1e-9)

    signs[0, 777] = -1
    assert check_maxima(chain, params, (units, truth, signs), witness=False).failures == ("saddle",)
