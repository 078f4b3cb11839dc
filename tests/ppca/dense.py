"""Random PPCA problems, and the model in dense NumPy and SciPy."""

import numpy as np
from scipy.stats import multivariate_normal

from prml_jax.ppca import Params

N, D, M = 40, 5, 2


def table(seed, missing=0.0, noise=0.4):
    random = np.random.default_rng(seed)
    W = np.linalg.qr(random.normal(size=(D, M)))[0] * [4, 2]
    X = random.normal(size=(N, M)) @ W.T + 3 * random.normal(size=D)
    X += noise * random.normal(size=(N, D))
    return np.where(random.random((N, D)) < missing, np.nan, X)


def parameters(seed):
    random = np.random.default_rng([seed, 1])
    return Params(random.normal(size=D), random.normal(size=(D, M)), random.uniform(0.2, 2))


def covariance(params):
    return params.loadings @ params.loadings.T + params.noise_variance * np.eye(D)


def log_densities(params, X):
    C = covariance(params)
    return np.array(
        [
            multivariate_normal.logpdf(x[o], params.mean[o], C[np.ix_(o, o)]) if o.any() else 0
            for x, o in zip(X, ~np.isnan(X), strict=True)
        ]
    )


def conditional(params, x):
    """The mean and covariance of (z, x) given the observed entries of x, by (2.81)-(2.82)."""
    W = params.loadings
    mean = np.r_[np.zeros(M), params.mean]
    joint = np.block([[np.eye(M), W.T], [W, covariance(params)]])
    seen = M + np.flatnonzero(~np.isnan(x))
    gain = np.linalg.solve(joint[np.ix_(seen, seen)], joint[seen]).T
    return mean + gain @ (x[seen - M] - mean[seen]), joint - gain @ joint[seen]
