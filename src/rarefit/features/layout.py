"""Which coefficient belongs to which block and column, and what it is in the sheet's own units."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from rarefit.features.blocks import Block, Term
from rarefit.features.products import Product

AnyKind = TypeVar("AnyKind", bound=Block)


class Layout:
    """The blocks' coefficients stand side by side, each in its span."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        ends = list(accumulate((block.width for block in blocks), initial=0))
        self.spans: list[tuple[Any, slice]] = [
            (block, slice(*span)) for block, span in zip(blocks, pairwise(ends), strict=True)
        ]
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

    @property
    def n_parameters(self) -> int:
        """Of the columns. A penalised curve counts as a cubic spline would, and a surface as 2 by 2 terms."""
        extra = {"curves": 2, "pairs": 4}
        return len(self.stated) + sum(
            {b.name: extra[b.group] for b, _ in self.spans if b.group in extra}.values()
        )

    def in_sheet_units(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """(models, width) and (models,) -> (models, 1 + len(stated)): the intercept, then each effect."""
        terms = [self.terms[position] for position in self.stated]
        for block, span in self.spans:
            if isinstance(block, Product):  # What was taken out of its terms goes back to its parents.
                taken = coef[:, span] / block.scales @ np.transpose(block.projection)
                own = [at for parent in block.parents for at in self.columns[parent.name][: parent.width]]
                coef, intercept = coef.copy(), intercept - taken[:, 0]
                coef[:, own] -= taken[:, 1:]
        references = {term.column: position for position, term in self.terms.items() if _is_reference(term)}
        levels = [index for index, term in enumerate(terms) if term.column in references]
        effects = coef[:, self.stated] / [term.scale for term in terms]
        effects[:, levels] -= coef[:, [references[terms[index].column] for index in levels]]
        baseline = intercept + coef[:, list(references.values())].sum(axis=1)
        return np.column_stack([baseline - effects @ [term.centre for term in terms], effects])

    def used(self, coef: np.ndarray, *groups: str) -> dict[str, np.ndarray]:
        """By name, which of the models use blocks of these groups. Names that none uses are left out."""
        used: dict[str, np.ndarray] = {}
        for block, span in self.spans:
            if block.group in groups and (models := np.count_nonzero(coef[:, span], axis=1) > 0).any():
                used[block.name] = used.get(block.name, False) | models
        return used


def _is_reference(term: Term) -> bool:
    return term.kind == "level" and term.level == term.reference


def side_by_side(
    first: Sequence[AnyKind], models: Sequence[Mapping[AnyKind, np.ndarray]]
) -> tuple[tuple[AnyKind, ...], np.ndarray]:
    """The `first` blocks and all that the models have, with the models' coefficients one under another."""
    blocks = tuple(dict.fromkeys([*first, *(block for model in models for block in model)]))
    layout, rows = Layout(blocks), []
    spans = dict(layout.spans)
    for model in models:
        rows.append(np.zeros((len(next(iter(model.values()))), layout.width)))
        for block, coef in model.items():
            rows[-1][:, spans[block]] = coef
    return blocks, np.vstack(rows)
