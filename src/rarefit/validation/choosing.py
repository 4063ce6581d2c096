"""Choosing among candidate models on held-out rows. The simpler one wins ties."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Standard errors by which a change must win. With less, weights win on noise half the time.
_MARGINS = {"strategy": 1.0, "curved": 1.0, "weighted": 2.0}


class Candidate(NamedTuple):
    curved: bool
    weighted: bool
    strategy: str = ""

    @property
    def stage(self) -> str:
        extras = [name for name, used in (("splines", self.curved), ("weights", self.weighted)) if used]
        return f"Fitting {self.strategy}".strip() + (" with " + " and ".join(extras) if extras else "")


def choose(
    row_losses: Callable[[Candidate], NDArray], patients: NDArray | None, **options: Sequence[Any]
) -> Candidate:
    """Start from each option's first value, and try the changes one at a time.

    `row_losses` gives a candidate's held-out log loss on each row; it is asked only for those tried.
    """
    best = Candidate(**{name: values[0] for name, values in options.items()})
    for name, margin in _MARGINS.items():
        for value in options.get(name, ())[1:]:
            challenger = best._replace(**{name: value})
            if _wins(row_losses(best) - row_losses(challenger), patients, margin):
                best = challenger
    return best


def _wins(gains: NDArray, patients: NDArray | None, margin: float) -> bool:
    """Whether the total gain passes `margin` paired standard errors, with the patient as the unit."""
    total, deviations = gains.sum(), gains - gains.sum() / max(len(gains), 1)
    if patients is not None:
        deviations = np.bincount(patients, deviations)
    return bool(total > max(margin * np.linalg.norm(deviations), 1e-6 * len(gains)))
