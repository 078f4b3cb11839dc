"""The weight posterior and the predictive distribution, at given α and β (PRML 7.2.1)."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from prml_jax.numerics.floats import epsilon
from prml_jax.numerics.linalg import inverse_root
from prml_jax.numerics.tracing import on_any_device
from prml_jax.rvm.data import Data, Params


class Posterior(NamedTuple):
    """p(w | t) = N(w | mean, rootᵀ root), (7.81), with all else that prediction needs.

    Σ is held as a root because φᵀΣφ cancels badly when bases overlap.
    """

    mean: Float[Array, " M"]
    root: Float[Array, "M M"]
    noise_variance: Float[Array, ""]
    design_mean: Float[Array, " M"]
    target_mean: Float[Array, ""]
    intercept_leverage: Float[Array, ""]
    log_evidence: Float[Array, ""]

    @property
    def covariance(self) -> Float[Array, "M M"]:
        return jnp.matmul(self.root.mT, self.root, precision="highest")

    @property
    def intercept(self) -> Float[Array, ""]:
        return self.target_mean - (self.design_mean * self.mean).sum(-1)

    def joint_covariance(self, kept: np.ndarray, intercept: bool) -> np.ndarray:
        """Σ of the `kept` weights, and then of any intercept, on the host."""
        root = np.asarray(self.root, float)
        if not intercept:
            return root[:, kept].T @ root[:, kept]
        root = np.column_stack([root[:, kept], -root @ self.design_mean])
        covariance = root.T @ root
        covariance[-1, -1] += self.noise_variance * self.intercept_leverage
        return covariance


class Ridge(NamedTuple):
    """With A = diag(prior deviation)⁻²: RᵀR = (A + ΦᵀΦ)⁻¹, RᵀRΦᵀt, and ln|I + A⁻¹ΦᵀΦ|.

    A pruned basis has deviation zero, and gets a column of zeros in R.
    """

    root: Float[Array, "K K"]
    mean: Float[Array, " K"]
    log_det: Float[Array, ""]


def can_square(like: Array) -> bool:
    """Whether this precision can afford ΦᵀΦ, which is fast but squares the condition number."""
    return epsilon(like) < 1e-10


def ridge_from_products(
    gram: Float[Array, "K K"], projections: Float[Array, " K"], deviation: Float[Array, " K"]
) -> Ridge:
    """From ΦᵀΦ and Φᵀt, by Cholesky."""
    identity = jnp.eye(len(gram), dtype=gram.dtype)
    root, log_det = inverse_root(identity + deviation[:, None] * gram * deviation)
    root *= deviation
    return Ridge(root, (root @ projections) @ root, log_det)


def ridge_from_rows(
    design: Float[Array, "N K"], targets: Float[Array, " N"], deviation: Float[Array, " K"]
) -> Ridge:
    """From Φ and t, by QR with the prior as K more rows."""
    K = len(deviation)
    prior = jnp.eye(K, K + 1, dtype=design.dtype)
    stacked = jnp.vstack([jnp.column_stack([design * deviation, targets]), prior])
    triangle = jnp.linalg.qr(stacked, mode="r")
    factor = triangle[:K, :K].T
    root = lax.linalg.triangular_solve(factor, prior[:, :K], left_side=True, lower=True) * deviation
    return Ridge(root, triangle[:K, K] @ root, 2 * jnp.log(jnp.abs(jnp.diagonal(factor))).sum())


def log_evidence_from(n_rows: Array, log_noise: Array, log_det: Array, misfit: Array) -> Array:
    """(7.85), from ln β⁻¹, the `Ridge`'s ln|βC|, and the misfit tᵀC⁻¹t = β‖t − Φm‖² + mᵀAm."""
    return -0.5 * (n_rows * (jnp.log(2 * jnp.pi) + log_noise) + log_det + misfit)


@on_any_device
def posterior(params: Params, data: Data) -> Posterior:
    """m = βΣΦᵀt, (7.82), and Σ = (A + βΦᵀΦ)⁻¹, (7.83). Their normaliser is (7.85)."""
    Phi, t, (alpha, beta) = data.design, data.targets, params
    if can_square(t):
        solved = ridge_from_products(beta * (Phi.T @ Phi), beta * (t @ Phi), lax.rsqrt(alpha))
    else:
        solved = ridge_from_rows(jnp.sqrt(beta) * Phi, jnp.sqrt(beta) * t, lax.rsqrt(alpha))
    root, mean, log_det = solved
    misfit = beta * ((t - Phi @ mean) ** 2).sum() + jnp.where(jnp.isinf(alpha), 0, alpha) @ mean**2
    evidence = log_evidence_from(data.n_rows, -jnp.log(beta), log_det, misfit)
    return Posterior(
        mean, root, 1 / beta, data.design_mean, data.target_mean, data.intercept_leverage, evidence
    )


@on_any_device
def predictive(
    posterior: Posterior, design: Float[Array, "*points M"]
) -> tuple[Float[Array, "*points"], Float[Array, "*points"]]:
    """Mean mᵀφ(x), (7.90), and variance β⁻¹ + φ(x)ᵀΣφ(x), (7.91), for each row φ(x) of `design`.

    The intercept, if there is one, counts among the weights.
    """
    phi = design - posterior.design_mean
    mean = posterior.target_mean + phi @ posterior.mean
    noise = posterior.noise_variance * (1 + posterior.intercept_leverage)
    return mean, noise + ((phi @ posterior.root.T) ** 2).sum(-1)


def well_determined(alpha: Float[Array, " M"], posterior: Posterior) -> Float[Array, " M"]:
    """γᵢ = 1 − αᵢΣᵢᵢ, (7.89), with zero for a pruned basis."""
    kept = jnp.isfinite(alpha)
    return jnp.where(kept, 1 - jnp.where(kept, alpha, 0) * (posterior.root**2).sum(0), 0)
