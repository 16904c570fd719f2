"""JAX's CG on the arrays that run.py left in a folder, with its loop in a graph.

Writes x beside them, and prints the time of the fastest variant as JSON.
"""

import json
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCSR

Operator = tuple[Any, Callable[[Any, Any], Any]]


def operators(folder: Path, size: int) -> list[Operator]:
    values = np.fromfile(folder / "values")
    if not (folder / "starts").exists():
        return [(jnp.asarray(values.reshape(size, size)), jnp.matmul)]
    starts, columns = (np.fromfile(folder / x, np.int32) for x in ("starts", "columns"))
    arrays = jnp.asarray(values), jnp.asarray(columns), jnp.asarray(starts)
    # Beside cuSPARSE's product, padded rows that XLA can fuse with their neighbours.
    places = starts[:-1] + np.arange(np.diff(starts).max())[:, None]
    stored = places < starts[1:]
    places = np.where(stored, places, 0)
    padded = jnp.asarray(values[places] * stored), jnp.asarray(columns[places])
    return [
        (BCSR(arrays, shape=(size, size)), lambda matrix, v: matrix @ v),
        (padded, lambda matrix, v: (matrix[0] * v[matrix[1]]).sum(0)),
    ]


def measure(operator: Operator, b: Any) -> tuple[float, Any]:
    matrix, product = operator
    cg = partial(jax.scipy.sparse.linalg.cg, tol=1e-8, atol=1e-12, maxiter=20000)
    compiled = jax.jit(lambda matrix, b: cg(partial(product, matrix), b)[0])

    def solve() -> Any:
        return compiled(matrix, b).block_until_ready()

    return 1e9 * statistics.median(timeit.repeat(solve, number=1, repeat=9)[2:]), solve()


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_bcoo_cusparse_lowering", True)
    folder = Path(sys.argv[1])
    b = jnp.asarray(np.fromfile(folder / "b"))
    timed = [measure(operator, b) for operator in operators(folder, len(b))]
    ns, x = min(timed, key=lambda result: result[0])
    np.asarray(x).tofile(folder / "x")
    print(json.dumps({"ns": ns}))


if __name__ == "__main__":
    main()
