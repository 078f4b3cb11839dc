"""The `MixturePPCA` estimator."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from prml_jax.batch.placement import Placement
from prml_jax.batch.results import Results
from prml_jax.batch.rows import Query
from prml_jax.estimators.base import Estimator
from prml_jax.estimators.density import SEED, DensityEstimator, Tables
from prml_jax.estimators.jobs import Job
from prml_jax.estimators.layouts import Datasets
from prml_jax.estimators.outcomes import Outcome
from prml_jax.estimators.parameters import COUNT, FLAG, generator, one_of, require
from prml_jax.estimators.ppca import axes_attributes
from prml_jax.iterate import Status
from prml_jax.ppca import mixture_tables
from prml_jax.ppca.clustering import trial_rows


class MixturePPCA(DensityEstimator):
    """A mixture of PPCA models (Tipping and Bishop, 1999). NaN marks a gap.

    Args:
        n_clusters: the number of clusters K.
        n_components: each cluster's rank M. None means two, or one if the data cannot carry two.
        standardize: divide each column by its overall deviation first, as `PPCA` does.
        n_init: how many starts to compare.
        random_state: seeds the starts. Every dataset of a batch gets the same seed.
        tol: EM stops when two steps in a row each gain less than this, in nats.
        max_iter: the most EM steps after the starts have been compared.
        warm_start: start EM from the last fit, and from nowhere else.
        device: a JAX device or a name such as "gpu:1". None means JAX's default.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        weights_: π, (K,), largest first.
        mean_, loadings_, noise_variance_, components_, explained_variance_,
            explained_variance_ratio_: as in `PPCA`, with a leading cluster axis.
        collapsed_: which clusters' noise ended at its floor, (K,).
        scale_, log_likelihood_, n_components_, n_iter_, converged_, status_: as in `PPCA`.
    """

    _rules = {  # noqa: RUF012
        **Estimator._rules,
        "n_clusters": COUNT,
        "n_components": COUNT | one_of(None),
        "standardize": FLAG,
        "n_init": COUNT,
        "random_state": SEED,
    }
    _warning_texts = {  # noqa: RUF012
        Status.NOISE_AT_FLOOR: "collapsed from every start: the noise is at its floor in the "
        "clusters that collapsed_ marks"
    }
    _shape_settings = ("n_clusters", "n_components", "standardize")
    _imputations = staticmethod(mixture_tables.imputations)

    weights_: np.ndarray
    loadings_: np.ndarray
    noise_variance_: np.ndarray
    scale_: np.ndarray

    def __init__(
        self,
        n_clusters: int = 2,
        n_components: int | None = None,
        standardize: bool = False,
        *,
        n_init: int = 8,
        random_state: Any = 0,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        warm_start: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.n_components = n_components
        self.standardize = standardize
        self.n_init = n_init
        self.random_state = random_state
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device
        self.dtype = dtype

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable cluster, given its observed entries."""
        return self._predict(self._query(X)[0], False)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each cluster, (9.13), given its observed entries."""
        return self._predict_proba(self._query(X)[0])

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """−2 ln p(X) + (free parameters) ln N, which is (4.139) times −2. Lower is better."""
        query, data = self._query(X)
        weights = self._labelled(data, None, sample_weight).weights
        weights = (1 if weights is None else weights) * ~np.isnan(data.X).all(1)
        K, D, M = self.loadings_.shape
        free = K * (D + D * M - M * (M - 1) // 2 + 1) + K - 1
        return float(free * np.log(weights.sum()) - 2 * weights @ self._score_samples(query))

    def sample(
        self, n_samples: int = 1, random_state: Any = None, return_clusters: bool = False
    ) -> Any:
        """Rows drawn from the model, and the cluster of each if asked."""
        self._require_fitted()
        require("n_samples", n_samples, COUNT)
        random, (K, D, M) = generator(random_state), self.loadings_.shape
        clusters = random.choice(K, n_samples, p=self.weights_)
        rows = random.standard_normal((n_samples, D)) * self.noise_variance_[clusters, None] ** 0.5
        latents = random.standard_normal((n_samples, M))
        for cluster, W in enumerate(self.loadings_):
            rows[clusters == cluster] += latents[clusters == cluster] @ W.T
        rows = rows * self.scale_ + self.mean_[clusters]
        return (rows, clusters) if return_clusters else rows

    def get_covariance(self) -> np.ndarray:
        """Each cluster's covariance, (12.36), in the units of X: (K, D, D)."""
        self._require_fitted()
        W = self.loadings_ * self.scale_[:, None]
        return W @ W.mT + self.noise_variance_[:, None, None] * np.diag(self.scale_**2)

    def _footprint(self, length: int, n_columns: int, width: int) -> int:
        trials = self.n_init * min(length, trial_rows(self.n_clusters, width))
        kept = self.n_clusters * (length + trials) * (width + 1) ** 2
        return super()._footprint(length + trials, n_columns, width) + kept

    def _fit_batch(self, job: Job) -> Results:
        # One draw for the whole batch, so that no result depends on the order of the chunks.
        seeded = copy.copy(self)
        seeded.random_state = int(generator(self.random_state).integers(2**31))
        return DensityEstimator._fit_batch(seeded, job)

    def _solve(
        self, on: Placement, tables: Tables, width: int, complete: bool
    ) -> Iterator[tuple[Any, tuple]]:
        _, length, D = tables.X.shape
        fits = on.each(
            mixture_tables.fit_table,
            tables,
            (float(self.tol), self.max_iter, self.random_state),
            self._footprint(length, D, width),
            width=width,
            n_clusters=int(self.n_clusters),
            n_init=int(self.n_init),
            complete=complete,
            standardized=bool(self.standardize),
        )
        yield slice(None), fits

    def _obstacle(self, data: Datasets, dataset: int) -> str | None:
        if obstacle := super()._obstacle(data, dataset):
            return obstacle
        rows = data.ragged.rows_of(dataset)
        filled = ~np.isnan(data.X[rows]).all(1)
        n_rows = filled.sum() if data.weights is None else data.weights[rows] @ filled
        if n_rows <= self.n_clusters - 1:
            return f"n_clusters = {self.n_clusters} is too many for n_samples = {n_rows:g}"
        return None

    def _memberships(self, query: Query) -> tuple[np.ndarray, np.ndarray]:
        n_clusters = query.results.blocks[0].model.weights.shape[1]
        return self._map(query, mixture_tables.memberships, (n_clusters,), ())

    def _predict_proba(self, query: Query) -> np.ndarray:
        return self._memberships(query)[0]

    def _score_samples(self, query: Query) -> np.ndarray:
        return self._memberships(query)[1]

    def _predict(self, query: Query, return_std: bool) -> np.ndarray:
        if return_std:
            raise ValueError("a cluster has no deviation: use predict_proba")
        shares = self._predict_proba(query)
        failed = np.isnan(shares[:, 0])
        return np.where(failed, np.nan, shares.argmax(1)) if failed.any() else shares.argmax(1)

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        (mean, W, noise), scale, rank, weights, collapsed = outcome.model
        return {
            "n_components_": int(rank),
            "weights_": weights.astype(float) / weights.sum(dtype=float),
            "mean_": mean * scale + outcome.shift.inputs,
            "scale_": scale.astype(float),
            "noise_variance_": noise.astype(float),
            "collapsed_": collapsed.copy(),
            **axes_attributes(W[..., :rank], noise),
        }

    def _certificate(self) -> Any:
        from prml_jax.estimators.density_certificates import MIXTURE_CERTIFICATE

        return MIXTURE_CERTIFICATE

    def _summary(self, results: Results) -> dict[str, np.ndarray]:
        return {
            "components": results.column(lambda outcome: outcome.model.rank),
            "smallest_weight": results.column(lambda outcome: outcome.model.weights.min(1)),
            "collapsed": results.column(lambda outcome: outcome.model.collapsed.sum(1)),
        }
