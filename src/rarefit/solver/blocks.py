"""Row blocks: a few thousand rows of the caller's matrices, with their targets and weights."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit.solver.backend import NARROW, Backend, all_sparse, dense
from rarefit.solver.problems import Problems, Targets, same_columns

_BLOCK_BYTES = 2**22
_WORK_WORTH_A_BLOCK = 5 * 10**5
_FEWEST_ROWS = 192
_MOST_ROWS = 2**14


@dataclass(frozen=True)
class Matrices:
    """Matrices that stand side by side, read as parts - shift."""

    parts: list[Any]
    shift: NDArray
    backend: Backend
    keep: bool = True  # Hold each block once it is read, rather than read it for every pass.

    def read(self, rows: NDArray) -> Any:
        """Consecutive rows that need no change are not copied."""
        run = rows[-1] - rows[0] + 1 == len(rows) and (np.diff(rows) == 1).all()
        pieces = [part[slice(rows[0], rows[-1] + 1) if run else rows] for part in self.parts]
        if all_sparse(self.parts):
            blocks = [sparse.csr_array(piece) for piece in pieces]
            X = sparse.hstack(blocks, format="csr") if len(blocks) > 1 else blocks[0]
            if self.shift.any():
                X = X - sparse.csr_array(np.ones((len(rows), 1))) @ sparse.csr_array(self.shift[None])
            return X.astype(self.backend.dtype, copy=False)
        narrow, X = len(self.shift) <= NARROW, dense(pieces[0])
        usable = len(pieces) == 1 and X.itemsize in X.strides and not self.backend.device
        if usable and not self.shift.any() and (run or not narrow):
            return np.require(X, self.backend.dtype, ["ALIGNED", "ENSUREARRAY"])
        order: Any = "F" if narrow else "C"
        X, start = np.empty((len(rows), len(self.shift)), self.backend.dtype, order), 0
        for piece in pieces:
            columns = slice(start, start := start + piece.shape[1])
            shift = self.shift[columns].astype(np.result_type(piece.dtype, X.dtype))
            np.subtract(dense(piece), shift, out=X[:, columns], casting="same_kind", order=order)
        return self.backend.put(X)


def choose_shift(sample: NDArray) -> NDArray:
    """The median of each column that lies far from 0 for its spread, which would cost it precision."""
    low, median, high = np.sort(sample, axis=0)[np.arange(1, 4) * len(sample) // 4]
    with np.errstate(invalid="ignore"):
        # The usual value of an indicator, standardised or not, is at most 1.
        return np.where(np.abs(median) > np.where(high > low, 10 * (high - low), 1), median, 0)


class RowBlock:
    """Holds only the targets and subsets that touch its rows, so that rows that sit out cost nothing."""

    def __init__(self, source: Matrices, targets: Targets, rows: NDArray, first_row: int = 0) -> None:
        self._source, self.backend, self._rows = source, source.backend, rows
        self.rows = rows + first_row if first_row else rows
        self._kept = source.read(rows) if source.keep else None
        own = targets.take(rows)
        self.weight = np.ones(len(rows)) if own.weight is None else own.weight

        self.touched_targets: Any
        if own.classes is None:
            self.touched_targets = own.signs.any(axis=1)
            signs = own.signs[self.touched_targets]
        else:
            self.touched_targets = own.signs[:, np.bincount(own.classes).nonzero()[0]].any(axis=1)
            signs = own.signs[self.touched_targets].take(own.classes, axis=1)
        self.signs = self.backend.put(np.ascontiguousarray(signs), np.int8)
        self._target_row = np.cumsum(self.touched_targets) - 1

        # Subsets that agree on these rows share one row of weights. In a block of one fold, all of them do.
        by_cell = own.subsets[:, np.bincount(own.cell).nonzero()[0]]
        self.touched_subsets: Any = by_cell.any(axis=1)
        kinds = same_columns(by_cell[self.touched_subsets].T)
        distinct = np.flatnonzero(self.touched_subsets)[np.unique(kinds, return_index=True)[1]]
        self.weights = self.backend.put(own.subsets[distinct].take(own.cell, axis=1) * self.weight)
        self.subset_row = np.zeros(len(by_cell), np.intp)
        self.subset_row[self.touched_subsets] = kinds

    def features(self) -> Any:
        return self._source.read(self._rows) if self._kept is None else self._kept

    def touched_by(self, problems: Problems) -> tuple[NDArray, Problems]:
        """The positions of the problems that use these rows, and those problems in the block's own terms."""
        at = (self.touched_targets[problems.target] & self.touched_subsets[problems.subset]).nonzero()[0]
        own = problems[at]
        return at, Problems(self._target_row[own.target], self.subset_row[own.subset], own.w_pos, own.w_neg)


def cut_rows(source: Matrices, targets: Targets, span: int, n_shards: int = 1) -> list[NDArray]:
    """The rows of each block. Within each `span`, rows that sit out of the same problems go together."""
    runs, height = _runs(targets, span, len(source.shift)), _height(source)
    # So that shards get equal shares, they divide the pieces of each run, unless runs are many.
    share = n_shards if len(runs) < 3 * n_shards else 1
    pieces = (np.array_split(run, ceil(len(run) / height / share) * share) for run in runs if len(run))
    return [rows for run in pieces for rows in run if len(rows)]


def _runs(targets: Targets, span: int, width: int) -> list[NDArray]:
    used, pattern = targets.used(), targets.row_patterns()
    if not pattern.any():
        return [used]
    key = used // span * (pattern.max() + 1) + pattern[used]
    order = np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")
    cuts, fewest = [0], max(_FEWEST_ROWS // 2, _WORK_WORTH_A_BLOCK // targets.work(width))
    for change in (np.flatnonzero(np.diff(key[order])) + 1).tolist():
        if min(change - cuts[-1], len(used) - change) >= fewest:
            cuts.append(change)
    return np.split(used[order], cuts[1:])


def _height(source: Matrices) -> int:
    width = len(source.shift) + 1
    if source.backend.device is not None:
        return max(_FEWEST_ROWS, 2**26 // max(width, 2**10))
    if all_sparse(source.parts):
        # Each block returns a dense gradient, which must stay small beside its own entries.
        row_entries = 1 + sum(part.size for part in source.parts) / source.parts[0].shape[0]
        return int(np.clip(40 * width / row_entries, _MOST_ROWS, 2**15))
    return int(np.clip(_BLOCK_BYTES // (width * source.backend.dtype.itemsize), _FEWEST_ROWS, _MOST_ROWS))
