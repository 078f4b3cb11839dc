"""The steps that an accelerator's batches waste, counted on any device: `python -m bench.waste`."""

import dataclasses
from unittest import mock

import jax
import numpy as np

from bench.rows import ROWS
from bench.tables import print_header, print_row
from prml_jax import RVR, fit_many, many, regroup
from prml_jax.batch.programs import program
from prml_jax.rvm import shortlist


def wasted_share(n_sets, regrouped):
    """The share of the solver's rounds that ran for a dataset that had already finished."""
    lanes, place, one_round = [], many.place, shortlist.run_round

    def count(value):
        lanes.append(value.size)
        return value

    def counted_round(*arguments):
        state, objective, status = one_round(*arguments)
        return (
            state,
            objective,
            jax.pure_callback(count, status, status, vmap_method="expand_dims"),
        )

    def vectorised(*arguments, **options):
        return dataclasses.replace(place(*arguments, **options), vectorised=True)

    row = ROWS["rvm-batch"]
    work = row.make(np.random.default_rng(0), n_sets, 1)
    program.cache_clear()
    with (
        mock.patch.object(shortlist, "run_round", counted_round),
        mock.patch.object(many, "place", vectorised),
        mock.patch.object(
            regroup, "SMALLEST_BATCH", regroup.SMALLEST_BATCH if regrouped else np.inf
        ),
    ):
        fits = fit_many(RVR(**row.settings), work.X, work.y, progress=False)
    return 1 - fits.summary()["iterations"].sum() / sum(lanes)


if __name__ == "__main__":
    print_header("rvm-batch, vectorised", "plain vmap", "regrouped")
    print_row("2,048 datasets", *(f"{wasted_share(2048, flag):.0%}" for flag in (False, True)))
