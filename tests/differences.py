"""Hold a fit's derivatives to central differences of the fit itself."""

import jax
import numpy as np

from tests.hasty import each


def with_jacobian(function):
    """From `function(point, *settings) -> (outputs, aux)`, a program that adds reverse mode."""

    def run(point, *settings):
        def outputs(point):
            values, aux = function(point, *settings)
            return values, (values, aux)

        jacobian, (values, aux) = jax.jacrev(outputs, has_aux=True)(point)
        return values, jacobian, aux

    return each(run)


def assert_derivatives_match(program, point, name, direction, *settings, outputs=None, rtol=1e-4):
    """Move `point[name]` along `direction`, and return the aux at `point`. Both are dicts."""
    step = 1e-4
    cases = [(point | {name: point[name] + h * direction}, *settings) for h in (0, step, -step)]
    (values, jacobian, aux), (ahead, _, _), (behind, _, _) = program(cases)
    for output in outputs or values:
        difference = (ahead[output] - behind[output]) / (2 * step)
        derivative = np.tensordot(jacobian[output][name], direction, np.ndim(direction))
        assert np.isfinite(derivative).all(), output
        tolerance = rtol * np.abs(difference).max() + 1e-9
        np.testing.assert_allclose(derivative, difference, rtol=0, atol=tolerance, err_msg=output)
    return aux
