"""`prml-jax fit MODEL`: each model's own options."""

import dataclasses
from typing import Annotated, Any, Literal

import typer
from typer import Option

import prml_jax
from prml_jax.cli.flags import Targets, Training, command, epilog

CURVES = "fit rvr weather.csv --x hour --y temp --by origin,month,day --out curves.npz"
SENSORS = "fit ppca weather.csv --columns temp,dewp,humid,pressure --standardize --out sensors.npz"

app = typer.Typer(
    help="Fit a model to a table, or one to each group.", epilog=epilog(CURVES, SENSORS)
)

Intercept = Annotated[bool, Option(help="Include a constant.")]
Noise = Annotated[float | None, Option(help="Fix it, rather than learn it.")]
Bound = Annotated[str | None, Option(help="For the fills: a number, or one for each column.")]
Standardize = Annotated[
    bool, Option("--standardize", help="Divide each column by its deviation, as mixed units need.")
]
Components = Annotated[int | None, Option(help="The number of latent components. Default: 2.")]


@dataclasses.dataclass
class Kernel:
    kernel: Annotated[
        Literal["rbf", "laplacian", "matern", "linear", "poly"],
        Option(metavar="NAME", help="rbf, laplacian, matern, linear or poly."),
    ] = "rbf"
    gamma: Annotated[
        str | None,
        Option(help="The inverse squared width: evidence (the default), scale, ard or numbers."),
    ] = None
    degree: Annotated[int | None, Option(help="Of the poly kernel. Default: 3.")] = None
    coef0: Annotated[float | None, Option(help="Of the poly kernel. Default: 1.")] = None
    nu: Annotated[float | None, Option(help="Of matern: 0.5, 1.5 (the default) or 2.5.")] = None

    def settings(self) -> dict[str, Any]:
        return vars(self) | {"gamma": _numbers_or_word(self.gamma, float)}


@dataclasses.dataclass
class Regression:
    intercept: Intercept = True
    noise_variance: Noise = None
    solver: Annotated[
        Literal["sequential", "mackay", "em"],
        Option(metavar="NAME", help="sequential, mackay or em: how the evidence is maximised."),
    ] = "sequential"

    def settings(self) -> dict[str, Any]:
        settings = dict(vars(self))
        return {"fit_intercept": settings.pop("intercept"), **settings}


@dataclasses.dataclass
class Structure:
    trend: Annotated[
        bool | None, Option(help="Allow a line beside the kernel. Default: if the data show one.")
    ] = None
    likelihood: Annotated[
        Literal["auto", "gaussian", "student", "poisson"],
        Option(metavar="NAME", help="auto, gaussian, student for outliers or, in rvr, poisson."),
    ] = "auto"
    pool: Annotated[bool, Option("--pool", help="Let the groups learn from each other.")] = False


def _numbers_or_word(text: str | None, number: type) -> Any:
    """A word is left for the estimator, whose error lists the ones it takes."""
    try:
        values = [number(part) for part in (text or "").split(",")]
    except ValueError:
        return text
    return values if len(values) > 1 else values[0]


def _fit(model: str, training: Training, y: list[str] | None = None, **settings: Any) -> None:
    from prml_jax.cli.fitting import fit

    settings |= {name: getattr(training, name) for name in ("tol", "max_iter", "device", "dtype")}
    pool = settings.pop("pool", False)
    given = {name: value for name, value in settings.items() if value is not None}
    fit(getattr(prml_jax, model)(**given), training, y, pool)


@command(app, CURVES, "fit rvr log.xlsx --x time --y load,flow --kernel matern")
def rvr(
    y: Targets,
    training: Training,
    kernel: Kernel,
    structure: Structure,
    regression: Regression,
    exposure: Annotated[
        str | None,
        Option(metavar="NAME", help="For counts, the column of time or size that each covers."),
    ] = None,
) -> None:
    """Relevance vector regression: a sparse curve or surface, with error bars."""
    _fit(
        "RVR",
        training,
        y,
        **kernel.settings(),
        **vars(structure),
        **regression.settings(),
        exposure=exposure,
    )


@command(app, "fit gpr weather.csv --x hour --y temp --by origin,month,day --out curves.npz")
def gpr(y: Targets, training: Training, structure: Structure, noise_variance: Noise = None) -> None:
    """Gaussian process regression: the most accurate curve or surface. It keeps every row."""
    if training.tol is not None or training.max_iter is not None:
        raise ValueError("--tol and --max-iter do not apply to gpr, which maximises nothing")
    if structure.likelihood == "poisson":
        raise ValueError("counts are fitted by rvr, and not by gpr")
    _fit("GPR", training, y, **vars(structure), noise_variance=noise_variance)


@command(app, "fit ard weather.csv --x dewp,humid,wind_speed,visib --y temp")
def ard(y: Targets, training: Training, regression: Regression) -> None:
    """Linear regression that keeps only the columns for which there is evidence."""
    _fit("ARDRegressor", training, y, **regression.settings())


@command(app, "fit rvc plants.csv --x length,width --y species --out species.npz")
def rvc(y: Targets, training: Training, kernel: Kernel, intercept: Intercept = True) -> None:
    """Relevance vector classification, with a probability for each class."""
    _fit("RVC", training, y, **kernel.settings(), fit_intercept=intercept)


@command(app, SENSORS, "fit ppca spectra.parquet --components auto --by batch")
def ppca(
    training: Training,
    components: Annotated[
        str | None, Option(help="A number, a share of the variance, or auto. Default: 2.")
    ] = None,
    standardize: Standardize = False,
) -> None:
    """Probabilistic PCA: a few components behind many columns, which may have gaps."""
    number = float if "." in (components or "") else int
    _fit(
        "PPCA", training, n_components=_numbers_or_word(components, number), standardize=standardize
    )


@command(app, "fit imputer air.csv --lower 0 --out imputer.npz")
def imputer(training: Training, lower: Bound = None, upper: Bound = None) -> None:
    """A model for filling gaps, which needs no setting."""
    if training.tol is not None or training.max_iter is not None:
        raise ValueError("--tol and --max-iter do not apply to imputer")
    _fit("PPCAImputer", training, bounds=[_numbers_or_word(x, float) for x in (lower, upper)])


@command(app, "fit fa survey.csv --components 3 --rotation varimax --out factors.npz")
def fa(
    training: Training,
    components: Components = None,
    rotation: Annotated[
        Literal["varimax", "promax", "quartimax", "oblimin"] | None,
        Option(metavar="NAME", help="varimax, promax, quartimax or oblimin."),
    ] = None,
    normalize: Annotated[
        bool | None, Option(help="Rotate under Kaiser's normalisation. Default: as R does.")
    ] = None,
) -> None:
    """Factor analysis: like ppca, with a noise level for each column."""
    _fit(
        "FactorAnalysis", training, n_components=components, rotation=rotation, normalize=normalize
    )


@command(app, "fit mixture cells.csv --clusters 3 --components 1 --out clusters.npz")
def mixture(
    training: Training,
    clusters: Annotated[int, Option(help="The number of clusters.")] = 2,
    components: Components = None,
    standardize: Standardize = False,
    starts: Annotated[int | None, Option(help="How many random starts to try.")] = None,
    seed: Annotated[int, Option(help="For the random starts.")] = 0,
) -> None:
    """A mixture of PPCA models: clusters, each with its own components."""
    sizes: dict[str, Any] = {"n_clusters": clusters, "n_components": components, "n_init": starts}
    _fit("MixturePPCA", training, **sizes, standardize=standardize, random_state=seed)
