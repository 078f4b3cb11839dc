"""`fit`: the posterior over kernel, width, noise and trend (PRML 6.4.3), and the noise's kind."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp, softmax
from jaxtyping import Array, ArrayLike, Bool, Float

from prml_jax.gp import dense, kalman, model, student
from prml_jax.gp.model import Components, Dataset, Process, Sums
from prml_jax.gp.population import Population, log_joint, weighed
from prml_jax.gp.rows import (
    Standardised,
    count_readings,
    in_order,
    input_scales,
    roughness,
    standardise,
)
from prml_jax.iterate import Info, Status, first_status, iterate
from prml_jax.numerics import loops
from prml_jax.numerics.floats import at_floor, epsilon, noise_floor, positive_or
from prml_jax.numerics.tracing import on_any_device

# Beyond this many rows, the posterior lies on one or two points of the grid.
MANY_ROWS = 2056
# The prior probability of the model with no kernel. From 0.1 to 0.25, errors change by about 1%.
NO_KERNEL_PRIOR = 0.15
# Student's t is tried if it explains the left-out residuals better by this many nats, which few
# clean datasets reach. It is kept if it raises the evidence by so many, and so many more a row:
# about what outliers gain it once they add a quarter to the error. Mere heavy tails gain less.
WORTH_TRYING, STUDENT_ODDS, STUDENT_ODDS_A_ROW = 1.0, 3.0, 0.07
# Nor is it kept if it discounts more rows than it can withstand or, where it fits the rest exactly,
# more than a 95% interval may miss. Such rows are the data's own spread, as on days with rain.
MOST_BESIDE_EXACT = 0.05
MOST_IN_A_GROUP = 0.35  # whose population helps it to withstand them
# EM on the rows' precisions ends when none changes by more than this factor. Among 30 rows,
# an outlier takes about a round for each factor of ten, and files mark gaps with values up to 1e37.
PRECISION_TOLERANCE, MOST_ROUNDS = 1.2, 60


class Options(NamedTuple):
    """Traced, so that changing one compiles nothing. NaN leaves a choice to the data."""

    trend: ArrayLike = np.nan  # 1 or 0
    student: ArrayLike = np.nan  # 1 or 0
    noise_variance: ArrayLike = np.nan
    own_widths: ArrayLike = np.nan  # 1 for a width for each column, or 0 for one that all share


def n_components(n_rows: int, n_columns: int) -> int:
    """How many stand for the posterior. With more rows it is narrower, and each costs more."""
    if n_columns == 1:
        return 16 if n_rows <= MANY_ROWS else 4
    return 8 if n_rows <= dense.FEW_ROWS else 2 if n_rows <= dense.MOST_ROWS else 1


class _Posterior(NamedTuple):
    components: Components
    gamma: Float[Array, " D"]
    kernel_probability: Float[Array, ""]
    trend_probability: Float[Array, ""]


def _grid(
    rows: Standardised, n_sites: Array, options: Options
) -> tuple[Components, Array, Sums, Array]:
    """Components, the last with no kernel; their log priors and sums; and the rows used."""
    if rows.inputs.shape[1] == 1:
        grid, used = kalman.grid(n_sites), jnp.arange(len(rows.weights))
        log_prior = jnp.full_like(grid.ratio[1:], -math.log(len(grid.ratio) - 1))
        sums = kalman.sums(grid, rows.inputs, rows.columns, rows.weights)
    else:
        used = dense.evenly_spaced(rows.weights)
        inputs, weights = rows.inputs[used], rows.weights[used]
        grid, log_prior = dense.grid(inputs, rows.targets[used], weights, options.own_widths)
        sums = dense.sums(grid, inputs, rows.columns[used], weights)
    log_prior = jnp.append(log_prior + math.log(1 - NO_KERNEL_PRIOR), math.log(NO_KERNEL_PRIOR))
    return grid, log_prior, sums, used


def _posterior(
    rows: Standardised,
    grid: Components,
    log_prior: Array,
    sums: Sums,
    degrees: Array,
    options: Options,
) -> tuple[_Posterior, Float[Array, ""]]:
    """Weigh each point of the grid with and without a trend. Also gives the log evidence."""
    fixed, largest = options.noise_variance / rows.unit**2, model.largest_ratio(degrees)
    # The slopes' prior lets them account for all of the targets' variance, which is 1.
    n_columns = jnp.maximum((rows.inputs != 0).any(0).sum(), 1)
    flat = model.integrate_trend(sums, jnp.full_like(grid.ratio, largest))
    slope_ratio = jnp.minimum(1 / (n_columns * model.noise_variance(flat, degrees, fixed)), largest)
    grid, sums = jax.tree.map(lambda x: jnp.concatenate([x, x], -1), (grid, sums))
    grid = grid._replace(slope_ratio=jnp.append(0 * slope_ratio, slope_ratio))
    with_trend = jnp.nan_to_num(jnp.asarray(options.trend, degrees.dtype), nan=0.5)
    joint = jnp.append(log_prior + jnp.log1p(-with_trend), log_prior + jnp.log(with_trend))
    joint += model.log_evidence(model.integrate_trend(sums, grid.slope_ratio), degrees, fixed)
    joint = jnp.where(jnp.isnan(joint), -jnp.inf, joint)
    evidence = logsumexp(joint) - degrees * jnp.log(rows.unit) + jnp.log(degrees + 1) / 2
    return _summarised(rows, grid, joint), evidence


def _summarised(rows: Standardised, grid: Components, joint: Array) -> _Posterior:
    shares, has_kernel = softmax(joint), grid.ratio > 0
    return _Posterior(
        model.representatives(grid, shares, n_components(*rows.inputs.shape)),
        jnp.exp(jnp.log(grid.gamma) @ softmax(jnp.where(has_kernel, joint, -jnp.inf))),
        shares @ has_kernel,
        shares @ (grid.slope_ratio > 0),
    )


class _Round(NamedTuple):
    """A fit under given precisions of the rows."""

    posterior: _Posterior
    precisions: Float[Array, " N"]
    noise_variance: Float[Array, ""]
    n_parameters: Float[Array, ""]
    roughness: Float[Array, ""]
    log_evidence: Float[Array, ""]
    n_weighed: Float[Array, ""]  # the readings that the evidence is of
    floored: Bool[Array, ""]
    effects: Float[Array, " effects"] | None


def _median(values: Float[Array, " N"], counts: Float[Array, " N"]) -> Float[Array, ""]:
    return jnp.nan_to_num(jnp.nanmedian(jnp.where(counts > 0, values, jnp.nan)), nan=1)


def _round(
    readings: Dataset,
    precisions: Array,
    heavy: Array,
    n_sites: Array,
    options: Options,
    population: Population | None,
) -> tuple[_Round, Array, Array]:
    """The fit, each row's expected squared error over σ², and the same with that row left out."""
    inputs, targets, counts = readings
    bounds = counts * student.bound(precisions)
    if population is None:
        rows = standardise(inputs, targets, counts * precisions)
        grid, log_prior, on_grid, used = _grid(rows, n_sites, options)
        n_weighed, bound = counts[used].sum(), bounds[used].sum()
        degrees = rows.degrees(n_weighed)
        posterior, evidence = _posterior(rows, grid, log_prior, on_grid, degrees, options)
    else:
        rows = population.rows(inputs, targets, counts * precisions)
        n_weighed = weighed(inputs, counts)
        bound = bounds.sum() * n_weighed / positive_or(counts.sum(), 1)
        joint, _ = log_joint(population, rows, n_weighed, options.noise_variance / rows.unit**2)
        posterior, evidence = _summarised(rows, population.grid, joint), logsumexp(joint)
        stretch = counts @ jnp.log(population.at(inputs).spread)
        evidence -= stretch * n_weighed / positive_or(counts.sum(), 1)
    evidence += jnp.where(heavy, bound, 0)

    engine, degrees = kalman if inputs.shape[1] == 1 else dense, rows.degrees(counts.sum())
    # A few of the components are enough to judge the residuals by.
    step = max(len(posterior.components.nu) // 4, 1)
    few = jax.tree.map(lambda x: x[..., step // 2 :: step], posterior.components)
    sums, smoothed = engine.smooth(few, *rows[:3], size=rows.columns.shape[1])
    trend = rows.trend(sums, few)
    noise = model.noise_variance(trend, degrees, options.noise_variance / rows.unit**2)
    mean, variance = model.predictive(trend, smoothed, rows.columns[:, :-1])
    squares, leverage = (
        (rows.targets[:, None] - mean) ** 2 / noise,
        rows.weights[:, None] * variance,
    )
    left_out = squares / jnp.maximum(1 - leverage, epsilon(noise) ** 0.5)

    typical = jnp.exp(jnp.log(noise).mean())
    floor = noise_floor(jnp.ones_like(typical))
    # If most rows are fitted exactly, the t's scale falls without end, and `rows.unit` with it.
    exact = heavy & (2 * counts @ at_floor(squares.mean(1), floor) > counts.sum())
    fitted = _Round(
        posterior,
        precisions,
        typical * rows.unit**2,
        leverage.mean(1).sum(),
        roughness(inputs[:, 0], mean.mean(1)) if engine is kalman else jnp.zeros_like(typical),
        evidence,
        n_weighed,
        at_floor(typical, floor) | exact,
        population and trend.mean.mean(1),
    )
    left_out = left_out.mean(1) + epsilon(noise)
    if population:
        # In a short group an outlier spoils the other rows' predictions, but not the shared curve.
        level = _median(rows.targets, counts)
        both = jnp.stack([left_out, (rows.targets - level) ** 2 / typical + epsilon(noise)])
        odds = jax.vmap(lambda x: student.advantage(x, _median(x, counts), counts))(both)
        left_out = both[odds.argmax()]
    return fitted, (squares + variance).mean(1), left_out


def _with_best_noise(
    readings: Dataset,
    n_sites: Array,
    status: Array,
    options: Options,
    population: Population | None,
) -> tuple[_Round, Array, Info]:
    """A round under Gaussian noise, and then EM under Student's t if that is worth trying.

    One loop holds both, so that a round is compiled once. Also says whether the t was kept.
    """
    counts, chosen = readings.weights, jnp.isnan(options.student)
    a_round = jax.jit(
        lambda precisions, heavy: _round(readings, precisions, heavy, n_sites, options, population)
    )

    def step(state: tuple) -> tuple[tuple, Array, Array]:
        gaussian, _, precisions, heavy = state
        fitted, squares, left_out = a_round(precisions, heavy)
        gaussian = loops.where(heavy, gaussian, fitted)
        # A narrow kernel can pass through an outlier, so the first E-step leaves each row out.
        squares = jnp.where(heavy, squares, left_out)
        # A group's σ² has a prior, which the scale of its own residuals would ignore.
        scale = (
            jnp.where(heavy, 1, _median(squares, counts))
            if population
            else student.best_scale(squares, counts)
        )
        heavy |= jnp.where(
            chosen, student.advantage(squares, scale, counts) > WORTH_TRYING, options.student == 1
        )
        new = student.e_step(squares, jnp.where(jnp.isnan(options.noise_variance), scale, 1))
        new = jnp.maximum(new, jnp.finfo(new.dtype).tiny ** 0.5)  # so that products stay in range
        change = (jnp.abs(jnp.log(new / precisions)) * (counts > 0)).max()
        settled = ~heavy | (change < math.log(PRECISION_TOLERANCE))
        return (
            (gaussian, fitted, new, heavy),
            fitted.log_evidence,
            first_status((settled, Status.CONVERGED)),
        )

    start = jnp.ones_like(counts), jnp.bool_(False)
    blank = jax.tree.map(jnp.zeros_like, a_round.eval_shape(*start)[0])
    (gaussian, last, _, heavy), info = iterate(
        step,
        (blank, blank, *start),
        status=status,
        objective=blank.log_evidence,
        max_iter=MOST_ROUNDS,
    )
    gain = last.log_evidence - gaussian.log_evidence
    share = counts @ (last.precisions < student.DISCOUNTED) / counts.sum()
    most = MOST_IN_A_GROUP if population else 1 / (student.DEGREES + 1)
    outlying = share <= jnp.where(last.floored, MOST_BESIDE_EXACT, most)
    heavy &= ~chosen | (outlying & (gain > STUDENT_ODDS + STUDENT_ODDS_A_ROW * last.n_weighed))
    return loops.where(heavy, last, gaussian), heavy, info


@jax.jit
@on_any_device
def fit(
    dataset: Dataset,
    options: Options = Options(),  # noqa: B008
    population: Population | None = None,
) -> tuple[Process, Info]:
    """The posterior of a Gaussian process. `info.objective` is its log evidence.

    A group of a `population` takes its prior from there, and may have any number of rows.
    """
    used, total = dataset.weights > 0, dataset.weights.sum()
    finite = jnp.isfinite(dataset.inputs).all(1) & jnp.isfinite(dataset.targets)
    status = first_status(
        ((used & ~finite).any(), Status.NON_FINITE),
        (~(total >= (0 if population else 2)), Status.TOO_FEW_ROWS),
    )
    origin, scale = population[:2] if population else input_scales(dataset)
    if population:  # so that a group with no rows has some that are finite
        inputs, targets = jnp.where(used[:, None], dataset.inputs, origin), dataset.targets
        dataset = dataset._replace(inputs=inputs, targets=jnp.where(used, targets, 0))
    rows, order = in_order(dataset, origin, scale)
    n_readings, n_sites = count_readings(rows)
    copies = positive_or(total / jnp.maximum(n_readings, 1 if population else 2), 1)

    best, heavy, info = _with_best_noise(
        rows._replace(weights=rows.weights / copies), n_sites, status, options, population
    )
    components, gamma, kernel_probability, trend_probability = best.posterior
    precisions = jnp.ones_like(best.precisions).at[order].set(best.precisions)
    degrees = jnp.where(heavy, student.DEGREES, jnp.inf).astype(total.dtype)
    process = Process(
        components,
        origin,
        scale,
        precisions,
        copies,
        best.noise_variance,
        degrees,
        gamma / scale**2,
        best.n_parameters,
        best.roughness,
        kernel_probability,
        trend_probability,
        best.effects,
    )
    status = first_status(
        (status != Status.RUNNING, status),
        (~jnp.isfinite(best.log_evidence + best.noise_variance), Status.BREAKDOWN),
        (best.floored & jnp.isnan(options.noise_variance), Status.NOISE_AT_FLOOR),
        otherwise=Status.CONVERGED,
    )
    return process, info._replace(status=status, objective=best.log_evidence)
