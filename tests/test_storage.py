import datetime
import decimal
import json
import os
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import prml_jax
from prml_jax import PPCA, RVR, Fits, fit_many, load, save, storage
from prml_jax.archive.file import HEADER
from tests.saved import CURVES, FOLDER, GROUPS, READINGS, SENSORS, X, Y, estimators


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def again(path):
    def again(model):
        save(model, path)
        return load(path)

    return again


@pytest.fixture
def edited(path):
    """The saved PPCA with a change to its header's text."""

    def edited(old, new):
        with np.load(SENSORS) as file:
            arrays = dict(file)
        text = arrays[HEADER].tobytes().decode()
        assert old in text
        np.savez(path, **arrays | {HEADER: np.frombuffer(text.replace(old, new).encode(), "u1")})
        return path

    return edited


def public(model):
    return {name: value for name, value in vars(model).items() if not name.startswith("_")}


def assert_like_bounds(given, written):
    """Intervals are not part of a model, and format 1's came from another formula."""
    np.testing.assert_allclose(given.mean(0), written.mean(0), 1e-3, 1e-3)
    ratios = (
        np.diff(given, axis=0)[0][(wide := written[1] > written[0])]
        / (written[1] - written[0])[wide]
    )
    assert 0.5 < ratios.min() <= ratios.max() < 2


def test_files_of_format_1_give_the_answers_they_gave_when_written():
    answers = json.loads((FOLDER / "answers.json").read_text())
    curves, sensors = load(CURVES), load(SENSORS)
    predicted = np.array(curves.predict(X, GROUPS, return_std=True))
    np.testing.assert_allclose(predicted[:, :-1:10], answers["predict"], rtol=1e-8)
    bounds = np.array(curves.predict_interval(X, GROUPS))
    assert_like_bounds(bounds[:, :-1:10], np.array(answers["interval"]))
    np.testing.assert_allclose(sensors.impute(READINGS)[::4, 1], answers["impute"], rtol=1e-8)
    assert list(curves.failed) == [("south", 3)]
    assert list(sensors.feature_names_in_) == list("abcd")


@pytest.mark.parametrize(
    "file",
    [file for file in sorted(FOLDER.glob("format-*/*")) if file.stem != "answers"],
    ids=lambda file: f"{file.parent.name}-{file.stem}",
)
def test_each_estimators_file_gives_the_answers_it_gave_when_written(file, again):
    folder, name = file.parent, file.stem
    with np.load(folder / "answers.npz") as saved:
        expected = {key: saved[key] for key in saved if key.startswith(f"{name}.")}
    given = estimators.answers(name, again(load(file)))
    assert given.keys() >= expected.keys() > {f"{name}.status_.0"}
    tolerance = 1e-3 if "float32" in name else 1e-7
    for key, answer in expected.items():
        if folder.name == "format-1" and "_interval." in key:
            assert_like_bounds(given[key], answer)
        elif answer.dtype.kind == "f":
            np.testing.assert_allclose(given[key], answer, tolerance, tolerance, err_msg=key)
        else:
            np.testing.assert_array_equal(given[key], answer, key)


def test_a_batch_comes_back_whole(again):
    with pytest.warns(Warning, match="could not be fitted"):
        fits = fit_many(RVR(tol=1e-5), X, Y, GROUPS)
    loaded = again(fits)
    np.testing.assert_array_equal(loaded.predict(X, GROUPS), fits.predict(X, GROUPS))
    pd.testing.assert_frame_equal(loaded.summary(), fits.summary())
    assert loaded.failed == fits.failed
    np.testing.assert_equal(public(loaded["north", 2]), public(fits["north", 2]))
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(X.rename(columns={"x": "z"}), GROUPS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "data", "method"),
    [
        ("RVR", {"gamma": np.array([0.5])}, (X[:20], np.c_[Y[:20], -Y[:20]]), "predict"),
        ("ARDRegressor", {"dtype": np.float32}, (X[:20], Y[:20]), "predict"),
        ("RVC", {}, (X[:20], np.where(Y[:20] > 0, "up", "down").astype(object)), "predict"),
        ("FactorAnalysis", {"n_components": 1, "rotation": "varimax"}, (READINGS,), "impute"),
        ("MixturePPCA", {"n_clusters": 2, "n_components": 1}, (READINGS,), "predict_proba"),
    ],
)
@pytest.mark.filterwarnings("ignore::prml_jax.NoiseWarning")
def test_each_estimator_comes_back_whole(again, name, settings, data, method):
    model = getattr(prml_jax, name)(**settings).fit(*data)
    loaded = again(model)
    assert type(loaded) is type(model)
    np.testing.assert_equal(public(loaded) | {"dtype": model.dtype}, public(model))
    np.testing.assert_array_equal(getattr(loaded, method)(data[0]), getattr(model, method)(data[0]))


