"""What a step rule is: from what is known at a point, it names the next point to try.

A rule keeps one slot of memory for each problem in a batch, which lasts along the penalty path.
Points are flat: (problems, outputs * width).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from numpy.typing import NDArray

LARGEST_HESSIAN = 1400  # coefficients of one problem


@dataclass(frozen=True)
class Point:
    """Some problems' state. `gradient` is the loss's alone; `l1` and `l2` are 0 for intercepts."""

    slots: NDArray
    theta: NDArray
    gradient: NDArray
    curvature: NDArray  # (problems, outputs)
    l1: NDArray
    l2: NDArray

    @property
    def slope(self) -> NDArray:
        """The gradient of the objective's smooth part."""
        return self.gradient + self.l2 * self.theta


class StepRule(Protocol):
    def aim(self, point: Point) -> NDArray:
        """The minimum of the rule's model of each objective."""

    def learn(self, slots: NDArray, step: NDArray, change: NDArray) -> None:
        """Remember that `step` changed the loss's gradient by `change`."""

    def refresh(self, slots: NDArray, hessians: Callable[[NDArray], NDArray]) -> None:
        """Start again from the losses' exact `hessians(slots)`, as far as there is room for them."""


def in_groups(slots: NDArray, size: int) -> list[NDArray]:
    """So few slots at a time that copies of their Hessians stay small."""
    step = 2**22 // size**2 + 1
    return [slots[start : start + step] for start in range(0, len(slots), step)]
