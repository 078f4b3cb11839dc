"""Learn a kernel's features by gradient ascent on an RVM's evidence.

The targets depend on one oblique direction of six inputs, which no choice of per-column widths
can single out. Each step refits the RVM and differentiates through the fit.

    python examples/feature_map.py
"""

from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from prml_jax import rvm

N_INPUTS, N_FEATURES = 6, 2
NOISE = 0.1
STEPS = 50
KERNEL = rvm.Kernel("rbf", gamma=1.0)  # the feature map's scale sets the width

Projection = Float[Array, "inputs features"]
Rows = tuple[np.ndarray, np.ndarray]


class Score(NamedTuple):
    log_evidence: float
    held_out_rmse: float
    n_vectors: int


def draw_rows(random: np.random.Generator, n_rows: int) -> Rows:
    inputs = random.normal(size=(n_rows, N_INPUTS))
    oblique = inputs @ np.resize([1, -1], N_INPUTS) / np.sqrt(N_INPUTS)
    return inputs, np.sin(1.5 * oblique) + NOISE * random.normal(size=n_rows)


def score(projection: Projection, train: Rows, test: Rows) -> tuple[Array, tuple[Array, Array]]:
    """The evidence, which is what trains, and two figures to watch."""
    features = train[0] @ projection
    data = rvm.prepare(KERNEL(features, features), train[1], fit_intercept=True)
    params, info = rvm.fit(data, max_active=32)
    design = KERNEL(test[0] @ projection, features)
    predicted, _ = rvm.predictive(rvm.posterior(params, data), design)
    error = ((predicted - test[1]) ** 2).mean() ** 0.5
    return info.objective, (error, (params.alpha < np.inf).sum())


def train_feature_map(seed: int = 0) -> list[Score]:
    """The score before each step of Adam."""
    random = np.random.default_rng(seed)
    train, test = draw_rows(random, 80), draw_rows(random, 500)
    optimiser = optax.chain(optax.scale_by_adam(), optax.scale(0.03))  # positive, so it ascends

    @jax.jit
    def step(projection: Projection, state: optax.OptState, train: Rows, test: Rows) -> tuple:
        (evidence, watched), slope = jax.value_and_grad(score, has_aux=True)(
            projection, train, test
        )
        updates, state = optimiser.update(slope, state)
        return projection + updates, state, (evidence, *watched)

    scores = []
    with jax.enable_x64(True):
        projection = jax.numpy.asarray(0.2 * random.normal(size=(N_INPUTS, N_FEATURES)))
        state = optimiser.init(projection)
        for _ in range(STEPS):
            projection, state, figures = step(projection, state, train, test)
            scores.append(Score(*(figure.item() for figure in figures)))
    return scores


def main() -> None:
    scores = train_feature_map()
    print(f"step  log evidence  held-out RMSE (noise {NOISE})  relevance vectors")
    for step in [*range(0, STEPS, 10), STEPS - 1]:
        evidence, error, n_vectors = scores[step]
        print(f"{step:4}  {evidence:12.1f}  {error:25.3f}  {n_vectors:17}")


if __name__ == "__main__":
    main()
