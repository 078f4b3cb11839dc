"""`fit_many`: one model for each of many datasets."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from prml_jax.batch.chunks import progress_bar
from prml_jax.batch.placement import place
from prml_jax.estimators.base import Estimator, Schema
from prml_jax.estimators.fits import Fits
from prml_jax.estimators.jobs import Job, Start
from prml_jax.estimators.layouts import Datasets, many_datasets
from prml_jax.estimators.outcomes import is_usable, warn_of, worst
from prml_jax.estimators.parameters import require_all
from prml_jax.estimators.weights import require_frequencies


def fit_many(
    estimator: Estimator,
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    start: Fits | None = None,
    devices: Any = None,
    dtype: Any = None,
    progress: bool = True,
) -> Fits:
    """Fit a copy of `estimator` to each dataset, on every core or accelerator.

    `X` is a (B, N, D) array, a list or mapping of (Nᵢ, D) tables, or one long table whose rows
    `groups` labels. `y` and `sample_weight` are laid out the same way. `start` is an earlier
    result, whose models are warm starts for the datasets with their labels. `devices` and `dtype`
    override the estimator's. Long work shows `progress` on stderr.

    A dataset that cannot be fitted goes into the result's `failed`, and harms no other.
    """
    if not isinstance(estimator, Estimator):
        raise ValueError(f"estimator must be one of prml_jax's, such as RVR(); got {estimator!r}")
    model = clone(estimator)
    model.device = model.device if devices is None else devices
    model.dtype = model.dtype if dtype is None else dtype
    require_all(model, model._rules)
    placement = place(model.device, model.dtype, every=True)
    data = many_datasets(X, groups, square=model._takes_kernel_matrices)
    data = model._labelled(data, y, sample_weight)
    require_frequencies(data)
    schema = Schema.of(data)

    with progress_bar(len(data) * schema.n_targets, progress) as bar:
        results = model._fit_batch(Job(data, placement, _warm(model, data, start), bar.update))
    statuses = worst(results.column(lambda outcome: outcome.info.status).reshape(len(data), -1))
    usable = is_usable(statuses)
    causes = {int(at): model._cause(data, at, statuses[at]) for at in np.flatnonzero(~usable)}
    model._remember(schema)
    fits = Fits(model, results, data.labels, data.ragged.sizes, causes)

    warn_of(statuses[usable], stacklevel=2)
    if causes:
        label, cause = next(iter(fits.failed.items()))
        warnings.warn(
            f"{len(causes)} of {len(data)} datasets could not be fitted, and `failed` says why. "
            f"The first is {label!r}: {cause}",
            FitFailedWarning,
            stacklevel=2,
        )
    return fits


def _warm(model: Estimator, data: Datasets, earlier: Fits | None) -> Start | None:
    if earlier is None:
        return None
    schema = Schema.of(data)
    if not isinstance(earlier, Fits) or not model._can_start_from(earlier.estimator, schema):
        raise ValueError("start must come from fit_many with the same kind of model and columns")
    datasets = earlier._usable_positions(data.labels)[:, None]
    chosen = np.where(datasets < 0, -1, datasets * schema.n_targets + np.arange(schema.n_targets))
    return Start(earlier._results, chosen.ravel())
