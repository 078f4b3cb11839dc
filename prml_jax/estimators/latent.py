"""What the estimators with a linear latent space share."""

import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from prml_jax.batch.buckets import pad_axis
from prml_jax.batch.rows import Query
from prml_jax.estimators.density import DensityEstimator
from prml_jax.estimators.intervals import student_interval
from prml_jax.estimators.layouts import one_dataset
from prml_jax.estimators.parameters import COUNT, SHARE, generator, require
from prml_jax.ppca import tables


class LatentEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityEstimator):
    """x = μ + Wz + noise, where NaN marks a gap."""

    _imputations = staticmethod(tables.imputations)
    _student: ClassVar[Callable] = staticmethod(tables.student)

    def transform(self, X: Any) -> np.ndarray:
        """The posterior mean of z, (12.48), given each row's observed entries."""
        return self._transform(self._query(X)[0])[:, : self.n_components_]

    def inverse_transform(self, X: Any) -> np.ndarray:
        """E[x | z] = Wz + μ for each row z of X."""
        self._require_fitted()
        latents = one_dataset(X).X
        if latents.shape[1] != self.n_components_:
            raise ValueError(f"X must have {self.n_components_} columns, got {latents.shape[1]}")
        return latents @ self._reported_loadings().T + self.mean_

    def impute_interval(self, X: Any, coverage: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for each gap, which allow for the model being an estimate."""
        return self._impute_interval(self._query(X)[0], coverage)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Rows drawn from the model, (12.33)."""
        self._require_fitted()
        require("n_samples", n_samples, COUNT)
        draw = generator(random_state).standard_normal
        W, noise = self._factors()
        signal = draw((n_samples, W.shape[1])) @ W.T
        return self.mean_ + signal + np.sqrt(noise) * draw(signal.shape)

    def get_covariance(self) -> np.ndarray:
        """The model's covariance, (12.36), in the units of X."""
        self._require_fitted()
        W, noise = self._factors()
        return W @ W.T + np.diag(noise)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of `transform`'s columns."""
        # For column labels that are not text, scikit-learn passes x0, x1… in their place.
        stand_ins = input_features is not None and all(
            re.fullmatch(r"x\d+", str(name)) for name in input_features
        )
        fits = stand_ins and len(input_features) == getattr(self, "n_features_in_", None)
        return super().get_feature_names_out(None if fits else input_features)

    def _factors(self) -> tuple[Float[np.ndarray, "D M"], Float[np.ndarray, " D"]]:
        """W and each column's noise variance, in the units of X."""
        (_, W, noise), scale, rank, *_ = self._results[0].model
        return W[:, :rank] * scale[:, None], noise * scale**2

    def _reported_loadings(self) -> Float[np.ndarray, "D M"]:
        """The loadings of what `transform` returns, in the units of X."""
        return self._factors()[0]

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _transform(self, query: Query) -> np.ndarray:
        width = max(block.model.rank.max() for block in query.results.blocks)

        def resized(latents: np.ndarray) -> tuple[np.ndarray]:
            return (pad_axis(latents[..., :width], 2, width),)

        return self._map(query, tables.latent_means, (width,), finish=resized)[0]

    def _score_samples(self, query: Query) -> np.ndarray:
        return self._map(query, tables.log_densities, ())[0]

    def _impute_interval(self, query: Query, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        require("coverage", coverage, SHARE)
        bounds = functools.partial(student_interval, coverage)
        return self._fill(query, type(self)._student, bounds, 2)
