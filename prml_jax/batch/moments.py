"""The mean and covariance of a tall table on the host, in one pass and with no copy of it."""

from itertools import pairwise, starmap

import numpy as np
from jaxtyping import Float

from prml_jax.batch.blas import one_blas_thread
from prml_jax.batch.placement import cores
from prml_jax.batch.rows import release_pages
from prml_jax.batch.threads import in_threads, stop_if_abandoned

# A block has this many cells, which stay in the cache, or else enough rows for a quick product.
BLOCK_CELLS, FEWEST_ROWS = 2**15, 512
SAMPLED_ROWS, CELLS_A_THREAD = 63, 2**19


def moments(
    table: Float[np.ndarray, "N D"], weights: Float[np.ndarray, " N"] | None
) -> tuple[Float[np.ndarray, " D"], Float[np.ndarray, "D D"]] | None:
    """None if the table has a gap or an infinity, or its squares overflow."""
    N, D = table.shape
    counted = np.arange(N) if weights is None else np.flatnonzero(weights)
    sample = np.sort(table[counted[:: max(len(counted) // SAMPLED_ROWS, 1)]], axis=0).astype(float)
    if not np.isfinite(sample).all():
        return None
    # From a middling value, an offset costs no digits and a constant column stays exactly constant.
    length = max(BLOCK_CELLS // D, FEWEST_ROWS)
    origins = np.tile(sample[len(sample) // 2], (length, 1))

    @np.errstate(all="ignore")
    def sums(first: int, last: int) -> np.ndarray:
        total, buffer, ones = np.zeros((D + 1, D)), np.empty_like(origins), np.ones(length)
        for start in range(first, last, length):
            stop_if_abandoned()
            n = min(length, last - start)
            block, roots = (
                np.subtract(table[start : start + n], origins[:n], out=buffer[:n]),
                ones[:n],
            )
            if weights is not None:
                block *= (roots := np.sqrt(weights[start : start + n]))[:, None]
            total[:D] += block.T @ block
            total[D] += roots @ block
        release_pages(table)
        return total

    n_spans = 1 + table.size // CELLS_A_THREAD
    spans = list(pairwise(np.linspace(0, N, n_spans + 1).astype(int).tolist()))
    with one_blas_thread(), np.errstate(all="ignore"):
        parts = (
            in_threads(sums, spans, cores(), lambda: None) if n_spans > 1 else starmap(sums, spans)
        )
        total = np.asarray(sum(parts)) / (N if weights is None else weights.sum())
        covariance = total[:D] - np.outer(total[D], total[D])
    return (origins[0] + total[D], covariance) if np.isfinite(covariance).all() else None
