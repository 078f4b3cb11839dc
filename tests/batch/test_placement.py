import dataclasses
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from bench import scorers
from bench.signals import FRIEDMAN1, SINC, low_rank, with_gaps
from prml_jax import PPCA, RVC, RVR, check_fit, fit_many
from prml_jax.batch import placement
from prml_jax.data import arrays
from prml_jax.iterate import Status
from prml_jax.many import fitting


@pytest.fixture
def tables():
    rng = np.random.default_rng(0)
    return with_gaps(rng, low_rank(rng, 300, 30, 6, 2), 0.2)


@pytest.mark.slow
def test_an_accelerators_batches_give_the_answers_of_the_loop(monkeypatch, tables):
    curves = SINC.draw(np.random.default_rng(0), 300, 30)
    labels = curves[0], curves[1] > 0.2
    jobs = [(PPCA(), tables), (RVR(gamma=0.1), *curves), (RVC(gamma=0.1), *labels)]
    expected = [fit_many(*job).summary() for job in jobs]
    vectorised = dataclasses.replace(placement.place(), vectorised=True)
    monkeypatch.setattr(fitting, "choose", lambda *_, **__: vectorised)
    # Several chunks, so that the slow fits are put off.
    monkeypatch.setattr(placement, "WIDEST_VECTOR", 256)
    monkeypatch.setattr(placement, "MOST_LOADERS", 1)
    statuses, each = [], placement.Placement.map

    def spy(*arguments, **options):
        statuses.extend((results := each(*arguments, **options))[1].status)
        return results

    monkeypatch.setattr(placement.Placement, "map", spy)
    for job, looped in zip(jobs, expected, strict=True):
        statuses.clear()
        found = fit_many(*job).summary()
        np.testing.assert_allclose(found["objective"], looped["objective"], atol=1e-4)
        assert (found["status"] == looped["status"]).all()
        assert (Status.RUNNING in statuses) != isinstance(job[0], PPCA)
        # A paused round counts once. Rounding may cost a few fits a round.
        assert (found["iterations"] == looped["iterations"]).mean() > 0.9


def test_an_array_on_an_accelerator_is_fitted_where_it_is(monkeypatch, tables):
    tables, seen, each = tables[:3].astype(np.float32), [], placement.Placement.map
    expected = fit_many(PPCA(), tables)

    def spy(self, function, chunk, *rest, **options):
        seen.append(any(isinstance(leaf, jax.Array) for leaf in chunk))
        return each(self, function, chunk, *rest, **options)

    monkeypatch.setattr(arrays, "on_accelerator", lambda array: isinstance(array, jax.Array))
    monkeypatch.setattr(placement.Placement, "map", spy)
    resident = jax.device_put(tables)
    latents = fit_many(PPCA(), resident).transform(resident)
    assert seen == [True] * len(seen) != []
    np.testing.assert_allclose(latents, expected.transform(tables))


def test_a_fit_that_cannot_fit_in_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(placement, "total_bytes", lambda device: 2**30)
    with pytest.raises(
        ValueError, match=r"8,000 × 1 needs about 2\.\d GiB of memory.* has 1\.0 GiB"
    ):
        RVR().fit(*SINC.draw(np.random.default_rng(0), 8000))


@pytest.mark.slow
def test_float32_survives_offsets_and_matches_float64(tables):
    rng = np.random.default_rng(0)
    x, y = SINC.draw(rng, 20, 100)
    x, y, tables = 3600 * x + 1.7e9, y + 1e8, tables[:20] + 1e8
    single, double = (fit_many(RVR(), x, y, dtype=dtype) for dtype in ("float32", "float64"))
    # The grid of widths depends on the precision, so the two differ by a part of their error.
    assert np.sqrt(np.mean((single.predict(x) - double.predict(x)) ** 2)) < 0.025
    np.testing.assert_allclose(single[0].relevance_vectors_, x[0][single[0].relevance_], atol=0.01)
    np.testing.assert_allclose(single[0].predict([[1e12]]), single[0].intercept_, atol=1e-5, rtol=0)

    single, double = (fit_many(PPCA(), tables, dtype=dtype) for dtype in ("float32", "float64"))
    np.testing.assert_allclose(single.impute(tables), double.impute(tables), atol=0.05, rtol=0)


@pytest.mark.slow
def test_float32_does_not_square_the_condition_number():
    X, y = FRIEDMAN1.draw(np.random.default_rng(0), 500)
    model = RVR(gamma=0.3, fit_intercept=False, dtype="float32").fit(X, y)
    design = scorers.rbf(X, X[model.relevance_], 0.3)
    evidence = scorers.log_evidence(design, y, model.alpha_, model.beta_)
    assert model.status_ == "converged"
    # The prior is then a millionth of ΦᵀΦ, which float32 would all but round away.
    assert (model.beta_ * (design**2).sum(0) / model.alpha_).max() > 1e6
    assert model.log_evidence_ == pytest.approx(evidence, abs=0.05)
    assert model.beta_**-0.5 < 1.5


def test_an_accelerators_chunks_narrow_as_their_inputs_grow(monkeypatch):
    monkeypatch.setattr(placement, "total_bytes", lambda _: 60 * 2**30)
    looped = dataclasses.replace(placement.place(), vectorised=False)
    vectorised = dataclasses.replace(looped, vectorised=True)
    inputs = (104, 208 * 20, 208 * 50, 2**30)
    assert [vectorised.chunk_size(1000, n) for n in inputs] == [16384, 4096, 1024, 1]
    assert len({looped.chunk_size(1000, n) for n in inputs}) == 1


def test_nothing_asks_for_a_cpu_where_jax_was_told_to_use_none(monkeypatch, tables):
    def without_cpu(backend=None, local_devices=jax.local_devices):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices(backend=backend)

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    model = PPCA().fit(tables[0])
    assert check_fit(model, tables[0]).ok
    assert model.partial_fit(tables[1]).converged_


@pytest.mark.parametrize("platform", ["tpu", "METAL"])
def test_a_device_without_float64_defaults_to_float32(monkeypatch, platform):
    monkeypatch.setattr(jax, "local_devices", lambda backend: [SimpleNamespace(platform=platform)])
    assert placement.place().dtype == np.float32
    with pytest.raises(ValueError, match="float32"):
        placement.place(dtype="float64")
