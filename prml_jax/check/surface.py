"""The one compiled program of a check: value, gradient and a Hessian-vector product.

Every algorithm in this package runs on the host and calls this program, so an objective is traced
once however much is asked of it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from prml_jax.check.layout import Candidates, Layout, Rows, Vector
from prml_jax.check.programs import compiled, x64_enabled

Objective = Callable[[PyTree, PyTree], Any]


class Precision(NamedTuple):
    name: str
    eps: float
    rtol: float
    # An entry smaller than this fraction of its width (see `newton.expand`) counts as zero.
    zero: float


FLOAT64 = Precision("float64", float(np.finfo(np.float64).eps), rtol=1e-7, zero=1e-4)
FLOAT32 = Precision("float32", float(np.finfo(np.float32).eps), rtol=1e-3, zero=1e-1)


class Probe(NamedTuple):
    value: Float[np.ndarray, " rows"]
    gradient: Rows
    hessian_product: Rows


@contextmanager
def arithmetic(x64: bool) -> Iterator[None]:
    with jax.enable_x64(x64), jax.default_matmul_precision("highest"):
        yield


class Surface:
    """An objective over the coordinates of every member of a batch."""

    def __init__(
        self, objective: Objective, candidates: Candidates, data: PyTree, *, curvature: bool = True
    ) -> None:
        self.candidates = candidates
        self.layout = layout = candidates.layout
        dtypes = [leaf.dtype for leaf in layout.leaves]
        self._single = layout.spread(np.array([dtype == np.float32 for dtype in dtypes]))
        self.x64 = x64_enabled() or any(
            dtype == np.float64 for dtype in dtypes + [x.dtype for x in jax.tree.leaves(data)]
        )
        self._rows_per_call = int(np.clip(2**14 // layout.size, 1, 64))
        with arithmetic(self.x64):
            self._data = jax.tree.map(lambda x: jax.device_put(np.array(x)), data)
            idle = self._arguments(np.zeros(0, int), np.zeros((2, 0, layout.size)))
            self._program = compiled(
                _probe_program,
                objective,
                static=(layout, curvature),
                like=idle,
                passes=layout.size + 400,
            )
            _, sample = self._program(*idle)
        single = self._single.any() or sample.dtype != np.float64
        self.precision = FLOAT32 if single else FLOAT64

    def probe(
        self, members: int | Int[np.ndarray, " rows"], points: Rows, directions: Rows | None = None
    ) -> Probe:
        """Evaluate each row under its member's data. Points and directions broadcast."""
        pairs = np.broadcast_arrays(
            np.atleast_2d(points), 0.0 if directions is None else directions
        )
        n_rows, size = pairs[0].shape
        members = np.broadcast_to(members, n_rows)
        results = np.empty((n_rows, 1 + 2 * size))
        with arithmetic(self.x64):
            for start in range(0, n_rows, self._rows_per_call):
                rows = slice(start, start + self._rows_per_call)
                chunk = np.stack([part[rows] for part in pairs])
                block, _ = self._program(*self._arguments(members[rows], chunk))
                results[rows] = np.asarray(block)[: len(members[rows])]
        return Probe(results[:, 0], results[:, 1 : 1 + size], results[:, 1 + size :])

    def feasible(self, members: int | Int[np.ndarray, " rows"], points: Rows | Vector) -> Rows:
        """The nearest points that obey the bounds and that the parameters' dtypes can hold."""
        points = np.clip(points, self.candidates.lower[members], self.candidates.upper[members])
        return np.where(self._single, points.astype(np.float32), points)

    def _arguments(self, members: np.ndarray, pairs: np.ndarray) -> tuple[Any, ...]:
        count = len(members)
        padded = np.zeros((2, self._rows_per_call, self.layout.size), "f8" if self.x64 else "f4")
        padded[:, :count] = pairs
        indices = np.zeros(self._rows_per_call, np.int32)
        indices[:count] = members
        return np.int32(count), indices, padded, self._data


def _probe_program(objective: Objective, layout: Layout, curvature: bool) -> Callable[..., Any]:
    def program(
        count: Int[Array, ""],
        members: Int[Array, " rows"],
        pairs: Float[Array, "2 rows entries"],
        data: PyTree,
    ) -> tuple[Float[Array, "rows results"], Float[Array, ""]]:
        dtypes = []

        def fill_row(row: Int[Array, ""], results: Array) -> Array:
            own_data = jax.tree.map(lambda x: x[members[row]], data)

            @jax.value_and_grad
            def slope(point: Float[Array, " entries"]) -> Float[Array, ""]:
                return _real_scalar(objective(layout.params(point), own_data))

            point, direction = pairs[:, row]
            if curvature:
                (value, gradient), (_, product) = jax.jvp(slope, (point,), (direction,))
            else:
                (value, gradient), product = slope(point), jnp.zeros_like(point)
            dtypes.append(value.dtype)
            return results.at[row].set(jnp.concatenate([value[None], gradient, product]))

        # A loop and not vmap: the traced count lets one program serve any number of rows, and
        # the objective's LAPACK calls stay unbatched (see `rewrite`).
        empty = jnp.zeros((len(members), 1 + 2 * layout.size), pairs.dtype)
        results = jax.lax.fori_loop(0, count, fill_row, empty)
        return results, jnp.zeros((), dtypes[0])  # tells the host the objective's own precision

    return program


def _real_scalar(value: Any) -> Float[Array, ""]:
    if not isinstance(value, jax.Array | np.ndarray | np.generic | float):
        raise TypeError(f"the objective must return one real number, not {type(value).__name__}")
    value = jnp.asarray(value)
    if value.shape != () or value.dtype not in (np.float32, np.float64):
        raise TypeError(
            "the objective must return one float32 or float64 number, "
            f"not {value.dtype} of shape {value.shape}"
        )
    return value
