"""The `PPCA` estimator."""

from collections.abc import Iterator
from typing import Any, get_args

import numpy as np

from prml_jax.batch.buckets import row_buckets
from prml_jax.batch.placement import select
from prml_jax.batch.results import Part, Results
from prml_jax.estimators.base import Estimator, Schema
from prml_jax.estimators.jobs import Job
from prml_jax.estimators.latent import LatentEstimator, has_gaps, rank_error
from prml_jax.estimators.outcomes import Outcome, Shift
from prml_jax.estimators.parameters import COUNT, FLAG, one_of
from prml_jax.ppca.fitting import Solver
from prml_jax.ppca.tables import fit_table


class PPCA(LatentEstimator):
    """Probabilistic PCA (PRML 12.2), exact also where NaN marks gaps.

    Args:
        n_components: the rank M. None means two, or one if the data cannot carry two.
        solver: "eigh" is the closed form for complete data, and "auto" takes it where it can.
        standardize: divide each column by its deviation first. `loadings_`, `noise_variance_`
            and the explained variances are then of the standardised columns.
        tol: EM stops when two steps in a row each gain less than this, in nats.
        max_iter: the most EM steps.
        warm_start: start EM from the last fit.
        device: a JAX device or a name such as "gpu:1". None means JAX's default.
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

    _rules = {  # noqa: RUF012
        **Estimator._rules,
        "n_components": COUNT | one_of(None),
        "solver": one_of(*get_args(Solver)),
        "standardize": FLAG,
    }

    def __init__(
        self,
        n_components: int | None = None,
        solver: Solver = "auto",
        standardize: bool = False,
        *,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        warm_start: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.standardize = standardize
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device
        self.dtype = dtype

    def _can_start_from(self, other: Estimator, schema: Schema) -> bool:
        return super()._can_start_from(other, schema) and all(
            other._fitted_settings[name] == getattr(self, name)
            for name in ("n_components", "standardize")
        )

    def _fit_batch(self, job: Job) -> Results:
        data, on = job.data, job.placement
        D = data.X.shape[1]
        if (wanted := self.n_components or 1) >= D:
            raise ValueError(rank_error(wanted, D - 1, f"n_features = {D}"))
        width = int(self.n_components or min(2, D - 1))
        lengths = row_buckets(np.maximum(data.ragged.sizes, width), lambda N: 1e-7 * N * D)

        def footprint(length: int) -> int:
            return length * (6 * D + 4 * width**2) + 4 * D * width**2

        def work(datasets: np.ndarray, length: int) -> Iterator[Part]:
            _, X, weights = job.load(datasets, length)
            gappy = has_gaps(X)
            if self.solver == "eigh" and gappy.any():
                raise ValueError('solver="eigh" needs complete data, but X holds NaN: use "auto"')
            X, shift = job.recentre(X, weights)
            ranks = np.full(len(datasets), width)
            if self.n_components is None:
                filled = ~np.isnan(X).all(2) if gappy.any() else True
                ranks[(weights * filled).sum(1) <= 2] = 1
            for places, start in job.alike(datasets, 2 * ranks + gappy):
                first = places[0]
                chunk = (X, weights) if len(places) == len(X) else select((X, weights), places)
                model, info = on.each(
                    fit_table,
                    (*chunk, start and start.model),
                    (float(self.tol), self.max_iter),
                    footprint(length),
                    rank=int(ranks[first]),
                    width=width,
                    solver=self.solver,
                    complete=not gappy[first],
                    standardized=bool(self.standardize),
                )
                yield datasets[places], Outcome(model, info, Shift(shift[places]))

        return job.run(work, lengths, footprint)

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        (mean, W, noise), scale, rank, *_ = outcome.model
        W = W[:, :rank].astype(float)
        variances = (W**2).sum(0)
        # QR completes the basis where a component has no length.
        axes, triangle = np.linalg.qr(W)
        return {
            "n_components_": int(rank),
            "mean_": mean * scale + outcome.shift.inputs,
            "scale_": scale.astype(float),
            "loadings_": W,
            "noise_variance_": float(noise),
            "components_": np.where(np.diagonal(triangle) < 0, -axes, axes).T,
            "explained_variance_": variances + noise,
            "explained_variance_ratio_": (variances + noise) / (variances.sum() + len(W) * noise),
        }

    def _certificate(self) -> Any:
        from prml_jax.estimators.certificates import PPCA_CERTIFICATE

        return PPCA_CERTIFICATE

    def _summary(self, results: Results) -> dict[str, np.ndarray]:
        return {
            "components": results.column(lambda outcome: outcome.model.rank),
            "noise_std": results.column(lambda outcome: outcome.model.params.noise_variance) ** 0.5,
        }
