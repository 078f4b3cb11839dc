"""Counts: p(t | a) = Poisson(t | e · exp a) for an exposure e, by the Laplace approximation.

A row's target is its rate t/e and its weight is e. Then e·(rate · a − exp a) is the log-likelihood,
less a term that no parameter changes. Counts that scatter φ times more count 1/φ times as much.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from prml_jax.numerics.floats import positive_or
from prml_jax.rvm.data import Rows
from prml_jax.rvm.inference import predictive
from prml_jax.rvm.likelihoods.base import ByLaplace
from prml_jax.rvm.model import SparseModel


@dataclasses.dataclass(frozen=True)
class Poisson(ByLaplace):
    def log_likelihood(self, a: Array, t: Array) -> Array:
        """Measured from its maximum at exp a = t, so that large counts cost no digits."""
        return t * (a - jnp.log(positive_or(t, 1))) + t - jnp.exp(a)

    def slope_and_curvature(self, a: Array, t: Array) -> tuple[Array, Array]:
        return t - jnp.exp(a), jnp.exp(a)

    def first_activations(self, null: Array, t: Array) -> Array:
        """Near the data, since a quadratic about the mean rate would be far from exp a."""
        return jnp.log(t + jnp.minimum(jnp.exp(null), 0.5))

    def has_mode(self, rows: Rows) -> Bool[Array, ""]:
        return rows.weights @ rows.targets > 0


POISSON = Poisson()


def stabilised(rates: Any) -> Any:
    """Anscombe's transform, under which Poisson counts have a variance of 1 or less."""
    return 2 * (rates + 3 / 8) ** 0.5


def predict_log_rate(model: SparseModel, inputs: Float[Array, "Q D"]) -> tuple[Array, Array]:
    """The mean and variance of wᵀφ, (4.149)-(4.150)."""
    mean, variance = predictive(model.posterior, model.design(inputs))
    return mean, variance - model.posterior.noise_variance
