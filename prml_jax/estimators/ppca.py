"""`PPCA`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd

from prml_jax.batch.choice import Cost, choose
from prml_jax.data.datasets import Schema, one_dataset
from prml_jax.data.parameters import COUNT, FLAG, SHARE, one_of
from prml_jax.data.weights import with_weights
from prml_jax.estimators.base import ITERATION_RULES
from prml_jax.estimators.density import LatentEstimator, axes_attributes
from prml_jax.families.jobs import Outcome
from prml_jax.families.ppca import PPCAFamily
from prml_jax.families.streaming import SeenRows
from prml_jax.ppca.fitting import Solver


@dataclass(eq=False, repr=False)
class PPCA(LatentEstimator):
    """Probabilistic PCA (PRML 12.2), exact also where NaN marks gaps.

    Args:
        n_components: the rank M. None means two, or one if the data cannot carry two. "auto"
            takes as many as Bayesian PCA (12.2.3) keeps, and at least one. A share, such as 0.95,
            takes the fewest that explain so much of the variance.
        solver: "eigh" is the closed form for complete data, and "auto" takes it where it can.
        standardize: divide each column by its deviation first. `loadings_`, `noise_variance_`
            and the explained variances are then of the standardised columns.
        max_components: a bound for "auto", with a warning if it is reached. With None, the search
            widens for as long as the data ask.
        tol: EM stops when two steps in a row each gain less than this, in nats.
        max_iter: the most EM steps.
        warm_start: start EM from the last fit.
        across_processes: under `jax.distributed`, each process passes its own rows of one table.
        device: a JAX device or a name such as "gpu:1", or a list to share out the rows over.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        mean_: μ, (D,).
        loadings_: W, (D, M), with orthogonal columns, longest first.
        noise_variance_: σ².
        scale_: what each column was divided by.
        components_: the principal axes, (M, D), orthonormal.
        explained_variance_: the model's variance along each axis.
        explained_variance_ratio_: the same as a share of the model's total variance.
        log_likelihood_: the total over the rows, with all constants, in the units of X.
        n_components_, n_iter_, converged_, status_: how the fit went.
    """

    _rules = ITERATION_RULES | {
        "n_components": COUNT | SHARE | one_of("auto", None),
        "max_components": COUNT | one_of(None),
        "solver": one_of(*get_args(Solver)),
        "standardize": FLAG,
        "across_processes": FLAG,
    }

    n_components: float | Literal["auto"] | None = None
    solver: Solver = "auto"
    standardize: bool = False
    _: KW_ONLY
    max_components: int | None = None
    across_processes: bool = False

    def _remember(self, schema: Schema) -> None:
        super()._remember(schema)
        self._seen: SeenRows | None = None

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to these rows and to all that came before, of which only a summary is kept.

        Without gaps the result is that of one `fit`. A row's gaps are settled by the model of the
        time when it is summarised.
        """
        data = with_weights(one_dataset(X), sample_weight)
        seen = SeenRows(np.zeros((0, data.X.shape[1])), np.zeros(0))
        if self.__sklearn_is_fitted__():
            self._check_columns(data)
            n_rows = self._results[0].model.counts.max()
            seen = self._seen or SeenRows.like(self.mean_, self.get_covariance(), n_rows)
        data.require_finite(np.zeros(1, int), gaps=True)
        seen = seen.followed_by(data.X, data.weights)
        self.fit(pd.DataFrame(seen.X, columns=data.names, copy=False), None, seen.weights)
        self._seen = seen.condensed(
            self._results[0], choose(self.device, self.dtype, seen.X, Cost())
        )
        return self

    def _make_family(self) -> PPCAFamily:
        common = self.n_components, float(self.tol), self.max_iter, bool(self.standardize)
        return PPCAFamily(*common, self.solver, self.max_components, self.across_processes)

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        (mean, W, noise), scale, rank, *_ = outcome.model
        return {
            "n_components_": int(rank),
            "mean_": mean * scale + outcome.shift.inputs,
            "scale_": scale.astype(float),
            "noise_variance_": float(noise),
            **axes_attributes(W[:, np.arange(rank)], noise),
        }
