"""Labels in every layout -> targets. A model stores its scheme, and reads new sheets by it."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from rarefit.notes import Note
from rarefit.options import Meaning
from rarefit.sheets.answers import BLANK, NEGATIVE, POSITIVE, UNCERTAIN, UNKNOWN, Answers
from rarefit.sheets.cells import Column
from rarefit.sheets.classes import Value, known_values
from rarefit.sheets.findings import findings_in, list_separator, match_findings
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import match
from rarefit.stored import Stored
from rarefit.text import counted, quoted

Task = Literal["binary", "multilabel", "multiclass"]

MANY_BLANKS = 0.2
_TARGET = {"positive": 1.0, "negative": 0.0, "unknown": np.nan}


class LabelScheme(Stored):
    """`names` are the labels or classes. They lie in a column each, in one column of lists, or of classes."""

    layout: Literal["columns", "list", "classes"]
    columns: tuple[str, ...]
    names: tuple[str, ...]
    answers: tuple[Answers, ...] = ()
    separator: str = "|"
    long: bool = False
    values: tuple[Value, ...] = ()
    ordered: bool = False
    uncertain: Meaning = "unknown"
    blank: Meaning | None = None

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        each = {"columns": self.answers, "list": self.names, "classes": self.values}[self.layout]
        n_columns = len(self.names) if self.layout == "columns" else 1
        if not (len(each) == len(self.names) > 0 and len(self.columns) == n_columns and self.separator):
            raise ValueError("the labels' names, columns and values do not agree")
        return self

    @property
    def task(self) -> Task:
        return (
            "multiclass" if self.layout == "classes" else "binary" if len(self.names) == 1 else "multilabel"
        )

    @property
    def positive(self) -> dict[str, str]:
        """Each label's positive value, in words."""
        if self.layout == "list":
            return dict.fromkeys(self.names, "listed")
        return {name: " or ".join(one.positive) for name, one in zip(self.names, self.answers, strict=False)}

    def read(self, sheet: Sheet) -> tuple[np.ndarray, list[Note]]:
        """(n, labels) of 0, 1 and NaN for unknown; or (n,) positions among the classes.

        An unknown class is -1, and one that is not among `names` is `len(names)`.
        """
        columns = [sheet[sheet.name_of(name, "--labels")] for name in self.columns]
        if self.layout == "classes":
            return self._read_classes(columns[0])
        if self.layout == "list":
            return self._read_list(columns[0])
        return self._read_columns(columns)

    def _read_columns(self, columns: Sequence[Column]) -> tuple[np.ndarray, list[Note]]:
        answers = [one.read(column) for one, column in zip(self.answers, columns, strict=True)]
        notes = [
            note for one, column in zip(answers, columns, strict=True) for note in self._doubts(column, one)
        ]
        return self._targets(np.stack(answers, axis=1)), notes

    def _read_list(self, column: Column) -> tuple[np.ndarray, list[Note]]:
        cells = known_values(column)
        separator = list_separator(cells.names, self.names) or self.separator
        listed = [findings_in(cell, separator) for cell in cells.names]
        found = sorted({name for names in listed for name in names})
        position = dict(zip(found, match_findings(found, self.names), strict=True))
        # The extra row is for unknown cells, the extra column for findings that are not labels.
        table = np.full((len(listed) + 1, len(self.names) + 1), NEGATIVE, np.int8)
        for cell, names in enumerate(listed):
            table[cell, [position[name] for name in names]] = POSITIVE
        table[-1] = UNKNOWN
        answers = table[:, :-1].take(cells.codes, axis=0)
        answers[column.text.codes < 0] = BLANK
        notes = self._doubts(column, answers[:, 0])
        if new := [name for name in found if position[name] < 0]:
            message = f"{column.origin.source} also lists {quoted(new)}, which the model has no label for."
            notes.append(Note("note", "new_label", column.name, message))
        return self._targets(answers), notes

    def _read_classes(self, column: Column) -> tuple[np.ndarray, list[Note]]:
        values = known_values(column)
        positions = match(values.names, self.names)
        new = [name for name, position in zip(values.names, positions, strict=True) if position < 0]
        targets = values.spread([len(self.names) if at < 0 else at for at in positions], -1, np.intp)
        notes = self._doubts(column, np.where(targets < 0, UNKNOWN, NEGATIVE))
        if new:
            message = (
                f"{column.origin.source} has {counted(int((targets == len(self.names)).sum()), 'row')} of a "
                f"class that was not in training: {quoted(new)}. The model cannot get them right; they count "
                "as errors."
            )
            notes.append(Note("warning", "new_class", column.name, message))
        return targets, notes

    def _targets(self, answers: np.ndarray) -> np.ndarray:
        table = np.array([1.0, 0.0, _TARGET[self.uncertain], _TARGET[self.blank or "unknown"], np.nan])
        return table[answers]

    def _doubts(self, column: Column, answers: np.ndarray) -> list[Note]:
        counts = np.bincount(answers, minlength=UNKNOWN + 1)
        readings = (
            (UNCERTAIN, f"uncertain, read as {self.uncertain} (--uncertain)"),
            (BLANK, f"blank, read as {self.blank or 'unknown'} (--blank)"),
            (UNKNOWN, "unknown"),
        )
        parts = [f"{counts[answer]:,} {reading}" for answer, reading in readings if counts[answer]]
        message = f"{column.name!r} in {column.origin.source} has {'; '.join(parts)}."
        guessed = self.blank is None and counts[BLANK] > MANY_BLANKS * len(answers)
        return (
            [Note("warning" if guessed else "note", "unknown_labels", column.name, message)] if parts else []
        )
