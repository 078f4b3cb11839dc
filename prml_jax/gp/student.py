"""Student's t noise, as a Gaussian with a gamma prior on each row's precision η (PRML 2.3.7)."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from prml_jax.numerics import loops

# The fit withstands up to 1/(ν + 1) of gross outliers, and loses a ninth of its efficiency.
DEGREES = 4.0
# A row counts as discounted under this precision, which is 3.3 of the noise's scales from the fit.
DISCOUNTED = 1 / 3
MOST_STEPS, TOLERANCE = 100, 0.02


def e_step(squares: Float[Array, " N"], scale: Float[Array, ""]) -> Float[Array, " N"]:
    """E[ηₙ] = (ν + 1)/(ν + rₙ²/σ²), for squared residuals `squares` and σ² = `scale`."""
    return (DEGREES + 1) / (DEGREES + squares / scale)


def m_step(squares: Array, precisions: Array, weights: Array) -> Float[Array, ""]:
    """σ² = Σ E[ηₙ]rₙ² / N."""
    return (weights * precisions) @ squares / weights.sum()


def best_scale(squares: Float[Array, " N"], weights: Float[Array, " N"]) -> Float[Array, ""]:
    """σ² by EM, for residuals that stay as they are."""

    def step(carry: tuple) -> tuple:
        scale, _, count = carry
        return m_step(squares, e_step(squares, scale), weights), scale, count + 1

    def falling(carry: tuple) -> Array:
        scale, last, count = carry
        return (scale < (1 - TOLERANCE) * last) & (count < MOST_STEPS)

    gaussian = weights @ squares / weights.sum()
    return loops.while_loop(falling, step, (gaussian, 2 * gaussian, jnp.int32(0)))[0]


def bound(precisions: Float[Array, " N"]) -> Float[Array, " N"]:
    """What a row adds to ln N(r | 0, σ²/E[η]) − ½ ln E[η] to give the variational bound, (10.3)."""
    a, prior = (DEGREES + 1) / 2, DEGREES / 2
    constant = prior * math.log(prior) - math.lgamma(prior) + math.lgamma(a) + a - a * math.log(a)
    return constant + a * jnp.log(precisions) - prior * precisions


def advantage(squares: Float[Array, " N"], scale: Array, weights: Array) -> Float[Array, ""]:
    """The log-likelihood of residuals under Student's t, (2.159), less that under a Gaussian."""
    constant = math.lgamma((DEGREES + 1) / 2) - math.lgamma(DEGREES / 2) - math.log(DEGREES / 2) / 2
    student = constant - (DEGREES + 1) / 2 * jnp.log1p(squares / (DEGREES * scale))
    return weights @ (student + (1 + jnp.log(weights @ squares / weights.sum() / scale)) / 2)
