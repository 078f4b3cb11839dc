"""`save` and `load`: what is kept of an estimator or a batch, and how it is put together again."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import prml_jax
from prml_jax.archive import file
from prml_jax.archive.shapes import require_consistent
from prml_jax.archive.values import construct, decode, encode
from prml_jax.estimators.base import Estimator
from prml_jax.many.fits import Fits


class Saved(NamedTuple):
    model: Any
    metadata: dict[str, Any]


def save(
    model: Estimator | Fits, path: str | os.PathLike, *, metadata: Mapping[str, Any] | None = None
) -> None:
    """Write a fitted estimator, or the result of `fit_many`, to exactly `path`.

    An existing file is replaced only once the new one is complete. `metadata` is any JSON of the
    caller's, which `read` gives back.
    """
    estimator = model.estimator if isinstance(model, Fits) else model
    kind = type(estimator).__name__
    if _estimator_type(kind) is not type(estimator):
        raise ValueError(f"save takes one of prml_jax's estimators or a Fits, not a {kind}")
    if isinstance(model, Estimator):
        model._require_fitted()
    state = {
        "settings": _portable(estimator.get_params(deep=False)),
        "fitted_settings": _portable(estimator._fitted_settings),
        "output": getattr(estimator, "_sklearn_output_config", {}).get("transform"),
        "schema": estimator._schema,
        "results": model._results,
    }
    if estimator._pool is not None:
        state["pool"] = estimator._pool
    if isinstance(model, Fits):
        failed = np.flatnonzero(~model._usable)
        causes = [model.failed[label] for label in model.labels[failed]]
        state |= {"labels": model.labels, "sizes": model._sizes, "failed": failed, "causes": causes}
    arrays: dict[str, np.ndarray] = {}
    encoded = {name: encode(value, name, arrays) for name, value in state.items()}
    file.write(path, {"model": kind, "metadata": dict(metadata or {}), "state": encoded}, arrays)


def load(path: str | os.PathLike) -> Any:
    """The estimator or `Fits` that `save` wrote, with `device=None`."""
    return read(path).model


def read(path: str | os.PathLike) -> Saved:
    """`load`, along with the metadata that was given to `save`."""
    with file.opened(path) as (header, arrays):
        kind = _estimator_type(header["model"])
        if kind is None:
            raise file.lacking(f"model {header['model']!r}")
        state = {name: decode(node, arrays) for name, node in header["state"].items()}
        model = estimator = construct(kind, state["settings"] | state["fitted_settings"])
        estimator._pool = state.get("pool")
        n_datasets = len(state.get("labels", [None]))
        schema = state["schema"]
        n_columns = None if estimator._make_family().takes_kernel_matrices else schema.n_features
        require_consistent(state["results"], n_datasets * schema.n_targets, n_columns)
        if "labels" in state:
            if state["sizes"].shape != (n_datasets,):
                raise ValueError(f"it should hold the sizes of {n_datasets} datasets")
            estimator._remember(state["schema"])
            causes = dict(zip(state["failed"].tolist(), state["causes"], strict=True))
            model = Fits(estimator, state["results"], state["labels"], state["sizes"], causes)
            _build_one_of_each_block(model)
        else:
            estimator._adopt(state["results"], state["schema"])
        estimator.set_params(**state["settings"])
        if state["output"]:
            estimator.set_output(transform=state["output"])
        return Saved(model, header["metadata"])


def _build_one_of_each_block(fits: Fits) -> None:
    """Attributes combine arrays from several records, and so fail where those disagree."""
    usable = np.flatnonzero(fits._usable)
    blocks = fits._results.block.reshape(len(fits.labels), -1)[usable, 0]
    for label in fits.labels[usable[np.unique(blocks, return_index=True)[1]]]:
        fits[label]


def _estimator_type(name: str) -> type[Estimator] | None:
    kind = getattr(prml_jax, name) if name in dir(prml_jax) else None
    return kind if isinstance(kind, type) and issubclass(kind, Estimator) else None


def _portable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, less whatever belongs to this machine or this process."""
    if callable(settings.get("kernel")):
        raise ValueError(
            "a model with a callable kernel cannot be saved, since the file holds no code: "
            'use a named kernel or "precomputed"'
        )
    portable = {name: value for name, value in settings.items() if name != "device"}
    if portable.get("dtype") is not None:
        portable["dtype"] = np.dtype(portable["dtype"]).name
    if isinstance(portable.get("random_state"), np.random.Generator | np.random.RandomState):
        portable["random_state"] = None
    return portable
