"""Variational Bayesian PCA with gaps (PRML 12.2.3 and 10.1).

The posterior is taken to be q(Z) q(W, μ) q(τ). Each column of X has a Gaussian posterior for its
row of W and its μ, written w̃ = [w μ] against z̃ = [z 1]. The prior (12.60) has a precision α for
each component, which prunes those not needed, and is flat in μ. The noise precision τ is either one
number, or each column's own under a gamma prior that is learned.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.iterate import Info, Status, first_status, iterate
from prml_jax.numerics.floats import epsilon, noise_floor, positive_or
from prml_jax.numerics.linalg import inverse_root, inverse_roots, inverses, solve_roots
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.data import Data, Params, Stats
from prml_jax.ppca.spectrum import first_guess
from prml_jax.ppca.updates import sums

# The shapes that the prior on τ may have. The largest all but ties the columns' noises together.
SHAPES = (0.5, 1.0, 2.0, 5.0, 15.0, 100.0)
# At three times this, fills are as good, but draws cover 2 points less in `bench.imputation`.
TOLERANCE, MOST_STEPS = 1e-4, 500
# The start's noise in a complete table, as a share of each column's variance. At 0.05 the error
# in `bench.imputation` is 1% higher; 0.25 biases a regression on the draws by its standard error.
FIRST_NOISE = 0.1


class Posterior(NamedTuple):
    """q(w̃) for each column, with μ measured from x̄, and 1/E[τ]."""

    mean: Float[Array, "M+1 D"]
    covariance: Float[Array, "M+1 M+1 D"]
    noise_variance: Float[Array, " D"]

    @classmethod
    def at(cls, params: Params, data: Data) -> "Posterior":
        mean = jnp.vstack([params.loadings.T, params.mean - data.sample_mean])
        noise = jnp.broadcast_to(params.noise_variance, params.mean.shape)
        return cls(mean, jnp.zeros((len(mean), *mean.shape), mean.dtype), noise)

    @property
    def second_moment(self) -> Float[Array, "M+1 M+1 D"]:
        return self.covariance + self.mean[:, None] * self.mean

    @property
    def prior_variances(self) -> Float[Array, " M"]:
        """1/αᵢ = E[wᵢᵀwᵢ]/D, (12.62)."""
        return (self.mean**2 + jnp.diagonal(self.covariance).T)[:-1].mean(1)


class Moments(NamedTuple):
    """`updates.Sums` for z̃: over the rows that observe each column, and over all."""

    xz: Float[Array, "M+1 D"]
    zz: Float[Array, "M+1 M+1 #D"]
    all_zz: Float[Array, "M+1 M+1"]


def _bordered(zz: Array, z: Array, count: Array) -> Array:
    last = jnp.concatenate([z, count[None]])
    return jnp.concatenate([jnp.concatenate([zz, z[:, None]], 1), last[None]])


def moments(stats: Stats, data: Data) -> Moments:
    total = sums(stats, data)
    return Moments(
        jnp.vstack([total.xz, data.centred @ data.weights]),
        _bordered(total.zz, total.z, total.counts[: total.z.shape[1]]),
        _bordered(total.all_zz, total.all_z, total.all_rows),
    )


def update_latents(q: Posterior, data: Data) -> tuple[Stats, Float[Array, " #N"]]:
    """q(zₙ) by (10.9): (12.42) with E[w̃w̃ᵀ] for w̃w̃ᵀ. Also gives ln|cov[zₙ]⁻¹|."""
    M = len(q.mean) - 1
    outer = (q.second_moment[:M] / q.noise_variance).reshape(M * (M + 1), -1)
    seen = outer.sum(1) if data.observed is None else outer @ data.observed
    seen = seen.reshape(M, M + 1, -1)
    root, log_det = inverse_roots(seen[:, :M] + jnp.eye(M, dtype=seen.dtype)[..., None])
    mean = solve_roots(root, q.mean[:M] / q.noise_variance @ data.centred - seen[:, M])
    return Stats(mean, inverses(root)), log_det


def update_loadings(
    total: Moments, prior_variances: Float[Array, " M"], noise: Float[Array, " D"]
) -> tuple[Posterior, Float[Array, " D"]]:
    """q(w̃) by (10.9): (12.63) for each column. Also gives ln|prior covariance| − ln|cov[w̃]|."""
    # In units of the prior's deviations, a pruned component needs no infinite α.
    ones, counts = jnp.ones_like(prior_variances), total.zz[-1, -1]
    units = jnp.vstack([jnp.sqrt(prior_variances)[:, None] + 0 * noise, jnp.sqrt(noise)])
    prior = jnp.diag(jnp.append(ones, 0))[..., None] + jnp.zeros_like(counts)
    # A column with less than one value is made up to one, at x̄, or its μ could be anything.
    prior = prior.at[-1, -1].set(jnp.maximum(1 - counts, 0))
    root, log_det = inverse_roots(prior + units[:, None] * total.zz * (units / noise))
    mean = units * solve_roots(root, units * total.xz / noise)
    covariance = units[:, None] * inverses(root) * units
    return Posterior(mean, covariance, noise), log_det - jnp.log(noise)


def squared_errors(q: Posterior, total: Moments, data: Data) -> Float[Array, " D"]:
    """Σₙ E[(xₙ − w̃ᵀz̃ₙ)²] for each column, as in (12.57)."""
    fitted = (q.second_moment * total.zz).sum((0, 1)) - 2 * (q.mean * total.xz).sum(0)
    return jnp.maximum(
        data.column_squares + fitted, noise_floor(data.variance) * data.column_counts
    )


def shared_noise(errors: Float[Array, " D"], counts: Array) -> tuple[Array, Float[Array, ""]]:
    """One σ² for all columns, and E[ln p(X | Z, W, μ)] there, less its ln 2π."""
    noise = errors.sum() / counts.sum()
    return jnp.full_like(errors, noise), -counts.sum() / 2 * (1 + jnp.log(noise))


def under_gamma_prior(errors: Array, counts: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Each column's 1/E[τ] by (2.150)-(2.151), and the same term as above with τ integrated out."""
    shape, rate = a + counts / 2, b + errors / 2
    log_ratio = a * jnp.log1p(errors / (2 * b)) + counts / 2 * jnp.log(rate)
    return rate / shape, gammaln(shape) - gammaln(a) - log_ratio


