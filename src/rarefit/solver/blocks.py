"""Row blocks: a few thousand rows of features, with their expanded targets and weights."""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit.solver.backend import all_sparse
from rarefit.solver.problems import Outcomes, Problems
from rarefit.solver.source import Source

_BLOCK_BYTES = 2**22
_WORK_WORTH_A_BLOCK = 5 * 10**5
_FEWEST_ROWS = 192
_MOST_ROWS = 8192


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
    runs, height = _runs(outcomes, span, source.width), _height(source)
    # So that shards get equal shares, they divide the pieces of each run, unless runs are many.
    share = n_shards if len(runs) < 3 * n_shards else 1
    pieces = (np.array_split(run, ceil(len(run) / height / share) * share) for run in runs if len(run))
    return [rows for run in pieces for rows in run if len(rows)]


def _runs(outcomes: Outcomes, span: int, width: int) -> list[NDArray]:
    used, company = outcomes.used(), outcomes.company()
    if not company.any():
        return [used]
    key = used // span * (company.max() + 1) + company[used]
    order = np.argsort(key.astype(np.min_scalar_type(key.max(initial=0))), kind="stable")
    cuts, fewest = [0], max(_FEWEST_ROWS // 2, _WORK_WORTH_A_BLOCK // outcomes.work(width))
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
