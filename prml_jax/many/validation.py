"""`cross_validate`: each dataset's error on rows that its fit was not shown."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier, is_regressor

from prml_jax.batch.ragged import Ragged
from prml_jax.data.datasets import Datasets
from prml_jax.data.parameters import SHARE, TWO_OR_MORE, generator, require
from prml_jax.many.fits import Fits
from prml_jax.many.fitting import fit_many


def cross_validate(
    fits: Fits,
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    n_folds: int = 5,
    coverage: float = 0.95,
    sample_weight: Any = None,
    random_state: Any = 0,
    units: Callable[[np.ndarray], np.ndarray] | None = None,
) -> pd.DataFrame:
    """Fit the batch again without each fold of each dataset's rows, and score the rows left out.

    The result has a row for each dataset: `rmse` and `coverage` for a regression, `error_rate` for
    a classifier, or `log_density`. A dataset too small to spare a fold has NaN. `units` is applied
    to targets and predictions before they are compared, as `np.exp` for a fit to logarithms.
    """
    require("n_folds", n_folds, TWO_OR_MORE)
    require("coverage", coverage, SHARE)
    if not isinstance(fits, Fits):
        raise ValueError("cross_validate takes the result of fit_many")
    model, data = fits.estimator, fits._query(X, groups).data
    weights = model._labelled(model._family, data, y, sample_weight).row_weights
    folds = _folds(data.ragged, n_folds, generator(random_state))

    def refitted() -> Iterator[tuple[Fits, np.ndarray]]:
        for fold in range(min(n_folds, data.ragged.sizes.max())):
            options: dict[str, Any] = {"sample_weight": data.restore(weights * (folds != fold))}
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of fits that are thrown away
                refit = fit_many(model, X, y, groups, pool=model._pool is not None, **options)
            yield refit, folds == fold

    return figures(refitted(), X, y, groups, weights, coverage, units)


def _folds(ragged: Ragged, n_folds: int, random: np.random.Generator) -> np.ndarray:
    """Each dataset's rows, dealt evenly among the folds."""
    owners = ragged.owners()
    order = np.lexsort((random.random(len(owners)), owners))
    return (np.argsort(order) - (np.cumsum(ragged.sizes) - ragged.sizes)[owners]) % n_folds


def figures(
    folds: Iterable[tuple[Fits, Any]],
    X: Any,
    y: Any,
    groups: Any,
    weights: Any = 1.0,
    coverage: float = 0.95,
    units: Callable | None = None,
) -> pd.DataFrame:
    """Each dataset's figures, from pairs of fits and the rows that each is to be judged on."""
    by_row: dict[str, np.ndarray] = {}
    for fits, rows in folds:
        query = fits._query(X, groups)
        for name, values in _by_row(fits, query, y, coverage, units or np.asarray).items():
            values = np.where(query.chosen_by_row < 0, np.nan, values)
            by_row[name] = np.where(rows, values, by_row.get(name, np.nan))
    data, weights = query.data, np.broadcast_to(weights, len(query.data.X))
    with np.errstate(invalid="ignore"):
        means = {
            name: data.ragged.sums(np.where(weights > 0, weights * values, 0))
            / data.ragged.sums(weights)
            for name, values in by_row.items()
        }
    table = pd.DataFrame(means, data.labels)
    return table.assign(rmse=table["rmse"] ** 0.5) if "rmse" in table else table


def _by_row(
    fits: Fits, query: Any, y: Any, coverage: float, units: Callable
) -> dict[str, np.ndarray]:
    model, data = fits.estimator, query.data
    methods = model._family.methods
    if is_classifier(model):
        return {"error_rate": methods["predict"](query, False) != _labels(data, y)}
    if not is_regressor(model):
        if "score_samples" not in methods:
            raise ValueError(f"{type(model).__name__} has no score to cross-validate")
        return {"log_density": methods["score_samples"](query)}
    answers = (
        data.align(y, "y"),
        methods["predict"](query, False),
        *methods["predict_interval"](query, coverage),
    )
    truth, mean, lower, upper = (np.reshape(x, (len(data.X), -1)) for x in answers)
    covered = (lower <= truth) & (truth <= upper)
    return {"rmse": ((units(truth) - units(mean)) ** 2).mean(1), "coverage": covered.mean(1)}


def _labels(data: Datasets, y: Any) -> np.ndarray:
    return data.align(y, "y", lambda values, _: np.asarray(values)).reshape(-1)
