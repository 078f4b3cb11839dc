"""check_em_step on a model with one latent effect for each observation.

z ~ N(mean, spread) and x ~ N(z, 1). The data carry the size of each slip, so that one compiled
program serves the right step and all the wrong ones.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm

from prml_jax.check import check_em_step, positive


class Params(NamedTuple):
    mean: jax.Array
    spread: jax.Array


class Slips(NamedTuple):
    posterior_variance: float = 1.0
    spread: float = 1.0
    only_above: float = -np.inf  # slip only where the first observation exceeds this


def problem(slips, key):
    draws = jax.random.normal(key, (22,))
    x = 1 + 2 * draws[2:]
    slips = Slips(*(jnp.where(x[0] > slips.only_above, factor, 1.0) for factor in slips))
    return Params(draws[0], jnp.exp(draws[1])), (x, slips)


def log_likelihood(params, data):
    return norm.logpdf(data[0], params.mean, jnp.sqrt(params.spread + 1)).sum()


def expected_log_likelihood(new, stats, data):
    z, variance = stats
    return -0.5 * jnp.sum(jnp.log(new.spread) + ((z - new.mean) ** 2 + variance) / new.spread)


def e_step(params, data):
    x, slips = data
    variance = params.spread / (params.spread + 1)
    return variance * (x + params.mean / params.spread), variance * slips.posterior_variance


def m_step(stats, data):
    z, variance = stats
    return Params(z.mean(), (z.var() + variance) * data[1].spread)


def check(slips=Slips(), m_step=m_step, **options):  # noqa: B008
    options = {"constraints": Params(None, positive)} | options
    draw = functools.partial(problem, slips)
    return check_em_step(log_likelihood, expected_log_likelihood, e_step, m_step, draw, **options)


def failures(report):
    return {failure.property: failure.blamed for failure in report.failures}


def test_a_right_step_passes_in_float64_without_changing_the_configuration():
    report = check()
    report.assert_ok()
    assert report.maxima[0].precision == "float64"
    assert not jax.config.jax_enable_x64


def test_a_right_step_passes_in_float32():
    report = check(x64=False, witness=False)
    report.assert_ok()
    assert "float32 resolves" in str(report)


def test_only_fishers_identity_sees_a_slightly_wrong_e_step():
    assert failures(check(Slips(posterior_variance=1 + 1e-5))) == {"fisher": ("spread",)}


def test_a_gross_slip_also_lowers_the_likelihood():
    report = check(Slips(spread=1e3))
    assert failures(report) == {"maximum": ("spread",), "ascent": ("spread",)}


def test_a_rare_slip_comes_with_the_seed_that_reproduces_it():
    slips = Slips(spread=1 + 1e-6, only_above=3.0)
    report = check(slips, seed=100)
    assert failures(report) == {"maximum": ("spread",)}
    with jax.enable_x64(True):
        first = [1 + 2 * jax.random.normal(jax.random.key(s), (22,))[2] for s in range(100, 116)]
    np.testing.assert_array_equal(report.passed, np.array(first) <= 3)

    (failure,) = report.failures
    assert f"seed={failure.seed}, n_problems=1" in str(report)
    assert check(slips, seed=failure.seed, n_problems=1).failures == (failure,)


def test_nan_fails_every_property():
    report = check(Slips(posterior_variance=np.nan))
    assert not any(held.any() for held in report.holds.values())


def test_misuse_is_named():
    with pytest.raises(ValueError, match="n_problems must be a positive integer"):
        check(n_problems=0)
    with pytest.raises(ValueError, match="seed must be an integer from 0"):
        check(seed=-1)
    with pytest.raises(ValueError, match="m_step must return parameters shaped like"):
        check(m_step=lambda stats, data: Params(stats[0], stats[1]))
    with pytest.raises(ValueError, match="problem drew a 'mean' that is not non-negative"):
        check(constraints=positive)