def own_noise(errors: Float[Array, " D"], counts: Array) -> tuple[Array, Float[Array, ""]]:
    """`under_gamma_prior` at the best of `SHAPES`, and the best rate by Newton's method."""
    a = jnp.asarray(np.array(SHAPES)[:, None], errors.dtype)

    def newton(_: Array, b: Array) -> Array:
        share, shape = b / (b + errors / 2), a + counts / 2
        slope, curvature = a - shape * share, shape * share * (1 - share)
        return b * jnp.exp((slope.sum(1) / curvature.sum(1)).clip(-2, 2))[:, None]

    typical = jnp.exp(counts @ jnp.log(positive_or(errors / counts, 1)) / counts.sum())
    noise, terms = under_gamma_prior(errors, counts, a, lax.fori_loop(0, 4, newton, a * typical))
    best = terms.sum(1).argmax()
    return noise[best], terms[best].sum()


@on_any_device
def realign(q: Posterior, total: Moments) -> Posterior:
    """Parameter expansion: the map z → Rz + m, undone in w̃, that raises the bound most.

    It makes the latents standard normal and E[WᵀW] diagonal, with the longest component first.
    """
    M, zz = len(q.mean) - 1, total.all_zz / total.all_zz[-1, -1]
    covariance = zz[:M, :M] - zz[:M, M:] * zz[M, :M]
    factor = inverse_root(covariance)[0] @ covariance
    turn = jnp.linalg.eigh(jnp.nan_to_num(factor @ q.second_moment[:M, :M].sum(2) @ factor.T))[1]
    change = jnp.vstack([jnp.pad(turn[:, ::-1].T @ factor, ((0, 0), (0, 1))), zz[M]])
    covariance = jnp.einsum("ij,jkd,lk->ild", change, q.covariance, change)
    return Posterior(change @ q.mean, covariance, q.noise_variance)


