"""What a report is told about a finished run. None of it describes a single row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import pandas as pd

from rarefit.notes import Note
from rarefit.workflow.reporting.wording import counted

if TYPE_CHECKING:
    from rarefit.explain.tables import Explanation
    from rarefit.validation.options import Search
    from rarefit.validation.results import ValidatedClasses, ValidatedLabels
    from rarefit.workflow.measuring import Measured


@dataclass(frozen=True)
class Sample:
    """A set of rows, by the name of its file (without folders) and its size."""

    name: str
    rows: int
    patients: int

    @property
    def size(self) -> str:
        rows = counted(self.rows, "row")
        return rows if self.rows == self.patients else f"{rows} of {counted(self.patients, 'patient')}"


@dataclass(frozen=True)
class Facts:
    """What every command knows. `labels` has the form of labels.csv and describes `sample`."""

    task: Literal["binary", "multilabel", "multiclass"]
    sample: Sample
    labels: pd.DataFrame
    notes: Sequence[Note]
    command: str
    versions: Mapping[str, str]
    group: str | None = None  # Where the patient came from; None if each row is taken for one.
    outcome: str | None = None  # The label column, if there is only one.
    positive: str | None = None  # The positive class of a binary task.
    measured: Mapping[str, Measured] = field(default_factory=dict)  # By split: "cv", "test".
    threshold_rule: str = "prevalence"
    population: Mapping[str, float] = field(default_factory=dict)  # Prevalence, where risks were restated.

    @property
    def noun(self) -> str:
        return "class" if self.task == "multiclass" else "label"

    @property
    def unit(self) -> str:
        """What one row is called."""
        return "patient" if self.sample.rows == self.sample.patients else "case"

    @property
    def has_thresholds(self) -> bool:
        """Classes have none, nor has a constant risk, nor scores that the rule cannot apply to."""
        return any(each.counts["threshold"].notna().any() for each in self.measured.values())

    @property
    def subject(self) -> str:
        """What is predicted: "death", "status = dead", "stage (3 classes)" or "14 labels"."""
        if len(self.labels) == 1:
            goes_without_saying = (self.positive or "1").lower() in ("1", "yes", "true")
            return str(self.labels["label"].iloc[0]) + ("" if goes_without_saying else f" = {self.positive}")
        size = counted(len(self.labels), self.noun)
        return f"{self.outcome} ({size})" if self.outcome else size


@dataclass(frozen=True)
class Training:
    """How the model was made."""

    search: Search
    validated: ValidatedLabels | ValidatedClasses
    columns: Sequence[str]  # The sheet's columns that became features.
    n_folds: int
    explanation: Explanation
    fold_column: str | None = None
    embedding: str | None = None  # The backbone or file that the vectors came from.
    test: Sample | None = None

    @property
    def inputs(self) -> str:
        vectors = [f"embeddings from {self.embedding}"] if self.embedding else []
        return " and ".join(vectors + ([counted(len(self.columns), "column")] if self.columns else []))

    @property
    def scheme(self) -> str:
        if self.fold_column:
            return f"leaving out each of the {self.n_folds} values of {self.fold_column} in turn"
        return f"{self.n_folds}-fold cross-validation"
