"""The `FactorAnalysis` estimator."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from prml_jax.batch.placement import Placement
from prml_jax.batch.results import Results
from prml_jax.estimators.base import Estimator
from prml_jax.estimators.density import Tables
from prml_jax.estimators.latent import LatentEstimator
from prml_jax.estimators.outcomes import Outcome
from prml_jax.estimators.parameters import COUNT, one_of
from prml_jax.iterate import Status
from prml_jax.ppca.rotation import Rotation
from prml_jax.ppca.tables import factor_student, fit_factors

# The fewest columns whose covariances determine two factors.
COLUMNS_FOR_TWO = 5


class FactorAnalysis(LatentEstimator):
    """Factor analysis (PRML 12.2.4): a noise variance for each column. NaN marks a gap.

    A change of any column's units changes only that column's parameters.

    Args:
        n_components: the number of factors M. None means two, or one if the data cannot carry two.
        rotation: "varimax" (orthogonal) or "promax" (correlated factors), as R defines them.
        tol: EM stops when two steps in a row each gain less than this, in nats.
        max_iter: the most EM steps.
        warm_start: start EM from the last fit.
        device: a JAX device or a name such as "gpu:1". None means JAX's default.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        mean_: μ, (D,).
        loadings_: W, (D, M), after any rotation, in the units of X.
        components_: the same, transposed, as in scikit-learn.
        noise_variance_: ψ, (D,).
        uniquenesses_: ψ as a share of the model's variance of each column.
        heywood_: which columns' ψ ended at its floor, (D,).
        factor_correlation_: (M, M); the identity except under promax.
        explained_variance_ratio_: each factor's share of a column's variance, averaged.
        log_likelihood_: the total over the rows, with all constants.
        n_components_, n_iter_, converged_, status_: how the fit went.
    """

    _rules = {  # noqa: RUF012
        **Estimator._rules,
        "n_components": COUNT | one_of(None),
        "rotation": one_of(None, "varimax", "promax"),
    }
    _warning_texts = {  # noqa: RUF012
        Status.NOISE_AT_FLOOR: "ended in a Heywood case: the noise is at its floor in the columns "
        "that heywood_ marks"
    }
    _student = staticmethod(factor_student)

    loadings_: np.ndarray

    def __init__(
        self,
        n_components: int | None = None,
        rotation: Rotation = None,
        *,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        warm_start: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.n_components = n_components
        self.rotation = rotation
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device
        self.dtype = dtype

    def _width(self, n_columns: int) -> int:
        return int(self.n_components or (2 if n_columns >= COLUMNS_FOR_TWO else 1))

    def _solve(
        self, on: Placement, tables: Tables, width: int, complete: bool
    ) -> Iterator[tuple[Any, tuple]]:
        shared, (_, length, D) = (float(self.tol), self.max_iter), tables.X.shape
        options = {"width": width, "rotation": self.rotation, "complete": complete}
        footprint = self._footprint(length, D, width)
        yield slice(None), on.each(fit_factors, tables, shared, footprint, **options)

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

    def _certificate(self) -> Any:
        from prml_jax.estimators.density_certificates import FACTOR_CERTIFICATE

        return FACTOR_CERTIFICATE

    def _summary(self, results: Results) -> dict[str, np.ndarray]:
        return {
            "components": results.column(lambda outcome: outcome.model.rank),
            "heywood": results.column(lambda outcome: outcome.model.heywood.sum(1)),
        }
