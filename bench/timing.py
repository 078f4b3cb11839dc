"""Timing one side of a row. Each side runs in fresh processes of its own."""

import contextlib
import functools
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest import mock

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from bench import scorers
from bench.shapes import EVERY_ROW as ROWS

SPAWN = multiprocessing.get_context("spawn")
MOST_SCORED = 600
SECONDS_OF_REPEATS = 0.6


class Case(NamedTuple):
    """We fit `copies` of the `n_sets`. A `lone_peer` is the row's first, on one core."""

    name: str
    n_sets: int
    seeds: tuple[int, ...]
    shrink: int = 1
    dtype: str | None = None
    copies: int = 1
    lone_peer: bool = False
    device: str | None = None

    def work(self, seed):
        return ROWS[self.name].make(np.random.default_rng(seed), self.n_sets, self.shrink)

    def scores(self, models, work):
        """(datasets, measures)."""
        measures = ROWS[self.name].measures
        return [[m.score(model, work.part(at)) for m in measures] for at, model in models]


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_time(call):
    seconds, result = timed(call)
    repeats = min(int(SECONDS_OF_REPEATS / seconds), 200)
    return statistics.median([seconds, *(timed(call)[0] for _ in range(repeats))]), result


def peak_gib():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30


@contextlib.contextmanager
def empty_store():
    """A new folder of compiled programs, for this process and those that it starts."""
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, PRML_JAX_CACHE=name):
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        yield


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def read_ours(model):
    if hasattr(model, "weights_"):
        parts = zip(model.mean_, model.loadings_, model.noise_variance_, strict=True)
        return scorers.Mixture(model.weights_, [scorers.Factors(*part) for part in parts])
    if hasattr(model, "loadings_"):
        return scorers.Factors(model.mean_, model.loadings_, model.noise_variance_)
    beta = getattr(model, "beta_", None)
    return scorers.Sparse(model.predict, model.relevance_, model.alpha_, beta)


def _our_fit(case):
    import prml_jax

    warnings.simplefilter("ignore", prml_jax.NoiseWarning)
    row, fit_many = ROWS[case.name], prml_jax.fit_many
    estimator = getattr(prml_jax, row.estimator)(
        **row.settings, dtype=case.dtype, device=case.device
    )

    def fit(work):
        if row.n_sets == 1:
            return {0: estimator.fit(*work.part(0)[:2])}
        return fit_many(estimator, work.X, work.y, progress=False)

    return fit


def _copied(case, seed):
    work = case.work(seed)
    if case.copies == 1:
        return work
    X, y = (None if a is None else np.concatenate([a] * case.copies) for a in work[:2])
    return work._replace(X=X, y=y)


def ours(case):
    """For each seed the first call, the warm time and the scores."""
    fit, result = _our_fit(case), {"first": [], "seconds": [], "scores": []}
    for seed in case.seeds:
        work = _copied(case, seed)
        result["first"].append(timed(functools.partial(fit, work))[0])
        seconds, fits = median_time(functools.partial(fit, work))
        result.setdefault("peak_gib", peak_gib())
        result["seconds"].append(seconds)
        scored = range(min(len(work.X) // case.copies, MOST_SCORED))
        result["scores"].append(case.scores(((at, read_ours(fits[at])) for at in scored), work))
    return result | {"device": fits[0].device_}


def first_call(case):
    return timed(functools.partial(_our_fit(case), _copied(case, case.seeds[0])))[0]


def _peer_share(case, number, share, shares, threads, barrier):
    warnings.simplefilter("ignore")
    if threads:
        os.environ["RAYON_NUM_THREADS"] = str(threads)
    peer = ROWS[case.name].rivals[number][0]
    __import__(peer.module)
    seconds, scores = [], []
    for seed in case.seeds:
        n_sets = min(peer.n_sets or case.n_sets, MOST_SCORED if case.lone_peer else case.n_sets)
        n_sets = min(n_sets, case.n_sets)
        work = case.work(seed).part(slice(n_sets * share // shares, n_sets * (share + 1) // shares))

        def fit(work=work):
            if peer.stacked:
                return peer.fit(work.X, work.y)
            return [peer.fit(*work.part(at)[:2]) for at in range(len(work.X))]

        with threadpool_limits(threads):
            if case.n_sets > 1:
                fit(work.part(slice(1)))
            barrier.wait()
            elapsed, models = median_time(fit)
            barrier.wait()
        seconds.append(elapsed * case.n_sets * case.copies / n_sets)
        read = ((at, peer.read(model, work.X[at])) for at, model in enumerate(models))
        scores.append(case.scores(read, work))
    return seconds, scores


def _peer_in(case, number, processes, threads):
    with SPAWN.Manager() as manager, ProcessPoolExecutor(processes, SPAWN) as pool:
        barrier = manager.Barrier(processes, timeout=3600)
        shares = [
            pool.submit(_peer_share, case, number, share, processes, threads, barrier)
            for share in range(processes)
        ]
        seconds, scores = zip(*(share.result() for share in shares), strict=True)
    by_seed = [[one for share in parts for one in share] for parts in zip(*scores, strict=True)]
    # The mean is what perfectly balanced processes would take.
    return {"seconds": np.mean(seconds, axis=0).tolist(), "scores": by_seed}


def peer(case, number):
    """For a batch, one single-threaded process a core; else the better of one thread and all."""
    if case.lone_peer:
        return _peer_in(case, number, 1, 1)
    if case.n_sets > 1:
        n_sets = min(ROWS[case.name].rivals[number][0].n_sets or case.n_sets, case.n_sets)
        return _peer_in(case, number, min(joblib.cpu_count(), n_sets), 1)
    trials = [_peer_in(case._replace(seeds=case.seeds[:1]), number, 1, t) for t in (1, None)]
    single = trials[0]["seconds"] < trials[1]["seconds"]
    best, rest = trials[not single], case._replace(seeds=case.seeds[1:])
    more = _peer_in(rest, number, 1, 1 if single else None)
    return {key: best[key] + more[key] for key in best}
