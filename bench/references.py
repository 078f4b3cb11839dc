"""Two Gaussian processes to judge ours by. Each gives a mean and 95% bounds at new points."""

import itertools
import warnings

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

RATIOS = np.logspace(-2, 6, 17)[:, None]
SHAPES = (lambda r2: np.exp(-r2), lambda r2: (1 + np.sqrt(6 * r2)) * np.exp(-np.sqrt(6 * r2)))


def _standardised(X, new):
    scale = X.std(0) * X.shape[1] ** 0.5
    return ((points - X.mean(0)) / np.where(scale > 0, scale, 1) for points in (X, new))


def scikit_learn(X, y, new):
    """The rbf kernel plus noise, at the maximum of its evidence."""
    X, new = _standardised(X, new)
    model = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel(), normalize_y=True)
    with warnings.catch_warnings(action="ignore"):
        mean, deviation = model.fit(X, y).predict(new, return_std=True)
    return mean, mean - 1.96 * deviation, mean + 1.96 * deviation


def dense(X, y, new):
    """Summed in NumPy over 1,088 choices of rbf or Matérn 3/2, width, noise and trend."""
    X, new = _standardised(X, new)
    N, points = len(y), np.concatenate([X, new])
    squared = ((points[:, None] - X) ** 2).sum(2)
    parts = []
    for shape, exponent, trend in itertools.product(SHAPES, range(-4, 12), (0, 1)):
        K = shape(2.0**exponent * squared) + trend * points @ X.T
        own = 1 + trend * (new**2).sum(1) - 2 * K[N:].mean(1) + K[:N].mean()
        # Centring on the training rows integrates the intercept out.
        K = K - K[:N].mean(0) - K.mean(1, keepdims=True) + K[:N].mean()
        values, vectors = np.linalg.eigh(K[:N])
        t, k, inflation = (y - y.mean()) @ vectors, K[N:] @ vectors, 1 + RATIOS * values.clip(0)
        noise = (t**2 / inflation).sum(1, keepdims=True) / (N - 1)
        evidence = -((N - 1) * np.log(noise[:, 0]) + np.log(inflation).sum(1)) / 2
        variance = 1 + 1 / N + RATIOS * (own - RATIOS / inflation @ k.T**2)
        parts.append((evidence, y.mean() + RATIOS * t / inflation @ k.T, noise * variance.clip(1)))
    evidence, means, variances = map(np.concatenate, zip(*parts, strict=True))
    shares, rng = np.exp(evidence - evidence.max()), np.random.default_rng(0)
    drawn = rng.choice(len(shares), 4000, p=shares / shares.sum())
    draws = means[drawn] + np.sqrt(variances[drawn]) * rng.standard_t(N - 1, (4000, 1))
    return shares @ means / shares.sum(), *np.quantile(draws, [0.025, 0.975], axis=0)
