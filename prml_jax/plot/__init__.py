"""Pictures of fits and checks. Each function draws on the axes it is given, or on new ones."""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ImportError("pictures need matplotlib: in a clone, pip install '.[plot]'")

from prml_jax.plot.batches import groups, population
from prml_jax.plot.components import explained_variance, latent, loadings
from prml_jax.plot.control import control_chart
from prml_jax.plot.curves import fit
from prml_jax.plot.objectives import convergence, objective_slice

__all__ = [
    "control_chart",
    "convergence",
    "explained_variance",
    "fit",
    "groups",
    "latent",
    "loadings",
    "objective_slice",
    "population",
]
