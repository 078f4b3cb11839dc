"""The sequential solver's entries, PRML 7.2.2. The references work with the N×N matrix C of (7.86).

A problem is the ratios v = β/α, the data, and a noise variance that is fixed or, if NaN, learned.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from prml_jax import rvm
from prml_jax.check.catalogue.claims import Equals
from prml_jax.check.catalogue.entry import Entry
from prml_jax.rvm import Data, Params
from prml_jax.rvm.solver import moves, newton
from prml_jax.rvm.solver.problem import Problem, Solution, from_params, normalise, solve

N, M, N_SLOTS = 14, 7, 5
NOISE = 0.2
# The ratios from which each kind of move is the best, if the targets need just the first three.
STARTS: dict[str, list[float]] = {
    "add": [10, 10, 0, 0],
    "prune": [10, 10, 10, 300],
    "re-estimate": [10, 10, 0.1, 0],
    "swap": [10, 10, 0, 3],
}


class Derivatives(NamedTuple):
    slope: Array
    curvature: Array


class _Unsquared(Problem):
    """Takes float32's route in float64, where a slip cannot hide among rounding errors."""

    @property
    def can_square(self) -> bool:
        return False


Form = Callable[[Problem], Problem]
FORMS: dict[str, Form] = {
    "": lambda problem: problem,
    ", no Gram matrix": lambda problem: problem._replace(gram=None),
    ", as in float32": lambda problem: _Unsquared(*problem._replace(gram=None)),
}


def _before(kind: str, random: np.random.Generator) -> tuple[np.ndarray, Data]:
    """Correlated bases in a random order, and noise that none of them can explain."""
    directions = np.linalg.qr(random.normal(size=(N, M + 1)))[0] * N**0.5
    mixing = np.eye(M) + random.uniform(0.05, 0.15, (M, M))
    # The first two bases explain most of the third, so a decoy has a larger quality than it does.
    mixing[:2, 2], mixing[2, 4] = 1.2, 1.2
    design = directions[:, :M] @ mixing
    targets = design[:, :3] @ random.uniform(1.2, 1.6, 3) + directions[:, M] * NOISE**0.5
    ratio = np.pad(STARTS[kind], (0, M - 4)) * random.uniform(0.8, 1.2, M)
    order = random.permutation(M)
    return ratio[order], Data._make([design[:, order], targets, float(N), np.zeros(M), 0.0, 0.0])


def _with_either_noise(function: Callable[..., Any], *leading: Any) -> Callable[..., Any]:
    """`function` with the noise learned, as in regression, and fixed, as in classification."""
    return lambda ratio, data: lax.map(
        lambda noise: function(*leading, ratio, data, noise), jnp.array([jnp.nan, NOISE])
    )


# What the solver computes. Its slots are put back in the order of the bases.


def _params(ratio: Array) -> Params:
    return Params(1 / (NOISE * ratio), jnp.asarray(1 / NOISE))


def _solved(form: Form, ratio: Array, data: Data, noise: Array) -> tuple[Problem, Solution]:
    problem = form(normalise(data, noise))
    return problem, solve(problem, from_params(problem, _params(ratio), N_SLOTS), best_noise=True)


def _by_basis(tableau: moves.Tableau) -> dict[str, Array]:
    slots, bases = tableau.slots, tableau.bases
    place = jax.nn.one_hot(slots.basis, M, axis=0)
    return {
        "ratio": place @ slots.ratio,
        "held": place[jnp.arange(M), tableau.slot_of] * (tableau.slot_of >= 0),
        "mean": place @ tableau.mean,
        "covariance": place @ tableau.covariance @ place.T,
        "variance": place @ tableau.variance,
        "P": place @ tableau.table[:, bases],
        "Q": tableau.quality[bases],
        "S": tableau.sparsity[bases],
        "misfit": tableau.misfit,
    }


def _move(form: Form, ratio: Array, data: Data, noise: Array) -> dict[str, Any]:
    problem, solution = _solved(form, ratio, data, noise)
    built = moves.build(problem, solution)
    move = moves.best_move(problem, built)
    moved = moves.apply(*moves.plan(problem, built, move))
    return {
        "log_evidence": solution.log_evidence,
        "built": _by_basis(built),
        "gain": move.gain,
        "moved": _by_basis(moved),
    }


def _sequential_step(ratio: Array, data: Data, noise: Array) -> tuple[Array, Array]:
    alpha, beta = rvm.sequential_step(_params(ratio), data, noise)
    return 1 / alpha, 1 / beta


def _refined(ratio: Array, data: Data) -> dict[str, Array]:
    """Both of float32's refinements, given an error in P for them to remove."""
    problem, solution = _solved(FORMS[", as in float32"], ratio, data, jnp.asarray(jnp.nan))
    tableau = moves.build(problem, solution)
    move = moves.best_move(problem, tableau)
    cells = tableau.cells.at[:N_SLOTS, N_SLOTS + move.basis].multiply(1 + 1e-5)
    P = moves._from_residuals(problem, solution, cells[:N_SLOTS, N_SLOTS:])[0]
    _, entering = moves.plan(problem, tableau._replace(cells=cells), move)[1].rows
    return {
        "P": jax.nn.one_hot(solution.slots.basis, M, axis=0) @ P,
        "entering": entering[N_SLOTS:],
    }


def _newton_terms(ratio: Array, data: Data, noise: Array) -> Derivatives:
    problem, solution = _solved(FORMS[""], ratio, data, noise)
    slope, curvature = newton.slope_and_curvature(problem, moves.build(problem, solution))
    place = jax.nn.one_hot(solution.slots.basis, M, axis=0)
    return Derivatives(place @ slope, place @ curvature @ place.T)


