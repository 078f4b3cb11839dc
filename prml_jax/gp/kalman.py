"""On one input, a Matérn process is a linear dynamical system (PRML 13.3), and costs O(N).

With λ = √(4νγ), its state is y, (1 + D/λ)y and (1 + D/λ)²y, where D differentiates. A step of
u = λΔx multiplies that by A = e⁻ᵘ[[1, u, u²/2], [0, 1, u], [0, 0, 1]]. Orders under 5/2 leave the
last entries at zero, so all the components run side by side in one filter.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from prml_jax.gp.model import Components, Smoothed, Sums, largest_ratio
from prml_jax.numerics import loops
from prml_jax.numerics.fusion import as_one_kernel, on_one_core
from prml_jax.numerics.linalg import ELEMENTWISE_LIMIT, sum_leading

STATE = 3
# The grid has this many points, one of them with no kernel. On `bench.twin`'s real curves, six
# times as many lower the error by under 1%, and a fourth state for ν = 7/2 does no better.
GRID_SIZE = 64
# With 5/2 alone, the error ahead of the data is 7% higher.
ORDERS = (1.5, 2.5)
# log₂ γ of the widest kernel. At −5, the error ahead of the data is 6% higher.
WIDEST = -7.0
# The ratios run from this up. Their logarithms go as this power of a uniform variable, so that few
# points are spent on all but noise-free data.
LEAST_RATIO, CROWDING = 0.1, 1.5
GOLDEN_RATIO = (1 + 5**0.5) / 2


def _stationary(p: int) -> np.ndarray:
    """The state's covariance for ν = p + ½, when y has variance 1."""
    covariance = np.zeros((STATE, STATE))
    for i, j in np.ndindex(p + 1, p + 1):
        covariance[i, j] = math.comb(2 * p - i - j, p - i) * 2.0 ** (i + j)
    return covariance / covariance[0, 0]


def grid(n_sites: Float[Array, ""]) -> Components:
    """A Fibonacci lattice over width and ratio, since it gives every point its own of each."""
    at = np.arange(GRID_SIZE - 1)
    narrowest = jnp.log2(n_sites**2 / 12)  # just reaches a neighbour, if sites are evenly spread
    gamma = jnp.exp2(WIDEST + (narrowest - WIDEST) * (at / at[-1]).astype(n_sites.dtype))
    share = (at * GOLDEN_RATIO % 1) ** CROWDING
    ratios = LEAST_RATIO * (largest_ratio(n_sites) / LEAST_RATIO) ** share
    nu, ratio = (jnp.asarray(x, gamma.dtype) for x in (np.resize(ORDERS, GRID_SIZE), [*ratios, 0]))
    return Components(nu, jnp.append(gamma, 1)[None], ratio, jnp.zeros_like(ratio))


class _Filtered(NamedTuple):
    transitions: Float[Array, "N 3 C"]  # the first row of each step's A
    errors: Float[Array, "N columns C"]  # of the prediction from the rows before
    covariances: Float[Array, "N 3 C"]  # of y with the state, before the row is seen


def _advance(row: Array, state: Array) -> Array:
    """A @ state, from A's first row."""
    return jnp.stack([sum(row[k] * state[i + k] for k in range(STATE - i)) for i in range(STATE)])


def _retreat(row: Array, state: Array) -> Array:
    """Aᵀ @ state."""
    return jnp.stack([sum(row[k] * state[i - k] for k in range(i + 1)) for i in range(STATE)])


def _scan(step: Callable, start: tuple, rows: tuple, reverse: bool = False) -> tuple:
    return as_one_kernel(lambda *both: loops.scan(step, *both, reverse=reverse)[1], start, rows)


def _filter(components: Components, x: Array, columns: Array, weights: Array) -> _Filtered:
    """(13.88)-(13.92) along sorted x, for each column at once. A weight divides the noise."""
    nu, (gamma,), ratio, _ = components
    # The bound keeps u² finite across a huge gap, where e⁻ᵘ is nothing anyway.
    u = jnp.minimum(jnp.diff(x, prepend=x[0])[:, None] * jnp.sqrt(4 * nu * gamma), 80)
    transitions = jnp.exp(-u)[:, None] * jnp.stack(
        [u**k / math.factorial(k) for k in range(STATE)], 1
    )
    orders = jnp.asarray(np.stack(list(map(_stationary, range(STATE))), -1), x.dtype)
    prior = orders[..., nu.astype(int)] * ratio

    def step(state: tuple, row: tuple) -> tuple[tuple, tuple]:
        (mean, covariance), (A, observed, weight) = state, row
        mean = _advance(A, mean)
        covariance = _advance(A, _advance(A, covariance - prior).swapaxes(0, 1)) + prior
        error, with_y = observed[:, None] - mean[0], covariance[0]
        gain = (with_y * (weight / (1 + weight * with_y[0])))[:, None]
        return (mean + gain * error, covariance - gain * with_y), (error, with_y)

    start = jnp.zeros((STATE, columns.shape[1], len(nu)), x.dtype), prior
    return _Filtered(transitions, *_scan(step, start, (transitions, columns, weights)))


