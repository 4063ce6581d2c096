"""Blocks together with some rows' values: the matrices that a model's coefficients multiply."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import groupby, pairwise
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from rarefit.features.blocks import EMBEDDING, Embedding, Values
from rarefit.features.columns import Category, Number
from rarefit.features.curves import Axis, Curve, Pair
from rarefit.features.layout import Layout
from rarefit.features.products import Product
from rarefit.features.splines import Spline
from rarefit.images import Provenance
from rarefit.notes import Note, RarefitError
from rarefit.rows import in_row_blocks
from rarefit.sheets.cells import Column
from rarefit.sheets.spelling import suggestion
from rarefit.text import quoted

AnyBlock = Annotated[
    Number | Category | Embedding | Spline | Product | Curve | Pair, Field(discriminator="kind")
]

ALWAYS = ("columns", "products", "embedding")  # The groups of blocks that every candidate model has.
SPARSE_TERMS = 200  # Narrower than this, or fuller than the next, dense products are faster.
SPARSE_DENSITY = 0.1


@dataclass(frozen=True, eq=False)
class Features:
    """`notes` say what was found on reading the `values`."""

    blocks: tuple[AnyBlock, ...]
    values: Values
    notes: Sequence[Note] = ()
    dtype: type = np.float64  # Of the assembled matrices.
    tied: Sequence[Sequence[str]] = ()  # Each a term's name, then those of the terms that determine it.
    _assembled: dict[str, Any] = field(default_factory=dict)  # By group, and shared with `using`.

    @classmethod
    def read(cls, blocks: Sequence[AnyBlock], sheet: Mapping[str, Column], vectors: Any = None) -> Self:
        """Columns are found by name, and read as they were in training whatever their cells look like now."""
        readers = {block.name: block for block in blocks if isinstance(block, Number | Category)}
        # A loose spelling must not borrow a column that is another feature's: `x_11` is not `x1_1`.
        if absent := [name for name in readers if name not in sheet or name != sheet[name].name in readers]:
            source = next(iter(sheet.values())).origin.source
            raise RarefitError(
                f"{source} lacks the column{'s' if len(absent) > 1 else ''} {quoted(absent, most=20)}, which "
                f"the model needs. {suggestion(absent[0], list(sheet))}"
            )
        values, notes = {} if vectors is None else {EMBEDDING: vectors}, []
        for name, block in readers.items():
            values[name], found = block.read(sheet[name])
            notes += found
        return cls(tuple(blocks), values, notes)

    @classmethod
    def of_matrix(cls, X: Any) -> Self:
        """An array, a memory map, a CSR matrix or a Dask array, used as it is."""
        return cls((Embedding(provenance=Provenance(dimension=X.shape[1], recipe=None)),), {EMBEDDING: X})

    def adding(self, blocks: Sequence[AnyBlock], **values: Any) -> Self:
        return replace(self, blocks=(*self.blocks, *blocks), values={**self.values, **values})

    def using(self, groups: Collection[str]) -> Self:
        """With only these of the groups that a candidate may leave out."""
        return replace(self, blocks=tuple(b for b in self.blocks if b.group in ALWAYS or b.group in groups))

    def of(self, blocks: Sequence[AnyBlock]) -> Self:
        """The same rows under a model's blocks, which have all or none of each group that is assembled."""
        return replace(self, blocks=tuple(blocks))

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.blocks, {name: values[rows] for name, values in self.values.items()})

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.blocks)

    @property
    def n_rows(self) -> int:
        return next(iter(self.values.values())).shape[0]

    @property
    def parts(self) -> list[Any]:
        """The matrices that stand side by side, one for each group of blocks, or for each curve and pair."""
        return list(self._parts())

    @property
    def first_part(self) -> Any:
        """The matrix of the columns' straight terms, if there are any."""
        return next(self._parts())

    def times(self, coef: np.ndarray) -> Iterator[np.ndarray]:
        """X @ coef.T in float64, for a few rows at a time."""
        on_axes = [
            (block, coef[:, span]) for block, span in self.layout.spans if isinstance(block, Curve | Pair)
        ]
        others = [(block, span) for block, span in self.layout.spans if not isinstance(block, Curve | Pair)]
        straight = coef[:, np.r_[*(span for _, span in others)]] if on_axes else coef
        row_width = sum(1 if isinstance(block, Category) else block.width for block, _ in others)
        for rows in in_row_blocks(self.n_rows, max(len(coef), row_width, 128 if on_axes else 0)):
            some, product, start = self.take(rows), 0, 0
            for part in some.of([block for block, _ in others])._parts():
                product += part @ straight[:, start : (start := start + part.shape[1])].T
            neighbours = cache(partial(Axis.neighbours, values=some.values))
            for block, own in on_axes:
                product += block.times(own, neighbours).T
            yield np.asarray(product)

    def _parts(self) -> Iterator[Any]:
        for group, members in groupby(self.blocks, lambda block: block.group):
            blocks = list(members)
            if isinstance(blocks[0], Embedding | Curve | Pair):
                yield from (block.encode(self.values) for block in blocks)
                continue
            if group not in self._assembled:
                self._assembled[group] = _assemble(blocks, self.values, self.n_rows, self.dtype)
            yield self._assembled[group]


def _assemble(blocks: Sequence[AnyBlock], values: Values, n_rows: int, dtype: type) -> Any:
    starts = np.cumsum([0, *(block.width for block in blocks)])
    encoded: Iterable[np.ndarray] = (block.encode(values).T for block in blocks)
    if starts[-1] > SPARSE_TERMS:
        encoded = list(encoded)
        filled = sum(np.count_nonzero(terms if terms.ndim == 2 else terms >= 0) for terms in encoded)
        if filled < SPARSE_DENSITY * n_rows * starts[-1]:
            return _assemble_sparse(encoded, starts, n_rows)
    matrix: np.ndarray = np.empty((starts[-1], n_rows), dtype)
    for terms, (start, end) in zip(encoded, pairwise(starts), strict=True):
        matrix[start:end] = terms if terms.ndim == 2 else np.arange(end - start)[:, None] == terms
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
