"""Random RVM problems, and the model in dense NumPy and SciPy."""

import numpy as np
from scipy.linalg import null_space
from scipy.stats import multivariate_normal

from prml_jax.rvm import Params

N, M = 32, 12


def problem(seed, noise=0.3):
    """Correlated bases on unequal scales, a third of them relevant."""
    random = np.random.default_rng(seed)
    design = random.normal(size=(N, M)) + random.normal(size=(N, 1))
    targets = design[:, ::3] @ random.uniform(0.5, 2, M // 3) + noise * random.normal(size=N)
    return design * random.uniform(0.2, 5, M), targets


def sinc(seed):
    """Overlapping kernels, whose evidence has many local maxima."""
    random = np.random.default_rng(seed)
    x = random.uniform(-8, 8, (N, 1))
    targets = np.sinc(x[:, 0] / np.pi) + 0.1 * random.normal(size=N)
    return np.exp(-((x - np.linspace(-8, 8, M)) ** 2) / 9), targets


def parameters(seed):
    """Far from any optimum, and with two bases pruned."""
    random = np.random.default_rng([seed, 1])
    alpha = np.exp(random.normal(size=M))
    alpha[random.choice(M, 2, replace=False)] = np.inf
    return Params(alpha, random.uniform(1, 5))


def contrasts(design, targets):
    """The problem in N − 1 orthonormal directions that a constant does not touch."""
    basis = null_space(np.ones((1, len(targets))))
    return basis.T @ design, basis.T @ targets


def covariance(params, design):
    return np.eye(len(design)) / params.beta + (design / params.alpha) @ design.T


def log_evidence(params, design, targets):
    return multivariate_normal.logpdf(targets, cov=covariance(params, design))


def slopes(params, design, targets):
    """Of the log evidence in each ln(1/α) and in ln(1/β), and Q²/S of (7.102)-(7.103)."""
    inverse = np.linalg.inv(covariance(params, design))
    S, Q = (design * (inverse @ design)).sum(0), targets @ inverse @ design
    in_noise = ((inverse @ targets) ** 2).sum() - np.trace(inverse)
    return (Q**2 - S) / params.alpha / 2, in_noise / params.beta / 2, Q**2 / S
