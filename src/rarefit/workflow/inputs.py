"""New rows, as the matrices that a model's coefficients multiply."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rarefit import images
from rarefit.encoding import Encoder
from rarefit.notes import Note, Progress
from rarefit.sheets import Sheet
from rarefit.sheets.roles import find_id_column

_SAMPLED_ROWS = 5000


@dataclass(frozen=True)
class Inputs:
    """`parts` stand side by side: table terms, embedding, spline terms. They hold the `usable` rows."""

    parts: list[Any]
    usable: np.ndarray
    id_column: str | None
    notes: list[Note]

    @classmethod
    def of(
        cls,
        sheet: Sheet,
        encoder: Encoder | None,
        vectors: np.ndarray | None,
        usable: np.ndarray,
        id_column: str | None = None,
    ) -> "Inputs":
        """`vectors` are those of the usable rows."""
        if encoder is None:
            return cls([vectors], usable, id_column, [])
        encoded = encoder.transform(sheet if usable.all() else sheet.take(usable))
        parts = [part for part in (encoded.matrix, vectors, encoded.curves) if part is not None]
        return cls(parts, usable, id_column, list(encoded.notes))

    @property
    def dense_width(self) -> int:
        return sum(part.shape[1] for part in self.parts if isinstance(part, np.ndarray))

    def times(self, coef: np.ndarray, rows: slice) -> np.ndarray:
        """X[rows] @ coef.T, in float64."""
        ends = np.cumsum([part.shape[1] for part in self.parts])
        blocks = np.split(coef, ends[:-1], axis=1)
        return np.sum([part[rows] @ block.T for part, block in zip(self.parts, blocks, strict=True)], axis=0)


def read_inputs(
    sheet: Sheet, encoder: Encoder | None, source: images.Source | None, id: str | None, progress: Progress
) -> Inputs:
    """Encode the sheet's columns, and join its rows to their vectors by id."""
    if source is None:
        features = [column.name for column in encoder.columns] if encoder else []
        id_column = sheet.name_of(id, "--id") if id else find_id_column(sheet, taken=features)
        return Inputs.of(sheet, encoder, None, np.ones(sheet.n_rows, bool), id_column)
    id_column = key_column(sheet, source, id)
    joined = source.join(sheet.frame([id_column])[id_column], sheet.source, progress)
    inputs = Inputs.of(sheet, encoder, joined.take(joined.found), joined.found, id_column)
    inputs.notes.extend(joined.notes)
    return inputs


def key_column(sheet: Sheet, source: images.Source, id: str | None) -> str:
    """The column that names each row's image or vector: `id`, or else the one that matches."""
    if id:
        return sheet.name_of(id, "--id")
    sample = sheet.take(np.arange(0, sheet.n_rows, sheet.n_rows // _SAMPLED_ROWS + 1))
    return source.id_column(sample.frame(sheet.names), sheet.source)
