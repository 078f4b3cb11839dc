"""What a latent model says of a row's cells, given that the model is an estimate.

Three things are added to the conditional (2.81)-(2.82). The loadings are uncertain. Each column has
its own error, found by predicting each observed cell from the rest of its row. And that error is
itself an estimate, so a cell is a Student's t.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from prml_jax.numerics.floats import epsilon, noise_floor, positive_or
from prml_jax.numerics.linalg import inverse_root, inverse_roots, solve_roots, transposed
from prml_jax.numerics.tracing import on_any_device
from prml_jax.ppca.blocks import Blocks, weakest_cut
from prml_jax.ppca.data import Data, Params, Stats
from prml_jax.ppca.inference import condition, outer_rows
from prml_jax.ppca.variational import Posterior

# The model's own noise counts as this many rows towards a column's error.
PRIOR_ROWS = 3.0
# In draws, a row teaches a column's regression if it holds this many more cells, and at least this
# share of the rows do. The first is set by the coverage of Rubin's rules in `bench.imputation`.
PREDICTORS, LEAST_INFORMATIVE = 5, 0.1


class Predictive(NamedTuple):
    """A cell's squared scale is error + uncertaintyᵀE[z̃²] + inflation · wᵀcov[z]w."""

    params: Params  # what z is inferred with; it has a noise for each column
    error: Float[Array, " D"]
    uncertainty: Float[Array, "D terms"]  # the variance of each loading, and last of μ
    inflation: Float[Array, " D"]
    degrees: Float[Array, " D"]
    seen: Float[Array, ""]  # the share of the fitted cells that were observed
    blocks: Blocks | None = None  # if the fitted table had gaps

    def rescaled(self, ratio: Float[Array, " D"]) -> "Predictive":
        """For columns multiplied by `ratio`."""
        (mean, W, noise), squares = self.params, ratio**2
        return self._replace(
            params=Params(mean * ratio, W * ratio[:, None], noise * squares),
            error=self.error * squares,
            uncertainty=self.uncertainty * squares[:, None],
            blocks=self.blocks and self.blocks._replace(untied=self.blocks.untied * ratio[:, None]),
        )


class _Rows(NamedTuple):
    """Rows given their observed cells. Residuals are in noise deviations, and zero in gaps."""

    latents: Stats
    log_density: Float[Array, " N"]
    observed: Float[Array, "D N"]
    residuals: Float[Array, "D N"]
    leverage: Float[Array, "D N"]  # wᵀcov[z]w over the noise variance

    @property
    def surprises(self) -> Float[Array, "D N"]:
        """Each cell's squared error over its variance, when it is predicted from the others."""
        return self.residuals**2 / jnp.maximum(1 - self.leverage, epsilon(self.leverage) ** 0.75)


def _given(params: Params, X: Float[Array, "N D"]) -> _Rows:
    scale = jnp.sqrt(params.noise_variance)
    x, W = (X - params.mean).T / scale[:, None], params.loadings / scale[:, None]
    observed, zeros = (~jnp.isnan(x)).astype(x.dtype), jnp.zeros_like(scale)
    data = Data(jnp.where(observed > 0, x, 0), observed, jnp.ones_like(x[0]), zeros)
    stats, log_density = condition(Params(zeros, W, jnp.ones((), x.dtype)), data)
    leverage = jnp.maximum(transposed(outer_rows(W)) @ stats.covariance.reshape(-1, len(X)), 0)
    residuals = (data.centred - W @ stats.mean) * observed
    return _Rows(stats, log_density - jnp.log(scale) @ observed, observed, residuals, leverage)


