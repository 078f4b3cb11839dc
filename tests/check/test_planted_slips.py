"""Plant a slip in the source of each formula that a default fit runs. The catalogue must fail.

The table lists, under the entry that should notice, each function with the text to find in it and
the text to put there. Only that entry is run, and it must fail by its verdict, not by an exception.
"""

import contextlib
import inspect
import os
import pkgutil
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import pytest

import prml_jax
from prml_jax.check.catalogue import ENTRIES, run_catalogue
from prml_jax.numerics import compiler

MOVES, PROBLEM = "rvm.solver.moves:", "rvm.solver.problem:"
VARIATIONAL = "ppca.variational:"
BERNOULLI = "rvm.likelihoods.bernoulli:"
IN_A_SWAP = "S + pivot * P**2, Q + pivot * m * P", "S + 7 * pivot * P**2, Q - pivot * m * P"

# RVR and ARDRegressor. RVC runs the same solver.
REGRESSION = {
    "rvm.prepare, with an intercept": [
        ("rvm.data:prepare", "total - intercepts", "total"),
        ("rvm.data:prepare", "root_weights(weights)", "weights"),
        ("rvm.data:prepare", "positive_or(total, 1)", "len(targets)"),
        ("rvm.data:in_few_rows", "triangle[:, -1]", "triangle[:, -1].at[-1].set(0)"),
        ("rvm.data:mixed", "data.design_mean @ mixing", "mixing @ data.design_mean"),
        ("rvm.inference:Posterior.intercept", "target_mean - ", "target_mean + "),
        ("numerics.floats:centre", "(anchor + shift)", "(anchor - shift)"),
    ],
    "rvm.reduction.kernel_root": [
        ("rvm.kernels:Kernel.__call__", "-self.separation(x, y)", "-self.separation(x, y) / 2"),
        ("rvm.kernels:_weighted_distance", "g * penalty", "g**2 * penalty"),
        ("rvm.reduction:kernel_root", "- root[:, pivot] @ root", "+ root[:, pivot] @ root"),
        ("rvm.reduction:kernel_root", "unexplained - row**2", "unexplained - row"),
    ],
    "rvm.posterior": [
        ("rvm.inference:posterior", "beta * (t @ Phi)", "t @ Phi"),
        ("rvm.inference:posterior", "alpha) @ mean**2", "alpha) @ mean"),
        ("rvm.inference:ridge_from_products", "root *= deviation", "root *= deviation[:, None]"),
        ("rvm.inference:log_evidence_from", "+ log_det", "- log_det"),
    ],
    "rvm.posterior, in float32": [
        ("rvm.inference:posterior", "jnp.sqrt(beta) * t", "beta * t"),
        ("rvm.inference:ridge_from_rows", "2 * jnp.log", "jnp.log"),
    ],
    "rvm.predictive": [
        ("rvm.inference:predictive", "(1 + posterior.intercept_leverage)", "1"),
        ("rvm.inference:predictive", "posterior.root.T", "posterior.root"),
    ],
    "rvm.fit: add": [
        (PROBLEM + "normalise", "bases @ bases.T", "bases @ bases.T * 0.99"),
        (PROBLEM + "normalise", "fixed / target_norm**2", "fixed / target_norm"),
        (PROBLEM + "solve", " + slots.precision @ mean**2", ""),
        (PROBLEM + "Problem.best_noise", "self.n_rows", "(self.n_rows - 1)"),
        (PROBLEM + "Problem.log_evidence", "2 * jnp.log(self", "jnp.log(self"),
        (PROBLEM + "from_slot_params", "target_norm) ** 2", "target_norm)"),
        (MOVES + "from_products", "projections - mean @ rows", "projections + mean @ rows"),
        (MOVES + "from_products", "1 - (whitened**2)", "1 - (rows**2)"),
        (MOVES + "_best_ratio", "problem.n_rows - 1", "problem.n_rows"),
        (MOVES + "_best_ratio", "(s * (1 + ratio * s))", "(1 + ratio * s)"),
        (MOVES + "best_move", " + misfit / new - r / old", ""),
        (MOVES + "plan", "-move.ratio / (1 + move.ratio * s)", "-move.ratio / (1 + s)"),
        (MOVES + "plan", "jnp.where(first, m, q)", "jnp.where(first, m, 1)"),
        (MOVES + "apply", "row**2", "-(row**2)"),
        (MOVES + "plan", " + weight * q**2", " - weight * q**2"),
        (MOVES + "apply", "cells += ", "cells -= "),
        ("rvm.updates:best_prior_variance", "/ s**2", "/ s"),
    ],
    "rvm.fit: prune": [
        (MOVES + "best_move", "jnp.where(kept, a * tableau.variance, 1)", "1"),
        (MOVES + "plan", "(new == 0) & go, -1", "(new == 0) & go, k"),
    ],
    "rvm.fit: re-estimate": [
        (MOVES + "best_move", "pivot - a", "pivot"),
        (MOVES + "best_move", "own, a * m, q", "own, -a * m, q"),
        (MOVES + "plan", "old * new - ", "old * new + "),
    ],
    "rvm.fit: swap": [
        (MOVES + "with_slot_emptied", *IN_A_SWAP),
        (MOVES + "with_slot_emptied", "S + pivot * P**2", "S"),
        (MOVES + "with_slot_emptied", "Q + pivot * m * P", "Q"),
        (MOVES + "best_move", "nonnegative(q**2 / s)", "nonnegative(q**2)"),
        (MOVES + "best_move", " + jnp.where(own, 0, pivot * m**2)", ""),
        (MOVES + "plan", " + change * shared * leaving[:K]", ""),
        (MOVES + "plan", " + change * shared**2", ""),
        (MOVES + "plan", " + change * shared * m", ""),
    ],
    "rvm.fit: swap, no Gram matrix": [
        (MOVES + "plan", "@ problem.bases[index]", "@ problem.bases[slots.basis]"),
        (PROBLEM + "Problem.gram_rows", "transposed(self.bases[index])", "-self.bases[index].T"),
        (PROBLEM + "Problem.gram_among", "self.bases[index].T", "self.bases[index[::-1]].T"),
    ],
    "rvm.fit: swap, as in float32": [
        ("rvm.inference:ridge_from_rows", "triangle[:K, K] @ root", "root @ triangle[:K, K]"),
        (MOVES + "_from_residuals", " - a * P))", "))"),
        (MOVES + "_from_residuals", " + mean @ (a * P)", ""),
        (MOVES + "_from_residuals", " + (a * P**2).sum(0)", ""),
        (MOVES + "plan", " - slots.precision * explained", ""),
    ],
    "rvm.fit: float32's refinements": [
        (MOVES + "_from_residuals", "P += ", "P -= "),
        (MOVES + "plan", "products -= ", "products += "),
        (MOVES + "plan", "+ change * (defect", "- change * (defect"),
    ],
    "rvm.fit: the Newton step": [
        ("rvm.solver.newton:slope_and_curvature", "z**2 + diagonal - 1", "z**2 - 1"),
        ("rvm.solver.newton:slope_and_curvature", "2 * zz", "zz"),
        ("rvm.solver.newton:slope_and_curvature", "noise_is_free * zz", "zz"),
        ("rvm.solver.newton:_undetermined", " * root_precision[:, None]", ""),
    ],
    "rvm.sequential_step": [
        (PROBLEM + "slot_params", "[slots.basis] ** 2", "[slots.basis]"),
        (PROBLEM + "slot_params", "target_norm**2", "target_norm"),
    ],
}

