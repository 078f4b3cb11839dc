"""Float32 beside float64 on each row, both scored in float64: `python -m bench.precision`."""

import sys
import warnings

import numpy as np

import prml_jax
from bench import rows, scorers
from bench.rows import ROWS
from bench.tables import print_header, print_row
from bench.timing import read_ours

MOST_SETS = 100
LARGEST_LOSS = 0.005
SKIPPED = ("one-small", "rvm-larger")  # the same problems as rvm-batch and rvm-large


def _laplace_evidence(design, t, model):
    """PRML (7.114), with a flat prior on the intercept."""
    alpha, w = np.append(model.alpha_, 0), np.append(model.dual_coef_, model.intercept_)
    design = np.column_stack([design, np.ones(len(t))])
    a = design @ w
    hessian = np.diag(alpha) + design.T / (2 + 2 * np.cosh(a)) @ design
    fit = t @ a - np.logaddexp(0, a).sum() - alpha @ w**2 / 2
    return fit + (np.log(model.alpha_).sum() - np.linalg.slogdet(hessian)[1]) / 2


def objective(model, one):
    if hasattr(model, "loadings_"):
        return rows.LIKELIHOOD.score(read_ours(model), one)
    design, t = one.X[:, model.relevance_ % one.X.shape[1]], one.y
    if hasattr(model, "gamma_"):
        design = scorers.rbf(one.X, one.X[model.relevance_], model.gamma_)
    if hasattr(model, "classes_"):
        return _laplace_evidence(design, t, model) / len(t)
    if model.fit_intercept:
        contrasts = np.linalg.svd(np.ones((1, len(t))))[2][1:]
        design, t = contrasts @ design, contrasts @ t
    return scorers.log_evidence(design, t, model.alpha_, model.beta_) / len(one.y)


def measure(row, work):
    estimator = getattr(prml_jax, row.estimator)(**row.settings)
    scores = []
    for dtype in ("float64", "float32"):
        fits = prml_jax.fit_many(estimator, work.X, work.y, dtype=dtype, progress=False)
        scores.append([objective(fits[at], work.part(at)) for at in range(len(work.X))])
    return np.subtract(*scores), np.mean([model.converged_ for model in fits.values()])


if __name__ == "__main__":
    warnings.simplefilter("ignore", prml_jax.NoiseWarning)
    print_header("row", "fits", "converged", "mean loss, nats a row", "largest")
    missed = []
    for name in sys.argv[1:] or [name for name in ROWS if name not in SKIPPED]:
        n_sets = 4 if name == "rvm-large" else min(ROWS[name].n_sets, MOST_SETS)
        losses, converged = measure(
            ROWS[name], ROWS[name].make(np.random.default_rng(0), n_sets, 1)
        )
        print_row(name, n_sets, f"{converged:.0%}", f"{losses.mean():.1g}", f"{losses.max():.1g}")
        missed += [name] * bool(losses.mean() > LARGEST_LOSS or converged < 1)
    sys.exit(f"float32 falls short on {', '.join(missed)}" if missed else 0)
