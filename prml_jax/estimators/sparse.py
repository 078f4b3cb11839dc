"""What the estimators with a sparse prior on their weights share: slots that grow when full."""

from collections.abc import Callable, Iterator
from typing import Any, get_args

import numpy as np
from jaxtyping import Int, PyTree

from prml_jax.batch.placement import select
from prml_jax.batch.results import Part
from prml_jax.estimators.parameters import one_of
from prml_jax.iterate import Info, Status
from prml_jax.rvm.model import SparseModel
from prml_jax.rvm.solver import Solver

SOLVER = one_of(*get_args(Solver))
GROWTH = 4


def fit_with_room(
    fit: Callable[[PyTree, int], tuple[SparseModel, Info]], chunk: PyTree, slots: int, most: int
) -> Iterator[Part]:
    """`fit(chunk, slots)`, repeated with more slots for the members that filled theirs."""
    places: Int[np.ndarray, " n"] | None = None
    while True:
        model, info = fit(chunk, min(slots, most))
        full = info.status == Status.SLOTS_FULL
        places = np.arange(len(full)) if places is None else places
        if not full.any():
            yield places, (model, info)
            return
        if not full.all():
            yield select((places, (model, info)), ~full)
        places, chunk = select((places, chunk), np.flatnonzero(full))
        slots *= GROWTH


def weight_attributes(model: SparseModel, intercept: bool) -> dict[str, Any]:
    """The kept weights' posterior. The intercept, if any, comes last in the covariance."""
    kept, posterior = np.isfinite(model.alpha), model.posterior
    root = np.asarray(posterior.root, float)[:, kept]
    if intercept:
        root = np.column_stack([root, -root @ posterior.design_mean[kept]])
    covariance = root.T @ root
    if intercept:
        covariance[-1, -1] += posterior.noise_variance * posterior.intercept_leverage
    return {
        "relevance_": model.basis[kept].astype(np.intp),
        "alpha_": model.alpha[kept].astype(float),
        "dual_coef_": posterior.mean[kept].astype(float),
        "intercept_": float(posterior.intercept),
        "covariance_": covariance,
    }
