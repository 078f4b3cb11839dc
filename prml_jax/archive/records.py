"""The tags by which files name the package's records. A tag never changes once it is released."""

from prml_jax.batch.results import Results
from prml_jax.data.datasets import Schema
from prml_jax.families.imputer import Imputer
from prml_jax.families.jobs import Outcome, Shift
from prml_jax.families.latent import ScaledModel
from prml_jax.families.mixture import ScaledMixture
from prml_jax.families.pooling import Pool
from prml_jax.gp.model import Components, Process
from prml_jax.gp.population import Curve, Population
from prml_jax.iterate import Info
from prml_jax.ppca.blocks import Blocks
from prml_jax.ppca.data import Params
from prml_jax.ppca.predictive import Predictive
from prml_jax.rvm.inference import Posterior
from prml_jax.rvm.kernels import Kernel
from prml_jax.rvm.model import Centres, SparseModel
from prml_jax.rvm.twin import Training

RECORDS: dict[str, type] = {
    "results": Results,
    "schema": Schema,
    "outcome": Outcome,
    "info": Info,
    "shift": Shift,
    "latent model": ScaledModel,
    "mixture model": ScaledMixture,
    "latent parameters": Params,
    "latent predictive": Predictive,
    "row blocks": Blocks,
    "imputer": Imputer,
    "sparse model": SparseModel,
    "weight posterior": Posterior,
    "centres": Centres,
    "kernel": Kernel,
    "training rows": Training,
    "process": Process,
    "process components": Components,
    "pool": Pool,
    "population": Population,
    "population curve": Curve,
}
TAGS = {kind: tag for tag, kind in RECORDS.items()}

# Format 1 named each record by the module that it then had.
FORMAT_1_TAGS = {
    "batch.results.Results": "results",
    "estimators.base.Schema": "schema",
    "estimators.outcomes.Outcome": "outcome",
    "iterate.Info": "info",
    "estimators.outcomes.Shift": "shift",
    "ppca.tables.ScaledModel": "latent model",
    "ppca.mixture_tables.ScaledMixture": "mixture model",
    "ppca.data.Params": "latent parameters",
    "rvm.model.SparseModel": "sparse model",
    "rvm.inference.Posterior": "weight posterior",
    "rvm.model.Centres": "centres",
    "rvm.kernels.Kernel": "kernel",
    "rvm.intervals.Training": "training rows",
}