RVC = {
    "rvm.likelihoods.bernoulli": [
        (BERNOULLI + "Bernoulli.log_likelihood", "t - 1", "1 - t"),
        (BERNOULLI + "Bernoulli.slope_and_curvature", "t * not_y - ", "t * not_y + "),
        (BERNOULLI + "Bernoulli.slope_and_curvature", "y * not_y", "y"),
        (BERNOULLI + "Bernoulli.smoothed", "kappa**2", "kappa"),
    ],
    "rvm.laplace_posterior": [
        ("rvm.laplace:quadratic_rows", "activations + slope", "slope"),
        ("rvm.laplace:quadratic_rows", "rows.weights * curvature", "curvature"),
        ("rvm.laplace:_log_posterior", "**2 / 2", "**2"),
        ("rvm.laplace:_irls_step", "volume / 2", "volume"),
        ("rvm.laplace:_irls_step", "2 * jnp.pi * ", ""),
    ],
    "rvm.updates.reestimate": [
        ("rvm.updates:reestimate", "gamma / ", "1 / "),
        ("rvm.inference:well_determined", ".sum(0)", ".sum(1)"),
    ],
    "rvm.propagation.propagate": [
        ("rvm.propagation:matched", "1 - variance", "1 + variance"),
        ("rvm.propagation:matched", "slope + mean * curvature", "slope"),
        ("rvm.propagation:propagate", "variance - 1", "variance"),
        ("rvm.propagation:propagate", "mean - own * factors.shift", "mean"),
        ("rvm.propagation:propagate", "variance / left", "variance"),
        ("rvm.propagation:propagate", "jnp.minimum(rows.weights, 1)", "rows.weights"),
    ],
    "rvm.log_odds": [
        (BERNOULLI + "_kappa", "/ 8", "/ 4"),
        (BERNOULLI + "log_odds", " - posterior.noise_variance", ""),
    ],
}