def _calibrated(
    params: Params,
    noise: Array,
    uncertainty: Array,
    surprise: Float[Array, " D"],
    degrees: Float[Array, " D"],
    counts: Float[Array, " D"],
    variances: Float[Array, " D"],
) -> Predictive:
    """Scale each column's variances so that its total `surprise` matches its `degrees`."""
    # A noise that all columns share can be far more than a small column's whole variance.
    expected = jnp.minimum(variances / noise, 1) ** (1 - 1 / jnp.maximum(counts, 1))
    degrees = jnp.maximum(degrees, 0) + PRIOR_ROWS
    ratio = (surprise + PRIOR_ROWS * expected) / degrees + noise_floor(jnp.ones_like(surprise))
    inflation = jnp.maximum(ratio, 1)
    return Predictive(
        params,
        ratio * noise,
        ratio[:, None] * uncertainty,
        inflation,
        degrees,
        jnp.ones_like(ratio[0]),
    )


@on_any_device
def from_posterior(q: Posterior, data: Data, shared: bool = False) -> Predictive:
    """The loadings' uncertainty acts as more noise when z is inferred."""
    uncertainty, counts = jnp.maximum(jnp.diagonal(q.covariance), 0), data.column_counts
    params = Params(q.mean[-1], q.mean[:-1].T, q.noise_variance + uncertainty.sum(1))
    rows = _given(params, (data.centred / data.masked(jnp.ones_like(data.centred))).T)
    surprise = rows.surprises @ data.weights * params.noise_variance / q.noise_variance
    # A column's fit takes one degree of freedom for each well-determined parameter, (3.91).
    taken = 1 + (1 - (uncertainty[:, :-1] / positive_or(q.prior_variances, 1)).clip(max=1)).sum(1)
    params = params._replace(mean=params.mean + data.sample_mean)
    variances = data.column_squares / positive_or(counts, 1)
    model = _calibrated(
        params, q.noise_variance, uncertainty, surprise, counts - taken, counts, variances
    )
    # Unless the noise is `shared`, columns were standardised, by a deviation that is an estimate.
    most = jnp.inf if shared else jnp.maximum(counts - 1, 1)
    seen = counts.mean() / positive_or(data.weights.sum(), 1)
    degrees, blocks = jnp.minimum(model.degrees, most), weakest_cut(params, data)
    return model._replace(degrees=degrees, seen=seen, blocks=blocks)


@on_any_device
def at_maximum(
    params: Params, rank: Int[Array, ""], counts: Array, variances: Float[Array, " D"] | None
) -> Predictive:
    """For PPCA's maximum likelihood fit to complete rows, whose columns have these `variances`.

    There the data's covariance differs from the model's only outside the principal subspace, so
    the errors follow from its diagonal. Without `variances`, they are taken to be the model's.
    """
    mean, W, sigma2 = params
    noise, M = jnp.full_like(mean, sigma2), W.shape[1]
    root, _ = inverse_root(jnp.eye(M, dtype=W.dtype) + W.T @ W / sigma2)
    left = jnp.maximum(1 - ((W @ root.T) ** 2).sum(1) / sigma2, epsilon(W) ** 0.75)
    modelled = (W**2).sum(1) + sigma2
    variances = modelled if variances is None else variances
    surprise = counts * jnp.maximum(1 + (variances - modelled) / (sigma2 * left), 0)
    in_use, degrees = jnp.append(jnp.arange(M) < rank, True), counts - rank - 1
    uncertainty = (noise / jnp.maximum(degrees, 1))[:, None] * in_use
    params = params._replace(noise_variance=noise)
    return _calibrated(params, noise, uncertainty, surprise, degrees, counts, variances)


@on_any_device
def conditional(model: Predictive, X: Float[Array, "N D"]) -> tuple[Array, Array, Array]:
    """The location and squared scale that each cell has if it is a gap; each row's log density."""
    (mean, W, noise), rows = model.params, _given(model.params, X)
    z, covariance = rows.latents
    squares = jnp.vstack([z**2 + jnp.diagonal(covariance).T, jnp.ones_like(z[0])])
    variance = model.uncertainty @ squares + (model.inflation * noise)[:, None] * rows.leverage
    arbitrary, unknown = _across_blocks(model, rows)
    return mean + z.T @ W.T - arbitrary, model.error + variance.T + unknown**2, rows.log_density


