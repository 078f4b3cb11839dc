"""Kernels, with a width for each input column."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax.numerics import loops
from prml_jax.numerics.floats import as_float, positive_or
from prml_jax.numerics.linalg import sum_leading
from prml_jax.numerics.tracing import on_any_device

KERNEL_NAMES = ("rbf", "laplacian", "matern", "linear", "poly")
MATERN_ORDERS = (0.5, 1.5, 2.5)
# Distances over more columns than this are summed in a loop, which keeps compilation short.
FUSED_COLUMNS = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Kernel:
    """k(x, y), as a pytree: `gamma` and `coef0` can be traced and differentiated.

    `gamma` is one number or one for each column. With r² = Σ γ_d (x_d − y_d)²:

    - rbf: exp(−r²)
    - laplacian: exp(−Σ γ_d |x_d − y_d|)
    - matern: order `nu` (0.5, 1.5 or 2.5) at distance r
    - linear: Σ γ_d x_d y_d
    - poly: (Σ γ_d x_d y_d + coef0) ** degree
    """

    name: str = dataclasses.field(default="rbf", metadata={"static": True})
    gamma: ArrayLike = 1.0
    coef0: ArrayLike = 1.0
    degree: int = dataclasses.field(default=3, metadata={"static": True})
    nu: float = dataclasses.field(default=1.5, metadata={"static": True})

    @property
    def stationary(self) -> bool:
        """Whether k depends on x − y alone."""
        return self.name not in ("linear", "poly")

    def with_gamma(self, gamma: ArrayLike) -> "Kernel":
        return dataclasses.replace(self, gamma=gamma)

    def _widths(self, x: Array) -> Float[Array, " D"]:
        return jnp.broadcast_to(jnp.asarray(self.gamma, x.dtype), x.shape[1:])

    def separation(self, x: Float[Array, "N D"], y: Float[Array, "M D"]) -> Float[Array, "N M"]:
        """What a stationary kernel decays with: r², or the Laplacian kernel's exponent."""
        penalty = jnp.abs if self.name == "laplacian" else jnp.square
        return _weighted_distance(penalty, x, y, self._widths(x))

    @on_any_device
    def __call__(self, x: ArrayLike, y: ArrayLike) -> Float[Array, "N M"]:
        """The kernel between the rows of x, (N, D), and of y, (M, D)."""
        x, y = as_float(x), as_float(y)
        match self.name:
            case "rbf" | "laplacian":
                return jnp.exp(-self.separation(x, y))
            case "matern":
                return _matern(self.separation(x, y), self.nu)
            case "linear":
                return (x * self._widths(x)) @ y.T
            case "poly":
                products = (x * self._widths(x)) @ y.T
                return (products + jnp.asarray(self.coef0, x.dtype)) ** self.degree
        raise ValueError(f"kernel must be one of {KERNEL_NAMES}, got {self.name!r}")


def _weighted_distance(
    penalty: Callable[[Array], Array],
    x: Float[Array, "N D"],
    y: Float[Array, "M D"],
    gamma: Float[Array, " D"],
) -> Float[Array, "N M"]:
    """Σ γ_d penalty(x_d − y_d), a column at a time: exact near zero, and never N×M×D in memory."""

    def terms(x_part: Array, y_part: Array, gamma_part: Array) -> Array:
        parts = zip(x_part, y_part, gamma_part, strict=True)
        # Adding 0γ stops XLA from hoisting all N×M×D differences out of a loop over widths.
        return sum_leading([g * penalty((x_d + 0 * g)[:, None] - y_d) for x_d, y_d, g in parts])

    if len(gamma) <= FUSED_COLUMNS:
        return terms(x.T, y.T, gamma)
    spare = -len(gamma) % FUSED_COLUMNS
    columns = [jnp.pad(a, [(0, spare)] + [(0, 0)] * (a.ndim - 1)) for a in (x.T, y.T, gamma)]
    parts = [a.reshape(-1, FUSED_COLUMNS, *a.shape[1:]) for a in columns]
    zero = jnp.zeros((len(x), len(y)), jnp.result_type(x, y))
    recomputed = jax.checkpoint(terms)
    return loops.scan(lambda total, part: (total + recomputed(*part), None), zero, parts)[0]


def _matern(squared_distance: Array, nu: float) -> Array:
    if nu not in MATERN_ORDERS:
        raise ValueError(f"nu must be one of {MATERN_ORDERS}, got {nu!r}")
    r = jnp.where(squared_distance > 0, jnp.sqrt(2 * nu * positive_or(squared_distance, 1)), 0)
    return sum([jnp.ones_like(r), r, r**2 / 3][: MATERN_ORDERS.index(nu) + 1]) * jnp.exp(-r)


def scale_gamma(kernel: Kernel, variance: Float[Array, " D"]) -> Float[Array, " D"]:
    """γ_d = 1/(D var_d), which frees the kernel of each column's units.

    The Laplacian kernel takes the deviation for the variance. Constant columns get zero, and do
    not count in D.
    """
    spread = positive_or(variance, jnp.inf) ** (0.5 if kernel.name == "laplacian" else 1)
    return 1 / (spread * jnp.maximum((variance > 0).sum(), 1).astype(spread.dtype))
