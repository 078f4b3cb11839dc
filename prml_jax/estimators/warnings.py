"""The warnings that a fit's status calls for."""

import warnings
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int
from sklearn.exceptions import ConvergenceWarning

from prml_jax.iterate import Status


class NoiseWarning(UserWarning):
    """A fit is usable, but its noise estimate, and so its error bars, should not be trusted."""


_WARNINGS = {
    Status.ITERATION_LIMIT: (
        ConvergenceWarning,
        "reached max_iter before converging; raise max_iter or tol",
    ),
    Status.NOISE_AT_FLOOR: (
        NoiseWarning,
        "left no residual beyond rounding, so the noise is at its floor",
    ),
    Status.NOISE_UNDETERMINED: (
        NoiseWarning,
        "left too few degrees of freedom, so the noise is undetermined",
    ),
}


def warn_of(
    statuses: Int[np.ndarray, " fits"], stacklevel: int, texts: Mapping[Status, str] | None = None
) -> None:
    """One warning for each status that calls for one, with a count, in a model's own `texts`."""
    counts = np.bincount(statuses, minlength=len(Status))
    for status, (category, text) in _WARNINGS.items():
        if counts[status]:
            subject = (
                "the fit" if len(statuses) == 1 else f"{counts[status]} of {len(statuses)} fits"
            )
            warnings.warn(
                f"{subject} {(texts or {}).get(status, text)}", category, stacklevel=stacklevel + 1
            )
