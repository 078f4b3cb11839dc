"""The best and worst groups of a batch."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.base import is_classifier, is_regressor

from prml_jax.data.parameters import COUNT, require
from prml_jax.many.fits import Fits
from prml_jax.plot import style
from prml_jax.plot.components import latent
from prml_jax.plot.curves import Points, as_input, draw_fit


def groups(
    fits: Fits,
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    n: int = 3,
    coverage: float = 0.95,
    target: int = 0,
) -> np.ndarray:
    """A new figure with the `n` best groups by `score` above the `n` worst. Returns its axes.

    The data are laid out as for `fit_many`. A latent model shows each group's latent scatter.
    """
    require("n", n, COUNT)
    estimator = fits.estimator
    scores = fits.score(X, y, groups).to_numpy()
    order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
    if not len(order):
        raise ValueError("no group has a score, so there is none to draw")
    n = min(n, -(-len(order) // 2))
    bands = {"best": order[:n], "worst": order[n:][::-1][:n]}
    measure = "mean log density"
    if supervised := is_regressor(estimator) or is_classifier(estimator):
        measure = "R²" if is_regressor(estimator) else "accuracy"
    data = fits._query(X, groups).data
    targets = data.align(y, "y", lambda values, _: np.asarray(values)) if supervised else None

    figure, axes = plt.subplots(
        2, n, figsize=(3.1 * n + 0.6, 5.4), layout="constrained", squeeze=False
    )
    key: dict[str, Any] = {}
    for row, (band, members) in zip(axes, bands.items(), strict=True):
        for ax in row[len(members) :]:
            ax.set_visible(False)
        for rank, (ax, dataset) in enumerate(zip(row, members, strict=False)):
            label, rows = data.label(dataset), data.ragged.rows_of(dataset)
            model = fits[label]
            if targets is None:
                latent(model, as_input(model, data.X[rows]), ax=ax)
            else:
                points = Points.of(model, data.X[rows], targets[rows], (X, y), target)
                key |= draw_fit(style.prepared(ax), model, points, coverage, target)
            name = style.group_name(label, fits.labels.names)
            title = f"{textwrap.fill(name, 32)}\n{measure} {scores[dataset]:.3f}"
            ax.set_title(title, loc="left", fontsize="medium")
            ax.set_ylabel(f"{band} of {len(order):,}\n{ax.get_ylabel()}" if rank == 0 else "")
    if key:
        labels = [style.literal(name) for name in key]
        place: Any = "outside lower center"
        figure.legend(key.values(), labels, loc=place, ncols=min(2 * n, 6), frameon=False)
    return axes
