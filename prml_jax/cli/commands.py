"""The commands and their help. Each imports its work when it runs, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from prml_jax.cli import fit_commands
from prml_jax.cli.flags import File, Matching, ModelPath, OptionalFile, Out, command, epilog
from prml_jax.cli.messages import printable


class FitFirst(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(super().list_commands(ctx), key=lambda name: name != "fit")


app = typer.Typer(
    help="Probabilistic PCA and relevance vector machines, from a table to predictions.",
    epilog=epilog(fit_commands.CURVES, "predict curves.npz weather.csv --out predicted.csv"),
    cls=FitFirst,
    rich_markup_mode=None,  # boxes would wrap the examples, and take longer
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(fit_commands.app, name="fit")


def _share(coverage: float) -> float:
    if not 0 < coverage < 1:
        raise ValueError(f"--coverage must be between 0 and 1, not {coverage:g}")
    return coverage


Coverage = Annotated[
    float, Option(callback=_share, help="The share of new values that an interval should hold.")
]


@command(
    app,
    "predict curves.npz weather.csv",
    "predict curves.npz - --out predicted.xlsx",
    "predict curves.npz --grid 0,23,47",
)
def predict(
    model: ModelPath,
    matching: Matching,
    file: OptionalFile = None,
    grid: Annotated[
        str | None,
        Option(
            metavar="FIRST,LAST,COUNT",
            help="Evenly spaced inputs for every group, in place of FILE.",
        ),
    ] = None,
    out: Out = None,
    coverage: Coverage = 0.95,
) -> None:
    """Add predictions with error bars, or classes or clusters."""
    if (file is None) == (grid is None):
        raise typer.BadParameter("give a table or --grid, and not both", param_hint="FILE")
    from prml_jax.cli.answers import Task, predict

    predict(
        Task.open(model, file, matching, out)
        if file
        else Task.on_grid(model, grid or "", matching, out),
        coverage,
    )


@command(
    app,
    "impute weather.csv --out filled.csv",
    "impute sensors.npz weather.csv --errors --out filled.csv",
)
def impute(
    first: Annotated[
        str, Argument(metavar="[MODEL]", help="A saved model. Default: an imputer fitted to FILE.")
    ],
    matching: Matching,
    file: OptionalFile = None,
    out: Out = None,
    errors: Annotated[
        bool, Option("--errors", help="Add each column's deviation and interval.")
    ] = False,
    coverage: Coverage = 0.95,
    draws: Annotated[
        int | None, Option(min=1, help="Write this many completed copies, one after another.")
    ] = None,
    seed: Annotated[int, Option(help="For --draws.")] = 0,
) -> None:
    """Fill the gaps, and leave every other cell as it is."""
    from prml_jax.cli.answers import Task, impute

    if errors and draws:
        raise typer.BadParameter("the draws carry the errors, so choose one", param_hint="--errors")
    if file is not None:
        task = Task.open(Path(first), file, matching, out)
    elif first.lower().endswith(".npz"):
        raise typer.BadParameter("a saved model needs a table to fill", param_hint="FILE")
    else:
        task = Task.with_new_imputer(first, matching, out)
    impute(task, errors, coverage, draws, seed)


@command(app, "transform sensors.npz weather.csv --out components.parquet")
def transform(model: ModelPath, file: File, matching: Matching, out: Out = None) -> None:
    """Add each row's latent components."""
    from prml_jax.cli import answers

    answers.transform(answers.Task.open(model, file, matching, out))


@command(app, "score curves.npz weather.csv --cv", "score sensors.npz weather.csv --rows")
def score(
    model: ModelPath,
    file: File,
    matching: Matching,
    out: Out = None,
    rows: Annotated[
        bool, Option("--rows", help="Add each row's p-value and worst column instead.")
    ] = False,
    cv: Annotated[
        bool, Option("--cv", help="Fit again without each fold, for held-out error and coverage.")
    ] = False,
    folds: Annotated[int | None, Option(min=2, help="Implies --cv. Default: 5.")] = None,
    coverage: Coverage = 0.95,
) -> None:
    """Score each group: R², accuracy, or mean log density."""
    from prml_jax.cli import answers

    if rows and (cv or folds):
        raise typer.BadParameter(
            "it scores groups, so it does not go with --rows", param_hint="--cv"
        )
    task = answers.Task.open(model, file, matching, out)
    if rows:
        answers.score_rows(task)
    else:
        answers.score(task, folds or 5 * cv, coverage)


@command(
    app,
    "plot curves.npz weather.csv --group JFK,7,4 --out day.png",
    "plot sensors.npz --kind loadings",
)
def plot(
    model: ModelPath,
    matching: Matching,
    file: OptionalFile = None,
    kind: Annotated[
        Literal["fit", "groups", "population", "latent", "control", "loadings", "variance"] | None,
        Option(
            metavar="NAME", help="fit, groups, population, latent, control, loadings or variance."
        ),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="LABEL", help="Draw one group, such as JFK,7,4.")
    ] = None,
    color: Annotated[
        str | None, Option(metavar="NAME", help="A column that colours the latent scatter.")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="NAME", help="Which of several --y to draw. Default: the first.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="PATH", help="A .png, .svg or .pdf file. Default: a new .png by the model."),
    ] = None,
    coverage: Coverage = 0.95,
) -> None:
    """Draw a fit, the best and worst groups, or a latent model."""
    from prml_jax.cli.drawing import draw

    choices = {"kind": kind, "group": group, "color": color, "target": target}
    draw(model, file, matching, out, **choices, coverage=coverage)


@command(app, "check", "check curves.npz weather.csv")
def check(
    matching: Matching,
    model: Annotated[Path | None, Argument(metavar="MODEL", help="A saved model.")] = None,
    file: OptionalFile = None,
) -> None:
    """Check every formula, or a model's fit, by autodiff."""
    if model is None:
        from prml_jax.batch.store import stored
        from prml_jax.check.catalogue import run_catalogue
        from prml_jax.check.programs import kept_by

        with kept_by(stored):
            report = run_catalogue()
    elif file is None:
        raise ValueError("check MODEL also needs the FILE that the model was fitted to")
    else:
        from prml_jax.cli import answers

        report = answers.check(answers.Task.open(model, file, matching, None))
    print(*map(printable, str(report).split("\n")), sep="\n")
    raise typer.Exit(0 if report.ok else 1)


@command(app, "info curves.npz", "info curves.npz --groups --out groups.csv")
def info(
    model: ModelPath,
    groups: Annotated[
        bool, Option("--groups", help="Write a table with a row for each group.")
    ] = False,
    out: Out = None,
) -> None:
    """Describe a saved model."""
    from prml_jax.cli import summary

    summary.info(model, groups or out is not None, out)
