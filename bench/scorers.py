"""Dense NumPy objectives, by which both sides of a comparison are judged."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special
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
    """PRML (7.85), without an intercept. A peer's α that is not positive counts as pruned."""
    scaled = design[:, alpha > 0] * np.sqrt(beta / alpha[alpha > 0])
    U, lengths, _ = np.linalg.svd(scaled, full_matrices=False)
    along = U.T @ t
    misfit = ((t - U @ along) ** 2).sum() + (along**2 / (1 + lengths**2)).sum()
    return -0.5 * (len(t) * np.log(2 * np.pi / beta) + np.log1p(lengths**2).sum() + beta * misfit)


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
