"""Sparse classification from rows to a model, on any design matrix (PRML 7.2.3)."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.iterate import Info
from prml_jax.numerics import full_precision
from prml_jax.rvm.cycles import Kept
from prml_jax.rvm.data import Params
from prml_jax.rvm.inference import Posterior
from prml_jax.rvm.laplace import (
    Point,
    find_mode,
    laplace_posterior,
    log_odds,
    without_unused,
)
from prml_jax.rvm.machines import Task
from prml_jax.rvm.model import Rows, Settings, SparseModel
from prml_jax.rvm.propagation import propagate
from prml_jax.rvm.relinearise import find_fixed_point
from prml_jax.rvm.repeats import distinct_rows
from prml_jax.rvm.rounds import Solver


@full_precision
def classify(
    rows: Rows, start: Params | None, settings: Settings, solver: Solver, slots: int
) -> tuple[SparseModel, Info, Float[Array, ""]]:
    """Fit with the columns of `rows.inputs` as the bases. The merit is the evidence."""
    rows, (fit_intercept, _, tol, max_iter) = without_unused(rows), settings
    kept, guess, info = find_fixed_point(
        rows, start, fit_intercept, tol, max_iter, solver=solver, n_slots=slots
    )
    order = jnp.argsort(jnp.where(jnp.isinf(kept.alpha), rows.inputs.shape[1], kept.basis))
    kept = Kept(kept.basis[order], kept.alpha[order])
    rows, guess = kept.of(rows), Point(guess.weights[order], guess.activations)
    _, posterior = find_mode(guess, kept.alpha, rows, fit_intercept, 0)
    n_rows = rows.weights.sum()
    share = rows.weights @ rows.targets / n_rows
    model = SparseModel(*kept, posterior, n_rows, share * (1 - share))
    return model, info._replace(objective=posterior.log_evidence), posterior.log_evidence


def _log_evidence_at(params: Params, rows: Rows, settings: Settings) -> Float[Array, ""]:
    return laplace_posterior(params.alpha, rows, settings.fit_intercept).log_evidence


def _count_rows(rows: Rows, deviations: ArrayLike) -> Float[Array, ""]:
    """Labels that agree at each of a few inputs are more likely a rule than copies."""
    return jnp.maximum(distinct_rows(rows, deviations), jnp.minimum(rows.weights.sum(), 32))


def _with_moments(model: SparseModel, rows: Rows, settings: Settings) -> SparseModel:
    rows = without_unused(rows._replace(inputs=model.design(rows.inputs)))
    return model._replace(
        moments=propagate(model.posterior, model.alpha, rows, settings.fit_intercept)
    )


# Copies multiply what a basis gains, but not the evidence's own charge for it, so ours makes it up.
# Regression cannot afford that: its precise replicates pass for copies.
CLASSIFICATION = Task(classify, _log_evidence_at, _count_rows, 2.0, _with_moments)


def predict_log_odds(model: SparseModel, inputs: Float[Array, "Q D"]) -> tuple[Float[Array, " Q"]]:
    return (log_odds(model.moments or model.posterior, model.design(inputs)),)


class Classifier(NamedTuple):
    """α for each basis, infinite if it was pruned, and the Laplace approximation under it."""

    alpha: Float[Array, " M"]
    posterior: Posterior
    info: Info


@functools.partial(jax.jit, static_argnames=("solver", "max_active"))
@full_precision
def fit_classifier(
    rows: Rows,
    start: Float[Array, " M"] | None = None,
    *,
    fit_intercept: ArrayLike = False,
    solver: Solver = "sequential",
    tol: ArrayLike = 1e-6,
    max_iter: ArrayLike = 10_000,
    max_active: int | None = None,
) -> Classifier:
    """Learn α for a two-class model, from the α in `start` or from the empty model.

    The options are `fit`'s. The status is TOO_FEW_ROWS if one class has no row. For gradients,
    pass the result's α to `laplace_posterior`.
    """
    n_bases = rows.inputs.shape[1]
    settings, slots = Settings(fit_intercept, 1, tol, max_iter), min(max_active or n_bases, n_bases)
    earlier = None if start is None else Params(start, jnp.ones((), start.dtype))
    model, info, _ = classify(rows, earlier, settings, solver, slots)

    def to_bases(values: Float[Array, "*rows K"]) -> Float[Array, "*rows M"]:
        zeros = jnp.zeros((*values.shape[:-1], n_bases), values.dtype)
        return zeros.at[..., model.basis].add(values * jnp.isfinite(model.alpha))

    each = ("mean", "root", "design_mean")
    posterior = model.posterior._replace(**{n: to_bases(getattr(model.posterior, n)) for n in each})
    return Classifier(model.carried_to(model.basis, n_bases).alpha, posterior, info)
