"""Dense NumPy objectives, by which both sides of a comparison are judged."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.spatial import distance


class Sparse(NamedTuple):
    predict: Callable
    relevance: Any = None
    alpha: Any = None
    beta: Any = None


class Factors(NamedTuple):
    mean: np.ndarray
    loadings: np.ndarray
    noise: Any


class Mixture(NamedTuple):
    weights: np.ndarray
    clusters: list[Factors]


def rbf(X, Y, gamma):
    return np.exp(-gamma * distance.cdist(X, Y, "sqeuclidean"))


def log_evidence(design, t, alpha, beta):
    """PRML (7.85), without an intercept."""
    factor = np.linalg.cholesky(np.eye(len(t)) / beta + design / alpha @ design.T)
    whitened = linalg.solve_triangular(factor, t, lower=True)
    return -0.5 * (len(t) * np.log(2 * np.pi) + whitened @ whitened) - np.log(np.diag(factor)).sum()


def log_densities(X, mean, W, noise):
    """ln N(x | mean, WWᵀ + diag(noise)) of each row's observed entries."""
    observed = ~np.isnan(X)
    x = np.where(observed, X - mean, 0) / np.sqrt(noise)
    W = W / np.sqrt(noise * np.ones(len(W)))[:, None]
    outer = (W[:, :, None] * W[:, None]).reshape(len(W), -1)
    M = (observed @ outer).reshape(len(X), W.shape[1], -1) + np.eye(W.shape[1])
    projected = x @ W
    explained = (projected * np.linalg.solve(M, projected[..., None])[..., 0]).sum(1)
    constant = observed @ (np.log(2 * np.pi * noise) * np.ones(len(W)))
    return -0.5 * (constant + np.linalg.slogdet(M)[1] + (x**2).sum(1) - explained)


def log_likelihood(X, model):
    if isinstance(model, Factors):
        return log_densities(X, *model).sum()
    each = np.array([log_densities(X, *cluster) for cluster in model.clusters])
    return special.logsumexp(each.T + np.log(model.weights), axis=1).sum()
