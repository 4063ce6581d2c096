"""Which coefficient belongs to which column of the sheet, and what it is in the sheet's own units."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from rarefit.encoding import Encoder, NumberColumn, Term
from rarefit.solver.backend import dense

EMBEDDING = "(embedding)"


class Layout:
    """The `width` coefficients are the encoder's terms, then an embedding, then the spline terms."""

    def __init__(self, encoder: Encoder | None, width: int) -> None:
        straight, curved = (encoder.terms, encoder.curve_terms) if encoder else ((), ())
        self.width, self.readings = width, encoder.columns if encoder else ()
        self.embedding = slice(len(straight), width - len(curved))
        self.terms = dict(enumerate(straight)) | dict(enumerate(curved, start=self.embedding.stop))
        self.columns: dict[str, list[int]] = {}
        """The positions of each column's terms. A whole embedding counts as one column."""
        for position, term in self.terms.items():
            self.columns.setdefault(term.column, []).append(position)
        self.stated = [p for own in self.columns.values() for p in own if not _is_reference(self.terms[p])]
        """The positions of the terms that have an effect to state: all but the reference levels."""
        if self.has_embedding:
            self.columns[EMBEDDING] = list(range(width)[self.embedding])

    @property
    def has_embedding(self) -> bool:
        return self.embedding.stop > self.embedding.start

    def in_sheet_units(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """(models, width) and (models,) -> (models, 1 + len(stated)): the intercept, then each effect."""
        terms = [self.terms[position] for position in self.stated]
        references = {term.column: position for position, term in self.terms.items() if _is_reference(term)}
        levels = [index for index, term in enumerate(terms) if term.column in references]
        effects = coef[:, self.stated] / [term.scale for term in terms]
        effects[:, levels] -= coef[:, [references[terms[index].column] for index in levels]]
        baseline = intercept + coef[:, list(references.values())].sum(axis=1)
        return np.column_stack([baseline - effects @ [term.centre for term in terms], effects])

    def splined(self, coef: np.ndarray) -> dict[str, np.ndarray]:
        """For each column with spline terms, which of the models use them."""
        used: dict[str, np.ndarray] = {}
        for position in range(self.embedding.stop, self.width):
            column = self.terms[position].column
            used[column] = used.get(column, False) | (coef[:, position] != 0)
        return used

    def curved_columns(self, coef: np.ndarray) -> list[NumberColumn]:
        """Those whose spline some model uses."""
        used = {column for column, models in self.splined(coef).items() if models.any()}
        return [
            column for column in self.readings if isinstance(column, NumberColumn) and column.name in used
        ]


def gather(parts: Sequence[Any], positions: Sequence[int]) -> Any:
    """Some columns of matrices that stand side by side. It is sparse only if all come from a sparse one."""
    wanted, pieces = np.array(positions), []
    for part in parts:
        inside = wanted[(wanted >= 0) & (wanted < part.shape[1])]
        if len(inside):
            adjacent = inside[-1] - inside[0] == len(inside) - 1
            pieces.append(part[:, inside[0] : inside[-1] + 1] if adjacent else part[:, inside])
        wanted = wanted - part.shape[1]
    return pieces[0] if len(pieces) == 1 else np.hstack([dense(piece) for piece in pieces])


def by_column(part: Any) -> Any:
    """The matrix in a form whose columns are quick to take."""
    return part.tocsc() if issparse(part) else part


def _is_reference(term: Term) -> bool:
    return term.kind == "level" and term.level == term.reference
