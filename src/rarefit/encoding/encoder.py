"""A sheet's feature columns -> one scaled matrix, the same way in training and at prediction."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from rarefit.encoding.redundancy import find_redundant
from rarefit.encoding.terms import MISSING_LEVEL, CategoryColumn, NumberColumn, Term
from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Column, Kind
from rarefit.sheets.spelling import match, suggestion
from rarefit.stored import Stored
from rarefit.text import quoted

Fitted = NumberColumn | CategoryColumn

SPARSE_TERMS = 200  # Narrower than this, or fuller than the next, dense products are faster.
SPARSE_DENSITY = 0.1
# A penalised fit works whatever is redundant, so it is searched only where that is quick.
SEARCHED_TERMS = 400
SEARCHED_LEVELS = 12


@dataclass(frozen=True)
class Encoded:
    """`matrix` holds the encoder's terms, as a float64 array or CSR; `curves` holds its curve terms."""

    matrix: Any
    curves: np.ndarray | None
    notes: list[Note] = field(default_factory=list)


class Encoder(Stored):
    """How each feature column is read, filled and scaled."""

    columns: tuple[Annotated[Fitted, Field(discriminator="kind")], ...]

    @classmethod
    def fit(
        cls,
        sheet: Mapping[str, Column],
        kinds: Mapping[str, Kind],
        *,
        penalised: bool = True,
        splines: bool = False,
        references: Mapping[str, str] | None = None,
    ) -> tuple[Self, Encoded]:
        """Learn the encoding from the training rows, and encode them."""
        reference_of = _references(references or {}, kinds)
        columns: list[Fitted] = []
        notes: list[Note] = []
        for name, kind in kinds.items():
            if kind == "number":
                columns.append(NumberColumn.fit(sheet[name], splines))
            else:
                category, found = CategoryColumn.fit(sheet[name], reference_of.get(name), penalised)
                columns.append(category)
                notes += found
        encoder = cls(columns=tuple(columns))
        encoded = encoder.transform(sheet)
        notes += [note for note in encoded.notes if note.check != "new_level"]  # Those were just pooled.
        redundant = encoder._redundant(encoded.matrix, penalised)
        notes += _redundancy_notes(redundant, penalised)
        if redundant and not penalised:
            encoder = encoder._without(redundant)
            encoded = encoder.transform(sheet)
        return encoder, replace(encoded, notes=notes)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for column in self.columns for term in column.terms)

    @cached_property
    def curve_terms(self) -> tuple[Term, ...]:
        return tuple(term for column in self._curved for term in column.curve_terms)

    @property
    def _curved(self) -> list[NumberColumn]:
        return [column for column in self.columns if isinstance(column, NumberColumn) and column.knots]

    def without_curves(self) -> Self:
        straight = {"knots": (), "curve_scales": ()}
        columns = [c.model_copy(update=straight) if c.kind == "number" else c for c in self.columns]
        return type(self)(columns=tuple(columns))

    def transform(self, sheet: Mapping[str, Column]) -> Encoded:
        """Columns are found by name, and read as they were in training whatever their cells look like now."""
        # A loose spelling must not borrow a column that is another feature's: `x_11` is not `x1_1`.
        names = dict.fromkeys(column.name for column in self.columns)
        absent = [name for name in names if name not in sheet or name != sheet[name].name in names]
        if absent:
            source = next(iter(sheet.values())).origin.source
            raise RarefitError(
                f"{source} lacks the column{'s' * (len(absent) > 1)} {quoted(absent, most=20)}, which the "
                f"model needs. {suggestion(absent[0], list(sheet))}"
            )
        encoded = [column.encode(sheet[column.name]) for column in self.columns]
        blocks = [block for block, _ in encoded]
        widths = [len(c.indicated) if c.kind == "category" else 1 + c.marks_missing for c in self.columns]
        curves = [column.curves(column.read(sheet[column.name])).T for column in self._curved]
        return Encoded(
            _assemble(blocks, widths, n_rows=len(next(iter(sheet.values())))),
            np.concatenate(curves).T if curves else None,
            [note for _, notes in encoded for note in notes],
        )

    def _redundant(self, matrix: Any, penalised: bool) -> dict[Term, list[Term]]:
        """Each term that earlier terms determine -> those terms."""
        many_levels = {
            c.name for c in self.columns if c.kind == "category" and len(c.levels) > SEARCHED_LEVELS
        }
        searched = [
            position
            for position, term in enumerate(self.terms)
            if not (
                penalised and (term.column in many_levels or (term.level and term.level == term.reference))
            )
        ]
        if len(searched) >= matrix.shape[0] or (penalised and len(searched) > SEARCHED_TERMS):
            return {}
        matrix = matrix if len(searched) == len(self.terms) else matrix[:, searched]
        if not isinstance(matrix, np.ndarray) and len(searched) <= SPARSE_TERMS:
            matrix = matrix.toarray()
        terms = [self.terms[position] for position in searched]
        return {terms[j]: [terms[i] for i in others] for j, others in find_redundant(matrix).items()}

    def _without(self, terms: Collection[Term]) -> Self:
        dropped = {(term.column, term.kind, term.level) for term in terms}
        columns: list[Fitted] = []
        for column in self.columns:
            if isinstance(column, CategoryColumn):
                kept = tuple(name for name in column.indicated if (column.name, "level", name) not in dropped)
                columns += [column.model_copy(update={"indicated": kept})] * bool(kept)
            elif (column.name, "number", None) not in dropped:
                marks = column.marks_missing and (column.name, "missing", None) not in dropped
                columns.append(column.model_copy(update={"marks_missing": marks}))
        return type(self)(columns=tuple(columns))


