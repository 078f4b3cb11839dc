"""What `partial_fit` keeps of the rows that it has seen."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from prml_jax.batch.placement import Placement
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.sums import TiledTable
from prml_jax.estimators.outcomes import Outcome
from prml_jax.ppca import blocks

KEPT_ROWS = 1024
TILE = 256


class Seen(NamedTuple):
    """Rows as they came, after rows that stand for the mean and covariance of all earlier ones."""

    X: Float[np.ndarray, "rows D"]
    weights: Float[np.ndarray, " rows"]

    @classmethod
    def like(cls, mean: np.ndarray, covariance: np.ndarray, n_rows: float) -> "Seen":
        rows = mean + blocks.rows_like(covariance)
        return cls(rows, np.full(len(rows), n_rows / len(rows)))

    def followed_by(self, X: Any, weights: np.ndarray | None) -> "Seen":
        weights = np.ones(len(X)) if weights is None else weights
        return Seen(np.concatenate([self.X, X]), np.concatenate([self.weights, weights]))

    def condensed(self, fit: Outcome, on: Placement) -> "Seen":
        """Fewer rows, if there are many. Their gaps are settled by the present `fit`."""
        N, D = self.X.shape
        if max(KEPT_ROWS, 4 * D) >= N:
            return self
        params, scale = fit.model.params, np.asarray(fit.model.scale, float)
        # From an observed value, so that a constant column stays exactly constant.
        origin = self.X[(np.isnan(self.X) | (self.weights[:, None] == 0)).argmin(0), np.arange(D)]
        params = params._replace(mean=params.mean + (fit.shift.inputs - origin) / scale)
        tiles, _ = Ragged.consecutive(np.array([N])).tiles(TILE)
        footprint = D * (D + TILE * (4 + params.loadings.shape[1]))
        tiled = TiledTable(
            (self.X - origin) / scale, self.weights, tiles, TILE, footprint, on, False
        )
        n_rows, first, second = tiled.total(blocks.expected_scatter, np.zeros(D), params)
        mean, scale = first / n_rows, scale * (np.abs(tiled.table[self.weights > 0]) > 0).any(0)
        covariance = (second / n_rows - np.outer(mean, mean)) * np.outer(scale, scale)
        return Seen.like(origin + mean * scale, covariance, n_rows)
