"""Learning a `Population` from its groups by EM (PRML 9.3).

The hidden variables are each group's kernel, effects u and noise precision τ. The curve is not
among them: it is found by least squares under each group's covariance, with u and y integrated out.
So it cannot absorb the groups' offsets. If the curve and the offsets were updated in turn, EM would
need many passes to settle how much of the targets belongs to each.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.nn import logsumexp, softmax
from jax.scipy.special import digamma, polygamma
from jaxtyping import Array, ArrayLike, Float

from prml_jax.gp import dense, kalman, model
from prml_jax.gp.model import Components, Dataset
from prml_jax.gp.population import (
    VAGUE,
    Curve,
    Population,
    log_joint,
    prior_covariance,
    spread_bases,
    sums,
    weighed,
)
from prml_jax.gp.rows import in_order, input_scales
from prml_jax.numerics.floats import column_moments, noise_floor, positive_or
from prml_jax.numerics.linalg import inverse_root, inverses
from prml_jax.numerics.tracing import on_any_device

# The curve's kernels: so many widths, at each of these variances and each of `kalman.ORDERS`.
N_WIDTHS, VARIANCES = 10, (1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)
# Added to the knots' prior variances, as a share of them. Float32 can still apply the whitener.
JITTER = 1e-8
# The jitter is no part of the curve between knots, so the noise must be able to take it up.
LEAST_NOISE = VAGUE * JITTER
# The first kernel is this many times as wide as the narrowest, and interpolates as a spline does.
BASIS_WIDTH = 5
# The learned priors are blended with defaults, which weigh as much as this many groups. The
# defaults are `_spare` for the kernels' probabilities, and no correlation between the effects.
PRIOR_GROUPS = 1.0
# At the start: the noise's share of the targets' variance, and the rows that its prior counts as.
FIRST_NOISE, FIRST_ROWS = 0.01, 2.0
# The most rows that the prior on the noise may count as. Groups' noises then differ by a quarter.
MOST_PRIOR_ROWS = 8.0
# The prior deviation of each coefficient of ln s, and the longest step in them.
SPREAD_DEVIATION = 0.5


class Moments(NamedTuple):
    """What the M-step needs. They add up over groups."""

    n_groups: Float[Array, ""]
    shares: Float[Array, " grid"]  # the posterior over the kernels
    precision: Float[Array, ""]  # E[τ]
    log_precision: Float[Array, ""]  # E[ln τ]
    effects: Float[Array, "effects effects"]  # E[τuuᵀ]
    information: Float[Array, "knots knots"]  # ΦᵀE[τC⁻¹]Φ, for the curve's features Φ
    projections: Float[Array, " knots"]  # ΦᵀE[τC⁻¹]t
    spread_slope: Float[Array, " effects"]  # of the log evidence
    spread_information: Float[Array, "effects effects"]
    missed: Float[Array, " 2"]  # the sums of `Curve.missed` and of its square
    log_evidence: Float[Array, ""]


def _whitener(kernel: Components, knots: Array) -> tuple[Array, Array]:
    """R with RᵀR = K⁻¹ at the knots, and L = R⁻¹."""
    K = prior_covariance(kernel, knots, knots)
    K += JITTER * jnp.diag(jnp.diagonal(K))
    root, _ = inverse_root(K)
    return root, K @ root.T


def _first_effects(scale: Array, trend: ArrayLike) -> Float[Array, "effects effects"]:
    """Offsets as large as the targets' spread, and slopes and shares of the curve a third of it."""
    slopes = jnp.isfinite(scale) * jnp.not_equal(trend, 0) / 10
    return jnp.diag(jnp.concatenate([jnp.ones(1), slopes, jnp.full(1, 0.1)])) / FIRST_NOISE


