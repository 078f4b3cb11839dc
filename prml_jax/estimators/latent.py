"""What the estimators with a linear latent space share."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from prml_jax.batch.rows import Query, map_rows
from prml_jax.estimators.base import Estimator
from prml_jax.estimators.inputs import column_label
from prml_jax.estimators.intervals import student_interval
from prml_jax.estimators.layouts import Datasets, one_dataset
from prml_jax.estimators.outcomes import Outcome, first_bad_cell
from prml_jax.estimators.parameters import COUNT, SHARE, generator, require
from prml_jax.ppca import tables


def has_gaps(stack: Float[np.ndarray, "n rows D"]) -> np.ndarray:
    xp = stack.__array_namespace__()
    return np.asarray(xp.isnan(stack.reshape(len(stack), -1).max(1)))


class LatentEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """x = μ + Wz + noise, where NaN marks a gap."""

    _objective_name = "log_likelihood_"
    _allows_gaps = True

    n_components: Any
    n_components_: int
    mean_: np.ndarray

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit by maximum likelihood. NaN marks a gap, and weights count rows."""
        return self._fit_one(X, y, sample_weight)

    def transform(self, X: Any) -> np.ndarray:
        """The posterior mean of z, (12.48), given each row's observed entries."""
        return self._transform(self._query(X)[0])[:, : self.n_components_]

    def inverse_transform(self, X: Any) -> np.ndarray:
        """E[x | z] = Wz + μ for each row z of X."""
        self._require_fitted()
        latents = one_dataset(X).X
        if latents.shape[1] != self.n_components_:
            raise ValueError(f"X must have {self.n_components_} columns, got {latents.shape[1]}")
        return latents @ self._factors()[0].T + self.mean_

    def impute(self, X: Any, return_std: bool = False) -> Any:
        """X with each gap's mean given the rest of its row, and the deviations if asked.

        Observed cells are returned as they are, with a deviation of zero.
        """
        return self._impute(self._query(X)[0], return_std)

    def impute_interval(self, X: Any, coverage: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for each gap, which allow for the model being an estimate."""
        return self._impute_interval(self._query(X)[0], coverage)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log density, (12.35), of each row's observed entries."""
        return self._score_samples(self._query(X)[0])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        return self._score_one(X, y, sample_weight)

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

    def _factors(self) -> tuple[Float[np.ndarray, "D M"], Float[np.ndarray, " D"]]:
        """W and each column's noise variance, in the units of X."""
        (_, W, noise), scale, rank, *_ = self._results[0].model
        return W[:, :rank] * scale[:, None], noise * scale**2

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _map(self, query: Query, function: Callable, *shapes: tuple, gaps: bool = False) -> tuple:
        def work(outcome: Outcome, X: np.ndarray, footprint: int) -> tuple:
            options = {} if gaps else {"complete": not has_gaps(X).any()}
            shift = outcome.shift.inputs[:, None]
            chunk = (outcome.model, X - shift if shift.any() else X)
            first, *rest = query.placement.each(function, chunk, (), footprint, **options)
            return (first + shift if gaps else first, *rest)

        return map_rows(
            work, query, shapes, lambda block: block.model.params.loadings.shape[2] ** 2
        )

    def _transform(self, query: Query) -> np.ndarray:
        width = query.results.blocks[0].model.params.loadings.shape[2]
        return self._map(query, tables.latent_means, (width,))[0]

    def _score_samples(self, query: Query) -> np.ndarray:
        return self._map(query, tables.log_densities, ())[0]

    def _fill(self, query: Query, function: Callable, n_outputs: int) -> tuple:
        table = np.asarray(query.table)
        filled, *rest = self._map(query, function, *[table.shape[1:]] * n_outputs, gaps=True)
        np.copyto(filled, table, where=~np.isnan(table))
        return (filled, *rest)

    def _impute(self, query: Query, return_std: bool) -> Any:
        filled, deviation = self._fill(query, tables.imputations, 2)
        return (filled, deviation) if return_std else filled

    def _impute_interval(self, query: Query, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        require("coverage", coverage, SHARE)
        return student_interval(coverage, *self._fill(query, tables.student, 3))

    def _scores(self, query: Query, data: Datasets) -> np.ndarray:
        weights = np.ones(len(data.X)) if data.weights is None else data.weights
        totals = data.ragged.sums(weights)
        sums = data.ragged.sums(weights * self._score_samples(query))
        return sums / np.where(totals > 0, totals, np.nan)

    def _largest_rank(self, n_rows: Any, n_columns: int) -> Any:
        return np.minimum(n_columns, np.ceil(n_rows)).astype(int) - 1

    def _obstacle(self, data: Datasets, dataset: int) -> str | None:
        rows = data.ragged.rows_of(dataset)
        X = np.asarray(data.X if data.layout == "single" else data.X[rows])
        weights = np.ones(len(X)) if data.weights is None else data.weights[rows]
        counted = (weights > 0)[:, None]
        numbers = data.row_numbers(dataset)
        if text := first_bad_cell(X, np.isinf(X) & counted, "X", numbers, data.names):
            return text
        observed = ~np.isnan(X) & counted
        n_rows, D = weights @ observed.any(1), X.shape[1]
        wanted = self.n_components if COUNT.admits(self.n_components) else 1
        if wanted > (largest := self._largest_rank(n_rows, D)):
            return rank_error(wanted, largest, f"n_samples = {n_rows:g} and n_features = {D}")
        if (empty := ~observed.any(0)).any():
            return f"{column_label(data.names, int(empty.argmax()))} has no observed value"
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def rank_error(wanted: int, largest: int, data: str) -> str:
    limit = f"the largest usable n_components is {largest}" if largest > 0 else "none can be fitted"
    return f"n_components = {wanted} is too many for {data}: {limit}"
