"""Feeding `ppca.streaming`: a table in tiles, on any devices and hosts, or rows as they come."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from prml_jax.batch.placement import Placement, in_float64, select
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.rows import take_rows
from prml_jax.batch.sums import TiledTable
from prml_jax.families.density import Tables, table_footprint
from prml_jax.families.jobs import Job, Outcome, Shift
from prml_jax.families.latent import ScaledModel
from prml_jax.iterate import LARGEST_COUNT, Status, is_usable
from prml_jax.numerics.floats import at_floor, noise_floor
from prml_jax.ppca import streaming
from prml_jax.ppca.data import Params, divisors
from prml_jax.ppca.fitting import EIGH_LIMIT_FOR_FIT, FEW_DEGREES, judge_noise, noise_degrees
from prml_jax.ppca.spectrum import first_columns, principal_axes

TILE_CELLS = 2**15  # few enough for the cache
SAMPLE_CELLS = 2**19  # in the random rows whose fit is EM's start
KEPT_ROWS = 1024  # that `partial_fit` holds as they came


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


def fit_in_tiles(family: Any, job: Job, dataset: int) -> Outcome:
    """Complete rows are summed into their covariance. Otherwise each EM step is one pass."""
    D, rows = job.data.X.shape[1], job.data.ragged.rows_of(dataset)
    width = family.width(D)

    def fit_rows(X: np.ndarray, weights: np.ndarray, complete: bool) -> tuple:
        on = dataclasses.replace(job.placement, devices=job.placement.devices[:1])
        return next(
            family.solve(on, Tables(X[None], weights[None], np.array([width]), None), complete)
        )[1]

    tiled = _tiled(job, dataset, width, family.across_processes, complete=True)
    sample, counted = _sample(tiled, rows)
    # An observed value as the origin keeps a constant column exactly constant.
    origin = np.nan_to_num(sample[np.isnan(sample).argmin(0), np.arange(D)])
    counts, values, squares, n_rows, n_gaps = tiled.total(streaming.totals, origin)
    if not (complete := bool(n_gaps == 0)):
        tiled = _tiled(job, dataset, width, family.across_processes, complete)
        sample, counted = _sample(tiled, rows)
    with np.errstate(all="ignore"):
        mean, variances = origin + values / counts, squares / counts - (values / counts) ** 2
    sample = np.where(np.isnan(sample).all(0), 0, sample - np.nan_to_num(mean))
    failures = {
        Status.NON_FINITE: not np.isfinite(values).all(),
        Status.TOO_FEW_ROWS: n_rows <= (1 if family.chooses_rank else width),
        Status.EMPTY_COLUMN: not counts.all(),
        Status.BREAKDOWN: not np.isfinite(squares).all(),
    }

    shift = Shift(mean[None])
    if complete and D <= EIGH_LIMIT_FOR_FIT and not any(failures.values()):
        covariance = tiled.total(streaming.scatter, mean) / n_rows
        rows = streaming.rows_like(covariance)
        model, info = fit_rows(rows, np.full(2 * D, n_rows / (2 * D)), True)
        return Outcome(model, info, shift)

    model, info = fit_rows(sample, counted * ~np.isnan(sample).all(1), complete)
    for status in [status for status, holds in failures.items() if holds][:1]:
        return Outcome(model, info._replace(status=np.array([status], np.int32)), shift)
    if not is_usable(info.status).all():
        return Outcome(model, info, shift)
    with in_float64().entered():
        scale = np.asarray(divisors(variances)) if family.standardize else np.ones(D)
    fitted = _em_from(tiled, select(model, 0), mean, scale, counts, variances, complete, family)
    model = model._replace(variances=None)  # those are of the sample alone
    model, info = jax.tree.map(lambda a, b: np.array(a, b.dtype)[None], fitted, (model, info))
    return Outcome(model, info, shift)


def _em_from(
    tiled: TiledTable,
    start: ScaledModel,
    mean: np.ndarray,
    scale: np.ndarray,
    counts: np.ndarray,
    variances: np.ndarray,
    complete: bool,
    family: Any,
) -> tuple:
    """EM over all the rows, from the fit to the sample."""
    (centre, W, noise), ratio, rank = start.params, start.scale / scale, start.rank
    residual_counts = []

    def one_pass(params: Params) -> tuple:
        shared = (scale, jax.device_get(params), rank)
        value, sums, residual_count = tiled.total(
            streaming.e_step_sums, mean, *shared, complete=complete
        )
        residual_counts.append(residual_count)
        return value, sums

    variance = counts @ (variances / scale**2) / counts.sum() or noise
    # EM never revives a component that the sample was too plain to show.
    unseen = ((W**2).sum(0) < 1e-6 * variance) & (np.arange(W.shape[1]) < rank)
    draws = np.random.default_rng(0).normal(size=W.shape)
    W = W + unseen * np.sqrt(variance) * draws / ratio[:, None]
    with in_float64().entered():
        first = Params(centre * ratio, W * ratio[:, None], np.float64(noise))  # type: ignore[arg-type]
        max_iter = min(int(family.max_iter), LARGEST_COUNT)
        options = counts.sum().astype(tiled.placement.dtype), family.tol, max_iter
        params, info = streaming.maximise_by_passes(one_pass, first, variance, *options)
        W = first_columns(principal_axes(params.loadings), rank)
        undetermined = noise_degrees(residual_counts[0], len(W), rank) <= FEW_DEGREES
        floored = at_floor(params.noise_variance, noise_floor(variance))
        status = judge_noise(info.status, floored, undetermined)
        model = ScaledModel(params._replace(loadings=W), scale, rank, counts, residual_counts[0])  # type: ignore[arg-type]
        if start.predictive is not None:
            # The sample is enough to measure each column's error.
            errors, share = start.predictive.rescaled(ratio), start.counts / counts
            own = model.params._replace(noise_variance=params.noise_variance + 0 * params.mean)
            uncertainty = errors.uncertainty * share[:, None]
            if errors.blocks is not None:
                turn = np.linalg.lstsq(errors.params.loadings, W)[0]
                errors = errors._replace(
                    blocks=errors.blocks._replace(untied=errors.blocks.untied @ turn)
                )
            model = model._replace(predictive=errors._replace(params=own, uncertainty=uncertainty))
        return model, info._replace(
            status=status, objective=info.objective - counts @ np.log(scale)
        )


class SeenRows(NamedTuple):
    """Rows as they came, after rows that stand for the mean and covariance of all earlier ones."""

    X: Float[np.ndarray, "rows D"]
    weights: Float[np.ndarray, " rows"]

    @classmethod
    def like(cls, mean: np.ndarray, covariance: np.ndarray, n_rows: float) -> "SeenRows":
        rows = mean + streaming.rows_like(covariance)
        return cls(rows, np.full(len(rows), n_rows / len(rows)))

    def followed_by(self, X: Any, weights: np.ndarray | None) -> "SeenRows":
        weights = np.ones(len(X)) if weights is None else weights
        return SeenRows(np.concatenate([self.X, X]), np.concatenate([self.weights, weights]))

    def condensed(self, fit: Outcome, on: Placement) -> "SeenRows":
        """Fewer rows, if there are many. Their gaps are settled by the present `fit`."""
        N, D = self.X.shape
        if max(KEPT_ROWS, 4 * D) >= N:
            return self
        params, scale = fit.model.params, np.asarray(fit.model.scale, float)
        # From an observed value, so that a constant column stays exactly constant.
        origin = self.X[(np.isnan(self.X) | (self.weights[:, None] == 0)).argmin(0), np.arange(D)]
        params = params._replace(mean=params.mean + (fit.shift.inputs - origin) / scale)
        tiles, _ = Ragged.consecutive(np.array([N])).tiles(length := 256)
        footprint = D * (D + length * (4 + params.loadings.shape[1]))
        tiled = TiledTable(
            (self.X - origin) / scale, self.weights, tiles, length, footprint, on, False
        )
        n_rows, first, second = tiled.total(streaming.expected_scatter, np.zeros(D), params)
        mean, scale = first / n_rows, scale * (np.abs(tiled.table[self.weights > 0]) > 0).any(0)
        covariance = (second / n_rows - np.outer(mean, mean)) * np.outer(scale, scale)
        return SeenRows.like(origin + mean * scale, covariance, n_rows)
