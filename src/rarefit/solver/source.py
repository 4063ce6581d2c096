"""Reading rows of the caller's matrices in the form that products need."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit.solver.backend import Backend, all_sparse, dense
from rarefit.solver.problems import Targets

NARROW = 96  # Up to this width, rows are stored by column, where products and sums run faster.
_LARGE_BYTES = 2**24


@dataclass(frozen=True)
class Source:
    """Reads rows as [parts - shift, 1]. The shift keeps a column with a large mean precise."""

    parts: list[Any]
    shift: NDArray
    backend: Backend
    keep: bool  # Hold each block once read, rather than read it for every pass.
    in_place: bool = False  # Products use the rows where they lie.

    @property
    def width(self) -> int:
        return len(self.shift) + 1

    def hold(self, blocks: list[NDArray]) -> list[Any]:
        """Each block's features if they are to be kept, or else None."""
        if not self.keep:
            return [None] * len(blocks)
        if all_sparse(self.parts) or self.backend.device:
            return [self.read(rows) for rows in blocks]
        # One large allocation gets huge pages, which are several times quicker to fill.
        ends = np.cumsum([0, *map(len, blocks)]) * self.width
        spaces = np.split(np.empty(ends[-1], self.backend.dtype), ends[1:-1])
        return [self.read(rows, space) for rows, space in zip(blocks, spaces, strict=False)]

    def read(self, rows: NDArray, space: NDArray | None = None) -> Any:
        run = rows[-1] - rows[0] + 1 == len(rows) and (np.diff(rows) == 1).all()
        pieces = [part[slice(rows[0], rows[-1] + 1) if run else rows] for part in self.parts]
        if all_sparse(self.parts):
            return self._join_sparse(pieces, len(rows))
        order: Any = "F" if self.width <= NARROW else "C"
        space = np.empty(len(rows) * self.width, self.backend.dtype) if space is None else space
        X, start = space.reshape(len(rows), self.width, order=order), 0
        X[:, -1] = 1
        for piece in pieces:
            columns = slice(start, start := start + piece.shape[1])
            shift = self.shift[columns].astype(np.result_type(piece.dtype, X.dtype))
            np.subtract(dense(piece), shift, out=X[:, columns], casting="same_kind", order=order)
        return self.backend.put(X)

    def _join_sparse(self, pieces: list[Any], n_rows: int) -> Any:
        ones = sparse.csr_array(np.ones((n_rows, 1), self.backend.dtype))
        X = sparse.hstack([*map(sparse.csr_array, pieces), ones], format="csr")
        if self.shift.any():
            X = X - ones @ sparse.csr_array(np.append(self.shift, 0)[None])
        return X.astype(self.backend.dtype, copy=False)


def usable_in_place(parts: list[Any], targets: Targets, backend: Backend) -> bool:
    """Whether only a shift could call for a copy. On large data it takes as long as several passes."""
    X, all_rows = parts[0], targets.weight is None or targets.weight.all()
    plain = len(parts) == 1 and isinstance(X, np.ndarray) and X.dtype == backend.dtype and X.flags.forc
    large = plain and X.nbytes > _LARGE_BYTES and backend.device is None
    return bool(large and all_rows and not targets.company().any())


def choose_shift(parts: list[Any], targets: Targets, backend: Backend) -> NDArray:
    """A value near each column's centre, from a few rows. Columns of 0 and 1 stay as they are, and so
    do those that shifting would rob of their zeros."""
    used = targets.used()
    rows, shifts = used[:: max(1, len(used) // 64)], []
    if usable_in_place(parts, targets, backend):
        sample = parts[0][rows].astype(float)
        with np.errstate(invalid="ignore"):
            if (np.abs(sample.mean(axis=0)) <= 10 * sample.std(axis=0)).all():
                return np.zeros(sample.shape[1])
    for part in parts:
        sample, shift = part[rows], np.zeros(part.shape[1], np.result_type(part.dtype, np.float32))
        full = sample.count_nonzero(axis=0) == len(rows) if sparse.issparse(part) else slice(None)
        sample = np.asarray(dense(sample[:, full]))
        with np.errstate(invalid="ignore"):
            centre = sample[0] + (sample - sample[0].astype(float)).mean(axis=0)
        shift[full] = np.where(((sample == 0) | (sample == 1)).all(axis=0), 0, centre)
        shifts.append(shift)
    return np.concatenate(shifts, dtype=float)