COMPLETE_PPCA = {
    "ppca.closed_form": [
        ("ppca.spectrum:_from_eigenpairs", "D - M, ", "D, "),
        ("ppca.spectrum:_from_eigenpairs", "values - sigma2", "values"),
        ("ppca.spectrum:_eigenpairs", "values / N", "values / (N - 1)"),
    ],
    "ppca.spectrum, by iteration": [
        ("ppca.spectrum:_eigenpairs", "positive_or(values,", "positive_or(values / N,"),
        ("ppca.spectrum:_from_eigenpairs", "first_columns(values, rank)", "values"),
        ("ppca.spectrum:sketch", "(data.weights / total)", "(1 / total)"),
        ("ppca.spectrum:sketch", "/ data.weights.sum()", "/ len(data.weights)"),
        ("ppca.spectrum:principal_axes", "U * lengths", "U * lengths**2"),
        ("numerics.subspace:by_iteration", "rotation.T @ basis", "basis[:n]"),
        ("numerics.subspace:_iterated_or_all", "values * trace", "values"),
    ],
    "ppca.fit: its log-likelihood": [
        ("ppca.spectrum:closed_form_log_likelihood", "(D - M) * jnp.log", "D * jnp.log"),
    ],
    "ppca.fit: an expanded step": [
        ("ppca.inference:condition", "outer.sum(1)", "outer.mean(1)"),
        ("ppca.updates:sums", "N * stats.covariance", "stats.covariance"),
    ],
    "ppca.generate, covariance": [
        ("ppca.inference:generate", "sigma2**0.5", "sigma2"),
        ("ppca.inference:covariance", "sigma2 * np.eye", "sigma2**2 * np.eye"),
    ],
    "ppca.streaming.rows_like": [("ppca.streaming:rows_like", "len(values) * ", "")],
}

