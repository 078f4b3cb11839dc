"""Checking an estimator's parameters, with errors that say what is allowed."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state


class Rule(NamedTuple):
    allowed: str
    admits: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.allowed} or {other.allowed}", lambda v: self.admits(v) or other.admits(v)
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def one_of(*options: str | float | None) -> Rule:
    return Rule(
        ", ".join(map(repr, options)),
        lambda value: (value is None or np.isscalar(value)) and value in options,
    )


NUMBER = Rule("a number", _is_number)
POSITIVE = Rule("a positive number", lambda value: _is_number(value) and value > 0)
NOT_NEGATIVE = Rule("a number from 0", lambda value: _is_number(value) and value >= 0)
COUNT = Rule("an integer from 1", lambda v: _is_number(v) and v >= 1 and isinstance(v, Integral))
FLAG = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
SEED = Rule(
    "an integer from 0, a NumPy generator or None",
    lambda value: (
        isinstance(value, np.random.Generator | np.random.RandomState | None)
        or (isinstance(value, Integral) and 0 <= int(value) < 2**32)
    ),
)
SHARE = Rule("a number between 0 and 1", lambda value: _is_number(value) and 0 < value < 1)
TWO_OR_MORE = Rule("an integer from 2", lambda value: COUNT.admits(value) and value >= 2)


def require(name: str, value: Any, rule: Rule) -> None:
    if not rule.admits(value):
        raise ValueError(f"{name} must be {rule.allowed}; got {value!r}")


def require_all(estimator: object, rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        require(name, getattr(estimator, name), rule)


def generator(random_state: Any) -> np.random.Generator:
    """A generator from whatever scikit-learn or NumPy takes as a seed."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
