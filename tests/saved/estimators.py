"""A file for each kind of model, and the answers that it gave when it was written.

`python -m tests.saved.estimators` writes those that the present format lacks. Once a release has
written a format, its files stay as they are: they stand for the users' files.
"""

import warnings

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from prml_jax import (
    GPR,
    PPCA,
    RVC,
    RVR,
    ARDRegressor,
    FactorAnalysis,
    MixturePPCA,
    PPCAImputer,
    fit_many,
    save,
)
from prml_jax.archive.file import FORMAT_VERSION
from tests.saved import FOLDER, ROWS

X, Y, TABLE = ROWS[["x"]][:40], ROWS["y"][:40], ROWS[list("abcd")][:40]
SITES, COLUMNS = ROWS["site"][:40], ROWS[list("xacd")][:40]
LEVELS = np.array(["low", "middle", "high"])[np.digitize(Y, [-0.5, 0.5])]

# The estimator, X, y, and the groups of a batch.
MODELS = {
    "rvr": (RVR(), X[:20], Y[:20], None),
    "rvr-two-targets": (
        RVR("matern", "ard"),
        COLUMNS,
        np.column_stack([Y, COLUMNS["a"] + Y]),
        None,
    ),
    "rvr-poly-float32": (RVR("poly", "scale", dtype="float32"), X + 1e6, Y, SITES),
    "rvr-precomputed": (RVR("precomputed"), rbf_kernel(X[:20]), Y[:20], None),
    "rvr-trend-outlier": (RVR(), X, Y + 5 * X["x"] + 50 * (Y.index == 7), None),
    "gpr": (GPR(), X, Y + 50 * (Y.index == 7), SITES),
    "gpr-columns": (GPR(), COLUMNS, Y, None),
    "ard": (ARDRegressor(), COLUMNS, Y + COLUMNS["c"], None),
    "ard-wide": (ARDRegressor(), COLUMNS[:3], Y[:3], None),
    "rvr-poisson": (
        RVR(likelihood="poisson", exposure="x"),
        COLUMNS.abs() + 1,
        (4 * Y**2).round(),
        None,
    ),
    "gpr-pooled": (GPR(), X, Y, SITES),
    "rvr-pooled": (RVR(), X, Y, SITES),
    "rvc": (RVC(gamma=1), X, Y > 0, None),
    "rvc-three-classes": (RVC(), X, LEVELS, SITES),
    "ppca": (PPCA("auto", standardize=True), TABLE, None, SITES),
    "imputer": (PPCAImputer((-1, None)), TABLE, None, SITES),
    "factors": (FactorAnalysis(1, "promax"), TABLE, None, None),
    "mixture": (MixturePPCA(2, 1), TABLE, None, None),
}
METHODS = (
    *("predict", "predict_interval", "predict_proba", "decision_function"),
    *("transform", "impute", "impute_interval", "score_samples"),
)


def answers(name, model):
    """Every attribute, and what every method says of the rows."""
    estimator, inputs, _, groups = MODELS[name]
    arguments, one = ((inputs,), model) if groups is None else ((inputs, groups), model["south"])
    said = {m: getattr(model, m)(*arguments) for m in METHODS if hasattr(estimator, m)}
    said |= {key: value for key, value in vars(one).items() if key[-1] == "_" and key[0] != "_"}
    arrays = {
        f"{name}.{key}.{at}": np.asarray(part)
        for key, value in said.items()
        for at, part in enumerate(value if isinstance(value, list) else [value])
    }
    return {key: x.astype(str) if x.dtype == object else x for key, x in arrays.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (folder := FOLDER / f"format-{FORMAT_VERSION}").mkdir(exist_ok=True)
    given = dict(np.load(folder / "answers.npz")) if any(folder.iterdir()) else {}
    for name, (estimator, inputs, y, groups) in MODELS.items():
        if (file := folder / f"{name}.npz").exists():
            continue
        if groups is None:
            model = estimator.fit(inputs, y)
        else:
            model = fit_many(estimator, inputs, y, groups, pool=name.endswith("pooled"))
        save(model, file)
        given |= answers(name, model)
    np.savez_compressed(folder / "answers.npz", **given)