def _references(given: Mapping[str, str], kinds: Mapping[str, Kind]) -> dict[str, str]:
    names = [name for name, kind in kinds.items() if kind == "category"]
    positions = match(list(given), names)
    for name, position in zip(given, positions, strict=True):
        if position < 0:
            raise RarefitError(
                f"--reference: {name!r} is not a categorical feature. The categorical features are "
                f"{quoted(names, most=12) or 'none'}; --categorical makes a column of numbers one."
            )
    return {names[position]: str(level) for position, level in zip(positions, given.values(), strict=True)}


def _redundancy_notes(redundant: dict[Term, list[Term]], penalised: bool) -> list[Note]:
    """A warning for each column. Columns that are merely filled in together share one note."""
    action = "kept, and the penalty shares one effect among them" if penalised else "left out"
    gaps = [term for term in redundant if term.kind == "missing" or term.level == MISSING_LEVEL]
    by_column: dict[str, list[Term]] = {}
    for term in redundant:
        if term not in gaps:
            by_column.setdefault(term.column, []).append(term)

    def message(terms: list[Term]) -> str:
        others = dict.fromkeys(other.name for term in terms for other in redundant[term])
        cause = f"determined exactly by {quoted(others)}" if others else "constant"
        return f"Redundant: {quoted(term.name for term in terms)}, {cause}; {action}."

    notes = [Note("warning", "redundant", column, message(terms)) for column, terms in by_column.items()]
    return [*notes, Note("note", "redundant", gaps[0].column, message(gaps))] if gaps else notes


def _assemble(blocks: Sequence[np.ndarray], widths: Sequence[int], n_rows: int) -> Any:
    """A block is a number column's (width, n) values, or a category column's (n,) term positions."""
    starts = np.cumsum([0, *widths])
    if starts[-1] > SPARSE_TERMS:
        filled = sum(np.count_nonzero(block if block.ndim == 2 else block >= 0) for block in blocks)
        if filled < SPARSE_DENSITY * n_rows * starts[-1]:
            return _assemble_sparse(blocks, starts, n_rows)
    matrix = np.empty((starts[-1], n_rows))
    for block, start, width in zip(blocks, starts, widths, strict=False):
        matrix[start : start + width] = block if block.ndim == 2 else np.arange(width)[:, None] == block
    return matrix.T


def _assemble_sparse(blocks: Sequence[np.ndarray], starts: np.ndarray, n_rows: int) -> Any:
    from scipy.sparse import csr_array  # Slow to import, and most tables do not need it.

    entries = []
    for block, start in zip(blocks, starts, strict=False):
        if block.ndim == 2:
            terms, rows = np.nonzero(block)
            values = block[terms, rows]
        else:
            rows = np.flatnonzero(block >= 0)
            terms, values = block[rows], np.ones(len(rows))
        entries.append((values, rows.astype(np.int32), (terms + start).astype(np.int32)))
    values, rows, terms = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((values, (rows, terms)), shape=(n_rows, starts[-1]))
