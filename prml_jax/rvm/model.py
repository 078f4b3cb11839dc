"""A fitted sparse model, what it is fitted from, and its predictions."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.gp.model import Process
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Params
from prml_jax.rvm.inference import Posterior, predictive
from prml_jax.rvm.kernels import Kernel


class Settings(NamedTuple):
    """Traced, so that changing one compiles nothing. A NaN noise variance is learned.

    Under another likelihood than the Gaussian, the noise variance divides its logarithm.
    """

    fit_intercept: ArrayLike
    noise_variance: ArrayLike
    tol: ArrayLike
    max_iter: ArrayLike
    basis_cost: ArrayLike | None = None  # for Gaussian noise: the nats that a kept basis must repay
    unfinished: ArrayLike = 0.0  # under vmap: the share of the fits that may be left running


class Centres(NamedTuple):
    """Bases that are a kernel at each of `vectors`, with all points taken from `origin`.

    Where a row of `slopes` is not zero, that basis is instead the line slopesᵀ(x − vector).
    """

    kernel: Kernel
    origin: Float[Array, " padded_D"]
    vectors: Float[Array, "K padded_D"]
    slopes: Float[Array, "K padded_D"] | None = None

    @on_any_device
    def design(self, inputs: Float[Array, "N D"]) -> Float[Array, "N K"]:
        # Evaluated with the rows last, which is how the solver reads it.
        bases = self.kernel(self.vectors - self.origin, inputs - self.origin)
        if self.slopes is not None:
            lines = self.slopes @ inputs.T - (self.slopes * self.vectors).sum(1, keepdims=True)
            bases = jnp.where(self.slopes.any(1, keepdims=True), lines, bases)
        return bases.T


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
    twin: Process | None = None  # the Gaussian process that chose the kernel's width
    basis_cost: Float[Array, ""] | None = None  # as in `Settings`

    @property
    def params(self) -> Params:
        return Params(self.alpha, 1 / self.posterior.noise_variance)

    def design(self, inputs: Float[Array, "N D"]) -> Float[Array, "N K"]:
        return inputs[:, self.basis] if self.centres is None else self.centres.design(inputs)

    def carried_to(self, basis: Int[Array, " K"], n_bases: int) -> Params:
        """α for each of `n_bases` and β, with the slots moved to `basis`."""
        pruned = jnp.full(n_bases, jnp.inf, self.alpha.dtype)
        return self.params._replace(alpha=pruned.at[basis].min(self.alpha, mode="drop"))


def predict(model: SparseModel, inputs: Float[Array, "Q D"]) -> tuple[Array, Array]:
    """The mean (7.90) and the root of the variance (7.91)."""
    mean, variance = predictive(model.posterior, model.design(inputs))
    return mean, jnp.sqrt(variance)


@on_any_device
def curves(
    model: SparseModel, inputs: Float[Array, "Q D"], normals: Float[Array, "K+1 S"]
) -> tuple[Float[Array, "Q S"]]:
    """Noise-free functions, with weights drawn from (7.81) by way of standard `normals`."""
    posterior = model.posterior
    weights = posterior.mean[:, None] + posterior.root.T @ normals[1:]
    level = jnp.sqrt(posterior.noise_variance * posterior.intercept_leverage) * normals[0]
    return (
        posterior.target_mean + level + (model.design(inputs) - posterior.design_mean) @ weights,
    )
