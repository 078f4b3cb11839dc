"""`RVR`, `ARDRegressor` and `GPR`."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from prml_jax.data.parameters import FLAG, POSITIVE, Rule, one_of
from prml_jax.estimators.base import Estimator
from prml_jax.estimators.sparse import KERNEL_RULES, SPARSE_RULES, SparseEstimator, kernel_design
from prml_jax.families.counts import Counts
from prml_jax.families.designs import Columns
from prml_jax.families.jobs import Outcome
from prml_jax.families.process import ProcessFamily, discounted
from prml_jax.families.regression import Regression
from prml_jax.families.sparse import Sparse
from prml_jax.gp import Options, Process
from prml_jax.rvm.likelihoods.gaussian import GAUSSIAN
from prml_jax.rvm.likelihoods.poisson import POISSON
from prml_jax.rvm.solver import Solver

NOISE_RULE = {"noise_variance": POSITIVE | one_of(None)}
TWIN_RULES = {"trend": one_of("auto") | FLAG, "likelihood": one_of("auto", "gaussian", "student")}
COUNT_RULES = {
    "likelihood": one_of("auto", "gaussian", "student", "poisson"),
    "exposure": Rule("a column's name or number", lambda x: isinstance(x, str | Integral))
    | one_of(None),
}
Trend = Literal["auto"] | bool
Noise = Literal["auto", "gaussian", "student"]


def _fixed_noise(model: Any) -> float:
    return np.nan if model.noise_variance is None else float(model.noise_variance)


def _options(model: Any) -> Options:
    trend = np.nan if isinstance(model.trend, str) else float(model.trend)
    student = {"auto": np.nan, "gaussian": 0.0, "student": 1.0, "poisson": 0.0}[model.likelihood]
    return Options(trend, student, _fixed_noise(model))


def _noise_attributes(process: Process | None, outcome: Outcome) -> dict[str, Any]:
    if process is None:
        return {
            "likelihood_": "gaussian",
            "outliers_": np.zeros(0, np.intp),
            "outlier_weights_": np.zeros(0),
        }
    rows = np.flatnonzero(discounted(process, outcome.training))
    return {
        "likelihood_": "gaussian" if np.isinf(process.student) else "student",
        "outliers_": rows,
        "outlier_weights_": np.asarray(process.precisions[rows], float),
    }


class Regressor(MultiOutputMixin, RegressorMixin, Estimator):
    """The methods that the three share."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Each column of a 2-D y gets its own model. Weights count rows."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean, and its deviation if asked.

        An RVM's are (7.90)-(7.91), unless it fits counts or is pooled.
        """
        return self._apply("predict", X, return_std)

    def predict_interval(self, X: Any, coverage: Any = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds for new targets. A list of coverages gives them along a last axis.

        Unlike (7.91), these allow for the noise being an estimate, and widen away from the data.
        """
        return self._apply("predict_interval", X, coverage)

    def sample_y(
        self, X: Any, n_samples: int = 1, random_state: Any = None, *, noise: bool = True
    ) -> np.ndarray:
        """Joint draws from the posterior predictive, along the last axis.

        Without `noise`, each draw is a curve through X.
        """
        return self._apply("sample_y", X, n_samples, random_state, noise)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, averaged over the targets."""
        return float(self._scores(self._query(X), y, sample_weight)[0])


@dataclass(eq=False, repr=False)
class RVR(Regressor, SparseEstimator):
    """Relevance vector regression (PRML 7.2.1).

    Args:
        kernel: "rbf", "laplacian", "matern", "linear", "poly", "precomputed", or a function that
            takes two tables and returns the kernel between their rows.
        gamma: a number or one for each column, in the data's units; "scale", 1/(D var) for each
            column; "evidence", from a `GPR` fitted to the same rows; or "ard", the same with a
            width for each column whether or not the evidence supports that.
        fit_intercept: add a constant with a flat prior.
        solver: "sequential", "mackay" or "em".
        trend: whether a line along each column may enter beside the kernels.
        likelihood: "gaussian", or "student" to discount outliers. For both of these, "auto" is
            chosen along with the width. With a given width it means the book's model. "poisson" is
            for counts, and the model is then of their rate's logarithm.
        exposure: for counts, the name or number of the column of X that holds each row's exposure.
        degree, coef0: of the polynomial kernel.
        nu: the order of the Matérn kernel: 0.5, 1.5 or 2.5.
        noise_variance: fix 1/β at this. None learns it.
        max_candidates: the most rows that are tried as relevance vectors. None means all of up to
            8,192 rows, and then as many as keep the design matrix to half a GiB.
        tol: the nats that may be left to gain. The sequential solver goes on to steps of a
            ten-thousandth of this, since it can be crossing a plateau.
        max_iter: the most rounds of the solver.
        warm_start: start from the last fit's vectors and noise.
        device: a JAX device or a name such as "gpu:1". None chooses by the size of the job.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        relevance_: the numbers of the rows that were kept, and `relevance_vectors_` those rows.
        alpha_, beta_: the precision of each kept weight, and of the noise.
        dual_coef_, intercept_: the posterior mean, (7.82).
        covariance_: the posterior covariance, (7.83), with the intercept last if there is one.
        gamma_: a number, or one for each column where the columns' widths can differ.
        trend_: the slope along each column, which is zero where there is no trend.
        coef_: for the linear kernel, the slope along each column, in the data's units.
        likelihood_, outliers_, outlier_weights_: as in `GPR`.
        dispersion_: for counts, κ in the variance μ + κμ². They have no `beta_`.
        log_evidence_: (7.85) with all constants, and with any outliers at their weights.
        n_iter_, converged_, status_: how the fit went.

    With several targets, each attribute has one entry for each, bar `converged_` and `status_`.
    """

    _rules = SPARSE_RULES | NOISE_RULE | KERNEL_RULES | TWIN_RULES | COUNT_RULES

    kernel: str | Callable = "rbf"
    gamma: Any = "evidence"
    fit_intercept: bool = True
    solver: Solver = "sequential"
    _: KW_ONLY
    trend: Trend = "auto"
    likelihood: Noise | Literal["poisson"] = "auto"
    exposure: int | str | None = None
    degree: int = 3
    coef0: float = 1.0
    nu: float = 1.5
    noise_variance: float | None = None
    max_candidates: int | None = None

    def _make_family(self) -> Sparse:
        design = kernel_design(self, _options(self))
        if self.exposure is not None and (
            self.likelihood != "poisson" or self.kernel == "precomputed"
        ):
            raise ValueError('exposure needs likelihood="poisson", and X that is no kernel matrix')
        if self.likelihood == "poisson":
            if self.noise_variance is not None:
                raise ValueError('likelihood="poisson" has no noise_variance to fix')
            return Counts(POISSON, design, self.solver, self._settings(1.0), self.exposure)
        return Regression(GAUSSIAN, design, self.solver, self._settings(_fixed_noise(self)))

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        attributes = super()._attributes(outcome) | _noise_attributes(outcome.model.twin, outcome)
        if outcome.dispersion is not None:
            attributes |= {"likelihood_": "poisson", "dispersion_": float(outcome.dispersion)}
        return attributes


@dataclass(eq=False, repr=False)
class ARDRegressor(Regressor, SparseEstimator):
    """Linear regression that keeps only the columns for which there is evidence (PRML 7.2).

    This is the RVM with the columns of X as its bases. It has no kernel, and its noise is Gaussian.

    Args:
        fit_intercept, solver, noise_variance: as in `RVR`.
        tol, max_iter, warm_start, device, dtype: as in `RVR`.

    Attributes:
        coef_, coef_std_: each column's posterior mean and deviation; zero if it was pruned.
        relevance_: the numbers of the columns that were kept.
        alpha_, dual_coef_, covariance_: as in `RVR`, for the kept columns.
        beta_, intercept_, log_evidence_, n_iter_, converged_, status_: as in `RVR`.
    """

    _rules = SPARSE_RULES | NOISE_RULE

    fit_intercept: bool = True
    solver: Solver = "sequential"
    _: KW_ONLY
    noise_variance: float | None = None

    def _make_family(self) -> Regression:
        return Regression(GAUSSIAN, Columns(), self.solver, self._settings(_fixed_noise(self)))

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        attributes = super()._attributes(outcome)
        kept = attributes["relevance_"]
        coef, deviation = np.zeros((2, self._schema.n_features))
        coef[kept] = attributes["dual_coef_"]
        deviation[kept] = np.sqrt(np.diagonal(attributes["covariance_"])[: len(kept)])
        return attributes | {"coef_": coef, "coef_std_": deviation}


@dataclass(eq=False, repr=False, kw_only=True)
class GPR(Regressor):
    """Gaussian process regression (PRML 6.4), averaged over kernel, width, noise and trend.

    Args:
        trend: whether there is a line along each column beside the kernel. "auto" averages both.
        likelihood: "gaussian", or "student" to discount outliers. "auto" takes Student's t only if
            that explains the residuals much better.
        noise_variance: fix the noise at this. None learns it.
        device: a JAX device or a name such as "gpu:1". None chooses by the size of the job.
        dtype: None means float64, or float32 on a TPU.

    Attributes:
        gamma_: the typical inverse squared width: a number, or one for each of several columns.
        noise_variance_: under Student's t, the square of its scale.
        trend_probability_: the posterior probability of a trend.
        likelihood_: "gaussian" or "student".
        outliers_, outlier_weights_: the numbers of the rows that were discounted to under a third,
            and the weight that each kept.
        log_evidence_: of the independent readings; under Student's t, a lower bound.
        n_iter_, converged_, status_: how the fit went.

    With several targets, each attribute has one entry for each, bar `converged_` and `status_`.
    """

    _rules = NOISE_RULE | TWIN_RULES

    trend: Trend = "auto"
    likelihood: Noise = "auto"
    noise_variance: float | None = None

    def _make_family(self) -> ProcessFamily:
        return ProcessFamily(_options(self))

    def _attributes(self, outcome: Outcome) -> dict[str, Any]:
        process, D = outcome.model, self._schema.n_features
        return {
            "gamma_": float(process.gamma[0]) if D == 1 else process.gamma[:D].astype(float),
            "noise_variance_": float(process.noise_variance),
            "trend_probability_": float(process.trend_probability),
            **_noise_attributes(process, outcome),
        }
