"""Classification (PRML 7.2.3): p(t = 1 | a) = σ(a), (7.108). Targets are 1 or 0."""

import dataclasses

import jax.numpy as jnp
from jax import lax
from jax.nn import sigmoid
from jaxtyping import Array, ArrayLike, Bool, Float

from prml_jax.rvm import laplace
from prml_jax.rvm.data import Rows
from prml_jax.rvm.inference import Posterior, predictive
from prml_jax.rvm.likelihoods.base import ByLaplace
from prml_jax.rvm.model import Settings, SparseModel
from prml_jax.rvm.propagation import propagate


def _kappa(variance: Array) -> Array:
    """κ = (1 + πσ²/8)^−½, (4.154). The mean of σ(a) over a Gaussian is near σ(κμ), (4.153)."""
    return lax.rsqrt(1 + jnp.pi * variance / 8)


@dataclasses.dataclass(frozen=True)
class Bernoulli(ByLaplace):
    def log_likelihood(self, a: Array, t: Array) -> Array:
        """t ln y + (1 − t) ln(1 − y), in terms that cannot cancel."""
        return jnp.where(a > 0, t - 1, t) * a - jnp.log1p(jnp.exp(jnp.where(a > 0, -a, a)))

    def slope_and_curvature(self, a: Array, t: Array) -> tuple[Array, Array]:
        """t − y, (7.110), and y(1 − y), (7.111)."""
        y, not_y = sigmoid(a), sigmoid(-a)
        return t * not_y - (1 - t) * y, y * not_y

    def smoothed(self, mean: Array, variance: Array, t: Array) -> tuple[Array, Array]:
        kappa = _kappa(variance)
        slope, curvature = self.slope_and_curvature(kappa * mean, t)
        return kappa * slope, kappa**2 * curvature

    def has_mode(self, rows: Rows) -> Bool[Array, ""]:
        return jnp.minimum(rows.weights @ rows.targets, rows.weights @ (1 - rows.targets)) > 0

    def for_prediction(self, model: SparseModel, rows: Rows, settings: Settings) -> SparseModel:
        rows, intercept = rows.without_unused(), settings.fit_intercept
        return model._replace(
            moments=propagate(self, model.posterior, model.alpha, rows, intercept)
        )


BERNOULLI = Bernoulli()


def linearise(activations: Float[Array, " N"], rows: Rows) -> Rows:
    """The regression, with row weights B, (7.111), and targets t̂, (7.117), at `activations`."""
    return laplace.linearise(BERNOULLI, activations, rows)


def laplace_posterior(
    alpha: Float[Array, " M"], rows: Rows, fit_intercept: ArrayLike = False
) -> Posterior:
    """N(w | w*, Σ) of (7.112)-(7.113), and the evidence (7.114). Differentiable in α and Φ."""
    return laplace.approximation(BERNOULLI, alpha, rows, fit_intercept)


def log_odds(posterior: Posterior, design: Float[Array, "*points M"]) -> Float[Array, "*points"]:
    """κ(σ²)μ for each row φ of `design`, whose sigmoid is the class's probability, (4.155).

    μ and σ² are the moments of wᵀφ, (4.149)-(4.150).
    """
    mean, variance = predictive(posterior, design)
    return mean * _kappa(variance - posterior.noise_variance)


def predict_log_odds(model: SparseModel, inputs: Float[Array, "Q D"]) -> tuple[Float[Array, " Q"]]:
    # A model from a file of format 1 has only the Laplace approximation.
    return (log_odds(model.moments or model.posterior, model.design(inputs)),)
