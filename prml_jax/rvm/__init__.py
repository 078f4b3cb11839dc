"""The relevance vector machine (PRML 7.2) as pure functions, safe under jit, vmap and grad."""

from prml_jax.rvm.data import Data, Params, Rows, init, prepare
from prml_jax.rvm.fitting import Classifier, Fit, fit, fit_classifier
from prml_jax.rvm.inference import Posterior, posterior, predictive
from prml_jax.rvm.kernels import Kernel
from prml_jax.rvm.likelihoods.bernoulli import laplace_posterior, linearise, log_odds
from prml_jax.rvm.objectives import (
    expected_log_likelihood,
    log_evidence,
    log_evidence_of_variances,
    log_posterior,
)
from prml_jax.rvm.solver.evidence import sequential_step
from prml_jax.rvm.updates import best_prior_variance, e_step, em_step, m_step, mackay_step

__all__ = [
    "Classifier",
    "Data",
    "Fit",
    "Kernel",
    "Params",
    "Posterior",
    "Rows",
    "best_prior_variance",
    "e_step",
    "em_step",
    "expected_log_likelihood",
    "fit",
    "fit_classifier",
    "init",
    "laplace_posterior",
    "linearise",
    "log_evidence",
    "log_evidence_of_variances",
    "log_odds",
    "log_posterior",
    "m_step",
    "mackay_step",
    "posterior",
    "predictive",
    "prepare",
    "sequential_step",
]
