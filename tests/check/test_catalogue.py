import functools
import subprocess
import sys

import jax
import numpy as np
import pytest

from prml_jax.check.catalogue import ENTRIES, Entry, Equals, run_catalogue, solver
from prml_jax.check.catalogue.claims import evaluate
from tests.check import slips
from tests.hasty import stack, unstack

BY_NAME = {entry.name: entry for entry in ENTRIES}


@functools.cache
def solved(name):
    problems = BY_NAME[name].problems()
    return evaluate(BY_NAME[name].formula, problems), problems


def judge_altered(name, alter):
    """The verdict once `alter` has replaced some leaves of the result, and those leaves' names."""
    results, problems = solved(name)
    cases = list(zip(unstack(results), unstack(problems), strict=True))
    changes = [alter(right, *problem) for right, problem in cases]
    altered = [right._replace(**change) for (right, _), change in zip(cases, changes, strict=True)]
    return BY_NAME[name].claim.judge(stack(altered), problems), set(changes[0])


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_every_formula_holds(seed):
    report = run_catalogue(seed=seed)
    report.assert_ok()
    assert [row.name for row in report.rows] == list(BY_NAME)


@pytest.mark.parametrize("name", slips.SLIPS)
def test_a_slip_is_rejected_and_blamed(name):
    finding, wrong = judge_altered(*slips.SLIPS[name])
    assert not finding.ok
    assert set(finding.blamed) == wrong


def test_the_books_m_step_passes_when_copied_without_a_slip():
    def book(right, old, stats, data):
        W = slips.book_loadings(right.mean, stats.mean, stats.second_moment, data)
        noise = slips.book_noise(right.mean, W, stats.mean, stats.second_moment, data)
        return {"loadings": W, "noise_variance": noise}

    assert judge_altered("ppca.m_step", book)[0].ok


@pytest.mark.parametrize("name", BY_NAME)
def test_every_entry_rejects_100_times_its_tolerance_in_any_leaf(name):
    (results, problems), claim = solved(name), BY_NAME[name].claim
    factor = 1 + 100 * getattr(claim, "rtol", 1e-7)
    leaves, structure = jax.tree.flatten(results)
    for wrong in leaves:
        altered = structure.unflatten(x * factor if x is wrong else x for x in leaves)
        assert not claim.judge(altered, problems).ok


@pytest.mark.parametrize("form", solver.FORMS)
@pytest.mark.parametrize(
    ("kind", "n_entering", "n_leaving"),
    [("add", 1, 0), ("prune", 0, 1), ("re-estimate", 0, 0), ("swap", 1, 1)],
)
def test_each_kind_of_move_is_the_one_that_is_made(kind, n_entering, n_leaving, form):
    entry = BY_NAME[f"rvm.fit: {kind}{form}"]
    for seed in range(20):
        move = evaluate(entry.formula, entry.problems(seed))
        before, after = move["built"]["ratio"] > 0, move["moved"]["ratio"] > 0
        assert (move["gain"] > 0.1).all()
        assert (before.sum(-1) >= 2).all()
        assert ((after & ~before).sum(-1) == n_entering).all()
        assert ((before & ~after).sum(-1) == n_leaving).all()


def doubling(name, formula):
    claim = Equals("x + x", lambda x: {"twice": x + x})
    return Entry(
        name, "(0.0)", lambda x: {"twice": formula(x)}, lambda r: (r.normal(size=2),), claim
    )


def test_the_table_names_what_failed_and_nan_never_passes():
    report = run_catalogue(
        [doubling("right", lambda x: 2 * x), doubling("nan", lambda x: x * np.nan)]
    )
    assert not report
    assert [(row.ok, row.blamed) for row in report.rows] == [(True, ()), (False, ("twice",))]
    headline, _, right, wrong, note = str(report).splitlines()
    assert headline == "FAILED: 1 of 2 formulas"
    assert (right.split()[-1], wrong.split()[-1]) == ("ok", "FAILED")
    assert note.strip() == "nan: look at twice"


def test_nothing_passes_by_default():
    with pytest.raises(ValueError, match="nothing to check"):
        run_catalogue([])
    with pytest.raises(ValueError, match=r"shape \(1,\) and the reference \(2,\)"):
        run_catalogue([doubling("short", lambda x: 2 * x[:1])])


def test_the_checks_import_no_model():
    code = "import sys, prml_jax.check; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"prml_jax.ppca", "prml_jax.rvm", "prml_jax.gaussian", "sklearn"} & set(modules)
