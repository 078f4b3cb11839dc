"""The certificate of a fit by the Laplace approximation: that it is the fixed point of PRML 7.2.3.

The weights maximise (7.109) under the fitted α. And α, the pruned included, is at a local maximum
of (7.118) with B and t̂ held at those weights. That is not a maximum of (7.114), in which B moves
with α; and nothing is said of the kernel's width.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.check import positive
from prml_jax.families.protocol import Certificate
from prml_jax.families.sparse import as_problem
from prml_jax.gp.model import Dataset
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Rows
from prml_jax.rvm.laplace import LogConcave, linearise
from prml_jax.rvm.model import SparseModel
from prml_jax.rvm.objectives import log_evidence_of_variances


class ModeAndVariances(NamedTuple):
    weights: Float[Array, " K"]
    intercept: Float[Array, ""]
    prior_variance: Float[Array, " more"]


def at_fixed_point(
    regression: Certificate, likelihood: LogConcave, log_posterior: Callable
) -> Certificate:
    """From the certificate that the same design has under Gaussian noise."""
    return regression._replace(
        restate=_bound(_as_problem, likelihood),
        objective=_bound(_objective, log_posterior),
        constraints=ModeAndVariances._make([None, None, positive]),
        shared=regression.shared[:1],
    )


# The same object each time, so that its program is compiled once.
_bound: Callable = functools.cache(functools.partial)


@on_any_device
def _as_problem(
    likelihood: LogConcave, model: SparseModel, dataset: Dataset, fit_intercept: ArrayLike
) -> tuple[ModeAndVariances, tuple]:
    """The weights under the fitted α, and α under the regression that those weights give."""
    rows, posterior = (
        Rows(model.design(dataset.inputs), *dataset[1:]).without_unused(),
        model.posterior,
    )
    _, targets, weights = linearise(
        likelihood, rows.design @ posterior.mean + posterior.intercept, rows
    )
    regression = Dataset(dataset.inputs, targets, weights)
    variances, context = as_problem(model, regression, fit_intercept, True)
    params = ModeAndVariances(posterior.mean, posterior.intercept, variances.prior_variance)
    return params, (model.alpha, rows, jnp.asarray(fit_intercept), context)


def _objective(
    log_posterior: Callable, params: ModeAndVariances, context: tuple
) -> Float[Array, ""]:
    """(7.109) plus (7.118). They share no parameter, so each must be at its own maximum."""
    alpha, rows, fit_intercept, (data, unit) = context
    evidence = log_evidence_of_variances(params.prior_variance, unit, data)
    intercept = fit_intercept * params.intercept
    return log_posterior(params.weights, intercept, alpha, rows) + evidence
