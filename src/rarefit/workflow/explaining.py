"""`rarefit explain MODEL SHEET`: each row's logit, split among the sheet's columns."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefit.encoding.terms import MISSING_LEVEL
from rarefit.explain.fits import learners_to_classes
from rarefit.explain.importance import contributions
from rarefit.explain.layout import EMBEDDING, Layout
from rarefit.notes import RarefitError
from rarefit.sheets import Sheet, Source
from rarefit.sheets.spelling import match, suggestion
from rarefit.workflow.heads import ClassHead
from rarefit.workflow.model import Model, load
from rarefit.workflow.run import Run

MOST_CONTRIBUTIONS = 100_000_000
CHARTED_CASES, CHARTED_LABELS = 12, 3


def explain(
    model: str | Path | Model,
    data: Source,
    *,
    labels: str | Sequence[str] | None = None,
    sheet: str | None = None,
    no_header: bool | None = None,
    **options: Any,
) -> Run:
    """A run whose table `contributions` has a row for each case and each of `labels` (default: all).

    In it, `baseline` (the logit of the average training row) and every `<column>_contribution` sum to
    `logit`. The other options are those of `Model.inputs`: `images`, `embeddings`, `id` and so on.
    """
    model = load(model)
    chosen = chosen_labels(labels, model.names)
    layout = Layout(model.encoder, len(model.average))
    rows = model.read(data, sheet, no_header)
    _check_size(rows, len(chosen), len(layout.columns))
    inputs = model.inputs(rows, **options)

    coef, intercept = (values[chosen] for values in logit_of_each_label(model))
    average = np.array(model.average)
    parts = contributions(layout, inputs.parts, coef, average).reshape(len(layout.columns), -1)
    cases = rows.take(inputs.usable)
    baseline = np.tile(intercept + coef @ average, cases.n_rows)
    totals = {
        "label": pd.array(model.names, dtype=str).take(np.tile(chosen, cases.n_rows)),
        "risk": model.score(inputs).risk[inputs.usable][:, chosen].ravel(),
        "logit": baseline + parts.sum(axis=0),
        "baseline": baseline,
    }
    key, names = _case_names(cases, inputs.id_column, inputs.usable)
    columns = {f"{key}_in_sheet" if key in totals else key: names.repeat(len(chosen)), **totals}
    columns |= {
        f"{column}_contribution": values for column, values in zip(layout.columns, parts, strict=True)
    }
    table = pd.DataFrame(columns, copy=False)
    first = table.head(CHARTED_CASES * len(chosen))
    draw = partial(_draw, first, cases, list(layout.columns), len(chosen), model.task == "multiclass")
    return Run({"contributions": table}, [*rows.notes, *inputs.notes], draw)


def chosen_labels(labels: str | Sequence[str] | None, names: list[str]) -> list[int]:
    """The positions of the labels or classes asked for; of all, if none is."""
    wanted = [labels] if isinstance(labels, str) else [str(label) for label in labels or ()]
    positions = match(wanted, names)
    for label, position in zip(wanted, positions, strict=True):
        if position < 0:
            raise RarefitError(
                f"--labels: the model has no label or class {label!r}. {suggestion(label, names)}"
            )
    return list(dict.fromkeys(positions)) or list(range(len(names)))


def _check_size(rows: Sheet, n_labels: int, n_columns: int) -> None:
    if rows.n_rows * n_labels * n_columns > MOST_CONTRIBUTIONS:
        raise RarefitError(
            f"{rows.source}: {rows.n_rows:,} rows × {n_labels:,} labels × {n_columns:,} columns make more "
            f"than {MOST_CONTRIBUTIONS:,} contributions. Choose some with --labels, or give fewer rows."
        )


def logit_of_each_label(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and an intercept for each label or class."""
    if not isinstance(model.head, ClassHead):
        return model.coef, model.intercept
    mixing = learners_to_classes(model.head.decoder.code, np.array(model.head.prevalence))
    return mixing @ model.coef, mixing @ model.intercept


def _case_names(cases: Sheet, id_column: str | None, usable: np.ndarray) -> tuple[str, Any]:
    """The id column, or else each row's place in the sheet, from 1."""
    if id_column is None:
        return "row", np.flatnonzero(usable) + 1
    return id_column, cases.frame([id_column])[id_column].array


def _draw(
    table: pd.DataFrame, cases: Sheet, columns: list[str], n_labels: int, of_classes: bool
) -> dict[str, str]:
    """Charts for the first rows of the table: of each case, the likeliest classes or most raised labels."""
    from rarefit.workflow.reporting import contribution_figures  # Drawing is slow to import.

    first = cases.take(np.arange(len(table) // n_labels))
    cells = np.array([_cells(first, column) for column in columns])
    names = table.columns[0] + " " + table.iloc[::n_labels, 0].astype(str)
    names = names.tolist() if names.is_unique else [f"{name} ({k})" for k, name in enumerate(names, start=1)]
    merit = table["risk"] if of_classes else table["logit"] - table["baseline"]
    place = merit.groupby(table.index // n_labels).rank(method="first", ascending=False)
    charts = [
        pd.DataFrame(
            {
                "case": names[index // n_labels],
                "column": ["(baseline)", *columns],
                "value": ["", *cells[:, index // n_labels]],
                "contribution": row["baseline":].to_numpy(float),
                **row[["label", "logit", "risk"]],
            }
        )
        for index, row in table[place <= CHARTED_LABELS].iterrows()
    ]
    return contribution_figures(pd.concat(charts, ignore_index=True), of_classes)


def _cells(cases: Sheet, column: str) -> list[str]:
    if column == EMBEDDING:
        return [""] * cases.n_rows
    return [cell or MISSING_LEVEL for cell in cases[column].strings()]
