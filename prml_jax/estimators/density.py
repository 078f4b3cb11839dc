"""The methods that the models of tables with gaps share."""

import importlib
import re
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn import get_config
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from prml_jax import ppca
from prml_jax.batch.blas import one_blas_thread
from prml_jax.data import frames
from prml_jax.data.datasets import one_dataset
from prml_jax.data.parameters import COUNT, TWO_OR_MORE, generator, require
from prml_jax.estimators.base import Estimator, IterativeEstimator
from prml_jax.families.streaming import SeenRows


def axes_attributes(W: np.ndarray, noise: np.ndarray) -> dict[str, np.ndarray]:
    """What follows from loadings on their principal axes, with any leading axes."""
    W, noise = W.astype(float), np.asarray(noise, float)[..., None]
    variances = (W**2).sum(-2)
    total = variances.sum(-1, keepdims=True) + W.shape[-2] * noise
    # QR completes the basis where a component has no length.
    with one_blas_thread():
        axes, triangle = np.linalg.qr(W)
    flipped = np.diagonal(triangle, axis1=-2, axis2=-1)[..., None, :] < 0
    return {
        "loadings_": W,
        "components_": np.where(flipped, -axes, axes).mT,
        "explained_variance_": variances + noise,
        "explained_variance_ratio_": (variances + noise) / total,
    }


class FillingEstimator(Estimator):
    """A model of a table in which NaN marks a gap."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """NaN marks a gap, and weights count rows."""
        return self._fit(X, y, sample_weight)

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """X with each gap's mean given the rest of its row, and the deviations if asked.

        Observed cells are returned as they are, with a deviation of zero.
        """
        answer = self._apply("impute", X, return_std)
        return (
            tuple(self._table(X, part) for part in answer) if return_std else self._table(X, answer)
        )

    def impute_interval(self, X: Any, coverage: float = 0.95) -> tuple[Any, Any]:
        """Lower and upper bounds for each gap, which allow for the model being an estimate."""
        lower, upper = self._apply("impute_interval", X, coverage)
        return self._table(X, lower), self._table(X, upper)

    def sample_imputations(self, X: Any, n_samples: int, random_state: Any = None) -> list:
        """Completed tables for multiple imputation. Each has its own draw of the parameters."""
        tables = self._apply("sample_imputations", X, n_samples, random_state)
        return [self._table(X, frames.like(X, table)) for table in tables]

    def diagnose(self, X: Any) -> pd.DataFrame:
        """For each row: `t2` within the components, `q` outside them, `p_value`, `worst_column`."""
        return frames.diagnosis(X, self._apply("diagnose", X), self._schema.names)

    def _table(self, X: Any, values: Any) -> Any:
        """Values for X's cells, in the container that `set_output` asks for."""
        kind = getattr(self, "_sklearn_output_config", {}).get("transform")
        kind = kind or get_config()["transform_output"]
        if kind == "default":
            return values
        names = self._schema.names or [f"x{at}" for at in range(self._schema.n_features)]
        if kind == "polars":
            return importlib.import_module(kind).DataFrame(np.asarray(values), names, orient="row")
        values = frames.like(X, np.asarray(values))
        return values if isinstance(values, pd.DataFrame) else pd.DataFrame(values, columns=names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class DensityEstimator(FillingEstimator, IterativeEstimator):
    """A density with a low-rank part, fitted by maximum likelihood."""

    n_components_: int
    mean_: np.ndarray
    loadings_: np.ndarray

    def score_samples(self, X: Any) -> np.ndarray:
        """The log density of each row's observed entries."""
        return self._apply("score_samples", X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        return float(self._scores(self._query(X), y, sample_weight)[0])


class LatentEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DensityEstimator):
    """x = μ + Wz + noise."""

    def fit_covariance(self, covariance: Any, n_samples: int, mean: Any = None) -> Self:
        """Fit to `n_samples` complete rows, of which only a covariance or correlation is known.

        A frame's labels name the columns. Without a `mean`, the model's is zero.
        """
        require("n_samples", n_samples, TWO_OR_MORE)
        data = one_dataset(covariance)
        if isinstance(mean, pd.Series) and isinstance(covariance, pd.DataFrame):
            mean = mean.reindex(covariance.columns)
        if mean is not None and not np.isfinite(mean).all():
            raise ValueError("mean must hold a finite number for each of the covariance's columns")
        data.require_finite(np.zeros(1, int), gaps=False)
        S, D = np.asarray(data.X, float), data.X.shape[1]
        if len(S) != D or np.shape(mean) not in ((), (D,)):
            raise ValueError(
                f"covariance must be square, and mean as long; got {S.shape} and {np.shape(mean)}"
            )
        unit = np.sqrt(np.where(np.diagonal(S) > 0, np.diagonal(S), 1))
        correlation = S / unit / unit[:, None]
        if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-6):
            raise ValueError("covariance must be symmetric: fill in both of its triangles")
        if (least := np.linalg.eigvalsh(correlation)[0]) < -1e-6:
            raise ValueError(
                f"no rows have this covariance: as a correlation, it has the eigenvalue {least:.3g}"
            )
        rows = SeenRows.like(np.asarray(0 if mean is None else mean, float), S, n_samples)
        return self.fit(pd.DataFrame(rows.X, columns=data.names), None, rows.weights)

    def transform(self, X: Any) -> np.ndarray:
        """The posterior mean of z, (12.48), given each row's observed entries."""
        return self._apply("transform", X)[:, : self.n_components_]

    def inverse_transform(self, X: Any) -> np.ndarray:
        """E[x | z] = Wz + μ for each row z of X."""
        self._require_fitted()
        latents = one_dataset(X).X
        if latents.shape[1] != self.n_components_:
            raise ValueError(f"X must have {self.n_components_} columns, got {latents.shape[1]}")
        return latents @ self._reported_loadings().T + self.mean_

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Rows drawn from the model, (12.33)."""
        self._require_fitted()
        require("n_samples", n_samples, COUNT)
        normal, params = generator(random_state).standard_normal, self._params()
        D, M = params.loadings.shape
        return np.asarray(ppca.generate(params, normal((n_samples, M)), normal((n_samples, D))))

    def get_covariance(self) -> np.ndarray:
        """The model's covariance, (12.36), in the units of X."""
        self._require_fitted()
        return np.asarray(ppca.covariance(self._params()))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of `transform`'s columns."""
        # For column labels that are not text, scikit-learn passes x0, x1… in their place.
        stand_ins = input_features is not None and all(
            re.fullmatch(r"x\d+", str(name)) for name in input_features
        )
        fits = stand_ins and len(input_features) == getattr(self, "n_features_in_", None)
        return super().get_feature_names_out(None if fits else input_features)

    def _params(self) -> ppca.Params:
        """μ, W and each column's noise variance, in the units of X."""
        (_, W, noise), scale, rank, *_ = self._results[0].model
        return ppca.Params._make([self.mean_, W[:, :rank] * scale[:, None], noise * scale**2])

    def _reported_loadings(self) -> Float[np.ndarray, "D M"]:
        """The loadings of what `transform` returns, in the units of X."""
        return np.asarray(self._params().loadings)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_
