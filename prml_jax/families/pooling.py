"""Learning a population from a batch: passes of EM over its groups, or over a sample of them."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from prml_jax import gp
from prml_jax.batch.blas import one_blas_thread
from prml_jax.batch.buckets import column_bucket, pad_axis, row_buckets
from prml_jax.batch.chunks import map_chunks
from prml_jax.batch.placement import in_float64, select
from prml_jax.batch.progress import Progress
from prml_jax.batch.ragged import Ragged
from prml_jax.batch.results import Results
from prml_jax.data.datasets import Datasets
from prml_jax.families import process
from prml_jax.families.jobs import Job
from prml_jax.gp import pooling

# Groups are drawn at random until they hold this many rows, or are the fewest.
SAMPLE_ROWS, FEWEST_GROUPS = 20_000, 30
# The shared curve is held as its values at some inputs, the knots. Every distinct input is a knot
# if one of the sizes in `KNOTS` allows. Otherwise `CHOSEN_KNOTS` are taken evenly from among them.
KNOTS, CHOSEN_KNOTS = (32, 96, 192), 96
# With chosen knots, the curve's kernel is at least this many knot spacings wide. Under a narrower
# one the curve would fall back towards its prior mean between knots, and EM would not settle.
LEAST_SPACINGS = 3.0
# Copies and outliers are judged at the start, and again after this many passes.
# EM ends when one gains under so many nats a group.
FIRST_PASSES, TOLERANCE, MOST_PASSES = 3, 0.01, 50


class Pool(NamedTuple):
    """For each target: the population, and the fit to a group with no rows."""

    populations: gp.Population
    unseen: Results | None = None


def sample(pages: list[Datasets]) -> Datasets:
    """The groups to learn from. Those that hold NaN or no row will fail, and are left out."""
    places = [(page, at) for page in pages for at in range(len(page))]
    groups, n_rows = [], 0
    for place in np.random.default_rng(0).permutation(len(places)):
        page, at = places[place]
        rows = page.ragged.rows_of(at)
        rows = rows[page.row_weights[rows] > 0]
        X, y = (np.asarray(table[rows], float) for table in (page.X, page.y))
        if len(rows) and np.isfinite(X).all() and np.isfinite(y).all():
            groups.append((place, X, y, page.row_weights[rows]))
            n_rows += len(rows)
        if n_rows >= SAMPLE_ROWS and len(groups) >= FEWEST_GROUPS:
            break
    if len(groups) < 2:
        raise ValueError(f"pooling needs two or more groups that can be fitted, got {len(groups)}")
    _, *parts = zip(*sorted(groups, key=lambda group: group[0]), strict=True)
    X, y, weights = map(np.concatenate, parts)
    ragged = Ragged.consecutive(np.array(list(map(len, parts[0]))))
    return dataclasses.replace(pages[0], X=X, y=y, weights=weights, ragged=ragged)


def learn(data: Datasets, options: gp.Options, progress: Progress) -> gp.Population:
    """A population for each target, stacked."""
    y = np.reshape(data.y, (len(data.X), -1))  # type: ignore[arg-type]
    each = [_learn(dataclasses.replace(data, y=column), options, progress) for column in y.T]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *each)


def _once(function: Any, *arguments: Any) -> Any:
    """In float64, since the knots' prior is ill-conditioned."""
    chunk = jax.tree.map(lambda x: np.asarray(x)[None], arguments)
    with one_blas_thread():
        return select(in_float64().map(function, chunk, (), 2**23), 0)


def _start(data: Datasets, trend: Any) -> gp.Population:
    X = pad_axis(data.X, 1, column_bucket(data.X.shape[1]))
    sites = np.unique(X, axis=0)
    n_knots = next((size for size in KNOTS if size >= len(sites)), CHOSEN_KNOTS)
    knots = sites[np.linspace(0, len(sites) - 1, n_knots).round().astype(int)]
    length = 32 * 8 ** int(np.ceil(np.log(max(len(X) / 32, 1)) / np.log(8)))
    rows = gp.Dataset._make(pad_axis(part, 0, length) for part in (X, data.y, data.weights))
    n_sites = float(min(data.ragged.sizes.max(), len(sites)))
    spacings = 1.0 if len(sites) <= n_knots else LEAST_SPACINGS
    return _once(pooling.start, rows, knots, n_sites, spacings, float(trend))


def _learn(data: Datasets, options: gp.Options, progress: Progress) -> gp.Population:
    job, D = Job(data, in_float64()), data.X.shape[1]
    on, basis = job.placement, (population := _start(data, options.trend)).curve
    lengths = row_buckets(data.ragged.sizes, lambda N: 20 * process.seconds(N, D), process.BORDERS)
    n_knots = len(population.curve.knots)
    judged: dict[int, tuple] = {}  # each chunk's readings and their precisions, by its first group

    def footprint(N: int) -> int:
        return process.footprint(N, column_bucket(D)) + 8 * n_knots * (N + n_knots)

    def load(members: np.ndarray, length: int) -> gp.Dataset:
        rows, X, weights = job.load(members, length)
        return process.padded(gp.Dataset._make([X, data.y[rows], weights]))  # type: ignore[index]

    def judge(members: np.ndarray, length: int) -> None:
        chunk, size = load(members, length), process.footprint(length, column_bucket(D))
        fit, _ = on.map(gp.fit, (chunk,), (options, population), size)
        counts = chunk.weights / fit.copies[:, None]
        judged[members[0]] = chunk._replace(weights=counts), fit.precisions

    def expect(members: np.ndarray, length: int) -> pooling.Moments:
        shared = population, basis, options.noise_variance
        each = on.map(pooling.e_step, judged[members[0]], shared, footprint(length))
        return jax.tree.map(lambda x: x[np.isfinite(each.log_evidence)].sum(0), each)

    def over_groups(work: Any) -> Iterator:
        return map_chunks(work, lengths, footprint, on)

    last = -np.inf
    for count in range(MOST_PASSES):
        if count in (0, FIRST_PASSES):
            last, _ = -np.inf, list(over_groups(judge))
        total = jax.tree.map(lambda *parts: sum(parts), *over_groups(expect))
        population, basis = _once(pooling.m_step, population, basis, total)
        progress.update()
        if count > FIRST_PASSES and total.log_evidence - last < TOLERANCE * total.n_groups:
            break
        last = total.log_evidence
    return population
