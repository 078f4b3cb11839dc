"""Random tables of one shape, and Gaussian mixtures with gaps in dense NumPy."""

import chex
import numpy as np
from scipy import special, stats

N, D = 100, 6


def close(actual, expected, tolerance=1e-8):
    scale = np.abs(expected).max()
    chex.assert_trees_all_close(actual, expected, rtol=0, atol=tolerance * scale)


def low_rank(rng, rank=2, noise=0.5, shape=(N, D)):
    W = 3 * np.linalg.qr(rng.normal(size=(shape[1], shape[1])))[0][:, :rank]
    return rng.normal(size=(shape[0], rank)) @ W.T + noise * rng.normal(size=shape)


def clustered(rng, sizes=(60, 40), distance=6):
    parts = [low_rank(rng, shape=(size, D)) + distance * rng.normal(size=D) for size in sizes]
    return np.vstack(parts), np.repeat(np.arange(len(sizes)), sizes)


def with_gaps(rng, X, share=0.1):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def conditioned(model, X):
    """Log densities, responsibilities, and the mean and deviation of every cell."""
    weights = getattr(model, "weights_", [1.0])
    means, covariances = model.mean_.reshape(-1, D), model.get_covariance().reshape(-1, D, D)
    joint, first, second = np.empty((len(X), len(weights))), [], []
    for n, x in enumerate(X):
        seen = ~np.isnan(x)
        for k, (mean, C) in enumerate(zip(means, covariances, strict=True)):
            inner = C[np.ix_(seen, seen)]
            density = stats.multivariate_normal.logpdf(x[seen], mean[seen], inner)
            joint[n, k] = np.log(weights[k]) + density
            gain = np.linalg.solve(inner, C[seen]).T
            first.append(mean + gain @ (x - mean)[seen])
            second.append(np.diag(C - gain @ C[seen]) + first[-1] ** 2)
    shares = special.softmax(joint, 1)
    mean, square = (
        np.einsum("nk,nkd->nd", shares, np.reshape(moments, (len(X), -1, D)))
        for moments in (first, second)
    )
    deviation = np.sqrt(np.where(np.isnan(X), square - mean**2, 0))
    return special.logsumexp(joint, 1), shares, mean, deviation


def assert_near_the_conditional(answer, mean, deviation):
    """Fills allow for the parameters being estimates, and so differ a little from (2.81)-(2.82)."""
    (filled, own), gaps = answer, deviation > 0
    assert np.sqrt(np.mean(((filled - mean)[gaps] / deviation[gaps]) ** 2)) < 0.25
    assert 1 < np.median(own[gaps] / deviation[gaps]) < 1.3
    np.testing.assert_array_equal(own > 0, gaps)