PPCA_WITH_GAPS = {
    "ppca.latent_posterior, log_density": [
        ("ppca.inference:condition", "W.T / sigma2 @ x", "W.T @ x"),
        ("ppca.inference:condition", " + (z**2).sum(0)", ""),
        ("ppca.inference:condition", "data.row_counts * jnp.log(sigma2)", "jnp.log(sigma2)"),
        ("numerics.linalg:inverse_roots", "-multipliers, reduced", "multipliers, reduced"),
    ],
    "ppca.impute": [("ppca.inference:impute", "sigma2 + jnp.maximum", "jnp.maximum")],
    "ppca.log_likelihood": [
        ("ppca.em:expanded_em_step", "rows.weights @ log_densities", "log_densities.sum()"),
        ("ppca.streaming:e_step_sums", "data.weights @ log_densities", "log_densities.sum()"),
    ],
    "ppca.fit: an expanded step, with gaps": [
        ("ppca.data:prepare", "mask * weights)", "mask)"),
        ("ppca.data:Data.deviations", "mean - self.sample_mean", "self.sample_mean - mean"),
        ("ppca.data:Stats.second_moment", "self.covariance + ", ""),
        ("ppca.updates:sums", "weighted_z @ observed", "stats.mean @ observed"),
        ("ppca.updates:regress", " - z_mean[:, None] * z_mean", ""),
        ("ppca.updates:regress", "- (Wt * xz_mean)", "- 0.5 * (Wt * xz_mean)"),
        ("ppca.updates:regress", "sample_mean - (Wt", "sample_mean + (Wt"),
        ("ppca.updates:_pooled", "(total.counts * residuals).sum()", "residuals.sum()"),
        ("ppca.updates:_expanded", " + W @ mean", ""),
        ("ppca.updates:_expanded", " - mean[:, None] * mean", ""),
        ("ppca.updates:_expanded", "@ covariance).T", "@ covariance)"),
        ("ppca.updates:expanded_m_step", "_expanded(", "(lambda plain, _: plain)("),
        ("ppca.em:expanded_em_step", "data.sample_mean)", "params.mean)"),
        ("ppca.em:to_params", "2 * vector[-1]", "vector[-1]"),
        ("ppca.em:maximise_likelihood", "start.mean - sample_mean", "start.mean"),
    ],
    "ppca.streaming: an expanded step": [("ppca.streaming:e_step_sums", "X / scale", "X")],
    "ppca.streaming: moments": [
        ("ppca.streaming:totals", "weights @ values**2", "weights**2 @ values**2"),
        ("ppca.streaming:scatter", "data.centred * data.weights", "data.weighted"),
        ("ppca.streaming:expected_scatter", "jnp.sqrt(data.weights)", "data.weights"),
        ("ppca.streaming:expected_scatter", " + sigma2 * jnp.diag(gap @ data.weights)", ""),
    ],
}

AUTOMATIC_RANK = {
    "ppca.data.compress": [("ppca.data:compress", "data.weights / share", "data.weights")],
    "ppca.variational.update_latents": [
        (VARIATIONAL + "update_latents", " - seen[:, M]", " + seen[:, M]"),
        (VARIATIONAL + "Posterior.second_moment", "self.covariance + ", "2 * self.covariance + "),
    ],
    "ppca.variational.update_loadings": [
        (VARIATIONAL + "update_loadings", "jnp.append(ones, 0)", "jnp.append(2 * ones, 0)"),
        (VARIATIONAL + "Posterior.prior_variances", ".mean(1)", ".sum(1)"),
        (VARIATIONAL + "_bordered", "count[None]", "count[None] - 1"),
    ],
    "ppca.variational.shared_noise": [
        (VARIATIONAL + "squared_errors", "- 2 * ", "- "),
        (VARIATIONAL + "shared_noise", "errors.sum() / counts.sum()", "(errors / counts).mean()"),
    ],
    "ppca.variational.under_gamma_prior": [
        (VARIATIONAL + "under_gamma_prior", "a + counts / 2", "a + counts"),
    ],
    "ppca.variational.realign": [
        (VARIATIONAL + "realign", "q.second_moment[:M, :M]", "q.covariance[:M, :M]"),
        (VARIATIONAL + "realign", '"ij,jkd,lk->ild"', '"ji,jkd,kl->ild"'),
    ],
    "ppca.variational.update: its bound": [(VARIATIONAL + "update", "_det - M", "_det + M")],
    "ppca.predictive.conditional": [
        ("ppca.predictive:conditional", "(model.inflation * noise)", "model.inflation"),
        ("ppca.predictive:_given", "params.loadings / scale[:, None]", "params.loadings"),
    ],
}

