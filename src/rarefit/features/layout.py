"""Which coefficient belongs to which block and column, and what it is in the sheet's own units."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from rarefit.features.blocks import Block, Term


class Layout:
    """The blocks' coefficients stand side by side, each in its span."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        ends = list(accumulate((block.width for block in blocks), initial=0))
        self.spans = [(block, slice(*span)) for block, span in zip(blocks, pairwise(ends), strict=True)]
        self.width = ends[-1]

    @cached_property
    def terms(self) -> dict[int, Term]:
        """By position."""
        return {at: term for block, span in self.spans for at, term in enumerate(block.terms, span.start)}

    @cached_property
    def columns(self) -> dict[str, list[int]]:
        """The positions of each column's terms. A whole embedding counts as one column."""
        columns: dict[str, list[int]] = {}
        for block, span in self.spans:
            columns.setdefault(block.name, []).extend(range(span.start, span.stop))
        return columns

    @cached_property
    def stated(self) -> list[int]:
        """The positions of the terms that have an effect to state: all but the reference levels."""
        named = (at for positions in self.columns.values() for at in positions if at in self.terms)
        return [at for at in named if not _is_reference(self.terms[at])]

    def in_sheet_units(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """(models, width) and (models,) -> (models, 1 + len(stated)): the intercept, then each effect."""
        terms = [self.terms[position] for position in self.stated]
        references = {term.column: position for position, term in self.terms.items() if _is_reference(term)}
        levels = [index for index, term in enumerate(terms) if term.column in references]
        effects = coef[:, self.stated] / [term.scale for term in terms]
        effects[:, levels] -= coef[:, [references[terms[index].column] for index in levels]]
        baseline = intercept + coef[:, list(references.values())].sum(axis=1)
        return np.column_stack([baseline - effects @ [term.centre for term in terms], effects])

    def bent(self, coef: np.ndarray) -> dict[str, np.ndarray]:
        """For each column that some model bends, which of the models do."""
        used = {
            block.name: np.count_nonzero(coef[:, span], axis=1) > 0
            for block, span in self.spans
            if block.group == "splines"
        }
        return {name: models for name, models in used.items() if models.any()}


def _is_reference(term: Term) -> bool:
    return term.kind == "level" and term.level == term.reference
