"""What a likelihood must provide, and all of that for any which is log-concave."""

import dataclasses
from typing import ClassVar, Protocol

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.iterate import Info
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm import laplace
from prml_jax.rvm.data import Params, Rows
from prml_jax.rvm.model import Dataset, Settings, SparseModel
from prml_jax.rvm.repeats import distinct_rows
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.solver.fixed_point import find_fixed_point


class Likelihood(Protocol):
    """Hashable, since each one gets its own compiled programs."""

    is_gaussian: ClassVar[bool]
    copy_cost: ClassVar[float] = 1.0  # see `width.Trial`

    def fit(
        self, rows: Rows, start: Params | None, settings: Settings, solver: Solver, slots: int
    ) -> tuple[SparseModel, Info, Float[Array, ""]]:
        """Learn α for a design matrix. The last result is the merit that compares widths."""

    def log_evidence(self, params: Params, rows: Rows, settings: Settings) -> Float[Array, ""]:
        """Differentiable in the design matrix."""

    def for_prediction(self, model: SparseModel, rows: Rows, settings: Settings) -> SparseModel:
        """The chosen model with whatever else predictions need. `rows` has only its bases."""
        return model

    def count_rows(self, dataset: Dataset, deviations: ArrayLike) -> Float[Array, ""]:
        return distinct_rows(dataset, deviations)


@dataclasses.dataclass(frozen=True)
class ByLaplace(Likelihood, laplace.LogConcave):
    """Fitted by the Laplace approximation. A subclass gives the three methods of `LogConcave`."""

    is_gaussian: ClassVar[bool] = False

    @on_any_device
    def fit(
        self, rows: Rows, start: Params | None, settings: Settings, solver: Solver, slots: int
    ) -> tuple[SparseModel, Info, Float[Array, ""]]:
        rows, (fit_intercept, _, tol, max_iter) = rows.without_unused(), settings
        kept, guess, info = find_fixed_point(
            self, rows, start, fit_intercept, tol, max_iter, solver=solver, n_slots=slots
        )
        order = jnp.argsort(jnp.where(jnp.isinf(kept.alpha), rows.design.shape[1], kept.basis))
        basis, alpha = kept.basis[order], kept.alpha[order]
        guess = guess._replace(weights=guess.weights[order])
        _, posterior = laplace.find_mode(
            self, guess, alpha, rows.with_bases(basis), fit_intercept, 0
        )
        n_rows = rows.weights.sum()
        variance = (
            rows.weights @ (rows.targets - rows.weights @ rows.targets / n_rows) ** 2 / n_rows
        )
        model = SparseModel(basis, alpha, posterior, n_rows, variance)
        return model, info._replace(objective=posterior.log_evidence), posterior.log_evidence

    def log_evidence(self, params: Params, rows: Rows, settings: Settings) -> Float[Array, ""]:
        return laplace.approximation(self, params.alpha, rows, settings.fit_intercept).log_evidence
