"""Gaussian algebra by autodiff, so that a reference needs only the model's log density.

The logarithm of a Gaussian is quadratic, so its value, gradient and Hessian at one point give its
moments and its integral exactly. This is completing the square, (2.71), done by machine.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.gaussian import Gaussian

Quadratic = Callable[[Float[Array, " K"]], Float[Array, ""]]


def log_normal(x: Array, mean: ArrayLike, variance: ArrayLike) -> Array:
    """ln N(x | mean, variance) of each entry, (1.46)."""
    return -0.5 * (jnp.log(2 * jnp.pi * variance) + (x - mean) ** 2 / variance)


def normalise(log_joint: Quadratic, size: int) -> tuple[Gaussian, Float[Array, ""]]:
    """The Gaussian proportional to exp(log_joint), and the log of that function's integral."""
    origin = jnp.zeros(size)
    value, slope = jax.value_and_grad(log_joint)(origin)
    factor = jnp.linalg.cholesky(-jax.hessian(log_joint)(origin))
    covariance = jax.scipy.linalg.cho_solve((factor, True), jnp.eye(size))
    mean = covariance @ slope
    log_volume = size / 2 * jnp.log(2 * jnp.pi) - jnp.log(jnp.diagonal(factor)).sum()
    return Gaussian(mean, covariance), value + slope @ mean / 2 + log_volume


def last_marginal(log_joint: Quadratic, n_hidden: int, n_last: int) -> Gaussian:
    """The distribution of the last `n_last` variables, (2.98)."""
    (mean, covariance), _ = normalise(log_joint, n_hidden + n_last)
    return Gaussian(mean[n_hidden:], covariance[n_hidden:, n_hidden:])


def expectation(function: Quadratic, gaussian: Gaussian) -> Float[Array, ""]:
    """The mean of a quadratic function under a Gaussian."""
    mean, covariance = gaussian
    return function(mean) + (jax.hessian(function)(mean) * covariance).sum() / 2
