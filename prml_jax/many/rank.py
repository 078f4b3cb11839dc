"""`cross_validate_rank`: PPCA's rank, judged on cells that each fit was not shown."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float, Int
from sklearn.exceptions import FitFailedWarning

from prml_jax.batch.choice import choose
from prml_jax.batch.progress import Progress
from prml_jax.batch.results import Part, Results
from prml_jax.data.datasets import Datasets, many_datasets, one_dataset
from prml_jax.data.parameters import COUNT, SEED, TWO_OR_MORE, generator, require
from prml_jax.data.weights import require_frequencies, with_weights
from prml_jax.estimators.ppca import PPCA
from prml_jax.estimators.warnings import warn_of
from prml_jax.families.density import rank_error, table_footprint, table_lengths
from prml_jax.families.jobs import Job
from prml_jax.families.latent import log_densities
from prml_jax.families.ppca import fit_table
from prml_jax.iterate import Status, is_usable, status_names, worst
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.inference import impute

# A fit costs about its rows times its width squared. Beyond this total, low ranks repay programs
# of their own, at widths in these steps.
WORTH_MORE_WIDTHS, WIDTH_STEP = 10**7, 4


class HeldOut(NamedTuple):
    """Weighted sums over the hidden cells, and the status of the fit to the others."""

    n_cells: Float[Array, ""]
    log_density: Float[Array, ""]
    squared_error: Float[Array, ""]
    status: Int[Array, ""]


@on_any_device
def score_fold(
    X: Float[Array, "N D"],
    weights: Float[Array, " N"],
    rank: Int[Array, ""],
    fold: Int[Array, ""],
    folds: Int[Array, "N D"],
    tol: ArrayLike,
    max_iter: ArrayLike,
    *,
    width: int,
    standardized: bool,
) -> HeldOut:
    """Fit without the cells of `fold`, and score them given the rest of their rows."""
    X = jnp.where(weights[:, None] > 0, X, jnp.nan)
    hidden = (folds == fold) & ~jnp.isnan(X)
    shown = jnp.where(hidden, jnp.nan, X)
    options = {"width": width, "solver": "em", "complete": False, "standardized": standardized}
    model, info = fit_table(shown, weights, rank, None, tol, max_iter, **options)  # type: ignore[arg-type]
    (joint,), (given,) = (log_densities(model, x, complete=False) for x in (X, shown))
    filled, _ = impute(model.params, shown / model.scale)
    errors = jnp.where(hidden, filled - X / model.scale, 0)
    terms = hidden.sum(1, dtype=X.dtype), joint - given, (errors**2).sum(1)
    n_cells, log_density, squared_error = jnp.stack(terms) @ weights
    return HeldOut(n_cells, log_density, squared_error, info.status)


def cell_folds(n_rows: int, n_columns: int, n_folds: int, seed: int) -> Int[np.ndarray, "N D"]:
    """Each row's cells dealt evenly among the folds. A longer table extends a shorter one."""
    draws = np.random.default_rng(seed).random((n_rows, n_columns + 1))
    return (draws[:, 1:].argsort(1) + (n_folds * draws[:, :1]).astype(int)) % n_folds


def _read(X: Any, groups: Any) -> Datasets:
    if isinstance(X, list | tuple):
        many = len(X) > 0 and np.ndim(X[0]) == 2
    else:
        many = isinstance(X, Mapping) or np.ndim(X) == 3
    return many_datasets(X, groups) if many or groups is not None else one_dataset(X)


