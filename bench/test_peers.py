"""The peers' models are read rightly: `pytest bench`, with the `bench` extra installed."""

import numpy as np
import pytest

from bench import peers, scorers
from bench.signals import FRIEDMAN1, SINC


@pytest.mark.parametrize(("signal", "gamma"), [(SINC, 1 / 9), (SINC, 1.0), (FRIEDMAN1, 0.3)])
def test_fastrvms_converted_alpha_gives_back_its_own_predictions(signal, gamma):
    X, y = signal.draw(np.random.default_rng(0), 100)
    peer = peers.fastrvm(gamma)
    fitted = peer.fit(X, y)
    model = peer.read(fitted, X)
    design = scorers.rbf(X, X[model.relevance], gamma)

    def error(alpha):
        """Of the posterior mean, (7.82), against the peer's own."""
        mean = np.linalg.solve(np.diag(alpha) / model.beta + design.T @ design, design.T @ y)
        return np.abs(design @ mean - model.predict(X)).max() / y.std()

    norms = np.linalg.norm(design, axis=0)
    others = [error(fitted.alpha_.ravel() * norms**power) for power in (0, 2, 6)]
    assert error(model.alpha) < min(1e-4, min(others) / 100)
