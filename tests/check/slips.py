"""Plausible mistakes in the catalogue's formulas, in NumPy.

A slip takes the production function's result and the problem's arguments, and returns wrong values
for some leaves of the result. Those leaves, and no others, must then be blamed.
"""

from statistics import NormalDist

import numpy as np

SLIPS = {}


def slip(entry):
    def register(function):
        SLIPS[function.__name__] = (entry, function)
        return function

    return register


@slip("gaussian.marginal")
def offset_left_out_of_2_115(right, prior, likelihood):
    return {"mean": likelihood.matrix @ prior.mean}


@slip("gaussian.marginal")
def precision_for_covariance_in_2_115(right, prior, likelihood):
    A, _, noise = likelihood
    return {"covariance": noise + A @ np.linalg.inv(prior.covariance) @ A.T}


@slip("gaussian.posterior")
def prior_mean_left_out_of_2_116(right, prior, likelihood, y):
    A, b, noise = likelihood
    return {"mean": right.covariance @ A.T @ np.linalg.solve(noise, y - b)}


@slip("ppca.latent_posterior, log_density")
def noise_dividing_in_12_42(right, params, X):
    return {"covariance": right.covariance / params.noise_variance**2}


@slip("ppca.impute")
def noise_left_out_of_a_gaps_deviation(right, params, X):
    return {"deviation": np.sqrt(right.deviation**2 - np.isnan(X) * params.noise_variance)}


@slip("ppca.closed_form")
def noise_not_subtracted_in_12_45(right, _, data):
    W = right.loadings
    return {"loadings": W * np.sqrt(1 + right.noise_variance / (W**2).sum(0))}


@slip("ppca.closed_form")
def d_for_d_minus_m_in_12_46(right, _, data):
    D, M = right.loadings.shape
    return {"noise_variance": right.noise_variance * (D - M) / D}


@slip("ppca.e_step")
def sample_mean_for_mu_in_12_54(right, params, data):
    M_inverse = right.covariance[..., 0] / params.noise_variance
    return {"mean": M_inverse @ params.loadings.T @ data.centred}


@slip("ppca.e_step")
def noise_left_out_of_12_55(right, params, data):
    return {"covariance": right.covariance / params.noise_variance}


@slip("ppca.e_step, with gaps")
def every_row_of_w_in_m_despite_gaps(right, params, data):
    _, W, sigma2 = params
    shared = sigma2 * np.linalg.inv(W.T @ W + sigma2 * np.eye(W.shape[1]))
    return {"covariance": np.broadcast_to(shared[..., None], right.covariance.shape)}


def book_loadings(mean, Ez, Ezz, data):
    """(12.56)."""
    x = data.centred + (data.sample_mean - mean)[:, None]
    return (x * data.weights) @ Ez.T @ np.linalg.inv(Ezz @ data.weights)


def book_noise(mean, W, Ez, Ezz, data, trace_sign=1):
    """(12.57)."""
    x = data.centred + (data.sample_mean - mean)[:, None]
    terms = (x**2).sum(0) - 2 * (Ez * (W.T @ x)).sum(0)
    terms += trace_sign * np.einsum("ijn,ij->n", Ezz, W.T @ W)
    return np.average(terms, weights=data.weights) / len(x)


@slip("ppca.m_step")
def outer_product_of_means_for_the_second_moment_in_12_56(right, old, stats, data):
    Ez = stats.mean
    return {"loadings": book_loadings(right.mean, Ez, Ez[:, None] * Ez, data)}


@slip("ppca.m_step")
def outer_product_of_means_for_the_second_moment_in_12_57(right, old, stats, data):
    Ez = stats.mean
    return {"noise_variance": book_noise(right.mean, right.loadings, Ez, Ez[:, None] * Ez, data)}


@slip("ppca.m_step")
def old_loadings_for_new_in_12_57(right, old, stats, data):
    noise = book_noise(right.mean, old.loadings, stats.mean, stats.second_moment, data)
    return {"noise_variance": noise}


@slip("ppca.m_step")
def minus_before_the_trace_in_12_57(right, old, stats, data):
    noise = book_noise(right.mean, right.loadings, stats.mean, stats.second_moment, data, -1)
    return {"noise_variance": noise}


@slip("ppca.m_step")
def n_for_nd_in_12_57(right, old, stats, data):
    return {"noise_variance": right.noise_variance * len(right.mean)}


@slip("ppca.m_step, with gaps")
def column_means_for_mu_despite_gaps(right, old, stats, data):
    return {"mean": data.sample_mean}


@slip("ppca.m_step, with gaps")
def nd_for_the_observed_count(right, old, stats, data):
    observed_share = np.average(data.observed.mean(0), weights=data.weights)
    return {"noise_variance": right.noise_variance * observed_share}


