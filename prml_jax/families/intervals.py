"""Central intervals of Student's t."""

import numpy as np
import pandas as pd
from scipy import special


def student_interval(
    coverage: float, location: np.ndarray, scale: np.ndarray, degrees: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # The quantile is slow, and many rows share their degrees of freedom.
    codes, distinct = pd.factorize(degrees.ravel(), use_na_sentinel=False)
    quantiles = special.stdtrit(distinct, (1 + coverage) / 2)[codes].reshape(degrees.shape)
    half_width = quantiles * scale
    return location - half_width, location + half_width
