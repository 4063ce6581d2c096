"""What the report of every command is told about the sheet."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from rarefit.notes import Note
from rarefit.sheets import Cases, Study
from rarefit.workflow import provenance
from rarefit.workflow.reporting.facts import Facts, Sample


def describe(
    study: Study, cases: Cases, labels: pd.DataFrame, notes: Sequence[Note], command: str, **results: Any
) -> Facts:
    """`labels` counts `cases`. `results` are the fields of `Facts` that only measuring fills."""
    scheme = study.scheme
    return Facts(
        task=scheme.task,
        sample=sample_of(cases),
        labels=labels,
        notes=notes,
        command=command,
        versions=provenance.versions(),
        group=study.group_column,
        outcome=scheme.columns[0] if len(scheme.columns) == 1 else None,
        positive=scheme.positive[scheme.names[0]] if scheme.task == "binary" else None,
        **results,
    )


def sample_of(cases: Cases) -> Sample:
    return Sample(cases.sheet.source, len(cases), cases.n_patients)
