"""PPCA of one table that is too large to hold, or whose rows are on many devices or hosts."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from prml_jax.batch.placement import in_float64, select
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.rows import take_rows
from prml_jax.batch.sums import TiledTable
from prml_jax.estimators.density import table_footprint
from prml_jax.estimators.jobs import Job
from prml_jax.estimators.outcomes import Outcome, Shift, is_usable
from prml_jax.iterate import LARGEST_COUNT, Status
from prml_jax.numerics import noise_floor
from prml_jax.ppca import blocks
from prml_jax.ppca.data import Params, divisors
from prml_jax.ppca.fitting import EIGH_LIMIT_FOR_FIT, FEW_DEGREES, judge_noise
from prml_jax.ppca.spectrum import first_columns, principal_axes
from prml_jax.ppca.tables import ScaledModel

TILE_CELLS = 2**15
SAMPLE_CELLS = 2**19

# A fit of rows that are in memory: (X, weights, complete) to a stack of one (model, info).
FitRows = Callable[[np.ndarray, np.ndarray, bool], tuple]


def tile_length(D: int, width: int, complete: bool = False) -> int:
    """Enough rows to outweigh the sums that a tile returns, and few enough for the cache."""
    return 1 << max(TILE_CELLS // D, 2 * width if complete else 2 * width**2, 16).bit_length()


def _tiled(job: Job, dataset: int, width: int, everywhere: bool, complete: bool) -> TiledTable:
    data, D, own = job.data, job.data.X.shape[1], slice(dataset, dataset + 1)
    length = tile_length(D, width, complete)
    starts, sizes, order = data.ragged
    tiles, _ = Ragged(starts[own], sizes[own], order).tiles(length)
    footprint = table_footprint(length, D, width)
    return TiledTable(data.X, data.weights, tiles, length, footprint, job.placement, everywhere)


def _sample(tiled: TiledTable, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Random rows from every process, and a weight of 1 for those that count."""
    size = max(SAMPLE_CELLS // tiled.table.shape[1], 2 * tiled.length)
    size = min(size, 1 << int(tiled.gathered(np.array(len(rows))).max()).bit_length())
    chosen = np.sort(np.random.default_rng(0).choice(rows, min(size, len(rows)), replace=False))
    counted = np.arange(size) < len(chosen)
    chosen = np.pad(chosen, (0, size - len(chosen)), "edge")
    counted &= True if tiled.weights is None else tiled.weights[chosen] > 0
    # In pieces, so that a memory map's pages are handed back as they are read.
    pieces = [take_rows(tiled.table, part, tiled.placement) for part in np.array_split(chosen, 16)]
    X, weights = tiled.gathered((np.concatenate(pieces), counted.astype(float)))
    X, weights = X.reshape(-1, X.shape[2]), weights.ravel()
    return np.where((weights[:, None] > 0) & np.isfinite(X), X, np.nan), weights


def fit_tall(job: Job, dataset: int, estimator: Any, fit_rows: FitRows) -> Outcome:
    """Complete rows are summed into their covariance. Otherwise each EM step is one pass."""
    D, rows = job.data.X.shape[1], job.data.ragged.rows_of(dataset)
    width = estimator._width(D)
    tiled = _tiled(job, dataset, width, estimator.across_processes, complete=True)
    sample, counted = _sample(tiled, rows)
    # An observed value as the origin keeps a constant column exactly constant.
    origin = np.nan_to_num(sample[np.isnan(sample).argmin(0), np.arange(D)])
    counts, values, squares, n_rows, n_gaps = tiled.total(blocks.totals, origin)
    if not (complete := bool(n_gaps == 0)):
        tiled = _tiled(job, dataset, width, estimator.across_processes, complete)
        sample, counted = _sample(tiled, rows)
    with np.errstate(all="ignore"):
        mean, variances = origin + values / counts, squares / counts - (values / counts) ** 2
    sample = np.where(np.isnan(sample).all(0), 0, sample - np.nan_to_num(mean))
    failures = {
        Status.NON_FINITE: not np.isfinite(values).all(),
        Status.TOO_FEW_ROWS: n_rows <= (width if estimator.n_components != "auto" else 1),
        Status.EMPTY_COLUMN: not counts.all(),
        Status.BREAKDOWN: not np.isfinite(squares).all(),
    }

    shift = Shift(mean[None])
    if complete and D <= EIGH_LIMIT_FOR_FIT and not any(failures.values()):
        covariance = tiled.total(blocks.scatter, mean) / n_rows
        rows = blocks.rows_like(covariance)
        model, info = fit_rows(rows, np.full(2 * D, n_rows / (2 * D)), True)
        return Outcome(model, info, shift)

    model, info = fit_rows(sample, counted * ~np.isnan(sample).all(1), complete)
    for status in [status for status, holds in failures.items() if holds][:1]:
        return Outcome(model, info._replace(status=np.array([status], np.int32)), shift)
    if not is_usable(info.status).all():
        return Outcome(model, info, shift)
    with in_float64().entered():
        scale = np.asarray(divisors(variances)) if estimator.standardize else np.ones(D)
    fitted = _continue(tiled, select(model, 0), mean, scale, counts, variances, complete, estimator)
    model, info = jax.tree.map(lambda a, b: np.array(a, b.dtype)[None], fitted, (model, info))
    return Outcome(model, info, shift)


def _continue(
    tiled: TiledTable,
    start: ScaledModel,
    mean: np.ndarray,
    scale: np.ndarray,
    counts: np.ndarray,
    variances: np.ndarray,
    complete: bool,
    estimator: Any,
) -> tuple:
    """EM over all the rows, from the fit to the sample."""
    (centre, W, noise), ratio, rank = start.params, start.scale / scale, start.rank
    residual_counts = []

    def one_pass(params: Params) -> tuple:
        shared = (scale, jax.device_get(params), rank)
        value, sums, residual_count = tiled.total(
            blocks.e_step_sums, mean, *shared, complete=complete
        )
        residual_counts.append(residual_count)
        return value, sums

    variance = counts @ (variances / scale**2) / counts.sum() or noise
    # EM never revives a component that the sample was too plain to show.
    unseen = ((W**2).sum(0) < 1e-6 * variance) & (np.arange(W.shape[1]) < rank)
    W = (
        W
        + unseen
        * np.sqrt(variance)
        * np.random.default_rng(0).normal(size=W.shape)
        / ratio[:, None]
    )
    with in_float64().entered():
        first = Params(centre * ratio, W * ratio[:, None], np.float64(noise))  # type: ignore[arg-type]
        options = (
            tiled.placement.dtype,
            float(estimator.tol),
            min(estimator.max_iter, LARGEST_COUNT),
        )
        params, info = blocks.maximise_by_passes(one_pass, first, variance, *options)
        W = first_columns(principal_axes(params.loadings), rank)
        degrees = residual_counts[0] - (len(W) - rank) * (rank + 1)
        at_floor = params.noise_variance <= 1.01 * noise_floor(variance)
        status = judge_noise(info.status, at_floor, degrees <= FEW_DEGREES)
        model = ScaledModel(params._replace(loadings=W), scale, rank, counts, residual_counts[0])  # type: ignore[arg-type]
        return model, info._replace(
            status=status, objective=info.objective - counts @ np.log(scale)
        )
