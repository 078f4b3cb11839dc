"""What the RVM takes from its twin, the Gaussian process on the same rows.

An RVM is a process of low rank. Its evidence rewards ever narrower kernels, and its variance
collapses wherever it keeps no basis. So the twin chooses the width, and gives intervals.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from prml_jax import gp
from prml_jax.iterate import Status
from prml_jax.numerics.floats import positive_or
from prml_jax.rvm.inference import predictive, well_determined
from prml_jax.rvm.machines import Choice
from prml_jax.rvm.model import SparseModel, predict

# The width on one input, as log₂ γ in units of the input's variance. Each pair is an offset and a
# slope, and all are the best of a grid on `bench.twin`'s curves.
# A kernel that is too wide fits nothing at all, while one too narrow only costs some accuracy. So γ
# is at least the twin's, and at least this line in the twin's log₂ γ.
BY_WIDTH = 1.0, 0.75
# A Matérn process fits a long or quiet curve with a wide kernel of huge variance, which an RVM
# cannot. So γ also reaches the lower of two lines: in log₂ of the twin's number of parameters, and
# of its roughness. The first alone keeps four times the vectors on noise-free data.
BY_PARAMETERS, BY_ROUGHNESS = (-6.5, 2.0), (-2.0, 1.0)
# On several inputs, γ is the twin's times this. At 1, the error on its tables is 4% higher.
SEVERAL_INPUTS = 2.0
# A boundary between classes is smoother than the step in their labels that the twin fits. At 1,
# the log-loss on a sharp boundary is 80% higher.
LABELS = 0.5
# Curves with structure throughout keep about this many vectors for each width of the kernel, or
# more. Knowing so skips a third of a long curve's first fit, on slots that it would only fill.
VECTORS_A_WIDTH = 0.7
# A column may well be noise unless its squared z-score is over this many times its cost.
# Without it, 95% intervals from 20 rows of 100 columns cover about 75%.
WEAK = 6


class Training(NamedTuple):
    """The rows of a fit. Files of format 1 have no targets."""

    inputs: Float[Array, "N padded_D"]
    weights: Float[Array, " N"]
    targets: Float[Array, " N"] | None = None

    @property
    def dataset(self) -> gp.Dataset:
        return gp.Dataset._make([self.inputs, self.targets, self.weights])


def _on_one_input(twin: gp.Process) -> Float[Array, " 1"]:
    def along(line: tuple[float, float], x: Array) -> Array:
        return 2 ** line[0] * x ** line[1]

    own = twin.gamma * twin.scale**2
    needed = jnp.fmin(along(BY_PARAMETERS, twin.n_parameters), along(BY_ROUGHNESS, twin.roughness))
    return jnp.fmax(jnp.fmax(own, along(BY_WIDTH, own)), needed) / twin.scale**2


def choose(
    dataset: gp.Dataset,
    options: gp.Options,
    population: gp.Population | None = None,
    *,
    kernel: str,
    labels: bool,
) -> tuple[gp.Process, Choice]:
    """The twin, and the width and trend that it gives an RVM. It fits `labels` as numbers."""
    twin, info = gp.fit(dataset, options, population)
    gamma = _on_one_input(twin) if dataset.inputs.shape[1] == 1 else SEVERAL_INPUTS * twin.gamma
    gamma *= LABELS if labels else 1
    # With γ = 0 every kernel is the constant, so none enters.
    gamma = jnp.where((twin.kernel_probability > 0.5) | labels, gamma, 0)
    widths = jnp.sqrt(12 * gamma[0]) * twin.scale[0]  # across the range of an even spread
    n_vectors = jnp.minimum(VECTORS_A_WIDTH * widths, twin.n_parameters / 4) * (len(gamma) == 1)
    gamma = jnp.sqrt(gamma / len(gamma)) if kernel == "laplacian" else gamma
    floored = info.status == Status.NOISE_AT_FLOOR
    noise = twin.noise_variance if population else None
    return twin, Choice(gamma, twin.trend_probability > 0.5, n_vectors, floored, noise)


def shared_part(
    twin: gp.Process | None, inputs: Float[Array, "Q D"], population: gp.Population | None
) -> tuple[Float[Array, " Q"], Float[Array, " Q"]]:
    """The population's curve with a group's effects, and its spread.

    A group's RVM is fitted to its targets less the first, over the second.
    """
    if twin is None or twin.effects is None or population is None:
        return jnp.zeros_like(inputs[:, 0]), jnp.ones_like(inputs[:, 0])
    curve, H, spread = population.at((inputs - population.origin) / population.scale)
    return population.level + population.unit * (curve + spread * (H @ twin.effects)), spread


def in_population(
    model: SparseModel, inputs: Float[Array, "Q D"], population: gp.Population | None
) -> tuple[Array, Array]:
    """`predict`, with the `shared_part` put back."""
    (mean, deviation), (shared, spread) = (
        predict(model, inputs),
        shared_part(model.twin, inputs, population),
    )
    return shared + spread * mean, spread * deviation


def _own_variance(model: SparseModel, variance: Array) -> tuple[Array, Array]:
    """A `variance` from the RVM's learned noise, corrected, and its degrees of freedom.

    β counts one degree for each well-determined weight, (7.88). Choosing its α takes another. If
    none is left, the residuals say nothing of the noise, and the targets' spread stands in.

    A basis that had to repay a cost is the best of many, and if it is weak it may be noise. It then
    gained that cost, which is (N − 1)/2 times the fall in the log of the noise.
    """
    N, determined = model.n_rows, well_determined(model.alpha, model.posterior).sum()
    left = N - 1 - 2 * determined
    corrected = variance * (N - 1 - determined) / jnp.maximum(left, 1)
    inflation = jnp.ones_like(left)
    if model.basis_cost is not None:
        strength = model.posterior.mean**2 / positive_or((model.posterior.root**2).sum(0), 1)
        doubt = jnp.minimum(WEAK * model.basis_cost / positive_or(strength, jnp.inf), 1)
        inflation = jnp.exp(2 * model.basis_cost * doubt.sum() / (N - 1))
    unknown = variance + model.target_variance
    corrected = jnp.maximum(corrected, jnp.minimum(inflation * corrected, unknown))
    return (
        jnp.where(left > 1, corrected, unknown),
        jnp.where(left > 1, left + 1, N - 1),
    )


def _twin_of(
    model: SparseModel, training: Training, noise_variance: ArrayLike
) -> tuple[gp.Process, gp.Dataset, ArrayLike]:
    """A fit at a given width has no twin until one is asked for."""
    if training.targets is None:
        training = training._replace(
            targets=predictive(model.posterior, model.design(training.inputs))[0]
        )
        learned = _own_variance(model, model.posterior.noise_variance)[0]
        noise_variance = jnp.where(jnp.isnan(noise_variance), learned, noise_variance)
    twin = (
        model.twin
        or gp.fit(training.dataset, gp.Options(student=0.0, noise_variance=noise_variance))[0]
    )
    return twin, training.dataset, noise_variance


def student(
    model: SparseModel,
    training: Training | None,
    inputs: Float[Array, "Q D"],
    noise_variance: ArrayLike,
    population: gp.Population | None = None,
) -> tuple[Array, Array, Array]:
    """The location, scale and degrees of freedom of each new target. A NaN noise was learned.

    Bases that are not a stationary kernel have no twin, and their scale is (7.91) corrected.
    """
    mean, variance = predictive(model.posterior, model.design(inputs))
    corrected, degrees = _own_variance(model, variance)
    learned = jnp.isnan(noise_variance)
    variance = jnp.where(learned, corrected, variance)
    degrees = jnp.where(learned, degrees, jnp.inf)
    if training is None:
        return mean, jnp.sqrt(variance), jnp.full_like(mean, degrees)
    twin, dataset, noise = _twin_of(model, training, noise_variance)
    mean = in_population(model, inputs, population)[0]
    _, scale, own = gp.predict(twin, dataset, inputs, noise, mean, population)
    return mean, scale, own if training.targets is not None else jnp.full_like(mean, degrees)


def covariance(
    model: SparseModel,
    training: Training,
    inputs: Float[Array, "Q D"],
    others: Float[Array, "A D"],
    noise_variance: ArrayLike,
    population: gp.Population | None = None,
) -> tuple[Float[Array, " Q"], Float[Array, "Q A"]]:
    """The mean, and the noise-free function's covariance between two sets of points."""
    twin, dataset, noise = _twin_of(model, training, noise_variance)
    mean = in_population(model, inputs, population)[0]
    return mean, gp.covariance(twin, dataset, inputs, others, noise, population)
