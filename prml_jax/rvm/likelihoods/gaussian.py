"""Regression: p(t | a) = N(t | a, β⁻¹), (7.76)."""

import dataclasses
from typing import ClassVar

from jaxtyping import Array, Float

from prml_jax.iterate import Info
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Params, Rows, in_few_rows, kept_first, mixed, prepare, restrict
from prml_jax.rvm.inference import posterior
from prml_jax.rvm.likelihoods.base import Likelihood
from prml_jax.rvm.model import Settings, SparseModel
from prml_jax.rvm.solver import Solver
from prml_jax.rvm.solver.evidence import maximise_evidence


@dataclasses.dataclass(frozen=True)
class GaussianNoise(Likelihood):
    is_gaussian: ClassVar[bool] = True

    @on_any_device
    def fit(
        self,
        rows: Rows,
        start: Params | None,
        settings: Settings,
        solver: Solver,
        slots: int,
        mixing: Float[Array, "rank M"] | None = None,
    ) -> tuple[SparseModel, Info]:
        """With `mixing`, the design matrix is `rows.design @ mixing`, which is never formed."""
        data = prepare(*rows, fit_intercept=settings.fit_intercept)
        data = data if mixing is None else mixed(in_few_rows(data), mixing)
        params, info = maximise_evidence(
            data,
            start,
            *settings[1:4],
            solver=solver,
            n_slots=slots,
            history=0,
            basis_cost=settings.basis_cost,
            unfinished=settings.unfinished,
        )
        basis = kept_first(params, slots)
        weights = posterior(Params(params.alpha[basis], params.beta), restrict(data, basis))
        spread = (data.targets**2).sum() / data.n_rows
        model = SparseModel(basis, params.alpha[basis], weights, data.n_rows, spread)
        return model, info


GAUSSIAN = GaussianNoise()