# The references.


def _products(ratio: Array, Phi: Array, t: Array) -> tuple[Array, Array, Array]:
    """ΦᵀC⁻¹Φ, ΦᵀC⁻¹t and tᵀC⁻¹t, with C in units of the noise variance."""
    both = jnp.column_stack([Phi, t])
    products = both.T @ jnp.linalg.solve(jnp.eye(N) + (Phi * ratio) @ Phi.T, both)
    return products[:M, :M], products[:M, M], products[M, M]


def _noise(ratio: Array, data: Data, noise: Array) -> Array:
    return jnp.where(noise > 0, noise, _products(ratio, data.design, data.targets)[2] / N)


def _evidence(ratio: Array, data: Data, noise: Array) -> Array:
    noise = _noise(ratio, data, noise)
    return rvm.log_evidence_of_variances(ratio * noise, noise, data)


def _at_unit_norm(ratio: Array, data: Data) -> tuple[Array, Array, Array]:
    norms = jnp.linalg.norm(data.design, axis=0)
    return ratio * norms**2, data.design / norms, data.targets / jnp.linalg.norm(data.targets)


def _dense_tableau(ratio: Array, data: Data) -> dict[str, Array]:
    """S and Q by their definitions (7.102)-(7.103), and the posterior by Woodbury's (C.7)."""
    v, Phi, t = _at_unit_norm(ratio, data)
    G, Q, misfit = _products(v, Phi, t)
    covariance = jnp.diag(v) - v[:, None] * G * v
    return {
        "ratio": v,
        "held": (v > 0) * 1.0,
        "mean": v * Q,
        "covariance": covariance,
        "variance": jnp.diagonal(covariance),
        "P": v[:, None] * G,
        "Q": Q,
        "S": jnp.diagonal(G),
        "misfit": misfit,
    }


def _best_of_all_moves(ratio: Array, data: Data, noise: Array) -> Array:
    """The ratios after trying every basis in every other's place, and in its own."""

    def in_place_of(leaving: Array) -> Array:
        others = ratio.at[leaving].set(0)
        G, q, r = _products(others, data.design, data.targets)

        def evidence(v: Array) -> Array:
            """Twice (7.85) by (7.94)-(7.95), summed over the bases that might enter."""
            volume = 1 + v * jnp.diagonal(G)
            misfit = r - v * q**2 / volume
            variance = jnp.where(noise > 0, noise, misfit / N)
            return -(jnp.log(volume) + N * jnp.log(variance) + misfit / variance).sum()

        def bisect(v: Array, step: Array) -> tuple[Array, None]:
            return jnp.where(jax.grad(evidence)(v + step) > 0, v + step, v), None

        best, _ = lax.scan(bisect, jnp.zeros(M), 2.0 ** jnp.arange(12, -50, -1))
        return others + jnp.diag(jnp.where(others > 0, 0, best))

    tried = lax.map(in_place_of, jnp.arange(M)).reshape(-1, M)
    return tried[lax.map(lambda new: _evidence(new, data, noise), tried).argmax()]


def _best_move(ratio: Array, data: Data, noise: Array) -> dict[str, Any]:
    new = _best_of_all_moves(ratio, data, noise)
    before, after = lax.map(lambda v: _evidence(v, data, noise), jnp.stack([ratio, new]))
    return {
        "log_evidence": before,
        "built": _dense_tableau(ratio, data),
        "gain": after - before,
        "moved": _dense_tableau(new, data),
    }


def _best_variances(ratio: Array, data: Data, noise: Array) -> tuple[Array, Array]:
    new = _best_of_all_moves(ratio, data, noise)
    return new * (variance := _noise(new, data, noise)), variance


def _exact(ratio: Array, data: Data) -> dict[str, Array]:
    """P, and the entering basis's row of ΦᵀC⁻¹Φ once the other has left."""
    new = _best_of_all_moves(ratio, data, jnp.asarray(jnp.nan))
    G, *_ = _products(*_at_unit_norm(jnp.where(new > 0, ratio, 0), data))
    return {"P": _dense_tableau(ratio, data)["P"], "entering": G[(new * (ratio == 0)).argmax()]}


def _derivatives(ratio: Array, data: Data, noise: Array) -> Derivatives:
    slope = jax.grad(lambda logs: _evidence(ratio * jnp.exp(logs), data, noise))
    hessian, value = jax.jacfwd(lambda logs: (slope(logs),) * 2, has_aux=True)(jnp.zeros(M))
    return Derivatives(value, -hessian)


_MOVES = {name: _with_either_noise(_move, form) for name, form in FORMS.items()}
_BEST_MOVE = Equals("the best of all moves", _with_either_noise(_best_move))
_before_a_swap = functools.partial(_before, "swap")

ENTRIES = (
    *(
        Entry(
            f"rvm.fit: {kind}{name}",
            "(7.85), (7.101)-(7.107)",
            move,
            functools.partial(_before, kind),
            _BEST_MOVE,
        )
        for name, move in _MOVES.items()
        for kind in STARTS
    ),
    Entry(
        "rvm.fit: float32's refinements",
        "(7.106)-(7.107)",
        _refined,
        _before_a_swap,
        Equals("dense algebra", _exact),
    ),
    Entry(
        "rvm.fit: the Newton step",
        "(7.85)",
        _with_either_noise(_newton_terms),
        _before_a_swap,
        Equals("(7.85)'s derivatives", _with_either_noise(_derivatives)),
    ),
    Entry(
        "rvm.sequential_step",
        "(7.101), with β",
        _with_either_noise(_sequential_step),
        _before_a_swap,
        Equals("the best of all moves", _with_either_noise(_best_variances)),
    ),
)
