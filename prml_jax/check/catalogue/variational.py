"""Entries for variational Bayesian PCA. Each update must maximise the bound written here."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array

from prml_jax.check.catalogue.claims import Equals, Maximises
from prml_jax.check.catalogue.entry import Entry
from prml_jax.check.catalogue.ppca import D, M, N, completed_rows, random_data, table_of
from prml_jax.check.constraints import positive
from prml_jax.ppca import Data, Params, Stats, predictive, variational
from prml_jax.ppca.variational import Posterior


class Factors(NamedTuple):
    """Independent Gaussians, one to a row, each with a triangular root of its covariance."""

    mean: Array
    root: Array

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> "Factors":
        return cls(mean.T, jnp.linalg.cholesky(jnp.moveaxis(covariance, -1, 0)))

    @property
    def second_moment(self) -> Array:
        return self.root @ self.root.mT + self.mean[:, None] * self.mean[..., None]

    @property
    def entropy(self) -> Array:
        return jnp.linalg.slogdet(2 * np.pi * np.e * self.root @ self.root.mT)[1] / 2

    def lower(self) -> "Factors":
        return Factors(self.mean, jnp.tril(self.root))


class Noise(NamedTuple):
    variance: Array


class Change(NamedTuple):
    matrix: Array
    shift: Array


def _bound(z: Factors, w: Factors, noise: Array, data: Data, alpha: Any = None) -> Array:
    """(10.3): E[ln p(X, Z, W)] plus the entropies. Without `alpha`, at that of (12.62)."""
    extended = Factors(
        jnp.pad(z.mean, ((0, 0), (0, 1)), constant_values=1),
        jnp.pad(z.root, ((0, 0), (0, 1), (0, 0))),
    )
    x, noise = data.centred, (noise * jnp.ones(D))[:, None]
    squares = x**2 - 2 * x * (w.mean @ extended.mean.T)
    squares += jnp.einsum("dij,nij->dn", w.second_moment, extended.second_moment)
    of_cells = -data.masked(jnp.log(2 * np.pi * noise) + squares / noise).sum(0) / 2
    of_latents = z.entropy - (M * np.log(2 * np.pi) + jnp.trace(z.second_moment, 0, 1, 2)) / 2
    lengths = jnp.diagonal(w.second_moment.sum(0))[:M]
    alpha = D / lengths if alpha is None else alpha
    of_loadings = w.entropy.sum() + (D * jnp.log(alpha / (2 * np.pi)) - alpha * lengths).sum() / 2
    return data.weights @ (of_cells + of_latents) + of_loadings


def _problem(random: np.random.Generator) -> tuple[Posterior, Stats, Data]:
    def gaussians(size: int, count: int) -> tuple[Any, Any]:
        root = random.normal(size=(size, 2 * size, count)) / 4
        return random.normal(size=(size, count)), np.einsum("ikn,jkn->ijn", root, root)

    q = Posterior._make([*gaussians(M + 1, D), random.uniform(0.3, 2, D)])
    return q, Stats(*gaussians(M, N)), random_data(random)[1]


def _latents(q: Posterior, _: Stats, data: Data) -> Factors:
    return Factors.of(*variational.update_latents(q, data)[0])


def _loadings(q: Posterior, z: Stats, data: Data) -> Factors:
    new, _ = variational.update_loadings(variational.moments(z, data), q.prior_variances, q[2])
    return Factors.of(*new[:2])


def _bound_in_loadings(new: Factors, q: Posterior, z: Stats, data: Data) -> Array:
    alpha = D / jnp.diagonal(Factors.of(*q[:2]).second_moment.sum(0))[:M]
    return _bound(Factors.of(*z), new.lower(), q.noise_variance, data, alpha)


def _noise(q: Posterior, z: Stats, data: Data) -> Noise:
    errors = variational.squared_errors(q, variational.moments(z, data), data)
    return Noise(variational.shared_noise(errors, data.column_counts)[0][0])


def _change(q: Posterior, z: Stats, data: Data) -> Change:
    """What `realign` did to the means, spoiled by any other change to the covariances."""
    new = variational.realign(q, variational.moments(z, data))
    change = new.mean @ jnp.linalg.pinv(q.mean)
    change += new.covariance.sum(2) - change @ q.covariance.sum(2) @ change.T
    return Change(change[:M, :M], change[M, :M])


def _bound_after(change: Change, q: Posterior, latents: Stats, data: Data) -> Array:
    (A, m), z, w = change, Factors.of(*latents), Factors.of(*q[:2])
    whole, back = jnp.eye(M + 1).at[:, :M].set(jnp.vstack([A, m])), jnp.linalg.inv(A)
    z, w = Factors((z.mean - m) @ back, back.T @ z.root), Factors(w.mean @ whole.T, whole @ w.root)
    return _bound(z, w, q.noise_variance, data)


def _bound_of_round(q: Posterior, _: Stats, data: Data) -> Array:
    new, z = variational.update(q, data, shared=True)[:2]
    return _bound(Factors.of(*z), Factors.of(*new[:2]), new.noise_variance, data)


def _by_quadrature(errors: Array, counts: Array, a: Array, b: Array) -> tuple[Array, Array]:
    logs = jnp.linspace(-25, 8, 700)
    tau = jnp.exp(logs)[:, None]
    joint = (
        stats.gamma.pdf(tau, a, scale=1 / b) * tau ** (counts / 2 + 1) * jnp.exp(-tau * errors / 2)
    )
    return joint.sum(0) / (tau * joint).sum(0), jnp.log(joint.sum(0) * (logs[1] - logs[0]))


def _gaps(params: Params, data: Data) -> tuple[Array, Array]:
    """With certain parameters, whose errors are the model's."""
    noise, X = params.noise_variance * jnp.ones(D), table_of(data)
    own = params._replace(noise_variance=noise), noise, jnp.zeros((D, M + 1)), jnp.ones(D), noise
    mean, variance, _ = predictive.conditional(predictive.Predictive(*own, jnp.ones(())), X)
    return jnp.where(jnp.isnan(X), mean, X), jnp.isnan(X) * variance


