"""Sparse regression: predictions, intervals and draws."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prml_jax.batch.results import Results
from prml_jax.data.datasets import Schema
from prml_jax.data.parameters import COUNT, generator, require
from prml_jax.families import process
from prml_jax.families.designs import Columns, NamedKernel
from prml_jax.families.intervals import student_interval
from prml_jax.families.jobs import Query
from prml_jax.families.sparse import Sparse
from prml_jax.families.supervised import map_targets
from prml_jax.gp import Options
from prml_jax.rvm import twin
from prml_jax.rvm.model import SparseModel, predict


def _without_twin(model: SparseModel, inputs: Any, noise_variance: Any) -> tuple:
    return twin.student(model, None, inputs, noise_variance)


def _has_twin(query: Query) -> bool:
    outcome = query.results.blocks[0]
    return isinstance(outcome.training, twin.Training) and outcome.model.centres.kernel.stationary


@dataclasses.dataclass(frozen=True)
class Regression(Sparse):
    @property
    def methods(self) -> Mapping[str, Callable[..., Any]]:
        return {
            "predict": self._predict,
            "predict_interval": self._interval,
            "sample_y": self._sample,
        }

    def _predict(self, query: Query, return_std: bool) -> Any:
        if self.populations:
            mean, deviation = map_targets(
                query,
                twin.in_population,
                self.design.for_prediction,
                ((), ()),
                lambda _: 256,
                lambda target: (self.population(target),),
            )
        else:
            mean, deviation = self.apply(query, predict, (), ())
        return (mean, deviation) if return_std else mean

    def options_for_pooling(self) -> Options:
        design = self.design
        if type(design) is Columns:
            return super().options_for_pooling()
        if not (isinstance(design, NamedKernel) and design.chooses_width and design.twin):
            raise ValueError(
                'pooling learns the width, so RVR needs a stationary kernel and gamma="evidence"'
            )
        return design.twin

    def _shared(self, target: int) -> tuple:
        return self.settings.noise_variance, self.population(target)

    def _interval(self, query: Query, coverage: Any) -> tuple[np.ndarray, np.ndarray]:
        noise, shapes = self.settings.noise_variance, ((), (), ())
        if _has_twin(query):
            student = process.map_with_rows(
                query, twin.student, self.with_training, shapes, self._shared
            )
        else:
            student = self.apply(query, _without_twin, *shapes, shared=lambda _: (noise,))
        return student_interval(coverage, *student)

    def _sample(self, query: Query, n_samples: int, random_state: Any, noise: bool) -> np.ndarray:
        """For one dataset. Without a twin, the weights are drawn from (7.81)."""
        if _has_twin(query):
            how = twin.student, twin.covariance, self.with_training, self._shared
            return process.draw(query, *how, n_samples, random_state, noise)
        require("n_samples", n_samples, COUNT)
        draws = self.draw_curves(query, n_samples, random := generator(random_state))
        deviation = query.results.column(lambda fit: fit.model.posterior.noise_variance) ** 0.5
        return draws + noise * deviation[:, None] * random.standard_normal(draws.shape)

    def summary(self, results: Results, schema: Schema) -> dict[str, np.ndarray]:
        columns = super().summary(results, schema)
        if all(block.model.twin is not None for block in results.blocks):
            columns["outliers"] = results.column(
                lambda fit: process.discounted(fit.model.twin, fit.training).sum(1)
            )
        return columns