@on_any_device
def start(
    rows: Dataset,
    knots: Float[Array, "knots D"],
    n_sites: ArrayLike,
    spacings: ArrayLike,
    trend: ArrayLike,
) -> Population:
    """For the `rows` of all groups, of which one has at most `n_sites` distinct inputs.

    No kernel of the curve will be narrower than `spacings` times the distance between near knots.
    """
    origin, scale = input_scales(rows)
    level, variance = _bulk(rows.targets, rows.weights)
    n_columns, (n_knots, D) = jnp.maximum(jnp.isfinite(scale).sum(), 1), knots.shape
    # On several inputs, as many sites lie further apart.
    grid = kalman.grid(jnp.maximum(n_sites ** (1 / n_columns), 8.0))
    grid = grid._replace(gamma=jnp.tile(grid.gamma / n_columns, (D, 1)))
    # In this order, the quantiles that stand for a posterior pass over a rare, huge variance.
    grid = Components._make(x[..., jnp.argsort(grid.ratio)] for x in grid)
    one, knots = jnp.ones_like(level), (knots - origin) / scale
    apart = dense.squared_distances(knots, knots)
    nearest = jnp.where((knots[:, None] != knots).any(2), apart, jnp.inf).min(1)
    width = (spacings * jnp.sqrt(jnp.sort(nearest)[n_knots // 4])).clip(1e-3, 1) * BASIS_WIDTH
    kernel = Components(1.5 * one, jnp.full(D, width**-2), one, VAGUE * jnp.not_equal(trend, 0))
    whitener, _ = _whitener(kernel, knots)
    return Population(
        origin,
        scale,
        level,
        jnp.sqrt(variance),
        Curve(kernel, knots, knots, whitener, jnp.zeros(n_knots), 0 * whitener),
        grid,
        jnp.log(_spare(grid, 1 / FIRST_NOISE)),
        jnp.sqrt(_first_effects(scale, trend)),
        FIRST_ROWS * jnp.array([1, FIRST_NOISE]),
        jnp.zeros(D + 2),
        0 * one,
    )


def _spare(grid: Components, usual_ratio: ArrayLike) -> Float[Array, " grid"]:
    """Kernels that no group has used stay possible, but less so the more they would vary."""
    return softmax(-jnp.log(grid.ratio + usual_ratio))


def _bulk(targets: Array, weights: Array) -> tuple[Array, Array]:
    """The median, and a variance that gross outliers do not inflate."""
    counted = jnp.where(weights > 0, targets, jnp.nan)
    low, median, high = jnp.nanquantile(counted, jnp.array([0.1, 0.5, 0.9]))
    _, (variance,) = column_moments(targets[:, None], weights)
    return median, positive_or(((high - low) / 2.5) ** 2, positive_or(variance, 1))


@on_any_device
def e_step(
    dataset: Dataset,
    precisions: Array,
    population: Population,
    basis: Curve,
    noise_variance: ArrayLike,
) -> Moments:
    """One group's part. Each row's noise precision is τ times its entry of `precisions`.

    `basis` is the population's curve under the kernel that it started with. That one is rough, so
    its features can carry what the rows say of any other kernel's curve.
    """
    counts = dataset.weights
    weighted = dataset._replace(weights=counts * precisions)
    ordered, order = in_order(weighted, population.origin, population.scale)
    rows, n = population.rows(*ordered), weighed(dataset.inputs, counts[order])
    fixed = noise_variance / population.unit**2
    joint, trend = log_joint(population, rows, n, fixed)
    shares, degrees = softmax(joint), rows.degrees(n)
    precision = 1 / model.noise_variance(trend, degrees, fixed)
    log_precision = jnp.log(precision) + digamma(degrees / 2) - jnp.log(degrees / 2)
    whitened = (inverses(trend.root) + precision * trend.mean[:, None] * trend.mean) @ shares

    # Least squares is unbiased under any covariance, so two kernels can stand for the posterior.
    few, E = model.representatives(population.grid, shares, 2), len(whitened)
    curve, _, spread = population.at(rows.inputs)
    columns = jnp.hstack([rows.columns, basis.features(rows.inputs) / spread[:, None]])
    products, log_det = sums(few, rows.inputs, columns, rows.weights)
    own = rows.trend(model.Sums(products[: E + 1], log_det), few)
    explained = jnp.einsum("ijc,jkc->ikc", own.root, products[:E, E:])
    left = products[E:, E:] - jnp.einsum("ijc,ikc->jkc", explained, explained)
    left = (left / model.noise_variance(own, degrees, fixed)).mean(2)
    # The curve's own uncertainty adds to the expected misfit, as in (9.68).
    doubt = 1 + (basis.root @ left[1:, 1:] * basis.root).sum() / degrees

    bases = spread_bases(rows.inputs, curve)
    counts = counts[order] * n / counts.sum()

    def evidence(log_spread: Array) -> Array:
        moved = population._replace(grid=few, log_prior=0 * few.ratio, spread=log_spread)
        return (
            log_joint(moved, moved.rows(*ordered), n, fixed)[0].mean() - counts @ bases @ log_spread
        )

    return Moments(
        jnp.ones_like(n),
        shares,
        shares @ precision / doubt,
        shares @ log_precision - jnp.log(doubt),
        population.effects_root @ whitened @ population.effects_root.T,
        left[1:, 1:],
        left[1:, 0] + left[1:, 1:] @ basis.mean,
        jax.jacfwd(evidence)(population.spread) * jnp.isnan(fixed),  # a fixed noise has no spread
        2 * (bases.T * counts) @ bases,
        counts @ population.curve.missed(rows.inputs)[:, None] ** jnp.arange(1, 3),
        logsumexp(joint) - counts @ jnp.log(spread),
    )


class Priors(NamedTuple):
    shares: Float[Array, " grid"]
    effects: Float[Array, "effects effects"]
    shape: Float[Array, ""]
    rate: Float[Array, ""]


@on_any_device
def update_priors(total: Moments) -> Priors:
    """π as in (9.26), u's covariance as in (9.25), and the gamma (2.146) of greatest likelihood.

    Its shape solves ln a − ψ(a) = ln E[τ] − E[ln τ], by Newton's method in 1/a.
    """
    _, shares, precision, log_precision, effects, *_ = (x / total.n_groups for x in total)
    spread = positive_or(jnp.log(precision) - log_precision, noise_floor(jnp.ones_like(precision)))

    def newton(_: Array, a: Array) -> Array:
        error, slope = jnp.log(a) - digamma(a) - spread, 1 / a - polygamma(1, a)
        return 1 / (1 / a + error / (a**2 * slope))

    shape = lax.fori_loop(0, 8, newton, 1 / (2 * spread))
    return Priors(shares, effects, shape, shape / precision)


def curve_posterior(information: Array, projections: Array) -> tuple[Array, Array, Array]:
    """The mean and root of (3.53)-(3.54) with α = 1, and the terms of (3.86) that vary with Φ."""
    root, log_det = inverse_root(jnp.eye(len(information), dtype=information.dtype) + information)
    whitened = root @ projections
    return whitened @ root, root, (whitened @ whitened - log_det) / 2


def update_curve(curve: Curve, total: Moments) -> tuple[Curve, Curve]:
    """The posterior under the kernel of most evidence; and the same in the basis of `curve`."""

    def under(choice: tuple[Components, Array]) -> tuple[tuple[Curve, Curve], Array]:
        kernel, warp = choice
        places = curve.knots + warp * (_evenly(curve.knots) - curve.knots)
        whitener, factor = _whitener(kernel, places)
        change = curve.whitener @ factor
        mean, root, evidence = curve_posterior(
            change.T @ total.information @ change, total.projections @ change
        )
        in_basis = curve._replace(mean=change @ mean, root=root @ change.T)
        return (Curve(kernel, curve.knots, places, whitener, mean, root), in_basis), evidence

    narrowest = curve.kernel.gamma[0] * BASIS_WIDTH**2
    logs, warps = jnp.linspace(kalman.WIDEST / 2, jnp.log2(narrowest), N_WIDTHS), jnp.arange(2.0)
    axes = jnp.array(kalman.ORDERS), jnp.exp2(logs), jnp.array(VARIANCES), warps
    nu, gamma, variance, warp = (axis.ravel() for axis in jnp.meshgrid(*axes))
    gamma = gamma[:, None] + 0 * curve.kernel.gamma
    choices = Components(nu, gamma, variance, curve.kernel.slope_ratio + 0 * nu), warp
    best = jnp.nanargmax(lax.map(lambda choice: under(choice)[1], choices))
    return under(jax.tree.map(lambda x: x[best], choices))[0]


def _evenly(knots: Float[Array, "knots D"]) -> Float[Array, "knots D"]:
    """One input's knots at equal steps. A study samples most often where its curve bends most."""
    if knots.shape[1] > 1:
        return knots
    ranks = jnp.cumsum(jnp.diff(knots, axis=0, prepend=knots[:1]) > 0, axis=0)
    return 12**0.5 * (ranks / jnp.maximum(ranks[-1], 1) - 0.5)


@on_any_device
def m_step(population: Population, basis: Curve, total: Moments) -> tuple[Population, Curve]:
    """The new population, and its curve as the next `basis`."""
    curve, basis = update_curve(basis, total)
    shares, effects, shape, rate = update_priors(total)
    own = total.n_groups / (total.n_groups + PRIOR_GROUPS)
    rows = jnp.minimum(2 * shape, MOST_PRIOR_ROWS)
    noise = jnp.maximum(rate / shape, LEAST_NOISE)
    # With few groups, the effects' correlations are mostly chance.
    effects = own * effects + (1 - own) * jnp.diag(jnp.diagonal(effects))
    spare = _spare(population.grid, jnp.exp(shares @ jnp.log1p(population.grid.ratio)))
    values, vectors = jnp.linalg.eigh(effects)
    prior = jnp.eye(len(population.spread)) / SPREAD_DEVIATION**2
    root, _ = inverse_root(total.spread_information + prior)
    step = root @ (total.spread_slope - prior @ population.spread) @ root
    # Noise at its floor has no spread to learn, and a shrinking one would take it under the floor.
    step *= noise > LEAST_NOISE
    population = population._replace(
        spread=population.spread + step / jnp.maximum(jnp.abs(step).sum() / SPREAD_DEVIATION, 1),
        absorbed=total.missed[1] / positive_or(total.missed[0], 1),
        curve=curve,
        log_prior=jnp.log(own * shares + (1 - own) * spare),
        effects_root=vectors * jnp.sqrt(jnp.maximum(values, 0)),
        noise_prior=jnp.stack([rows, rows * noise]),
    )
    return population, basis
