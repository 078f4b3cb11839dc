"""Central intervals of Student's t."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from prml_jax.data.parameters import SHARE, require


def student_interval(
    coverage: Any, location: np.ndarray, scale: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds. A list of coverages gives them along a last axis."""
    if isinstance(coverage, list | tuple):
        each = [student_interval(share, location, scale, degrees) for share in coverage]
        lower, upper = np.moveaxis(np.array(each), 0, -1)
        return lower, upper
    require("coverage", coverage, SHARE)
    # The quantile is slow, and many rows share their degrees of freedom.
    codes, distinct = pd.factorize(degrees.ravel(), use_na_sentinel=False)
    quantiles = special.stdtrit(distinct, (1 + coverage) / 2)[codes].reshape(degrees.shape)
    half_width = quantiles * scale
    return location - half_width, location + half_width
