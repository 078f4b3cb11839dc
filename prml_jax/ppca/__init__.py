"""Probabilistic PCA (PRML 12.2) as pure functions, safe under jit, vmap and grad."""

from prml_jax.ppca import factors, mixture, predictive, variational
from prml_jax.ppca.bayesian import choose_rank, fit_rank
from prml_jax.ppca.data import Data, Params, Stats, init, prepare, standardize
from prml_jax.ppca.fitting import Fit, fit
from prml_jax.ppca.inference import (
    covariance,
    generate,
    impute,
    latent_posterior,
    log_density,
    sample,
)
from prml_jax.ppca.mixture import fit_mixture
from prml_jax.ppca.objectives import expected_log_likelihood, log_likelihood
from prml_jax.ppca.spectrum import closed_form
from prml_jax.ppca.updates import e_step, em_step, expand, m_step

__all__ = [
    "Data",
    "Fit",
    "Params",
    "Stats",
    "choose_rank",
    "closed_form",
    "covariance",
    "e_step",
    "em_step",
    "expand",
    "expected_log_likelihood",
    "factors",
    "fit",
    "fit_mixture",
    "fit_rank",
    "generate",
    "impute",
    "init",
    "latent_posterior",
    "log_density",
    "log_likelihood",
    "m_step",
    "mixture",
    "predictive",
    "prepare",
    "sample",
    "standardize",
    "variational",
]
