"""`FactorAnalysis`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from prml_jax.data.parameters import COUNT, FLAG, one_of
from prml_jax.estimators.base import ITERATION_RULES
from prml_jax.estimators.density import LatentEstimator
from prml_jax.families.factors import FactorFamily
from prml_jax.families.jobs import Outcome
from prml_jax.ppca.rotation import Rotation


@dataclass(eq=False, repr=False)
class FactorAnalysis(LatentEstimator):
    """Factor analysis (PRML 12.2.4): a noise variance for each column. NaN marks a gap.

    A change of any column's units changes only that column's parameters.

    Args:
        n_components: the number of factors M. None means two, or one if the data cannot carry two.
        rotation: "varimax" or "quartimax" (orthogonal), or "promax" or "oblimin" (correlated
            factors), as R defines them.
        normalize: whether to rotate under Kaiser's normalisation. None follows R's own functions.
        tol: EM stops when two steps in a row each gain less than this, in nats.
        max_iter: the most EM steps.
        warm_start: start EM from the last fit.
        device: a JAX device or a name such as "gpu:1". None chooses by the size of the job.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        mean_: μ, (D,).
        loadings_: W, (D, M), after any rotation, in the units of X.
        components_: the same, transposed, as in scikit-learn.
        noise_variance_: ψ, (D,).
        uniquenesses_: ψ as a share of the model's variance of each column.
        heywood_: which columns' ψ ended at its floor, (D,).
        factor_correlation_: (M, M); the identity except under promax and oblimin.
        explained_variance_ratio_: each factor's share of a column's variance, averaged.
        log_likelihood_: the total over the rows, with all constants.
        n_components_, n_iter_, converged_, status_: how the fit went.
    """

    _rules = ITERATION_RULES | {
        "n_components": COUNT | one_of(None),
        "rotation": one_of(None, "varimax", "promax", "quartimax", "oblimin"),
        "normalize": FLAG | one_of(None),
    }

    n_components: int | None = None
    rotation: Rotation = None
    _: KW_ONLY
    normalize: bool | None = None

    def _make_family(self) -> FactorFamily:
        return FactorFamily(
            self.n_components, float(self.tol), self.max_iter, self.rotation, self.normalize
        )

    def _reported_loadings(self) -> Float[np.ndarray, "D M"]:
        return self.loadings_

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        model, rank = outcome.model, int(outcome.model.rank)
        scale, W = model.scale.astype(float), model.params.loadings[:, :rank].astype(float)
        mixing = model.mixing[:rank, :rank].astype(float)
        rotated, correlation = W @ np.linalg.inv(mixing), mixing @ mixing.T
        uniquenesses = 1 / (1 + (W**2).sum(1))
        return {
            "n_components_": rank,
            "mean_": model.params.mean * scale + outcome.shift.inputs,
            "loadings_": rotated * scale[:, None],
            "components_": rotated.T * scale,
            "noise_variance_": scale**2,
            "uniquenesses_": uniquenesses,
            "heywood_": model.heywood.copy(),
            "factor_correlation_": correlation,
            "explained_variance_ratio_": uniquenesses @ (rotated @ correlation * rotated) / len(W),
        }
