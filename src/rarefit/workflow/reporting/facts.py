"""What a report is told about a finished run. None of it describes a single row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

import pandas as pd

from rarefit.notes import Note

if TYPE_CHECKING:
    from rarefit.validation import Search, ValidatedClasses, ValidatedLabels
    from rarefit.workflow.explaining import Explanation
    from rarefit.workflow.measuring import Measured


@dataclass(frozen=True)
class Cohort:
    """A set of rows, by the name of its file (without folders) and its size."""

    name: str
    rows: int
    patients: int


@dataclass(frozen=True)
class Study:
    """What every command knows. `labels` has the form of labels.csv and describes `cohort`."""

    task: Literal["binary", "multilabel", "multiclass"]
    cohort: Cohort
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
    test: Cohort | None = None
