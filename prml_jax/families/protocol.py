"""All that the estimators, `fit_many` and `check_fit` ask of a model.

A `Family` fits one kind of model and applies the fits. Its `Certificate` tells `check_fit` which
objective those fits should maximise, and how to get that objective's arguments from one.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int, PyTree

from prml_jax.batch.choice import Cost
from prml_jax.batch.results import Results
from prml_jax.data.datasets import Datasets, Schema
from prml_jax.families.jobs import Job, Outcome, Query
from prml_jax.gp import Options
from prml_jax.iterate import Status


class Certificate(NamedTuple):
    """A recipe for checking a fit: `objective(params, data)` must be at a maximum.

    A fit is stored in the form that suits prediction, so two steps turn it into those arguments:

    1. `arguments(outcome, X, y, weights)` picks out what is needed, on the host, for a stack of
       fits. X and y have already had `outcome.shift` subtracted: the offset, if any, that was taken
       off them in fitting.
    2. `restate` takes one fit's part of that, followed by `shared`, and returns `params` and
       `data`. It runs under jit.

    Some moves leave an objective as it is, such as a rotation of PPCA's loadings. `gauge(params,
    at)` measures those moves from `at`, so that the quick test in `check.screen`, which asks for a
    strict maximum, can set them aside.
    """

    arguments: Callable[[Outcome, np.ndarray, Any, np.ndarray], tuple]
    restate: Callable[..., tuple[PyTree, PyTree]]
    objective: Callable[[PyTree, PyTree], Any]
    constraints: PyTree
    footprint: Callable[[int, int], int]  # the floats that N rows of D columns need
    shared: tuple = ()
    applies: Callable[[Results, Schema], np.ndarray] | None = None  # if not to every result
    gauge: Callable[[PyTree, PyTree], Any] | None = None


class Family(Protocol):
    """One kind of model with its settings, which an estimator builds from its parameters.

    It is immutable, and holds no fit: `fit` returns `Results`, which come back in each `Query`.
    """

    objective: ClassVar[str]  # the name of what a fit maximises
    allows_gaps: ClassVar[bool] = False
    warnings: ClassVar[Mapping[Status, str]] = {}  # where the usual words would not do

    @property
    def takes_kernel_matrices(self) -> bool:
        """Whether X is square, with a column for each row that is fitted."""
        return False

    def with_targets(self, data: Datasets, y: Any) -> Datasets:
        """`data` with the user's y, as numbers."""
        return data

    def why_unfittable(self, data: Datasets, dataset: int, tried: bool) -> str | None:
        """What is wrong with a dataset, if its rows show it. `tried` says that its fit failed."""

    def footprint(self, n_rows: int, n_columns: int) -> int:
        """The floats that one fit needs at its peak."""

    def cost(self, sizes: Int[np.ndarray, " fits"], n_columns: int) -> Cost:
        """Of fits to datasets of these sizes."""

    def options_for_pooling(self) -> Options:
        """Those of the process that a population is learned with."""
        raise ValueError("only GPR and RVR can be pooled, and not for counts")

    def can_start_from(self, earlier: "Family") -> bool:
        """Whether a fit by `earlier`, to the same columns, can be a warm start."""

    def fit(self, job: Job) -> Results:
        """An `Outcome` for each dataset and target. A failure is a status, and raises nothing."""

    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        """By public name, functions of a `Query` and options that give one entry for each row."""

    def score(self, query: Query) -> Float[np.ndarray, " B"]:
        """The estimator's `score` for each dataset."""

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        """The columns of `Fits.summary` that are particular to the model."""

    def certificate(self, schema: Schema) -> Certificate: ...
