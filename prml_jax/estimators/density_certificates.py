"""How factor analyses and mixtures are put to `check_maxima`."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from prml_jax.check import fitted, positive, simplex
from prml_jax.estimators.certificates import PPCA_CERTIFICATE
from prml_jax.ppca import Data, Params, objectives
from prml_jax.ppca.mixture import Mixture
from prml_jax.ppca.mixture_tables import ScaledMixture
from prml_jax.ppca.tables import ScaledModel

Context = tuple[Data, Array]


def _in_use(params: Params, columns: Array) -> Params:
    return params._replace(loadings=params.loadings * columns)


def _factor_problem(model: ScaledModel, X: Array, weights: Array) -> tuple[Params, Context]:
    params, context = fitted.ppca_problem(model, X, weights)
    return params._replace(noise_variance=jnp.ones_like(params.mean)), context


def _factor_objective(params: Params, context: Context) -> Float[Array, ""]:
    return objectives.factor_log_likelihood(_in_use(params, context[1]), context[0])


def _mixture_problem(model: ScaledMixture, X: Array, weights: Array) -> tuple[Mixture, Context]:
    first = model._replace(params=model.params._replace(loadings=model.params.loadings[0]))
    return model.mixture, fitted.ppca_problem(first, X, weights)[1]  # type: ignore[arg-type]


def _mixture_objective(mixture: Mixture, context: Context) -> Float[Array, ""]:
    clusters = _in_use(mixture.clusters, context[1])
    return objectives.mixture_log_likelihood(mixture.weights, clusters, context[0])


FACTOR_CERTIFICATE = PPCA_CERTIFICATE._replace(restate=_factor_problem, objective=_factor_objective)
MIXTURE_CERTIFICATE = PPCA_CERTIFICATE._replace(
    restate=_mixture_problem,
    objective=_mixture_objective,
    constraints=Mixture._make([simplex, Params._make([None, None, positive])]),
)
