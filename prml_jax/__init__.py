"""Probabilistic PCA and the relevance vector machine, batched and checked by autodiff."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prml_jax import gaussian, ppca, rvm
    from prml_jax.check import check_em_step, check_maxima, check_maximum
    from prml_jax.estimators.ard import ARDRegressor
    from prml_jax.estimators.certify import check_fit
    from prml_jax.estimators.factor_analysis import FactorAnalysis
    from prml_jax.estimators.fits import Fits
    from prml_jax.estimators.mixture import MixturePPCA
    from prml_jax.estimators.outcomes import NoiseWarning
    from prml_jax.estimators.ppca import PPCA
    from prml_jax.estimators.rank import cross_validate_rank
    from prml_jax.estimators.rvc import RVC
    from prml_jax.estimators.rvr import RVR
    from prml_jax.many import fit_many
    from prml_jax.storage import load, save

__all__ = [
    "PPCA",
    "RVC",
    "RVR",
    "ARDRegressor",
    "FactorAnalysis",
    "Fits",
    "MixturePPCA",
    "NoiseWarning",
    "check_em_step",
    "check_fit",
    "check_maxima",
    "check_maximum",
    "cross_validate_rank",
    "fit_many",
    "gaussian",
    "load",
    "ppca",
    "rvm",
    "save",
]

# Names load on first use: the functional core then needs no scikit-learn, and --help no JAX.
_HOMES = {
    "ARDRegressor": "estimators.ard",
    "Fits": "estimators.fits",
    "NoiseWarning": "estimators.outcomes",
    "PPCA": "estimators.ppca",
    "RVR": "estimators.rvr",
    "check_em_step": "check",
    "check_maxima": "check",
    "check_maximum": "check",
    "fit_many": "many",
    "RVC": "estimators.rvc",
    "FactorAnalysis": "estimators.factor_analysis",
    "MixturePPCA": "estimators.mixture",
    "cross_validate_rank": "estimators.rank",
    "check_fit": "estimators.certify",
    "save": "storage",
    "load": "storage",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