FACTOR_ANALYSIS = {
    "ppca.factors.condition": [
        ("ppca.factors:whiten", "mean / scale", "mean"),
        ("ppca.factors:condition", "- data.column_counts", "+ data.column_counts"),
        ("ppca.data:Data.divided", "self.sample_mean / scale", "self.sample_mean"),
    ],
    "ppca.factors.m_step": [
        ("ppca.updates:regress", "total.squares / counts", "total.squares / total.all_rows"),
    ],
    "ppca.factors.lengthened_noise_step": [
        ("ppca.factors:lengthened_noise_step", ".sum(0) / psi", ".sum(0)"),
        ("ppca.factors:lengthened_noise_step", "data.column_counts", "data.weights.sum()"),
        ("ppca.factors:lengthened_noise_step", "free *= ", "free /= "),
    ],
    "ppca.rotation.best_angle": [("ppca.rotation:best_angle", "u - centred * u.mean()", "u")],
}

MIXTURE = {
    "ppca.mixture.condition": [
        ("ppca.mixture:_responsibilities", "jnp.log(weights)", "weights"),
        ("ppca.mixture:_responsibilities", "peak + jnp.log", "jnp.log"),
    ],
    "ppca.mixture.m_step": [
        ("ppca.mixture:m_step", "share.weights.sum()", "own.responsibilities.sum()"),
        (
            "ppca.mixture:m_step",
            "expand(new, own.latents, share)",
            "expand(new, own.latents, data)",
        ),
        ("ppca.mixture:share_of", "data.weights * jnp.maximum", "jnp.maximum"),
        ("ppca.data:Data.reweighted", "self.centred @ weights", "self.centred @ self.weights"),
    ],
    "ppca.mixture.impute": [("ppca.mixture:impute", " + (means - mean) ** 2", "")],
}

# GPR, and the twin of RVR and RVC.
PROCESS = {
    "gp.predict, by Kalman, ν = 5/2": [
        ("gp.kalman:_stationary", "2.0 ** (i + j)", "2.0 ** (i * j)"),
        ("gp.kalman:_filter", "4 * nu * gamma", "2 * nu * gamma"),
        ("gp.kalman:_filter", "(1 + weight * with_y[0])", "(1 + with_y[0])"),
        ("gp.kalman:_sums", "constant_values=1", "constant_values=2"),
        ("gp.kalman:smooth", "error * shrinkage - pull", "error * shrinkage + pull"),
        ("gp.kalman:smooth", "shrinkage + weight * lost", "shrinkage"),
        ("gp.model:correlation", "r**2 / 3", "r**2 / 2"),
        ("gp.model:integrate_trend", "total - sum_leading", "total + sum_leading"),
        ("gp.model:log_evidence", "+ trend.log_det", "- trend.log_det"),
        ("gp.model:predictive", "trend.units * trend.mean", "trend.mean"),
        ("gp.prediction:predict", "(1 + variances)", "variances"),
        ("gp.prediction:covariance", "own + left", "own - left"),
    ],
    "gp.predict, by Cholesky, rbf": [
        ("gp.dense:kernel", "jnp.sqrt(one.gamma)", "one.gamma"),
        ("gp.dense:_whitener", "root * roots", "root * weights"),
        ("gp.dense:smooth", "one.ratio - (k**2)", "one.ratio + (k**2)"),
    ],
    "gp.fit, its slope in the widths": [
        ("gp.dense:derivatives", "(pull * K).sum() / 2", "(pull * K).sum()"),
        ("gp.dense:derivatives", "x**2 - (x * (pulled", "x**2 + (x * (pulled"),
    ],
    "gp.student.e_step, bound": [("gp.student:e_step", "(DEGREES + 1) / (", "DEGREES / (")],
    "gp.pooling.e_step": [
        ("gp.population:log_joint", "a * jnp.log(b)", "b * jnp.log(a)"),
        ("gp.pooling:e_step", "precision * trend.mean[:, None]", "trend.mean[:, None]"),
    ],
    "gp.pooling.update_priors": [
        ("gp.pooling:update_priors", "shape / precision", "shape * precision")
    ],
    "gp.pooling.curve_posterior": [("gp.pooling:curve_posterior", "- log_det", "+ log_det")],
    "rvm.likelihoods.poisson": [
        ("rvm.likelihoods.poisson:Poisson.slope_and_curvature", ", jnp.exp(a)", ", t")
    ],
    "gp.student.m_step": [("gp.student:m_step", "/ weights.sum()", "/ (weights @ precisions)")],
}
LATENT = COMPLETE_PPCA, PPCA_WITH_GAPS, AUTOMATIC_RANK, FACTOR_ANALYSIS, MIXTURE
PATHS = REGRESSION, RVC, PROCESS, *LATENT
SLIPS = [(entry, *slip) for path in PATHS for entry, slips in path.items() for slip in slips]
BY_NAME = {entry.name: entry for entry in ENTRIES}


