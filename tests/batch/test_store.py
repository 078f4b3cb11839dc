import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import chex
import jax
import numpy as np
import pytest

from prml_jax.batch import store
from prml_jax.check.catalogue import ENTRIES, run_catalogue
from prml_jax.check.programs import kept_by
from prml_jax.numerics import compiler
from prml_jax.numerics.compiler import Program

ONE = np.float32(1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv(store.VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "prml-jax"


def compiles(factor=2):
    """Whether the program x ↦ factor · x had to be compiled. It must be right either way."""
    compiled = []

    def compile(_):
        compiled.append(True)
        return Program.of(jax.jit(lambda x: factor * x).lower(ONE).compile())

    assert store.stored(factor, jax.devices()[:1], compile).executable(ONE) == factor
    return bool(compiled)


def test_a_program_is_compiled_once_into_a_private_folder(folder):
    assert [compiles(2), compiles(3), compiles(2), compiles(3)] == [True, True, False, False]
    assert folder.stat().st_mode & 0o777 == 0o700


def test_the_store_can_be_moved_or_turned_off(folder, monkeypatch, tmp_path):
    monkeypatch.setenv(store.VARIABLE, str(tmp_path / "elsewhere"))
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setenv(store.VARIABLE, "off")
    assert [compiles(), compiles()] == [True, True]
    assert [path.name for path in tmp_path.iterdir()] == ["elsewhere"]


@pytest.mark.parametrize("change", ["source", "processor", "flags", "configuration"])
def test_a_stale_entry_is_not_used(folder, monkeypatch, change):
    compiles()
    match change:
        case "source":
            monkeypatch.setattr(store, "_software", lambda: ("another",))
        case "processor":
            monkeypatch.setattr(store, "_processor", lambda: ("another",))
        case "flags":
            monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    with jax.numpy_dtype_promotion("strict" if change == "configuration" else "standard"):
        assert [compiles(), compiles()] == [True, False]


def test_a_package_that_changes_under_a_process_neither_reads_nor_writes(
    folder, monkeypatch, tmp_path
):
    (source := tmp_path / "module.py").write_text("old")
    monkeypatch.setattr(store, "PACKAGE", tmp_path)
    monkeypatch.setattr(store, "_AS_IMPORTED", store._source_times())
    monkeypatch.setattr(store, "_software", store._software.__wrapped__)
    compiles()
    source.write_text("new")
    os.utime(source, (0, 0))
    assert [compiles(), compiles(), len(list(folder.iterdir()))] == [True, True, 1]
    monkeypatch.setattr(store, "_AS_IMPORTED", store._source_times())
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("damage", ["empty", "truncated", "one bit", "another program"])
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles(3)
    (other,) = folder.iterdir()
    compiles(2)
    (entry,) = set(folder.iterdir()) - {other}
    sound = entry.read_bytes()
    flipped = sound[:-9] + bytes([sound[-9] ^ 1]) + sound[-8:]
    contents = {"empty": b"", "truncated": sound[:100], "one bit": flipped}
    entry.write_bytes(contents.get(damage, other.read_bytes()))
    assert [compiles(2), compiles(2)] == [True, False]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_takes_no_more_still_serves_and_keeps_no_fragment(folder, monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    compiles(2)
    monkeypatch.setattr(os, "fsync", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    assert [compiles(2), compiles(3), compiles(3)] == [False, True, True]
    assert len(list(folder.iterdir())) == 1


def test_the_entries_unused_for_longest_make_room_and_other_files_stay(folder, monkeypatch):
    compiles(2), compiles(3)
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    monkeypatch.setattr(store, "MOST_BYTES", 2.5 * entry.stat().st_size)
    (folder / "notes.txt").write_bytes(bytes(10**6))
    compiles(2), compiles(4)
    assert [compiles(2), compiles(4), compiles(3)] == [False, False, True]
    assert (folder / "notes.txt").exists()


@pytest.mark.parametrize("fault", ["open", "link", "open parent", "another owner", "a file"])
def test_a_folder_that_others_could_write_is_not_used(folder, fault, monkeypatch, caplog):
    compiles()
    match fault:
        case "open":
            folder.chmod(0o770)
        case "link":
            folder.symlink_to(folder.rename(folder.with_name("elsewhere")))
        case "open parent":
            folder.parent.chmod(0o777)
        case "another owner":
            monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
        case "a file":
            monkeypatch.setenv(store.VARIABLE, str(next(folder.iterdir()) / "inside"))
    assert [compiles(), compiles()] == [True, True]
    (said,) = caplog.messages
    assert said.startswith("warning: compiled programs will not be kept")


SCRIPT = """
import jax, numpy as np
from prml_jax import RVR
events, settings = [], dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
x = np.linspace(0, 9, 30)[:, None]
print(*RVR().fit(x, np.sin(x[:, 0]) + 0.1 * np.cos(x[:, 0] ** 3)).predict(x))
print(sum("backend_compile" in name for name in events))
assert all(jax.config.values[name] == value for name, value in settings.items())
"""


EVERY_ESTIMATOR = """
import jax, numpy as np, prml_jax
events, rng = [], np.random.default_rng(0)
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
X = rng.normal(size=(30, 1)) * [1, 2, 3, 4] + rng.normal(size=(30, 4))
for name in "GPR", "ARDRegressor", "RVC":
    print(*getattr(prml_jax, name)().fit(X[:, :1], 1.0 * (X[:, 3] > 0)).predict(X[:, :1]), end=" ")
X[::7, 0] = np.nan
for name in "PPCA", "FactorAnalysis", "MixturePPCA", "PPCAImputer":
    print(*getattr(prml_jax, name)().fit(X).impute(X)[::7, 0], end=" ")
print(f"\\n{sum('backend_compile' in name for name in events)}")
"""


def answer(_=None, script=SCRIPT, **environment):
    """The predictions of a new process, and how many programs it compiled."""
    options = {"capture_output": True, "text": True, "env": os.environ | environment}
    process = subprocess.run([sys.executable, "-c", script], **options)
    assert process.returncode == 0, process.stderr
    predictions, n_compiled = process.stdout.splitlines()
    return np.array(predictions.split(), float), int(n_compiled)


@pytest.mark.slow
def test_after_concurrent_writers_a_new_process_compiles_nothing_and_can_call_lapack(folder):
    with ThreadPoolExecutor(3) as pool:
        firsts = list(pool.map(answer, range(3)))
    later, n_compiled = answer()
    assert (max(n for _, n in firsts), n_compiled) == (3, 0)
    chex.assert_trees_all_equal(later, *(predictions for predictions, _ in firsts))


@pytest.mark.slow
def test_no_estimator_compiles_in_a_later_process(folder):
    (first, _), (later, n_compiled) = (answer(script=EVERY_ESTIMATOR) for _ in range(2))
    assert n_compiled == 0
    chex.assert_trees_all_close(first, later)


@pytest.mark.slow
def test_programs_that_come_from_jaxs_own_cache_are_kept_soundly(folder, tmp_path):
    settings = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
    settings |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    first, _ = answer(**settings, PRML_JAX_CACHE="off")
    chex.assert_trees_all_equal(first, answer(**settings)[0], answer(**settings)[0])


def test_the_catalogues_programs_are_kept_only_on_request(folder):
    def check():
        compiler.clear()
        run_catalogue(ENTRIES[:1]).assert_ok()
        return sorted(folder.glob("*"))

    assert check() == []
    with kept_by(store.stored):
        assert check() == check() != []
