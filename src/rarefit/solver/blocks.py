"""Row blocks: a few thousand rows of features, with their expanded targets and weights."""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.backend import all_sparse
from rarefit.solver.problems import Problems, Targets
from rarefit.solver.source import Source

_BLOCK_BYTES = 2**22
_WORK_WORTH_A_BLOCK = 5 * 10**5
_FEWEST_ROWS = 192
_MOST_ROWS = 8192


class Block:
    """Holds only the targets and subsets that touch its rows, so that rows that sit out cost nothing."""

    def __init__(self, source: Source, targets: Targets, rows: NDArray, kept: Any, first_row: int) -> None:
        self.source, self.backend, self._rows = source, source.backend, rows
        self.rows = rows + first_row
        self._kept = kept
        own = targets.take(rows)
        self.weight = np.ones(len(rows)) if own.weight is None else own.weight

        self.touched_targets: Any
        if own.classes is None:
            self.touched_targets = own.signs.any(axis=1)
            signs = own.signs[self.touched_targets]
        else:
            self.touched_targets = own.signs[:, np.bincount(own.classes).nonzero()[0]].any(axis=1)
            signs = own.signs[self.touched_targets].take(own.classes, axis=1)
        self.touched_subsets: Any = own.subsets[:, np.bincount(own.cell).nonzero()[0]].any(axis=1)
        self.signs = self.backend.put(np.ascontiguousarray(signs), np.int8)
        self.weights = self.backend.put(
            own.subsets[self.touched_subsets].take(own.cell, axis=1) * self.weight
        )
        self._target_row, self._subset_row = (
            np.cumsum(self.touched_targets) - 1,
            np.cumsum(self.touched_subsets) - 1,
        )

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
        at = (self.touched_targets[problems.target] & self.touched_subsets[problems.subset]).nonzero()[0]
        own = problems[at]
        return at, Problems(self._target_row[own.target], self._subset_row[own.subset], own.w_pos, own.w_neg)


def make_blocks(source: Source, targets: Targets, rows: list[NDArray], first_row: int = 0) -> list[Block]:
    return [
        Block(source, targets, own, kept, first_row)
        for own, kept in zip(rows, source.hold(rows), strict=True)
    ]


def cut_rows(source: Source, targets: Targets, span: int, n_shards: int = 1) -> list[NDArray]:
    """The rows of each block. Within each `span`, rows that sit out of the same problems go together."""
    runs, height = _runs(targets, span, source.width), _height(source)
    # So that shards get equal shares, they divide the pieces of each run, unless runs are many.
    share = n_shards if len(runs) < 3 * n_shards else 1
    pieces = (np.array_split(run, ceil(len(run) / height / share) * share) for run in runs if len(run))
    return [rows for run in pieces for rows in run if len(rows)]


def _runs(targets: Targets, span: int, width: int) -> list[NDArray]:
    used, company = targets.used(), targets.company()
    if not company.any():
        return [used]
    key = used // span * (company.max() + 1) + company[used]
    order = np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")
    cuts, fewest = [0], max(_FEWEST_ROWS // 2, _WORK_WORTH_A_BLOCK // targets.work(width))
    for change in (np.flatnonzero(np.diff(key[order])) + 1).tolist():
        if min(change - cuts[-1], len(used) - change) >= fewest:
            cuts.append(change)
    return np.split(used[order], cuts[1:])


def _height(source: Source) -> int:
    if source.backend.device is not None:
        return max(_FEWEST_ROWS, 2**26 // max(source.width, 2**10))
    if all_sparse(source.parts):
        # Each block returns a dense gradient, which must stay small beside its own entries.
        row_entries = 1 + sum(part.size for part in source.parts) / source.parts[0].shape[0]
        return int(np.clip(40 * source.width / row_entries, _MOST_ROWS, 2**15))
    row_bytes = source.width * source.backend.dtype.itemsize
    return int(np.clip(_BLOCK_BYTES // row_bytes, _FEWEST_ROWS, _MOST_ROWS))
