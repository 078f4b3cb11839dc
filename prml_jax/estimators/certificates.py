"""How each model's fits are put to `check_maxima`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import PyTree

from prml_jax import ppca
from prml_jax.check import fitted, positive
from prml_jax.estimators.bases import Bases
from prml_jax.estimators.outcomes import Outcome
from prml_jax.rvm.model import Rows


class Certificate(NamedTuple):
    """`restate(*arguments(outcome, rows), *shared)` gives one fit's `params` and `data`.

    `objective(params, data)` must then be at a maximum. `arguments` runs on the host, on stacks
    whose inputs and targets have had the outcome's shift taken off; `restate` runs under jit.
    `footprint(N, D)` is the floats that it needs.
    """

    arguments: Callable[[Outcome, Rows], tuple]
    restate: Callable[..., tuple[PyTree, PyTree]]
    objective: Callable[[PyTree, PyTree], Any]
    constraints: PyTree
    footprint: Callable[[int, int], int] = lambda N, D: 16 * N * D
    shared: tuple = ()


PPCA_CERTIFICATE = Certificate(
    lambda outcome, rows: (outcome.model, rows.inputs, rows.weights),
    fitted.ppca_problem,
    fitted.ppca_objective,
    ppca.Params(None, None, positive),  # type: ignore[arg-type]
)


def regression_certificate(bases: Bases, fit_intercept: bool, fixed_noise: bool) -> Certificate:
    def footprint(N: int, D: int) -> int:
        return 4 * N * bases.count(N, D) + 8 * min(N, bases.count(N, D)) ** 2

    return Certificate(
        lambda outcome, rows: (outcome.model, bases.prepare(rows)),
        fitted.rvm_problem,
        fitted.rvm_objective,
        positive,
        footprint,
        (fit_intercept, fixed_noise),
    )


def classification_certificate(bases: Bases, fit_intercept: bool) -> Certificate:
    """That the fit is the fixed point of PRML 7.2.3.

    The weights maximise (7.109) under the fitted α. And α, the pruned included, is at a local
    maximum of (7.118) with B and t̂ held at those weights. That is not a maximum of (7.114), in
    which B moves with α; and nothing is said of the kernel's width.
    """
    return regression_certificate(bases, fit_intercept, True)._replace(
        restate=fitted.rvc_problem,
        objective=fitted.rvc_objective,
        constraints=fitted.ModeAndVariances(None, None, positive),  # type: ignore[arg-type]
        shared=(fit_intercept,),
    )
