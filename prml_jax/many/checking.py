"""`check_fit`: autodiff's verdict on fitted models."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from prml_jax.batch.blas import one_blas_thread
from prml_jax.batch.buckets import row_buckets
from prml_jax.batch.chunks import map_chunks
from prml_jax.batch.placement import Placement, in_float64, select
from prml_jax.check import Report, Reports, check_maxima
from prml_jax.check.curvature import DENSE_LIMIT
from prml_jax.check.layout import flatten
from prml_jax.check.report import LISTED, Page, Printable
from prml_jax.check.screen import is_strict_maximum
from prml_jax.check.surface import FLOAT64
from prml_jax.data import classes
from prml_jax.data.parameters import NOT_NEGATIVE, one_of, require
from prml_jax.estimators.base import Estimator
from prml_jax.families.jobs import Job, Query
from prml_jax.families.protocol import Certificate
from prml_jax.iterate import Status
from prml_jax.many.fits import Fits

# What is left to gain can be this many times the last step's gain, which `tol` bounds.
GAP_IN_TOLERANCES = 1000
FLOAT32_GAP_A_ROW = 0.005
LARGEST_SCREEN = 2**24  # parameters times values, since the whole Hessian is found at once
LOT = 32


class FitReports(Printable, Mapping[Hashable, Report]):
    """A report for each fit that was checked, by label; with several targets, (label, target).

    Attributes:
        failures: the test that each failing fit failed.
        skipped: why each other dataset has no maximum to check.
    """

    def __init__(
        self, places: dict[Hashable, tuple[Reports, int]], skipped: dict[Hashable, str]
    ) -> None:
        self._places, self.skipped = places, skipped
        failures = {label: reports.failures[at] for label, (reports, at) in places.items()}
        self.failures = {label: failure for label, failure in failures.items() if failure}

    @property
    def ok(self) -> bool:
        return len(self) > 0 and not self.failures

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._places)

    def __getitem__(self, label: Hashable) -> Report:
        reports, at = self._places[label]
        return reports[at]

    def _page(self) -> Page:
        reasons = list(self.skipped.values())
        notes = [f"{reasons.count(why)} not checked: {why}" for why in dict.fromkeys(reasons)]
        if not self.failures:
            verdict = f"ok: {len(self)} of {len(self)} fits are" if self.ok else "FAILED: no fit is"
            return Page(f"{verdict} at a maximum", notes=notes)
        listed = list(self.failures)[:LISTED]
        table = [("fit", "look at", "reason")]
        table += [(str(key), ", ".join(self[key].blamed), self[key].reason) for key in listed]
        headline = f"FAILED: {len(self.failures)} of {len(self)} fits are not at a maximum"
        return Page(headline, table, notes)


def check_fit(
    model: Estimator | Fits,
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    sample_weight: Any = None,
    gap: float | None = None,
    witness: bool = False,
) -> FitReports:
    """Check that a fitted estimator, or each fit of a batch, maximises its objective on this data.

    The data are laid out as for `fit` or `fit_many`. A fit passes if `jax.grad` finds at most
    `gap` nats left to gain nearby (by default, 1,000 times its `tol`) and no upward curvature.
    `witness` also has L-BFGS climb from nearby, which is much slower.
    """
    require("gap", gap, NOT_NEGATIVE | one_of(None))
    estimator: Estimator
    if isinstance(model, Fits):
        estimator, query = model.estimator, Fits._query(model, X, groups, finite=False)
    elif isinstance(model, Estimator) and groups is None:
        estimator, query = model, model._query(X, finite=False)
    else:
        raise ValueError("model must be a fitted estimator or, to take groups, fit_many's result")
    data = estimator._labelled(estimator._family, query.data, y, sample_weight)
    data = data if query.schema.classes is None else classes.recoded(data, query.schema.classes)
    certificate, tol = (
        estimator._family.certificate(query.schema),
        estimator._fitted_settings["tol"],
    )
    T = estimator._schema.n_targets
    if data.y is not None and data.y[0].size != T:
        raise ValueError(f"y has {data.y[0].size} targets, but {T} were fitted")

    statuses = query.results.column(lambda outcome: outcome.info.status)
    places: dict[Hashable, tuple[Reports, int]] = {}
    skipped: dict[Hashable, str] = {}
    for target in range(T):
        labels = [(key, target) if estimator._schema.target_shape else key for key in data.labels]
        chosen = query.chosen * T + target
        for dataset in np.flatnonzero(
            (query.chosen < 0) | (statuses[chosen] == Status.NOISE_AT_FLOOR)
        ):
            failed = query.chosen[dataset] < 0
            skipped[labels[dataset]] = "the fit failed" if failed else "the noise is at its floor"
            chosen[dataset] = -1
        if certificate.applies is not None:
            chosen[~certificate.applies(query.results, query.schema)[chosen]] = -1
        judged = {
            dataset: (reports, at)
            for datasets, reports in _judge(
                certificate, query._replace(data=data, chosen=chosen), target, tol, gap, witness
            )
            for at, dataset in enumerate(datasets)
        }
        places |= {labels[dataset]: judged[dataset] for dataset in sorted(judged)}
    return FitReports(places, skipped)


def _judge(
    certificate: Certificate,
    query: Query,
    target: int,
    tol: float,
    gap: float | None,
    witness: bool,
) -> Iterator[tuple[np.ndarray, Reports]]:
    data, job = query.data, Job(query.data, in_float64())
    lengths = row_buckets(data.ragged.sizes, lambda N: 1e-6 * N + 1e-9 * N**3.0)
    targets = None if data.y is None else np.asarray(data.y).reshape(len(data.X), -1)[:, target]
    on, D = job.placement, data.X.shape[1]
    lengths = np.where(query.chosen < 0, -1, lengths)
    if (longest := int(lengths.max())) > 0:
        on.require(certificate.footprint(longest, D), f"checking a fit to {longest:,} rows")

    def problems(
        members: np.ndarray, length: int
    ) -> list[tuple[np.ndarray, _Problems, np.ndarray]]:
        found, footprint = [], certificate.footprint(length, D)
        for places, outcome in query.results.take(query.chosen[members]):
            numbers, X, weights = job.load(members[places], length)
            y = None if targets is None else targets[numbers]
            if outcome.shift.targets is not None:
                y = y - outcome.shift.targets[:, None]
            X = np.asarray(X) - outcome.shift.inputs[:, None]
            chunk = certificate.arguments(outcome, X, y, weights)
            allowed = np.full(len(X), GAP_IN_TOLERANCES * tol + 1e-6 if gap is None else gap)
            if gap is None and outcome.info.objective.dtype == np.float32:
                allowed += FLOAT32_GAP_A_ROW * weights.sum(1)
            own = _Problems._make(
                [*on.map(certificate.restate, chunk, certificate.shared, footprint), allowed]
            )
            sure = np.zeros(len(X), bool) if witness else _screened(certificate, own, on, footprint)
            found.append((members[places], own, sure))
        return found

    def in_full(own: _Problems) -> Reports:
        options: dict[str, Any] = {"constraints": certificate.constraints, "witness": witness}
        with on.entered(), one_blas_thread():
            return check_maxima(certificate.objective, *own[:2], gap=own.gap, **options)

    def on_demand(own: _Problems) -> Reports:
        return Reports([None] * len(own.gap), lambda at: in_full(select(own, [at]))[0])

    chunks = map_chunks(problems, lengths, lambda length: certificate.footprint(length, D), on)
    for datasets, own, sure in itertools.chain.from_iterable(chunks):
        if sure.any():
            yield datasets[sure], on_demand(select(own, sure))
        # In lots of one or of a fixed size, so that few shapes are compiled.
        doubtful = np.flatnonzero(~sure)
        lot = LOT if witness and len(doubtful) > 1 else 1
        for at in range(0, len(doubtful), lot):
            some = doubtful[at : at + lot]
            yield datasets[some], in_full(select(own, np.resize(some, lot)))


class _Problems(NamedTuple):
    params: PyTree
    context: PyTree
    gap: np.ndarray


def _screened(
    certificate: Certificate, own: _Problems, on: Placement, footprint: int
) -> np.ndarray:
    """Which fits are certainly at a maximum. One that is too large to tell counts as not."""
    with np.errstate(all="ignore"):
        layout, *bounded, _, violations = flatten(
            own.params, certificate.constraints, None, FLOAT64.rtol
        )
    size = layout.size * sum(leaf[0].size for leaf in jax.tree.leaves(own.context))
    if layout.size > DENSE_LIMIT or size > LARGEST_SCREEN:
        return np.zeros(len(own.gap), bool)
    options = {"objective": certificate.objective, "gauge": certificate.gauge, "layout": layout}
    sure = on.map(is_strict_maximum, (*bounded, *own[1:]), (), footprint, **options)
    return sure & ~np.isin(np.arange(len(sure)), list(violations))
