"""`fit_many`: one model for each of many datasets."""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from prml_jax.batch.choice import Cost, choose
from prml_jax.batch.placement import Placement
from prml_jax.batch.progress import Progress
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.results import Results
from prml_jax.data.datasets import Datasets, Schema, many_datasets
from prml_jax.data.pages import like_the_first, pages_of_batch, pages_of_iterator
from prml_jax.data.parameters import FLAG, require
from prml_jax.data.weights import require_frequencies
from prml_jax.estimators.base import Estimator, cause_of_failure, cost_of
from prml_jax.estimators.warnings import warn_of
from prml_jax.families import pooling
from prml_jax.families.jobs import Job, Start
from prml_jax.families.protocol import Family
from prml_jax.iterate import is_usable, worst
from prml_jax.many.fits import Fits


class _Page(NamedTuple):
    """What is kept of a page once its rows are gone."""

    results: Results
    schema: Schema
    labels: pd.Index
    sizes: np.ndarray
    statuses: np.ndarray
    causes: list[str]


def fit_many(
    estimator: Estimator,
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    pool: bool = False,
    start: Fits | None = None,
    devices: Any = None,
    dtype: Any = None,
    checkpoint: str | os.PathLike | None = None,
    progress: bool = True,
) -> Fits:
    """Fit a copy of `estimator` to each dataset, on every core or accelerator.

    `X` is a (B, N, D) array, a list or mapping of (Nᵢ, D) tables, or one long table whose rows
    `groups` labels. `y` and `sample_weight` are laid out the same way. `start` is an earlier
    result, whose models are warm starts for the datasets with their labels. `devices` and `dtype`
    override the estimator's. Long work shows `progress` on stderr.

    With `pool`, the curves of a `GPR` or `RVR` learn from each other. The result then has a
    `population`, and answers for groups that it has not seen.

    For more than fits in memory, `X` may be a memory map, or an iterator of tables or of (X, y)
    pairs. Results are written as they come to the folder `checkpoint`, and the same call made again
    fits only what is not yet there.

    A dataset that cannot be fitted goes into the result's `failed`, and harms no other.
    """
    if not isinstance(estimator, Estimator):
        raise ValueError(f"estimator must be one of prml_jax's, such as RVR(); got {estimator!r}")
    require("pool", pool, FLAG)
    if pool and start is not None:
        raise ValueError("a pooled batch takes no start")
    model = clone(estimator)
    model.device = model.device if devices is None else devices
    model.dtype = model.dtype if dtype is None else dtype
    family = model._checked_family()
    pages, cost = _pages(model, family, X, y, groups, sample_weight, whole=checkpoint is None)

    done: list[_Page] = []
    used: dict[str, None] = {}
    with Progress(cost and cost.n_fits, progress) as bar:
        if pool:
            family.options_for_pooling()  # refuses before a stream is read
            family = _pooled(model, family, pages := list(pages), checkpoint, bar)
        for data, placement in _placed(model, family, pages, cost):
            job = Job(data, placement, _warm(family, data, start), bar)
            done.append(_fit_page(model, family, job, checkpoint))
            bar.update(sum(len(page.results) for page in done) - bar.done)
            used[placement.name] = None

    model._device = ",".join(used)
    model._remember(done[0].schema)
    results = Results.chain([page.results for page in done])
    labels = done[0].labels.append([page.labels for page in done[1:]])
    statuses = np.concatenate([page.statuses for page in done])
    usable = is_usable(statuses)
    texts = [cause for page in done for cause in page.causes]
    causes = dict(zip(np.flatnonzero(~usable).tolist(), texts, strict=True))
    fits = Fits(model, results, labels, np.concatenate([page.sizes for page in done]), causes)

    warn_of(statuses[usable], stacklevel=2, texts=family.warnings)
    if causes:
        label, cause = next(iter(fits.failed.items()))
        warnings.warn(
            f"{len(causes)} of {len(labels)} datasets could not be fitted, and `failed` says why. "
            f"The first is {label!r}: {cause}",
            FitFailedWarning,
            stacklevel=2,
        )
    return fits


