"""The counts at every distinct score, which ranking metrics and threshold rules share."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Ladder:
    """One rung for each distinct score, highest first. `tp` and `fp` count rows at or above the rung."""

    scores: np.ndarray
    tp: np.ndarray
    fp: np.ndarray
    rung: np.ndarray  # Of each row.

    @classmethod
    def of(cls, y: np.ndarray, score: np.ndarray) -> Self:
        """Sort once. `y` is boolean."""
        negated, rung, rows = np.unique(-score, return_inverse=True, return_counts=True)
        tp = np.bincount(rung[y], minlength=len(rows)).cumsum()
        return cls(-negated, tp, rows.cumsum() - tp, rung)

    @property
    def positives(self) -> int:
        return int(self.tp[-1])

    @property
    def negatives(self) -> int:
        return int(self.fp[-1])
