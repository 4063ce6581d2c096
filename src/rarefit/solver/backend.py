"""Where row blocks live, and the few operations that differ between dense, sparse and torch arrays."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit.notes import RarefitError

_CELLS_WORTH_A_GPU = 10**7
_SMALL_PRODUCT = 10**6  # multiplications
_MOST_TILED_PROBLEMS = 48
NARROW = 96  # Up to this width, copies are stored by column, where products run faster without tiles.


@dataclass(frozen=True)
class Backend:
    """NumPy on the host, or torch on `device`."""

    dtype: np.dtype
    device: str | None = None

    @classmethod
    def choose(cls, parts: list[Any], device: str) -> "Backend":
        """`device` is "cpu", a torch device, "auto", or "auto:" and the device that the data came from."""
        widest = max(parts, key=lambda part: part.shape[1])
        dtype = np.dtype(np.float32 if widest.dtype == np.float32 else np.float64)
        if device.startswith("auto"):
            device = _automatic_device(parts, dtype, device.removeprefix("auto").removeprefix(":"))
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

    def without_autocast(self) -> AbstractContextManager:
        """Inside the caller's `torch.autocast`, products would have only three digits."""
        if self.device is None:
            return nullcontext()
        return sys.modules["torch"].autocast(self.device.partition(":")[0], enabled=False)


def _automatic_device(parts: list[Any], dtype: np.dtype, origin: str) -> str:
    """A GPU for data that is large or came from one, if it fits. Dask's workers may have none."""
    # Importing torch only to ask would take longer than most fits.
    torch, cells = sys.modules.get("torch"), sum(part.size for part in parts)
    wanted = origin.startswith("cuda") or cells >= _CELLS_WORTH_A_GPU
    if not (torch and wanted and torch.cuda.is_available()) or all_sparse(parts) or any(map(is_dask, parts)):
        return "cpu"
    gpu = origin if origin.startswith("cuda") else "cuda"
    return gpu if 3 * cells * dtype.itemsize <= torch.cuda.mem_get_info(gpu)[0] else "cpu"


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
    """coef @ X.T, as (problems, rows). Rows run along the last axis, where elementwise loops are fastest."""
    if sparse.issparse(X):
        return np.ascontiguousarray((X @ coef.T).T)
    if not (tiles := _tiles(X, len(coef))).size:
        return coef @ X.T
    margins, whole = np.empty((len(coef), len(X)), dtype=X.dtype), tiles.shape[0] * tiles.shape[1]
    margins[:, :whole] = (tiles @ np.ascontiguousarray(coef.T)).reshape(whole, -1).T
    margins[:, whole:] = coef @ X[whole:].T
    return margins


def backward(X: Any, residuals: Any) -> Any:
    """residuals @ X: the (problems, columns) gradient."""
    if not (tiles := _tiles(X, len(residuals))).size:
        return residuals @ X
    whole = tiles.shape[0] * tiles.shape[1]
    by_tile = residuals[:, :whole].reshape(len(residuals), len(tiles), -1).transpose(1, 0, 2)
    return (by_tile @ tiles).sum(axis=0) + residuals[:, whole:] @ X[whole:]


def _tiles(X: Any, n_problems: int) -> NDArray:
    """X's rows as a stack of short tiles, where that pays.

    With few problems, BLAS spends most of a product repacking X, but it multiplies small matrices in place.
    """
    height = _SMALL_PRODUCT // max(n_problems * X.shape[1], 1) // 16 * 16
    pays = 1 < n_problems <= _MOST_TILED_PROBLEMS and X.shape[1] > NARROW
    if not (isinstance(X, np.ndarray) and pays and 32 <= height <= len(X)):
        return np.empty(0)
    return X[: len(X) // height * height].reshape(-1, height, X.shape[1])


def with_ones(X: Any, backend: Backend) -> Any:
    """X, followed by the intercept's column."""
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(np.ones((X.shape[0], 1), X.dtype))], format="csr")
    columns = backend.xp.empty((X.shape[1] + 1, X.shape[0]), dtype=X.dtype, device=X.device)
    columns[:-1], columns[-1] = X.T, 1
    return columns.T


def gram(X: Any, root_weight: Any) -> Any:
    """Xᵀ diag(root_weight²) X, dense."""
    scaled = X * root_weight[:, None]
    if not isinstance(scaled, np.ndarray):
        return dense(scaled.T @ scaled)
    # NumPy mirrors the triangle column by column, which thrashes the cache at widths such as 768 or 1,024.
    width = X.shape[1]
    return np.matmul(scaled.T, scaled, out=np.empty((width, width | 16), scaled.dtype)[:, :width])
