"""Learning the blocks of a sheet's columns from the training rows, and finding redundant terms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rarefit.features.blocks import Term
from rarefit.features.columns import MISSING_LEVEL, Category, Number
from rarefit.features.matrices import SPARSE_TERMS, Features
from rarefit.notes import Note, RarefitError
from rarefit.rows import in_row_blocks
from rarefit.sheets.cells import Column, Kind
from rarefit.sheets.kinds import left_out
from rarefit.sheets.spelling import match
from rarefit.solver.backend import dense
from rarefit.text import quoted

# A penalised fit works whatever is redundant, so it is searched only where that is quick.
SEARCHED_TERMS = 400
SEARCHED_LEVELS = 12
SINGLE_PRECISION_CELLS = 2**24  # Over all outputs. Larger penalised fits are made in float32.
# A term is redundant when earlier ones leave less than this share of its variance. Rounding in the
# Gram matrix is near 1e-15, and cells written to seven digits leave about 1e-14.
TOLERANCE = 1e-11


def learn_columns(
    sheet: Mapping[str, Column],
    kinds: Mapping[str, Kind],
    penalised: bool = True,
    references: Sequence[str] = (),
    marks_missing: bool = True,
    n_outputs: int = 1,
) -> Features:
    """A block for each column. `references` are COLUMN=LEVEL. Without a penalty, redundant terms leave."""
    reference_of = _references(dict(item.split("=", 1) for item in references), kinds)
    blocks: list[Number | Category] = []
    notes: list[Note] = []
    for name, kind in kinds.items():
        # A column's other values may be blanks that are not marked, or lie in rows that do not train.
        if kind == "category":
            category, found = Category.fit(sheet[name], reference_of.get(name), penalised, marks_missing)
            blocks += [category] if category.width else []
            notes += found if category.width else [left_out(name, "constant", insisted=True)]
        elif len(sheet[name].numbers.distinct[0]):
            blocks.append(Number.fit(sheet[name], marks_missing))
        else:
            notes.append(left_out(name, "empty", insisted=True))
    features = Features.read(blocks, sheet)
    # Rare levels were just pooled, and blanks are filled in as the user asked.
    notes += [note for note in features.notes if note.check not in ("new_level", "missing_values")]
    if penalised and blocks and features.n_rows * features.layout.width * n_outputs > SINGLE_PRECISION_CELLS:
        features = replace(features, dtype=np.float32)
    redundant = _redundant(features, penalised) if blocks else {}
    if redundant and not penalised:
        features = Features(_without(blocks, redundant), features.values)
    # A level that leaves is read as the reference level, so its column is still tied to the others.
    tied = [
        [each.name for each in (term, *others)]
        for term, others in redundant.items()
        if others and (penalised or (term.level and term.column in features.layout.columns))
    ]
    return replace(features, notes=[*notes, *_redundancy_notes(redundant, penalised)], tied=tied)


def _redundant(features: Features, penalised: bool) -> dict[Term, list[Term]]:
    """Each term that earlier terms determine -> those terms."""
    many_levels = {
        b.name for b in features.blocks if b.kind == "category" and len(b.levels) > SEARCHED_LEVELS
    }
    searched = {
        position: term
        for position, term in features.layout.terms.items()
        if not (penalised and (term.column in many_levels or (term.level and term.level == term.reference)))
    }
    if len(searched) >= features.n_rows or (penalised and len(searched) > SEARCHED_TERMS):
        return {}
    (matrix,), terms = features.parts, list(searched.values())
    matrix = matrix if len(searched) == matrix.shape[1] else matrix[:, list(searched)]
    if not isinstance(matrix, np.ndarray) and len(searched) <= SPARSE_TERMS:
        matrix = matrix.toarray()
    return {terms[j]: [terms[i] for i in others] for j, others in find_redundant(matrix).items()}


def find_redundant(matrix: Any) -> dict[int, list[int]]:
    """Each column that is a constant plus a combination of earlier columns -> those columns.

    A Cholesky factorisation that skips the dependent columns, so that of two copies the first stays.
    """
    pieces = (matrix[rows].astype(float) for rows in in_row_blocks(matrix.shape[0], min(matrix.shape[1], 32)))
    gram: Any = sum(dense(piece.T @ piece) for piece in pieces)
    sums = np.asarray(matrix.sum(axis=0, dtype=float)).ravel()
    floor = TOLERANCE * gram.diagonal()
    gram = gram - np.outer(sums, sums / matrix.shape[0])
    factor = np.zeros_like(gram)
    for j in range(len(gram)):
        remainder = gram[j, j:] - factor[:j, j] @ factor[:j, j:]
        if remainder[0] > floor[j]:
            factor[j, j:] = remainder / np.sqrt(remainder[0])
    kept, redundant = np.flatnonzero(factor.diagonal()), np.flatnonzero(factor.diagonal() == 0)
    if not len(redundant):
        return {}
    weights = np.linalg.solve(factor[np.ix_(kept, kept)], factor[np.ix_(kept, redundant)])
    return {int(j): kept[np.abs(w) > 1e-4].tolist() for j, w in zip(redundant, weights.T, strict=True)}


def _without(blocks: Sequence[Number | Category], terms: Collection[Term]) -> tuple[Number | Category, ...]:
    kept: list[Number | Category] = []
    for block in blocks:
        left = [term for term in block.terms if term not in terms]
        if isinstance(block, Category) and left:
            kept.append(block.model_copy(update={"indicated": tuple(term.level for term in left)}))
        elif left and left[0].kind == "number":
            kept.append(block.model_copy(update={"marks_missing": len(left) > 1}))
    return tuple(kept)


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
    action = "kept, and share one effect" if penalised else "left out"
    gaps = [term for term in redundant if term.kind == "missing" or term.level == MISSING_LEVEL]
    by_column: dict[str, list[Term]] = {}
    for term in redundant:
        if term not in gaps:
            by_column.setdefault(term.column, []).append(term)

    def message(terms: list[Term]) -> str:
        others = dict.fromkeys(other.name for term in terms for other in redundant[term])
        cause = f"determined exactly by {quoted(others)}" if others else "constant"
        return f"Redundant terms were {action}: {quoted(term.name for term in terms)} ({cause})."

    notes = [Note("warning", "redundant", column, message(terms)) for column, terms in by_column.items()]
    return [*notes, Note("note", "redundant", gaps[0].column, message(gaps))] if gaps else notes
