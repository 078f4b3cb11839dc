"""Gaussian process regression (PRML 6.4) as pure functions, averaged over its hyperparameters."""

from prml_jax.gp import pooling
from prml_jax.gp.fitting import Options, fit
from prml_jax.gp.model import Dataset, Process
from prml_jax.gp.population import Population
from prml_jax.gp.prediction import covariance, predict

__all__ = ["Dataset", "Options", "Population", "Process", "covariance", "fit", "pooling", "predict"]
