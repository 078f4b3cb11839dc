"""The steps that an accelerator's batches waste, counted on any device: `python -m bench.waste`."""

import collections
import dataclasses
from unittest import mock

import jax
import numpy as np

from bench.rows import ROWS
from bench.tables import print_header, print_row
from prml_jax import RVR, fit_many
from prml_jax.many import fitting
from prml_jax.numerics import compiler, regroup
from prml_jax.rvm.solver import evidence, moves

N_SETS = 4096


def steps_run(vectorised, regrouped=False):
    """How many rounds and moves run, counting those for a dataset that has already finished."""
    lanes, place, newton_step, best_move = [], fitting.place, evidence.newton_step, moves.best_move

    def counted(name, value):
        def count(value):
            lanes.append((name, value.size))
            return value

        return jax.pure_callback(count, value, value, vmap_method="expand_dims")

    def counted_round(*arguments):
        slots = newton_step(*arguments)
        return slots._replace(basis=slots.basis.at[0].set(counted("rounds", slots.basis[0])))

    def counted_move(*arguments):
        move = best_move(*arguments)
        return move._replace(slot=counted("moves", move.slot))

    def placed(*arguments, **options):
        return dataclasses.replace(place(*arguments, **options), vectorised=vectorised)

    row = ROWS["rvm-batch"]
    work = row.make(np.random.default_rng(0), N_SETS, 1)
    compiler.clear()
    with (
        mock.patch.object(evidence, "newton_step", counted_round),
        mock.patch.object(moves, "best_move", counted_move),
        mock.patch.object(fitting, "place", placed),
        mock.patch.object(
            regroup, "SMALLEST_BATCH", regroup.SMALLEST_BATCH if regrouped else np.inf
        ),
        mock.patch("prml_jax.batch.placement.total_bytes", return_value=2**34),
    ):
        fit_many(RVR(**row.settings), work.X, work.y, progress=False)
    totals = collections.Counter()
    for name, size in lanes:
        totals[name] += size
    return totals


if __name__ == "__main__":
    needed, *runs = steps_run(False), steps_run(True), steps_run(True, regrouped=True)
    print_header(f"rvm-batch, {N_SETS:,} datasets", "plain vmap", "regrouped")
    for name in ("rounds", "moves"):
        print_row(name, *(f"{1 - needed[name] / run[name]:.0%}" for run in runs))