def _conditional(params: Params, data: Data) -> tuple[Array, Array]:
    mean, covariance = completed_rows(params, table_of(data))
    return mean, jax.vmap(jnp.diagonal)(covariance)


ENTRIES = (
    Entry(
        "ppca.variational.update_latents",
        "(10.9), (12.42)",
        _latents,
        _problem,
        Maximises(
            "(10.3)", lambda z, q, _, data: _bound(z.lower(), Factors.of(*q[:2]), q[2], data)
        ),
    ),
    Entry(
        "ppca.variational.update_loadings",
        "(12.62)-(12.63)",
        _loadings,
        _problem,
        Maximises("(10.3)", _bound_in_loadings),
    ),
    Entry(
        "ppca.variational.shared_noise",
        "(12.57)",
        _noise,
        _problem,
        Maximises(
            "(10.3)",
            lambda new, q, z, data: _bound(Factors.of(*z), Factors.of(*q[:2]), new.variance, data),
            positive,
        ),
    ),
    Entry(
        "ppca.variational.under_gamma_prior",
        "(2.150)-(2.151)",
        lambda *drawn: variational.under_gamma_prior(*drawn),
        lambda random: tuple(random.uniform(1, 6, (4, D))),
        Equals("quadrature", _by_quadrature),
    ),
    Entry(
        "ppca.variational.realign",
        "(10.3), expanded",
        _change,
        _problem,
        Maximises("(10.3)", _bound_after),
    ),
    Entry(
        "ppca.variational.update: its bound",
        "(10.3)",
        lambda q, _, data: variational.update(q, data, shared=True).bound,
        _problem,
        Equals("the sum of its terms", _bound_of_round),
    ),
    Entry(
        "ppca.predictive.conditional",
        "(2.81)-(2.82)",
        _gaps,
        random_data,
        Equals("the joint's conditional", _conditional),
    ),
)
