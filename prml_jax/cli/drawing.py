"""`prml-jax plot`."""

import itertools
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from prml_jax import plot
from prml_jax.atomic import replacing
from prml_jax.cli import rows as table_rows
from prml_jax.cli import tables
from prml_jax.cli.flags import Matching, split
from prml_jax.cli.matching import positions
from prml_jax.cli.messages import label_text, say, some_labels
from prml_jax.cli.model import Model
from prml_jax.cli.outputs import require_safe
from prml_jax.cli.rows import Rows
from prml_jax.plot.style import group_name

FORMATS = (".png", ".svg", ".pdf")
OF_ALL_GROUPS: dict[str, Any] = {"groups": plot.groups, "population": plot.population}
OF_THE_MODEL_ALONE = {"loadings": plot.loadings, "variance": plot.explained_variance}


def draw(
    path: Path, file: str | None, matching: Matching, out: Path | None, **choices: Any
) -> None:
    import matplotlib.pyplot as plt

    require_safe(out, path, file, suffixes=FORMATS)
    plt.switch_backend("agg")
    model = Model.load(path)
    figure = np.ravel(_picture(model, file, matching, **choices))[0].figure
    if choices["group"] is not None:
        figure.suptitle(group_name(_label(model, choices["group"]), model.fits.labels.names))
    out = out or _free_name(path)
    with replacing(out) as stream:
        figure.savefig(stream, format=out.suffix[1:].lower(), dpi=130)
    plt.close(figure)
    say(f"wrote {out}")


def _free_name(model: Path) -> Path:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (model.with_name(f"{model.stem}{ending}.png") for ending in endings)
    return next(path for path in paths if not path.exists())


def _picture(
    model: Model,
    file: str | None,
    matching: Matching,
    *,
    kind: str | None,
    group: str | None,
    color: str | None,
    target: str | None,
    coverage: float,
) -> Any:
    own = "fit" if model.supervised else "latent"
    kind = kind or ("control" if model.name == "PPCAImputer" else None)
    kind = kind or ("population" if model.pooled and group is None else None)
    if kind == "population" and (group is not None or not model.pooled):
        raise ValueError("--kind population needs a model fitted with --pool, and takes no --group")
    kind = kind or ("groups" if len(model.fits.labels) > 1 and group is None else own)
    if kind not in (*OF_ALL_GROUPS, own) and (model.supervised or kind == "fit"):
        raise ValueError(f"--kind {kind} does not apply to a model of kind {model.name}")
    if kind == "groups" and (group is not None or not model.grouped):
        raise ValueError("--kind groups needs a model fitted with --by, and takes no --group")
    if color is not None and kind != "latent":
        raise ValueError("--color applies only to --kind latent")
    label = None if kind in OF_ALL_GROUPS else _label(model, group)
    if kind in OF_THE_MODEL_ALONE:
        return OF_THE_MODEL_ALONE[kind](model.fits[label])
    if file is None:
        raise ValueError(f"--kind {kind} needs a FILE of rows to draw")

    table, model = table_rows.read(file, matching.reading, model), model.matched(matching, True)
    rows, chosen = table_rows.for_model(table, model, matching.allow_unseen)
    if not model.columns.levels:
        rows = _with_times(rows, tables.numbers(table, model.columns.x[:1]).kinds[0])
    options: dict[str, Any] = {"coverage": coverage, "target": _target(table, model, target)}
    if kind in OF_ALL_GROUPS:
        return OF_ALL_GROUPS[kind](model.fits, *rows[:3], **options)
    members = rows.groups.cat.codes.to_numpy() == model.fits.labels.tolist().index(label)
    if not members.any():
        raise ValueError(f"{file} has no row to draw in group {label_text(label)!r}")
    X, y, *_ = rows.take(members)
    if kind == "fit":
        return plot.fit(model.fits[label], X, y, **options)
    if kind == "control":
        return plot.control_chart(model.fits[label], X)
    colors = None if color is None else _colors(table, color)[chosen][members]
    return plot.latent(model.fits[label], X, color=colors)


def _label(model: Model, group: str | None) -> Hashable:
    labels = model.fits.labels.tolist()
    if group is None and len(labels) == 1:
        return labels[0]
    if not model.grouped:
        raise ValueError("--group needs a model fitted with --by")
    key = tuple(split([group or ""])) if model.label_width > 1 else (group or "",)
    at = positions(labels, [key])[0] if len(key) == model.label_width else -1
    if at < 0:
        raise ValueError(f"--group must name one of the model's groups: {some_labels(labels)}")
    if cause := model.fits.failed.get(labels[at]):
        raise ValueError(f"group {group!r} could not be fitted: {cause}")
    return labels[at]


def _target(table: tables.Table, model: Model, name: str | None) -> int:
    if name is None:
        return 0
    targets, (wanted,) = table.resolve(model.columns.y), table.resolve([name])
    if wanted not in targets:
        raise ValueError(f"--target must be one of the model's targets, {targets}")
    return targets.index(wanted)


def _with_times(rows: Rows, kind: str) -> Rows:
    """A lone column of seconds as dates or times again, so that its axis reads as such."""
    if kind in ("number", "boolean") or rows.X.shape[1] > 1:
        return rows
    convert: Any = pd.to_timedelta if kind == "time" else pd.to_datetime
    return rows._replace(X=convert(rows.X.iloc[:, 0], unit="s").to_frame())


def _colors(table: tables.Table, name: str) -> pd.Series:
    (name,) = table.resolve([name])
    if tables.columns.mostly_numbers(table, table.position(name)):
        return pd.Series(tables.numbers(table, [name]).values[:, 0], name=name)
    codes, keys, _ = tables.labels(table, [name], allow_blank=True)
    return pd.Series(
        pd.Categorical.from_codes(codes, pd.Index([key[0] for key in keys])), name=name
    )