def cross_validate_rank(
    X: Any,
    ranks: Iterable[int],
    groups: Any = None,
    *,
    n_folds: int = 5,
    standardize: bool = False,
    sample_weight: Any = None,
    random_state: Any = 0,
    tol: float = 1e-6,
    max_iter: int = 10_000,
    devices: Any = None,
    dtype: Any = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Hide each fold of the observed cells in turn, fit PPCA at each rank, and score those cells.

    `X` is one table, or datasets in any layout that `fit_many` takes, and may have gaps. All the
    fits run as one batch. The result has a row for each rank, under each dataset's label if there
    are several, and these columns:

        log_density: of the hidden cells given the rest of their rows, for each cell, in nats.
        std_error: over the folds, of the difference in `log_density` from the best rank's.
        rmse: of the imputed cells; in column deviations under `standardize`.
        best: true for the rank with the highest `log_density`.
        status: the worst among the folds. If one failed, the figures are NaN.
    """
    family = PPCA(standardize=standardize, tol=tol, max_iter=max_iter)._checked_family()
    require("n_folds", n_folds, TWO_OR_MORE)
    require("random_state", random_state, SEED)
    wanted = list(ranks) if isinstance(ranks, Iterable) else []
    if not wanted or not all(map(COUNT.admits, wanted)):
        raise ValueError(f"ranks must hold integers from 1, such as range(1, 6); got {ranks!r}")
    data = with_weights(_read(X, groups), sample_weight)
    require_frequencies(data)
    tried, D = np.unique(wanted), data.X.shape[1]
    if (width := int(tried[-1])) >= D:
        raise ValueError(rank_error(width, D - 1, f"n_features = {D}"))
    if data.layout == "single" and (reason := family.why_unfittable(data, 0, False)):
        raise ValueError(reason)

    shape = (len(data), len(tried), n_folds)
    cost = family.cost(data.ragged.sizes.repeat(len(tried) * n_folds), D)
    bar = Progress(cost.n_fits, progress)
    job = Job(data, choose(devices, dtype, data.X, cost, every=True), progress=bar)
    lengths = table_lengths(job, width).repeat(len(tried) * n_folds)
    folds = cell_folds(lengths.max(), D, n_folds, int(generator(random_state).integers(2**31)))
    widths = np.full(shape, width)
    if lengths.sum() * width**2 > WORTH_MORE_WIDTHS:
        widths[:] = np.minimum(-(-tried // WIDTH_STEP) * WIDTH_STEP, width)[:, None]

    def footprint(length: int) -> int:
        return 2 * table_footprint(length, D, width)

    def work(members: np.ndarray, length: int) -> Iterator[Part]:
        datasets, which, fold = np.unravel_index(members, shape)
        _, X, weights = job.load(datasets, length)
        chunk = (job.shifted(X, weights)[0], weights, tried[which], fold)
        shared = (folds[:length], float(tol), max_iter)
        options = {"width": int(widths.flat[members[0]]), "standardized": bool(standardize)}
        yield members, job.placement.map(score_fold, chunk, shared, footprint(length), **options)

    with bar:
        alike = (np.where(widths.ravel() == own, lengths, -1) for own in np.unique(widths))
        results = Results.collect(
            part for some in alike for part in job.parts(work, some, footprint)
        )
    columns = (results.column(lambda fold, at=at: fold[at]) for at in range(len(HeldOut._fields)))  # type: ignore[misc]
    table = pd.DataFrame(_figures(*(column.reshape(shape) for column in columns)))
    levels = [] if data.layout == "single" else range(data.labels.nlevels)
    labels = [data.labels.get_level_values(level).repeat(len(tried)) for level in levels]
    return table.set_index([*labels, pd.Index(np.tile(tried, len(data)), name="rank")])


def _figures(
    count: np.ndarray, log_density: np.ndarray, squared_error: np.ndarray, statuses: np.ndarray
) -> dict[str, np.ndarray]:
    """The table's columns, from arrays of shape (datasets, ranks, folds)."""
    B, R, n_folds = count.shape
    status = worst(statuses.reshape(-1, n_folds))
    usable = is_usable(status).reshape(B, R)
    # Too high a rank leaves the noise in doubt, which the scores show with no need of a warning.
    warn_of(np.where(statuses == Status.ITERATION_LIMIT, statuses, 0).ravel(), stacklevel=3)
    if not usable.all():
        text = f"{(~usable).sum()} of {B * R} ranks could not be scored, and `status` says why"
        warnings.warn(text, FitFailedWarning, stacklevel=3)

    total = np.where(usable, count.sum(2, dtype=float), np.nan)
    shares = log_density / total[..., None]
    best = np.where(usable, shares.sum(2), -np.inf).argmax(1)
    shortfall = shares - shares[np.arange(B), best, None]
    figures = {
        "log_density": shares.sum(2),
        "std_error": shortfall.std(2, ddof=1) * np.sqrt(n_folds),
        "rmse": np.sqrt(squared_error.sum(2) / total),
        "best": usable & (np.arange(R) == best[:, None]),
        "status": status_names(status),
    }
    return {name: values.ravel() for name, values in figures.items()}
