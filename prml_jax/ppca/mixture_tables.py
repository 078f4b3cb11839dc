"""What `tables` is to PPCA, for a mixture."""

from typing import NamedTuple

import jax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from prml_jax.iterate import Info
from prml_jax.numerics import full_precision
from prml_jax.ppca import mixture
from prml_jax.ppca.clustering import fit_mixture
from prml_jax.ppca.data import Params
from prml_jax.ppca.mixture import Mixture
from prml_jax.ppca.tables import log_stretch, rescaled, scaled_data, unscaled


class ScaledMixture(NamedTuple):
    """A mixture of x/scale, whose `params` have a leading cluster axis."""

    params: Params
    scale: Float[Array, " D"]
    rank: Int[Array, ""]
    weights: Float[Array, " K"]
    collapsed: Bool[Array, " K"]

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.weights, self.params)


@full_precision
def fit_table(
    X: Float[Array, "N D"],
    weights: Float[Array, " N"],
    rank: Int[Array, ""],
    start: ScaledMixture | None,
    tol: ArrayLike,
    max_iter: ArrayLike,
    seed: ArrayLike,
    *,
    width: int,
    n_clusters: int,
    n_init: int,
    complete: bool,
    standardized: bool,
) -> tuple[ScaledMixture, Info]:
    data, scale = scaled_data(X, weights, complete, standardized)
    first = start and Mixture(start.weights, rescaled(start.params, start.scale / scale))
    key = jax.random.key(seed)
    (shares, params), collapsed, info = fit_mixture(
        key, data, n_clusters, width, first, rank=rank, n_init=n_init, tol=tol, max_iter=max_iter
    )
    return ScaledMixture(params, scale, rank, shares, collapsed), unscaled(info, data, scale)


def memberships(
    model: ScaledMixture, X: Float[Array, "N D"], *, complete: bool
) -> tuple[Float[Array, "N K"], Float[Array, " N"]]:
    """Each row's probability of each cluster, and its log density."""
    shares, log_densities = mixture.posterior(model.mixture, X / model.scale, complete=complete)
    return shares, log_densities - log_stretch(X, model.scale)


def imputations(model: ScaledMixture, X: Float[Array, "N D"]) -> tuple[Array, Array]:
    filled, deviation = mixture.impute(model.mixture, X / model.scale)
    return filled * model.scale, deviation * model.scale
