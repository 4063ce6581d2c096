"""Where row blocks live, and the few operations that differ between dense, sparse and torch arrays."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit.notes import RarefitError

_CELLS_WORTH_A_GPU = 10**7
_SMALL_PRODUCT = 10**6  # multiplications


@dataclass(frozen=True)
class Backend:
    """NumPy on the host, or torch on `device`."""

    dtype: np.dtype
    device: str | None = None

    @classmethod
    def choose(cls, parts: list[Any], device: str) -> "Backend":
        widest = max(parts, key=lambda part: part.shape[1])
        dtype = np.dtype(np.float32 if widest.dtype == np.float32 else np.float64)
        if device == "auto":
            large = widest.shape[0] * widest.shape[1] >= _CELLS_WORTH_A_GPU
            # Importing torch only to ask would cost more than most fits.
            gpu = large and "torch" in sys.modules and sys.modules["torch"].cuda.is_available()
            device = "cuda" if gpu and not all_sparse(parts) else "cpu"
        if device == "cpu":
            return cls(dtype)
        if all_sparse(parts):
            raise RarefitError(f"Sparse features are fitted on the CPU; device {device!r} cannot be used.")
        return cls(dtype, _usable(device.removeprefix("torch:")))

    @property
    def xp(self) -> Any:
        if self.device is None:
            return np
        from array_api_compat import torch

        return torch

    def put(self, array: NDArray, dtype: Any = None) -> Any:
        array = np.asarray(array, dtype=dtype or self.dtype)
        return array if self.device is None else self.xp.asarray(array, device=self.device)

    def get(self, array: Any) -> NDArray:
        return array if self.device is None else array.cpu().numpy()


def _usable(device: str) -> str:
    try:
        import torch

        torch.zeros(1, device=device)
    except (ImportError, RuntimeError, AssertionError) as error:
        raise RarefitError(f"Device {device!r} cannot be used ({error}). Use 'auto' or 'cpu'.") from error
    return device


def all_sparse(parts: list[Any]) -> bool:
    """Whether blocks are sparse. They are unless dense columns would make up most of them."""
    dense_cells = sum(part.shape[0] * part.shape[1] for part in parts if not sparse.issparse(part))
    sparse_cells = sum(part.shape[0] * part.shape[1] for part in parts if sparse.issparse(part))
    return sparse_cells > dense_cells


def is_dask(part: Any) -> bool:
    return hasattr(part, "__dask_graph__")


def dense(matrix: Any) -> Any:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def forward(X: Any, coef: Any) -> Any:
    """(problems, rows) margins. Rows run along the last axis, where elementwise loops are fastest."""
    if X.shape[1] < coef.shape[1]:  # It lacks the intercept's column of ones.
        return forward(X, coef[:, :-1]) + coef[:, -1:]
    if sparse.issparse(X):
        return np.ascontiguousarray((X @ coef.T).T)
    if not (tiles := _tiles(X, len(coef))).size:
        return coef @ X.T
    margins, whole = np.empty((len(coef), len(X)), dtype=X.dtype), tiles.shape[0] * tiles.shape[1]
    margins[:, :whole] = (tiles @ np.ascontiguousarray(coef.T)).reshape(whole, -1).T
    margins[:, whole:] = coef @ X[whole:].T
    return margins


def backward(X: Any, residuals: Any, width: int) -> Any:
    """residuals @ X: the (problems, width) gradient."""
    if X.shape[1] < width:
        return np.column_stack([backward(X, residuals, width - 1), residuals.sum(axis=1)])
    if not (tiles := _tiles(X, len(residuals))).size:
        return residuals @ X
    whole = tiles.shape[0] * tiles.shape[1]
    by_tile = residuals[:, :whole].reshape(len(residuals), len(tiles), -1).transpose(1, 0, 2)
    return (by_tile @ tiles).sum(axis=0) + residuals[:, whole:] @ X[whole:]


def _tiles(X: Any, n_problems: int) -> NDArray:
    """X's rows as a stack of short tiles, where that pays.

    With few problems, BLAS spends most of a product repacking X, but it multiplies small matrices in place.
    """
    height = _SMALL_PRODUCT // (n_problems * X.shape[1]) // 16 * 16
    if not isinstance(X, np.ndarray) or n_problems == 1 or height < 32:
        return np.empty(0)
    return X[: len(X) // height * height].reshape(-1, height, X.shape[1])


def gram(X: Any, root_weight: Any) -> Any:
    """Xᵀ diag(root_weight²) X, dense."""
    scaled = X * root_weight[:, None]
    return dense(scaled.T @ scaled)


def pair_products(rows: Any, offset: int, backend: Backend) -> Any:
    """rows[..., j, :] * rows[..., k, :] for k >= j + offset, in the order of `np.triu_indices`."""
    n = rows.shape[-2] - offset
    shape = (*rows.shape[:-2], n * (n + 1) // 2, rows.shape[-1])
    products, start = backend.xp.empty(shape, dtype=rows.dtype, device=rows.device), 0
    for j in range(n):
        out = products[..., start : (start := start + n - j), :]
        backend.xp.multiply(rows[..., j + offset :, :], rows[..., j : j + 1, :], out=out)
    return products
