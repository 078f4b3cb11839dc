"""What a likelihood must provide, and all of that for any which is log-concave."""

import dataclasses
from typing import ClassVar, Protocol

import jax.numpy as jnp

from prml_jax.iterate import Info
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm import laplace
from prml_jax.rvm.data import Params, Rows
from prml_jax.rvm.model import Settings, SparseModel
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.solver.fixed_point import find_fixed_point


class Likelihood(Protocol):
    """Hashable, since each one gets its own compiled programs."""

    is_gaussian: ClassVar[bool]

    def fit(
        self, rows: Rows, start: Params | None, settings: Settings, solver: Solver, slots: int
    ) -> tuple[SparseModel, Info]:
        """Learn α for a design matrix."""

    def for_prediction(self, model: SparseModel, rows: Rows, settings: Settings) -> SparseModel:
        """The chosen model with whatever else predictions need. `rows` has only its bases."""
        return model


@dataclasses.dataclass(frozen=True)
class ByLaplace(Likelihood, laplace.LogConcave):
    """Fitted by the Laplace approximation. A subclass gives the methods of `LogConcave`."""

    is_gaussian: ClassVar[bool] = False

    @on_any_device
    def fit(
        self, rows: Rows, start: Params | None, settings: Settings, solver: Solver, slots: int
    ) -> tuple[SparseModel, Info]:
        fit_intercept, dispersion = settings.fit_intercept, settings.noise_variance
        rows = rows._replace(weights=rows.weights / dispersion).without_unused()
        kept, guess, info = find_fixed_point(self, rows, start, settings, solver, slots)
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
        return model, info._replace(objective=posterior.log_evidence)
