"""Verdicts by autodiff on closed forms and fits, for any JAX objective."""

from prml_jax.check.constraints import Constraint, bounds, positive, positive_definite, simplex
from prml_jax.check.em import EMFailure, EMReport, check_em_step
from prml_jax.check.maximum import check_maxima, check_maximum
from prml_jax.check.report import LeafReport, Report, Reports

__all__ = [
    "Constraint",
    "EMFailure",
    "EMReport",
    "LeafReport",
    "Report",
    "Reports",
    "bounds",
    "check_em_step",
    "check_maxima",
    "check_maximum",
    "positive",
    "positive_definite",
    "simplex",
]
