"""Row blocks: a few thousand rows of features, with their expanded targets and weights."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from rarefit.solver.backend import Backend, all_sparse, dense
from rarefit.solver.problems import Outcomes, Problems

NARROW = 96  # Up to this width, blocks are stored by column, where products and sums run faster.
_BLOCK_BYTES = 2**22
_WORK_WORTH_A_BLOCK = 2 * 10**6
_FEWEST_ROWS = 192
_MOST_ROWS = 8192


@dataclass(frozen=True)
class Source:
    """Reads rows as [parts - shift, 1]. The shift keeps a column with a large mean precise."""

    parts: list[Any]
    shift: NDArray
    backend: Backend
    keep: bool  # Hold each block once read, rather than read it for every pass.
    in_place: bool = False  # Products use the rows where they lie.

    def hold(self, blocks: list[NDArray]) -> list[Any]:
        """Each block's features if they are to be kept, or else None."""
        if not self.keep:
            return [None] * len(blocks)
        if all_sparse(self.parts) or self.backend.device:
            return [self.read(rows) for rows in blocks]
        # One large allocation gets huge pages, which are several times quicker to fill.
        ends = np.cumsum([0, *map(len, blocks)]) * (len(self.shift) + 1)
        spaces = np.split(np.empty(ends[-1], self.backend.dtype), ends[1:-1])
        return [self.read(rows, space) for rows, space in zip(blocks, spaces, strict=False)]

    def read(self, rows: NDArray, space: NDArray | None = None) -> Any:
        run = rows[-1] - rows[0] + 1 == len(rows) and (np.diff(rows) == 1).all()
        pieces = [part[slice(rows[0], rows[-1] + 1) if run else rows] for part in self.parts]
        if all_sparse(self.parts):
            ones = sparse.csr_array(np.ones((len(rows), 1), self.backend.dtype))
            X = sparse.hstack([*map(sparse.csr_array, pieces), ones], format="csr")
            if self.shift.any():
                X = X - ones @ sparse.csr_array(np.append(self.shift, 0)[None])
            return X.astype(self.backend.dtype, copy=False)
        width = len(self.shift) + 1
        space = np.empty(len(rows) * width, self.backend.dtype) if space is None else space
        X = space.reshape(len(rows), width, order="F" if width <= NARROW else "C")
        X[:, -1] = 1
        start = 0
        for piece in pieces:
            columns = slice(start, start := start + piece.shape[1])
            shift = self.shift[columns].astype(np.result_type(piece.dtype, X.dtype))
            np.subtract(
                dense(piece),
                shift,
                out=X[:, columns],
                casting="same_kind",
                order="F" if X.flags.f_contiguous else "K",
            )
        return self.backend.put(X)

    def block_rows(self) -> int:
        n_rows, width = self.parts[0].shape[0], len(self.shift) + 1
        if self.backend.device is not None:
            return max(_FEWEST_ROWS, 2**26 // max(width, 2**10))
        if all_sparse(self.parts):
            # Each block returns a dense gradient, which must stay small beside its own entries.
            entries = 1 + sum(part.size for part in self.parts) / n_rows
            return int(np.clip(40 * width / entries, _MOST_ROWS, 2**15))
        return int(np.clip(_BLOCK_BYTES // (width * self.backend.dtype.itemsize), _FEWEST_ROWS, _MOST_ROWS))


class Block:
    """Holds only the targets and subsets that touch its rows, so that rows that sit out cost nothing."""

    def __init__(self, source: Source, outcomes: Outcomes, rows: NDArray, kept: Any, first_row: int) -> None:
        self.source, self.backend, self._rows = source, source.backend, rows
        self.rows = rows + first_row
        self._kept = kept
        own = outcomes.take(rows)
        self.weight = np.ones(len(rows)) if own.weight is None else own.weight

        self.targets: Any
        if own.classes is None:
            self.targets = own.signs.any(axis=1)
            signs = own.signs[self.targets]
        else:
            self.targets = own.signs[:, np.bincount(own.classes).nonzero()[0]].any(axis=1)
            signs = own.signs[self.targets].take(own.classes, axis=1)
        self.subsets: Any = own.subsets[:, np.bincount(own.cell).nonzero()[0]].any(axis=1)
        self.signs = self.backend.put(np.ascontiguousarray(signs), np.int8)
        self.weights = self.backend.put(own.subsets[self.subsets].take(own.cell, axis=1) * self.weight)
        self._target_row, self._subset_row = np.cumsum(self.targets) - 1, np.cumsum(self.subsets) - 1

    def features(self, stride: int = 1) -> Any:
        if self._kept is None:
            return self.source.read(self._rows[::stride])
        return self._kept if stride == 1 else self._kept[::stride]

    def quickest(self) -> Any:
        """The features, or the caller's own rows, without the column of ones, if those will do."""
        if self.source.in_place:
            return np.asarray(self.source.parts[0][self._rows[0] : self._rows[-1] + 1])
        return self.features()

    def touched_by(self, problems: Problems) -> tuple[NDArray, Problems]:
        """The positions of the problems that use these rows, and those problems in the block's own terms."""
        at = (self.targets[problems.target] & self.subsets[problems.subset]).nonzero()[0]
        own = problems[at]
        return at, Problems(self._target_row[own.target], self._subset_row[own.subset], own.w_pos, own.w_neg)


def make_blocks(source: Source, outcomes: Outcomes, rows: list[NDArray], first_row: int = 0) -> list[Block]:
    return [
        Block(source, outcomes, own, kept, first_row)
        for own, kept in zip(rows, source.hold(rows), strict=True)
    ]


def cut_rows(source: Source, outcomes: Outcomes, span: int, n_shards: int = 1) -> list[NDArray]:
    """The rows of each block. Within each `span`, rows that sit out of the same problems go together."""
    used, cuts, company = outcomes.used(), [0], outcomes.company()
    if company.any():
        key = used // span * (company.max() + 1) + company[used]
        order = np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")
        used, fewest = (
            used[order],
            max(_FEWEST_ROWS // 2, _WORK_WORTH_A_BLOCK // outcomes.work(len(source.shift))),
        )
        for change in np.flatnonzero(np.diff(key[order])) + 1:
            if min(change - cuts[-1], len(used) - change) >= fewest:
                cuts.append(int(change))
    runs = [used[start:stop] for start, stop in pairwise([*cuts, len(used)]) if stop > start]
    # So that shards get equal shares, they divide the pieces of each run, unless runs are many.
    share, size = n_shards if len(runs) < 3 * n_shards else 1, source.block_rows()
    return [
        rows
        for run in runs
        for rows in np.array_split(run, -(-len(run) // size // share) * share)
        if len(rows)
    ]


def usable_in_place(parts: list[Any], outcomes: Outcomes, backend: Backend) -> bool:
    """Whether only a shift could call for a copy. On large data it takes as long as several passes."""
    X, all_rows = parts[0], outcomes.weight is None or outcomes.weight.all()
    plain = len(parts) == 1 and isinstance(X, np.ndarray) and X.dtype == backend.dtype and X.flags.forc
    return bool(
        plain and X.nbytes > 2**24 and not backend.device and all_rows and not outcomes.company().any()
    )


def choose_shift(parts: list[Any], outcomes: Outcomes, backend: Backend) -> NDArray:
    """A value near each column's centre, from a few rows. Columns of 0 and 1 stay as they are, and so
    do those that shifting would rob of their zeros."""
    used = outcomes.used()
    rows, shifts = used[:: max(1, len(used) // 64)], []
    if usable_in_place(parts, outcomes, backend):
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