def replaced(source, old, new):
    assert source.count(old) == 1, f"{old!r} occurs {source.count(old)} times: update the table"
    return source.replace(old, new)


def with_slip(name, old, new):
    """The function, free of its decorators, and the code that it has once `old` is replaced."""
    found = pkgutil.resolve_name(f"prml_jax.{name}")
    function = inspect.unwrap(getattr(found, "fget", found))
    source = replaced(textwrap.dedent(inspect.getsource(function)), old, new)
    codes = filter(inspect.iscode, compile(source, name, "exec").co_consts)
    return function, next(code for code in codes if code.co_name == function.__name__)


def forget_programs():
    jax.clear_caches()
    compiler.clear()


@contextlib.contextmanager
def planted(name, old, new):
    """Replacing the code, and not the name, reaches every module that has imported the function."""
    function, wrong = with_slip(name, old, new)
    right, function.__code__ = function.__code__, wrong
    forget_programs()
    try:
        yield
    finally:
        function.__code__ = right
        forget_programs()


def test_the_table_matches_the_source():
    for entry, *slip in SLIPS:
        assert entry in BY_NAME
        with_slip(*slip)


@pytest.mark.slow
@pytest.mark.parametrize(("entry", "name", "old", "new"), SLIPS)
def test_the_catalogue_fails(entry, name, old, new):
    with planted(name, old, new):
        assert not run_catalogue([BY_NAME[entry]]).ok


@pytest.mark.slow
def test_planting_alone_fails_nothing_and_a_slip_is_taken_out_again():
    swap = [BY_NAME["rvm.fit: swap"]]
    with planted(MOVES + "with_slot_emptied", "S + pivot * P**2", "P**2 * pivot + S"):
        run_catalogue(swap).assert_ok()
    with planted(MOVES + "with_slot_emptied", *IN_A_SWAP):
        assert not run_catalogue(swap).ok
    run_catalogue(swap).assert_ok()


@pytest.mark.slow
def test_the_command_fails(tmp_path):
    shutil.copytree(Path(prml_jax.__file__).parent, tmp_path / "prml_jax")
    file = tmp_path / "prml_jax" / "rvm" / "solver" / "moves.py"
    file.write_text(replaced(file.read_text("utf-8"), *IN_A_SWAP), "utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "prml_jax", "check"],
        cwd=tmp_path,
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 1
    assert done.stdout.startswith("FAILED")
    assert "rvm.fit: swap: look at" in done.stdout