def _pages(
    model: Estimator, family: Family, X: Any, y: Any, groups: Any, sample_weight: Any, whole: bool
) -> tuple[Iterable[Datasets], Cost | None]:
    """The pages of a batch, and their cost if that is known."""
    if isinstance(X, pd.api.typing.DataFrameGroupBy):
        raise ValueError("X is a groupby: pass the table itself, and its key columns as groups")
    if isinstance(X, Iterator):
        if groups is not None:
            raise ValueError("an iterator yields one dataset at a time, so it takes no groups")
        pages = pages_of_iterator(X, y, sample_weight, family.takes_kernel_matrices)
        labelled = (model._labelled(family, *page) for page in pages)
        return _alike(labelled, family.takes_kernel_matrices), None
    data = many_datasets(X, groups, square=family.takes_kernel_matrices)
    data = model._labelled(family, data, y, sample_weight)
    return [data] if whole else pages_of_batch(data), cost_of(family, data)


def _alike(pages: Iterable[Datasets], square: bool) -> Iterator[Datasets]:
    schema = None
    for page in pages:
        yield page if schema is None else like_the_first(page, schema, square)
        schema = schema or page.schema


def _pooled(
    model: Estimator, family: Any, pages: list[Datasets], checkpoint: Any, progress: Progress
) -> Family:
    """The family with the population that it has learned, which `model` keeps too."""
    data, options = pooling.sample(pages), family.options_for_pooling()
    arrays = data.X, data.y, data.weights, data.ragged.sizes
    populations = _remembered(
        checkpoint, (options, arrays), lambda: pooling.learn(data, options, progress)
    )
    family = dataclasses.replace(family, populations=populations)
    no_rows = dataclasses.replace(data, ragged=Ragged.consecutive(np.zeros(1, int)))
    unseen = family.fit(Job(no_rows, choose(model.device, model.dtype, None, Cost())))
    model._pool = pooling.Pool(populations, unseen)
    return family


def _remembered(checkpoint: str | os.PathLike | None, inputs: Any, work: Callable[[], Any]) -> Any:
    if checkpoint is None:
        return work()
    from prml_jax.many.checkpoint import remembered  # which imports every model

    return remembered(checkpoint, inputs, work)


def _placed(
    model: Estimator, family: Family, pages: Iterable[Datasets], whole: Cost | None
) -> Iterator[tuple[Datasets, Placement]]:
    """Of unknown length, a stream moves to an accelerator once its pages so far would have paid."""
    so_far, dtype = Cost(n_fits=0), model.dtype
    for data in pages:
        so_far = whole or so_far.plus(cost_of(family, data))
        placement = choose(model.device, dtype, data.X, so_far, every=True)
        dtype = placement.dtype
        yield data, placement


def _fit_page(
    model: Estimator, family: Family, job: Job, checkpoint: str | os.PathLike | None
) -> _Page:
    data = job.data
    require_frequencies(data)
    if checkpoint is None:
        results = family.fit(job)
    else:
        settings = model.get_params() | {"device": None, "dtype": job.placement.dtype.name}
        if callable(settings.get("kernel")) or job.start is not None:
            raise ValueError("a checkpoint cannot record a callable kernel or a warm start")
        arrays = [np.asarray(a) for a in (data.X, data.y, data.weights, data.ragged.sizes)]
        inputs = (type(model).__name__, settings, arrays, model._pool and model._pool.populations)
        results = _remembered(checkpoint, inputs, lambda: family.fit(job))
    statuses = worst(results.column(lambda outcome: outcome.info.status).reshape(len(data), -1))
    failed = np.flatnonzero(~is_usable(statuses)).tolist()
    causes = [cause_of_failure(family, data, at, statuses[at]) for at in failed]
    return _Page(results, data.schema, data.labels, data.ragged.sizes, statuses, causes)


def _warm(family: Family, data: Datasets, earlier: Fits | None) -> Start | None:
    if earlier is None:
        return None
    schema = data.schema
    if not family.can_start_from(family):
        raise ValueError("this model cannot start from an earlier fit, so leave out `start`")
    if not isinstance(earlier, Fits) or not earlier.estimator._is_start_for(family, data):
        raise ValueError("start must come from fit_many with the same kind of model and columns")
    datasets = earlier._usable_positions(data.labels)[:, None]
    chosen = np.where(datasets < 0, -1, datasets * schema.n_targets + np.arange(schema.n_targets))
    return Start(earlier._results, chosen.ravel())
