"""`RVC`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from prml_jax.batch.results import Results
from prml_jax.data import classes
from prml_jax.data.datasets import Schema
from prml_jax.estimators.sparse import KERNEL_RULES, SPARSE_RULES, SparseEstimator, kernel_design
from prml_jax.families.classification import Classification, classes_present, modelled
from prml_jax.gp import Options
from prml_jax.rvm.likelihoods.bernoulli import BERNOULLI
from prml_jax.rvm.solver import Solver


@dataclass(eq=False, repr=False)
class RVC(ClassifierMixin, SparseEstimator):
    """Relevance vector classification (PRML 7.2.3).

    Each round finds the weights' mode, and then updates α as if for the regression (7.117)-(7.119)
    at that mode.

    Args:
        kernel, degree, coef0, nu, max_candidates: as in `RVR`.
        gamma: as in `RVR`, but "evidence" gives all the standardised columns one width.
        fit_intercept, solver, tol, max_iter, warm_start, device, dtype: as in `RVR`.

    Attributes:
        classes_: the labels, sorted.
        relevance_, relevance_vectors_, alpha_, gamma_: as in `RVR`.
        dual_coef_, intercept_: the posterior mode, (7.112). Positive favours the second class.
        covariance_: the Laplace covariance, (7.113), with the intercept last if there is one.
        log_evidence_: (7.114).
        n_iter_, converged_, status_: how the fit went.

    With more than two classes, each is fitted against the rest, and each attribute has one entry
    for each class, bar `converged_` and `status_`.
    """

    _rules = SPARSE_RULES | KERNEL_RULES

    kernel: str | Callable = "rbf"
    gamma: Any = "evidence"
    fit_intercept: bool = True
    solver: Solver = "sequential"
    _: KW_ONLY
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5
    max_candidates: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn a model for each class against the rest, or one for two. Weights count rows."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        return self._apply("predict", X, False)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, moderated by the weights' variance, (4.155)."""
        return self._apply("predict_proba", X)

    def decision_function(self, X: Any) -> np.ndarray:
        """The log odds that go with `predict_proba`: of each class or, of two, the second."""
        return self._apply("decision_function", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        return float(self._scores(self._query(X), y, sample_weight)[0])

    def _make_family(self) -> Classification:
        return Classification(
            BERNOULLI,
            kernel_design(self, Options(trend=0.0, student=0.0, own_widths=0.0)),
            self.solver,
            self._settings(1.0),
        )

    def _remember(self, schema: Schema) -> None:
        super()._remember(schema)
        self.classes_ = classes.as_array(schema.classes or [])

    def _adopt(self, results: Results, schema: Schema) -> Self:
        """One dataset of a batch keeps only its own classes."""
        if (
            schema.target_shape
            and not (present := classes_present(results, schema.n_targets)[0]).all()
        ):
            results = results.subset(np.flatnonzero(modelled(present)))
            own = [label for label, has in zip(schema.classes or [], present, strict=True) if has]
            schema = schema._replace(target_shape=(len(own),) if len(own) > 2 else (), classes=own)
        return super()._adopt(results, schema)
