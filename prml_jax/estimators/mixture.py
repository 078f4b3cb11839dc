"""`MixturePPCA`."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from prml_jax import ppca
from prml_jax.data.parameters import COUNT, FLAG, SEED, generator, one_of, require
from prml_jax.data.weights import with_weights
from prml_jax.estimators.base import ITERATION_RULES
from prml_jax.estimators.density import DensityEstimator, axes_attributes
from prml_jax.families.jobs import Outcome
from prml_jax.families.mixture import MixtureFamily


@dataclass(eq=False, repr=False)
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
        device: a JAX device or a name such as "gpu:1". None chooses by the size of the job.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        weights_: π, (K,), largest first.
        mean_, loadings_, noise_variance_, components_, explained_variance_,
            explained_variance_ratio_: as in `PPCA`, with a leading cluster axis.
        collapsed_: which clusters' noise ended at its floor, (K,).
        scale_, log_likelihood_, n_components_, n_iter_, converged_, status_: as in `PPCA`.
    """

    _rules = ITERATION_RULES | {
        "n_clusters": COUNT,
        "n_components": COUNT | one_of(None),
        "standardize": FLAG,
        "n_init": COUNT,
        "random_state": SEED,
    }

    n_clusters: int = 2
    n_components: int | None = None
    standardize: bool = False
    _: KW_ONLY
    n_init: int = 8
    random_state: Any = 0

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable cluster, given its observed entries."""
        return self._apply("predict", X, False)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each cluster, (9.13), given its observed entries."""
        return self._apply("predict_proba", X)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """−2 ln p(X) + (free parameters) ln N, which is (4.139) times −2. Lower is better."""
        data = with_weights(self._query(X).data, sample_weight)
        weights = data.row_weights * ~np.isnan(data.X).all(1)
        K, D, M = self.loadings_.shape
        free = K * (D + D * M - M * (M - 1) // 2 + 1) + K - 1
        return float(free * np.log(weights.sum()) - 2 * weights @ self.score_samples(X))

    def sample(
        self, n_samples: int = 1, random_state: Any = None, return_clusters: bool = False
    ) -> Any:
        """Rows drawn from the model, and the cluster of each if asked."""
        self._require_fitted()
        require("n_samples", n_samples, COUNT)
        random, (K, D, M) = generator(random_state), self.loadings_.shape
        clusters = random.choice(K, n_samples, p=self.weights_)
        rows, z = random.standard_normal((n_samples, D)), random.standard_normal((n_samples, M))
        for cluster, params in enumerate(self._clusters()):
            own = clusters == cluster
            rows[own] = ppca.generate(params, z[own], rows[own])
        return (rows, clusters) if return_clusters else rows

    def get_covariance(self) -> np.ndarray:
        """Each cluster's covariance, (12.36), in the units of X: (K, D, D)."""
        self._require_fitted()
        return np.array([ppca.covariance(params) for params in self._clusters()])

    def _clusters(self) -> list[ppca.Params]:
        """In the units of X."""
        W, noise = (
            self.loadings_ * self.scale_[:, None],
            np.outer(self.noise_variance_, self.scale_**2),
        )
        return list(map(ppca.Params._make, zip(self.mean_, W, noise, strict=True)))

    def _make_family(self) -> MixtureFamily:
        common = self.n_components, float(self.tol), self.max_iter, int(self.n_clusters)
        return MixtureFamily(*common, bool(self.standardize), int(self.n_init), self.random_state)

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        (mean, W, noise), scale, rank, weights, collapsed, *_ = outcome.model
        return {
            "n_components_": int(rank),
            "weights_": weights.astype(float) / weights.sum(dtype=float),
            "mean_": mean * scale + outcome.shift.inputs,
            "scale_": scale.astype(float),
            "noise_variance_": noise.astype(float),
            "collapsed_": collapsed.copy(),
            **axes_attributes(W[..., :rank], noise),
        }