def _sums(filtered: _Filtered, weights: Array, size: int) -> Sums:
    """The errors are independent, so C⁻¹ and |C| follow from their variances."""
    errors, variance = filtered.errors, 1 + weights[:, None] * filtered.covariances[:, 0]
    weighted = errors * (weights[:, None] / variance)[:, None]
    if size > ELEMENTWISE_LIMIT or not on_one_core.value:
        products = jnp.einsum("nic,njc->ijc", errors[:, :size], weighted)
    else:
        # XLA would make a tiny matrix product for each component.
        def add(total: Array, row: tuple) -> tuple[Array, None]:
            return total + row[0][:size, None] * row[1], None

        zeros = jnp.zeros((size, *errors.shape[1:]), errors.dtype)
        products = as_one_kernel(lambda *rows: loops.scan(add, zeros, rows)[0], errors, weighted)
    # Logarithms are dear, so rows share them in fours.
    fours = jnp.pad(variance, ((0, -len(variance) % 4), (0, 0)), constant_values=1)
    return Sums(products, jnp.log(math.prod(jnp.split(fours, 4))).sum(0))


def sums(components: Components, inputs: Array, columns: Array, weights: Array) -> Sums:
    """For rows in order of their input."""
    return _sums(_filter(components, inputs[:, 0], columns, weights), weights, columns.shape[1])


def smooth(
    components: Components,
    inputs: Array,
    columns: Array,
    weights: Array,
    new: Array | None = None,
    size: int | None = None,
) -> tuple[Sums, Smoothed]:
    """At `new` points, or at the rows themselves, which must then be in order of their input.

    The first `size` columns are [H t]. By default H is [1 x].
    """
    x, size, order = inputs[:, 0], size or inputs.shape[1] + 2, None
    if new is not None:
        # New points join the rows with no weight.
        order = jnp.argsort(x := jnp.append(x, new))
        x, weights = x[order], jnp.pad(weights, (0, len(new)))[order]
        columns = jnp.pad(columns, ((0, len(new)), (0, 0)))[order]
    filtered = _filter(components, x, columns, weights)

    # The backward pass of de Jong (1989), which unlike (13.100)-(13.102) inverts nothing. Its state
    # is the slope and curvature, in the filtered state, of the later rows' log likelihood.
    def step(later: tuple, row: tuple) -> tuple[tuple, tuple]:
        (slope, curvature), (A, error, with_y, weight) = later, row
        shrinkage = 1 / (1 + weight * with_y[0])
        with_y = with_y * shrinkage
        pull, bend = (sum_leading(with_y[:, None] * x) for x in (slope, curvature))
        residual, lost = error * shrinkage - pull, sum_leading(with_y * bend)
        slope = slope + first[..., None] * weight * residual
        bend = weight * (bend - first * (shrinkage + weight * lost) / 2)
        curvature = curvature - first[:, None] * bend - bend[:, None] * first
        earlier = _retreat(A, slope), _retreat(A, _retreat(A, curvature).swapaxes(0, 1))
        return earlier, (residual, with_y[0] - lost)

    first, C = jnp.eye(STATE, 1, dtype=x.dtype), len(components.nu)
    last = tuple(jnp.zeros((STATE, n, C), x.dtype) for n in (columns.shape[1], STATE))
    residuals, variance = _scan(step, last, (*filtered, weights), reverse=True)
    smoothed = Smoothed(columns[..., None] - residuals, variance)
    if order is not None:
        places = jnp.zeros_like(order).at[order].set(jnp.arange(len(order)))[len(inputs) :]
        smoothed = Smoothed(smoothed.columns[places], variance[places])
    return _sums(filtered, weights, size), smoothed