@slip("rvm.posterior")
def beta_left_out_of_7_82(right, params, data):
    return {"mean": right.mean / params.beta}


@slip("rvm.posterior")
def beta_left_out_of_7_83(right, params, data):
    return {"covariance": np.linalg.inv(np.diag(params.alpha) + data.design.T @ data.design)}


def weight_posterior(params, data):
    Phi = data.design
    Sigma = np.linalg.inv(np.diag(params.alpha) + params.beta * Phi.T @ Phi)
    return params.beta * Sigma @ Phi.T @ data.targets, Sigma


@slip("rvm.mackay_step")
def one_for_gamma_in_7_87(right, params, data):
    return {"alpha": 1 / weight_posterior(params, data)[0] ** 2}


@slip("rvm.mackay_step")
def n_for_n_minus_the_gammas_in_7_88(right, params, data):
    m, _ = weight_posterior(params, data)
    return {"beta": data.n_rows / ((data.targets - data.design @ m) ** 2).sum()}


@slip("rvm.predictive")
def beta_for_its_inverse_in_7_91(right, posterior, phi):
    return {"variance": right.variance - posterior.noise_variance + 1 / posterior.noise_variance}


@slip("rvm.predictive")
def intercept_taken_as_certain_in_7_91(right, posterior, phi):
    return {"variance": right.variance - posterior.noise_variance * posterior.intercept_leverage}


@slip("rvm.best_prior_variance")
def s_for_its_square_in_7_101(right, s, q2, *_):
    return {"prior_variance": np.maximum(q2 - s, 0) / s}


@slip("rvm.best_prior_variance")
def absolute_value_for_pruning_in_7_101(right, s, q2, *_):
    return {"prior_variance": np.abs(q2 - s) / s**2}


@slip("rvm.fit: the Newton step")
def diagonal_for_the_whole_curvature(right, ratio, data):
    return {"curvature": right.curvature * np.eye(len(ratio))}


@slip("rvm.m_step")
def posterior_variance_left_out_of_9_67(right, old, stats, data):
    return {"alpha": 1 / stats.mean**2}


@slip("rvm.m_step")
def gammas_left_out_of_9_68(right, old, stats, data):
    return {"beta": data.n_rows / ((data.targets - data.design @ stats.mean) ** 2).sum()}


@slip("ppca.factors.condition")
def psi_for_its_inverse_in_12_68(right, params, data):
    _, W, psi = params
    inner = np.einsum("di,dn,dj->nij", W, data.observed * psi[:, None], W)
    return {"covariance": np.linalg.inv(np.eye(W.shape[1]) + inner)}


@slip("ppca.factors.m_step")
def every_row_counted_despite_gaps_in_12_70(right, old, stats, data):
    share = data.observed @ data.weights / data.weights.sum()
    return {"noise_variance": right.noise_variance * share}


@slip("ppca.rotation.best_angle")
def quartimax_for_varimax(right, x, y):
    return {"angle": np.angle(((x + 1j * y) ** 4).sum()) / 4}


@slip("ppca.mixture.condition")
def weights_left_out_of_9_13(right, model, data):
    odds = right.responsibilities / model.weights[:, None]
    return {"responsibilities": odds / odds.sum(0)}


@slip("ppca.mixture.m_step")
def row_weights_left_out_of_9_22(right, stats, *_):
    return {"weights": stats.responsibilities.mean(1)}


@slip("rvm.laplace_posterior")
def y_for_y_times_1_minus_y_in_7_111(right, alpha, rows):
    design = np.column_stack([rows.design, np.ones(len(rows.design))])
    y = 1 / (1 + np.exp(-design @ np.append(right.weights, right.intercept)))
    precision = design.T * rows.weights * y @ design + np.diag(np.append(alpha, 0))
    return {"covariance": np.linalg.inv(precision)[:-1, :-1]}


@slip("rvm.laplace_posterior")
def row_weights_left_out_of_7_112(right, alpha, rows):
    y = 1 / (1 + np.exp(-rows.design @ right.weights - right.intercept))
    return {"weights": (rows.targets - y) @ rows.design / alpha}


@slip("rvm.laplace_posterior")
def determinant_not_halved_in_7_114(right, alpha, rows):
    return {"log_evidence": right.log_evidence + np.linalg.slogdet(right.covariance)[1] / 2}


@slip("rvm.log_odds")
def intercepts_variance_left_out_of_4_154(right, posterior, phi):
    centred = phi - posterior.design_mean
    variance = ((posterior.root @ centred) ** 2).sum()
    mean = posterior.target_mean + centred @ posterior.mean
    return {"probability": np.float64(NormalDist().cdf(mean / (8 / np.pi + variance) ** 0.5))}
