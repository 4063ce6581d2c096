"""What every block of terms can do, and the simplest block: an embedding."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from rarefit.features.expression import Formula
from rarefit.images import Provenance
from rarefit.stored import Stored

EMBEDDING = "(embedding)"

Scale = Annotated[float, Field(gt=0)]
Values = Mapping[str, Any]
"""Each column as it was read: numbers with NaN for missing, or positions among a category's levels."""


@dataclass(frozen=True)
class Term:
    """One column of the matrix. It holds (raw value - centre) / scale.

    `formula` gives the raw value, less `origin`.
    """

    name: str
    column: str
    kind: Literal["number", "missing", "level", "curve", "product"]
    formula: Formula = field(compare=False)
    level: str | None = None
    reference: str | None = None
    centre: float = 0.0
    scale: float = 1.0
    origin: float = 0.0


class Block(Stored):
    """A group of terms. Blocks that share a `name` describe the same column, and are explained together."""

    group: ClassVar[str]
    """Blocks of one group make one matrix, and a candidate model takes or leaves them together."""
    name: str

    def __hash__(self) -> int:
        return hash((self.group, self.name))

    @property
    def terms(self) -> list[Term]:
        """The terms that have a name of their own."""
        return []

    @property
    def width(self) -> int:
        return len(self.terms)

    @property
    def columns(self) -> tuple[str, ...]:
        """The sheet's columns that it is made from."""
        return (self.name,)

    def suits(self, readers: Mapping[str, Any]) -> bool:
        """Whether the model's blocks that read columns, by name, give it what it needs."""
        return True

    def encode(self, values: Values) -> Any:
        """The (rows, width) matrix; or, where at most one term is 1, that term's position in each row."""
        raise NotImplementedError

    def summand(self, coef: np.ndarray) -> Formula:
        """The block's part of a logit, if its terms have no formulas of their own."""
        raise NotImplementedError


class Embedding(Block):
    """A vector for each row, used as it is."""

    group: ClassVar = "embedding"
    kind: Literal["embedding"] = "embedding"
    name: str = EMBEDDING
    provenance: Provenance

    @property
    def width(self) -> int:
        return self.provenance.dimension

    def encode(self, values: Values) -> Any:
        return values[self.name]
