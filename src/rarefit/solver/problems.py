"""Problems as descriptions. They become targets and weights only for one row block at a time."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Targets:
    """The targets, and the subsets of rows, that problems may name.

    Rows fall into cells (a fold, or a class within a fold). A subset gives each cell a weight, with
    0 for a cell left out. A target gives each row a sign: +1, -1, or 0 if it is unknown or sits out.
    """

    signs: NDArray[np.int8]  # (targets, rows), or (targets, classes) with `classes`
    subsets: NDArray  # (subsets, cells)
    cell: NDArray  # (rows,)
    weight: NDArray | None = None  # (rows,)
    classes: NDArray | None = None  # (rows,)
    softmax: bool = False  # The targets are the classes, one against the rest, and form one problem.

    def used(self) -> NDArray:
        return np.arange(len(self.cell)) if self.weight is None else self.weight.nonzero()[0]

    def row_patterns(self) -> NDArray:
        """A number for each row, the same for rows that sit out of the same subsets and code columns."""
        pattern = same_columns(self.subsets != 0)[self.cell]
        if self.classes is not None:
            pattern += same_columns(self.signs != 0)[self.classes] * (pattern.max() + 1)
        return pattern

    def work(self, width: int) -> int:
        """About how many multiplications a pass over one row takes, with every problem in it."""
        return (width + 24) * len(self.signs) * (len(self.subsets) // 2 + 1)

    def row_weights(self, subset: int) -> NDArray:
        return self.subsets[subset, self.cell] * (1 if self.weight is None else self.weight)

    def of_problem(self, problem: "Problems") -> tuple[NDArray, NDArray]:
        """Whether each row is a positive of one problem, and its weight there."""
        signs = self.signs[problem.target[0]][slice(None) if self.classes is None else self.classes]
        sides = np.where(signs > 0, problem.w_pos[0], problem.w_neg[0]) * (signs != 0)
        return signs > 0, sides * self.row_weights(problem.subset[0])

    def take(self, rows: NDArray | slice) -> "Targets":
        return replace(
            self,
            signs=self.signs[:, rows] if self.classes is None else self.signs,
            cell=self.cell[rows],
            weight=None if self.weight is None else self.weight[rows],
            classes=None if self.classes is None else self.classes[rows],
        )


def same_columns(matrix: NDArray) -> NDArray:
    """A number for each column, counted from 0 in order of appearance, that equal columns share."""
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(column.tobytes(), len(numbers)) for column in matrix.T], np.intp)


@dataclass(frozen=True)
class Problems:
    """Arrays over problems: which target on which subset, and the weight of each side."""

    target: NDArray
    subset: NDArray
    w_pos: NDArray
    w_neg: NDArray

    @classmethod
    def grid(cls, subsets: NDArray, n_targets: int) -> "Problems":
        """Every target on every subset, unweighted; reshapes to (subsets, targets)."""
        ones = np.ones(len(subsets) * n_targets)
        return cls(np.tile(np.arange(n_targets), len(subsets)), np.repeat(subsets, n_targets), ones, ones)

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, which: NDArray | slice) -> "Problems":
        return Problems(self.target[which], self.subset[which], self.w_pos[which], self.w_neg[which])


def balancing_weights(sizes: NDArray) -> NDArray:
    """Weights that give each class along the last axis the same total, and keep the grand total."""
    share = sizes.sum(axis=-1, keepdims=True) / np.maximum((sizes > 0).sum(axis=-1, keepdims=True), 1)
    return np.divide(share, sizes, out=np.ones(sizes.shape), where=sizes > 0)
