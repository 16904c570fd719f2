"""The benchmark's inputs. Every solver gets these very bytes: ours through a Matrix Market file."""

import dataclasses
import functools
import pathlib
import typing

import numpy as np
import scipy.io
import scipy.sparse

Array: typing.TypeAlias = np.typing.NDArray[np.float64]
RTOL = 1e-8


@dataclasses.dataclass
class Case:
    """A system, named as for `solvers cg --cases` or by its file, and how to solve it."""

    name: str
    refresh: int = 0
    jacobi: bool = False
    api: bool = False

    @functools.cached_property
    def matrix(self) -> typing.Any:
        """A NumPy array or a SciPy CSR array."""
        matrix = read(pathlib.Path(self.name)) if self.name.endswith(".mtx") else generate(self.name)
        return matrix if isinstance(matrix, np.ndarray) else canonical(matrix)

    @functools.cached_property
    def rhs(self) -> Array:
        ones = self.name.endswith(".mtx")
        solution = np.ones(self.size) if ones else np.random.default_rng(2).standard_normal(self.size)
        return np.asarray(self.matrix @ solution)

    @property
    def size(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def dense(self) -> bool:
        return isinstance(self.matrix, np.ndarray)

    @property
    def maxiter(self) -> int:
        return 100 * self.size

    @property
    def label(self) -> str:
        return pathlib.Path(self.name).stem + (", Jacobi" if self.jacobi else "")

    def flags(self, folder: pathlib.Path) -> list[str]:
        """Writes the system, with digits enough to read back exactly, and returns the flags that solve it."""
        scipy.io.mmwrite(folder / "a.mtx", self.matrix, symmetry="symmetric")
        scipy.io.mmwrite(folder / "b.mtx", self.rhs[:, None])
        return [
            f"--matrix={folder / 'a.mtx'}",
            f"--rhs={folder / 'b.mtx'}",
            f"--residual-refresh={self.refresh}",
            f"--maxiter={self.maxiter}",
            f"--preconditioner={'jacobi' if self.jacobi else 'none'}",
            f"--scope={'api' if self.api else 'prepared'}",
        ]

    def solved_by(self, x: Array) -> bool:
        # Some peers stop on the recursive residual, which drifts a little from the true one.
        return bool(np.linalg.norm(self.rhs - self.matrix @ x) <= 1.1 * RTOL * np.linalg.norm(self.rhs))


def read(path: pathlib.Path) -> typing.Any:
    matrix = scipy.io.mmread(path)
    return (matrix + matrix.T) / 2


def canonical(matrix: typing.Any) -> typing.Any:
    csr = scipy.sparse.csr_array(matrix, dtype=np.float64)
    csr.sum_duplicates()
    csr.eliminate_zeros()
    csr.indptr, csr.indices = csr.indptr.astype(np.int32), csr.indices.astype(np.int32)
    return csr


def generate(name: str) -> typing.Any:
    random = np.random.default_rng(1)
    words = name.split("-")
    side = int(words[-1])
    if "dense" in words:
        normal = random.standard_normal((side, side))
        matrix = (normal + normal.T) / (2 * side)
        np.fill_diagonal(matrix, 0)
        return matrix + np.diag(np.abs(matrix).sum(axis=1) + np.geomspace(1, 100, side))
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    grid = canonical(functools.reduce(scipy.sparse.kronsum, [line] * (3 if "3d" in words else 2)))
    if "scaled" in words:
        ramp = np.geomspace(1, 20, grid.shape[0])
        grid.data *= np.repeat(ramp, np.diff(grid.indptr)) * ramp[grid.indices]
    if "permuted" in words:
        order = random.permutation(grid.shape[0])
        grid = grid[order][:, order]
    return grid