def _across_blocks(model: Predictive, rows: _Rows) -> tuple[ArrayLike, ArrayLike]:
    """The part of each cell's Wz that rests on an arbitrary choice, and the deviation it leaves."""
    if model.blocks is None:
        return 0, 0
    share = model.blocks.across(rows.observed, model.params.noise_variance).T
    untied = model.blocks.untied
    return share * (untied @ rows.latents.mean).T, share * jnp.linalg.norm(untied, axis=1)


class Normals(NamedTuple):
    """What one joint draw is made from. All but `spread` are standard normal."""

    latents: Float[Array, "N M"]
    cells: Float[Array, "N D"]
    loadings: Float[Array, "D terms"]
    spread: Float[Array, " D"]  # √(ν/χ²) for each column's degrees of freedom


@on_any_device
def draw(model: Predictive, X: Float[Array, "N D"], normals: Normals) -> Float[Array, "N D"]:
    """A value for each cell as if it were a gap. All rows share one draw of the parameters."""
    (mean, W, noise), rows = model.params, _given(model.params, X)
    # Drawing z from the prior and taking off what its own observed cells reveal leaves a draw of
    # the posterior's error, with no matrix root for each row.
    imagined = mean + normals.latents @ W.T + jnp.sqrt(noise) * normals.cells
    revealed = _given(model.params, jnp.where(jnp.isnan(X), jnp.nan, imagined)).latents.mean
    z, error = rows.latents.mean.T, normals.latents - revealed.T
    unknown = jnp.sqrt(model.inflation) * (error @ W.T) + jnp.sqrt(model.error) * normals.cells
    # The variational posterior takes the latents as seen, and so is too sure of the loadings. A
    # regression on the observed cells is as uncertain as the whole error of its prediction, and
    # learns only from the rows that hold those cells too.
    informative = jnp.maximum(model.seen**PREDICTORS, LEAST_INFORMATIVE)
    whole = 1 + model.inflation * noise * _usual_leverage(model) / (model.error * informative)
    moved = jnp.sqrt(whole[:, None] * model.uncertainty) * normals.loadings
    arbitrary, untied = _across_blocks(model, rows)
    unknown += untied * ((z + error) @ normals.loadings[:, :-1].T) / W.shape[1] ** 0.5
    unknown += (z + error) @ moved[:, :-1].T + moved[:, -1]
    return mean + z @ W.T - arbitrary + normals.spread * unknown


def _usual_leverage(model: Predictive) -> Float[Array, " D"]:
    """wᵀcov[z]w over the noise variance, for a row's only gap."""
    leverage = _given(model.params, model.params.mean[None]).leverage[:, 0]
    return leverage / jnp.maximum(1 - leverage, epsilon(leverage) ** 0.75)


class Diagnosis(NamedTuple):
    """T² + Q is a row's squared Mahalanobis distance over its `n_cells` observed cells."""

    t2: Float[Array, " N"]
    q: Float[Array, " N"]
    n_cells: Float[Array, " N"]
    degrees: Float[Array, " N"]  # of the covariance that the distance is measured by
    worst_column: Int[Array, " N"]
    log_density: Float[Array, " N"]


@on_any_device
def diagnose(model: Predictive, X: ArrayLike) -> Diagnosis:
    """Each column is measured against its own error, so its units make no difference."""
    noise = model.error + model.uncertainty.sum(1)
    rows = _given(model.params._replace(noise_variance=noise), jnp.asarray(X))
    (z, covariance), n_cells = rows.latents, rows.observed.sum(0)
    distance = (z**2).sum(0) + (rows.residuals**2).sum(0)
    # Over rows, E[z | x] has covariance I − cov[z | x], which is singular if cells are too few.
    identity = jnp.eye(len(z), dtype=z.dtype)[..., None] * (1 + epsilon(z) ** 0.5)
    t2 = (z * solve_roots(inverse_roots(identity - covariance)[0], z)).sum(0)
    degrees = model.degrees @ rows.observed / jnp.maximum(n_cells, 1)
    worst = jnp.where(rows.observed > 0, rows.surprises, -1).argmax(0)
    return Diagnosis(t2, jnp.maximum(distance - t2, 0), n_cells, degrees, worst, rows.log_density)
