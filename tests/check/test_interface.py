"""Reports, batches, compilation and bad input."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from prml_jax.check import bounds, check_maxima, check_maximum, positive, simplex


class Layer(NamedTuple):
    weights: np.ndarray
    bias: float


def near_one(params):
    return -sum(jnp.sum((leaf - 1) ** 2) for leaf in jax.tree.leaves(params))


def nested(bias=1.0, tag=1.0):
    return {"layers": [Layer(np.ones((2, 2)), bias)], "<b>": tag, "empty": np.ones(0)}


def test_leaves_are_named_by_path_and_blamed_worst_first():
    report = check_maximum(near_one, nested(bias=1.5, tag=1.001))
    names = ["<b>", "empty", "layers[0].weights", "layers[0].bias"]
    assert [leaf.name for leaf in report.leaves] == names
    assert report.blamed == ("layers[0].bias", "<b>")
    assert report["layers[0].bias"].gradient == pytest.approx(1.0)
    assert report["layers[0].bias"].residual == pytest.approx(1 / 3)
    assert report.gain == pytest.approx(0.25 + 1e-6)
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<b>" not in report._repr_html_()


def test_a_report_is_an_assertion():
    assert check_maximum(near_one, nested())
    report = check_maximum(near_one, nested(bias=2.0))
    assert not report
    with pytest.raises(AssertionError, match=r"(?s)look at layers\[0\]\.bias.*<- wrong"):
        report.assert_ok()


def test_rtol_sets_what_passes():
    assert check_maximum(near_one, nested(bias=1.0001), rtol=1e-3).ok
    assert not check_maximum(near_one, nested(bias=1.01), rtol=1e-3).ok


def test_a_padded_batch_is_traced_once_and_judged_member_by_member():
    traces = []

    def objective(params, data):
        traces.append(None)
        target, used = data
        return -jnp.sum(used * (params - target) ** 2)

    random = np.random.default_rng(0)
    target = random.normal(size=(70, 5))
    used = np.arange(5) < random.integers(1, 6, (70, 1))
    params = np.where(used, target, random.choice([0.0, 1e9], target.shape))
    check_maxima(objective, params, (target, used)).assert_ok()

    params[::3, 0] += 0.1
    gap = np.where(np.arange(70) % 2, 0.011, 0.009)
    reports = check_maxima(objective, params, (target, used), gap=gap)
    np.testing.assert_array_equal(reports.passed, np.arange(70) % 6 != 0)
    assert [report.ok for report in reports[-4:]] == [False, True, True, True]
    assert str(reports).startswith("FAILED: 12 of 70 members")
    assert len(traces) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
def test_captured_data_still_serves_in_float32_afterwards(wrap):
    x = np.random.default_rng(0).uniform(size=1000)
    objective = wrap(lambda mean: -jnp.sum((x - mean) ** 2))
    check_maximum(objective, x.mean(), rtol=1e-13, witness=False).assert_ok()
    assert jax.jit(lambda mean: objective(mean))(0.0) == pytest.approx(-x @ x, rel=1e-5)


def test_the_verdict_follows_captured_data_that_changes():
    x, traces = np.array([1.0, 3.0]), []

    def objective(mean):
        traces.append(None)
        return -jnp.sum((x - mean) ** 2)

    assert check_maximum(objective, 2.0).ok
    assert not check_maximum(objective, 3.0).ok
    assert len(traces) == 1
    x += 1
    assert check_maximum(objective, 3.0).ok


@pytest.mark.parametrize(
    ("params", "options", "error", "message"),
    [
        ({"n": 1}, {}, TypeError, "'n' has dtype int"),
        ({"z": 1j}, {}, TypeError, "'z' has dtype complex"),
        ({}, {}, ValueError, "nothing to check"),
        (1.0, {"rtol": 0}, ValueError, "rtol must lie"),
        (1.0, {"gap": np.nan}, ValueError, "gap must be finite"),
        (1.0, {"gap": [1.0, 2.0]}, ValueError, "one for each of 1 members"),
        (1.0, {"scale": 0.0}, ValueError, "scale of 'params' must be positive"),
        (1.0, {"scale": np.ones(3)}, ValueError, "must be numbers that broadcast"),
        (1.0, {"constraints": "positive"}, TypeError, "use None, or positive"),
        (1.0, {"constraints": simplex}, ValueError, r"has shape \(\)"),
        ({"a": 1.0, "b": 1.0}, {"constraints": {"c": positive}}, ValueError, "must mirror"),
    ],
)
def test_bad_arguments_are_named(params, options, error, message):
    with pytest.raises(error, match=message):
        check_maximum(near_one, params, **options)


def test_other_misuse_is_named():
    with pytest.raises(TypeError, match=r"not float64 of shape \(2,\)"):
        check_maximum(lambda x: -(x**2), np.zeros(2))
    with pytest.raises(TypeError, match="one real number, not tuple"):
        check_maximum(lambda x: (x, x), 0.0)
    with pytest.raises(TypeError, match="call check_maxima"):
        jax.vmap(lambda x: check_maximum(near_one, x).ok)(jnp.ones(2))
    with pytest.raises(ValueError, match=r"stacked along axis 0.*'data x' has shape \(4,\)"):
        check_maxima(lambda p, _: p, np.zeros(3), {"x": np.zeros(4)})
    with pytest.raises(ValueError, match="lower <= upper"):
        bounds(1, 0)


def test_a_dictionary_of_constraints_need_not_list_every_key():
    def objective(params):
        (own,) = params["parts"]
        return -((params["mean"] + 1) ** 2) - (own["w"] + 2) ** 2 - (own["s2"] + 3) ** 2

    at_bound = {"mean": np.float64(-1), "parts": [{"w": np.float64(-2), "s2": np.float64(0)}]}
    assert check_maximum(objective, at_bound, constraints={"parts": [{"s2": positive}]}).ok
    assert not check_maximum(objective, at_bound, constraints={}).ok
