"""How far three batches are from what the machine could do: `python -m bench.floor`.

Arithmetic is counted by hand for the algorithm as it runs, at the true sizes without padding.
"""

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from bench import rows, signals
from bench.tables import print_header, print_row
from bench.timing import median_time
from prml_jax import PPCA, RVR, fit_many

EXPONENTIAL = 20  # flops


def rvm_flops(rounds, N=100, K=7, moves=17):
    """`moves` is the mean that a profile of these curves shows."""
    kernel, gram = N**2 * (EXPONENTIAL + 5), N**3
    return kernel + gram + moves * 11 * K * N + rounds * (2 * K**2 * N + 2 * K**3 + 4 * K * N)


def closed_form_flops(_, N=200, D=20, M=3):
    return 3 * N * D + N * D**2 + 4 * D**3 + 14 * D**2 * M


def gaps_flops(steps, N=200, D=20, M=3):
    symmetric = M * (M + 1) // 2
    step = 2 * N * D * (2 * symmetric + 4 * M + 2) + N * (2 * M**3 + EXPONENTIAL)
    return closed_form_flops(None) + steps * step


def ceilings():
    """Flops and bytes a second on one core: a large product, and a sum over a large array."""
    square, long = np.ones((1500, 1500)), np.ones(2**26)
    with threadpool_limits(1):
        product, reading = (median_time(f)[0] for f in (lambda: square @ square, long.max))
    return 2 * len(square) ** 3 / product, long.nbytes / reading


if __name__ == "__main__":
    flops, bandwidth = ceilings()
    print(f"One core: {flops / 1e9:.0f} Gflop/s and {bandwidth / 1e9:.0f} GB/s")
    print_header("one fit", "Mflop", "kB read", "floor", "measured, on a core", "ratio")
    rng = np.random.default_rng(0)
    curves, tables = signals.SINC.draw(rng, 2000, 100), signals.low_rank(rng, 2000, 200, 20, 3)
    jobs = {
        "sinc, N = 100": (rvm_flops, RVR(**rows.WAVE_FIT), *curves),
        "200 × 20 with gaps": (gaps_flops, PPCA(3), signals.with_gaps(rng, tables, 0.2)),
        "200 × 20": (closed_form_flops, PPCA(3), tables),
    }
    for name, (count, *job) in jobs.items():
        fit_many(*job, progress=False)
        seconds, fits = median_time(lambda job=job: fit_many(*job, progress=False))
        each = seconds * joblib.cpu_count() / len(fits)
        work = count(fits.summary()["iterations"].mean())
        size = sum(stack[0].nbytes for stack in job[1:])
        floor = max(work / flops, size / bandwidth)
        times = (f"{1e6 * t:.3g} µs" for t in (floor, each))
        print_row(name, f"{work / 1e6:.2f}", f"{size / 1e3:.1f}", *times, f"{each / floor:.0f}×")
