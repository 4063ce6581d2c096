"""A sheet with its roles settled: the cases, their labels and patients, and which of them train."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from rarefit.notes import Note, RarefitError
from rarefit.sheets.cells import Kind
from rarefit.sheets.kinds import LEFT_OUT
from rarefit.sheets.labels import LabelScheme
from rarefit.sheets.patients import Grouping, group_codes, tied
from rarefit.sheets.sheet import Sheet
from rarefit.sheets.spelling import Levels, fold
from rarefit.text import counted, listed, quoted

_MOST_LINES = 20
_SAID_FIRST = ("long", "unknown_labels", "negative_values")


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows with their `targets` (see `LabelScheme.read`), and `groups` from 0 where rows belong together."""

    sheet: Sheet
    targets: np.ndarray
    groups: np.ndarray | None = None
    patient_ids: Levels | None = None

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def patient_codes(self) -> np.ndarray | None:
        """Like `groups`, before any duplicates were tied together."""
        return group_codes(self.patient_ids.codes) if self.patient_ids else None

    @property
    def n_patients(self) -> int:
        return len(self) if self.patient_codes is None else int(self.patient_codes.max(initial=-1)) + 1

    @property
    def labelled(self) -> np.ndarray:
        """Which rows have a known label."""
        return self.targets >= 0 if self.targets.ndim == 1 else ~np.isnan(self.targets).all(axis=1)

    def indicators(self, n_names: int) -> np.ndarray:
        """The targets as (n, labels or classes) of 0, 1 and NaN."""
        if self.targets.ndim == 2:
            return self.targets
        return np.where(self.targets[:, None] < 0, np.nan, self.targets[:, None] == np.arange(n_names))

    def take(self, rows: np.ndarray) -> "Cases":
        """The rows given by a mask or by positions."""
        if rows.dtype == bool and rows.all():
            return self
        groups = None if self.groups is None else group_codes(self.groups[rows])
        ids = replace(self.patient_ids, codes=self.patient_ids.codes[rows]) if self.patient_ids else None
        return Cases(self.sheet.take(rows), self.targets[rows], groups, ids)


@dataclass(frozen=True, eq=False)
class Study:
    """`cases` holds every row that is not a test row, in order. Those marked in `used` train the model."""

    scheme: LabelScheme
    cases: Cases
    used: np.ndarray
    test: Cases | None
    features: dict[str, Kind]
    id_column: str | None
    grouping: Grouping | None
    notes: Sequence[Note]
    image_column: str | None = None  # It names each case's images. Without --per, it is the `id_column`.
    clues: tuple[str, ...] = ()  # What else told the patients apart, such as "the DICOM headers".
    n_read: int = 0  # The rows of all its sheets, before any were pooled into cases.
    left_out: Mapping[str, int] = field(default_factory=dict)  # Labelled rows that are not `used`, by reason.

    @cached_property
    def training(self) -> Cases:
        return self.cases.take(self.used)

    @property
    def group_column(self) -> str | None:
        """The heading under which patients are written."""
        if self.grouping.pattern if self.grouping else self.clues:
            return (
                "patient"
                if "patient" not in self.cases.sheet
                else "patient from path"
                if self.grouping
                else "patient from images"
            )
        return self.grouping.column if self.grouping else None

    @property
    def id_is_patient(self) -> bool:
        return self.id_column == self.group_column

    def keys(self, cases: Cases) -> pd.DataFrame:
        """The id and group columns of `cases`, as they were written."""
        names = (name for name in (self.id_column, self.group_column) if name and name in cases.sheet)
        frame = cases.sheet.frame(list(dict.fromkeys(names)))
        if cases.patient_ids and self.group_column not in frame:
            frame[self.group_column] = cases.patient_ids.spread(cases.patient_ids.names, "", object)
        return frame

    def noting(self, notes: Iterable[Note]) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def exclude(self, rows: np.ndarray, *notes: Note, reason: str = "that failed a check") -> Self:
        """Take the rows marked in a mask over `training` out of it. `reason` completes "3 rows ..."."""
        used = self.used.copy()
        used[self.used] = ~rows
        left_out = {**self.left_out, reason: self.left_out.get(reason, 0) + int(rows.sum())}
        return replace(self, used=used, notes=(*self.notes, *notes), left_out=left_out)

    def tie(self, keys: np.ndarray) -> Self:
        """Put training rows with equal integer keys in one group, and so in one fold. Key -1 ties nothing."""
        groups = np.arange(len(self.cases)) if self.cases.groups is None else self.cases.groups
        merged = tied(groups, np.flatnonzero(self.used)[keys >= 0], keys[keys >= 0])
        return (
            self if merged.max() == groups.max() else replace(self, cases=replace(self.cases, groups=merged))
        )

    def require_trainable(self, needs_features: bool = True) -> None:
        source = self.cases.sheet.source
        if not self.used.any():
            causes = [n.shareable for n in self.notes if n.check.startswith(("shared_", "unlabelled"))]
            raise RarefitError(f"No row of {source} is left to train on. {' '.join(causes)}")
        if needs_features and not self.features:
            reasons = [n.message for n in self.notes if n.check in (*LEFT_OUT, "other_findings")]
            raise RarefitError(
                f"{source} has no column to learn from. {' '.join([*reasons[-5:], ''])}"
                "Pass --images or --embeddings, or name columns with --features."
            )

    def describe(self, patients: bool = True) -> list[str]:
        """How the sheet was read, a line for each role. Images have yet to tell of the `patients`."""
        n_excluded = len(self.cases) - int(self.used.sum())
        rows = f"{self.cases.sheet.source}: {counted(len(self.cases), 'row')}"
        rows += f", {n_excluded:,} of them excluded" if n_excluded else ""
        rows += f"; test set: {counted(len(self.test), 'row')}" if self.test is not None else ""
        doubts = [note.message for note in self.notes if note.check in _SAID_FIRST][:_MOST_LINES]
        doubts += [self.describe_patients()] if patients else []
        return [rows, self._describe_labels(), *doubts, *self._describe_features()]

    def _describe_labels(self) -> str:
        scheme = self.scheme
        if scheme.layout == "classes":
            return f"Label: {scheme.columns[0]!r}, with {len(scheme.names)} classes: {quoted(scheme.names)}"
        if scheme.layout == "list":
            return f"Labels: {len(scheme.names)}, listed in {scheme.columns[0]!r}: {quoted(scheme.names)}"
        positive = quoted({fold(value): value for value in scheme.positive.values()}.values())
        return f"Label{'s' if scheme.names[1:] else ''}: {quoted(scheme.names)}; positive value: {positive}"

    def describe_patients(self) -> str:
        sources = list(self.clues)
        if self.grouping:
            place = "the paths in " if self.grouping.pattern else ""
            centre = f" within each {self.grouping.centre!r}" if self.grouping.centre else ""
            sources.insert(0, f"{place}{self.grouping.column!r}{centre}")
        if not sources:
            return "Patients: each row is taken for a different patient (--group names the patient column)"
        return f"Patients: {self.cases.n_patients:,}, from {listed(sources)}"

    def _describe_features(self) -> list[str]:
        n_numbers = sum(kind == "number" for kind in self.features.values())
        kinds = f"{n_numbers:,} numeric, {len(self.features) - n_numbers:,} categorical"
        lines = [f"Features: {kinds}: {quoted(self.features)}"]
        for reason in LEFT_OUT:
            if names := [note.subject for note in self.notes if note.check == reason]:
                lines.append(f"Not features ({reason}): {quoted(names)}")
        return lines if self.features else []
