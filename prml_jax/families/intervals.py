"""Central intervals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from prml_jax.data.parameters import SHARE, require


def central_interval(
    coverage: Any, bounds: Callable[[float], tuple]
) -> tuple[np.ndarray, np.ndarray]:
    """`bounds(coverage)`. A list of coverages gives them along a last axis."""
    if isinstance(coverage, list | tuple):
        each = [central_interval(share, bounds) for share in coverage]
        lower, upper = np.moveaxis(np.array(each), 0, -1)
        return lower, upper
    require("coverage", coverage, SHARE)
    return bounds(coverage)


def student_interval(
    coverage: Any, location: np.ndarray, scale: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # The quantile is slow, and many rows share their degrees of freedom.
    codes, distinct = pd.factorize(degrees.ravel(), use_na_sentinel=False)

    def bounds(share: float) -> tuple:
        half_width = scale * special.stdtrit(distinct, (1 + share) / 2)[codes].reshape(
            degrees.shape
        )
        return location - half_width, location + half_width

    return central_interval(coverage, bounds)
