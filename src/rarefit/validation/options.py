"""What a validated fit is given: the features, and the choices it may make."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rarefit.options import Options
from rarefit.validation.tuning import Penalty

_L1_RATIOS = {"lasso": 1.0, "elastic-net": 0.5}


@dataclass(frozen=True)
class Features:
    """Matrices that stand side by side, and the spline terms that may follow them.

    Each is an array, a memory map, a CSR matrix or a Dask array, already scaled.
    """

    parts: Sequence[Any]
    curves: Any | None = None

    @property
    def n_columns(self) -> int:
        return sum(part.shape[1] for part in self.basis(curved=self.curves is not None))

    def basis(self, curved: bool) -> list[Any]:
        return [*self.parts, self.curves] if curved else list(self.parts)


@dataclass(frozen=True)
class Search:
    """The user's options. "auto" is decided on held-out rows, within each training fold."""

    penalty: str = "ridge"
    weights: str = "auto"
    splines: str = "auto"
    compare: bool = False
    device: str = "auto"
    seed: int = 0

    @classmethod
    def of(cls, options: Options) -> "Search":
        return cls(
            options.penalty, options.weights, options.splines, options.compare, options.device, options.seed
        )

    @property
    def penalised(self) -> bool:
        """Without a penalty the model is the one the user wrote down, and "auto" adds nothing to it."""
        return self.penalty not in ("none", "firth")

    @property
    def tuning(self) -> Penalty:
        Cs = None if self.penalised else np.array([np.inf])
        return Penalty(Cs, _L1_RATIOS.get(self.penalty, 0.0), firth=self.penalty == "firth")

    @property
    def weightings(self) -> tuple[bool, ...]:
        """Whether to balance the classes: each answer that may be chosen, the simpler first."""
        if self.weights == "auto" and self.penalised:
            return (False, True)
        return (self.weights == "balanced",)

    def curvings(self, features: Features) -> tuple[bool, ...]:
        """Whether to use the spline terms: each answer that may be chosen, the simpler first."""
        if features.curves is None or not features.curves.shape[1]:
            return (False,)
        if self.splines == "on":
            return (True,)
        return (False, True) if self.penalised else (False,)
