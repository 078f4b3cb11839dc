"""Time and memory at 1× and 10× in B, N and D: `python -m bench.scaling`.

`--limits` runs the largest jobs, from memory maps in a temporary folder. They take minutes and
need 5 GB of disk.
"""

import argparse
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from bench import scorers
from bench.signals import FRIEDMAN1, SINC, low_rank, with_gaps
from bench.tables import print_header, print_row
from bench.timing import in_fresh_process, peak_gib
from prml_jax import PPCA, RVR, fit_many


def _job(model, B, N, D):
    rng = np.random.default_rng(0)
    if model == "PPCA with gaps":
        return PPCA(3), with_gaps(rng, low_rank(rng, B, N, D, 3), 0.2)
    # Every column repeats the first, so that only the size of the problem changes.
    x, y = SINC.draw(rng, B, N)
    return RVR(gamma=1 / 9 / D), x.repeat(D, axis=2), y


def warm_time_and_memory(*shape):
    job = _job(*shape)
    for _ in range(2):
        start = time.perf_counter()
        fit_many(*job, progress=False)
    return f"{time.perf_counter() - start:.2f} s, {peak_gib():.2f} GiB"


def tenfold():
    print_header("model (B, N, D)", "1×", "10× B", "10× N", "10× D")
    for model, shape in {"PPCA with gaps": (500, 200, 20), "RVR": (200, 100, 1)}.items():
        shapes = [shape, *(shape * np.where(np.arange(3) == axis, 10, 1) for axis in range(3))]
        cells = [in_fresh_process(warm_time_and_memory, model, *map(int, s)) for s in shapes]
        print_row(f"{model} {shape}", *cells)


def _write(path, shape, block):
    """A .npy file, filled in pieces by `block(n)`."""
    array = np.lib.format.open_memmap(path, "w+", float, shape)
    for piece in np.array_split(array, 100):
        piece[:] = block(len(piece))


def write_inputs(folder):
    rng = np.random.default_rng(0)
    W, x = rng.normal(size=(5, 50)), SINC.on_grid(1, 100)

    def rows(n):
        return with_gaps(rng, rng.normal(size=(n, 5)) @ W + 0.5 * rng.normal(size=(n, 50)), 0.2)

    _write(folder / "tall.npy", (10**7, 50), rows)
    _write(folder / "x.npy", (10**6, 100, 1), lambda n: x)
    _write(folder / "y.npy", (10**6, 100), lambda n: SINC.truth(x) + rng.normal(0, 0.1, (n, 100)))


def million_fits(folder):
    x, y = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in "xy")
    fits = fit_many(RVR(gamma=1 / 9), x, y, progress=False)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(fits._results.blocks))
    return f"{len(fits):,} fitted; the results take {size / 2**30:.2f} GiB"


def tall_table(folder):
    model = PPCA(5).fit(np.load(folder / "tall.npy", mmap_mode="r"))
    return f"σ² = {model.noise_variance_:.4f} (true 0.25) in {model.n_iter_} passes"


def wide_table(folder):
    model = PPCA(10).fit(low_rank(np.random.default_rng(0), 1, 2000, 100_000, 10)[0])
    return f"σ² = {model.noise_variance_:.4f} (true 0.25); the table takes 1.49 GiB"


def long_curve(folder):
    x, y = SINC.draw(np.random.default_rng(0), 100_000)
    model = RVR().fit(x, y)
    error = np.sqrt(np.mean((model.predict(x) - SINC.truth(x)) ** 2))
    return f"RMSE {error:.4f} with {len(model.relevance_)} vectors"


LIMITS = {
    "a million 100-row `RVR(gamma=1/9)` fits, mapped": million_fits,
    "`PPCA(5)`, 10 million × 50, 20% gaps, mapped": tall_table,
    "`PPCA(10)`, 2,000 × 100,000": wide_table,
    "`RVR()`, sinc, N = 100,000": long_curve,
}


def measured(job, folder):
    start = time.perf_counter()
    outcome = job(folder)
    return f"{time.perf_counter() - start:.0f} s", f"{peak_gib():.2f} GiB", outcome


def limits():
    print_header("job", "first call", "peak memory", "result")
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write_inputs, Path(folder))
        for name, job in LIMITS.items():
            print_row(name, *in_fresh_process(measured, job, Path(folder)))


def screening():
    """What N = 100,000's 584 candidates would cost at N = 5,000, where all can be tried."""
    print_header("N = 5,000", "candidates", "evidence a row", "test RMSE", "vectors")
    for name, signal, gamma in (("sinc", SINC, 1 / 9), ("Friedman 1", FRIEDMAN1, 0.3)):
        rng = np.random.default_rng(0)
        (X, y), test = signal.draw(rng, 5000), signal.inputs(rng, 2000)
        for candidates in (5000, 584):
            model = RVR(gamma=gamma, fit_intercept=False, max_candidates=candidates).fit(X, y)
            design = scorers.rbf(X, model.relevance_vectors_, gamma)
            evidence = scorers.log_evidence(design, y, model.alpha_, model.beta_) / 5000
            error = np.sqrt(np.mean((model.predict(test) - signal.truth(test)) ** 2))
            print_row(name, f"{candidates:,}", f"{evidence:.4f}", f"{error:.4f}", len(design.T))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limits", action="store_true")
    parser.add_argument("--screening", action="store_true")
    options = parser.parse_args()
    (limits if options.limits else screening if options.screening else tenfold)()
