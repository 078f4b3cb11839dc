"""The peers, each as `fit(X, y)` and a way to read its model for the scorers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench.scorers import Factors, Mixture, Sparse, rbf


class Peer(NamedTuple):
    """`n_sets` bounds how many of a row's datasets it fits; its time is then scaled up."""

    name: str
    module: str
    fit: Callable
    read: Callable
    n_sets: int | None = None
    stacked: bool = False


def fastrvm(gamma, intercept=False, n_sets=None):
    def fit(X, y):
        import fastrvm

        return fastrvm.RVR(gamma=float(gamma), fit_intercept=intercept).fit(X, y)

    def read(model, X):
        # Its alpha_ lacks the fourth power of each kernel column's norm.
        norms = (rbf(X, X[model.relevance_], gamma) ** 2).sum(0)
        return Sparse(model.predict, model.relevance_, model.alpha_.ravel() * norms**2, model.beta_)

    return Peer("fastrvm", "fastrvm", fit, read, n_sets)


def fastrvm_search(gamma, n_sets):
    """Five-fold cross-validation over seven widths about `gamma`."""

    def fit(X, y):
        import fastrvm
        from sklearn.model_selection import GridSearchCV

        widths = {"gamma": (gamma * 2.0 ** np.arange(-3, 4)).tolist()}
        search = GridSearchCV(
            fastrvm.RVR(fit_intercept=True), widths, scoring="neg_mean_squared_error"
        )
        return search.fit(X, y)

    return Peer(
        "fastrvm, searching", "fastrvm", fit, lambda model, X: Sparse(model.predict), n_sets
    )


def fastrvm_classifier(gamma, n_sets=None):
    def fit(X, y):
        import fastrvm

        return fastrvm.RVC(gamma=float(gamma), fit_intercept=True).fit(X, y)

    return Peer("fastrvm", "fastrvm", fit, lambda model, X: Sparse(model.predict), n_sets)


def sklearn_rvm(gamma, n_sets):
    def fit(X, y):
        from sklearn_rvm import EMRVR

        model = EMRVR(gamma=gamma, bias_used=False)
        model.fit(X, y)  # which returns None
        return model

    def read(model, X):
        # It divides the whole kernel matrix by one constant.
        return Sparse(model.predict, model.relevance_, model.alpha_ * model._scale**2, model.beta_)

    return Peer("sklearn-rvm", "sklearn_rvm", fit, read, n_sets)


def sklearn_ard(n_sets):
    def fit(X, y):
        from sklearn.linear_model import ARDRegression

        return ARDRegression().fit(X, y)

    return Peer("scikit-learn", "sklearn", fit, lambda model, X: Sparse(model.predict), n_sets)


def pyppca(rank, n_sets=None):
    def fit(X, y):
        import pyppca

        return pyppca.ppca(X, rank, False)

    def read(model, X):
        axes, noise, mean, scores, _ = model
        return Factors(mean, axes * scores.std(0), noise)

    return Peer("pyppca", "pyppca", fit, read, n_sets)


def ppca_py(rank, n_sets):
    def fit(X, y):
        from ppca import PPCA

        return PPCA(rank, random_state=0).fit(X)

    def read(model, X):
        return Factors(np.ravel(model.mean_), model.components_.T, model.noise_variance_)

    return Peer("ppca-py", "ppca", fit, read, n_sets)


def _iterate_ppca_rs(model, dataset, tol, most_steps=np.inf):
    """ppca-rs has no stopping rule. This one is looser than ours, and looks every tenth step."""
    last, value, steps = -np.inf, model.llk(dataset), 0
    while value - last > 10 * tol and (steps := steps + 10) <= most_steps:
        for _ in range(10):
            model = model.iterate(dataset)
        last, value = value, model.llk(dataset)
    return model


def _read_ppca_rs(model, X=None):
    return Factors(np.ravel(model.mean), model.transform, model.isotropic_noise**2)


def ppca_rs(rank, n_sets):
    def fit(X, y):
        from ppca_rs import Dataset, PPCAModel

        dataset = Dataset(X)
        return _iterate_ppca_rs(PPCAModel.init(rank, dataset), dataset, 1e-3)

    return Peer("ppca-rs", "ppca_rs", fit, _read_ppca_rs, n_sets)


def ppca_rs_mixture(n_clusters, rank):
    def fit(X, y):
        from ppca_rs import Dataset, PPCAMix

        dataset = Dataset(X)
        # Convergence would take many minutes, so its time is a lower bound.
        return _iterate_ppca_rs(PPCAMix.init(n_clusters, rank, dataset), dataset, 1.0, 60)

    def read(model, X):
        return Mixture(np.exp(model.log_weights), [_read_ppca_rs(part) for part in model.models])

    return Peer("ppca-rs", "ppca_rs", fit, read)


def sklearn_pca(rank, solver="auto"):
    def fit(X, y):
        from sklearn.decomposition import PCA

        return PCA(rank, svd_solver=solver, random_state=0).fit(X)

    def read(model, X):
        # It divides by N − 1, and spreads the rest over the rank that the data can have.
        (N, D), variances = X.shape, model.explained_variance_ * (1 - 1 / len(X))
        noise = model.noise_variance_ * (1 - 1 / N) * (min(N, D) - rank) / (D - rank)
        return Factors(model.mean_, model.components_.T * np.sqrt(variances - noise), noise)

    return Peer("scikit-learn", "sklearn", fit, read)


def numpy_eigh(rank):
    def fit(X, y):
        mean = X.mean(1, keepdims=True)
        centred = X - mean
        values, vectors = np.linalg.eigh(centred.mT @ centred / X.shape[1])
        noise = values[:, :-rank].mean(1)
        W = vectors[..., -rank:] * np.sqrt(values[:, -rank:] - noise[:, None])[:, None]
        return list(zip(mean[:, 0], W, noise, strict=True))

    return Peer("NumPy eigh", "numpy", fit, lambda model, X: Factors(*model), stacked=True)


def sklearn_factors(rank, n_sets):
    def fit(X, y):
        from sklearn.decomposition import FactorAnalysis

        return FactorAnalysis(rank).fit(X)

    def read(model, X):
        return Factors(model.mean_, model.components_.T, model.noise_variance_)

    return Peer("scikit-learn", "sklearn", fit, read, n_sets)