@on_any_device
def supported(q: Posterior, data: Data) -> Int[Array, ""]:
    """How many components raise the bound.

    EM can rest at a local maximum with one that does not, or be slow to prune it. With s its
    signal-to-noise ratio, a component adds ½[Ns − N ln(1 + s) − D ln(1 + Ns/D)], which is exact at
    a maximum for complete data with one noise.
    """
    N, D = data.weights.sum(), len(data.centred)
    s = data.column_counts / (N * q.noise_variance) @ jnp.diagonal(q.second_moment)[:, :-1]
    return (N * (s - jnp.log1p(s)) > D * jnp.log1p(N * s / D)).sum(dtype=jnp.int32)


def most_components(data: Data) -> Int[Array, ""]:
    """Half the values in a column. Many more can fit the noise exactly, which no prior resists."""
    most = jnp.minimum(data.column_counts.mean() / 2, len(data.centred) - 1)
    return jnp.maximum(most, 1).astype(jnp.int32)


def generous_start(data: Data, width: int) -> Params:
    """Gaps weaken the leading eigenvectors, and more noise than theirs would prune them at once."""
    seen = data.column_counts.mean() / data.weights.sum()
    start = first_guess(data, width, most_components(data))
    return start._replace(noise_variance=FIRST_NOISE * data.variance * seen)


class Round(NamedTuple):
    posterior: Posterior  # before `realign`
    latents: Stats
    total: Moments
    bound: Float[Array, ""]


@on_any_device
def update(q: Posterior, data: Data, shared: bool) -> Round:
    """q(Z), q(W, μ) and q(τ) in turn, and the lower bound (10.3) after them, at the best α."""
    (M, D), counts, tiny = q.mean[:-1].shape, data.column_counts, epsilon(q.mean) ** 2
    stats, latent_log_det = update_latents(q, data)
    total, earlier = moments(stats, data), jnp.maximum(q.prior_variances, tiny * data.variance)
    q, log_det = update_loadings(total, earlier, q.noise_variance)
    noise, fit = (shared_noise if shared else own_noise)(squared_errors(q, total, data), counts)

    of_latents = jnp.trace(total.all_zz[:M, :M]) + (data.weights * (latent_log_det - M)).sum()
    of_loadings = D * jnp.log(q.prior_variances / earlier).sum() + log_det.sum()
    constants = counts.sum() * math.log(2 * np.pi) - D * math.log(2 * np.pi * np.e)
    bound = fit - (of_latents + of_loadings + constants) / 2
    return Round(q._replace(noise_variance=noise), stats, total, bound)


@functools.partial(jax.jit, static_argnames=("shared", "history"))
@on_any_device
def fit(
    data: Data,
    start: Params,
    *,
    shared: bool = False,
    tol: ArrayLike = TOLERANCE,
    max_iter: ArrayLike = MOST_STEPS,
    history: int = 0,
) -> tuple[Posterior, Info]:
    """Raise the bound from `start` until a round gains less than about `tol` nats for each value.

    With `shared`, all columns have one noise variance. Columns of zeros in W stay so.
    """
    counts = data.column_counts

    def step(old: Posterior) -> tuple[Posterior, Array, Array]:
        q, _, total, bound = update(old, data, shared)
        # The gain to second order, which unlike the bound's own is known after one round.
        move = q.mean - old.mean
        gain = ((move[:, None] * total.zz * move).sum((0, 1)) / q.noise_variance).sum() / 2
        gain += counts @ jnp.log(q.noise_variance / old.noise_variance) ** 2 / 4
        return realign(q, total), bound, first_status((gain < tol * counts.sum(), Status.CONVERGED))

    status = first_status((~jnp.isfinite(data.variance + start.loadings.sum()), Status.BREAKDOWN))
    first, lowest = Posterior.at(start, data), jnp.full_like(data.variance, -jnp.inf)
    return iterate(step, first, status=status, objective=lowest, max_iter=max_iter, history=history)
