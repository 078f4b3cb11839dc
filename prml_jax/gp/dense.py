"""On several inputs: C of (6.62) by Cholesky, and a width for each input (PRML 6.4.3-6.4.4)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.gp.model import Components, Smoothed, Sums, correlation, largest_ratio
from prml_jax.numerics import loops
from prml_jax.numerics.floats import epsilon, noise_floor
from prml_jax.numerics.linalg import inverse_root, transposed

# Hyperparameters are learned from at most this many rows; beyond it, as many are inducing points.
MOST_ROWS = 520
# The prior on ln γ and ln ratio: the mean and deviation of each, and the deviation of a column's
# ln γ about the others'. γ is relative to 1/D.
WIDTH_PRIOR, RATIO_PRIOR, COLUMN_SPREAD = (-1.5, 2.0), (2.5, 4.0), 2.5
# Newton's method changes no logarithm by more than this, and ends when it promises this many nats.
LONGEST_STEP, TOLERANCE, MOST_STEPS = 2.0, 0.3, 30
# Up to this many rows, the hyperparameters are too uncertain for their mode to stand for them.
FEW_ROWS = 64
ORDERS = (np.inf, 2.5)


def squared_distances(x: Float[Array, "N D"], y: Float[Array, "M D"]) -> Float[Array, "N M"]:
    return jnp.maximum((x**2).sum(1)[:, None] + (y**2).sum(1) - 2 * x @ y.T, 0)


def kernel(one: Components, x: Float[Array, "N D"], y: Float[Array, "M D"]) -> Float[Array, "N M"]:
    stretch = jnp.sqrt(one.gamma)
    return one.ratio * correlation(one.nu, squared_distances(x * stretch, y * stretch))


def _whitener(K: Float[Array, "N N"], weights: Float[Array, " N"]) -> tuple[Array, Array]:
    """R with RᵀR = C⁻¹, for C = K + diag(1/weights), and ln|I + diag(weights)K|."""
    roots = jnp.sqrt(weights)
    root, log_det = inverse_root(jnp.eye(len(K), dtype=K.dtype) + roots[:, None] * K * roots)
    return root * roots, log_det


def evenly_spaced(weights: Float[Array, " N"]) -> Int[Array, " n"]:
    """At most `MOST_ROWS` rows. Rows of no weight must come last."""
    size, used = min(len(weights), MOST_ROWS), (weights > 0).sum()
    return (jnp.arange(size) * jnp.maximum(used / size, 1)).astype(jnp.int32)


def for_each(function: Callable, components: Components) -> tuple:
    """`function` of one component after another, with the results along the last axis."""
    results = lax.map(function, jax.tree.map(jnp.transpose, components))
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), results)


def sums(components: Components, inputs: Array, columns: Array, weights: Array) -> Sums:
    def of(one: Components) -> Sums:
        root, log_det = _whitener(kernel(one, inputs, inputs), weights)
        whitened = root @ columns
        return Sums(whitened.T @ whitened, log_det)

    return Sums(*for_each(of, components))


def smooth(
    components: Components,
    inputs: Array,
    columns: Array,
    weights: Array,
    new: Array | None = None,
    size: int | None = None,
) -> tuple[Sums, Smoothed]:
    """At `new` points, or at the rows themselves. `size` is as in `kalman.smooth`."""
    points, size = inputs if new is None else new, size or inputs.shape[1] + 2

    def exactly(one: Components) -> tuple[Sums, Smoothed]:
        root, log_det = _whitener(kernel(one, inputs, inputs), weights)
        whitened, k = root @ columns, kernel(one, points, inputs) @ root.T
        products = whitened[:, :size].T @ whitened
        return Sums(products, log_det), Smoothed(k @ whitened, one.ratio - (k**2).sum(1))

    def by_inducing_points(one: Components) -> tuple[Sums, Smoothed]:
        """Linear regression, (3.53)-(3.54), on features that give the kernel at some rows."""
        centres = inputs[evenly_spaced(weights)]
        identity = jnp.eye(len(centres), dtype=inputs.dtype)
        unit = one._replace(ratio=jnp.ones_like(one.ratio))
        root, _ = inverse_root(
            kernel(unit, centres, centres) + 16 * len(centres) * epsilon(inputs) * identity
        )

        def features(x: Array) -> Array:
            return kernel(unit, x, centres) @ (root.T * jnp.sqrt(one.ratio))

        Phi = features(inputs)
        weighted = Phi.T * weights
        posterior, log_det = inverse_root(identity + weighted @ Phi)
        means = posterior.T @ (posterior @ (weighted @ columns))
        residuals = columns - Phi @ means
        products = (residuals.T[:size] * weights) @ residuals + means.T[:size] @ means
        phi = Phi if new is None else features(new)
        # What the features miss at the rows is already in the noise that is learned.
        missed = (
            one.ratio - (phi**2).sum(1) - weights @ (one.ratio - (Phi**2).sum(1)) / weights.sum()
        )
        variance = ((phi @ posterior.T) ** 2).sum(1) + jnp.maximum(missed, 0)
        return Sums(products, log_det), Smoothed(phi @ means, variance)

    return for_each(exactly if len(inputs) <= MOST_ROWS else by_inducing_points, components)


class Derivatives(NamedTuple):
    value: Float[Array, ""]
    slope: Float[Array, " D+1"]
    information: Float[Array, "D+1 D+1"]


def derivatives(
    nu: Array, logs: Float[Array, " D+1"], inputs: Array, t: Array, weights: Array
) -> Derivatives:
    """(6.69) with no trend and σ² at its best, and its slope (6.70) in each ln γ and in ln ratio.

    For the curvature, ½ (∂C a)ᵀC⁻¹(∂C a) / σ² with a = C⁻¹t is the mean of the observed and the
    expected information (Gilmour, Thompson and Cullis, 1995), and needs no product of two matrices.
    """
    x, degrees = inputs * jnp.exp(logs[:-1] / 2), jnp.maximum(weights.sum() - 1, 1)
    distances = squared_distances(x, x)
    K, K_slope = jax.jvp(
        lambda r2: jnp.exp(logs[-1]) * correlation(nu, r2),
        (distances,),
        (jnp.ones_like(distances),),
    )
    root, log_det = _whitener(K, weights)
    # C⁻¹ with the intercept integrated out.
    level = root.sum(1)
    of_level = level @ root / jnp.linalg.norm(level)
    inverse = transposed(root) @ root - of_level[:, None] * of_level
    a = inverse @ t
    misfit = jnp.maximum(t @ a, noise_floor(degrees))
    value = -0.5 * (degrees * jnp.log(misfit) + log_det + jnp.log(level @ level))

    # ∂C/∂ln γ_d is K_slope times (x_d − x'_d)², which expands into three products.
    pull, noise = a[:, None] * a * (degrees / misfit) - inverse, misfit / degrees
    pulled = pull * K_slope
    slope = jnp.append(pulled.sum(1) @ x**2 - (x * (pulled @ x)).sum(0), (pull * K).sum() / 2)
    once, twice = jnp.split(K_slope @ (a[:, None] * jnp.column_stack([x, x**2])), 2, axis=1)
    moved = jnp.column_stack([x**2 * (K_slope @ a)[:, None] - 2 * x * once + twice, K @ a])
    with_noise = a @ moved
    information = (moved.T @ inverse @ moved - with_noise[:, None] * with_noise / misfit) / (
        2 * noise
    )
    return Derivatives(value, slope, information)


class _Mode(NamedTuple):
    z: Float[Array, " D+2"]
    value: Float[Array, ""]  # the log of the evidence times the prior
    step: Float[Array, " D+2"]
    promised: Float[Array, ""]
    root: Float[Array, "D+2 D+2"]  # of the posterior covariance
    log_evidence: Float[Array, ""]  # by the Laplace approximation, (4.137)


def grid(
    inputs: Array, targets: Array, weights: Array, own_widths: ArrayLike
) -> tuple[Components, Array]:
    """Components about each kernel's most probable hyperparameters, and their log prior masses.

    Each column gets its own width if that raises the evidence, unless `own_widths` is 1 or 0.
    """
    varies, dtype = (inputs != 0).any(0).astype(inputs.dtype), inputs.dtype
    n_columns, D = jnp.maximum(varies.sum(), 1), len(varies)
    centre = jnp.append(jnp.full(D, WIDTH_PRIOR[0], dtype) - jnp.log(n_columns), RATIO_PRIOR[0])
    # The logarithms are `centre` + B z, with z standard normal: one width for all, and the ratio.
    common = np.zeros((D + 1, D + 2))
    common[:D, 0], common[D, 1] = WIDTH_PRIOR[1], RATIO_PRIOR[1]
    own = jnp.eye(D + 1, D + 2, 2, dtype) * jnp.append(varies, 0)[:, None] * COLUMN_SPREAD
    identity = jnp.eye(D + 2, dtype=dtype)

    def logs_at(z: Array, B: Array) -> Array:
        logs = centre + B @ z
        return logs.at[-1].min(math.log(largest_ratio(inputs)))

    def find_mode(nu: Array, B: Array, z: Array) -> _Mode:
        def attempt(carry: tuple[_Mode, Array]) -> tuple[_Mode, Array]:
            best, count = carry
            z = best.z + best.step
            value, slope, information = derivatives(nu, logs_at(z, B), inputs, targets, weights)
            # A ratio at its bound stays there, unless the slope points back.
            free = B.at[-1].multiply(
                ((centre + B @ z)[-1] < math.log(largest_ratio(inputs))) | (slope[-1] < 0)
            )
            value, slope = value - z @ z / 2, slope @ free - z * free.any(0)
            root, log_det = inverse_root(identity + free.T @ information @ free)
            step = (root @ slope) @ root
            shortened = step / jnp.maximum(jnp.abs(B @ step).max() / LONGEST_STEP, 1)
            new = _Mode(z, value, shortened, slope @ step / 2, root, value - log_det / 2)
            shorter = best._replace(step=best.step / 3, promised=best.promised / 3)
            return loops.where(
                (value > best.value) & jnp.isfinite(log_det), new, shorter
            ), count + 1

        lowest = jnp.full((), -jnp.inf, dtype)
        start = _Mode(jnp.zeros_like(z), lowest, z, -lowest, identity, lowest), jnp.int32(0)
        return loops.while_loop(
            lambda c: (c[0].promised > TOLERANCE) & (c[1] < MOST_STEPS), attempt, start
        )[0]

    # One width, then a width each, and then the other kernel with whichever of those was better.
    def stage(best: tuple[_Mode, Array], at: Array) -> tuple[tuple[_Mode, Array], tuple]:
        earlier, separate = best
        separate |= at == 1
        B, nu = jnp.asarray(common, dtype) + separate * own, jnp.asarray(ORDERS, dtype)[at // 2]
        mode = find_mode(nu, B, earlier.z)
        better = jnp.where(
            jnp.isnan(own_widths), mode.log_evidence > earlier.log_evidence, own_widths == 1
        )
        keep = (at == 1) & ~better
        best = loops.where(keep, best, (mode, separate))
        return best, best

    zero = jnp.zeros((), dtype)
    blank = _Mode(identity[0] * 0, zero, identity[0], zero, identity, zero), jnp.bool_(False)
    _, (modes, separate) = loops.scan(stage, blank, jnp.arange(3))
    modes, B = jax.tree.map(lambda x: x[1:], modes), jnp.asarray(common, dtype) + separate[1] * own

    # Each mode, and for few rows a point on either side of it in the common width and in the ratio.
    offsets = jnp.zeros((len(ORDERS), 1, D + 2), dtype)
    if len(inputs) <= FEW_ROWS:
        covariance = modes.root.mT @ modes.root
        axes = covariance[:, :2] * jnp.sqrt(2.5 / jnp.diagonal(covariance, 0, 1, 2)[:, :2, None])
        offsets = jnp.concatenate([offsets, axes, -axes], 1)
    logs = jax.vmap(logs_at, (0, None), 1)((modes.z[:, None] + offsets).reshape(-1, D + 2), B)
    n_each = offsets.shape[1]
    nu = jnp.asarray([*np.repeat(ORDERS, n_each), np.inf], dtype)
    gamma, ratio = (
        jnp.pad(jnp.exp(logs[:-1]), ((0, 0), (0, 1)), "edge"),
        jnp.append(jnp.exp(logs[-1]), 0),
    )
    # Occam's factor for each mode, which its points share.
    occam = modes.log_evidence - modes.value - (modes.z**2).sum(1) / 2
    return Components(nu, gamma, ratio, jnp.zeros_like(ratio)), jnp.repeat(
        occam, n_each
    ) - math.log(len(ORDERS) * n_each)
