"""A fitted sparse model, and the rows and settings that it is fitted from."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.rvm.data import Params
from prml_jax.rvm.inference import Posterior
from prml_jax.rvm.kernels import Kernel


class Rows(NamedTuple):
    inputs: Float[Array, "N D"]
    targets: Float[Array, " N"]
    weights: Float[Array, " N"]


class Settings(NamedTuple):
    """Traced, so that changing one compiles nothing. A NaN noise variance is learned."""

    fit_intercept: ArrayLike
    noise_variance: ArrayLike
    tol: ArrayLike
    max_iter: ArrayLike


class Centres(NamedTuple):
    """Bases that are a kernel at each of `vectors`, with all points taken from `origin`."""

    kernel: Kernel
    origin: Float[Array, " padded_D"]
    vectors: Float[Array, "K padded_D"]

    def design(self, inputs: Float[Array, "N D"]) -> Float[Array, "N K"]:
        # Evaluated with the rows last, which is how the solver reads it.
        return self.kernel(self.vectors - self.origin, inputs - self.origin).T


class SparseModel(NamedTuple):
    """A fit over K slots. The kept bases come first, in order; the other slots have α = ∞.

    `basis` numbers the rows that `centres` holds or, without `centres`, the input's columns.
    """

    basis: Int[Array, " K"]
    alpha: Float[Array, " K"]
    posterior: Posterior
    n_rows: Float[Array, ""]
    target_variance: Float[Array, ""]
    centres: Centres | None = None
    moments: Posterior | None = None  # for a classifier, the Gaussian to predict with

    @property
    def params(self) -> Params:
        return Params(self.alpha, 1 / self.posterior.noise_variance)

    def design(self, inputs: Float[Array, "N D"]) -> Float[Array, "N K"]:
        return inputs[:, self.basis] if self.centres is None else self.centres.design(inputs)

    def carried_to(self, basis: Int[Array, " K"], n_bases: int) -> Params:
        """α for each of `n_bases` and β, with the slots moved to `basis`."""
        pruned = jnp.full(n_bases, jnp.inf, self.alpha.dtype)
        return self.params._replace(alpha=pruned.at[basis].min(self.alpha, mode="drop"))
