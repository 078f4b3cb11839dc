import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import FitFailedWarning

from prml_jax import PPCA, RVC, RVR, fit_many
from prml_jax.batch import rows
from prml_jax.data import pages
from prml_jax.families.ppca import PPCAFamily


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(pages, "MOST_DATASETS", 4)


@pytest.fixture
def stack(rng):
    return rng.normal(size=(10, 30, 6))


def objectives(fits):
    return fits.summary()["objective"].to_numpy()


def test_an_iterator_equals_a_stack_even_if_it_reuses_a_buffer(stack):
    stack[6, :, 1] = np.nan
    buffer = np.empty((30, 6))
    with pytest.warns(FitFailedWarning, match="1 of 10"):
        streamed = fit_many(PPCA(), (np.copyto(buffer, table) or buffer for table in stack))
    with pytest.warns(FitFailedWarning):
        whole = fit_many(PPCA(), stack)
    assert streamed.failed == whole.failed
    np.testing.assert_array_equal(streamed.transform(stack), whole.transform(stack))


def test_an_iterator_takes_targets_in_pairs_or_beside_it(rng):
    x, y = rng.normal(size=(6, 30, 1)), rng.normal(size=(6, 30))
    weights = rng.integers(1, 3, (6, 30))
    expected = objectives(fit_many(RVR(), x, y, sample_weight=weights))
    in_tuples = fit_many(RVR(), zip(x, y, weights, strict=True))
    beside = fit_many(RVR(), iter(x), iter(y), sample_weight=iter(weights))
    np.testing.assert_allclose([objectives(in_tuples), objectives(beside)], [expected] * 2)
    with pytest.raises(ValueError, match="shorter"):
        fit_many(RVR(), iter(x), iter(y[1:]))


def test_a_later_page_with_other_columns_is_refused(stack):
    with pytest.raises(ValueError, match="dataset 4 has"):
        fit_many(PPCA(), iter([*stack[:4], stack[4, :, :5]]))


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_memory_map_fits_and_keeps_its_changes(stack, tmp_path, monkeypatch, mode):
    monkeypatch.setattr(rows, "LARGE_MAP", 0)
    np.save(tmp_path / "stack.npy", stack)
    mapped = np.load(tmp_path / "stack.npy", mmap_mode=mode)
    if mode != "r":
        stack[3, 0] = mapped[3, 0] = 9
    expected = objectives(fit_many(PPCA(), stack))
    np.testing.assert_array_equal(objectives(fit_many(PPCA(), mapped)), expected)
    np.testing.assert_array_equal(mapped, stack)


def test_a_run_resumes_from_its_checkpoint_and_other_runs_do_not(stack, tmp_path, monkeypatch):
    fitted, fit_batch = [], PPCAFamily.fit

    def dies_on_the_third_page(self, job):
        fitted.append(len(job.data))
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return fit_batch(self, job)

    long, groups = stack.swapaxes(0, 1).reshape(300, 6), list("abcdefghij") * 30
    expected = fit_many(PPCA(), long, groups=groups)
    monkeypatch.setattr(PPCAFamily, "fit", dies_on_the_third_page)
    with pytest.raises(KeyboardInterrupt):
        fit_many(PPCA(), long, groups=groups, checkpoint=tmp_path / "run")
    resumed = fit_many(PPCA(), long, groups=groups, checkpoint=tmp_path / "run")
    assert fitted == [4, 4, 2, 2]
    assert resumed.summary().equals(expected.summary())

    long[0] += 1
    fit_many(PPCA(), long, groups=groups, checkpoint=tmp_path / "run")
    fit_many(PPCA(tol=0.1), long, groups=groups, checkpoint=tmp_path / "run")
    assert fitted[4:] == [4, 4, 4, 2]


def test_a_damaged_page_of_a_checkpoint_is_fitted_again(stack, tmp_path):
    expected = objectives(fit_many(PPCA(), stack, checkpoint=tmp_path))
    page = next(tmp_path.iterdir())
    page.write_bytes(page.read_bytes()[:100])
    np.testing.assert_array_equal(
        objectives(fit_many(PPCA(), stack, checkpoint=tmp_path)), expected
    )


def test_an_iterator_may_reuse_a_frame_and_weight_only_some_datasets(stack):
    weights = np.ones((10, 30))
    weights[1] = 2

    def items(frame):
        for at, table in enumerate(stack):
            frame.iloc[:] = table
            yield frame, None, weights[at] if at == 1 else None

    streamed = fit_many(PPCA(), items(pd.DataFrame(np.zeros((30, 6)))))
    whole = fit_many(PPCA(), stack, sample_weight=weights)
    np.testing.assert_array_equal(objectives(streamed), objectives(whole))


def test_a_later_page_may_lack_a_class_but_not_add_one(rng):
    x = rng.uniform(0, 3, (6, 30, 1))
    y = x[..., 0].astype(int)
    y[4:] = np.maximum(y[4:], 1)
    streamed = fit_many(RVC(gamma=1), zip(x, y, strict=True))
    np.testing.assert_array_equal(streamed.predict(x), fit_many(RVC(gamma=1), x, y).predict(x))
    with pytest.raises(ValueError, match="class 3 first appears at dataset 4"):
        fit_many(RVC(gamma=1), zip(x, y + (np.arange(6) > 3)[:, None], strict=True))