DAYS = pd.date_range("2024-03-08", periods=6)
MIXED = [7, "7", 2.5, ("a", (1, b"\xff")), decimal.Decimal("1.10"), datetime.time(6, 30)]


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["007", "7", "NA", "", "é\n", "$"], name="site"),
        pd.Index([2**63 + n for n in range(6)]),
        pd.RangeIndex(6),
        pd.Index([0.1, 1.0, np.inf, -np.inf, 1e300, 3.0]),
        pd.Index(MIXED, tupleize_cols=False),
        DAYS + pd.Timedelta(1),
        DAYS.tz_localize("America/New_York"),
        DAYS.tz_localize("dateutil/Europe/Paris"),
        pd.Index(DAYS.date),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        pd.CategoricalIndex(pd.interval_range(0.0, 6.0)),
        pd.Index(pd.arrays.ArrowExtensionArray(pa.array(list("abcdef")).dictionary_encode())),
        pd.Index(pd.arrays.ArrowExtensionArray(pa.array(map(decimal.Decimal, "123456")))),
        pd.MultiIndex.from_product([[True, False], DAYS[:3]], names=["on", "day"]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_types(again, labels):
    curves = load(CURVES)
    loaded = again(Fits(curves.estimator, curves._results, labels, curves._sizes, {5: "why"}))
    assert [(type(x), x) for x in loaded.labels] == [(type(x), x) for x in labels]
    assert loaded.labels.names == labels.names
    assert loaded.failed == {labels[5]: "why"}
    assert loaded[labels[2]].beta_ == curves["north", 2].beta_


def test_settings_changed_since_the_fit_do_not_change_what_was_fitted(again):
    model = load(CURVES)["north", 1]
    expected = model.predict(X[:20])
    loaded = again(model.set_params(kernel="precomputed", device="tpu:3"))
    assert (loaded.kernel, loaded.device) == ("precomputed", None)
    np.testing.assert_array_equal(loaded.predict(X[:20]), expected)


def test_the_output_container_and_metadata_are_kept(path):
    save(load(SENSORS).set_output(transform="pandas"), path, metadata={"type": ["é", 1]})
    model, metadata = storage.read(path)
    assert metadata == {"type": ["é", 1]}
    assert isinstance(model.transform(READINGS), pd.DataFrame)


def test_what_cannot_be_saved_says_why_and_leaves_no_file(path):
    class Mine(PPCA):
        pass

    with_function = load(CURVES)["north", 1].set_params(kernel=np.dot)
    for model, cause in [
        (with_function, "callable kernel"),
        (RVR(), "not fitted"),
        (Mine(), "Mine"),
    ]:
        with pytest.raises(ValueError, match=cause):
            save(model, path)
    assert not list(path.parent.iterdir())


def test_the_path_is_used_as_given_and_survives_a_failed_write(tmp_path, monkeypatch):
    path = tmp_path / "model.v2"
    save(load(SENSORS), str(path))
    before = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.v2"):
        save(load(CURVES), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_a_truncated_or_damaged_file(path):
    whole = CURVES.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in (whole[:10], whole[: len(whole) // 2], whole[:-1], flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.npz is truncated or damaged"):
            load(path)


@pytest.mark.parametrize("file", [CURVES, SENSORS], ids=lambda file: file.name)
def test_any_array_that_is_short_is_damage(path, file):
    with np.load(file) as opened:
        arrays = dict(opened)
    for name, array in arrays.items():
        for axis in np.flatnonzero(np.array(array.shape) > 1):
            np.savez(path, **arrays | {name: np.delete(array, slice(1, None), axis)})
            with pytest.raises(ValueError, match="truncated or damaged"):
                load(path), pytest.fail(f"axis {axis} of {name}")


def test_an_array_that_declares_a_huge_shape_is_damage(path):
    with zipfile.ZipFile(SENSORS) as old, zipfile.ZipFile(path, "w") as new:
        for name in set(old.namelist()) - {"results.block.npy"}:
            new.writestr(name, old.read(name))
        with new.open("results.block.npy", "w") as member:
            header = {"descr": "<i8", "fortran_order": False, "shape": (10**13,)}
            np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match=r"truncated or damaged.*declares a shape"):
        load(path)


def test_a_foreign_file(path):
    np.savez(path, weights=np.ones(3))
    for content in (path.read_bytes(), b"", b"a,b\n1,2\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a model saved by prml-jax"):
            load(path)


def test_pickled_arrays_are_refused(path):
    with np.load(SENSORS) as file:
        np.savez(path, **dict(file) | {"results.block": np.array([0], object)})
    with pytest.raises(ValueError, match="allow_pickle"):
        load(path)


@pytest.mark.parametrize(
    ("old", "new", "lacks"),
    [
        ('"version": 1', '"version": 99', "format 99"),
        ('"model": "PPCA"', '"model": "save"', "model 'save'"),
        ('"n_iter"', '"n_steps"', "field 'n_steps' in Info"),
        ('"standardize"', '"whiten"', "field 'whiten' in PPCA"),
        ("iterate.Info", "this.s", "type 'this.s'"),
        ("iterate.Info", "iterate.IntEnum", "type 'iterate.IntEnum'"),
        ("iterate.Info", "__main__.main", "type '__main__.main'"),
    ],
)
def test_a_newer_file_says_what_is_lacking_and_imports_nothing(edited, old, new, lacks):
    with pytest.raises(ValueError, match=f"needs a newer prml-jax.*{lacks}"):
        load(edited(old, new))
    assert not {"this", "prml_jax.__main__"} & set(sys.modules)


def test_a_field_that_the_file_predates_takes_its_default(edited):
    assert load(edited(', "training": null', ""))._results[0].training is None
