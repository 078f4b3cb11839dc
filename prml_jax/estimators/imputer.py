"""`PPCAImputer`."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from prml_jax.data import frames
from prml_jax.data.arrays import column_label
from prml_jax.data.parameters import Rule, one_of
from prml_jax.estimators.density import FillingEstimator
from prml_jax.families.imputer import ImputerFamily
from prml_jax.families.jobs import Outcome


def _as_numbers(bounds: Any) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = (np.array(bound, float) for bound in bounds or (None, None))  # None gives NaN
    return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)


def _are_bounds(bounds: Any) -> bool:
    try:
        return isinstance(bounds, tuple | list) and bool(np.less_equal(*_as_numbers(bounds)).all())
    except (TypeError, ValueError):
        return False


@dataclass(eq=False, repr=False)
class PPCAImputer(OneToOneFeatureMixin, TransformerMixin, FillingEstimator):
    """Fills the gaps of a numeric table, by variational Bayesian PCA (PRML 12.2.3).

    It finds its own rank and each column's noise, and the columns' units make no difference. A
    pandas frame comes back as a frame.

    Args:
        bounds: (lower, upper) for the fills. Each is None, a number, or one for each column.
        device: a JAX device or a name such as "gpu:1". None chooses by the size of the job.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        n_components_: how many components it uses, which may be none. It stops once the fills have
            settled, and may then still hold a few that are not needed.
        mean_: each column's mean; NaN for one that was never seen, whose gaps stay.
        n_gross_: how many cells lay so far outside their columns that they were left out.
        lower_bound_: on the log evidence.
        n_iter_, converged_, status_: how the fit went.
    """

    _rules = {  # noqa: RUF012
        "bounds": one_of(None) | Rule("a pair (lower, upper) with lower ≤ upper", _are_bounds)
    }

    bounds: Any = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """NaN marks a gap, and weights count rows."""
        self._fit(X, y, sample_weight)
        if empty := [column_label(self._schema.names, at) for at in self._empty_columns]:
            warnings.warn(
                f"no value to learn from, so the gaps stay in {', '.join(empty)}", stacklevel=2
            )
        return self

    def transform(self, X: Any) -> Any:
        """The same as `impute`."""
        return self.impute(X)

    @property
    def _empty_columns(self) -> list[int]:
        return np.flatnonzero(np.isnan(self._results[0].model.params.mean)).tolist()

    def _table(self, X: Any, values: Any) -> Any:
        return super()._table(X, frames.like(X, np.asarray(values)))

    def _make_family(self) -> ImputerFamily:
        return ImputerFamily("auto", 0, 0, _as_numbers(self.bounds))

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        model = outcome.model
        return {
            "n_components_": int(model.rank),
            "mean_": model.params.mean * model.scale + outcome.shift.inputs,
            "n_gross_": int(model.n_gross),
        }
